package simulation_test

import (
	"slices"
	"time"
)

// event is something that can happen. happen has the world's lock, and dice of its own.
type event struct {
	weight int
	// needs, unless it is nil, says whether the event means anything under the first options.
	needs  func(settings) bool
	happen func(*world, dice)
}

func isSigned(s settings) bool   { return s.signed }
func hasOutputs(s settings) bool { return s.outputs }

// events has the one that every seed needs first.
var events = []event{
	{30, nil, (*world).sendNew},
	{4, nil, (*world).sendBurst},
	{3, nil, (*world).sendTwins},
	{8, nil, (*world).sendCopy},
	{8, nil, (*world).sendResigned},
	{5, nil, (*world).sendCorrected},
	{4, nil, (*world).sendOddlyDated},
	{3, isSigned, (*world).sendForgery},
	{2, isSigned, (*world).sendUnsigned},
	{4, isSigned, (*world).sendThroughHop},
	{1, nil, (*world).sendCancelled},
	{2, nil, (*world).loseAcks},

	{4, isSigned, (*world).changePolicy},
	{2, isSigned, (*world).silencePolicy},
	{4, hasOutputs, (*world).breakPublisher},

	{2, nil, (*world).killWorker},
	{6, nil, armed(dies)},
	{6, nil, armed(losesReply)},
	{2, nil, armed(fails)},
	{2, nil, armed(stalls)},
	{2, nil, armed(arrivesLate)},
	{2, nil, armed(outageBegins)},
	{1, nil, (*world).cutStore},
	{1, nil, (*world).cutWorker},
	{1, nil, (*world).loseAdvance},

	{4, nil, (*world).deployOptions},
	{2, isSigned, (*world).rotateKey},

	{8, nil, (*world).drain},
	{3, nil, (*world).discard},
	{4, settings.sequenced, (*world).skipGap},
	{2, nil, (*world).erase},

	{3, isSigned, (*world).sendPadded},

	{2, nil, (*world).pause},
	{2, nil, (*world).breakDependency},

	{2, isSigned, (*world).blockKey},
	{6, isSigned, (*world).amend},
}

// drawEvents returns a source of events. Each seed leaves some kinds out and favours others, which reaches states that
// an even mix seldom does.
func drawEvents(d dice, s settings) func() event {
	var deck []event
	for i, e := range events {
		factor := oneOf(d, 0, 1, 1, 3)
		if i == 0 {
			factor = 1
		}
		if e.needs == nil || e.needs(s) {
			deck = append(deck, slices.Repeat([]event{e}, factor*e.weight)...)
		}
	}
	return func() event { return oneOf(d, deck...) }
}

// drawPause returns the time until the next event. They come in bursts, with hours or days between.
func drawPause(d dice) time.Duration {
	switch n := d.IntN(100); {
	case n < 70:
		return d.around(2*time.Millisecond, 100*time.Millisecond, 2*time.Second, 20*time.Second)
	case n < 93:
		return d.around(2*time.Minute, 20*time.Minute, 2*time.Hour)
	}
	return d.around(day, 2*day, 5*day)
}

func (w *world) killWorker(d dice) { oneOf(d, w.workers...).die() }

func (w *world) deployOptions(d dice) {
	next := w.deployed
	oneOf(d, changes...)(d, &next)
	w.deploy(d, next)
}

// rotateKey moves the producer to a new key, which the workers learn of by a deploy. That may revoke the old ones.
func (w *world) rotateKey(d dice) {
	next := w.deployed
	if d.percent(60) {
		next.trustedKeys = nil
	}
	w.producer.signingKey++
	next.trustedKeys = append(slices.Clone(next.trustedKeys), w.producer.signingKey)
	w.deploy(d, next)
}

// deploy restarts the workers, together or one after another.
func (w *world) deploy(d dice, next settings) {
	w.note(nil, "a deploy%s", next.changesSince(w.deployed))
	w.deployed = next
	pace := d.around(0, 0, 10*time.Second, 10*time.Minute)
	for slot := range w.workers {
		w.after(time.Duration(slot)*pace, func() { w.workers[slot].shutDown() })
	}
}
