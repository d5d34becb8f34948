package redisstore

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

var (
	claimScript      = scriptWithShortcut("claim_new", "record", "claim")
	lookScript       = script("record", "look")
	writeScript      = scriptWithShortcut("write_done", "record", "write")
	endBackoffScript = script("record", "end_backoff")
)

var (
	compact       = base64.RawURLEncoding
	errUnexpected = errors.New("a record in Redis is damaged")
)

// claimKey has no hash tag, so one guard's claims spread over a whole cluster.
func (s *store) claimKey(key backend.Key) string {
	var room [64]byte
	return s.prefix + ":c:" + string(compact.AppendEncode(room[:0], key[:]))
}

// textOf returns rec as record.lua reads it, and where its owner ends, and where its wait starts and ends.
func textOf(rec backend.Record) (text []byte, named, from, to int) {
	text = append(make([]byte, 0, 96+len(rec.Outputs)), '1', ' ', byte(rec.State), ' ')
	text = append(append(append(compact.AppendEncode(text, rec.Fingerprint[:]), ' '), rec.Owner...), ' ')
	named = len(text)
	text = append(strconv.AppendInt(text, int64(rec.Attempts), 10), ' ')
	text = append(strconv.AppendInt(text, epochMillis(rec.FirstSeen), 10), ' ')
	from = len(text)
	text = strconv.AppendInt(text, max(0, millis(rec.Wait)), 10)
	ran := " 0 "
	if to = len(text); rec.Ran {
		ran = " 1 "
	}
	return append(append(append(append(text, ran...), rec.Release...), ';'), rec.Outputs...), named, from, to
}

func (s *store) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	rec := req.NewRecord()
	text, _, from, to := textOf(rec)
	script, keys := claimScript, []string{s.claimKey(req.Key)}
	args := []any{text[:from], text[from:to], text[to:], millis(req.Lease) + millis(req.Retention), req.Forgive, req.Release}
	if req.Admission != nil && s.hasOneServer(ctx) {
		moreKeys, moreArgs := s.admission(keys[0], req)
		script, keys, args = admitScript, append(keys, moreKeys...), append(args, moreArgs...)
	}
	reply, err := s.runSmallOn(ctx, script, keys, args)
	if err != nil {
		return backend.Record{}, err
	}
	if n, isNew := reply.Val().(int64); isNew {
		rec.Admitted = backend.Admitted{Spent: n > 0, Entered: n > 1, Done: max(0, n-2)}
		return rec, nil
	}
	return parseRecord(reply.StringSlice())
}

func (s *store) Look(ctx context.Context, key backend.Key) (backend.Record, error) {
	reply, err := s.runSmall(ctx, lookScript, s.claimKey(key))
	if err != nil {
		return backend.Record{}, err
	}
	return parseRecord(reply.StringSlice())
}

// Write outlives the client: Watermill's Redis Streams subscriber closes the client that it was given while handlers
// are still running, and a success that went unrecorded would run again.
func (s *store) Write(ctx context.Context, w backend.Write) (bool, error) {
	held, err := s.write(ctx, w)
	if errors.Is(err, backend.ErrClosed) {
		if client := standIn(s.client); client != nil {
			defer client.Close()
			other := *s
			other.client, other.lanes = client, nil
			return other.write(ctx, w)
		}
	}
	return held, err
}

func (s *store) write(ctx context.Context, w backend.Write) (bool, error) {
	text, named, _, _ := textOf(w.Record)
	args := append(make([]any, 0, 3), text, millis(w.Retention))
	if w.State == backend.Done && w.Wait == 0 {
		args = append(args, "1 r"+string(text[len("1 d"):named]))
	}
	var reply *redis.Cmd
	var err error
	if !w.State.HasOutputs() {
		reply, err = s.runSmall(ctx, writeScript, s.claimKey(w.Key), args...)
	} else if err = s.listOutputs(ctx, w.Guard, w.Key); err == nil {
		reply, err = s.run(ctx, writeScript, s.claimKey(w.Key), slices.Clone(args)...)
	}
	if err != nil {
		return false, err
	}
	held, err := reply.Bool()
	if held && w.HadOutputs && !w.State.HasOutputs() {
		_ = s.unlistOutputs(ctx, w.Guard, w.Key) // Failing that, EachOutputs clears the entry.
	}
	return held, err
}

func (s *store) EndBackoff(ctx context.Context, key backend.Key) (bool, error) {
	return flag(s.runSmall(ctx, endBackoffScript, s.claimKey(key)))
}

func epochMillis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(1, t.UnixMilli())
}

func parseRecord(fields []string, err error) (backend.Record, error) {
	if err != nil || len(fields) == 0 {
		return backend.Record{}, err
	}
	if len(fields) != 11 || len(fields[0]) != 1 {
		return backend.Record{}, errUnexpected
	}
	fingerprint, errFingerprint := compact.DecodeString(fields[1])
	attempts, errAttempts := strconv.Atoi(fields[3])
	firstSeen, errFirstSeen := strconv.ParseInt(fields[4], 10, 64)
	wait, errWait := strconv.ParseInt(fields[5], 10, 64)
	replaced, errReplaced := compact.DecodeString(fields[10])
	if errors.Join(errFingerprint, errReplaced, errAttempts, errFirstSeen, errWait) != nil || len(fingerprint) != len(backend.Fingerprint{}) {
		return backend.Record{}, errUnexpected
	}
	rec := backend.Record{
		State: backend.State(fields[0][0]), Fingerprint: backend.Fingerprint(fingerprint), Owner: fields[2],
		Attempts: attempts, Wait: time.Duration(wait) * time.Millisecond, Ran: fields[6] == "1", Release: fields[7],
		Known: fields[9] != "", RanBefore: fields[9] == "1",
	}
	copy(rec.Replaced[:], replaced)
	if firstSeen != 0 {
		rec.FirstSeen = time.UnixMilli(firstSeen)
	}
	if fields[8] != "" {
		rec.Outputs = []byte(fields[8])
	}
	return rec, nil
}
