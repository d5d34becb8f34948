package authz

// KeyState is whether an issuer's tokens can be verified.
type KeyState string

// The states. A [KeySet] is always usable.
const (
	KeysUsable KeyState = "usable"
	KeysStale  KeyState = "stale" // The last reading failed, and the keys from before it still work.
	KeysNone   KeyState = "none"  // The issuer's tokens are deferred.
)

// KeyStates returns the state of every trusted issuer's keys. It reads no file and asks no server.
func (v *Verifier) KeyStates() map[string]KeyState {
	states := make(map[string]KeyState, len(v.issuers))
	for name, issuer := range v.issuers {
		states[name] = KeysUsable
		if live, is := issuer.keys.(*LiveKeys); is {
			states[name] = live.keyState()
		}
	}
	return states
}

// KeyIDs returns the IDs of every trusted issuer's keys, as they were last read.
func (v *Verifier) KeyIDs() map[string][]string {
	ids := make(map[string][]string, len(v.issuers))
	for name, issuer := range v.issuers {
		ids[name] = issuer.keys.last().IDs()
	}
	return ids
}

func (l *LiveKeys) keyState() KeyState {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.Keys() == nil:
		return KeysNone
	case l.failing:
		return KeysStale
	}
	return KeysUsable
}
