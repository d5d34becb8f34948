package simulation_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// killAfter is how long a worker gets to shut down.
const killAfter = 30 * time.Second

// worker is one process. Once it is dead its goroutines still unwind, but nothing that they do has an effect.
type worker struct {
	*world
	name     string
	slot     int
	born     time.Time
	settings settings

	// alive ends with the process, and serving when it starts to shut down.
	alive, serving context.Context
	exit, stop     context.CancelFunc

	// inHand has the unsettled deliveries, each with how often it blamed the store outside an outage.
	inHand map[*delivery]int
	// taken has what the worker took from the store and has yet to hand to its router.
	taken map[*envelope]taking
	cut   span
}

type taking struct {
	count       int
	origin      origin
	owesOutputs bool
}

func (w *world) startWorker(slot int) {
	wk := &worker{world: w, slot: slot, born: time.Now(), settings: w.deployed, inHand: map[*delivery]int{}, taken: map[*envelope]taking{}}
	w.started++
	wk.name, w.workers[slot] = fmt.Sprint("w", w.started), wk
	wk.alive, wk.exit = context.WithCancel(w.over)
	wk.serving, wk.stop = context.WithCancel(wk.alive)
	w.tasks.Go(func() {
		must(wk.newRouter().Run(wk.serving))
		w.locked(func() { wk.leave("exits") })
	})
}

func (wk *worker) newRouter() *message.Router {
	guard := rig.Must(millguard.New(guardName, append(wk.guardOptions(),
		millguard.WithStore(wk.connect(wk)), millguard.WithObserver(wk.observe), millguard.WithLogger(slog.New(slog.DiscardHandler)))...))
	router := rig.Must(message.NewRouter(message.RouterConfig{}, watermill.NopLogger{}))
	router.AddSubscriberDecorators(func(sub message.Subscriber) (message.Subscriber, error) { return recorder{sub, wk}, nil })
	if wk.settings.guardedTwice {
		rig.Must(millguard.GuardHandlers(router, guard))
	}
	guard.AddHandler(router, topic, subscriber{wk}, "outputs", publisher{wk}, wk.handle)
	return router
}

func (wk *worker) shutDown() {
	if wk.serving.Err() != nil {
		return
	}
	wk.stop()
	for d := range wk.inHand {
		d.interrupted = true
	}
	wk.after(killAfter, wk.die)
}

func (wk *worker) die() { wk.leave("dies") }

// leave ends the process, and has another take its place.
func (wk *worker) leave(how string) {
	if wk.alive.Err() != nil {
		return
	}
	wk.exit()
	wk.trouble("%s", how)
	for d := range wk.inHand {
		d.orphaned = true
	}
	wk.after(wk.luck.around(100*time.Millisecond, 5*time.Second, time.Minute), func() { wk.startWorker(wk.slot) })
}

// trouble records a fault that may cost the messages in hand their leases.
func (wk *worker) trouble(format string, args ...any) {
	for d := range wk.inHand {
		if !d.troubled || wk.alive.Err() != nil {
			wk.note(d.action, "%s, with %s in hand, %s", wk.name, d.envelope, fmt.Sprintf(format, args...))
		}
		d.troubled = true
	}
}

type deliveryKey struct{}

// with calls do, with the lock and the delivery whose context this is, unless the worker is dead.
func (wk *worker) with(ctx context.Context, do func(*delivery)) {
	wk.locked(func() {
		if wk.alive.Err() == nil {
			do(ctx.Value(deliveryKey{}).(*delivery))
		}
	})
}

func (wk *worker) observe(ctx context.Context, event verdict.Event) {
	var brake time.Duration
	wk.with(ctx, func(d *delivery) {
		// A guard that keeps blaming a store which is well is slowed down, so that its loop costs little real time.
		if _, inHand := wk.inHand[d]; inHand && event.Reason == verdict.StoreUnavailable && wk.outageFor(wk) == (span{}) {
			if wk.inHand[d]++; wk.inHand[d] > 100 {
				brake = day
			}
		}
		r := report{outcome: string(event.Outcome), reason: string(event.Reason)}
		if n := len(d.reports); event.Observed || (n > 0 && d.reports[n-1].outcome == r.outcome && d.reports[n-1].reason == r.reason) {
			return
		}
		r.moment = wk.note(d.action, "%s reports %s: %s %s %s", wk.name, d.envelope, r.outcome, r.reason, event.Detail)
		d.reports = append(d.reports, r)
	})
	if brake > 0 {
		sleep(wk.alive, brake)
	}
}

// recorder stands between the guard's subscriber and the router, where held and replayed messages pass too.
type recorder struct {
	message.Subscriber
	wk *worker
}

// Subscribe keeps its channel open until every message is settled. A router that closed sooner would wait for them with
// a mutex held, and that stops the simulated clock.
func (r recorder) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in, err := r.Subscriber.Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	r.wk.tasks.Go(func() {
		defer close(out)
		var unsettled sync.WaitGroup
		defer unsettled.Wait()
		for msg := range in {
			d := r.wk.receive(msg)
			msg.SetContext(context.WithValue(msg.Context(), deliveryKey{}, d))
			unsettled.Go(func() { r.wk.awaitEnd(d, msg) })
			out <- msg
		}
	})
	return out, nil
}

func (wk *worker) receive(msg *message.Message) *delivery {
	wk.mu.Lock()
	defer wk.mu.Unlock()
	d := &delivery{envelope: wk.envelopeOf(msg), workerStarted: wk.born, settings: wk.settings, origin: fromBroker, interrupted: wk.serving.Err() != nil}
	if d.amended = bytes.Contains(msg.Payload, []byte(`"amended"`)); wk.alive.Err() != nil {
		return d
	}
	if o, ok := msg.Context().Value(offerKey{}).(*offer); ok {
		o.delivery = d
	} else {
		t := wk.taken[d.envelope]
		d.origin, d.owesOutputs = t.origin, t.owesOutputs
		t.count--
		wk.taken[d.envelope] = t
	}
	d.started = wk.note(d.action, "%s gets %s from %s", wk.name, d.envelope, d.origin)
	wk.deliveries, wk.inHand[d] = append(wk.deliveries, d), 0
	wk.stir(0) // It will want to know whether the guard is paused.
	// It may poll for hours behind one that waits for room. If that never ends, it is still there when the run does.
	if !rig.Must(wk.store.Room(context.Background(), guardName)).Full(wk.settings.budget) {
		wk.delivered[d.id]++
	}
	if wk.delivered[d.id] == runawayAt {
		wk.runaway = d.action
		wk.finish()
	}
	return d
}

// took notes where the next deliveries of an envelope come from.
func (wk *worker) took(e *envelope, from origin, owesOutputs bool) {
	t := wk.taken[e]
	if t.count > 0 && t.origin != from {
		from = fromStore
	}
	wk.taken[e] = taking{t.count + 1, from, owesOutputs || (t.count > 0 && t.owesOutputs)}
}

func (wk *worker) awaitEnd(d *delivery, msg *message.Message) {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	}
	wk.locked(func() {
		delete(wk.inHand, d)
		if !wk.ended.happened() {
			d.finished = wk.now()
		}
	})
}
