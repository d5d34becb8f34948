package guardtest

import (
	"errors"
	"regexp"

	"github.com/ThreeDotsLabs/watermill/message"
)

func (l *lab) chooseReader() (err error) {
	switch {
	case l.Codec == nil && l.Type != nil:
		return errors.New("the Experiment's Type needs a Codec")
	case l.Codec == nil:
		return nil
	}
	if l.reader, err = l.Codec.Reader(l.Type); err == nil && (l.reader.JSON == nil || l.reader.Encode == nil) {
		err = errors.New("the Experiment's Codec cannot write a payload; for JSON, leave it nil")
	}
	return err
}

// read returns a good message's payload.
func (l *lab) read(msg *message.Message) (*value, error) {
	if l.Codec == nil {
		return parse(msg.Payload)
	}
	text, err := l.reader.JSON(msg)
	if err != nil {
		return nil, err
	}
	root, err := parse(text)
	if err == nil {
		l.unquoteIntegers(root, root)
	}
	return root, err
}

var quotedInteger = regexp.MustCompile(`^"-?[1-9]\d*"$`)

// unquoteIntegers finds the numbers that a codec writes as strings, as protojson does those of 64 bits.
func (l *lab) unquoteIntegers(root, v *value) {
	if quotedInteger.MatchString(v.text) {
		if _, err := l.write(root, v, literal(v.unquoted())); err == nil {
			*v = *literal(v.unquoted())
		}
	}
	for _, child := range v.children {
		l.unquoteIntegers(root, child)
	}
}

// write returns the payload in which next has the place of old.
func (l *lab) write(root, old, next *value) ([]byte, error) {
	if l.Codec == nil {
		return root.encode(nil, old, next), nil
	}
	return l.reader.Encode(root.encode(nil, old, next))
}
