package console_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

const ok = http.StatusOK

type job func(browser context.Context, s *shop, b *tab)

func run(t *testing.T, jobs map[string]job) {
	t.Parallel()
	browser := newBrowser(t)
	for name, job := range jobs {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			job(browser, s, newTab(browser, t, s.url))
		})
	}
}

func TestLooking(t *testing.T) {
	run(t, map[string]job{"an empty store": emptyStore, "the overview": overview, "letters": letters, "a trace": trace})
}

func TestChanging(t *testing.T) {
	run(t, map[string]job{"drain": drain, "answers": answers, "amend": amend, "discard": discard, "skip": skip, "pause": pause, "block": block, "erase": erase})
}

func emptyStore(_ context.Context, s *shop, b *tab) {
	for page, text := range map[string]string{
		"": "No guard has registered", "letters": "There are no dead letters", "drain": "There is nothing to release", "drains": "There has been no drain",
		"discard": "No letter matches", "gaps": "No key has a gap", "blocks": "Nothing is blocked", "block": "See what it would do", "erase": "Count them",
		"history": "Nothing in the history", "datamap": "No guard has registered", "trace": "Trace a message", "trace?id=order-7": "No guard knows",
	} {
		b.open(page).shows(ok, text)
	}
	b.open("nothing").shows(http.StatusNotFound, "no such page")
	b.open("guard?guard=nobody").shows(http.StatusNotFound, `Guard "nobody": not found`)
	s.serve()
	b.open("").shows(ok, "All is well", "No message was counted in the last hour")
	b.press(rig.Name).shows(ok, "running", "live")
	b.open("resume?guard="+rig.Name).shows(ok, "It is not paused")
}

func overview(_ context.Context, s *shop, b *tab) {
	first := s.serve()
	b.open("").shows(ok, "All is well")
	var reached []string
	for range 12 {
		b.do(chromedp.KeyEvent(kb.Tab))
		reached = append(reached, evaluate[string](b, `document.activeElement.ariaLabel ?? document.activeElement.textContent`))
	}
	assert.Equal(b, "Skip to the content|millguard|Overview|Letters|Drains|Gaps|Blocks|Erase|History|Data map|Trace a message ID|Last hour", strings.Join(reached, "|"))

	s.send(verdict.Done, s.Order("a"), s.Order("b"), s.Order("c"))
	s.send(verdict.Rejected, s.backlog(2)...)
	second := s.serve(millguard.WithMaxAttempts(3))
	b.comesToShow("3 done 2 rejected").shows(ok, "Some things need a look", "charge has 2 dead letters since", "settings differ")
	assert.Equal(b, "Last hour", evaluate[string](b, `document.activeElement.textContent`), "the focus, after a refresh")
	assert.Positive(b, evaluate[float64](b, `document.querySelector("svg rect.rejected").getBoundingClientRect().height`))
	b.press("24 hours").shows(ok, "up to ", " in 20 minutes", "3 done")
	b.pressIn("settings differ", "Workers").shows(ok, "Settings that differ", "10 of up to 5m0s", "3 of up to 5m0s").tick("All settings").shows(ok, "orders:charge")

	first.Stop()
	second.Stop()
	b.open("").shows(ok, "Something is wrong", "charge has no live worker since")
	b.open("datamap").shows(ok, "Dead letters", "originator, /email")
}

