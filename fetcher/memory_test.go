package fetcher_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// serveRepeatedBatch serves each partition that many consecutive copies of b, whose base offset must be 0.
func serveRepeatedBatch(f *kafkatest.Fixture, b batchtest.Batch, copies int64) {
	encoded, stride := b.Encode(), b.Last+1
	stubFetch(f, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
		for n := request.FetchOffset / stride; n < copies; n++ {
			if len(response.RecordBatches) > 0 && len(response.RecordBatches)+len(encoded) > maxBytes {
				return
			}
			// The checksum does not cover the base offset.
			response.RecordBatches = append(binary.BigEndian.AppendUint64(response.RecordBatches, uint64(n*stride)), encoded[8:]...)
		}
	})
}

// drainPartitions reads each partition in order up to end, and returns the peak of BufferedBytes between polls.
func drainPartitions(f *kafkatest.Fixture, consumer *kconsumer.Consumer, end int64) (peak int) {
	next, ctx := make([]int64, f.PartitionCount), kafkatest.Context(f.T)
	for remaining := end * int64(f.PartitionCount); remaining > 0; {
		synctest.Wait()
		peak = max(peak, consumer.Stats().BufferedBytes)
		records, err := consumer.Poll(ctx)
		require.NoError(f.T, err)
		for r := range records.All() {
			require.Equal(f.T, next[r.Partition], r.Offset)
			next[r.Partition]++
			remaining--
		}
		records.Release()
	}
	waitForPrefetch()
	require.Zero(f.T, consumer.Stats().BufferedBytes)
	return peak
}

func measureLiveHeap() int {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMaxBufferedBytes_BoundsBacklogOnManyPartitionsAndBrokers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bufferLimit = 4 * mebibyte
		f := newFixture(t, 3, 300)
		serveRepeatedBatch(f, batchtest.Zeros(batchtest.None, 0, 10*kibibyte), 12)
		before := measureLiveHeap()
		consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxPollRecords: 20})
		time.Sleep(time.Minute)

		assert.Greater(t, consumer.Stats().BufferedBytes, bufferLimit/4) // otherwise another response would have been read
		// The proxy holds two copies of each broker's next response while its write is blocked.
		assert.Less(t, measureLiveHeap()-before, 3*bufferLimit)
		assert.LessOrEqual(t, drainPartitions(f, consumer, 12), bufferLimit)
	})
}

func TestMaxBufferedBytes_BoundsHighlyCompressedData(t *testing.T) {
	for _, codec := range commonCodecs[1:] { // snappy's ratio is at most about 20
		runInBubble(t, codec.Name, func(t *testing.T) {
			const bufferLimit = mebibyte
			f := newFixture(t, 2, 4)
			serveRepeatedBatch(f, batchtest.Zeros(codec, 0, 100*kibibyte), 25)
			consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxPollRecords: 3})
			peak := drainPartitions(f, consumer, 25)
			assert.LessOrEqual(t, peak, bufferLimit)
			assert.Greater(t, peak, bufferLimit/2)
		})
	}
}

func TestMaxBufferedBytes_IsExceededByAtMostOneResponseAndOneBatch(t *testing.T) {
	for _, codec := range commonCodecs {
		runInBubble(t, codec.Name, func(t *testing.T) {
			const bufferLimit, responseLimit = 64 * kibibyte, 256 * kibibyte
			largestBatch := batchtest.Zeros(codec, 0, responseLimit-kibibyte)
			f := newFixture(t, 3, 6)
			serveRepeatedBatch(f, largestBatch, 5)
			consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxResponseBytes: responseLimit, MaxPollRecords: 1})
			assert.LessOrEqual(t, drainPartitions(f, consumer, 5), bufferLimit+responseLimit)
		})
	}
}

func TestMaxBufferedBytes_SmallLimitDoesNotStall(t *testing.T) {
	for _, bufferLimit := range []int{1, 100, 3000} {
		for _, codec := range []batchtest.Codec{batchtest.None, batchtest.Gzip} {
			runInBubble(t, fmt.Sprint(codec.Name, " in ", bufferLimit), func(t *testing.T) {
				f := newFixture(t, 3, 6)
				serveRepeatedBatch(f, batchtest.Dense(codec, 0, 10), 10)
				consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxPollRecords: 7})
				start := time.Now()
				records := kafkatest.PollRecords(t, consumer, 600)
				assert.Zero(t, time.Since(start))
				for _, received := range kafkatest.Offsets(records) {
					assert.Equal(t, kafkatest.OffsetRange(0, 100), received)
				}
			})
		}
	}
}

func TestMaxBufferedBytes_IdleLongPollsReserveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3, 3)
		consumer := startConsumer(f, kconsumer.Config{FetchMaxWait: time.Hour, MaxBufferedBytes: 4 * kibibyte})
		waitForPrefetch()
		assert.Zero(t, consumer.Stats().BufferedBytes)
		f.ProduceSequence(f.Topic, 3, 2)
		requireOffsets(t, consumer, offsets{2: kafkatest.OffsetRange(0, 3)})
	})
}

