package letters_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// stage is what one script works on.
type stage struct {
	*desk
	guard    *millguard.Guard
	worker   *rig.Worker
	snapshot string
}

func TestScripts(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind storeKind) {
		commands := map[string]func(*testscript.TestScript, bool, []string){}
		for name, command := range map[string]func(*stage, *testscript.TestScript, []string){
			"exits": (*stage).exits, "guard": (*stage).setGuard, "consumer": (*stage).consumer, "reject": (*stage).rejectOne,
			"ran": (*stage).expectRuns, "unchanged": (*stage).unchanged,
		} {
			commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
				if negated {
					ts.Fatalf("%s cannot be negated", name)
				}
				command(ts.Value("stage").(*stage), ts, args)
			}
		}
		testscript.Run(t, testscript.Params{
			Dir: "testdata/scripts", RequireExplicitExec: true, Cmds: commands,
			Setup: func(env *testscript.Env) error {
				tb := env.T().(testing.TB)
				s := &stage{desk: newDesk(tb, kind.open(tb))}
				s.do = func(msg *message.Message) error {
					if strings.HasPrefix(msg.UUID, "failing") {
						return verdict.Reject(errors.New("the card was declined"))
					}
					return nil
				}
				env.Values["stage"] = s
				env.Setenv("STORE", s.url)
				env.Setenv("MILLGUARD_STORE", s.url)
				env.Setenv("NOWHERE", fmt.Sprint("127.0.0.1:", servers.FreePort(tb)))
				return nil
			},
		})
	})
}

// exits is "exits STATUS PROGRAM ARGS...".
func (*stage) exits(ts *testscript.TestScript, args []string) {
	err, status := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// setGuard is "guard [irreversible] [checked] [brief] [amender] [KEYFILE]". Its replay check declines an amount of 13, and its
// amender's key is put in ann.key.
func (s *stage) setGuard(ts *testscript.TestScript, args []string) {
	opts := []millguard.Option{millguard.WithSubjectFields("/email")}
	for _, arg := range args {
		switch arg {
		case "irreversible":
			opts = append(opts, millguard.Irreversible())
		case "checked":
			opts = append(opts, millguard.WithReplayCheck(func(_ context.Context, o order, _ time.Duration) (bool, error) { return o.Amount != 13, nil }))
		case "amender":
			opts = append(opts, trustAnn())
			ts.Check(os.WriteFile(ts.MkAbs("ann.key"), rig.Must(annsKey.InsecureExport()), 0o600))
		case "brief":
			opts = append(opts, millguard.WithLetterRetention(time.Millisecond))
		default:
			opts = append(opts, millguard.WithEncryption(keysOf(ts.ReadFile(arg))))
		}
	}
	s.guard = s.Guard(opts...)
}

// consumer is "consumer", which starts one for the last guard in place of any before.
func (s *stage) consumer(*testscript.TestScript, []string) {
	if s.worker != nil {
		s.worker.Stop()
	}
	s.worker = s.serve(s.guard)
}

// rejectOne is "reject AGE|unsigned ID [PAYLOAD]". It sets the variable ID to the letter's ID.
func (s *stage) rejectOne(ts *testscript.TestScript, args []string) {
	args = append(args, rig.Order)
	msg := message.NewMessage(args[1], []byte(args[2]))
	if args[0] != "unsigned" {
		msg = s.aged(rig.Must(time.ParseDuration(args[0])), args[1], rig.Subject, args[2])
	}
	s.reject(s.guard, msg)
	ts.Setenv(args[1], s.Last().Letter)
	s.snapshot = s.raw()
}

// expectRuns is "ran COUNT".
func (s *stage) expectRuns(ts *testscript.TestScript, args []string) {
	if runs := s.runs(); strconv.Itoa(runs) != args[0] {
		ts.Fatalf("the handler ran %d times", runs)
	}
}

// unchanged is "unchanged": the server holds just what it did after the last rejection.
func (s *stage) unchanged(ts *testscript.TestScript, _ []string) {
	if now := s.raw(); now != s.snapshot {
		ts.Fatalf("the store changed from\n%s\nto\n%s", s.snapshot, now)
	}
}