func letters(browser context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Rejected, s.backlog(60)...)
	s.send(verdict.Rejected, s.failing("busy", "user:1", rig.Order, "bank answered 503"), message.NewMessage("forged", nil))
	id := s.send(verdict.Rejected, s.failing("denied", "user:2", `{"amount":7,"card":"4242"}`, "bank answered 401"))

	b.open("letters").shows(ok, "Letters 63", "the message has no millguard_token")
	assert.NotContains(b, evaluate[string](b, `document.documentElement.outerHTML`), "bank answered")
	b.fill("Why?", " ").press("Show error texts").shows(http.StatusUnprocessableEntity, "Say why")
	assert.NotContains(b, b.text(), "bank answered")
	b.fill("Why?", "which bank error").press("Show error texts").shows(ok, "bank answered 503", "bank answered 401")
	assert.Equal(b, "ann viewed: which bank error", s.history())

	rows := func(b *tab) int { return evaluate[int](b, `document.querySelectorAll("#list tbody tr").length`) }
	b.fill("Reason", "stale").fill("Rejected since", "yesterday").press("Filter").shows(http.StatusUnprocessableEntity, `"yesterday" is not a time such as`)
	assert.Equal(b, "stale yesterday", b.value("reason")+" "+b.value("since"))
	b.fill("Rejected since", "2020-12-25 16:19").press("Filter").shows(ok, "Letters 60")
	assert.Equal(b, 50, rows(b))
	assert.Equal(b, 10, rows(b.press("Next page")))
	shared := strings.TrimPrefix(evaluate[string](b, `location.href`), s.url)
	assert.Equal(b, 10, rows(newTab(browser, b.T, s.url).open(shared)), "the page that a link is to")

	b.open("letter?id="+id[:8]).shows(ok, "Letter of denied", "Attempts 1", "its effect may have happened", "user:2, verified through checkout")
	assert.NotContains(b, evaluate[string](b, `document.documentElement.outerHTML`), "4242")
	b.fill("Why?", "ticket 12").press("Show contents").shows(ok, `"card": "4242"`, "bank answered 401", "millguard_token", "by ann: ticket 12")
	assert.NotContains(b, b.open("letter?id="+id+"&why=a+link").text(), `"card"`)
	b.open("history").shows(ok, "Viewed", id, "ticket 12")
}

func trace(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Done, s.Order("order-7"))
	s.send(verdict.Held, s.numbered("order-8", 2))
	s.send(verdict.Rejected, s.failing("order-9", rig.Subject, rig.Order, "no"))
	b.open("")
	for id, want := range map[string]string{
		"order-7": "done It is done, and a copy would be a duplicate. It has used 1 attempt", "order-8": "held The store keeps it", "order-0": "There is no record",
	} {
		b.fill("Trace a message ID", id).load(chromedp.KeyEvent(kb.Enter)).shows(ok, want)
	}
	b.fill("Message ID", "order-9").press("Trace").shows(ok, "is a dead letter").press("order-9").shows(ok, "Letter of order-9")
}

func drain(browser context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Rejected, s.backlog(200)...)
	b.open("letters").pressIn("stale", "Drain").shows(ok, "Release 200 letters?", "has no replay check")
	b.fill("At most", "150")
	assert.True(b, evaluate[bool](b, `document.querySelector("#release button").disabled`), "the question is stale")
	b.press("Do the dry run again").shows(ok, "Release 150 letters?")
	b.fill("Letters a second", "fast").fill("Why?", "the outage is over").press("Release 150").shows(http.StatusUnprocessableEntity, "The rate must be a number")
	assert.Equal(b, "fast; the outage is over; map[]", b.value("rate")+"; "+b.value("why")+"; "+s.runs())
	b.fill("Letters a second", "1").press("Release 150").shows(ok, "running", "of 150 settled")
	b.close()
	ran := len(rig.Await(s.Rig, verdict.Done, len(rig.Events(s.Rig, verdict.Done))+2))

	// Another replica shows it, and stops it.
	b = newTab(browser, b.T, s.mount("/elsewhere"))
	b.open("").shows(ok, "ann is draining letters: the outage is over").open("drains").press("the outage is over")
	before := b.text()
	servers.Eventually(b, "the progress moves", func() bool {
		return strings.Split(before, "settled")[0] != strings.Split(b.text(), "settled")[0]
	})
	b.press("Stop").shows(ok, "will stay letters").press("Stop it").comesToShow("Drain stopped").shows(ok, "The drain stopped: ann stopped it")
	done := len(rig.Events(s.Rig, verdict.Done))
	require.True(b, ran <= done && done < 150, "%d ran", done)
	b.shows(ok, fmt.Sprint(done, " done"))
	assert.Equal(b, 200-done, s.letters())

	b.press("Letters that are left").press("Drain these").fill("Letters a second", "500").fill("Why?", "the rest").press("Release").comesToShow("Drain finished")
	assert.Equal(b, "0 200", fmt.Sprint(s.letters(), " ", strings.Count(s.runs(), "["+rig.Order+"]")))
	b.open("drains").shows(ok, "stopped", "finished")
}

