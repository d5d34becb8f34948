package pgstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millguard/millguard/internal/backend"
)

var errDamaged = errors.New("a row in Postgres is damaged")

func (s *store) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	if rec, err := s.claimNew(ctx, req); rec.State != backend.Absent || err != nil {
		return rec, err
	}
	var before, after claimRow
	err := s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue("SET LOCAL enable_seqscan = off") // A plan that was made for an empty table would scan a full one.
		batch.Queue(s.inSchema(lockClaim), req.Key[:])
		batch.Queue(s.inSchema(awaitStandby), req.Key[:])
		s.queueRecord(batch, &before, "look", req.Key[:])
		s.queueRecord(batch, &after, "claim", req.Guard, req.Key[:], req.Fingerprint[:], raw(req.Owner), raw(req.Forgive),
			millisOrNull(req.FirstSeen), raw(req.Release), req.WillRun, req.Lease, req.Retention)
	})
	if err != nil {
		return backend.Record{}, err
	}
	rec, err := after.record()
	if rec.State.Leased() && rec.Owner == req.Owner && rec.Fingerprint == req.Fingerprint {
		rec.Known, rec.RanBefore = before.found, before.Ran
		if old, _ := before.record(); old.Fingerprint != rec.Fingerprint && !old.FirstSeen.IsZero() { // One that is damaged is none.
			rec.Replaced = old.Fingerprint
		}
	}
	return rec, err
}

// lockClaim keeps a claim from changing between two statements. If the clean-up has just deleted its row, it adds an
// expired one to lock. Done is final, so a duplicate takes no lock and writes nothing.
const lockClaim = `INSERT INTO @claims (key, guard, fingerprint, owner, release, state, attempts, ran, until, review, expires)
	SELECT $1::bytea, '', '', '', '', 'w', 0, false, 'epoch', now(), 'epoch'
	WHERE NOT EXISTS (SELECT FROM @claims WHERE key = $1::bytea AND state = 'd' AND ran AND expires > now())
	ON CONFLICT (key) DO UPDATE SET ran = false WHERE false`

// awaitStandby makes a duplicate write something, so that its commit waits for synchronous standbys. The done record
// may not have reached one: a commit that is cancelled in that wait, as pgx does at a timeout, is visible all the same.
// This lock conflicts with no update of the row.
const awaitStandby = `SELECT FROM @claims WHERE key = $1 AND current_setting('synchronous_standby_names') <> '' FOR KEY SHARE`

const newClaim = `claims (guard, key, fingerprint, owner, first_seen, ran, release, state, attempts, until, review, expires)
	VALUES ($1, $2, $3, $4, $5, $6, $7, 'r', 1, now() + $8::interval, now() + $9::interval, now() + $8::interval + $9::interval) ON CONFLICT DO NOTHING`

// claimNew is the common case as one plain statement, which is right at any isolation level. It returns no record if
// the key is known.
func (s *store) claimNew(ctx context.Context, req backend.Request) (backend.Record, error) {
	rec := req.NewRecord()
	args := []any{req.Guard, req.Key[:], req.Fingerprint[:], raw(req.Owner), millisOrNull(req.FirstSeen), rec.Ran, raw(rec.Release), req.Lease, req.Retention}
	if req.Admission != nil {
		return s.claimAndAdmit(ctx, rec, args, req.Admission)
	}
	var inserted bool
	err := s.bounded(ctx, func(ctx context.Context) error {
		// In pgx's describe_exec mode, Exec would count on a pooler to choose the same server twice. A batch does not.
		var batch pgx.Batch
		batch.Queue("INSERT INTO "+s.prefix+newClaim, args...).Exec(func(tag pgconn.CommandTag) error {
			inserted = tag.RowsAffected() == 1
			return nil
		})
		err := s.send(ctx, &batch)
		if sqlState(err) == stateSerialization {
			inserted, err = false, nil
		}
		return err
	})
	if err != nil || !inserted {
		return backend.Record{}, err
	}
	return rec, nil
}

