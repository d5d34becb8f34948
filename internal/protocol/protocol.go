// Package protocol is the store contract, written once over a table of ordered rows. Memory, SQLite and MySQL each provide
// only the [Rows].
//
// Rows are in partitions: a claim, a sequence, a rate bucket, a shelf of letters or a board. Each has a head row, which stands
// for it, and one call of the contract is one step on one partition. Keys and values are a stored format: see the docs on it
// before changing either.
package protocol

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// Version is that of the rows' format.
const Version = 1

// Never is the expiry of a row that stays until it is deleted.
const Never = math.MaxInt64

// Row is a value under a key. Times are Unix nanoseconds by the store's clock. From its expiry on a row is in no answer.
type Row struct {
	Key     string
	Value   []byte
	Expires int64
	// Cost is what a bounded store charges for it. Others need not keep it.
	Cost int64
}

// Rows is what a store provides.
type Rows interface {
	// Step calls do, again if need be, and keeps all of the last call's writes or none. No two steps that write and have one
	// head overlap, once either has put that head. One that does not write reads the rows as they were at one moment.
	Step(ctx context.Context, head string, writes bool, do func(Tx) error) error
	Durable() bool
}

// Tx is the rows during one step. A value is nil only if its row is absent, and neither side changes one that it has passed.
type Tx interface {
	// Head returns the head row's value, and the time.
	Head() (value []byte, now int64)
	// Writable may also be true of a step that did not ask to write.
	Writable() bool
	Get(keys []string) ([][]byte, error)
	// Scan returns the keys and values from one key up to, and not including, another.
	Scan(from, to string, limit int, backward bool) ([]Row, error)
	// Put deletes the row if its Value is nil.
	Put(Row)
	// Space returns the sum of the rows' costs, and its bound or 0.
	Space() (used, size int64)
}

// ErrNoSpace is what a call returns that a bounded store has no room for.
var ErrNoSpace = errors.New("memstore: the store is full; raise WithMaxBytes or shorten the retention")

// overhead is what a record other than a letter is charged beside its variable parts.
const overhead = 512

type store struct {
	Rows
	Renewals Renewals
}

// New returns the store on rows. renewals is nil unless one handler can keep everyone from writing them.
func New(rows Rows, renewals Renewals) backend.Backend { return &store{rows, renewals} }

// Whether a call starts as a step that writes. One that reads, and finds that it must write, is run again.
const (
	reading = false
	writing = true
)

// step is a Tx for the rules. A call that fails ends the step with a panic, which run recovers.
type step struct {
	Tx
	key  string
	head []byte
	now  int64
	// refusal is the call's error, if it is to have one although its writes are kept.
	refusal error
}

type abort struct{ error }

var errMustWrite = errors.New("the step has to write")

func run[T any](ctx context.Context, rows Rows, head string, writes bool, do func(*step) T) (result T, err error) {
	var refusal error
	err = rows.Step(ctx, head, writes, func(tx Tx) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				aborted, ours := cause.(abort)
				if !ours {
					panic(cause)
				}
				err = aborted.error
			}
		}()
		st := &step{Tx: tx, key: head}
		st.head, st.now = tx.Head()
		result = do(st)
		refusal = st.refusal
		return nil
	})
	if errors.Is(err, errMustWrite) {
		return run(ctx, rows, head, writing, do)
	}
	if err != nil {
		var none T
		return none, err
	}
	return result, refusal
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(abort{err})
	}
	return value
}

func (st *step) get(keys ...string) [][]byte {
	if len(keys) == 0 {
		return nil
	}
	return must(st.Get(keys))
}

// scan returns the first rows under a prefix whose keys go on with start or something later.
func (st *step) scan(prefix, start string, limit int) []Row {
	return must(st.Scan(prefix+start, prefix+"\xff", limit, false))
}

// scanBack returns the last rows under a prefix, last first.
func (st *step) scanBack(prefix string, limit int) []Row {
	return must(st.Scan(prefix, prefix+"\xff", limit, true))
}

const all = math.MaxInt32

func (st *step) write(row Row) {
	if !st.Writable() {
		panic(abort{errMustWrite})
	}
	st.Put(row)
}

func (st *step) put(key string, value []byte, expires int64) {
	st.write(Row{Key: key, Value: append([]byte{}, value...), Expires: expires})
}

func (st *step) delete(key string) { st.write(Row{Key: key}) }

// in returns the time after d, or Never if that is past the last.
func (st *step) in(d time.Duration) int64 { return plus(st.now, d) }

func plus(at int64, d time.Duration) int64 { return at + min(int64(d), Never-at) }

// fits reports whether a bounded store has so many bytes more.
func (st *step) fits(cost int64) bool {
	used, size := st.Space()
	return size == 0 || used+cost <= size
}

// maxChunk keeps a row well within what a database takes in one statement.
const maxChunk = 512 << 10

// putBlob stores data of any size in place of a blob of so many chunks, and returns how many it has.
func (st *step) putBlob(key string, data []byte, expires int64, before int) int {
	chunks := (len(data) + maxChunk - 1) / maxChunk
	for i, name := range chunkKeys(key, max(chunks, before)) {
		if i < chunks {
			st.put(name, data[i*maxChunk:min(len(data), (i+1)*maxChunk)], expires)
		} else {
			st.delete(name)
		}
	}
	return chunks
}
