package offsets

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// startBroker starts a broker with "key=value" properties. Like the other real-broker tests, it needs KAFKA_BROKERS.
func startBroker(t *testing.T, properties ...string) *kafkatest.Cluster {
	if os.Getenv("KAFKA_BROKERS") == "" {
		t.Skip("needs real Kafka: go run ./tools/withkafka go test ./e2e/...")
	}
	broker, err := realkafka.Start(t.Context(), realkafka.Config{Properties: properties})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Stop()) })
	return kafkatest.Connect(t, broker.Addrs())
}

// subscribe returns a member of config.GroupID whose session does not expire during the test.
func subscribe(t *testing.T, cluster *kafkatest.Cluster, config kconsumer.Config, topics ...string) *kconsumer.Consumer {
	if config.GroupProtocol == kconsumer.ProtocolConsumer {
		cluster.SetSessionTimeout(config.GroupID, kafkatest.Timeout)
	}
	config.HeartbeatInterval = 100 * time.Millisecond
	consumer := cluster.NewConsumer(config)
	require.NoError(t, consumer.Subscribe(topics...))
	return consumer
}

// pollUntil polls until condition is true. No record or error may arrive meanwhile.
func pollUntil(t *testing.T, consumer *kconsumer.Consumer, description string, condition func() bool) {
	t.Helper()
	kafkatest.WaitUntil(t, description, func() bool {
		_, err := kafkatest.PollFor(t, consumer, 20*time.Millisecond)
		require.Equal(t, context.DeadlineExceeded, err)
		return condition()
	})
}

// pollInBackground polls until the consumer is closed.
func pollInBackground(t *testing.T, consumer *kconsumer.Consumer) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for err := error(nil); !errors.Is(err, kconsumer.ErrClosed); {
			_, err = consumer.Poll(context.Background())
		}
	}()
	t.Cleanup(func() {
		assert.NoError(t, consumer.Close())
		<-stopped
	})
}

// commitOffset commits offset as an admin tool does.
func commitOffset(t *testing.T, cluster *kafkatest.Cluster, group string, offset kconsumer.Offset) {
	admin := cluster.NewConsumer(kconsumer.Config{GroupID: group})
	require.NoError(t, admin.CommitOffsets(kafkatest.Context(t), offset))
	require.NoError(t, admin.Close())
}

// forEachProtocol runs test with the config of a new group, for each group protocol.
func forEachProtocol(t *testing.T, test func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config)) {
	kafkatest.Matrix{Real: true, Protocols: kafkatest.GroupProtocols()}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		test(t, f, f.Protocol.Apply(kconsumer.Config{GroupID: f.Group}))
	})
}
