package fetcher_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// forceRangeFetches applies to the consumers that are created until the test ends. No test of this package is parallel.
func forceRangeFetches(t *testing.T) {
	fetcher.ForceRangeFetches.Store(true)
	t.Cleanup(func() { fetcher.ForceRangeFetches.Store(false) })
}

type abortedTransaction struct{ producerID, firstOffset, lastOffset int64 }

// irregularLog has compaction gaps, interleaved transactions, and record sizes that change a hundredfold.
type irregularLog struct {
	storedLog
	aborted  []abortedTransaction
	expected []int64 // the offsets of the committed records
}

func newIrregularLog(random *rand.Rand, batchCount, smallRecordBytes int) (log irregularLog) {
	type openTransaction struct {
		firstOffset int64
		isCommitted bool
	}
	open, next, recordBytes := map[int64]openTransaction{}, int64(0), smallRecordBytes
	appendBatch := func(b batchtest.Batch) {
		log.storedLog, next = append(log.storedLog, encodeLog(b)...), b.Last+1
	}
	endTransaction := func(producerID int64) {
		if transaction, isOpen := open[producerID]; isOpen {
			if !transaction.isCommitted {
				log.aborted = append(log.aborted, abortedTransaction{producerID, transaction.firstOffset, next})
			}
			appendBatch(batchtest.ControlBatch(next, producerID, transaction.isCommitted))
			delete(open, producerID)
		}
	}
	for range batchCount {
		producerID := random.Int64N(3) // 0 is not transactional
		switch random.IntN(40) {
		case 0:
			recordBytes = 101*smallRecordBytes - recordBytes
		case 1, 2:
			next += random.Int64N(1 << random.IntN(12))
		case 3, 4, 5, 6, 7, 8:
			endTransaction(producerID)
		}
		b := batchtest.Dense(batchtest.None, next, 1+random.IntN(12))
		if _, isOpen := open[producerID]; producerID > 0 && !isOpen {
			open[producerID] = openTransaction{next, random.IntN(2) == 0}
		}
		if producerID > 0 {
			b.ProducerID, b.Flags = producerID, batchtest.Transactional
		}
		for i := range b.Records {
			b.Records[i].Value = make([]byte, recordBytes)
			if producerID == 0 || open[producerID].isCommitted {
				log.expected = append(log.expected, next+int64(i))
			}
		}
		appendBatch(b)
	}
	endTransaction(1)
	endTransaction(2)
	return log
}

func (l irregularLog) listAborted(request kmsg.FetchRequestTopicPartition, response *partitionResponse) {
	for _, transaction := range l.aborted {
		if transaction.lastOffset >= request.FetchOffset {
			response.AbortedTransactions = append(response.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: transaction.producerID, FirstOffset: transaction.firstOffset})
		}
	}
}

// delayRandomly makes responses arrive in any order, and loses some.
func delayRandomly(f *kafkatest.Fixture, random *rand.Rand) {
	var mu sync.Mutex
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		mu.Lock()
		delay, isLost := time.Duration(random.IntN(30))*time.Millisecond, random.IntN(100) == 0
		mu.Unlock()
		time.Sleep(delay)
		if isLost {
			x.Disconnect()
		}
	}, kmsg.Fetch)
}

func requireIrregularLog(t *testing.T, seed uint64, batchCount, smallRecordBytes, windowBytes int, config kconsumer.Config) {
	f, random := newFixture(t, 1, 1), rand.New(rand.NewPCG(seed, 0))
	log := newIrregularLog(random, batchCount, smallRecordBytes)
	delayRandomly(f, random)
	(&simulatedLink{windowBytes: windowBytes, amend: log.listAborted}).serve(f, log.storedLog)
	consumer := startConsumer(f, config)
	var actual []int64
	peakExtraCount := 0
	for len(actual) < len(log.expected) {
		records, err := kafkatest.PollFor(t, consumer, time.Minute)
		require.NoError(t, err)
		for r := range records.All() {
			actual = append(actual, r.Offset)
		}
		records.Release()
		peakExtraCount = max(peakExtraCount, consumer.Stats().Fetch.ExtraConnections)
	}
	require.Equal(t, log.expected, actual)
	requireOffsets(t, consumer, offsets{})
	require.Zero(t, consumer.Stats().BufferedBytes)
	require.Positive(t, peakExtraCount)
}

