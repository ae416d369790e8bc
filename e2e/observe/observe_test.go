package observe_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// pollInBackground polls until the consumer is closed.
func pollInBackground(t *testing.T, c *kconsumer.Consumer) {
	var loop sync.WaitGroup
	loop.Go(func() {
		for {
			if _, err := c.Poll(context.Background()); err != nil {
				assert.ErrorIs(t, err, kconsumer.ErrClosed)
				return
			}
		}
	})
	t.Cleanup(func() {
		_ = c.Close() // a test that checks the result has already called Close
		loop.Wait()
	})
}

func TestStats_HealthyMemberMatchesBrokerAndLogsNothing(t *testing.T) {
	kafkatest.Matrix{Real: true, Protocols: kafkatest.GroupProtocols(), PartitionCount: 2}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		cluster, topic, group := f.Cluster, f.Topic, f.Group
		cluster.ProduceSequence(topic, 100, 0, 1)
		cluster.Committed(group, topic) // makes a new cluster create __consumer_offsets, which would log a warning
		var log kafkatest.LogRecorder
		c := f.NewConsumer(kconsumer.Config{GroupID: group, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, c.Subscribe(topic))
		require.ErrorIs(t, c.Health(), kconsumer.ErrStarting)
		pollInBackground(t, c)
		kafkatest.WaitUntil(t, "the consumer has caught up", func() bool { return c.Stats().CaughtUp && c.Stats().Records == 200 })
		require.NoError(t, c.CommitSync(kafkatest.Context(t)))
		require.NoError(t, c.Health())

		stats := c.Stats()
		require.Equal(t, kconsumer.MemberStable, stats.Group.State)
		require.Positive(t, stats.Group.Rebalances)
		require.Len(t, stats.Partitions, 2)
		for i, p := range stats.Partitions {
			require.Equal(t, kconsumer.PartitionStats{
				Topic: topic, Partition: int32(i), Position: 100, Done: 100, Committed: 100, End: 100, CaughtUp: true, Records: 100,
			}, p)
		}
		require.Equal(t, map[int32]int64{0: 100, 1: 100}, cluster.Committed(group, topic))
		logDirs, err := cluster.Admin.DescribeAllLogDirs(kafkatest.Context(t), kadm.TopicsSet{topic: {0: {}, 1: {}}})
		require.NoError(t, err)
		var stored [2]int64
		logDirs.Each(func(dir kadm.DescribedLogDir) {
			dir.Topics.Each(func(replica kadm.DescribedLogDirPartition) { stored[replica.Partition] = replica.Size })
		})
		require.Equal(t, stored[0]+stored[1], stats.FetchedBytes)

		require.NoError(t, c.Close())
		require.Empty(t, log.String())
		require.Zero(t, c.Stats().Errors)
		require.Zero(t, c.Stats().Network.Connections)
	})
}

func TestHealth_ReportsMissingTopicUntilCreated(t *testing.T) {
	t.Parallel()
	cluster, topic := kafkatest.ConnectReal(t), kafkatest.UniqueName("topic")
	c := cluster.NewConsumer(kconsumer.Config{DisableAutoCreateTopics: true})
	require.NoError(t, c.AssignTopics(topic))
	pollInBackground(t, c)
	kafkatest.WaitUntil(t, "Health returns ErrUnknownTopic", func() bool { return errors.Is(c.Health(), kconsumer.ErrUnknownTopic) })
	require.ErrorContains(t, c.Health(), topic)
	cluster.CreateTopic(topic, 1)
	kafkatest.WaitUntil(t, "Health returns nil", func() bool { return c.Health() == nil })
}

func TestStats_ReportsQuotaThrottling(t *testing.T) {
	t.Parallel()
	cluster, clientID := kafkatest.ConnectReal(t), kafkatest.UniqueName("throttled")
	topic := cluster.NewTopic(1)
	for range 10 {
		cluster.Produce(&kgo.Record{Topic: topic, Value: make([]byte, 50_000)})
	}
	cluster.SetConsumerByteRate(clientID, 10_000)

	var first atomic.Pointer[kconsumer.ThrottleInfo]
	c := cluster.NewConsumer(kconsumer.Config{
		ClientID: clientID, AutoOffsetReset: kconsumer.ResetEarliest,
		Trace: kconsumer.Trace{Throttled: func(info kconsumer.ThrottleInfo) { first.CompareAndSwap(nil, &info) }},
	})
	partition := kconsumer.TopicPartition{Topic: topic}
	require.NoError(t, c.Assign(partition))
	pollInBackground(t, c)
	kafkatest.WaitUntil(t, "the consumer is throttled", func() bool {
		if c.Stats().CaughtUp { // the broker had not yet applied the quota
			require.NoError(t, c.Seek(partition, 0))
		}
		return first.Load() != nil
	})
	require.Equal(t, "Fetch", first.Load().API)
	require.GreaterOrEqual(t, first.Load().Delay, time.Millisecond)
	require.GreaterOrEqual(t, c.Stats().Network.Throttled, first.Load().Delay)
}

func TestInterceptors_FilterAndLogDecodedRecords(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.ConnectReal(t)
	topic, group := cluster.NewTopic(1, "compression.type=lz4"), kafkatest.UniqueName("group")
	for _, region := range []string{"us", "eu", "us"} {
		headers := []kgo.RecordHeader{{Key: "region", Value: []byte(region)}}
		cluster.Produce(&kgo.Record{Topic: topic, Value: []byte(region + "\x1b[2J"), Headers: headers})
	}
	var log kafkatest.LogRecorder
	var batches atomic.Int64
	c := cluster.NewConsumer(kconsumer.Config{
		GroupID: group, AutoOffsetReset: kconsumer.ResetEarliest,
		Interceptors: []interceptors.Interceptor{
			interceptors.KeepHeader("region", "eu"), interceptors.Log(slog.New(slog.NewTextHandler(&log, nil)), interceptors.LogOptions{Values: true}),
		},
		Trace: kconsumer.Trace{BatchesDecoded: func(info kconsumer.BatchInfo) {
			assert.Equal(t, "lz4", info.Codec)
			batches.Add(int64(info.Batches))
		}},
	})
	require.NoError(t, c.AssignTopics(topic))
	pollInBackground(t, c)
	require.NoError(t, c.WaitCaughtUp(kafkatest.Context(t)))
	require.NoError(t, c.Close())

	require.EqualValues(t, 3, batches.Load())
	require.Equal(t, map[int32]int64{0: 3}, cluster.Committed(group, topic))
	require.Equal(t, 1, strings.Count(log.String(), "msg=record"))
	require.Contains(t, log.String(), `value=eu\x1b[2J`)
	require.Contains(t, log.String(), "msg=committed topic="+topic+" partition=0 offset=3")
}
