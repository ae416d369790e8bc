package oidc_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/auth/oidc"
)

// The client authenticates to the token endpoint with a private key instead of a secret.
func ExampleNew_clientAssertion() {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // load the key that is registered with the provider instead
	assertion, err := auth.SignedAssertion(auth.JWT{Key: key, Issuer: "billing", Subject: "billing", Audience: "https://id.example"})
	if err != nil {
		log.Fatal(err)
	}
	mechanism, err := oidc.New(oidc.Config{TokenURL: "https://id.example/token", ClientID: "billing", ClientAssertion: assertion})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(mechanism.Name())
	// Output: OAUTHBEARER
}

func TestTokenRequest_HasAssertions(t *testing.T) {
	const bearer, clientType = "urn:ietf:params:oauth:grant-type:jwt-bearer", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
	grant, client := auth.Fixed[auth.Secret]("grant"), auth.Fixed[auth.Secret]("client")
	for _, c := range []struct {
		config       oidc.Config
		expectedForm string
		expectedUser string // of HTTP Basic authentication
	}{
		{oidc.Config{Assertion: grant, Scopes: []string{"read"}}, "grant_type=" + bearer + "&assertion=grant&scope=read", ""},
		{oidc.Config{Assertion: grant, ClientID: "billing", ClientSecret: secret}, "grant_type=" + bearer + "&assertion=grant", "billing"},
		{oidc.Config{ClientAssertion: client}, "grant_type=client_credentials&client_assertion=client&client_assertion_type=" + clientType, ""},
		{
			oidc.Config{Assertion: grant, ClientAssertion: client, ClientID: "billing"},
			"grant_type=" + bearer + "&assertion=grant&client_id=billing&client_assertion=client&client_assertion_type=" + clientType, "",
		},
	} {
		expectedForm, err := url.ParseQuery(c.expectedForm)
		require.NoError(t, err)
		endpoint := startTLSServer(t, func(r *http.Request) (int, string) {
			assert.NoError(t, r.ParseForm())
			assert.Equal(t, expectedForm, r.PostForm)
			user, _, _ := r.BasicAuth()
			assert.Equal(t, c.expectedUser, user)
			return http.StatusOK, `{"access_token": "the-token"}`
		})
		c.config.TokenURL, c.config.TLS = endpoint.TokenURL, endpoint.TLS
		require.NoError(t, authenticate(t, c.config))
	}
}

func TestTokenRequest_IsNotSentWithoutItsAssertion(t *testing.T) {
	config := startTLSServer(t, func(*http.Request) (int, string) {
		t.Error("a token request was sent")
		return http.StatusBadRequest, ""
	})
	errSource := errors.New("the signing service is unavailable")
	config.Assertion = func(context.Context) (auth.Secret, error) { return "", errSource }
	require.ErrorIs(t, authenticate(t, config), errSource)
	config.Assertion = auth.Fixed[auth.Secret]("")
	require.ErrorContains(t, authenticate(t, config), "assertion is empty")

	config.ClientAssertion = config.Assertion
	_, err := oidc.New(config)
	require.ErrorContains(t, err, "both ClientSecret and ClientAssertion")
}
