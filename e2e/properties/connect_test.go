package properties

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	_ "github.com/kafkaconsumer/kafka-consumer/auth/oidc"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func readClientFile(t *testing.T, name string) string {
	return readFile(t, filepath.Join(clientFileDirectory, name+".properties"))
}

// formatInlinePEM returns the PEM file at path as a property value with line continuations.
func formatInlinePEM(t *testing.T, path string) string {
	return strings.ReplaceAll(strings.TrimSpace(readFile(t, path)), "\n", " \\\n  ") + "\n"
}

// loadConfig loads text as a properties file, and overrides bootstrap.servers with the test broker's address.
func loadConfig(t *testing.T, text string) kconsumer.Config {
	path := filepath.Join(t.TempDir(), "client.properties")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	values, err := kconsumer.ReadProperties(path)
	require.NoError(t, err)
	values.Set("bootstrap.servers", listeners[strings.ToUpper(values["security.protocol"])])
	values.Set("group.id", kafkatest.UniqueName("group"))
	values.Set("auto.offset.reset", "earliest")
	config := kconsumer.Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	require.NoError(t, values.ApplyTo(&config))
	return config
}

// newTopic returns a topic with one record.
func newTopic(t *testing.T) (*kafkatest.Cluster, string) {
	cluster := kafkatest.ConnectReal(t)
	t.Parallel()
	topic := cluster.NewTopic(1)
	cluster.ProduceSequence(topic, 1, 0)
	return cluster, topic
}

func newSubscribedConsumer(t *testing.T, config kconsumer.Config, topic string) *kconsumer.Consumer {
	c, err := kconsumer.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.Subscribe(topic))
	return c
}

func assertEachConsumesAndCommits(t *testing.T, cluster *kafkatest.Cluster, topic string, files map[string]string) {
	for name, text := range files {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := loadConfig(t, text)
			c := newSubscribedConsumer(t, config, topic)
			kafkatest.PollRecords(t, c, 1)
			require.NoError(t, c.CommitSync(kafkatest.Context(t)))
			assert.Equal(t, map[int32]int64{0: 1}, cluster.Committed(config.GroupID, topic))
		})
	}
}

const trustedCA = "\nssl.ca.location=ca.pem\n" // replaces the public CA of a hosted service

func TestLoadProperties_ConsumesAndCommits(t *testing.T) {
	cluster, topic := newTopic(t)
	assertEachConsumesAndCommits(t, cluster, topic, map[string]string{
		"PLAIN by JAAS":             readClientFile(t, "confluent-java") + trustedCA,
		"PLAIN saved on Windows":    "\ufeff" + strings.ReplaceAll(readClientFile(t, "confluent-librdkafka")+trustedCA, "\n", "\r\n"),
		"SCRAM and JKS":             readClientFile(t, "msk-scram"),
		"SCRAM with no host check":  readClientFile(t, "strimzi-scram"),
		"PKCS12 from Aiven":         readClientFile(t, "aiven-java"),
		"PKCS12 from Strimzi":       readClientFile(t, "strimzi-tls"),
		"PEM files":                 readClientFile(t, "aiven-kcat"),
		"an encrypted PEM file":     readClientFile(t, "aiven-kcat") + "ssl.key.location=pkcs8-aes.key\nssl.key.password=key-secret",
		"a JKS key store":           readClientFile(t, "aiven-java") + "ssl.keystore.location=keystore-java8.jks\nssl.key.password=key-secret",
		"TLS 1.2 with chosen suite": readClientFile(t, "aiven-kcat") + "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
		"inline PEM": "security.protocol=SSL\nssl.keystore.type=PEM\nssl.key.password=key-secret\n" +
			"ssl.keystore.key=" + formatInlinePEM(t, "pkcs8-java.key") + "ssl.keystore.certificate.chain=" + formatInlinePEM(t, "service.cert") +
			"ssl.truststore.certificates=" + formatInlinePEM(t, "ca.pem"),
	})
}

