// Package present has the words that the command and the console share, and reads what people type into both.
package present

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millguard/millguard/deadletter"
)

// MomentForms is what ParseMoment reads.
const MomentForms = "90m, 3d, 2026-01-31, 2026-01-31 09:00 (both UTC) or RFC 3339"

// ParseMoment reads a time, or how long ago it was. "" is the zero time.
func ParseMoment(name, typed string) (time.Time, error) {
	text := strings.ToLower(strings.TrimSpace(typed))
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	if number, isDays := strings.CutSuffix(text, "d"); isDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return time.Now().Add(-time.Duration(days) * 24 * time.Hour), nil
		}
	}
	text = strings.Join(strings.Fields(strings.TrimSuffix(strings.ToUpper(text), "UTC")), " ")
	text = strings.ReplaceAll(strings.Replace(text, " ", "T", 1), " ", "")
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			if at, err := time.Parse(time.DateOnly+clock+zone, text); err == nil && (clock != "" || zone == "") {
				return at, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%s %q is not a time such as %s", name, typed, MomentForms)
}

// Ago says how long ago a time was, and nothing for no time.
func Ago(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return Roughly(time.Since(at))
}

// Roughly gives a duration in one unit.
func Roughly(d time.Duration) string {
	switch d = max(0, d); {
	case d >= 48*time.Hour:
		return strconv.Itoa(int(d/(24*time.Hour))) + "d"
	case d >= 2*time.Hour:
		return strconv.Itoa(int(d/time.Hour)) + "h"
	case d >= 2*time.Minute:
		return strconv.Itoa(int(d/time.Minute)) + "m"
	}
	return strconv.Itoa(int(d/time.Second)) + "s"
}

// Plural returns a count with its noun.
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Spent says how full a quota is, by the limit that is nearer.
func Spent(u deadletter.Usage) string {
	percent := int(100 * u.Fullness())
	switch byBytes := (deadletter.Usage{Bytes: u.Bytes, MaxBytes: u.MaxBytes}); {
	case u == deadletter.Usage{}:
		return ""
	case u.MaxBytes == 0:
		return ByteSize(u.Bytes)
	case u.Fullness() > byBytes.Fullness():
		return fmt.Sprintf("%d%% of %d", percent, u.MaxMessages)
	}
	return fmt.Sprintf("%d%% of %s", percent, ByteSize(u.MaxBytes))
}

// ByteSize gives a size in three digits.
func ByteSize(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for ; size >= 999.5 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
