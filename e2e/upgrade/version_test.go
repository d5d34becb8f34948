package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/upgrade/control"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// version is the released library or the current one, as a worker, a producer and an operator.
type version struct {
	site          *site
	name, program string
	// worker is nil while it is stopped. tool consumes nothing, and is started when it is first needed.
	worker, tool *process
}

// start starts the worker with the scenario's guard, after any changes to it.
func (v *version) start(changes ...func(*control.Guard)) {
	v.site.Helper()
	require.Nil(v.site, v.worker, "the worker is running")
	guard := v.site.guard
	for _, change := range changes {
		change(&guard)
	}
	v.worker = v.launch(&guard)
}

// acting makes the handler treat the messages of these IDs so.
func acting(act control.Act, ids ...string) func(*control.Guard) {
	return func(g *control.Guard) {
		g.Acts = map[string]control.Act{}
		for _, id := range ids {
			g.Acts[id] = act
		}
	}
}

// stop shuts the worker down, if it is running, and expects it to exit cleanly.
func (v *version) stop() {
	v.site.Helper()
	if v.worker != nil {
		require.NoError(v.site, v.worker.end(syscall.SIGTERM))
		v.worker = nil
	}
}

// kill ends the worker as a crash does.
func (v *version) kill() {
	_ = v.worker.end(syscall.SIGKILL)
	v.worker = nil
}

// sign signs a message that is not expected to run.
func (v *version) sign(draft control.Draft) control.Message {
	v.site.Helper()
	return ask[control.Message](v, "Sign", draft)
}

// message signs a message that must run once before the scenario ends.
func (v *version) message(id string) control.Message { return v.owe(draft(id)) }

// numbered is message with a place in a sequence. Its ID is the key and the number.
func (v *version) numbered(key string, seq int64) control.Message {
	d := draft(fmt.Sprint(key, seq))
	d.Key, d.Seq = key, seq
	return v.owe(d)
}

func draft(id string) control.Draft {
	return control.Draft{ID: id, Payload: fmt.Sprintf(`{"order":%q}`, id)}
}

func (v *version) owe(d control.Draft) control.Message {
	signed := v.sign(d)
	v.site.owed = append(v.site.owed, owed{d, signed})
	return signed
}

// offer begins one delivery to the worker. Its result is false if the message is nacked, or the worker ends first.
func (v *version) offer(msg control.Message) (acked func() bool) {
	var reply bool
	call := v.worker.Go("Worker.Deliver", msg, &reply, nil)
	return func() bool { return v.await(call) == nil && reply }
}

// send delivers a message until it is acked, as a broker does, and returns the outcome.
func (v *version) send(msg control.Message) (outcome verdict.Outcome) {
	v.site.Helper()
	before := len(v.site.journal())
	servers.Eventually(v.site, v.name+" acks "+msg.UUID, func() bool { return v.offer(msg)() })
	servers.Eventually(v.site, v.name+" reports on "+msg.UUID, func() bool {
		return slices.ContainsFunc(v.site.journal()[before:], func(e control.Entry) bool {
			outcome = e.Outcome
			return e.Kind == control.Decided && e.Version == v.name && e.ID == msg.UUID && outcome != verdict.Retry
		})
	})
	return outcome
}

// deliver is send with the outcome that is expected.
func (v *version) deliver(msg control.Message, want verdict.Outcome) {
	v.site.Helper()
	require.Equal(v.site, want, v.send(msg), "what %s did with %s", v.name, msg.UUID)
}

// expect waits until messages have an entry of one kind, and expects the first of each to be this version's.
func (v *version) expect(kind control.Kind, ids ...string) {
	v.site.Helper()
	for _, id := range ids {
		servers.Eventually(v.site, fmt.Sprint(v.name, " has ", kind, " ", id), func() bool { return len(v.site.entries(kind, id)) > 0 })
		require.Equal(v.site, v.name, v.site.entries(kind, id)[0].Version, "who %s %s", kind, id)
	}
}

