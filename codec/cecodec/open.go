package cecodec

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

const prefix = "ce-"

// prefixes are those of the bindings for HTTP, NATS and Pub/Sub, for Kafka, and for AMQP.
var prefixes = []string{prefix, "ce_", "cloudevents_", "cloudevents:"}

var jsonType = regexp.MustCompile(`(?i)^\s*(?:$|[^;]*[/+]json\s*(?:;|$))`)

func refuse(reason verdict.Reason, format string, args ...any) error {
	return &verdict.Rejection{Reason: reason, Detail: "the CloudEvent " + fmt.Sprintf(format, args...)}
}

// open returns an event in binary mode, with each attribute under one name.
func open(msg *message.Message) (*message.Message, error) {
	event, attributes := message.NewMessage(msg.UUID, msg.Payload), map[string]string{}
	var clash error
	for key, value := range msg.Metadata {
		name, ok := attributeOf(key)
		if !ok {
			event.Metadata[key] = value
		} else if other, twice := attributes[name]; twice && other != value {
			clash = refuse(verdict.Ambiguous, "has an attribute twice, with two values")
		} else {
			attributes[name] = value
		}
	}
	// A structured event may have copies of its attributes beside it, which do not count.
	contentType, _ := wire.Find(msg.Metadata, "content-type")
	if attributes["specversion"] == "" || strings.HasPrefix(strings.ToLower(msg.Metadata[contentType]), "application/cloudevents") {
		delete(event.Metadata, contentType)
		var err error
		if event.Payload, attributes, err = readStructured(msg.Payload); err != nil {
			return nil, err
		}
	} else if clash != nil {
		return nil, clash
	}
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if attributes[name] == "" {
			return nil, refuse(verdict.Malformed, "has no %s", name)
		}
	}
	if attributes["specversion"] != "1.0" {
		return nil, refuse(verdict.Malformed, "is not of version 1.0")
	}
	for name, value := range attributes {
		switch name {
		case TokenAttribute:
			event.Metadata[authz.TokenKey] = value
		case "traceparent", "tracestate": // Under these names a hop may change them.
			event.Metadata[name] = value
		default:
			event.Metadata[prefix+name] = value
		}
	}
	return event, nil
}

func attributeOf(key string) (string, bool) {
	for _, start := range prefixes {
		if len(key) > len(start) && strings.EqualFold(key[:len(start)], start) {
			return strings.ToLower(key[len(start):]), true
		}
	}
	return "", false
}

func readStructured(payload []byte) (data []byte, attributes map[string]string, err error) {
	var members map[string]jsontext.Value
	switch err := json.Unmarshal(payload, &members); {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return nil, nil, refuse(verdict.Ambiguous, "has a member twice")
	case err != nil:
		return nil, nil, refuse(verdict.Malformed, "is not one JSON object in UTF-8, and its metadata has no specversion")
	}
	raw, encoded := members["data"], members["data_base64"]
	attributes = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		value, lower := members[name], strings.ToLower(name)
		_, twice := attributes[lower]
		switch kind := value.Kind(); {
		case name == "data", name == "data_base64", kind == 'n':
		case twice, lower == "data", lower == "data_base64":
			return nil, nil, refuse(verdict.Ambiguous, "has a member that differs only by case from another")
		case kind == '{', kind == '[':
			return nil, nil, refuse(verdict.Malformed, "has an attribute that is an object or an array")
		default:
			attributes[lower] = textOf(value)
		}
	}
	switch {
	case encoded.Kind() == 'n', encoded == nil:
	case raw != nil && raw.Kind() != 'n':
		return nil, nil, refuse(verdict.Ambiguous, "has both data and data_base64")
	default:
		if data, err = base64.StdEncoding.DecodeString(textOf(encoded)); err != nil || encoded.Kind() != '"' {
			return nil, nil, refuse(verdict.Malformed, "has data_base64 that is not base64")
		}
		return data, attributes, nil
	}
	if !jsonType.MatchString(attributes["datacontenttype"]) {
		return []byte(textOf(raw)), attributes, nil
	}
	return raw, attributes, nil
}

// textOf returns a string's content, and any other value as it is written.
func textOf(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	return string(value)
}
