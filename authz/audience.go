package authz

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millguard/millguard/verdict"
)

// WithAudiences accepts tokens for these topics too. A message for any of them is then accepted on any other, so give
// them only to a verifier whose handler reads them all.
func WithAudiences(topics ...string) VerifierOption {
	return func(v *verifierSettings) error {
		if len(topics) == 0 {
			return errors.New("WithAudiences: there is no topic")
		}
		v.audiences = append(v.audiences, topics...)
		return nil
	}
}

// WithAudiencePatterns reads each audience as a pattern of words between dots, as NATS and RabbitMQ do. A * stands for
// one word or a part of one. A last word of > stands for one or more words, and one of # for any number.
func WithAudiencePatterns() VerifierOption {
	return func(v *verifierSettings) error {
		v.patterns = true
		return nil
	}
}

var innerRest = regexp.MustCompile(`[>#].|[^.][>#]`)

func (v *verifierSettings) compileAudiences() (err error) {
	var choices []string
	for _, audience := range v.audiences {
		if !isName(audience) {
			return errors.New("the audience " + nameRule)
		}
		if v.patterns && innerRest.MatchString(audience) {
			return fmt.Errorf("WithAudiencePatterns: in %q, > or # must be the whole last word", audience)
		}
		choices = append(choices, strings.NewReplacer(`\*`, `[^.]+`, `\.#`, `(?:\..+)?`, `#`, `.+`, `>`, `.+`).Replace(regexp.QuoteMeta(audience)))
	}
	if v.patterns {
		v.matching, err = regexp.Compile(`^(?:` + strings.Join(choices, "|") + `)$`)
	}
	return err
}

func (v *verifierSettings) serves(topic string) bool {
	return slices.Contains(v.audiences, topic) || v.patterns && v.matching.MatchString(topic)
}

func (v *verifierSettings) wrongAudience() error {
	detail := fmt.Sprintf("the token was not made for the topic %q", v.audiences[0])
	if len(v.audiences) > 1 {
		detail = fmt.Sprintf("the token was not made for any of the topics %q", v.audiences)
	}
	if !v.patterns && strings.ContainsAny(strings.Join(v.audiences, ""), "*>#") {
		detail += "; a pattern needs authz.WithAudiencePatterns"
	}
	return reject(verdict.WrongAudience, detail)
}
