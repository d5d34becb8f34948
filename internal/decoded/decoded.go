// Package decoded decodes a delivery's payload once for each Go type. The policies, the replay check and the handler get
// equal values, and none can change another's.
package decoded

import (
	"bytes"
	"context"
	"reflect"
	"sync"

	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/schema"
)

// Values is what one payload has been decoded to. It is safe for concurrent use.
type Values struct {
	// Payload must not change.
	Payload []byte

	mu sync.Mutex
	// known has a *T for each T. Nobody outside is given one.
	known []any
}

// As is [schema.Decode]. If ctx is that of a delivery with this very payload, it copies what that has decoded before.
func As[T any](ctx context.Context, payload []byte) (T, error) {
	holder, ok := ctx.Value(ctxkey.Delivery).(interface{ Decoded() *Values })
	if !ok || !bytes.Equal(holder.Decoded().Payload, payload) || !canCopy(reflect.TypeFor[T]()) {
		return schema.Decode[T](payload)
	}
	original, err := once[T](holder.Decoded())
	value := *original
	detach(reflect.ValueOf(&value).Elem())
	return value, err
}

// Fits returns the error that As would.
func Fits[T any](v *Values) error {
	_, err := once[T](v)
	return err
}

func once[T any](v *Values) (*T, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, known := range v.known {
		if value, ok := known.(*T); ok {
			return value, nil
		}
	}
	value, err := schema.Decode[T](v.Payload)
	if err == nil {
		v.known = append(v.known, &value)
	}
	return &value, err
}
