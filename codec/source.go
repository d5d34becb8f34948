package codec

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/locate"
)

// Source is where a message has its ID, its date, its type or its order. Under a verifier it reads only what is signed. The
// option that it is given to reports what is wrong with it.
type Source struct{ handle }

type handle = hidden.Value[*locate.Spec]

// Field is the string or the number at a JSON Pointer, such as "/order/id", in the payload as its codec gives it.
func Field(pointer string) Source { return Source{hidden.New(locate.Field(pointer))} }

// Metadata is a metadata entry, or an envelope's attribute.
func Metadata(key string) Source {
	spec := &locate.Spec{Key: key}
	if key == "" {
		spec.Err = errors.New("the key is empty")
	}
	return Source{hidden.New(spec)}
}

// Func is what read returns, where "" stands for none. read gets a copy of the message whose payload has not been
// validated yet, and must give the same answer for it each time. If it fails or panics, the message is a dead letter.
func Func(read func(*message.Message) (string, error)) Source {
	spec := &locate.Spec{Func: read}
	if read == nil {
		spec.Err = errors.New("the function is nil")
	}
	return Source{hidden.New(spec)}
}
