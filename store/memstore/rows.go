package memstore

import (
	"container/heap"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/millguard/millguard/internal/protocol"
)

// rows is a protocol.Rows, and under its mutex the protocol.Tx too. No step fails, so none is undone.
type rows struct {
	mu         sync.Mutex
	byKey      map[string]*row
	ordered    tree[*row]
	expiries   expiries
	used, size int64
	// head and now are those of the step that has the mutex.
	head string
	now  int64
}

type row struct {
	protocol.Row
	// index is its place among the expiries.
	index int
}

func newRows(size int64) *rows {
	return &rows{byKey: map[string]*row{}, ordered: tree[*row]{compare: func(a, b *row) int { return strings.Compare(a.Key, b.Key) }}, size: size}
}

func (r *rows) Step(_ context.Context, head string, _ bool, do func(protocol.Tx) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.head, r.now = head, time.Now().UnixNano()
	for len(r.expiries) > 0 && r.expiries[0].Expires <= r.now {
		r.Put(protocol.Row{Key: r.expiries[0].Key})
	}
	return do(r)
}

func (*rows) Durable() bool               { return false }
func (*rows) Writable() bool              { return true }
func (r *rows) Space() (used, size int64) { return r.used, r.size }
func (r *rows) Head() ([]byte, int64)     { return r.value(r.head), r.now }

func (r *rows) value(key string) []byte {
	if found := r.byKey[key]; found != nil {
		return found.Value
	}
	return nil
}

func (r *rows) Get(keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = r.value(key)
	}
	return values, nil
}

func (r *rows) Scan(from, to string, limit int, backward bool) (found []protocol.Row, _ error) {
	for at := range r.ordered.between(&row{Row: protocol.Row{Key: from}}, &row{Row: protocol.Row{Key: to}}, backward) {
		if len(found) >= limit {
			break
		}
		found = append(found, at.Row)
	}
	return found, nil
}

func (r *rows) Put(put protocol.Row) {
	old := r.byKey[put.Key]
	switch {
	case old != nil && put.Value != nil:
		r.used, old.Row = r.used+put.Cost-old.Cost, put
		heap.Fix(&r.expiries, old.index)
	case old != nil:
		r.used -= old.Cost
		delete(r.byKey, old.Key)
		r.ordered.remove(old)
		heap.Remove(&r.expiries, old.index)
	case put.Value != nil:
		added := &row{Row: put}
		r.used, r.byKey[put.Key] = r.used+put.Cost, added
		r.ordered.add(added)
		heap.Push(&r.expiries, added)
	}
}

// expiries is a heap with the earliest expiry first.
type expiries []*row

func (e expiries) Len() int           { return len(e) }
func (e expiries) Less(i, j int) bool { return e[i].Expires < e[j].Expires }

func (e expiries) Swap(i, j int) {
	e[i], e[j] = e[j], e[i]
	e[i].index, e[j].index = i, j
}

func (e *expiries) Push(x any) {
	added := x.(*row)
	added.index = len(*e)
	*e = append(*e, added)
}

func (e *expiries) Pop() any {
	last := len(*e) - 1
	gone := (*e)[last]
	(*e)[last] = nil
	*e = (*e)[:last]
	return gone
}
