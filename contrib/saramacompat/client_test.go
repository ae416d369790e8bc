package saramacompat_test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestFromClient_UsesItsConfigAndMetricsOnRealKafka(t *testing.T) {
	f := &fixture{kafkatest.NewFixture(kafkatest.ConnectReal(t), 1), adapter, sarama.NewBalanceStrategyRange}
	t.Parallel()
	f.ProduceSequence(f.Topic, 1, 0)
	config := f.newConfig()
	client, err := sarama.NewClient(f.Brokers, config)
	require.NoError(t, err)
	group, err := saramacompat.NewConsumerGroupFromClient(f.Group, client)
	require.NoError(t, err)
	require.Equal(t, []int64{0}, readClaim(t, f, group, nil, sarama.OffsetOldest, 1))
	kafkatest.WaitUntil(t, "a Fetch is counted", func() bool {
		return metrics.GetOrRegisterMeter("consumer-fetch-rate", config.MetricRegistry).Count() > 0
	})
	require.NoError(t, group.Close())
	require.Nil(t, config.MetricRegistry.Get("consumer-fetch-rate"))

	consumer, err := saramacompat.NewConsumerFromClient(client)
	require.NoError(t, err)
	require.Equal(t, []int64{0}, receiveOffsets(t, f.consumePartition(consumer, 0, 0).Messages(), 1))
	require.NoError(t, consumer.Close())
	require.NoError(t, client.Close(), "it was still open")
	_, err = saramacompat.NewConsumerFromClient(client)
	require.Equal(t, sarama.ErrClosedClient, err)
}
