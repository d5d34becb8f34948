package codeaudit

import (
	"go/types"
	"regexp"
)

var (
	logging = regexp.MustCompile(`^(log|log/slog|go\.uber\.org/zap|github\.com/(rs/zerolog(/log)?|sirupsen/logrus|ThreeDotsLabs/watermill))$`)
	// converting packages have functions that return what they make of their arguments, and keep nothing.
	converting = regexp.MustCompile(`^(bytes|cmp|errors|maps|slices|strconv|strings|time|github\.com/aws/aws-sdk-go(-v2)?/aws)$`)
	// settling calls tell the broker what became of a message.
	settling = regexp.MustCompile(`^(X?Ack|XDel|Nack|Reject|Commit|Mark|Store(Message|Offsets)|Seek|DeleteMessage|ChangeMessageVisibility)`)
	// connections are the types of a client that act on the broker, even if they are kept beside a message.
	connections = regexp.MustCompile(`^(\w*(Client|Conn|Producer|Publisher|Cmdable)|cmdable|Channel|Writer|JetStream\w*|Topic|SQS)\.`)
)

// isHarmless reports whether a function of another module may be given a message that no guard has checked. ofMessage
// says that its receiver holds the message.
func isHarmless(fn *types.Func, ofMessage bool) bool {
	if fn.Pkg() == nil {
		return true // The Error method.
	}
	if clientOf(fn) != nil {
		return settling.MatchString(fn.Name()) || ofMessage && !connections.MatchString(shortName(fn))
	}
	path := fn.Pkg().Path()
	return logging.MatchString(path) || converting.MatchString(path) && (ofMessage || fn.Signature().Recv() == nil) ||
		is(fn, "fmt", "Errorf", "Sprint", "Sprintf", "Print", "Printf", "Println") ||
		is(fn, "encoding/base64", "Encoding.DecodeString", "Encoding.EncodeToString") ||
		is(fn, messagePkg, "NewMessage", "NewMessageWithContext") ||
		ofMessage && (is(fn, messagePkg, "Message.Ack", "Message.Nack", "Message.Context", "Message.SetContext", "Message.Copy", "Metadata.Get") ||
			path == "cloud.google.com/go/internal/pubsub")
}
