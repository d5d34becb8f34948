package sqsaudit

import (
	"strings"
	"testing"
)

func TestARuleIsRaisedOnlyByTheAlarmsThatItWantsToGoOff(t *testing.T) {
	for rule, want := range map[string]string{
		`ALARM(a) AND NOT ALARM("b") OR ALARM ( "c (d), OK" )`:            "a|c (d), OK",
		`NOT (ALARM(a) OR ALARM(b)) AND ALARM(c)`:                         "c",
		`NOT OK(a) OR OK(b) OR NOT INSUFFICIENT_DATA(c)`:                  "a",
		`AT_LEAST(1, ALARM, (a, "b", arn:aws:cloudwatch:r:1:alarm:c))`:    "a|b|c",
		`AT_LEAST(50%, NOT OK, (a, b)) AND ALARM(c)`:                      "a|b|c",
		`AT_LEAST(2, OK, (a, b)) OR AT_LEAST(1, NOT ALARM, (c))`:          "",
		`NOT AT_LEAST(1, ALARM, (a)) AND NOT AT_LEAST("100%", OK, (b,c))`: "b|c",
		`) ALARM(`: "", `AT_LEAST(`: "",
	} {
		if got := strings.Join(raisers(rule), "|"); got != want {
			t.Errorf("%s: got %q, want %q", rule, got, want)
		}
	}
}