// answers are for the letters that the question was about, and count once.
func answers(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Rejected, s.backlog(4)...)
	dated := time.Since(rig.Must(s.client.Plan(b.ctx, deadletter.DrainConfig{}))[0].OldestMessage)
	b.open(fmt.Sprint("drain?limit=2&since=1h&dated-before=", dated/2)).shows(ok, "Release 2 letters?").fill("Why?", "a trial")
	send := `fetch(%s, {method: "POST", body: new URLSearchParams(new FormData(document.querySelector("#release")))}).then(r => r.status)`
	// By then the same words stand for other times, as they do on a page that was left open.
	assert.Equal(b, "200 409", fmt.Sprint(evaluate[int](b, send, "./drain?since=0s&dated-before=1000h"), evaluate[int](b, send, "./drain")))
	servers.Eventually(b, "two have run", func() bool { return s.letters() == 2 })
}

func amend(_ context.Context, s *shop, b *tab) {
	s.serve()
	id := s.send(verdict.Rejected, s.Sign(rig.Draft("order-7", `{"amount":"25"}`)))
	b.open("letter?id="+id).press("Amend").shows(ok, "rejected as schema")
	assert.Empty(b, b.value("payload"))
	b.fill("Why?", "it was text").press("Start from the present payload")
	assert.Equal(b, `{"amount":"25"}`, b.value("payload"))
	b.fill("The corrected payload", `{"amount":250}`).press("Review").shows(ok, "This runs 1 message in charge", `{"amount":250}`)
	assert.Equal(b, "ann viewed: it was text", s.history())
	b.press("Sign and run it").shows(http.StatusConflict, "The amendment was refused (schema: at /amount", "The letter is as it was")
	assert.Equal(b, `{"amount":250} it was text`, b.value("payload")+" "+b.value("why"))
	const corrected = "\n{\n\t\"amount\": 25\n}"
	b.fill("The corrected payload", corrected).press("Review").press("Edit it").press("Review").press("Sign and run it").shows(ok, "The amendment is done", "It is done")
	assert.Equal(b, "map[order-7:["+corrected+"]]", s.runs())
	b.open("history").shows(ok, "Amended", id+", signed by ann")

	id = s.send(verdict.Rejected, s.failing("order-8", rig.Subject, "{\"amount\":1}\r\n", "declined"))
	b.open("amend?id="+id).fill("Why?", "it had no effect").press("Start from")
	assert.Equal(b, "eyJhbW91bnQiOjF9DQo=", b.value("payload"))
	b.press("Review").shows(http.StatusConflict, "may have run already").tick("Run it although").press("Review").press("Sign and run it").shows(ok, "It is done")
	assert.Contains(b, s.runs(), "order-8:[{\"amount\":1}\r\n]")
	b.open("amend?id="+s.send(verdict.Rejected, message.NewMessage("forged", nil))).shows(http.StatusConflict, "has not been verified")
}

func discard(_ context.Context, s *shop, b *tab) {
	s.serve()
	backlog := s.backlog(4)
	s.send(verdict.Rejected, append(backlog[:3:3], message.NewMessage("forged", nil))...)
	b.open("letters").pressIn("stale", "Discard").shows(ok, "This deletes 3 letters for good")
	s.send(verdict.Rejected, backlog[3])
	b.fill("Why?", "too late").press("Discard 3 letters").shows(ok, "Discarded: 3.", "Letters 2", "late-3", "forged")
	assert.Equal(b, "ann discarded: too late", s.history())
}

func skip(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Held, s.numbered("third", 3))
	b.open("gaps").shows(ok, "third", "missing").press("Skip").shows(ok, "passes over 2 messages (number 1-2)", "1 held message can go on")
	b.fill("Why?", "never sent").press("Skip 2 messages").shows(ok, "Skipped.")
	assert.Equal(b, "third ann skipped: never sent", rig.Await(s.Rig, verdict.Done, 1)[0].ID+" "+s.history())
}