// claimAndAdmit is claimNew with the admission in the same statement. CASE calls a function only when it gets to it.
func (s *store) claimAndAdmit(ctx context.Context, rec backend.Record, args []any, a *backend.Admission) (backend.Record, error) {
	call := func(function string, with ...any) string {
		places := make([]string, len(with))
		for i := range with {
			places[i] = "$" + strconv.Itoa(len(args)+i+1)
		}
		args = append(args, with...)
		return "@" + function + "(" + strings.Join(places, ",") + ")"
	}
	spent, entered := "true", "NULL::@sequence_view"
	if len(a.Spendings) > 0 {
		spent = "CASE"
		for _, spending := range a.Spendings {
			spent += " WHEN " + call("spend", spending.Bucket[:], spending.Action[:], spending.Limit, spending.Period, -time.Second) + " > interval '0' THEN false"
		}
		spent += " ELSE (SELECT count(*) >= 0 FROM " + call("advance", a.Pass.Key[:], a.Pass.Seq, a.Pass.Claim[:], a.Pass.Retention) + ") END"
	}
	if turn := a.Turn; turn.Seq > 0 {
		entered = "CASE WHEN spent THEN " + call("enter", turn.Key[:], turn.Seq, turn.Claim[:], raw(turn.Owner), turn.Retention, a.Latest, raw("")) + " END"
	}
	var claimed backend.Record
	sql := "WITH claimed AS (INSERT INTO @" + newClaim + " RETURNING owner), rated AS (SELECT owner, " + spent + " AS spent FROM claimed), " +
		"queued AS (SELECT owner, spent, " + entered + " AS turn FROM rated) " +
		"SELECT spent, coalesce((turn).owner = owner, false), CASE WHEN (turn).owner = owner THEN (turn).done ELSE 0 END FROM queued"
	err := s.query(ctx, s.inSchema(sql), args, []any{&rec.Admitted.Spent, &rec.Admitted.Entered, &rec.Admitted.Done}, func() { claimed = rec })
	if err != nil {
		return backend.Record{}, err
	}
	return claimed, nil
}

func (s *store) Look(ctx context.Context, key backend.Key) (backend.Record, error) {
	var row claimRow
	if err := s.transact(ctx, func(batch *pgx.Batch) { s.queueRecord(batch, &row, "look", key[:]) }); err != nil {
		return backend.Record{}, err
	}
	return row.record()
}

// claimRow is where a claim is scanned to.
type claimRow struct {
	backend.Record
	found                       bool
	state                       string
	fingerprint, owner, release []byte
	firstSeen                   *time.Time
}

// queueRecord adds the call of a function that returns a claim and the time.
func (s *store) queueRecord(batch *pgx.Batch, r *claimRow, function string, args ...any) {
	const columns = "(c).state, (c).fingerprint, (c).owner, (c).attempts, (c).first_seen, (c).ran, (c).release, (c).until - at, (c).outputs"
	targets := []any{&r.state, &r.fingerprint, &r.owner, &r.Attempts, &r.firstSeen, &r.Ran, &r.release, &r.Wait, &r.Outputs}
	batch.Queue(s.selectFrom(columns, function, args)+" WHERE (c).key IS NOT NULL", args...).Query(eachRow(targets, func() { r.found = true }))
}

func (r *claimRow) record() (backend.Record, error) {
	if !r.found {
		return backend.Record{}, nil
	}
	rec := r.Record
	if len(r.state) != 1 || len(r.fingerprint) != len(rec.Fingerprint) {
		return backend.Record{}, errDamaged
	}
	rec.State, rec.Fingerprint, rec.Owner, rec.Release = backend.State(r.state[0]), backend.Fingerprint(r.fingerprint), string(r.owner), string(r.release)
	rec.FirstSeen, rec.Wait = orZero(r.firstSeen), max(0, rec.Wait)
	return rec, nil
}

func (s *store) Write(ctx context.Context, w backend.Write) (held bool, err error) {
	err = s.call(ctx, "write_claim", writeArgs(w), &held)
	return held && err == nil, err
}

func (s *store) EndBackoff(ctx context.Context, key backend.Key) (ended bool, err error) {
	err = s.walk(ctx, `UPDATE @claims SET until = least(until, now())
		WHERE key = $1 AND state = 'w' AND attempts > 0 AND expires > now() RETURNING true`, []any{key[:]}, []any{&ended}, func() {})
	return ended && err == nil, err
}

func writeArgs(w backend.Write) []any {
	var outputs []byte
	if w.State.HasOutputs() {
		outputs = raw(w.Outputs)
	}
	return []any{
		w.Guard, w.Key[:], string(rune(w.State)), w.Fingerprint[:], raw(w.Owner), w.Attempts, millisOrNull(w.FirstSeen),
		w.Ran, raw(w.Release), w.Wait, outputs, w.Retention,
	}
}

// EachOutputs holds no connection while it visits, since visit may call the store.
func (s *store) EachOutputs(ctx context.Context, guard string, visit func(backend.Key, []byte) error) error {
	sql := s.inSchema(`SELECT key, outputs FROM @claims
		WHERE guard = $1 AND key > $2 AND outputs IS NOT NULL AND expires > now() ORDER BY key LIMIT 32`)
	for key := []byte{}; ; {
		var page [][2][]byte
		var outputs []byte
		err := s.query(ctx, sql, []any{guard, key}, []any{&key, &outputs}, func() { page = append(page, [2][]byte{key, outputs}) })
		if err != nil || len(page) == 0 {
			return err
		}
		for _, row := range page {
			if len(row[0]) != len(backend.Key{}) {
				return errDamaged
			}
			if err := visit(backend.Key(row[0]), row[1]); err != nil {
				return err
			}
		}
	}
}

func (s *store) DropOutputs(ctx context.Context, _ string, key backend.Key) error {
	return s.scan(ctx, s.inSchema(`UPDATE @claims SET state = 'd', outputs = NULL, until = now() WHERE key = $1 AND outputs IS NOT NULL`), []any{key[:]})
}
