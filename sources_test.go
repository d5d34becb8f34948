package millguard_test

import (
	"errors"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

func entry(msg *message.Message, key, value string) *message.Message {
	msg.Metadata[key] = value
	return msg
}

func TestAnIDCanBeInSeveralPartsAndInTheMetadata(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		h := r.Bare(rig.Name, millguard.WithID(codec.Metadata("shop"), codec.Field("/n"))).Middleware(new(rig.Handler).Handle)
		r.Expect(h, entry(rig.Draft("a", `{"n":23}`), "shop", "1"), verdict.Done, "")
		r.Expect(h, entry(rig.Draft("b", `{"n":23}`), "shop", "1"), verdict.Duplicate, "")
		r.Expect(h, entry(rig.Draft("a", `{"n":23}`), "shop", "2"), verdict.Done, "")
		r.Expect(h, entry(rig.Draft("a", `{"n":3}`), "shop", "12"), verdict.Done, "")
		rig.Equal(t, "the detail", r.Expect(h, rig.Draft("a", `{"n":3}`), verdict.Rejected, verdict.MissingID).Detail,
			`the metadata entry "shop" must be a string that is not empty, or an integer`)

		old := r.Bare("one", millguard.WithIDField("/m"), millguard.WithIDField("/n"))
		rig.Equal(t, "a repeated option warns", strings.Contains(r.Log(), "WithIDField is given twice"), true)
		r.Expect(old.Middleware(new(rig.Handler).Handle), rig.Draft("a", `{"n":3}`), verdict.Done, "")
		r.Expect(r.Bare("one", millguard.WithID(codec.Field("/n"))).Middleware(new(rig.Handler).Handle), rig.Draft("b", `{"n":3}`), verdict.Duplicate, "")
	})
}

func TestUnderAVerifierASourceReadsOnlyWhatIsSigned(t *testing.T) {
	for _, source := range []codec.Source{codec.Metadata("order"), codec.Func(func(msg *message.Message) (string, error) {
		defer clear(msg.Payload)
		return msg.Metadata["order"] + msg.Metadata["correlation_id"], nil
	})} {
		inBubble(t, func(_ *testing.T, r *rig.Rig) {
			h := r.Guard(millguard.WithID(source)).Middleware(new(rig.Handler).Handle)
			signed := r.Sign(entry(rig.Draft("a", rig.Order), "order", "1"))
			r.Expect(h, signed.Copy(), verdict.Done, "")
			r.Expect(h, entry(signed.Copy(), "correlation_id", "new"), verdict.Duplicate, "")
			delete(signed.Metadata, "order")
			r.Expect(h, signed, verdict.Duplicate, "")
			r.Expect(h, r.Sign(entry(rig.Draft("b", rig.Order), "order", "1")), verdict.Duplicate, "")
			r.Expect(h, entry(r.Order("c"), "order", "2"), verdict.Rejected, verdict.MissingID)
		})
	}
}

func TestCopiesWithOtherTokensShareTheirKeyAndTheIDsOfTheirOutputs(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		signer, seen := rig.Must(authz.NewSigner("billing", r.Key)), map[string]int{}
		h := r.Guard(millguard.WithID(codec.Field("/amount"))).Middleware(func(msg *message.Message) ([]*message.Message, error) {
			key, _ := idempotency.KeyFrom(msg.Context())
			output := rig.Must(signer.Sign(rig.Topic, message.NewMessageWithContext(msg.Context(), "any", nil)))
			token := rig.Must(rig.Must(authz.NewVerifier(rig.Topic, authz.Trust("billing", r.Key.Public()))).Authenticate(t.Context(), output))
			seen[key+token.ID()]++
			return nil, errors.New("not yet")
		})
		for _, id := range []string{"a", "b"} {
			_, _ = rig.Once(t.Context(), h, r.Order(id))
		}
		rig.Equal(t, "attempts", len(rig.Events(r, verdict.HandlerFailed)), 2)
		rig.Equal(t, "different keys and IDs", len(seen), 1)
	})
}

func TestADateMayBeWrittenInAnyUsualWay(t *testing.T) {
	for _, date := range []string{
		"946684800", `"946684800"`, "946684800000", `"946684800000"`, "946684800000000", "946684800000000000",
		`"2000-01-01T00:00:00+0000"`, `"2000-01-01T01:00:00.000+0100"`,
	} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			h := r.Bare(rig.Name, millguard.WithDate(codec.Field("/at"))).Middleware(new(rig.Handler).Handle)
			time.Sleep(time.Minute)
			rig.Equal(t, date, r.Expect(h, rig.Draft("a", `{"at":`+date+`}`), verdict.Done, "").Age, time.Minute)
			time.Sleep(time.Hour)
			r.Expect(h, rig.Draft("b", `{"at":`+date+`}`), verdict.Rejected, verdict.Stale)
			r.Expect(h, rig.Draft("c", `{"at":"NaN"}`), verdict.Rejected, verdict.Schema)
		})
	}
}

