package storetest

import (
	"fmt"
	"sync"
)

func (f *fixture) board(name string) string {
	f.Helper()
	records, err := f.store.Board(f.Context(), name)
	f.check(err)
	return fmt.Sprintf("%q", records)
}

var boardCases = map[string]func(*fixture){
	"a board keeps what was posted last, apart from other boards and from any guard": func(f *fixture) {
		f.same(f.board(guard), "map[]")
		f.check(f.store.Post(f.Context(), guard, map[string][]byte{"a": []byte("1"), "b\x00\xff {": []byte("2\x00\xff"), "c": []byte("3")}))
		f.check(f.store.Post(f.Context(), "workers/"+guard, map[string][]byte{"a": []byte("other")}))
		for range 2 {
			f.check(f.store.Post(f.Context(), guard, map[string][]byte{"a": []byte("4"), "c": nil, "never": nil}))
		}
		f.same(f.board(guard)+f.board("workers/"+guard), `map["a":"4" "b\x00\xff {":"2\x00\xff"]map["a":"other"]`)
		guards, err := f.store.Guards(f.Context())
		f.check(err)
		facts, err := f.store.Facts(f.Context(), guard)
		f.check(err)
		f.same(fmt.Sprint(guards, facts), "[] map[]")
	},
	"many post at once, and each one's records change together": func(f *fixture) {
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				value := fmt.Append(nil, i)
				f.check(f.store.Post(f.Context(), guard, map[string][]byte{"a": value, "b": value, "c": value}))
			})
		}
		all.Wait()
		records, err := f.store.Board(f.Context(), guard)
		f.check(err)
		f.same(f.board(guard), fmt.Sprintf(`map["a":%q "b":%[1]q "c":%[1]q]`, records["a"]))
	},
}
