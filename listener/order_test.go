package listener_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestOrder_ConcurrencyIsLimitedOnlyByOrderAndWorkers(t *testing.T) {
	runInEachOrder(t, 3, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 100, 5, 0, 1, 2)
		var handled recordRecorder
		checker := newOrderChecker(t, order)
		l := startListener(f, listener.Config{Order: order, Workers: 40}, checker.wrapHandler(delayBy(&handled, 10*time.Millisecond)))
		time.Sleep(settleTime)
		assert.Equal(t, map[int32]int64{0: 100, 1: 100, 2: 100}, f.CommittedOffsets())
		require.NoError(t, l.stop())
		assert.Equal(t, map[listener.Order]int{listener.ByPartition: 3, listener.ByKey: 15, listener.Unordered: 40}[order], checker.maxConcurrency)
		for p := range int32(3) {
			assert.Equal(t, kafkatest.OffsetRange(0, 100), listSortedOffsets(&handled, p))
		}
	})
}

func TestWorkers_AreSharedFairlyByPartitions(t *testing.T) {
	runInEachOrder(t, 4, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 1000, 1, 0, 1, 2, 3)
		var handled recordRecorder
		startListener(f, listener.Config{Order: order, Workers: 1}, delayBy(&handled, 51*time.Millisecond))
		time.Sleep(settleTime)
		for p := range int32(4) {
			assert.InDelta(t, handled.Len()/4, len(listOffsets(&handled, p)), 10)
		}
		assert.Greater(t, handled.Len(), 200)
	})
}

func TestOrder_EqualKeysAreNeverConcurrentOrReordered(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateTopic("refunds", 1)
		for _, name := range []string{topic, "refunds"} {
			for range 20 {
				for _, key := range [][]byte{nil, {}, []byte("a"), []byte("a"), []byte("b")} {
					f.Produce(&kgo.Record{Topic: name, Key: key})
				}
			}
		}
		var handled recordRecorder
		checker := newOrderChecker(t, listener.ByKey)
		l := startListener(f, listener.Config{Order: listener.ByKey, Topics: []string{topic, "refunds"}}, checker.wrapHandler(delayBy(&handled, time.Millisecond)))
		time.Sleep(settleTime)
		require.NoError(t, l.stop())
		assert.Equal(t, 200, handled.Len())
		assert.Equal(t, 8, checker.maxConcurrency, "four keys in each of two topics")
	})
}

func TestWorkers_OnePartitionSaturatesThousandWorkers(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 20_000, 10_000, 0)
		var handled recordRecorder
		startListener(f, listener.Config{Order: listener.ByKey, Workers: 1000, Broadcast: true}, delayBy(&handled, time.Second))
		time.Sleep(20*time.Second + 500*time.Millisecond)
		assert.Equal(t, 20_000, handled.Len())
	})
}

func TestRateLimit_AppliesToBacklog(t *testing.T) {
	runInEachOrder(t, 2, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 1000, 10, 0, 1)
		var handled recordRecorder
		startListener(f, listener.Config{Order: order, RateLimit: 100, Broadcast: true}, handled.Handle)
		time.Sleep(100 * time.Millisecond)
		assert.LessOrEqual(t, handled.Len(), 12)
		time.Sleep(9900 * time.Millisecond)
		assert.InDelta(t, 1000, handled.Len(), 5)
	})
}

func TestWrap_CallsFirstMiddlewareFirst(t *testing.T) {
	var calls []string
	newMiddleware := func(name string) listener.Middleware {
		return func(next listener.Handler) listener.Handler {
			return listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
				calls = append(calls, name)
				return next.Handle(ctx, r)
			})
		}
	}
	var handled recordRecorder
	h := listener.Wrap(listener.HandlerFunc(handled.Handle), newMiddleware("outer"), newMiddleware("inner"))
	require.NoError(t, h.Handle(t.Context(), kconsumer.Record{}))
	assert.Equal(t, []string{"outer", "inner"}, calls)
	assert.Equal(t, 1, handled.Len())
}

func TestOrder_SlowRecordAfterFastOnesDelaysNoOtherKey(t *testing.T) {
	for _, order := range []listener.Order{listener.ByKey, listener.Unordered} {
		kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			produceRecords(f, 3000, 3000, 0)
			var calls callRecorder
			startListener(f, listener.Config{Order: order, Workers: 2}, recordCalls(&calls, func(call handlerCall) error {
				if call.record.Offset == 2000 { // by then, a worker claims many keys at once
					time.Sleep(time.Second)
				}
				return nil
			}))
			time.Sleep(settleTime)
			require.Equal(t, 3000, calls.Len())
			assert.WithinDuration(t, listCallsAt(&calls, 2000)[0].at, calls.All()[2999].at, 10*time.Millisecond)
		})
	}
}
