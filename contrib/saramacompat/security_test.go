package saramacompat_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/xdg-go/scram"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
)

const password = "open-sesame"

// scramClient is the SCRAM client that a program for sarama supplies.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, authorizationID string) error {
	client, err := c.hash.NewClient(user, password, authorizationID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

// unsecuredToken provides the unsigned JWT that Kafka's default OAUTHBEARER validator accepts, if it has not expired.
type unsecuredToken struct{ lifetime time.Duration }

func (p unsecuredToken) Token() (*sarama.AccessToken, error) {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":"alice","exp":%d}`, time.Now().Add(p.lifetime).Unix())
	return &sarama.AccessToken{Token: encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + ".", Extensions: map[string]string{"tenant": "a"}}, nil
}

func enableSASL(config *sarama.Config, mechanism sarama.SASLMechanism, isValid bool) {
	settings := &config.Net.SASL
	settings.Enable, settings.Mechanism, settings.User, settings.Password = true, mechanism, "alice", password
	settings.TokenProvider = unsecuredToken{time.Hour}
	if !isValid {
		settings.Password, settings.TokenProvider = "wrong", unsecuredToken{-time.Hour}
	}
	settings.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		if mechanism == sarama.SASLTypeSCRAMSHA256 {
			return &scramClient{hash: scram.SHA256}
		}
		return &scramClient{hash: scram.SHA512}
	}
}

// newIdentity returns a TLS configuration with a self-signed certificate for 127.0.0.1, which it also trusts, and the path of a
// PEM file that has the key and the certificate.
func newIdentity(t *testing.T) (config *tls.Config, path string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	content := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	path = filepath.Join(t.TempDir(), "identity.pem")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	config = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}, RootCAs: x509.NewCertPool()}
	require.True(t, config.RootCAs.AppendCertsFromPEM(content))
	return config, path
}

func startBroker(t *testing.T, config realkafka.Config) (f *kafkatest.Fixture, listeners map[string]string) {
	cluster, err := realkafka.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	f = kafkatest.NewFixture(kafkatest.Connect(t, cluster.Addrs()), 1)
	f.ProduceSequence(f.Topic, 1, 0)
	return f, cluster.Brokers[0].Listeners
}

func newSecureBrokerConfig(identityPath string) realkafka.Config {
	jaas := func(mechanism, module, options string) string {
		return fmt.Sprintf("listener.name.sasl_ssl.%s.sasl.jaas.config=org.apache.kafka.common.security.%s required %s;", mechanism, module, options)
	}
	return realkafka.Config{
		Listeners: []string{"SSL", "SASL_SSL"},
		Properties: []string{
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + identityPath, "ssl.truststore.type=PEM", "ssl.truststore.location=" + identityPath,
			"ssl.client.auth=required", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			jaas("plain", "plain.PlainLoginModule", fmt.Sprintf("user_alice=%q", password)),
			jaas("scram-sha-256", "scram.ScramLoginModule", ""), jaas("scram-sha-512", "scram.ScramLoginModule", ""),
			jaas("oauthbearer", "oauthbearer.OAuthBearerLoginModule", `unsecuredLoginStringClaim_sub="broker"`),
		},
		FormatArgs: []string{
			"--add-scram", "SCRAM-SHA-256=[name=alice,password=" + password + "]", "--add-scram", "SCRAM-SHA-512=[name=alice,password=" + password + "]",
		},
	}
}

// readFirstMessage connects to address, and reads the message that startBroker has produced.
func readFirstMessage(t *testing.T, l library, address, topic string, config *sarama.Config) error {
	config.Metadata.Retry.Max = 0
	consumer, err := l.newConsumer([]string{address}, config)
	if err != nil {
		return err
	}
	child, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	require.NoError(t, err)
	require.Equal(t, []int64{0}, receiveOffsets(t, child.Messages(), 1))
	return errors.Join(child.Close(), consumer.Close())
}

func TestSecurity_SaramaAndAdapterOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t)
	t.Parallel()
	identity, path := newIdentity(t)
	f, listeners := startBroker(t, newSecureBrokerConfig(path))
	for _, l := range []library{original, adapter} {
		read := func(t *testing.T, listener string, tlsConfig *tls.Config, edit func(*sarama.Config)) error {
			config := sarama.NewConfig()
			config.Consumer.MaxWaitTime = 10 * time.Millisecond
			config.Net.TLS.Enable, config.Net.TLS.Config = true, tlsConfig
			edit(config)
			return readFirstMessage(t, l, listeners[listener], f.Topic, config)
		}
		t.Run(l.name+"/TLS", func(t *testing.T) {
			require.NoError(t, read(t, "SSL", identity, func(*sarama.Config) {}))
			for _, invalid := range []*tls.Config{nil, {RootCAs: identity.RootCAs}, {RootCAs: identity.RootCAs, Certificates: identity.Certificates, ServerName: "other"}} {
				require.ErrorIs(t, read(t, "SSL", invalid, func(*sarama.Config) {}), sarama.ErrOutOfBrokers)
			}
		})
		for _, mechanism := range []sarama.SASLMechanism{sarama.SASLTypePlaintext, sarama.SASLTypeSCRAMSHA256, sarama.SASLTypeSCRAMSHA512, sarama.SASLTypeOAuth} {
			t.Run(l.name+"/"+string(mechanism), func(t *testing.T) {
				require.NoError(t, read(t, "SASL_SSL", identity, func(c *sarama.Config) { enableSASL(c, mechanism, true) }))
				err := read(t, "SASL_SSL", identity, func(c *sarama.Config) { enableSASL(c, mechanism, false) })
				require.ErrorIs(t, err, sarama.ErrSASLAuthenticationFailed)
				if mechanism != sarama.SASLTypeOAuth { // Kafka refuses an authorization ID other than the user
					require.ErrorIs(t, read(t, "SASL_SSL", identity, func(c *sarama.Config) {
						enableSASL(c, mechanism, true)
						c.Net.SASL.AuthIdentity, c.Net.SASL.SCRAMAuthzID = "bob", "bob"
					}), sarama.ErrSASLAuthenticationFailed)
				}
			})
		}
	}
}
