package console

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/present"
)

// amendWait is how long a request waits for an amendment. It is less than a proxy usually allows, and more than amendPatience.
const amendWait, amendPatience = 20 * time.Second, 15 * time.Second

var errNoSigner = failure{http.StatusForbidden, "You have no key to sign an amendment with. The service gives it as your Signer; " +
	"the millguard command takes --amender and --signing-key."}

func (v *visit) amendment() deadletter.Amendment {
	return deadletter.Amendment{
		Guard: v.Get("guard"), Letter: v.Get("id"), Signer: v.User.Signer, Why: v.Get("why"),
		InsecureMayHaveRun: v.Get("may-have-run") != "", Patience: amendPatience,
	}
}

func showAmend(v *visit) error {
	found, err := v.client.Find(v.ctx, v.Get("guard"), v.Get("id"))
	if err != nil {
		return err
	}
	trial := v.amendment()
	trial.DryRun, trial.InsecureMayHaveRun = true, false
	_, err = v.client.Amend(v.ctx, trial)
	mayHaveRun := errors.Is(err, deadletter.ErrMayHaveRun)
	if err != nil && !mayHaveRun {
		return err
	} else if v.User.Signer == nil {
		return errNoSigner
	}
	found.MayHaveRun = mayHaveRun
	v.Data = found
	return nil
}

// amend is each of the form's steps: to load the present payload, to review the new one, to edit it again, and to run it.
func amend(v *visit) (err error) {
	step, a := v.Get("step"), v.amendment()
	count := v.Get("count")
	if v.form.Del("count"); step == "edit" {
		return nil
	} else if a.Signer == nil {
		return errNoSigner
	} else if step == "load" {
		return v.loadPayload()
	}
	// A browser sends every line end as CRLF.
	a.Payload = []byte(strings.ReplaceAll(v.form.Get("payload"), "\r\n", "\n"))
	if v.Get("base64") != "" {
		if a.Payload, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(a.Payload)), "")); err != nil {
			return invalid("The payload is marked as base64, and is not.")
		}
	}
	if _, err := v.why(); err != nil {
		return err
	} else if len(a.Payload) == 0 {
		return invalid("The payload is empty.")
	}
	if step == "run" && count != "" {
		return v.runAmendment(a)
	}
	a.DryRun = true
	if _, err = v.client.Amend(v.ctx, a); err == nil {
		v.ask(1)
	}
	return err
}

func (v *visit) loadPayload() error {
	if err := v.need(SeeContents); err != nil {
		return err
	}
	why, err := v.why()
	if err != nil {
		return err
	}
	found, err := v.client.Find(v.ctx, v.Get("guard"), v.Get("id"))
	if err != nil {
		return err
	} else if found.PayloadSize > bounds.Payload {
		return invalid("The payload has over 1 MiB. Amend it with 'millguard dlq amend'.")
	}
	content, err := v.client.Content(v.ctx, found.Guard, found.ID, why)
	if err != nil {
		return err
	}
	text := string(content.Message.Payload)
	if v.form.Del("base64"); !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }) {
		text = base64.StdEncoding.EncodeToString(content.Message.Payload)
		v.form.Set("base64", "on")
	}
	v.form.Set("payload", text)
	return nil
}

func (v *visit) runAmendment(a deadletter.Amendment) error {
	found, err := v.client.Find(v.ctx, a.Guard, a.Letter)
	if err != nil {
		return err
	}
	var replay deadletter.Replay
	client, ended := v.client, make(chan error, 1)
	if err := v.h.detach(func(ctx context.Context) {
		var err error
		replay, err = client.Amend(ctx, a)
		ended <- err
	}); err != nil {
		return err
	}
	select {
	case err = <-ended:
	case <-time.After(amendWait):
		v.next = link("trace", "id", found.MessageID, "guard", found.Guard, "done", "amending")
		return nil
	}
	text, _ := present.Amended(found.ID, replay)
	switch {
	case err != nil:
		return err
	case replay.Fate == deadletter.Done:
		v.next = link("trace", "id", found.MessageID, "guard", found.Guard, "done", "amended")
		return nil
	}
	v.form.Set("id", replay.Letter)
	return failure{http.StatusConflict, text}
}