func TestATokensDatesBindBesideTheMessagesOwn(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		h := r.Guard(millguard.WithDate(codec.Metadata("at"))).Middleware(new(rig.Handler).Handle)
		dated := func(offset time.Duration, opts ...authz.SignerOption) *message.Message {
			return r.Sign(entry(rig.Draft(fmt.Sprint(offset), rig.Order), "at", time.Now().Add(offset).Format(time.RFC3339)), opts...)
		}
		r.Expect(h, dated(0), verdict.Done, "")
		r.Expect(h, r.Order("undated"), verdict.Done, "")
		r.Expect(h, dated(-2*time.Hour), verdict.Rejected, verdict.Stale)
		r.Expect(h, dated(time.Second, rig.Dated(-2*time.Hour)), verdict.Rejected, verdict.Stale)
		r.Expect(h, dated(-time.Second, rig.Dated(-10*time.Minute), authz.WithLifetime(time.Minute)), verdict.Rejected, verdict.Stale)
		r.Expect(h, dated(-time.Minute, rig.Dated(time.Hour)), verdict.Rejected, verdict.FromFuture)
	})
}

func TestAVersionMayBeATimeOrWhatAFunctionMakesOfALongNumber(t *testing.T) {
	first, _ := new(big.Int).SetString("4421584500000000000000", 10)
	sinceFirst := codec.Func(func(msg *message.Message) (string, error) {
		version, ok := new(big.Int).SetString(msg.Metadata["version"], 10)
		if !ok {
			return "", errors.New("the version is no number")
		}
		return version.Sub(version, first).String(), nil
	})
	for source, versions := range map[codec.Source][]string{
		codec.Metadata("version"): {"2000-01-01T00:00:00.000002Z", "2000-01-01T01:00:00.000001+01:00", "2000-01-01T00:00:01+0000"},
		sinceFirst:                {"4421584500000000000020", "4421584500000000000019", "4421584500000000000021"},
	} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			latest := rig.Must(ordering.LatestWins(ordering.By(codec.Field("/amount"), source)))
			h := r.Guard(millguard.WithOrder(latest)).Middleware(new(rig.Handler).Handle)
			at := func(version string) *message.Message {
				return r.Sign(entry(rig.Draft(version, rig.Order), "version", version))
			}
			r.Expect(h, at(versions[0]), verdict.Done, "")
			r.Expect(h, at(versions[1]), verdict.Ignored, verdict.Superseded)
			r.Expect(h, at(versions[2]), verdict.Done, "")
			rig.Equal(t, "what is no version", r.Deliver(h, at("soon")).Outcome, verdict.Rejected)
		})
	}
}

func TestAFunctionGivesATypeToATombstoneAndATestEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		typeOf := func(msg *message.Message) (string, error) {
			switch {
			case len(msg.Payload) == 0:
				return "tombstone", nil
			case strings.Contains(string(msg.Payload), `"s3:TestEvent"`):
				return "test", nil
			}
			return "order", nil
		}
		orderSchema := rig.Must(schema.Compile([]byte(rig.OrderSchema)))
		opts := []millguard.Option{
			millguard.WithTypeFrom(codec.Func(typeOf)),
			millguard.WithType("order", millguard.WithSchema(orderSchema), millguard.WithSubjectFields("/payer")),
			millguard.WithType("tombstone"),
			millguard.IgnoreUnknownTypes(),
		}
		h := r.Bare(rig.Name, opts...).Middleware(new(rig.Handler).Handle)
		r.Expect(h, rig.Draft("a", ""), verdict.Done, "")
		r.Expect(h, rig.Draft("b", `{"Event":"s3:TestEvent"}`), verdict.Ignored, verdict.UnknownType)
		r.Expect(h, rig.Draft("c", `{"amount":900,"payer":"ann"}`), verdict.Rejected, verdict.Schema)
		receipt := rig.Must(rig.Must(deadletter.NewClient(r.Store)).Erase(t.Context(), deadletter.Erasure{Subject: "ann"}))
		rig.Equal(t, "the erasure", receipt.Guards[0], deadletter.ErasedFrom{Guard: rig.Name, Letters: 1})
	})
}

