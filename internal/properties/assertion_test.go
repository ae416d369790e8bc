package properties_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/jwttest"
	"github.com/kafkaconsumer/kafka-consumer/internal/properties"
)

const (
	assertionPrefix   = "sasl.oauthbearer.assertion."
	keyStoreDirectory = "../keystore/testdata/"
)

func newOAuthValues(values map[string]string) map[string]string {
	all := map[string]string{"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": "https://id.example"}
	maps.Copy(all, values)
	return all
}

func writeFile(t *testing.T, path, content string) string {
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestBuildSecurity_AssertionFileIsRereadAndReplacesTheSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "assertion")
	for _, values := range []map[string]string{
		{assertionPrefix + "file": path, assertionPrefix + "claim.iss": "unused", "sasl.oauthbearer.client.secret": "unused"},
		{"sasl.jaas.config": `OAuthBearerLoginModule required oauth.client.assertion.location='` + filepath.ToSlash(path) + `';`},
	} {
		provider := captureConfig(t, auth.RegisterOIDC, newOAuthValues(values))
		require.Empty(t, provider.ClientSecret)
		require.Nil(t, provider.Assertion)
		for _, expected := range []string{"first", "second"} {
			writeFile(t, path, expected+"\n")
			actual, err := provider.ClientAssertion(t.Context())
			require.NoError(t, err)
			require.Equal(t, expected, string(actual))
		}
	}
}

func TestBuildSecurity_AssertionUsesRotatedKeyAndTemplate(t *testing.T) {
	directory := t.TempDir()
	keyPath, templatePath := filepath.Join(directory, "key"), filepath.Join(directory, "template")
	var provider auth.OIDC
	for _, files := range [][2]string{{"service.cert", "service.key"}, {"broker.pem", "broker.pem"}} {
		identity, err := tls.LoadX509KeyPair(keyStoreDirectory+files[0], keyStoreDirectory+files[1])
		require.NoError(t, err)
		content, err := os.ReadFile(keyStoreDirectory + files[1])
		require.NoError(t, err)
		block, _ := pem.Decode(content)
		writeFile(t, keyPath, base64.StdEncoding.EncodeToString(block.Bytes)) // Java accepts a key with no PEM markers
		writeFile(t, templatePath, `{"header": {"kid": "`+files[1]+`"}, "payload": {"aud": ["a", "b"]}}`)
		if provider.Assertion == nil {
			provider = captureConfig(t, auth.RegisterOIDC, newOAuthValues(map[string]string{
				"sasl.oauthbearer.jwt.retriever.class": "org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever",
				assertionPrefix + "private.key.file":   keyPath, assertionPrefix + "template.file": templatePath,
				assertionPrefix + "claim.iss": "billing", assertionPrefix + "claim.sub": "alice", assertionPrefix + "claim.aud": "overridden",
				assertionPrefix + "claim.exp.seconds": "10", assertionPrefix + "claim.nbf.seconds": "3", assertionPrefix + "claim.jti.include": "false",
			}))
		}

		assertion, err := provider.Assertion(t.Context())
		require.NoError(t, err)
		header, claims, err := jwttest.Verify(string(assertion), identity.Leaf.PublicKey)
		require.NoError(t, err)
		require.Equal(t, files[1], header["kid"])
		issuedAt := claims["iat"].(float64)
		require.Equal(t, map[string]any{
			"iss": "billing", "sub": "alice", "aud": []any{"a", "b"}, "iat": issuedAt, "exp": issuedAt + 10, "nbf": issuedAt - 3,
		}, claims)
	}
}

func TestBuildSecurity_InvalidAssertionSettings(t *testing.T) {
	template := writeFile(t, filepath.Join(t.TempDir(), "template"), `{"sesame": 1}`)
	for expected, overrides := range map[string]map[string]string{
		"private.key.file: the key is missing":    {"private.key.file": ""},
		`from "absent.key"`:                       {"private.key.file": "absent.key"},
		"has no private key":                      {"private.key.file": keyStoreDirectory + "ca.pem"},
		"is not PEM":                              {"private.key.file": keyStoreDirectory + "user.p12"},
		"password is wrong":                       {"private.key.file": keyStoreDirectory + "pkcs8-aes.key", "private.key.passphrase": "sesame"},
		"cannot be combined":                      {"private.key.pem": "sesame"},
		"the key is for RS256":                    {"algorithm": "ES256"},
		"not one of RS256, ES256":                 {"algorithm": "HS256"},
		"no issuer":                               {"claim.iss": ""},
		`exp.seconds: "0" is not an integer >= 1`: {"claim.exp.seconds": "0"},
		`the objects "header" and "payload"`:      {"template.file": template},
	} {
		values := newOAuthValues(map[string]string{assertionPrefix + "claim.iss": "billing", assertionPrefix + "private.key.file": keyStoreDirectory + "service.key"})
		for key, value := range overrides {
			values[assertionPrefix+key] = value
		}
		settings := properties.New(values, slog.New(slog.DiscardHandler))
		settings.BuildSecurity(properties.Security{})
		err := settings.Validate(nil)
		require.ErrorContains(t, err, expected)
		require.NotContains(t, err.Error(), "sesame")
	}
}
