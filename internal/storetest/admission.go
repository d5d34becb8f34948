package storetest

import (
	"github.com/millguard/millguard/internal/backend"
)

// admit claims an action under limits of these sizes, with a number unless seq is 0. It also reports whether its pass is kept.
func (f *fixture) admit(action byte, seq int64, latest bool, limits ...int) (_ backend.Admitted, passed bool) {
	f.Helper()
	keyOf := func(kind, n byte) backend.Key {
		key := f.key
		key[0], key[1] = key[0]^kind, n
		return key
	}
	owner, a := string(rune('a'+action)), &backend.Admission{Latest: latest, Pass: backend.Turn{Key: keyOf(1, action), Seq: 1, Retention: long}}
	if seq > 0 {
		a.Turn = backend.Turn{Key: f.key, Seq: seq, Claim: keyOf(2, action), Owner: owner, Retention: long}
	}
	for i, limit := range limits {
		a.Spendings = append(a.Spendings, backend.Spending{Bucket: keyOf(3, byte(i)), Action: keyOf(2, action), Limit: limit, Period: long, Queue: 10 * long})
	}
	rec := f.claim(owner, func(req *backend.Request) { req.Key, req.Admission = keyOf(2, action), a })
	f.expect(rec.State == backend.Running && rec.Owner == owner && rec.Attempts == 1, "the claim", rec)
	pass, err := f.store.Sequence(f.Context(), a.Pass.Key)
	f.check(err)
	if len(limits) > 0 && !rec.Admitted.Spent && !rec.Known && !f.apart {
		last := a.Spendings[len(limits)-1]
		last.Queue = 0
		wait, err := f.store.Spend(f.Context(), last)
		f.check(err)
		f.expect(wait > 0 && wait <= long, "no place in the queue to have been given out", wait)
	}
	return rec.Admitted, pass.Done == 1
}

var admissionCases = map[string]func(*fixture){
	"a new claim carries its rates and its turn, as far as they let it": func(f *fixture) {
		step := func(action byte, seq int64, want backend.Admitted) {
			f.Helper()
			if f.apart {
				want = backend.Admitted{}
			}
			got, passed := f.admit(action, seq, false, 9, 3)
			f.expect(got == want && passed == want.Spent, "just what fits", got)
		}
		step(0, 2, backend.Admitted{Spent: true})
		f.advance(1, "z")
		step(1, 2, backend.Admitted{Spent: true, Entered: true, Done: 1})
		step(2, 2, backend.Admitted{Spent: true})
		f.expect(f.apart || f.sequence().Owner == "b", "the turn to stay", f.sequence())
		f.advance(2, "z")
		step(3, 3, backend.Admitted{})
		f.expect(f.sequence().Started < 3, "no turn for what is over its rate", f.sequence())
	},
	"a claim carries a rate or a turn alone": func(f *fixture) {
		got, passed := f.admit(0, 0, false, 1)
		f.expect(got == backend.Admitted{Spent: !f.apart} && passed != f.apart && f.sequence() == backend.Sequence{}, "the rate alone", got)
		f.advance(backend.MaxSeq-2, "z")
		got, passed = f.admit(1, backend.MaxSeq, true)
		f.expect(f.apart || got.Entered && got.Done == backend.MaxSeq-2 && !passed, "the turn alone", got)
	},
	"a claim that has a record carries nothing": func(f *fixture) {
		f.admit(0, 0, false)
		got, passed := f.admit(0, 1, false, 1)
		f.expect(got == backend.Admitted{} && !passed && f.sequence() == backend.Sequence{}, "nothing", got)
	},
}