func TestMaxBufferedBytes_PausedBufferIsEvictedOnlyUnderPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2, 4)
		serveRepeatedBatch(f, batchtest.Zeros(batchtest.None, 0, 10*kibibyte), 100)
		consumer := f.NewConsumer(kconsumer.Config{MaxBufferedBytes: 200 * kibibyte})
		startFetching(f, consumer, f.Partition(0))
		waitForPrefetch()
		require.NoError(t, consumer.Pause(f.Partition(0)))
		requireOffsets(t, consumer, offsets{})
		assert.Greater(t, consumer.Stats().Partitions[0].BufferedBytes, 50*kibibyte)

		require.NoError(t, consumer.Assign(f.Partition(0), f.Partition(1)))
		requireOffsets(t, consumer, offsets{1: kafkatest.OffsetRange(0, 100)})
		assert.Greater(t, consumer.Stats().Partitions[0].BufferedBytes, 50*kibibyte, "both fit")

		for _, partition := range []int32{1, 2} { // the paused buffers together do not
			require.NoError(t, consumer.Assign(f.Partitions()[:partition+1]...))
			require.NoError(t, consumer.Seek(f.Partition(partition), 0))
			waitForPrefetch()
			require.NoError(t, consumer.Pause(f.Partition(partition)))
		}
		require.NoError(t, consumer.Assign(f.Partitions()...))
		for range 3 {
			require.NoError(t, consumer.Seek(f.Partition(3), 0))
			requireOffsets(t, consumer, offsets{3: kafkatest.OffsetRange(0, 100)})
		}
		assert.Zero(t, consumer.Stats().Partitions[0].BufferedBytes)

		require.NoError(t, consumer.Resume(f.Partition(0)))
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 100)})
	})
}

func TestMaxBufferedBytes_DiscardedBufferReleasesItsBytes(t *testing.T) {
	for name, discardBuffer := range map[string]func(*kafkatest.Fixture, *kconsumer.Consumer) error{
		"a seek": func(f *kafkatest.Fixture, consumer *kconsumer.Consumer) error {
			return consumer.Seek(f.Partition(0), 5000)
		},
		"Assign": func(_ *kafkatest.Fixture, consumer *kconsumer.Consumer) error {
			return consumer.Assign(kconsumer.TopicPartition{Topic: "other"})
		},
		"Unsubscribe": func(f *kafkatest.Fixture, consumer *kconsumer.Consumer) error {
			return consumer.Unsubscribe(f.T.Context())
		},
		"Close": func(_ *kafkatest.Fixture, consumer *kconsumer.Consumer) error { return consumer.Close() },
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			serveRepeatedBatch(f, batchtest.Zeros(batchtest.LZ4, 0, 10*kibibyte), 5000)
			consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: 200 * kibibyte, MaxPollRecords: 1})
			kafkatest.PollRecords(t, consumer, 1)
			waitForPrefetch()
			require.Positive(t, consumer.Stats().BufferedBytes)

			require.NoError(t, discardBuffer(f, consumer))

			waitForPrefetch()
			assert.Zero(t, consumer.Stats().BufferedBytes)
		})
	}
}

func TestMaxBufferedBytes_CompressedBacklogDoesNotStarveOtherPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bufferLimit, batchBytes = 8 * mebibyte, 100 * kibibyte
		f := newFixture(t, 2, 2)
		var isProduced atomic.Bool
		stubFetch(f, func(request kmsg.FetchRequestTopicPartition, _ int, response *partitionResponse) {
			if request.Partition == 0 && request.FetchOffset < 500 {
				response.RecordBatches = batchtest.Zeros(batchtest.Zstd, request.FetchOffset, batchBytes).Encode()
			} else if request.Partition == 1 && request.FetchOffset == 0 && isProduced.Load() {
				response.RecordBatches = batchtest.Dense(batchtest.None, 0, 1).Encode()
			}
		})
		consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxPollRecords: 1})
		waitForPrefetch()
		isProduced.Store(true)
		waitForPrefetch()

		first := kafkatest.PollRecords(t, consumer, 1)
		time.Sleep(time.Millisecond) // so that Poll rotates to the next partition
		require.Contains(t, kafkatest.Offsets(append(first, kafkatest.PollRecords(t, consumer, 1)...)), int32(1))
	})
}

func TestSetRetainedBytes_ShrinksPrefetchAndDoesNotStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bufferLimit = 8 * mebibyte
		f := newFixture(t, 1, 1)
		serveRepeatedBatch(f, batchtest.Zeros(batchtest.None, 0, 10*kibibyte), 1000)
		consumer := f.NewConsumer(kconsumer.Config{MaxBufferedBytes: bufferLimit, MaxPartitionFetchBytes: 100 * kibibyte})
		consumer.SetRetainedBytes(2 * bufferLimit)
		startFetching(f, consumer, f.Partition(0))
		waitForPrefetch()
		assert.InDelta(t, bufferLimit/8, consumer.Stats().BufferedBytes, bufferLimit/32)

		consumer.SetRetainedBytes(0)
		waitForPrefetch()
		assert.Greater(t, consumer.Stats().BufferedBytes, bufferLimit/3)

		consumer.SetRetainedBytes(2 * bufferLimit)
		drainPartitions(f, consumer, 1000)
	})
}

func TestPoll_ReturnsAtMostAnEighthOfMaxBufferedBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, 2)
		serveRepeatedBatch(f, batchtest.Zeros(batchtest.None, 0, mebibyte), 10)
		consumer := startConsumer(f, kconsumer.Config{})
		waitForPrefetch()
		assert.Len(t, kafkatest.PollRecords(t, consumer, 1), 8)
	})
}
