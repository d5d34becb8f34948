package console

// route is one page. GET shows it and changes nothing. POST, to the same URL, acts first.
type route struct {
	title string
	// section is the page of the menu that it is under.
	section string
	// toShow and toAct are the rights that each takes, beside View.
	toShow, toAct Rights
	show, act     func(*visit) error
}

// routes has each page under its name, which is also that of its template.
var routes = map[string]route{
	"":         {title: "Overview", show: showOverview},
	"guard":    {title: "Guard", show: showGuard},
	"pause":    {title: "Pause", toShow: Operate, toAct: Operate, show: showStop, act: pause},
	"resume":   {title: "Resume", toShow: Operate, toAct: Operate, show: showStop, act: resume},
	"trace":    {title: "Trace", section: "trace", show: showTrace},
	"letters":  {title: "Letters", section: "letters", toAct: SeeContents, show: showLetters, act: askForContents},
	"letter":   {title: "Letter", section: "letters", toAct: SeeContents, show: showLetter, act: askForContents},
	"amend":    {title: "Amend", section: "letters", toShow: Amend, toAct: Amend, show: showAmend, act: amend},
	"discard":  {title: "Discard", section: "letters", toShow: Operate, toAct: Operate, show: showDiscard, act: discard},
	"drain":    {title: "Drain", section: "drains", toAct: Operate, show: showPlan, act: startDrain},
	"drains":   {title: "Drains", section: "drains", show: showDrains},
	"progress": {title: "Drain", section: "drains", show: showProgress},
	"stop":     {title: "Stop a drain", section: "drains", toShow: Operate, toAct: Operate, show: showProgress, act: stopDrain},
	"gaps":     {title: "Gaps", section: "gaps", show: showGaps},
	"skip":     {title: "Skip", section: "gaps", toShow: Operate, toAct: Operate, show: showSkip, act: skip},
	"blocks":   {title: "Blocks", section: "blocks", show: showBlocks},
	"block":    {title: "Block", section: "blocks", toShow: Operate, toAct: Operate, show: showBlock, act: block},
	"unblock":  {title: "Unblock", section: "blocks", toShow: Operate, toAct: Operate, show: showUnblock, act: unblock},
	"erase":    {title: "Erase", section: "erase", toShow: Operate, toAct: Operate, show: listGuards, act: erase},
	"history":  {title: "History", section: "history", show: showHistory},
	"datamap":  {title: "Data map", section: "datamap", show: showDataMap},
}

// notices are what a page says after a change has led to it. A link can choose one, and a number, but none of the words.
var notices = map[string]string{
	"paused":    "Paused. Workers obey within two seconds, and running handlers finish.",
	"resumed":   "Resumed.",
	"open":      "The pause is over, but the circuit breaker is open. A probe that succeeds closes it.",
	"discarded": "Discarded: %d.",
	"skipped":   "Skipped. What is held runs now; letters after the gap still need a drain.",
	"blocked":   "Blocked. Workers obey within two seconds.",
	"unblocked": "Unblocked. Its letters stay until they are drained.",
	"amended":   "The amendment is done, and the letter is gone.",
	"amending":  "The amendment has not ended yet, and goes on. This page shows how it stands.",
}