func TestRangeFetch_DeliversIrregularLogInOrderOnce(t *testing.T) {
	for seed := range uint64(3) {
		runInBubble(t, fmt.Sprint("adaptive, seed ", seed), func(t *testing.T) {
			requireIrregularLog(t, seed, 600, 200, smallWindowBytes, kconsumer.Config{})
		})
	}
	forceRangeFetches(t)
	for seed := range uint64(20) {
		runInBubble(t, fmt.Sprint("forced, seed ", seed), func(t *testing.T) {
			requireIrregularLog(t, seed, 150, 10, 0, kconsumer.Config{MaxBufferedBytes: 1 << (12 + seed%10), MaxExtraFetchConnections: 6})
		})
	}
}

func TestRangeFetch_ErrorAheadIsReportedOnlyAfterTheRecordsBeforeIt(t *testing.T) {
	forceRangeFetches(t)
	const failingOffset = 60
	for name, test := range map[string]struct {
		fail        func(*partitionResponse)
		expectedErr error
	}{
		"corrupt header":  {func(response *partitionResponse) { response.RecordBatches[16] = 9 }, kconsumer.ErrCorrupt},
		"corrupt records": {func(response *partitionResponse) { response.RecordBatches[70]++ }, kconsumer.ErrCorrupt},
		"too large":       {func(response *partitionResponse) { response.RecordBatches = make([]byte, 2*mebibyte) }, kconsumer.ErrTooLarge},
		"error code":      {func(response *partitionResponse) { response.ErrorCode = kerr.TopicAuthorizationFailed.Code }, kerr.TopicAuthorizationFailed},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			recorder := recordFetches(f)
			link := &simulatedLink{windowBytes: mebibyte, amend: func(request kmsg.FetchRequestTopicPartition, response *partitionResponse) {
				if request.FetchOffset == failingOffset {
					test.fail(response)
				}
			}}
			link.serve(f, newRepeatedLog(100, 100))
			consumer := startConsumer(f, kconsumer.Config{MaxResponseBytes: mebibyte})

			records, errs := pollAllFor(t, consumer, 2*time.Second)

			assert.Equal(t, offsets{0: kafkatest.OffsetRange(0, failingOffset)}, kafkatest.Offsets(records))
			require.NotEmpty(t, errs)
			assert.ErrorIs(t, errs[0], test.expectedErr)
			assert.Less(t, len(recorder.drain()), 300, "a persistent error is no busy loop")
			require.NoError(t, consumer.Seek(f.Partition(0), failingOffset+1))
			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(failingOffset+1, 100)})
		})
	}
}

// Seeks, pauses, leader changes, truncation and followers have their own tests, which must also hold with concurrent ranges.
func TestRangeFetch_KeepsTheGuaranteesOfSequentialFetches(t *testing.T) {
	forceRangeFetches(t)
	t.Run("random operations", TestFetch_KeepsOrderAcrossSeeksPausesLeaderChangesAndDisconnects)
	t.Run("truncation", TestTruncation_IsReportedAndResumesAtDivergence)
	t.Run("truncation of prefetched records", TestTruncation_DiscardsPrefetchedRecords)
	t.Run("follower", TestPreferredReadReplica_FailureFallsBackToLeaderAtSamePosition)
	t.Run("transactions", TestFetch_InterleavedTransactionsAcrossResponses)
	t.Run("compaction", TestFetch_StartsAtAnyOffsetOfCompactedLog)
}