func TestComparedByValueAPayloadThatIsWrittenAnewIsADuplicate(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		const first, reordered = `{"b":[{"y":1,"x":"é"}], "a":9007199254740993}`, `{"a":9007199254740993,"b":[{"x":"\u00e9","y":1}]}`
		byBytes, byValue := r.Guard().Middleware(new(rig.Handler).Handle), r.Guard(millguard.CompareByValue()).Middleware(new(rig.Handler).Handle)
		r.Expect(byValue, r.Sign(rig.Draft("a", first)), verdict.Done, "")
		r.Expect(byValue, r.Sign(rig.Draft("a", reordered)), verdict.Duplicate, "")
		r.Expect(byValue, r.Sign(rig.Draft("a", strings.Replace(first, "993", "992", 1))), verdict.Rejected, verdict.IDConflict)
		r.Expect(byBytes, r.Sign(rig.Draft("a", first)), verdict.Duplicate, "")

		r.Expect(byBytes, r.Sign(rig.Draft("c", `{"a":1,"b":2}`)), verdict.Done, "")
		r.Expect(byBytes, r.Sign(rig.Draft("c", `{"b":2,"a":1}`)), verdict.Rejected, verdict.IDConflict)

		r.Expect(byBytes, r.Sign(rig.Draft("b", first)), verdict.Done, "")
		r.Expect(byBytes, r.Sign(rig.Draft("b", reordered)), verdict.Rejected, verdict.IDConflict)
		r.Expect(byValue, r.Sign(rig.Draft("b", first)), verdict.Duplicate, "")
	})
}

func TestATypeOrAPlaceFromASourceIsPartOfTheAction(t *testing.T) {
	kind := codec.Func(func(msg *message.Message) (string, error) { return msg.Metadata["n"], nil })
	for name, opts := range map[string][]millguard.Option{
		"type":  {millguard.WithTypeFrom(kind), millguard.WithType("1"), millguard.WithType("2")},
		"place": {millguard.WithOrder(rig.Must(ordering.InSequence(ordering.By(codec.Field("/amount"), codec.Metadata("n")))))},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, r *rig.Rig) {
				h := r.Guard(opts...).Middleware(new(rig.Handler).Handle)
				with := func(id, n string) *message.Message { return r.Sign(entry(rig.Draft(id, rig.Order), "n", n)) }
				r.Expect(h, with("a", "1"), verdict.Done, "")
				r.Expect(h, with("a", "1"), verdict.Duplicate, "")
				r.Expect(h, with("a", "2"), verdict.Rejected, verdict.IDConflict)
				r.Expect(h, with("b", "2"), verdict.Done, "")

				r.Expect(r.Guard().Middleware(new(rig.Handler).Handle), with("before the deploy", "1"), verdict.Done, "")
				r.Expect(h, with("before the deploy", "1"), verdict.Duplicate, "")
			})
		})
	}
}

// Stored claims depend on these.
func TestTheFingerprintOfAnActionByValueOrFromSourcesNeverChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		h := r.Bare(rig.Name, millguard.CompareByValue(), millguard.WithID(codec.Metadata("n"), codec.Field("/a")),
			millguard.WithTypeFrom(codec.Func(func(*message.Message) (string, error) { return "t", nil })), millguard.WithType("t"),
			millguard.WithOrder(rig.Must(ordering.LatestWins(ordering.By(codec.Field("/a"), codec.Metadata("n"))))))
		r.Expect(h.Middleware(new(rig.Handler).Handle), entry(rig.Draft("any", `{"b":"\u00e9", "a":10}`), "n", "7"), verdict.Done, "")
		record := rig.Must(rig.Must(backend.Of(r.Store)).Look(t.Context(), lease.KeyOf(rig.Name, "", "1:72:10")))
		rig.Equal(t, "the fingerprint", fmt.Sprintf("%x", record.Fingerprint), "cbdac6cc05c8f72ea1a4fba3cbdb67e1")
	})
}

func TestAnEmptyNameAmongTheUnsignedKeysIsNotAField(t *testing.T) {
	rig.Must(millguard.New("g", millguard.InsecureDiscardRejected(), millguard.WithVerifier(rig.New(t, nil).Verifier),
		millguard.InsecureAllowUnsignedMetadata(""), millguard.WithTypeField("/type"), millguard.WithType("a")))
}

func TestAWrongSourceIsAnErrorAtStart(t *testing.T) {
	r := rig.New(t, nil)
	id, verifier := millguard.WithID(codec.Field("/id")), millguard.WithVerifier(r.Verifier)
	for want, opts := range map[string][]millguard.Option{
		"WithID: there is no source": {millguard.WithID()}, "WithID is given twice": {id, id}, "WithID and CompareByValue need WithStore": {id},
		"WithID cannot go with WithIDField": {id, millguard.WithIDField("/id")}, "not made by codec.Field": {millguard.WithID(codec.Source{})},
		"WithDate: \"at\" is not a JSON Pointer": {millguard.WithDate(codec.Field("at"))}, "WithTypeFrom: the function is nil": {millguard.WithTypeFrom(codec.Func(nil))},
		"with the ID, the date": {verifier, millguard.WithID(codec.Metadata("correlation_id"))},
		"or the order must be signed": {verifier, millguard.InsecureAllowUnsignedMetadata("version"),
			millguard.WithOrder(rig.Must(ordering.LatestWins(ordering.By(codec.Field("/id"), codec.Metadata("version")))))},
		"WithTypeFrom, WithTypeMetadata": {millguard.WithTypeFrom(codec.Metadata("kind"))},
	} {
		if _, err := millguard.New("g", append(opts, millguard.InsecureDiscardRejected())...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
