package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/internal/textsafe"
)

// keepUntilMember marks a retired key in a JWKS. Verifiers pass over it: a key works until it is removed.
const keepUntilMember = "mg_keep_until"

// revokedMember lists a JWKS's revoked keys, by which a guard tells their messages from forgeries. Other readers pass over it.
const revokedMember = "mg_revoked"

type jsonObject = map[string]json.RawMessage

// keyFile is a JWKS that is being edited. What millguard has no use for is kept as it is.
type keyFile struct {
	top     jsonObject
	members []*keyMember
}

// keyMember is one member of a JWKS. Its ID is empty if it is not a key for verifying messages.
type keyMember struct {
	ID        string    `json:"kid"`
	Alg       string    `json:"alg"`
	KeepUntil time.Time `json:"keep_until,omitzero"`

	object jsonObject
	// thumbprint is equal for members that hold one key, whatever their IDs.
	thumbprint string
	// unfit says why ID is empty.
	unfit string
}

func (m *keyMember) retired() bool { return !m.KeepUntil.IsZero() }

func (m *keyMember) expired(now time.Time) bool { return m.retired() && now.After(m.KeepUntil) }

func (m *keyMember) retire(until time.Time) {
	m.KeepUntil = until.UTC().Truncate(time.Second)
	m.object[keepUntilMember] = json.RawMessage(`"` + m.KeepUntil.Format(time.RFC3339) + `"`)
}

func parseKeyFile(data []byte) (*keyFile, error) {
	keys, err := authz.ParseKeys(data)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	file := &keyFile{}
	var objects []jsonObject
	if json.Unmarshal(bytes.Trim(bytes.TrimSpace(text), `"'`), &file.top) != nil || json.Unmarshal(file.top["keys"], &objects) != nil {
		if _, err := keys.JWKS(); err != nil {
			return nil, errors.New("this is an HS256 secret, not a JWKS; make the next one with: millguard keys generate --alg HS256")
		}
		return nil, errors.New("this is not a JWKS; make one of it with: millguard keys public")
	}
	for i, object := range objects {
		member, err := parseMember(object)
		if err != nil {
			return nil, fmt.Errorf("JWK %d: %w", i+1, err)
		}
		file.members = append(file.members, member)
	}
	return file, nil
}

func parseMember(object jsonObject) (*keyMember, error) {
	member := &keyMember{object: object}
	alone, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	// The whole file has been checked, so a member that fails alone is one for another use.
	if key, err := authz.ParseKeys(alone); err != nil {
		_, member.unfit, _ = strings.Cut(err.Error(), "JWK 1 ")
	} else {
		var kind string
		_ = json.Unmarshal(object["kty"], &kind) // ParseKeys has read it.
		algorithms := map[string]authz.Algorithm{"OKP": authz.EdDSA, "EC": authz.ES256, "RSA": authz.RS256, "oct": authz.HS256}
		member.ID, member.Alg = key.IDs()[0], string(algorithms[kind])
		if member.thumbprint, err = thumbprintOf(object); err != nil {
			return nil, err
		}
	}
	if until, marked := object[keepUntilMember]; marked && json.Unmarshal(until, &member.KeepUntil) != nil {
		return nil, fmt.Errorf("%s is not a time such as 2030-01-31T12:00:00Z", keepUntilMember)
	}
	return member, nil
}

// thumbprintOf returns the ID that a key has without its kid.
func thumbprintOf(object jsonObject) (string, error) {
	unnamed := maps.Clone(object)
	delete(unnamed, "kid")
	encoded, err := json.Marshal(unnamed)
	if err != nil {
		return "", err
	}
	key, err := authz.ParseKeys(encoded)
	if err != nil {
		return "", causeOf(err)
	}
	return key.IDs()[0], nil
}

// keys returns the members that verify messages.
func (f *keyFile) keys() []*keyMember {
	return slices.DeleteFunc(slices.Clone(f.members), func(m *keyMember) bool { return m.ID == "" })
}

// warnOfUnfit names the members that consumers pass over, since a slip of the hand makes one of a real key.
func (f *keyFile) warnOfUnfit(cmd *cobra.Command, name string) {
	for i, member := range f.members {
		if member.ID == "" {
			cmd.PrintErrln(textsafe.Printable(fmt.Sprintf("millguard: warning: %s: consumers ignore JWK %d, which %s", name, i+1, member.unfit)))
		}
	}
}

// add appends the public keys that are not there yet.
func (f *keyFile) add(keys *authz.KeySet) error {
	encoded, err := keys.JWKS()
	if err != nil {
		return causeOf(err)
	}
	added, err := parseKeyFile(encoded)
	if err != nil {
		return causeOf(err)
	}
	before := len(f.members)
	f.members = append(f.members, added.members...)
	// This finds one kid on two keys, so what repeats after it is the same key.
	if _, err := f.encode(); err != nil {
		return err
	}
	f.members = f.members[:before]
	for _, member := range added.members {
		if !slices.ContainsFunc(f.members, func(m *keyMember) bool { return m.ID == member.ID }) {
			f.members = append(f.members, member)
		}
	}
	return nil
}

// remove takes the keys for which unwanted is true out, and returns their IDs.
func (f *keyFile) remove(unwanted func(*keyMember) bool) []string {
	removed := []string{}
	f.members = slices.DeleteFunc(f.members, func(m *keyMember) bool {
		goes := m.ID != "" && unwanted(m)
		if goes {
			removed = append(removed, m.ID)
		}
		return goes
	})
	return removed
}

// listRevoked adds keys to the revoked ones until a time, and takes out those whose time is over.
func (f *keyFile) listRevoked(now, until time.Time, keys []*keyMember) error {
	var listed []jsonObject
	if text, there := f.top[revokedMember]; there && json.Unmarshal(text, &listed) != nil {
		return fmt.Errorf("%s is not a list of keys", revokedMember)
	}
	listed = slices.DeleteFunc(listed, func(object jsonObject) bool {
		member, err := parseMember(object)
		return err == nil && member.expired(now)
	})
	for _, member := range keys {
		member.retire(until)
		listed = append(listed, member.object)
	}
	if delete(f.top, revokedMember); len(listed) == 0 {
		return nil
	}
	var err error
	f.top[revokedMember], err = json.Marshal(listed)
	return err
}

// encode returns a JWKS that consumers accept, or says why they would not.
func (f *keyFile) encode() ([]byte, error) {
	objects := make([]jsonObject, len(f.members))
	for i, member := range f.members {
		objects[i] = member.object
	}
	top := map[string]any{}
	for name, value := range f.top {
		top[name] = value
	}
	top["keys"] = objects
	encoded, err := json.MarshalIndent(top, "", "  ")
	if err != nil {
		return nil, err
	}
	if _, err := authz.ParseKeys(encoded); err != nil {
		return nil, causeOf(err)
	}
	return []byte(escapeForTerminal(string(encoded)) + "\n"), nil
}

// escapeForTerminal writes what is not ASCII, which in JSON can stand only in a string, as escapes.
func escapeForTerminal(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r <= '~' {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
