package listener_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/idempotent"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

var errHandler = errors.New("injected handler failure")

func TestByKey_FailingKeyBlocksOnlyItselfUntilDeadLettered(t *testing.T) {
	const rounds, keys, maxQueued, maxPoll = 60, 4, 20, 5
	t.Parallel()
	f := newFixture(t, 3)
	var done, deadLettered recorder
	var isSinkAvailable atomic.Bool
	var stall atomic.Pointer[listener.Stall]
	l := startListener(f, listener.Config{
		Order: listener.ByKey, MaxQueuedRecords: maxQueued, Consumer: kconsumer.Config{MaxPollRecords: maxPoll},
		Backoff: time.Millisecond, BackoffMax: 20 * time.Millisecond, MaxAttempts: 2, OnError: func(error) {},
		DeadLetters: listener.SinkFunc(func(ctx context.Context, f listener.Failure) error {
			if !isSinkAvailable.Load() {
				return errors.New("the sink is down")
			}
			return deadLettered.Handle(ctx, f.Record)
		}),
		StallTimeout: shortInterval, OnStall: func(s listener.Stall) {
			if s.Partition == 0 && s.Unfinished == 1 && s.Throttled && s.LastFailure != nil {
				stall.Store(&s)
			}
		},
	}, func(ctx context.Context, r kconsumer.Record) error {
		if r.Partition != 0 || string(r.Key) != "1" {
			return done.Handle(ctx, r)
		}
		assert.True(t, r.Offset == 1 || isSinkAvailable.Load(), "offset %d ran before the failing record", r.Offset)
		return errHandler
	})
	var failing []int64
	for round := range int64(rounds) {
		produceKeyed(f, keys, 0, 1, 2)
		failing = append(failing, round*keys+1)
	}
	waitForCommits(f, map[int32]int64{0: 1, 1: rounds * keys, 2: rounds * keys})
	waitUntil(f, "the stall is reported", func() bool { return stall.Load() != nil })
	assert.EqualValues(t, 1, stall.Load().LastFailure.Record.Offset)
	assert.LessOrEqual(t, l.Stats().Partitions[0].Queued, maxQueued+maxPoll)

	isSinkAvailable.Store(true)
	waitForCommits(f, map[int32]int64{0: rounds * keys, 1: rounds * keys, 2: rounds * keys})
	assert.Equal(t, map[int32][]int64{0: failing}, kafkatest.Offsets(deadLettered.All()))
	assert.Len(t, done.All(), 3*rounds*keys-rounds)
}

func TestKafkaSink_WritesOriginErrorAndAttemptHeaders(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 2)
	written := time.Now().Add(-time.Hour)
	for _, value := range []string{"valid", "failing", "permanent", "valid"} {
		f.Produce(&kgo.Record{
			Topic: f.Topic, Partition: 1, Key: []byte("key"), Value: []byte(value), Timestamp: written,
			Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t-1")}},
		})
	}
	sink, err := kafkasink.New(f.NewProducer(kgo.UnknownTopicRetries(0)), "")
	require.NoError(t, err)
	var done recorder
	var sinkErrorCount atomic.Int64
	l := startListener(f, listener.Config{
		DeadLetters: sink, MaxAttempts: 3, Backoff: time.Millisecond, BackoffMax: shortInterval,
		OnError: func(err error) {
			if !errors.Is(err, errHandler) {
				sinkErrorCount.Add(1)
			}
		},
	}, func(ctx context.Context, r kconsumer.Record) error {
		switch string(r.Value) {
		case "failing":
			return errHandler
		case "permanent":
			return listener.Permanent(errHandler)
		}
		return done.Handle(ctx, r)
	})
	waitUntil(f, "the sink reports the missing topic", func() bool { return sinkErrorCount.Load() > 0 })
	waitForCommits(f, map[int32]int64{0: 0, 1: 1})

	f.CreateTopic(f.Topic+".dlt", 1)
	waitForCommits(f, map[int32]int64{0: 0, 1: 4})
	l.stop()
	assert.Equal(t, map[int32][]int64{1: {0, 3}}, sortedOffsets(&done))
	assert.EqualValues(t, 2, l.Stats().DeadLetters)

	reader := f.Cluster.NewConsumer(kconsumer.Config{AutoOffsetReset: kconsumer.ResetEarliest})
	require.NoError(t, reader.AssignTopics(f.Topic+".dlt"))
	var deadLetters [][]string
	for _, r := range kafkatest.PollRecords(t, reader, 2) {
		deadLetter := []string{string(r.Key), string(r.Value)}
		for key, value := range r.Headers.All() {
			deadLetter = append(deadLetter, key+"="+string(value))
		}
		deadLetters = append(deadLetters, deadLetter)
	}
	deadLetter := func(value, offset, attempts string) []string {
		return []string{
			"key", value, "trace=t-1", "dlt.topic=" + f.Topic, "dlt.partition=1", "dlt.offset=" + offset,
			"dlt.timestamp=" + strconv.FormatInt(written.UnixMilli(), 10),
			"dlt.error=" + errHandler.Error(), "dlt.attempts=" + attempts, "dlt.group=" + f.Group,
		}
	}
	assert.Equal(t, [][]string{deadLetter("failing", "1", "3"), deadLetter("permanent", "2", "1")}, deadLetters)
}

func TestIdempotent_HandlesKeyOnceAcrossPartitionsMembersAndReplays(t *testing.T) {
	const keys = 50
	t.Parallel()
	f := newFixture(t, 2)
	deduplicate, err := idempotent.New(idempotent.Config{
		Store: idempotent.NewMemoryStore(keys), Key: func(r kconsumer.Record) string { return string(r.Key) },
	})
	require.NoError(t, err)
	var done recorder
	var failed [keys]atomic.Bool
	handle := deduplicate(listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		if key, _ := strconv.Atoi(string(r.Key)); key%5 == 0 && !failed[key].Swap(true) {
			return errHandler // a failure must not mark the key as handled
		}
		return done.Handle(ctx, r)
	})).Handle
	config := listener.Config{Order: listener.Unordered, Backoff: time.Millisecond}
	first, second := startListener(f, config, handle), startListener(f, config, handle)
	waitForPartitionCount(f, first, 1)
	waitForPartitionCount(f, second, 1)
	produceKeyed(f, keys, 0, 1, 0, 1)
	waitForCommits(f, map[int32]int64{0: 2 * keys, 1: 2 * keys})

	f.Group = kafkatest.UniqueName("replay")
	startListener(f, config, handle)
	waitForCommits(f, map[int32]int64{0: 2 * keys, 1: 2 * keys})
	var handled []int64
	for _, r := range done.All() {
		handled = append(handled, r.Offset%keys)
	}
	assert.Equal(t, kafkatest.OffsetRange(0, keys), slices.Sorted(slices.Values(handled)))
}
