package kafkagocompat_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
)

const (
	password = "open-sesame"

	// certificateHost is the only name in the broker's certificate. The broker advertises 127.0.0.1.
	certificateHost = "broker.test"
)

// startSecureBroker returns a broker with a SASL_SSL listener that requires a client certificate, and a client's TLS settings.
func startSecureBroker(t *testing.T) (*realkafka.Node, *tls.Config) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{certificateHost}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = certificateHost
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER})
	store := filepath.Join(t.TempDir(), "broker.pem")
	require.NoError(t, os.WriteFile(store, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), certificatePEM...), 0o600))

	const listener, modules = "listener.name.sasl_ssl.", "org.apache.kafka.common.security."
	cluster, err := realkafka.Start(t.Context(), realkafka.Config{
		Listeners: []string{"SASL_SSL"},
		Properties: []string{
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + store, "ssl.truststore.type=PEM", "ssl.truststore.location=" + store,
			listener + "ssl.client.auth=required", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
			listener + "plain.sasl.jaas.config=" + modules + `plain.PlainLoginModule required user_alice="` + password + `";`,
			listener + "scram-sha-512.sasl.jaas.config=" + modules + "scram.ScramLoginModule required;",
		},
		FormatArgs: []string{"--add-scram", "SCRAM-SHA-512=[name=alice,password=" + password + "]"},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(certificatePEM))
	return cluster.Brokers[0], &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{certificateDER}, PrivateKey: key}}}
}

type fixedResolver string

func (r fixedResolver) LookupHost(context.Context, string) ([]string, error) {
	return []string{string(r)}, nil
}

// metadataRecorder records the broker that each authentication is for, which AWS's mechanism signs.
type metadataRecorder struct {
	sasl.Mechanism
	hosts *kafkatest.Recorder[string]
}

func (m metadataRecorder) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	m.hosts.Add(sasl.MetadataFromContext(ctx).Host)
	return m.Mechanism.Start(ctx)
}

func TestDialer_TLSAndSASLOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t) // skips
	t.Parallel()
	broker, unnamedTLS := startSecureBroker(t)
	address := broker.Listeners["SASL_SSL"]
	namedTLS := unnamedTLS.Clone()
	namedTLS.ServerName = certificateHost
	plainMechanism := plain.Mechanism{Username: "alice", Password: password}
	scramMechanism, err := scram.Mechanism(scram.SHA512, "alice", password)
	require.NoError(t, err)
	dialBroker := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	for name, construct := range map[string]constructor{"kafka-go": newOriginal, "adapter": newAdapter} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture{kafkatest.NewFixture(kafkatest.Connect(t, []string{broker.Addr}), 1), construct}
			f.ProduceSequence(f.Topic, 1, 0)
			fetch := func(groupID string, dialer kafka.Dialer) error {
				r := f.openReader(kafka.ReaderConfig{Brokers: []string{address}, GroupID: groupID, Dialer: &dialer, MaxAttempts: 1})
				_, err := r.FetchMessage(kafkatest.Context(t))
				require.NoError(t, r.Close())
				return err
			}
			var hosts kafkatest.Recorder[string]
			require.NoError(t, fetch(f.Group, kafka.Dialer{TLS: namedTLS, SASLMechanism: scramMechanism}))
			require.NoError(t, fetch("", kafka.Dialer{TLS: namedTLS, SASLMechanism: metadataRecorder{plainMechanism, &hosts}}))
			assert.Equal(t, "127.0.0.1", hosts.All()[0])
			require.NoError(t, fetch("", kafka.Dialer{
				TLS: unnamedTLS, SASLMechanism: plainMechanism, Resolver: fixedResolver(certificateHost), DialFunc: dialBroker,
			}), "the certificate is verified under the resolved name")

			assert.ErrorIs(t, fetch("", kafka.Dialer{TLS: namedTLS, SASLMechanism: plain.Mechanism{Username: "alice", Password: "wrong"}}),
				kafka.SASLAuthenticationFailed)
			assert.ErrorContains(t, fetch("", kafka.Dialer{TLS: unnamedTLS, SASLMechanism: plainMechanism}), "certificate")
			assert.ErrorContains(t, fetch("", kafka.Dialer{
				TLS: unnamedTLS, SASLMechanism: plainMechanism, Resolver: fixedResolver("other.test"), DialFunc: dialBroker,
			}), "certificate")
		})
	}
}
