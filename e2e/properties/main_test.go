package properties

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
)

const (
	// The tests run in the key store directory, because the client files use relative paths.
	keyStoreDirectory   = "../../internal/keystore/testdata"
	clientFileDirectory = "../../../kconsumer/testdata/clients"

	password         = "open/sesame+42="
	nonASCIIPassword = `päss\tword`
)

var (
	broker    *realkafka.Node
	listeners map[string]string // listener addresses by security protocol
)

func TestMain(m *testing.M) {
	if os.Getenv("KAFKA_BROKERS") == "" {
		m.Run() // every test skips
	} else if err := runWithBroker(m); err != nil {
		log.Fatal(err)
	}
}

func runWithBroker(m *testing.M) (err error) {
	dir, err := filepath.Abs(keyStoreDirectory)
	if err != nil {
		return err
	}
	config := newBrokerConfig(dir)
	config.PluginDirectory, err = os.MkdirTemp("", "kafka-plugin-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(config.PluginDirectory)) }()
	if err := compileTelemetryPlugin(context.Background(), config.PluginDirectory); err != nil {
		return err
	}
	cluster, err := realkafka.Start(context.Background(), config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	broker, listeners = cluster.Brokers[0], cluster.Brokers[0].Listeners
	if err := errors.Join(os.Setenv("KAFKA_BROKERS", cluster.Brokers[0].Addr), os.Chdir(dir)); err != nil {
		return err
	}
	flag.Parse()
	if err := flag.Set("test.parallel", "16"); err != nil { // the tests mostly wait for the broker
		return err
	}
	m.Run()
	return nil
}

func newBrokerConfig(dir string) realkafka.Config {
	const jaas = "listener.name.sasl_ssl.%s.sasl.jaas.config=org.apache.kafka.common.security.%sLoginModule required %s;"
	return realkafka.Config{
		Listeners: []string{"SSL", "SASL_SSL"},
		Properties: []string{
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + filepath.Join(dir, "broker.pem"),
			"ssl.truststore.type=PEM", "ssl.truststore.location=" + filepath.Join(dir, "ca.pem"),
			"ssl.client.auth=required", // on the SSL listener only
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER",
			fmt.Sprintf(jaas, "plain", "plain.Plain", `user_alice="`+password+`" user_bob="p\u00e4ss\\\\tword"`), // escaped twice
			fmt.Sprintf(jaas, "scram-sha-512", "scram.Scram", ""),
			fmt.Sprintf(jaas, "oauthbearer", "oauthbearer.OAuthBearer", `unsecuredLoginStringClaim_sub="broker"`),
			"delegation.token.secret.key=for-tests",
			"metric.reporters=TelemetryPrinter",
		},
		FormatArgs: []string{"--add-scram", `SCRAM-SHA-512=[name=alice,password="` + password + `"]`},
	}
}
