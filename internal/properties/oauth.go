package properties

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/auth"
)

const (
	oauthClientID     = "sasl.oauthbearer.client.credentials.client.id"
	oauthClientSecret = "sasl.oauthbearer.client.credentials.client.secret"
)

// buildOAuthMechanism reads each setting from its property, or else from the equivalent Java or Strimzi JAAS option.
func (s *Settings) buildOAuthMechanism(j jaasConfig) sasl.Mechanism {
	s.GetEnum("sasl.oauthbearer.method", "oidc", "default")
	provider := auth.OIDC{
		TokenURL:     cmp.Or(s.Get("sasl.oauthbearer.token.endpoint.url"), j.takeOption("oauth.token.endpoint.uri")),
		ClientID:     cmp.Or(s.Get(oauthClientID), j.takeOption("clientId", "oauth.client.id")),
		ClientSecret: auth.Secret(cmp.Or(s.Get(oauthClientSecret), j.takeOption("clientSecret", "oauth.client.secret"))),
		Scopes:       strings.Fields(cmp.Or(s.Get("sasl.oauthbearer.scope"), j.takeOption("scope", "oauth.scope"))),
		Extensions:   s.readExtensions(j),
		TLS:          s.buildTokenEndpointTLS(j),

		DisableURLEncoding: !s.GetBool("sasl.oauthbearer.header.urlencode", true),
	}
	if audience := j.takeOption("oauth.audience"); audience != "" {
		provider.Params = map[string]string{"audience": audience}
	}
	s.applyAssertion(&provider, j)
	token := auth.Token{Value: auth.Secret(j.takeOption("oauth.access.token")), Extensions: provider.Extensions}
	tokenFile := j.takeOption("oauth.access.token.location")
	if path, found := strings.CutPrefix(provider.TokenURL, "file:"); found {
		tokenFile = strings.TrimPrefix(path, "//")
	}
	j.takeOption("oauth.username.claim", "oauth.access.token.is.jwt", "oauth.max.token.expiry.seconds", "oauth.connect.timeout.seconds",
		"oauth.read.timeout.seconds", "oauth.http.retries", "oauth.http.retry.pause.millis", "oauth.enable.metrics")
	s.validateJAAS(j, "OAuthBearerLoginModule")
	if tokenFile != "" {
		return auth.OAuthBearer(newFileTokenSource(tokenFile, provider.Extensions))
	}
	if token.Value != "" { // in Strimzi, a token takes precedence over a token endpoint
		provider = auth.OIDC{}
	}
	return s.buildMechanismByName("OAUTHBEARER", auth.Settings{OIDC: provider, Token: token})
}

func newFileTokenSource(path string, extensions map[string]string) auth.Source[auth.Token] {
	readToken := newFileSource("token", path)
	return func(ctx context.Context) (auth.Token, error) {
		value, err := readToken(ctx)
		return auth.Token{Value: value, Extensions: extensions}, err
	}
}

// newFileSource returns a source that rereads path at each call, because another process renews the secret. Errors call
// the secret by description.
func newFileSource(description, path string) auth.Source[auth.Secret] {
	return func(context.Context) (auth.Secret, error) {
		content, err := readText(path)
		if err != nil {
			return "", fmt.Errorf("reading the %s from %s: %w", description, QuoteOrRedact(path), err)
		}
		return auth.Secret(strings.TrimSpace(content)), nil
	}
}

func (s *Settings) readExtensions(j jaasConfig) map[string]string {
	const key = "sasl.oauthbearer.extensions"
	extensions := j.takeOptionsWithPrefix("extension_")
	maps.Copy(extensions, j.takeOptionsWithPrefix("oauth.sasl.extension."))
	for pair := range strings.FieldsFuncSeq(s.Get(key), func(r rune) bool { return r == ',' }) {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			s.AddError(key, "the value is not a comma-separated list of name=value pairs")
		}
		extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return extensions
}

// buildTokenEndpointTLS returns the TLS configuration of the token endpoint, from the ssl.* options of j.
func (s *Settings) buildTokenEndpointTLS(j jaasConfig) *tls.Config {
	values := map[string]string{}
	for _, prefix := range []string{"ssl.", "oauth.ssl."} {
		for name, value := range j.takeOptionsWithPrefix(prefix) {
			values["ssl."+name] = value
		}
	}
	options := New(values, s.logger)
	config := options.buildTLSConfig(&tls.Config{RootCAs: s.loadRootCAs("https.ca.location", "https.ca.pem")})
	if err := options.Validate(nil); err != nil {
		s.AddError(jaasKey, "%v", err)
	}
	return config
}
