package redisstore

import "context"

var postScript = join([]string{"post"})

// boardKey is a hash: the facts of a guard that cannot exist, so that an ACL which names each kind of key allows it.
func (s *store) boardKey(board string) string { return s.shelfKey("#"+board) + "facts" }

func (s *store) Post(ctx context.Context, board string, records map[string][]byte) error {
	var args []any
	for name, value := range records {
		args = append(args, name, value)
	}
	_, err := s.run(ctx, postScript, s.boardKey(board), args...)
	return err
}

func (s *store) Board(ctx context.Context, board string) (map[string][]byte, error) {
	return fieldsOf(s.read(ctx, commandScript, s.boardKey(board), "HGETALL")).hash()
}
