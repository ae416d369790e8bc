package fetcher_test

import (
	"slices"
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

func TestFetch_RequestHasConfiguredLimits(t *testing.T) {
	type limits struct{ minBytes, maxBytes, partitionBytes, waitMillis int32 }
	for name, test := range map[string]struct {
		config   kconsumer.Config
		expected limits
	}{
		"defaults": {kconsumer.Config{}, limits{1, 512 * kibibyte, mebibyte, 500}},
		"all set": {
			kconsumer.Config{FetchMinBytes: 10, FetchMaxBytes: 3000, MaxPartitionFetchBytes: 200, FetchMaxWait: 40 * time.Millisecond},
			limits{10, 3000, 200, 40},
		},
		"large FetchMinBytes":    {kconsumer.Config{FetchMinBytes: 2 * mebibyte}, limits{2 * mebibyte, 2 * mebibyte, mebibyte, 500}},
		"small MaxBufferedBytes": {kconsumer.Config{MaxBufferedBytes: 4000, FetchMinBytes: 5000}, limits{1000, 1000, 1000, 500}},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			recorder := recordFetches(f)
			startConsumer(f, test.config)
			waitForPrefetch()
			fetches := recorder.drain()
			firstPartition, last := fetches[0].Topics[0].Partitions[0], fetches[len(fetches)-1]
			assert.Equal(t, test.expected, limits{last.MinBytes, last.MaxBytes, firstPartition.PartitionMaxBytes, last.MaxWaitMillis})
		})
	}
}

func TestFetch_ReturnsLessThanFetchMinBytesAfterFetchMaxWait(t *testing.T) {
	for name, seeking := range map[string]bool{"no seeks": false, "repeated seeks": true} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.ProduceSequence(f.Topic, 1, 0)
			start := time.Now()
			consumer := startConsumer(f, kconsumer.Config{FetchMinBytes: mebibyte, FetchMaxWait: 3 * time.Second})
			var records []kconsumer.Record
			for len(records) == 0 && time.Since(start) < time.Minute {
				records, _ = pollAllFor(t, consumer, 100*time.Millisecond)
				if seeking {
					require.NoError(t, consumer.SeekToBeginning(f.Partition(1)))
				}
			}
			assert.InDelta(t, 3, time.Since(start).Seconds(), 0.2)
		})
	}
}

// serveUnboundedLog fills every response with batches of recordsPerBatch records.
func serveUnboundedLog(f *kafkatest.Fixture, recordsPerBatch int) {
	stubFetch(f, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
		for offset := request.FetchOffset; len(response.RecordBatches) < maxBytes; offset += int64(recordsPerBatch) {
			response.RecordBatches = append(response.RecordBatches, batchtest.Dense(batchtest.None, offset, recordsPerBatch).Encode()...)
		}
	})
}

func TestPoll_RotatesBetweenBufferedPartitions(t *testing.T) {
	for name, test := range map[string]struct {
		maxPollRecords, runLength int
		processingTime            time.Duration
	}{
		"after one large poll":                    {maxPollRecords: 150, runLength: 150},
		"after one small, slow poll":              {maxPollRecords: 10, runLength: 10, processingTime: 100 * time.Microsecond},
		"after fast polls reach the time limit":   {maxPollRecords: 1, runLength: 4, processingTime: 25 * time.Microsecond},
		"after fast polls reach the record limit": {maxPollRecords: 1, runLength: 128},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 2, 4)
			f.ProduceSequence(f.Topic, 400, 0, 1, 2, 3)
			consumer := startConsumer(f, kconsumer.Config{MaxPollRecords: test.maxPollRecords})
			waitForPrefetch()
			var received []kconsumer.Record
			for len(received) < 4*test.runLength {
				received = append(received, kafkatest.PollRecords(t, consumer, test.maxPollRecords)...)
				time.Sleep(test.processingTime)
			}
			for run := range slices.Chunk(received, test.runLength) {
				assert.Equal(t, offsets{run[0].Partition: kafkatest.OffsetRange(0, int64(test.runLength))}, kafkatest.Offsets(run))
			}
		})
	}
}

func TestFetch_IsFairBetweenPartitionsWithoutSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, 8)
		serveUnboundedLog(f, 100)
		consumer := startConsumer(f, kconsumer.Config{FetchMaxBytes: 1, MaxBufferedBytes: 16 * kibibyte})
		received := kafkatest.Offsets(kafkatest.PollRecords(t, consumer, 16_000))
		for partition := range f.PartitionCount {
			assert.InDelta(t, 2000, len(received[partition]), 500)
		}
	})
}
