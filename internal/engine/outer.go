package engine

import (
	"runtime"
	"strings"
)

// takers are Watermill's middlewares that can take a message from a guard that means to try it again, by their functions' names.
var takers = map[string]string{
	"poisonQueue.Middleware": "PoisonQueue", "InstantAck": "InstantAck", "IgnoreErrors.Middleware": "IgnoreErrors", "(*Deduplicator).Middleware": "Deduplicator",
}

// warnOfOuterMiddleware looks for them among the callers of a delivery, since a router does not tell its middleware.
func (e *Engine) warnOfOuterMiddleware() {
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		for function, name := range takers {
			if strings.Contains(frame.Function, "."+function+".func") && strings.Contains(frame.File, "/message/router/middleware/") {
				e.Logger.Warn("millguard: a middleware outside the guard can take messages that the guard means to try again; "+
					"remove it, or wrap it in millguard.ExceptGuarded", "guard", e.Name, "middleware", name)
			}
		}
	}
}
