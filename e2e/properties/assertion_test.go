package properties

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/jwttest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// writeToken responds with an unsecured JWT, which the test broker accepts.
func writeToken(w http.ResponseWriter) {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":"alice","exp":%d}`, time.Now().Add(time.Hour).Unix())
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"access_token":"%s.%s.","expires_in":3600}`, encode([]byte(`{"alg":"none"}`)), encode(claims))
}

func loadCertificate(t *testing.T, certificatePath, keyPath string) *x509.Certificate {
	identity, err := tls.LoadX509KeyPair(certificatePath, keyPath)
	require.NoError(t, err)
	return identity.Leaf
}

// startAssertionEndpoint starts a token endpoint that requires the grant in its path, and an assertion from the issuer "rsa" with the key
// service.key, or from "ecdsa" with the key in broker.pem. It returns the properties up to that path.
func startAssertionEndpoint(t *testing.T) string {
	issuers := map[string]*x509.Certificate{
		"rsa": loadCertificate(t, "service.cert", "service.key"), "ecdsa": loadCertificate(t, "broker.pem", "broker.pem"),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isValidForm := r.Header.Get("Authorization") == "" && r.FormValue("client_secret") == ""
		if r.URL.Path == "/bearer" {
			isValidForm = isValidForm && r.FormValue("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer" && r.Form.Has("assertion")
		} else {
			isValidForm = isValidForm && r.FormValue("grant_type") == "client_credentials" && r.Form.Has("client_assertion") &&
				r.FormValue("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
		}
		for issuer, certificate := range issuers {
			_, claims, err := jwttest.Verify(cmp.Or(r.FormValue("assertion"), r.FormValue("client_assertion")), certificate.PublicKey)
			if isValidForm && err == nil && claims["iss"] == issuer && claims["aud"] == "provider" {
				writeToken(w)
				return
			}
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprint(w, `{"error":"invalid_grant"}`)
	}))
	t.Cleanup(server.Close)
	return "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER" + trustedCA + "sasl.oauthbearer.token.endpoint.url=" + server.URL
}

func TestLoadProperties_OAuthAssertions(t *testing.T) {
	cluster, topic := newTopic(t)
	endpoint := startAssertionEndpoint(t)
	templatePath := filepath.Join(t.TempDir(), "template.json")
	require.NoError(t, os.WriteFile(templatePath, []byte(`{"header": {"kid": "1"}, "payload": {"iss": "ecdsa", "aud": "provider"}}`), 0o600))
	const rsaClaims = "\nsasl.oauthbearer.assertion.claim.iss=rsa\nsasl.oauthbearer.assertion.claim.aud=provider\n"
	assertEachConsumesAndCommits(t, cluster, topic, map[string]string{
		"Java's JWT bearer grant": endpoint + "/bearer" + rsaClaims + `
			sasl.oauthbearer.jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever
			sasl.oauthbearer.assertion.private.key.file=pkcs8-aes.key
			sasl.oauthbearer.assertion.private.key.passphrase=key-secret`,
		"librdkafka's JWT bearer grant": endpoint + "/bearer" + `
			sasl.oauthbearer.method=oidc
			sasl.oauthbearer.grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer
			sasl.oauthbearer.assertion.algorithm=ES256
			sasl.oauthbearer.assertion.jwt.template.file=` + templatePath + `
			sasl.oauthbearer.assertion.private.key.pem=` + formatInlinePEM(t, "broker.pem"),
		"Java's client assertion": endpoint + "/client" + rsaClaims + `
			sasl.oauthbearer.client.credentials.client.id=rsa
			sasl.oauthbearer.client.credentials.client.secret=unused
			sasl.oauthbearer.assertion.private.key.file=service.key`,
	})

	wrongKey := loadConfig(t, endpoint+"/client"+rsaClaims+"sasl.oauthbearer.assertion.private.key.file=broker.pem")
	_, err := newSubscribedConsumer(t, wrongKey, topic).Poll(kafkatest.Context(t))
	require.ErrorIs(t, err, kconsumer.ErrAuthentication)
	require.ErrorContains(t, err, "invalid_grant")
}
