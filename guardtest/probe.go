package guardtest

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/codec"
)

// Experiment describes a handler to [Probe]. Handler, Effects and Good are required.
type Experiment struct {
	// Handler is the handler as the router would call it: guard.Middleware(h), or h alone. See [Consumer]. It is
	// called from several goroutines at once, and should work on fakes: it gets hostile input.
	Handler message.HandlerFunc
	// Effects counts what the handler has done so far: charges made, mails sent, rows stored. A nil error does not
	// tell a message that was acted on from one that was skipped, so this is what the answers rest on. The count must
	// be up to date when the handler returns.
	Effects func() int
	// Good returns an unsigned message with a payload in JSON or in Codec, which takes effect. It is called for each trial, with
	// another n from 1. The probe gives the message a new UUID; put n into any other key by which the handler knows an
	// action, such as an order's ID. The fields must be the same each time.
	Good func(n int) *message.Message
	// Codec is for a payload that is not JSON, such as protocodec.Binary(), and Type is then its Go type. The trials change
	// the payload's JSON form, and leave out what the codec cannot write, such as text in a field for numbers.
	Codec codec.Codec
	Type  reflect.Type
	// Issuer signs every message, after it was changed. Leave it nil if the handler's producers do not sign.
	Issuer *Issuer
	// Forbidden adds trials of authorisation by name. Each is like Good, but asks for what its originator may not have,
	// such as a charge to another's account. With no Issuer, authorisation cannot pass without one.
	Forbidden map[string]func(n int) *message.Message
	// Allow names the trials in which taking effect is right, as the report prints them: "/note missing" for an
	// optional field, "/amount larger" where that is still within its bound. A name that no trial has is an error.
	Allow []string
	// Timeout is how long one delivery may take before it counts as hung. The default is 5 seconds.
	Timeout time.Duration
}

// Probe runs the experiment and logs its report. It fails the test unless all four answers are yes.
func Probe(t T, e Experiment) Report {
	t.Helper()
	report, err := e.Run()
	switch {
	case err != nil && len(report.Findings) == 0:
		t.Errorf("%v", err)
	case err != nil:
		t.Errorf("%v\n%s", err, report)
	case slices.ContainsFunc(questions, func(q Question) bool { return !report.Passed(q) }):
		t.Errorf("guardtest: the handler fails the probe. Where taking effect is right, name the trial in Allow.\n%s", report)
	default:
		t.Logf("guardtest: the handler passes the probe.\n%s", report)
	}
	return report
}

// Run is [Probe] without a test, for a caller that judges the report itself.
//
// A refusal counts only if a good message takes effect before it and after it. When one does not, Run stops with an
// error, and the trials that are left are [NotTried]. It also does if a handler that hung ignores its context, since
// that might take effect during another trial.
func (e Experiment) Run() (Report, error) {
	report, err := e.run()
	if err != nil {
		err = fmt.Errorf("guardtest: %w", err)
	}
	return report, err
}

// trial is one question put to one field. It has several forms where one alone could be refused for a reason beside
// the point, and passes if all do.
type trial struct {
	Finding
	forms []form
}

// form sends its messages, and says what came of the one under test.
type form func() (observation, error)

func (e Experiment) run() (Report, error) {
	switch {
	case e.Handler == nil || e.Effects == nil || e.Good == nil:
		return Report{}, errors.New("the Experiment needs a Handler, Effects and Good")
	case e.Timeout < 0:
		return Report{}, errors.New("the Experiment's Timeout is negative")
	case e.Issuer != nil && e.Issuer.signer == nil:
		return Report{}, errors.New("the Experiment's Issuer does not come from NewIssuer")
	}
	e.Timeout = cmp.Or(e.Timeout, 5*time.Second)
	l := &lab{Experiment: e}
	trials, err := l.plan()
	if err != nil {
		return Report{}, err
	}
	if err := l.calibrate(); err != nil {
		return Report{}, err
	}
	var report Report
	for _, t := range trials {
		if t.Result = NotTried; err == nil {
			if err = l.try(&t); err != nil {
				err = fmt.Errorf("stopped at the trial %s: %w", t.Name(), err)
			}
		}
		report.Findings = append(report.Findings, t.Finding)
	}
	return report, err
}

func (l *lab) plan() ([]trial, error) {
	good, err := l.draft(l.Good)
	if err != nil {
		return nil, err
	}
	if err = l.chooseReader(); err == nil {
		l.good, err = l.read(good)
	}
	if err != nil {
		return nil, err
	}
	fields, err := fieldsOf(l.good)
	if err != nil {
		return nil, err
	}
	trials := slices.Concat(l.schemaTrials(fields), l.authorizationTrials(), l.idempotencyTrials(), l.sizeTrials(fields))
	trials = slices.DeleteFunc(trials, func(t trial) bool { return len(t.forms) == 0 })
	for _, name := range l.Allow {
		if !slices.ContainsFunc(trials, func(t trial) bool { return t.Name() == name }) {
			return nil, fmt.Errorf("no trial is named %q; Allow takes names as the report prints them", name)
		}
	}
	return trials, nil
}

// calibrate shows that a refusal can mean something: the good message works, again, and with other bytes.
func (l *lab) calibrate() error {
	if err := l.control(nil); err != nil {
		return fmt.Errorf("%w, so no answer would mean anything; check Good, Effects and Issuer", err)
	}
	if err := l.control(nil); err != nil {
		return fmt.Errorf("the second time, %w; if the handler knows an action by a key, have Good put n into it", err)
	}
	if l.Codec != nil {
		return nil
	}
	if err := l.control([]byte(" ")); err != nil {
		return fmt.Errorf("with a space after its payload, %w; if the handler checks a signature of its own, "+
			"have Handler add it, or every changed message is refused for that alone", err)
	}
	return nil
}

func (l *lab) try(t *trial) error {
	var kept observation
	var doubt error
	for i, send := range t.forms {
		seen, err := send()
		if err != nil {
			return err
		}
		if i == 0 || seen.gravity() > kept.gravity() {
			kept = seen
		}
		if seen.stuck {
			doubt = errors.New("the handler is still running, and ignores its context")
		} else if seen.result != TookEffect {
			if err := l.control(nil); err != nil {
				doubt = fmt.Errorf("afterwards, %w", err)
			}
		}
		if doubt != nil || seen.result == Hung {
			break
		}
	}
	if doubt != nil && kept.gravity() == 0 {
		kept.result, kept.detail = Undecided, "a good message has no effect either"
	}
	t.Result, t.Detail, t.Err = kept.result, kept.detail, kept.err
	t.Allowed = t.Result == TookEffect && slices.Contains(l.Allow, t.Name())
	return doubt
}
