package speed_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/golang-jwt/jwt/v5"
	"github.com/redis/go-redis/v9"
	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
)

var errRefused = errors.New("the message was refused")

func (s *bench) publicKey() ed25519.PublicKey {
	var set struct{ Keys []struct{ X string } }
	if err := json.Unmarshal(rig.Must(s.Key.Public().JWKS()), &set); err != nil {
		s.Fatal(err)
	}
	return rig.Must(base64.RawURLEncoding.DecodeString(set.Keys[0].X))
}

func stockValidator(tb testing.TB) func(payload []byte) error {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat = true
	if err := compiler.AddResource("order.json", strings.NewReader(orderSchema)); err != nil {
		tb.Fatal(err)
	}
	validator := compiler.MustCompile("order.json")
	return func(payload []byte) error {
		var tree any
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.UseNumber()
		if err := decoder.Decode(&tree); err != nil {
			return err
		}
		return validator.Validate(tree)
	}
}

// stock is golang-jwt, encoding/json, jsonschema and one SETNX. It does not tie the token to the payload.
func (s *bench) stock() message.HandlerFunc {
	validate, key, client := stockValidator(s.TB), s.publicKey(), s.server.Client()
	parser := jwt.NewParser(jwt.WithValidMethods([]string{"EdDSA"}), jwt.WithIssuer(rig.Issuer), jwt.WithAudience(rig.Topic), jwt.WithExpirationRequired())
	return func(msg *message.Message) ([]*message.Message, error) {
		var claims struct {
			jwt.RegisteredClaims
			Scope string `json:"scope"`
		}
		if _, err := parser.ParseWithClaims(msg.Metadata[authz.TokenKey], &claims, func(*jwt.Token) (any, error) { return key, nil }); err != nil {
			return nil, err
		}
		if err := validate(msg.Payload); err != nil || claims.Scope != rig.Scope {
			return nil, errors.Join(errRefused, err)
		}
		if first, err := client.SetNX(msg.Context(), "stock:"+claims.ID, 1, time.Hour).Result(); !first {
			return nil, errors.Join(errRefused, err)
		}
		return s.handle(msg)
	}
}

// floor is one bare Ed25519 verification, a SHA-256 and a strict scan, with two pipelined scripts.
func (s *bench) floor() message.HandlerFunc {
	key, client := s.publicKey(), s.server.Client()
	claim := rig.Must(client.ScriptLoad(s.Context(), `return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 30000)`).Result())
	complete := rig.Must(client.ScriptLoad(s.Context(),
		`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('SET', KEYS[1], 'done', 'PX', 3600000) end`).Result())
	run := pipelined(s, client)
	return func(msg *message.Message) ([]*message.Message, error) {
		token := msg.Metadata[authz.TokenKey]
		dot := strings.LastIndexByte(token, '.')
		signature, err := base64.RawURLEncoding.DecodeString(token[dot+1:])
		if err != nil || !ed25519.Verify(key, []byte(token[:dot]), signature) || !jsontext.Value(msg.Payload).IsValid() {
			return nil, errRefused
		}
		sum := sha256.Sum256(msg.Payload)
		if err := run(claim, "floor:"+msg.UUID, sum[:]); err != nil {
			return nil, err
		}
		outputs, err := s.handle(msg)
		return outputs, errors.Join(err, run(complete, "floor:"+msg.UUID, sum[:]))
	}
}

// pipelined sends, in one round trip, the scripts that have been asked for while the last was under way.
func pipelined(s *bench, client *redis.Client) func(script, key string, arg []byte) error {
	type call struct {
		cmd  *redis.Cmd
		done chan struct{}
	}
	calls := make(chan call, inFlight)
	var sender sync.WaitGroup
	sender.Go(func() {
		for first := range calls {
			batch, pipe := []call{first}, client.Pipeline()
			for len(calls) > 0 {
				batch = append(batch, <-calls)
			}
			for _, c := range batch {
				_ = pipe.Process(context.Background(), c.cmd)
			}
			_, _ = pipe.Exec(context.Background()) // Each command has its own error.
			for _, c := range batch {
				close(c.done)
			}
		}
	})
	s.Cleanup(func() {
		close(calls)
		sender.Wait()
	})
	return func(script, key string, arg []byte) error {
		c := call{redis.NewCmd(context.Background(), "evalsha", script, 1, key, arg), make(chan struct{})}
		calls <- c
		<-c.done
		return c.cmd.Err()
	}
}
