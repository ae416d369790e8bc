package listener_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestFinishedSet_MaximumSizeFitsBrokerLimit(t *testing.T) {
	const records, limit = 16_000, 4096
	t.Parallel()
	f := newFixture(t, 1)
	produceKeyed(f, records, 0)
	config := listener.Config{Order: listener.Unordered, MaxQueuedRecords: records, OnError: func(error) {}}
	var done recorder
	first := startListener(f, config, recordExcept(&done, func(r kconsumer.Record) bool { return r.Offset%2 == 0 }))
	waitUntil(f, "the finished set is full", func() bool {
		stats := first.Stats()
		return stats.Finished+int64(stats.Queued) == records && len(fetchCommitMetadata(f)) > limit*8/10
	})
	first.stop()
	assert.Less(t, done.Len(), records/2, "the finished set did not reach its capacity")
	t.Logf("%d bytes of metadata", len(fetchCommitMetadata(f)))

	second := startListener(f, config, done.Handle)
	waitForCommits(f, map[int32]int64{0: records})
	second.stop()
	assert.Equal(t, kafkatest.OffsetRange(0, records), sortedOffsets(&done)[0])

	tooLong := kconsumer.Offset{Topic: f.Topic, Offset: records, Metadata: strings.Repeat("x", limit+1)}
	err := f.Cluster.NewConsumer(kconsumer.Config{GroupID: f.Group}).CommitOffsets(kafkatest.Context(t), tooLong)
	assert.ErrorIs(t, err, kerr.OffsetMetadataTooLarge, "the broker accepted metadata above the limit")
}

// During each takeover both clients are members, each with its default assignors.
func TestListener_ExchangesPartitionsWithFranzGo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	produceKeyed(f, 10, 0, 1)
	config := listener.Config{Order: listener.ByKey}
	var before, after recorder
	first := startListener(f, config, recordExcept(&before, hasOffset(4)))
	waitForRecordCount(f, &before, 18)

	var read recorder
	peer := f.NewProducer(
		kgo.ConsumerGroup(f.Group), kgo.ConsumeTopics(f.Topic), kgo.AutoCommitMarks(),
		kgo.HeartbeatInterval(shortInterval), kgo.FetchMaxWait(shortInterval),
	)
	stopPolling := runInBackground(f, func(ctx context.Context) {
		for ctx.Err() == nil {
			for r := range peer.PollFetches(ctx).RecordsAll() {
				peer.MarkCommitRecords(r)
				assert.NoError(t, read.Handle(ctx, kconsumer.Record{Partition: r.Partition, Offset: r.Offset}))
			}
		}
	})
	waitForRecordCount(f, &read, 6)
	first.stop()
	waitForRecordCount(f, &read, 12)
	assert.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(4, 10), 1: kafkatest.OffsetRange(4, 10)},
		sortedOffsets(&read), "franz-go ignores the finished set")
	require.NoError(t, peer.CommitMarkedOffsets(kafkatest.Context(t)))
	require.NotContains(t, fetchCommitMetadata(f), "kconsumer")

	second := startListener(f, config, after.Handle)
	waitForPartitionCount(f, second, 1)
	stopPolling()
	peer.Close()
	waitForPartitionCount(f, second, 2)
	produceKeyed(f, 10, 0, 1)
	waitForCommits(f, map[int32]int64{0: 20, 1: 20})
	assert.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(10, 20), 1: kafkatest.OffsetRange(10, 20)}, sortedOffsets(&after))
}

func TestListener_CommitsUnderLowMetadataLimit(t *testing.T) {
	const recordCount, firstIncomplete = 8000, 10
	t.Parallel()
	f, _ := startDedicatedBroker(t, "offset.metadata.max.bytes=1024")
	produceKeyed(f, recordCount, 0)
	config := listener.Config{Order: listener.ByKey}

	// 3,995 incomplete offsets need about 2,000 bytes of metadata.
	var beforeRestart, afterRestart recorder
	isIncomplete := func(r kconsumer.Record) bool { return r.Offset >= firstIncomplete && r.Offset%2 == 0 }
	first := startListener(f, config, recordExcept(&beforeRestart, isIncomplete))
	waitForRecordCount(f, &beforeRestart, (recordCount+firstIncomplete)/2)
	first.stop()
	require.Equal(t, map[int32]int64{0: firstIncomplete}, f.CommittedOffsets())
	require.NotContains(t, fetchCommitMetadata(f), "finished=")

	second := startListener(f, config, afterRestart.Handle)
	waitForCommits(f, map[int32]int64{0: recordCount})
	second.stop()
	assert.Equal(t, kafkatest.OffsetRange(firstIncomplete, recordCount), sortedOffsets(&afterRestart)[0],
		"without the set, everything past the commit runs")
}
