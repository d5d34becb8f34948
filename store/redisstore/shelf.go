package redisstore

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

var shelfScript = script("shelf", "room", "letters", "releases", "held", "dispatch")

// shelfKey is the prefix of a guard's letter keys. The 1 is the version of their layout.
func (s *store) shelfKey(guard string) string { return s.prefix + ":l1:{" + guard + "}:" }

func (s *store) guardsKey() string { return s.prefix + ":guards" }

// onShelf runs an operation on a guard's letters, again and again while there are expired ones to clear first.
func (s *store) onShelf(ctx context.Context, guard string, args ...any) (*redis.Cmd, error) {
	for {
		if reply, err := s.run(ctx, shelfScript, s.shelfKey(guard), args...); !errors.Is(err, redis.Nil) {
			return reply, err
		}
	}
}

// onKnownShelf first adds the guard to the set of guards, which is in another slot, so that nothing is ever stored
// out of sight.
func (s *store) onKnownShelf(ctx context.Context, guard string, args ...any) (*redis.Cmd, error) {
	if _, err := s.do(ctx, "SADD", s.guardsKey(), guard); err != nil {
		return nil, err
	}
	return s.onShelf(ctx, guard, args...)
}

func flag(reply *redis.Cmd, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	return reply.Bool()
}

// fields reads a reply that is a flat list of strings. After a fault it gives zero values, and keeps the fault.
type fields struct {
	rest []string
	err  error
}

func fieldsOf(reply *redis.Cmd, err error) *fields {
	if err != nil {
		return &fields{err: err}
	}
	rest, err := reply.StringSlice()
	return &fields{rest, err}
}

func (f *fields) more() bool { return f.err == nil && len(f.rest) > 0 }

func (f *fields) text() string {
	if !f.more() {
		f.fail()
		return ""
	}
	text := f.rest[0]
	f.rest = f.rest[1:]
	return text
}

// number reads a float, since a server may print a score with an exponent.
func (f *fields) number() int64 {
	number, err := strconv.ParseFloat(f.text(), 64)
	if err != nil {
		f.fail()
	}
	return int64(number)
}

func (f *fields) millis() time.Time {
	if ms := f.number(); ms != 0 {
		return time.UnixMilli(ms)
	}
	return time.Time{}
}

func (f *fields) micros() time.Time { return time.UnixMicro(f.number()) }

func (f *fields) fail() {
	if f.err == nil {
		f.err = errUnexpected
	}
}

// hash reads the names and values that are left.
func (f *fields) hash() (map[string][]byte, error) {
	all := map[string][]byte{}
	for f.more() {
		name := f.text()
		all[name] = []byte(f.text())
	}
	return all, f.err
}

// letter reads what the script's describe returns, and with whole the body after it.
func (f *fields) letter(guard string, whole bool) backend.Letter {
	letter := backend.Letter{
		Guard: guard, ID: f.text(), Stored: f.micros(), Expires: f.millis(), Group: f.text(),
		Head: []byte(f.text()), Replays: int(f.number()), Release: f.text(),
	}
	if whole {
		letter.Body = []byte(f.text())
	}
	return letter
}
