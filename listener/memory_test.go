package listener_test

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func measureLiveHeapMiB() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc >> 20)
}

func TestQueueLimits_BlockedRecordsDoNotRetainFetchBuffers(t *testing.T) {
	const fetchCount = 80 // of 800 KiB, with one tombstone each
	isTombstone := func(r kconsumer.Record) bool { return r.Value == nil }
	waitForCancel := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	filter := kconsumer.Config{Interceptors: []interceptors.Interceptor{interceptors.Filter(isTombstone)}}
	for name, test := range map[string]struct {
		config          listener.Config
		handleTombstone func(context.Context) error
	}{
		"a key that fails":           {listener.Config{Order: listener.ByKey}, alwaysReturn(errBusy)},
		"a key that hangs":           {listener.Config{Order: listener.ByKey}, waitForCancel},
		"many records that fail":     {listener.Config{Order: listener.Unordered}, alwaysReturn(errBusy)},
		"records that pass a filter": {listener.Config{Consumer: filter}, waitForCancel},
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				value := make([]byte, 50<<10)
				for range fetchCount {
					records := []*kgo.Record{{Topic: topic}}
					for i := range 16 {
						records = append(records, &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(i)), Value: value})
					}
					f.Produce(records...)
				}
				before := measureLiveHeapMiB()
				test.config.Consumer.MaxBufferedBytes = 4 << 20
				l := startListener(f, test.config, func(ctx context.Context, r kconsumer.Record) error {
					if isTombstone(r) {
						return test.handleTombstone(ctx)
					}
					return nil
				})
				time.Sleep(settleTime)
				assert.Equal(t, fetchCount, l.Stats().Queued)
				assert.Less(t, measureLiveHeapMiB()-before, 30)
			})
		})
	}
}

func TestQueueLimits_QueuedBytesCoverMemoryThatManyPartitionsRetain(t *testing.T) {
	const partitionCount = 100
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		value := make([]byte, 50<<10)
		for partition := range int32(partitionCount) {
			records := []*kgo.Record{{Topic: topic, Partition: partition, Value: []byte("blocked")}}
			for range 10 {
				records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: value})
			}
			f.Produce(records...)
		}
		before := measureLiveHeapMiB()
		config := listener.Config{Order: listener.Unordered, Workers: 2 * partitionCount, Consumer: kconsumer.Config{MaxBufferedBytes: 8 << 20}}
		l := startListener(f, config, func(ctx context.Context, r kconsumer.Record) error {
			if r.Offset == 0 {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		time.Sleep(settleTime)
		assert.Equal(t, partitionCount, l.Stats().Queued)
		assert.Less(t, measureLiveHeapMiB()-before, 25+l.Stats().QueuedBytes>>20, "the fetch buffers have 50 MiB")
	})
}

func TestQueueLimits_FailingKeyNeverStopsOthersAndNoneRepeatsAfterRestart(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		const recordCount = 40_000
		produceRecords(f, recordCount, 2, 0)
		var handled recordRecorder
		config := listener.Config{Order: listener.ByKey, OnError: ignoreError, BackoffMax: time.Second}
		for range 2 {
			l := startListener(f, config, failAt(&handled, 0, alwaysReturn(errBusy)))
			time.Sleep(settleTime)
			require.NoError(t, l.stop())
			require.Equal(t, recordCount/2, handled.Len())
			commit := fetchCommit(f)
			assert.Less(t, len(commit.Metadata), 200)
			assert.EqualValues(t, recordCount/2, listener.ParseProgress(kconsumer.Offset{Metadata: commit.Metadata}, [16]byte{}).CountUnfinished(recordCount))
		}
		remaining := consumeRemaining(f, listener.Config{Order: listener.Unordered})
		assert.True(t, slices.Equal(kafkatest.OffsetRange(0, recordCount), slices.Sorted(slices.Values(append(remaining, listOffsets(&handled, 0)...)))))
	})
}

func TestQueueLimits_FailingPartitionsNeverStopOthersAndLoseNothing(t *testing.T) {
	const partitionCount, failingCount, recordCount = 80, 70, 60
	runInEachOrder(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, recordCount, 3, kafkatest.Range[int32](0, failingCount)...)
		recoveryTime := time.Now().Add(2 * settleTime)
		var handled recordRecorder
		config := listener.Config{Order: order, MaxQueuedBytes: 100_000, OnError: ignoreError, Backoff: 5 * time.Second, BackoffMax: 5 * time.Second}
		l := startListener(f, config, newOrderChecker(t, order).wrapHandler(func(ctx context.Context, r kconsumer.Record) error {
			if r.Partition < failingCount && string(r.Key) != "2" && time.Now().Before(recoveryTime) {
				return errBusy
			}
			return handled.Handle(ctx, r)
		}))
		time.Sleep(settleTime)
		produceRecords(f, recordCount, 3, kafkatest.Range[int32](failingCount, partitionCount)...)
		time.Sleep(settleTime / 2)
		for partition := int32(failingCount); partition < partitionCount; partition++ {
			require.Len(t, listOffsets(&handled, partition), recordCount)
		}
		assert.Positive(t, l.Stats().Evicted)
		assert.Less(t, l.Stats().QueuedBytes, 200_000)

		time.Sleep(2 * settleTime)
		for partition := range int32(partitionCount) {
			require.Equal(t, kafkatest.OffsetRange(0, recordCount), listSortedOffsets(&handled, partition))
		}
		assert.Zero(t, l.Stats().QueuedBytes)
	})
}

func TestHandler_RetainedRecordsOutliveFetchBuffers(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var handled recordRecorder
		startListener(f, listener.Config{}, handled.Handle)
		values := [][]byte{nil, {}, []byte("small"), bytes.Repeat([]byte("large"), 2000)}
		for i := range 40 {
			headers := []kgo.RecordHeader{{Key: "index", Value: []byte(strconv.Itoa(i))}}
			f.Produce(&kgo.Record{Topic: topic, Key: values[i/4%4], Value: values[i%4], Headers: headers})
		}
		time.Sleep(settleTime)
		require.Equal(t, 40, handled.Len())
		for i, r := range handled.All() {
			_ = append(r.Key, "must not overwrite the value"[:1]...)
			assert.Equal(t, [][]byte{values[i/4%4], values[i%4]}, [][]byte{r.Key, r.Value})
			assert.Equal(t, `["index"="`+strconv.Itoa(i)+`"]`, r.Headers.String())
		}
	})
}

func TestQueueLimits_EvictionDoesNotSpreadOneDueTime(t *testing.T) {
	const partitionCount, recordCount, postponedOffset = 8, 4000, 2000
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, recordCount, recordCount, 0)
		var handled recordRecorder
		var isRecovered atomic.Bool
		config := listener.Config{Order: listener.Unordered, MaxQueuedBytes: 1_300_000, OnError: ignoreError, Backoff: 10 * time.Second, BackoffMax: 10 * time.Second}
		l := startListener(f, config, func(ctx context.Context, r kconsumer.Record) error {
			if r.Partition == 0 && r.Offset == postponedOffset {
				return listener.RetryAfter(6*time.Hour, nil)
			}
			if !isRecovered.Load() {
				return errBusy
			}
			return handled.Handle(ctx, r)
		})
		time.Sleep(settleTime)
		produceRecords(f, 1500, 1500, kafkatest.Range[int32](1, partitionCount)...)
		time.Sleep(time.Second)
		isRecovered.Store(true)
		time.Sleep(2 * time.Minute)
		require.Positive(t, l.Stats().Evicted)
		assert.Len(t, listOffsets(&handled, 0), recordCount-1)
	})
}
