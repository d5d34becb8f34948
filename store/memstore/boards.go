package memstore

import (
	"bytes"
	"context"
	"maps"
)

func (m *memory) Post(_ context.Context, board string, records map[string][]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.boards[board] == nil {
		m.boards[board] = map[string][]byte{}
	}
	for name, value := range records {
		if m.boards[board][name] = bytes.Clone(value); len(value) == 0 {
			delete(m.boards[board], name)
		}
	}
	return nil
}

func (m *memory) Board(_ context.Context, board string) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.boards[board]), nil
}