func TestLoadProperties_OIDC(t *testing.T) {
	cluster, topic := newTopic(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, secret, _ := r.BasicAuth()
		assert.Equal(t, []string{"alice", "sesame", "read"}, []string{id, secret, r.FormValue("scope")})
		writeToken(w)
	}))
	identity, err := tls.LoadX509KeyPair("broker.pem", "broker.pem")
	require.NoError(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{identity}}
	server.StartTLS()
	t.Cleanup(server.Close)

	const common = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER" + trustedCA
	const jaas = "\nsasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
	endpoint := common + "sasl.oauthbearer.token.endpoint.url=" + server.URL
	assertEachConsumesAndCommits(t, cluster, topic, map[string]string{
		"Java": endpoint + jaas + `clientId='alice' clientSecret='sesame' scope='read' extension_logicalCluster='lkc-1' \
				ssl.truststore.location="ca.p12" ssl.truststore.password="store-secret";
			sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler`,
		"librdkafka": endpoint + `
			sasl.oauthbearer.method=oidc
			sasl.oauthbearer.client.id=alice
			sasl.oauthbearer.client.secret=sesame
			sasl.oauthbearer.scope=read
			sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-1
			https.ca.location=ca.pem`,
		"Strimzi": common + jaas + `oauth.token.endpoint.uri="` + server.URL + `" oauth.client.id="alice" \
				oauth.client.secret="sesame" oauth.scope="read" oauth.ssl.truststore.location="ca.pem" oauth.ssl.truststore.type="PEM";
			sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler`,
	})
}

func TestLoadProperties_DelegationToken(t *testing.T) {
	cluster, topic := newTopic(t)
	owner := loadConfig(t, readClientFile(t, "msk-scram"))
	admin, err := kgo.NewClient(kgo.SeedBrokers(owner.Brokers...), kgo.DialTLSConfig(owner.TLS), kgo.SASL(owner.SASL))
	require.NoError(t, err)
	defer admin.Close()
	token, err := kadm.NewClient(admin).CreateDelegationToken(kafkatest.Context(t), kadm.CreateDelegationToken{})
	require.NoError(t, err)
	text := readClientFile(t, "msk-scram") + fmt.Sprintf("sasl.jaas.config=ScramLoginModule required username=%q password=%q tokenauth=true;",
		token.TokenID, base64.StdEncoding.EncodeToString(token.HMAC))
	kafkatest.WaitUntil(t, "the broker accepts the delegation token", func() bool {
		c := newSubscribedConsumer(t, loadConfig(t, text), topic)
		_, err := c.PartitionsFor(kafkatest.Context(t), topic)
		return cmp.Or(err, c.Close()) == nil
	})
	assertEachConsumesAndCommits(t, cluster, topic, map[string]string{"SCRAM": text})
}

func TestLoadProperties_WrongCAOrPasswordFailsAuthentication(t *testing.T) {
	_, topic := newTopic(t)
	for expectedError, text := range map[string]string{
		"unknown authority":            readClientFile(t, "strimzi-scram") + "ssl.truststore.location=other-ca.pem",
		"Invalid username or password": readClientFile(t, "confluent-java") + trustedCA + "sasl.password=not-sesame",
	} {
		_, err := newSubscribedConsumer(t, loadConfig(t, text), topic).Poll(kafkatest.Context(t))
		require.ErrorIs(t, err, kconsumer.ErrAuthentication)
		assert.ErrorContains(t, err, expectedError)
		assert.NotContains(t, err.Error(), "sesame")
	}
}

func TestLoadProperties_NonASCIIAndBackslashValuesAuthenticate(t *testing.T) {
	cluster, topic := newTopic(t)
	assertEachConsumesAndCommits(t, cluster, topic, map[string]string{
		"PLAIN": "# Z\xfcrich\n" + readClientFile(t, "confluent-librdkafka") + trustedCA + "sasl.username=bob\nsasl.password=" + nonASCIIPassword,
		"JKS": readClientFile(t, "aiven-java") +
			"ssl.keystore.location=keystore-latin1.jks\nssl.keystore.password=störe-secret\nssl.key.password=käy-secret",
	})
}
