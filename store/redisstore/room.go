package redisstore

import (
	"context"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) Room(ctx context.Context, shelf string) (backend.Room, error) {
	reply := fieldsOf(s.onShelf(ctx, shelf, "room"))
	return backend.Room{
		Charged: backend.Quota{Letters: int(reply.number()), Bytes: reply.number()},
		Trusted: backend.Quota{Letters: int(reply.number()), Bytes: reply.number()},
		Blocked: backend.Quota{Letters: int(reply.number()), Bytes: reply.number()},
		Used:    reply.number(), Size: reply.number(),
	}, reply.err
}

func (*store) CheckBudget() error { return nil }