func pause(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Held, s.numbered("second", 2))
	b.open("").press(rig.Name).press("Pause").shows(ok, "1 live worker", "1 held message").fill("Why?", "the bank is moving").press("Pause the guard")
	b.shows(ok, "Paused.", "is paused by ann: the bank is moving since")
	servers.Eventually(b, "the worker has stopped", func() bool { return strings.Contains(s.Log(), "the guard has stopped") })
	b.press("Resume").shows(ok, "ends the pause that ann began").fill("Why?", "it has moved")
	rig.Must(s.client.Resume(b.ctx, rig.Name, "first"))
	rig.Must(s.client.Pause(b.ctx, rig.Name, "another cause"))
	b.press("Resume the guard").shows(http.StatusConflict, "Things have changed", "bob began").press("Resume the guard").shows(ok, "Resumed.")
	assert.Equal(b, "ann paused: the bank is moving; bob resumed: first; bob paused: another cause; ann resumed: it has moved", s.history())
}

func block(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Held, s.numbered("second", 2))
	key := s.Key.Public().IDs()[0]
	obeyed := func(outcome verdict.Outcome, prefix string) {
		n := 0
		servers.Eventually(b, "the worker obeys", func() bool {
			n++
			settled := len(rig.Events(s.Rig, verdict.Done)) + len(rig.Events(s.Rig, verdict.Rejected))
			s.worker.Send(s.Order(fmt.Sprint(prefix, n)))
			servers.Eventually(b, "it is settled", func() bool {
				return len(rig.Events(s.Rig, verdict.Done))+len(rig.Events(s.Rig, verdict.Rejected)) > settled
			})
			return s.Last().Outcome == outcome
		})
	}
	b.open("block").fill("Issuer", "chekout").press("See what").shows(ok, "Check the spelling")
	b.open("blocks").pressIn(key, "Block the key").shows(ok, "Its 1 held message", "100,000").fill("Why?", "it leaked").press("Block it").shows(ok, "Blocked.")
	obeyed(verdict.Rejected, "a")
	b.open("").shows(ok, "ann has blocked the key "+key+" of checkout since")
	b.open("blocks").pressIn("it leaked", "Letters").shows(ok, "Letters 1", "key "+key).press("Drain these").shows(ok, "1 letter will fail", "nothing to release")
	b.open("blocks").press("Allow drains").fill("Why?", "ours").press("Block it").shows(ok, "drains allowed")
	b.pressIn("ours", "Letters").press("Drain these").shows(ok, "Release 1 letter?")
	b.open("blocks").press("Unblock").shows(ok, "Its 1 letter will stay").fill("Why?", "revoked").press("Unblock it").shows(ok, "Unblocked.", "Nothing is blocked")
	obeyed(verdict.Done, "b")
	assert.Equal(b, "ann blocked: it leaked; ann blocked: ours; ann unblocked: revoked", s.history())
}

func erase(_ context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Rejected, s.failing("a", "user:1", `{"email":"eve@example.com"}`, "no"), s.failing("b", "user:2", `{"note":"Eve Adams"}`, "no"),
		s.failing("c", "user:3", rig.Order, "no"))
	b.open("erase").fill("An originator", "eve@example.com").fill("Also", "Eve").fill("Why?", "request 12").press("Count them")
	b.shows(http.StatusUnprocessableEntity, "under 4 characters").fill("Also", "eve adams").press("Count them").shows(ok, "This deletes 2 stored messages")
	assert.Equal(b, "3 ann searched: request 12", fmt.Sprint(s.letters(), " ", s.history()))
	b.press("Change the search").press("Count them").press("Erase 2").shows(ok, "Erased 2 stored messages", `the source topic "orders"`)
	assert.NotRegexp(b, `(?i)\beve\b`, evaluate[string](b, `location.href + document.documentElement.outerHTML`))
	for l, err := range s.client.List(b.ctx, deadletter.Filter{}, "") {
		require.NoError(b, err)
		assert.Equal(b, "1 c", fmt.Sprint(s.letters(), " ", l.MessageID))
	}
}
