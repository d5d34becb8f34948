package rig

import (
	"flag"
	"os"
	"testing"
)

// AllTestsVar names the variable that runs every test, and makes a missing program a failure.
const AllTestsVar = "MILLGUARD_ALL_TESTS"

// AllTests reports whether AllTestsVar is set.
func AllTests() bool { return os.Getenv(AllTestsVar) != "" }

// SlowTests reports whether slow tests are to run: with AllTestsVar, or because the command line names what is to run.
func SlowTests() bool {
	named := func(name string) bool { return flag.Lookup(name) != nil && flag.Lookup(name).Value.String() != "" }
	return AllTests() || named("test.run") || named("test.bench")
}

// Slow skips a test unless slow ones are to run.
func Slow(tb testing.TB) {
	tb.Helper()
	if !SlowTests() {
		tb.Skipf("it is slow or needs more than Go; name it with -run, or set %s=1", AllTestsVar)
	}
}
