package fetcher_test

import (
	"fmt"
	"math/rand/v2"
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

// newSizedLog returns about totalBytes of batches, whose records have 4 KiB and whose record counts are from minCount to maxCount.
func newSizedLog(totalBytes, minCount, maxCount int) (log storedLog) {
	const recordBytes = 4 * kibibyte
	random, value := rand.New(rand.NewPCG(1, 0)), make([]byte, recordBytes)
	for first := int64(0); first < int64(totalBytes/recordBytes); {
		b := batchtest.Dense(batchtest.None, first, minCount+random.IntN(maxCount-minCount+1))
		for i := range b.Records {
			b.Records[i].Value = value
		}
		log, first = append(log, encodeLog(b)...), b.Last+1
	}
	return log
}

func TestFetch_ReceivesAtMostATenthMoreThanItDelivers(t *testing.T) {
	for name, recordCounts := range map[string][2]int{
		"small batches": {1, 4}, "medium batches": {1, 24}, "large batches": {1, 250}, "600 KB batches": {150, 150}, "nearly equal batches": {56, 64},
	} {
		log := newSizedLog(32*mebibyte, recordCounts[0], recordCounts[1])
		for _, windowBytes := range []int{0, smallWindowBytes} {
			runInBubble(t, fmt.Sprint(name, " with window ", windowBytes), func(t *testing.T) {
				f := newFixture(t, 1, 1)
				(&simulatedLink{windowBytes: windowBytes}).serve(f, log)
				consumer := startConsumer(f, kconsumer.Config{})
				drainBacklog(f, consumer, log.getEndOffset(), 0)
				requireLittleWaste(t, consumer)
			})
		}
	}
}

func TestFetch_PausingForBackpressureFetchesNothingTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const recordCount = 250
		f := newFixture(t, 1, 12)
		(&simulatedLink{}).serve(f, newRepeatedLog(smallBatchBytes, recordCount))
		consumer := startConsumer(f, kconsumer.Config{MaxBufferedBytes: 32 * mebibyte, MaxPollRecords: 5})
		for remaining := recordCount * 12; remaining > 0; {
			records, _ := kafkatest.PollFor(t, consumer, 100*time.Millisecond)
			remaining -= records.Len()
			for partition := range records.Partitions() {
				require.NoError(t, consumer.Pause(partition))
			}
			if records.Len() == 0 {
				consumer.ResumeAll()
			}
		}
		requireLittleWaste(t, consumer)
	})
}

func TestSeek_ReadsLittleUntilTheApplicationContinues(t *testing.T) {
	for _, batchBytes := range []int{kibibyte, 1000 * kibibyte} {
		runInBubble(t, fmt.Sprint(batchBytes, " byte batches"), func(t *testing.T) {
			const recordCount = 1 << 30
			f, link, random := newFixture(t, 1, 1), &simulatedLink{}, rand.New(rand.NewPCG(1, 0))
			link.serve(f, newRepeatedLog(batchBytes, recordCount))
			consumer := startConsumer(f, kconsumer.Config{})
			for range 10 {
				waitForPrefetch()
				sentBefore := link.sentBytes.Load()
				require.NoError(t, consumer.Seek(f.Partition(0), random.Int64N(recordCount/2)))
				kafkatest.PollRecords(t, consumer, 1)
				waitForPrefetch()
				assert.Less(t, link.sentBytes.Load()-sentBefore, int64(2_500_000))
			}

			kafkatest.PollRecords(t, consumer, 6*mebibyte/batchBytes)
			waitForPrefetch()
			assert.Greater(t, consumer.Stats().BufferedBytes, 8*mebibyte)
		})
	}
}

func TestFetch_SlowOrSilentBrokersDelayNoOther(t *testing.T) {
	for name, sentBytes := range map[string]int{"silent": 0, "stalled in a response": 100} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 3, 3)
			degradedAt := time.Now().Add(2 * time.Second)
			f.Proxy.Handle(func(x *kafkatest.Exchange) {
				if x.Address != f.Brokers[0] && time.Now().After(degradedAt) {
					x.Write(x.Frame(make([]byte, x.Request.(*kmsg.FetchRequest).MaxBytes))[:min(sentBytes, 9)])
					<-x.Disconnected
				}
			}, kmsg.Fetch)
			(&simulatedLink{windowBytes: smallWindowBytes}).serve(f, newRepeatedLog(500_000, 1<<20))
			consumer := startConsumer(f, kconsumer.Config{})
			require.NoError(t, consumer.Pause(f.Partition(0)))
			for time.Until(degradedAt) > -time.Second {
				records, _ := kafkatest.PollFor(t, consumer, 100*time.Millisecond)
				records.Release()
			}

			require.NoError(t, consumer.Resume(f.Partition(0)))
			records, _ := pollAllFor(t, consumer, 5*time.Second)

			records = slices.DeleteFunc(records, func(r kconsumer.Record) bool { return r.Partition != 0 })
			assert.GreaterOrEqual(t, len(records), 14, "one connection carries 15 in that time")
		})
	}
}

func TestFetch_ReadsTenLimitedBrokersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 10, 10)
		(&simulatedLink{windowBytes: smallWindowBytes}).serve(f, newRepeatedLog(smallBatchBytes, 200))
		consumer := startConsumer(f, kconsumer.Config{MaxExtraFetchConnections: kconsumer.NoExtraConnections})
		result := drainBacklog(f, consumer, 200, 0)
		assert.Greater(t, result.bytesPerSecond, 9*smallWindowBytes/roundTripTime.Seconds())
	})
}