func (v *version) stored() control.Stored { return ask[control.Stored](v, "Stored", struct{}{}) }

func (v *version) discard() int { return ask[int](v, "Discard", struct{}{}) }

func (v *version) skip() { ask[struct{}](v, "Skip", struct{}{}) }

type fates = map[deadletter.Fate]int

// drain releases every letter with this version's deadletter package.
func (v *version) drain(want fates) {
	v.site.Helper()
	require.Equal(v.site, want, ask[fates](v, "Drain", struct{}{}))
}

// dlq runs the current "millguard dlq", which must succeed.
func (s *site) dlq(args string) string { return s.millguard("dlq " + args) }

func (s *site) millguard(args string) string { return s.exiting(0, args) }

func (s *site) exiting(status int, args string) string {
	s.Helper()
	cmd := exec.CommandContext(s.Context(), s.command, strings.Fields(args)...)
	cmd.Env = append(os.Environ(), noIdling, "MILLGUARD_STORE="+s.settings.Store, "MILLGUARD_DLQ_KEYS="+s.settings.LetterKeys)
	out, err := cmd.CombinedOutput()
	require.Equal(s, status, cmd.ProcessState.ExitCode(), "%v: %s", err, out)
	return string(out)
}

// quotas is what the current "millguard dlq status" says, whose exit status is 1 while there are letters.
func (s *site) quotas() deadletter.Quotas {
	s.Helper()
	cmd := exec.CommandContext(s.Context(), s.command, "dlq", "status", "--json", "--store", s.settings.Store)
	cmd.Env = append(os.Environ(), noIdling)
	out, err := cmd.Output()
	var status deadletter.Status
	require.NoError(s, json.Unmarshal(out, &status), "%v", err)
	return status.Quotas
}

// ask calls a method of the version's tool.
func ask[Reply any](v *version, method string, arg any) (reply Reply) {
	v.site.Helper()
	if v.tool == nil {
		v.tool = v.launch(nil)
	}
	require.NoError(v.site, v.await(v.tool.Go("Worker."+method, arg, &reply, nil)), "%s of %s", method, v.name)
	return reply
}

func (v *version) await(call *rpc.Call) error {
	select {
	case <-call.Done:
	case <-time.After(2 * time.Minute):
		v.site.Fatalf("%s does not answer %s", v.name, call.ServiceMethod)
	}
	return call.Error
}

// Under the race detector every process would otherwise idle for a second as it exits.
const noIdling = "GORACE=atexit_sleep_ms=0 halt_on_error=1"

// process is one run of the worker's program.
type process struct {
	*rpc.Client
	cmd *exec.Cmd
}

func (v *version) launch(guard *control.Guard) *process {
	s := v.site
	s.Helper()
	settings := s.settings
	settings.Version, settings.Guard = v.name, guard
	cmd := exec.Command(v.program, string(rig.Must(json.Marshal(settings))))
	var log strings.Builder
	cmd.Env, cmd.Stderr = append(os.Environ(), noIdling), &log
	pipes := struct {
		io.Reader
		io.WriteCloser
	}{rig.Must(cmd.StdoutPipe()), rig.Must(cmd.StdinPipe())}
	require.NoError(s, cmd.Start())
	p := &process{rpc.NewClient(pipes), cmd}
	s.Cleanup(func() {
		_ = p.end(syscall.SIGKILL) // It may have ended.
		if out := log.String(); s.Failed() && out != "" {
			s.Logf("%s printed:\n%s", v.name, out[max(0, len(out)-2000):])
		}
	})
	require.NoError(s, v.await(p.Go("Worker.Ready", struct{}{}, new(struct{}), nil)), "%s does not start", v.name)
	return p
}

func (p *process) end(signal syscall.Signal) error {
	if err := p.cmd.Process.Signal(signal); err != nil {
		return err
	}
	defer time.AfterFunc(time.Minute, func() { _ = p.cmd.Process.Kill() }).Stop()
	return p.cmd.Wait()
}
