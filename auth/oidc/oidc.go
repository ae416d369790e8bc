// Package oidc implements OAUTHBEARER with tokens from an identity provider's client credentials grant (KIP-768) or JWT
// bearer grant (KIP-1139). Importing it also registers it with [auth.ByName].
package oidc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

func init() { auth.RegisterOIDC(New) }

// Config is the token endpoint and the client credentials.
type Config = auth.OIDC

// New returns the mechanism, and performs no I/O. Several consumers may share it.
//
// All connections share one token. It is refreshed at 70% of its expires_in, which defaults to one minute, or when a broker
// rejects it. While the provider is unavailable, the cached token is used until it expires. An error from the token endpoint
// is reduced to its HTTP status and standard error code, because the response may contain a secret.
func New(config Config) (sasl.Mechanism, error) {
	config.TokenURL = addLoopbackScheme(config.TokenURL)
	if err := validateConfig(config); err != nil {
		return nil, err
	}
	return newMechanism(newFetchFunc(config), maps.Clone(config.Extensions)), nil
}

// addLoopbackScheme prefixes http:// to a tokenURL such as localhost:14293. Any other host requires an explicit scheme,
// because http sends the client secret in plaintext.
func addLoopbackScheme(tokenURL string) string {
	withScheme := "http://" + tokenURL
	endpoint, err := url.Parse(withScheme)
	if err == nil && (strings.EqualFold(endpoint.Hostname(), "localhost") || net.ParseIP(endpoint.Hostname()).IsLoopback()) {
		return withScheme
	}
	return tokenURL
}

func validateConfig(config Config) error {
	switch endpoint, err := url.Parse(config.TokenURL); { // errors omit the URL, which may contain a secret
	case err != nil, endpoint.Scheme != "https" && endpoint.Scheme != "http", endpoint.Host == "":
		return errors.New("OIDC: TokenURL must be an https or http URL")
	case endpoint.User != nil:
		return errors.New("OIDC: TokenURL contains credentials: set ClientID and ClientSecret instead")
	case config.ClientAssertion != nil && config.ClientSecret != "":
		return errors.New("OIDC: both ClientSecret and ClientAssertion are set")
	case config.ClientSecret == "" && (config.ClientAssertion != nil || config.Assertion != nil):
		return nil
	case config.ClientID == "":
		return errors.New("OIDC: ClientID is empty")
	case config.ClientSecret == "" && (config.TLS == nil || len(config.TLS.Certificates) == 0 && config.TLS.GetClientCertificate == nil):
		return errors.New("OIDC: ClientSecret is empty, and there is no assertion or TLS client certificate")
	}
	return nil
}

func newFetchFunc(config Config) fetchFunc {
	grant := clientcredentials.Config{
		TokenURL: config.TokenURL, ClientID: config.ClientID, ClientSecret: string(config.ClientSecret),
		Scopes: slices.Clone(config.Scopes), EndpointParams: url.Values{},
		AuthStyle: oauth2.AuthStyleInHeader, // auto-detection would report an outage as a rejection
	}
	if config.SecretInBody || config.ClientSecret == "" { // with mutual TLS, RFC 8705 requires client_id in the body
		grant.AuthStyle = oauth2.AuthStyleInParams
	}
	for key, value := range config.Params {
		grant.EndpointParams.Set(key, value)
	}
	client := &http.Client{
		Transport: compatibilityTransport{
			// Requests are rare, and nothing would close an idle connection.
			Transport: &http.Transport{
				Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS.Clone(), DisableKeepAlives: true,
			},
			disableURLEncoding: config.DisableURLEncoding,
		},
		// A redirect could send the secret to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return func(ctx context.Context) (*oauth2.Token, error) {
		defer client.CloseIdleConnections() // also aborts a TLS handshake that cancellation of ctx does not
		request := grant
		request.EndpointParams = maps.Clone(grant.EndpointParams)
		if err := addAssertions(ctx, config, request.EndpointParams); err != nil {
			return nil, err
		}
		token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
		if err != nil {
			return nil, sanitizeError(err)
		}
		return token, nil
	}
}

// addAssertions sets the form fields of RFC 7523, sections 2.1 and 2.2, for the assertions that config has.
func addAssertions(ctx context.Context, config Config, form url.Values) error {
	for _, field := range []struct {
		source                  auth.Source[auth.Secret]
		name, typeName, typeURN string
	}{
		{config.Assertion, "assertion", "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"},
		{config.ClientAssertion, "client_assertion", "client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
	} {
		if field.source == nil {
			continue
		}
		assertion, err := field.source(ctx)
		if err != nil {
			return fmt.Errorf("getting the token request's %s: %w", field.name, err)
		}
		if assertion == "" {
			return fmt.Errorf("the token request's %s is empty", field.name)
		}
		form.Set(field.name, string(assertion))
		form.Set(field.typeName, field.typeURN)
	}
	return nil
}

// rejectionCodes are the error codes of RFC 6749, section 5.2.
var rejectionCodes = []string{
	"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope",
}

// sanitizeError omits the URL and the response body from err, because either may contain a secret.
func sanitizeError(err error) error {
	retrieveError, hasResponse := errors.AsType[*oauth2.RetrieveError](err)
	if !hasResponse {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return fmt.Errorf("token request failed: %w", err)
	}
	status := retrieveError.Response.StatusCode
	message := fmt.Sprintf("the token endpoint returned %d %s", status, http.StatusText(status))
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
	case slices.Contains(rejectionCodes, retrieveError.ErrorCode):
		return fmt.Errorf("%w: %s (%s)", kafka.ErrAuthentication, message, retrieveError.ErrorCode)
	case status == http.StatusUnauthorized:
		return fmt.Errorf("%w: %s", kafka.ErrAuthentication, message)
	}
	return errors.New(message)
}
