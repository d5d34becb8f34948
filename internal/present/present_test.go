package present

import (
	"testing"
	"time"
)

func TestASizeIsNeverShownWithAnExponent(t *testing.T) {
	for bytes, want := range map[int64]string{999 << 10: "999 KiB", 1000<<10 - 1: "0.977 MiB", 256 << 20: "256 MiB"} {
		if got := ByteSize(bytes); got != want {
			t.Errorf("%d bytes: got %s, want %s", bytes, got, want)
		}
	}
}

func TestATimeIsReadAsPeopleTypeIt(t *testing.T) {
	for typed, want := range map[string]string{
		"2026-12-25 16:19": "16:19:00", " 2026-12-25t16:19:07z ": "16:19:07", "2026-12-25  16:19:07 UTC": "16:19:07", "2026-12-25": "00:00:00",
		"2026-12-25 17:19 +01:00": "16:19:00", "2026-12-25 17:19:07.5+01": "16:19:07", "2026-12-25 11:19:07 -0500": "16:19:07", "2026-12-25 6:19": "06:19:00",
		"25/12/2026": "", "2026-12-25 16": "", "2026-12-25 16:19 CET": "", "2026-12-25-05": "", "-3d": "", "2026-12-25 4:19 pm": "",
	} {
		at, err := ParseMoment("since", typed)
		if got := at.UTC().Format(time.DateTime); (err != nil) != (want == "") || (err == nil && got != "2026-12-25 "+want) {
			t.Errorf("%q: got %s, %v; want %q", typed, got, err, want)
		}
	}
}
