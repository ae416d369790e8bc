package properties

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/keystore"
)

const (
	assertionPrefix       = "sasl.oauthbearer.assertion."
	assertionFileKey      = assertionPrefix + "file"
	assertionIssuerKey    = assertionPrefix + "claim.iss"
	assertionKeyFileKey   = assertionPrefix + "private.key.file"
	assertionInlineKeyKey = assertionPrefix + "private.key.pem"

	grantTypeKey   = "sasl.oauthbearer.grant.type"
	retrieverKey   = "sasl.oauthbearer.jwt.retriever.class"
	jwtBearerGrant = "urn:ietf:params:oauth:grant-type:jwt-bearer"
)

// applyAssertion selects provider's grant and client authentication. As in Java, an assertion file takes precedence over a
// signing key, and an assertion with an issuer over a client secret.
func (s *Settings) applyAssertion(provider *auth.OIDC, j jaasConfig) {
	inline, path := j.takeOption("oauth.client.assertion"), j.takeOption("oauth.client.assertion.location")
	grantType := s.GetEnum(grantTypeKey, "client_credentials", jwtBearerGrant)
	switch {
	case grantType == jwtBearerGrant, strings.EqualFold(stripJavaPackage(s.Get(retrieverKey)), "JwtBearerJwtRetriever"):
		provider.Assertion = s.buildAssertionSource()
	case s.findNonEmptyKey(assertionFileKey, assertionIssuerKey) != "",
		provider.ClientSecret == "" && s.findNonEmptyKey(assertionKeyFileKey, assertionInlineKeyKey) != "":
		provider.ClientAssertion = s.buildAssertionSource()
	case path != "":
		provider.ClientAssertion = newFileSource("assertion", path)
	case inline != "":
		provider.ClientAssertion = auth.Fixed(auth.Secret(inline))
	}
	if provider.ClientAssertion != nil {
		provider.ClientSecret = ""
	}
}

func (s *Settings) buildAssertionSource() auth.Source[auth.Secret] {
	if path := s.Get(assertionFileKey); path != "" {
		return newFileSource("assertion", path)
	}
	keyProperty := s.selectExclusiveKey(assertionKeyFileKey, assertionInlineKeyKey)
	if s.Get(keyProperty) == "" {
		s.AddError(assertionKeyFileKey, "the key is missing: an assertion requires it or %s", assertionFileKey)
		return nil
	}
	signer := assertionSigner{
		keyPath: s.Get(assertionKeyFileKey), inlineKey: s.Get(assertionInlineKeyKey), passphrase: s.Get(assertionPrefix + "private.key.passphrase"),
		algorithm: s.GetEnum(assertionPrefix+"algorithm", "RS256", "ES256"), templatePath: s.Get(assertionPrefix + "template.file"),
		config: auth.JWT{
			Issuer: s.Get(assertionIssuerKey), Subject: s.Get(assertionPrefix + "claim.sub"), Audience: s.Get(assertionPrefix + "claim.aud"),
			Lifetime:  s.getSeconds(assertionPrefix+"claim.exp.seconds", 1),
			ClockSkew: s.getSeconds(assertionPrefix+"claim.nbf.seconds", 0),
			OmitID:    !s.GetBool(assertionPrefix+"claim.jti.include", true),
		},
	}
	if _, err := signer.sign(context.Background()); err != nil {
		s.AddError(keyProperty, "%v", err)
	}
	return signer.sign
}

// getSeconds returns a duration of at least minSeconds. It returns 0 only if key is absent.
func (s *Settings) getSeconds(key string, minSeconds int) time.Duration {
	if !s.Has(key) {
		return 0
	}
	seconds, err := strconv.ParseInt(s.Get(key), 10, 32)
	if err != nil || int(seconds) < minSeconds {
		s.RejectValue(key, fmt.Sprintf("an integer >= %d", minSeconds))
		return 0
	}
	return cmp.Or(time.Duration(seconds)*time.Second, time.Nanosecond)
}

// assertionSigner rereads the key and the template for each assertion, so that they can be rotated.
type assertionSigner struct {
	keyPath, inlineKey, passphrase string
	algorithm                      string // empty accepts the key's
	templatePath                   string
	config                         auth.JWT
}

func (a assertionSigner) sign(ctx context.Context) (_ auth.Secret, err error) {
	content := []byte(a.inlineKey)
	if a.keyPath != "" {
		if content, err = readBounded(a.keyPath, maxStoreBytes); err != nil {
			return "", fmt.Errorf("reading the signing key from %s: %w", QuoteOrRedact(a.keyPath), err)
		}
	}
	if a.config.Key, err = keystore.ParseSigningKey(content, a.passphrase); err != nil {
		return "", fmt.Errorf("parsing the signing key: %w", err)
	}
	if algorithm, err := a.config.Algorithm(); err == nil && a.algorithm != "" && algorithm != a.algorithm {
		return "", fmt.Errorf("the key is for %s, but %salgorithm is %s", algorithm, assertionPrefix, a.algorithm)
	}
	if a.templatePath != "" {
		if a.config.Header, a.config.Claims, err = readAssertionTemplate(a.templatePath); err != nil {
			return "", fmt.Errorf("reading the assertion template from %s: %w", QuoteOrRedact(a.templatePath), err)
		}
	}
	source, err := auth.SignedAssertion(a.config)
	if err != nil {
		return "", err
	}
	return source(ctx)
}

func readAssertionTemplate(path string) (header, claims map[string]any, err error) {
	text, err := readText(path)
	if err != nil {
		return nil, nil, err
	}
	var template struct{ Header, Payload map[string]any }
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber() // a float64 would round a large integer
	decoder.DisallowUnknownFields()
	if decoder.Decode(&template) != nil { // the error may quote the content
		return nil, nil, errors.New(`the content is not a JSON object with the objects "header" and "payload"`)
	}
	return template.Header, template.Payload, nil
}
