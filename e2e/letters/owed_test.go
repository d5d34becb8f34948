package letters_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

func (d *desk) handleWithReceipt(msg *message.Message) ([]*message.Message, error) {
	return []*message.Message{message.NewMessage("receipt", nil)}, d.consume(msg)
}

// letterThatOwes leaves a letter whose handler is done, and whose one output could not be published.
func (d *desk) letterThatOwes() {
	d.Helper()
	worker := d.serveOutputs(d.Guard(quick, millguard.WithMaxAttempts(1)), brokenPublisher(), "paid")
	worker.Send(d.Order("order"))
	rig.Await(d.Rig, verdict.Rejected, 1)
	worker.Stop()
	rig.Equal(d.TB, "outputs", d.Letters(verdict.AttemptsExhausted)[0].Outputs, 1)
}

// drainPublishes expects that a drain to this guard publishes what letterThatOwes left, and runs nothing.
func (d *desk) drainPublishes(guard *millguard.Guard) {
	d.Helper()
	pub := new(rig.Publisher)
	d.serveOutputs(guard, pub, "paid again")
	plan := d.plan(deadletter.DrainConfig{})
	d.expect(!plan.Refused && plan.ToRelease == 1, "a plan that releases it", plan)
	d.drain(deadletter.DrainConfig{}, "done:1")
	d.expect(len(pub.Messages()) == 1 && string(pub.Messages()[0].Payload) == "paid", "the stored output", pub.Messages())
	d.Letters()
	d.ranOnceEach(1)
}

func TestALettersOutputsArePublishedThoughItsMessageMayNoLongerRun(t *testing.T) {
	eachCase(t, map[string]millguard.Option{
		"the policy refuses": millguard.WithPolicy(func(context.Context, authz.Originator, []byte) error {
			return authz.Deny("the order is paid")
		}),
		"the replay check declines": millguard.WithReplayCheck(func(context.Context, order, time.Duration) (bool, error) { return false, nil }),
		"the payload no longer decodes": millguard.WithPayloadType[struct {
			Amount string `json:"amount"`
		}](),
	}, func(d *desk, refusal millguard.Option) {
		d.letterThatOwes()
		d.drainPublishes(d.Guard(refusal))
	})
}

func TestALettersOutputsArePublishedByAnIrreversibleGuardWithNoReplayCheck(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind storeKind) {
		d := newDesk(t, kind.open(t))
		d.letterThatOwes()
		d.drainPublishes(d.Guard(millguard.Irreversible()))
	})
}

func TestALettersOutputsAreKeptBackWhileItsTokenDoesNotVerify(t *testing.T) {
	onEachStore(t, func(d *desk) {
		d.letterThatOwes()
		d.replaceKey()
		pub := new(rig.Publisher)
		d.serveOutputs(d.Guard(), pub, "paid again")
		// A drain would leave it out, unless the key went after it had looked.
		release := backend.Release{Guard: rig.Name, ID: "r", Replays: map[string]int{d.list(deadletter.Filter{}, "")[0].ID: 0}, Patience: time.Minute}
		rig.Must(d.backend().Release(d.Context(), release))
		rig.Await(d.Rig, verdict.UnknownKey, 1)
		rig.Equal(d.TB, "outputs published and kept", fmt.Sprint(pub.Calls(), d.Letters(verdict.UnknownKey)[0].Outputs), "0 1")
	})
}
