package listener_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestQueueLimits_BlockedKeyUsesBoundedMemoryWhileOtherPartitionsProgress(t *testing.T) {
	for name, config := range map[string]listener.Config{"by records": {MaxQueuedRecords: 100}, "by bytes": {MaxQueuedBytes: 100 * 210}} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 3, func(t *testing.T, f *kafkatest.Fixture) {
				var handled recordRecorder
				var stalls kafkatest.Recorder[listener.Stall]
				config.Order = listener.ByKey
				config.OnStall = addTo(&stalls)
				config.OnError = func(error) {}
				config.Consumer.MaxPollRecords = 20
				recoveryTime := time.Now().Add(100 * time.Second)
				l := startListener(f, config, newOrderChecker(t, listener.ByKey).wrapHandler(failAt(&handled, 0, func(context.Context) error {
					if time.Now().Before(recoveryTime) {
						return errBusy
					}
					return nil
				})))
				for range 45 {
					produceRecords(f, 40, 2, 0, 1, 2)
					time.Sleep(2 * time.Second)
					require.LessOrEqual(t, l.Stats().Partitions[0].Queued, 120)
				}
				assert.True(t, l.Stats().Partitions[0].Throttled)
				assert.Len(t, listOffsets(&handled, 1), 1800)
				assert.Len(t, listOffsets(&handled, 2), 1800)
				require.Len(t, stalls.All(), 1)
				assert.Zero(t, stalls.All()[0].Partition)
				assert.Equal(t, time.Minute, stalls.All()[0].For)
				require.ErrorIs(t, stalls.All()[0].LastFailure, errBusy)

				time.Sleep(time.Minute)
				assert.Equal(t, kafkatest.OffsetRange(0, 1800), listSortedOffsets(&handled, 0))
				assert.Zero(t, l.Stats().QueuedBytes)
			})
		})
	}
}

func TestQueueLimits_TotalOfManyPartitionsIsBounded(t *testing.T) {
	const partitions, limit = 200, 500_000
	for name, handle := range map[string]func(context.Context) error{
		"slow":    func(context.Context) error { time.Sleep(time.Second); return nil },
		"failing": alwaysReturn(errBusy),
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, partitions, func(t *testing.T, f *kafkatest.Fixture) {
				produceRecords(f, 100, 1, kafkatest.Range[int32](0, partitions)...)
				recoveryTime := time.Now().Add(settleTime)
				config := listener.Config{Workers: 4, MaxQueuedBytes: limit, OnError: func(error) {}, BackoffMax: time.Second}
				l := startListener(f, config, func(ctx context.Context, _ kconsumer.Record) error {
					if time.Now().Before(recoveryTime) {
						return handle(ctx)
					}
					return nil
				})
				time.Sleep(settleTime - time.Second)
				assert.InDelta(t, 800_000, l.Stats().QueuedBytes, 400_000, "of 5,800,000: at most twice the limit and one poll")
				time.Sleep(settleTime)
				assert.EqualValues(t, partitions*100, l.Stats().Finished)
			})
		})
	}
}

func TestQueueLimits_HandlerSlowerThanMaxPollIntervalRunsOnce(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 3, 1, 0)
		var handled recordRecorder
		var calls kafkatest.Recorder[int64]
		config := listener.Config{MaxQueuedRecords: 1, Consumer: kconsumer.Config{MaxPollInterval: 10 * time.Second}}
		startListener(f, config, func(ctx context.Context, r kconsumer.Record) error {
			calls.Add(r.Offset)
			return delayBy(&handled, time.Minute)(ctx, r)
		})
		time.Sleep(3*time.Minute + settleTime)
		assert.Equal(t, kafkatest.OffsetRange(0, 3), calls.All())
		assert.EqualValues(t, 3, fetchCommit(f).At)
	})
}

func TestOnStall_IgnoresIdlePausedAndSlowPartitions(t *testing.T) {
	kafkatest.RunOnFake(t, 3, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 100, 1, 1, 2)
		var stalls kafkatest.Recorder[listener.Stall]
		l := startListener(f, listener.Config{OnStall: addTo(&stalls), StallTimeout: 10 * time.Second}, delayBy(new(recordRecorder), 9*time.Second))
		l.Pause(f.Partition(1))
		time.Sleep(time.Minute)
		produceRecords(f, 1, 1, 0)
		time.Sleep(time.Minute)
		assert.Empty(t, stalls.All())
		assert.Greater(t, l.Stats().Finished, int64(10))
	})
}

func TestQueueLimits_PausedFullPartitionsDoNotBlockOthers(t *testing.T) {
	kafkatest.RunOnFake(t, 3, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 3, 1, 0)
		produceRecords(f, 100, 1, 1)
		var handled recordRecorder
		l := startListener(f, listener.Config{Workers: 1, MaxQueuedBytes: 5000}, delayBy(&handled, time.Second))
		time.Sleep(1500 * time.Millisecond)
		l.Pause(f.Partition(0), f.Partition(1))
		produceRecords(f, 1, 1, 2)
		time.Sleep(settleTime)
		assert.Equal(t, []int64{0}, listOffsets(&handled, 2))
	})
}
