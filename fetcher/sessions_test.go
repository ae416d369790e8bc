package fetcher_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func startsSession(fetch recordedFetch) bool { return fetch.SessionEpoch == 0 }

// countFetchedBytes counts the record bytes that the brokers send, by partition.
func countFetchedBytes(f *kafkatest.Fixture) []atomic.Int64 {
	byteCounts := make([]atomic.Int64, f.PartitionCount)
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		if response, ok := x.Forward().(*kmsg.FetchResponse); ok {
			for _, topic := range response.Topics {
				for _, p := range topic.Partitions {
					byteCounts[p.Partition].Add(int64(len(p.RecordBatches)))
				}
			}
		}
	}, kmsg.Fetch)
	return byteCounts
}

func TestFetchSession_IdleRequestsAreEmptyAndCloseEndsSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, 50)
		recorder := recordFetches(f)
		consumer := startConsumer(f, kconsumer.Config{})
		requireOffsets(t, consumer, offsets{})
		fetches := recorder.drain()
		assert.Len(t, fetches[0].Topics[0].Partitions, 50)
		assert.Equal(t, f.Fake.TopicInfo(f.Topic).TopicID, fetches[0].Topics[0].TopicID)
		for i, fetch := range fetches[1:] {
			assert.Empty(t, fetch.Topics)
			assert.EqualValues(t, i+1, fetch.SessionEpoch)
		}

		require.NoError(t, consumer.Close())

		closeRequests := recorder.drain()
		require.Len(t, closeRequests, 1)
		assert.Equal(t, [2]int32{fetches[1].SessionID, -1}, [2]int32{closeRequests[0].SessionID, closeRequests[0].SessionEpoch})
		assert.Zero(t, f.Proxy.ConnectionCount())
	})
}

func TestFetchSession_IsReplacedImmediatelyAfterSessionError(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.FetchSessionIDNotFound, kerr.InvalidFetchSessionEpoch, kerr.FetchSessionTopicIDError} {
		runInBubble(t, code.Message, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			recorder := recordFetches(f)
			consumer := startConsumer(f, kconsumer.Config{})
			for round := range int64(3) {
				waitForPrefetch()
				recorder.drain()
				interceptNextFetch(f, func(x *kafkatest.Exchange) { x.Reply(&kmsg.FetchResponse{ErrorCode: code.Code}) })
				start := time.Now()
				for i := range int64(2) {
					f.ProduceSequence(f.Topic, 1, 0)
					assert.Equal(t, 2*round+i, kafkatest.PollRecords(t, consumer, 1)[0].Offset)
				}
				assert.Zero(t, time.Since(start))
				assert.True(t, slices.ContainsFunc(recorder.drain(), startsSession))
			}
		})
	}
}

func TestFetchSession_RemovesAndRestoresPausedAndMovedPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2, 5)
		recorder := recordFetches(f)
		require.NoError(t, f.Fake.CreateTopic("moving", 1, nil))
		require.NoError(t, f.Fake.MoveTopicPartition("moving", 0, 0))
		consumer := f.NewConsumer(kconsumer.Config{})
		// An idle partition on the same broker keeps the session open.
		startFetching(f, consumer, f.Partition(1), f.Partition(2), f.Partition(4), kconsumer.TopicPartition{Topic: "moving"})
		produceToAll := func() {
			f.ProduceSequence(f.Topic, 5, 1, 2)
			f.ProduceSequence("moving", 5, 0)
		}
		produceToAll()
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 5), 1: kafkatest.OffsetRange(0, 5), 2: kafkatest.OffsetRange(0, 5)})
		recorder.drain()

		require.NoError(t, consumer.Pause(f.Partition(2)))
		require.NoError(t, f.Fake.MoveTopicPartition("moving", 0, 1))
		waitForPrefetch()
		var topicCount atomic.Int64
		removeHandler := f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if response, ok := x.Forward().(*kmsg.FetchResponse); ok && x.Address == f.Brokers[0] {
				topicCount.Add(int64(len(response.Topics)))
			}
		}, kmsg.Fetch)
		waitForPrefetch()
		recorder.drain()
		produceToAll()
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(5, 10), 1: kafkatest.OffsetRange(5, 10)})
		assert.Zero(t, topicCount.Load())
		assert.True(t, slices.ContainsFunc(recorder.drain(), func(fetch recordedFetch) bool { return fetch.address == f.Brokers[0] && !startsSession(fetch) }))

		removeHandler()
		require.NoError(t, consumer.Resume(f.Partition(2)))
		require.NoError(t, f.Fake.MoveTopicPartition("moving", 0, 0))
		produceToAll()
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(10, 15), 1: kafkatest.OffsetRange(10, 15), 2: kafkatest.OffsetRange(5, 15)})
	})
}

func TestFetchSession_LeaderChangeKeepsSessionsAndOtherBuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2, 3)
		recorder := recordFetches(f)
		f.ProduceSequence(f.Topic, 5, 0, 1, 2)
		byteCounts := countFetchedBytes(f)
		consumer := startConsumer(f, kconsumer.Config{FetchMaxWait: 10 * time.Millisecond}) // kfake ends a session whose fetch is cancelled
		waitForPrefetch()
		recorder.drain()
		fetchedBytes := byteCounts[1].Load() + byteCounts[2].Load()

		moveLeader(f, 0, 1)
		waitForPrefetch()

		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 5), 1: kafkatest.OffsetRange(0, 5), 2: kafkatest.OffsetRange(0, 5)})
		assert.Equal(t, fetchedBytes, byteCounts[1].Load()+byteCounts[2].Load())
		assert.False(t, slices.ContainsFunc(recorder.drain(), startsSession))
		f.ProduceSequence(f.Topic, 1, 0)
		requireOffsets(t, consumer, offsets{0: {5}})
	})
}

