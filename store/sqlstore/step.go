package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/protocol"
	"github.com/millguard/millguard/internal/sqltx"
)

// step is the protocol.Tx. It keeps its writes back until it scans or ends, and then sends them in a few statements.
type step struct {
	s   *store
	ctx context.Context
	c   *sqltx.Conn
	// consistent says that c is in a transaction.
	writes, consistent bool
	// adapt is that of a handler's session, or nil.
	adapt func(query string, args []any) string

	key  string
	head []byte
	now  int64
	// exists says that the head has a row, expired or not, and so is locked.
	exists  bool
	pending map[string]protocol.Row
}

var errNeedsSnapshot = errors.New("the step reads more than its head")

// What one statement takes at most, beside a single row.
const maxRows, maxBytes = 200, 1 << 20

func marks(each string, n int) string { return strings.Repeat(","+each, n)[1:] }

func (st *step) run(do func(protocol.Tx) error) error {
	if err := st.readHead(); err != nil {
		return err
	}
	if err := do(st); err != nil {
		return err
	}
	return st.flush()
}

func (st *step) query(query string, args, targets []any, visit func()) error {
	if st.adapt != nil {
		query, args = st.adapt(query, args), nil
	}
	return st.c.Query(st.ctx, query, args, targets, visit)
}

func (st *step) exec(query string, args []any) error {
	if st.adapt != nil {
		query, args = st.adapt(query, args), nil
	}
	return st.c.Exec(st.ctx, query, args...)
}

func (st *step) readHead() error {
	now, lock := st.s.headQuery()
	if !st.writes {
		lock = ""
	}
	var expires sql.NullInt64
	err := st.query("SELECT r.k IS NOT NULL, r.v, r.expires, "+now+" FROM (SELECT 1) one LEFT JOIN "+st.s.quoted+" r ON r.k = ?"+lock,
		[]any{[]byte(st.key)}, []any{&st.exists, &st.head, &expires, &st.now}, nil)
	if st.now *= int64(time.Microsecond); st.now == 0 {
		st.now = time.Now().UnixNano()
	}
	if st.head = present(st.head); !st.exists || (expires.Valid && expires.Int64 <= st.now) {
		st.head = nil
	}
	return err
}

// present undoes a driver's making nil of an empty value.
func present(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

func (st *step) Head() ([]byte, int64)  { return st.head, st.now }
func (st *step) Writable() bool         { return st.writes }
func (*step) Space() (used, size int64) { return 0, 0 }

func (st *step) Put(row protocol.Row) {
	if st.pending == nil {
		st.pending = map[string]protocol.Row{}
	}
	st.pending[row.Key] = row
}

// find is not given a condition on expires that a planner could prefer to the key.
func (st *step) find(rest string, args []any, visit func(protocol.Row)) error {
	if !st.consistent {
		return errNeedsSnapshot
	}
	var key, value []byte
	return st.query("SELECT k, v FROM "+st.s.quoted+" WHERE COALESCE(expires, 9223372036854775807) > ? AND "+rest,
		append([]any{st.now}, args...), []any{&key, &value}, func() { visit(protocol.Row{Key: string(key), Value: present(value)}) })
}

func (st *step) Get(keys []string) ([][]byte, error) {
	var wanted []any
	found := map[string][]byte{}
	for _, key := range keys {
		if row, written := st.pending[key]; !written {
			wanted = append(wanted, []byte(key))
		} else if row.Expires > st.now {
			found[key] = row.Value
		}
	}
	for args := range slices.Chunk(wanted, maxRows) {
		if err := st.find("k IN ("+marks("?", len(args))+")", args, func(row protocol.Row) { found[row.Key] = row.Value }); err != nil {
			return nil, err
		}
	}
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = found[key]
	}
	return values, nil
}

func (st *step) Scan(from, to string, limit int, backward bool) (rows []protocol.Row, err error) {
	order := "k"
	if backward {
		order = "k DESC"
	}
	if err = st.flush(); err == nil {
		err = st.find("k >= ? AND k < ? ORDER BY "+order+" LIMIT ?", []any{[]byte(from), []byte(to), max(limit, 0)}, func(row protocol.Row) { rows = append(rows, row) })
	}
	return rows, err
}

// flush inserts a new head first. That fails if another step has done so meanwhile, and otherwise locks it.
func (st *step) flush() error {
	pending := st.pending
	st.pending = nil
	if head := pending[st.key]; head.Value != nil && !st.exists {
		delete(pending, st.key)
		if err := st.send("INSERT", valuesOf(head)); err != nil {
			return err
		}
		st.exists = true
	}
	var gone, values []any
	size := 0
	for _, key := range slices.Sorted(maps.Keys(pending)) {
		row := pending[key]
		if row.Value == nil {
			gone = append(gone, []byte(key))
			continue
		}
		if size += len(key) + len(row.Value); size > maxBytes || len(values) == 3*maxRows {
			if err := st.send("REPLACE", values); err != nil {
				return err
			}
			values, size = nil, len(key)+len(row.Value)
		}
		values = append(values, valuesOf(row)...)
	}
	for args := range slices.Chunk(gone, maxRows) {
		if err := st.exec("DELETE FROM "+st.s.quoted+" WHERE k IN ("+marks("?", len(args))+")", args); err != nil {
			return err
		}
	}
	return st.send("REPLACE", values)
}

func valuesOf(row protocol.Row) []any {
	if row.Expires == protocol.Never {
		return []any{[]byte(row.Key), row.Value, nil}
	}
	return []any{[]byte(row.Key), row.Value, row.Expires}
}

func (st *step) send(verb string, values []any) error {
	if len(values) == 0 {
		return nil
	}
	return st.exec(verb+" INTO "+st.s.quoted+" (k, v, expires) VALUES "+marks("(?,?,?)", len(values)/3), values)
}
