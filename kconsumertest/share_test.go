package kconsumertest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kconsumertest"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestShareConsumer_RedeliversUpToTheLimit(t *testing.T) {
	runOnBothClocks(t, func(t *testing.T, cluster *kconsumertest.Cluster) { testRedelivery(t, cluster, group, topic) })
}

func TestShareConsumer_RedeliversUpToTheLimitOnRealKafka(t *testing.T) {
	cluster := kconsumertest.Connect(t, kconsumer.Config{Brokers: kafkatest.ConnectReal(t).Brokers})
	t.Parallel()
	testRedelivery(t, cluster, kafkatest.UniqueName("group"), kafkatest.UniqueName("topic"))
}

func testRedelivery(t *testing.T, cluster *kconsumertest.Cluster, group, topic string) {
	cluster.CreateTopic(topic, 2) // one partition stays empty
	cluster.ProduceTo(topic, 0, kconsumertest.Record("ada", "tea"), kconsumertest.Record("bob", "poison"))
	cluster.SetGroupConfig(group, "share.delivery.count.limit", "2")
	c := cluster.NewShareConsumer(kconsumer.Config{GroupID: group, MaxPollRecords: 1}, topic)

	deliveries := map[string][]int16{}
	for range 3 {
		r := cluster.Take(c, 1)[0]
		deliveries[string(r.Value)] = append(deliveries[string(r.Value)], r.DeliveryCount)
		if string(r.Value) == "poison" {
			require.NoError(t, c.Acknowledge(r, kconsumer.AcknowledgeRelease))
		}
	}
	require.NoError(t, c.CommitSync(t.Context()))
	cluster.WaitAcknowledged(group, topic)
	require.Equal(t, map[string][]int16{"tea": {1}, "poison": {1, 2}}, deliveries)
}

func TestConfigureShare_KeepsTheTestsResetPolicy(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.Produce(topic, kconsumertest.Record("ada", "old"))
		cluster.SetGroupConfig(group, "share.auto.offset.reset", "latest")
		c := cluster.NewShareConsumer(kconsumer.Config{GroupID: group}, topic)
		deadline := time.Now().Add(time.Second)
		require.Empty(t, cluster.PollUntil(c, func() bool { return time.Now().After(deadline) }))
		cluster.Produce(topic, kconsumertest.Record("ada", "new"))
		require.Equal(t, "new", string(cluster.Take(c, 1)[0].Value))
	})
}

func TestListen_RunsShareListener(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.Produce(topic, kconsumertest.Record("ada", "tea"), kconsumertest.Record("bob", "poison"))
		cluster.SetGroupConfig(group, "share.delivery.count.limit", "3")
		var letters kafkatest.Recorder[listener.Failure]
		l := cluster.Listen(listener.Config{
			Consumer: kconsumer.Config{GroupID: group}, Topics: []string{topic}, ShareGroup: true, MaxAttempts: 1,
			DeadLetters: listener.SinkFunc(letters.Handle),
		}, listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
			if string(r.Value) == "poison" {
				return errors.New("declined")
			}
			return nil
		}))
		cluster.WaitAcknowledged(group, topic)
		require.NoError(t, l.Stop())
		require.Equal(t, listener.Totals{Finished: 2, Failures: 2, DeadLetters: 1, Released: 1}, l.Stats().Totals)
		require.Equal(t, "poison", string(letters.All()[0].Record.Value))
	})
}