func TestFetchSession_EagerRebalanceKeepsSessionAndBuffersOfReassignedPartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, 2)
		recorder := recordFetches(f)
		f.ProduceSequence(f.Topic, 100, 0, 1)
		byteCounts := countFetchedBytes(f)
		rebalanceCount := 0
		consumer := f.NewConsumer(kconsumer.Config{
			GroupID: "g", Assignors: []assignors.Assignor{assignors.Range()}, MaxPollRecords: 10,
			OnAssigned: func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
				rebalanceCount++
				return nil
			},
		})
		require.NoError(t, consumer.Subscribe(f.Topic))
		records := kafkatest.PollRecords(t, consumer, 10)
		waitForPrefetch()
		recorder.drain()
		fetchedBytes := byteCounts[0].Load() + byteCounts[1].Load()

		require.NoError(t, consumer.EnforceRebalance("a test"))
		waitForPrefetch()
		records = append(records, kafkatest.PollRecords(t, consumer, 190)...)
		requireOffsets(t, consumer, offsets{})

		assert.Equal(t, 2, rebalanceCount)
		assert.Equal(t, offsets{0: kafkatest.OffsetRange(0, 100), 1: kafkatest.OffsetRange(0, 100)}, kafkatest.Offsets(records))
		assert.Equal(t, fetchedBytes, byteCounts[0].Load()+byteCounts[1].Load())
		assert.False(t, slices.ContainsFunc(recorder.drain(), startsSession))
		for _, p := range consumer.Stats().Partitions {
			assert.EqualValues(t, 100, p.End, "a session does not repeat a high watermark that has not changed")
		}
	})
}

func TestFetch_RecreatedTopicIsReadFromStart(t *testing.T) {
	for _, release := range []string{"2.8", "4.0"} { // both have topic IDs, but the first fetches by name
		runInBubble(t, release, func(t *testing.T) {
			f := newFixture(t, 1, 1, kfake.MaxVersions(kversion.FromString(release)))
			f.ProduceSequence(f.Topic, 3, 0)
			consumer := startConsumer(f, kconsumer.Config{})
			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 3)})

			require.NoError(t, f.Fake.DeleteTopic(f.Topic))
			requireOffsets(t, consumer, offsets{})
			f.CreateTopic(f.Topic, 1)
			requireOffsets(t, consumer, offsets{})
			f.ProduceSequence(f.Topic, 5, 0)

			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 5)})
		})
	}
}

func TestFetch_NewlyFetchablePartitionDoesNotWaitForLongPoll(t *testing.T) {
	for _, minBytes := range []int{1, 50} {
		runInBubble(t, fmt.Sprint("FetchMinBytes ", minBytes), func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.ProduceSequence(f.Topic, 5, 1)
			consumer := f.NewConsumer(kconsumer.Config{FetchMaxWait: time.Hour, FetchMinBytes: minBytes})
			requireNoDelay := func(change func() error, expected []int64) {
				waitForPrefetch()
				start := time.Now()
				require.NoError(t, change())
				require.Equal(t, offsets{1: expected}, kafkatest.Offsets(kafkatest.PollRecords(t, consumer, len(expected))))
				require.Less(t, time.Since(start), 100*time.Millisecond)
			}
			startFetching(f, consumer, f.Partition(0))

			requireNoDelay(func() error { return consumer.Assign(f.Partition(0), f.Partition(1)) }, kafkatest.OffsetRange(0, 5))
			requireNoDelay(func() error { return consumer.Seek(f.Partition(1), 2) }, kafkatest.OffsetRange(2, 5))
			requireNoDelay(func() error { return consumer.SeekToBeginning(f.Partition(1)) }, kafkatest.OffsetRange(0, 5))

			require.NoError(t, consumer.Pause(f.Partition(1)))
			f.ProduceSequence(f.Topic, 5, 1) // completes the fetch that still includes the partition
			waitForPrefetch()
			f.ProduceSequence(f.Topic, 5, 1)
			requireNoDelay(func() error { return consumer.Resume(f.Partition(1)) }, kafkatest.OffsetRange(5, 15))
		})
	}
}

func TestFetch_RequestsThousandsOfPartitionsAndLosesNoRecordWhenMostAreRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitionCount, retainedCount = 2600, 300
		f := newFixture(t, 1, partitionCount)
		recorder := recordFetches(f)
		serveRepeatedBatch(f, batchtest.Dense(batchtest.None, 0, 2), 3)
		consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: 64 * kibibyte})
		records, requested := kafkatest.PollRecords(t, consumer, 1), map[int32]bool{}
		for _, fetch := range recorder.drain() {
			for _, p := range fetch.Topics[0].Partitions {
				requested[p.Partition] = true
			}
		}
		assert.Len(t, requested, partitionCount)

		require.NoError(t, consumer.Assign(consumer.Assignment()[:retainedCount]...))
		remaining, errs := pollAllFor(t, consumer, time.Second)
		require.Empty(t, errs)
		received := kafkatest.Offsets(append(records, remaining...))
		for partition := range int32(retainedCount) {
			require.Equal(t, kafkatest.OffsetRange(0, 6), received[partition], "partition %d", partition)
		}
	})
}
