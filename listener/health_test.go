package listener_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestHealth_FollowsLifecycleAndStuckHandler(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 5, 1, 0)
		time.Sleep(time.Minute)
		idle, err := listener.New(withDefaults(f, listener.Config{OnStall: func(listener.Stall) {}}), blockAt(new(recordRecorder), 2))
		require.NoError(t, err)
		require.ErrorIs(t, idle.Health(), kconsumer.ErrStarting)
		l := runListener(f, idle)
		time.Sleep(settleTime)
		require.NoError(t, l.Health())

		time.Sleep(time.Minute)
		require.ErrorIs(t, l.Health(), listener.ErrPartitionStalled)
		require.ErrorContains(t, l.Health(), "orders-0 has been at offset 2 for 1m6s, with 1 running")
		assert.Equal(t, 1, l.Stats().Stalled)
		assert.InDelta(t, 2*time.Minute+settleTime, l.Stats().OldestUnfinishedAge, float64(time.Second))

		require.NoError(t, l.Skip(f.Partition(0), 2))
		require.NoError(t, l.Health())
		time.Sleep(time.Second)
		assert.Zero(t, l.Stats().OldestUnfinishedAge)
		require.NoError(t, l.stop())
		require.ErrorIs(t, l.Health(), kconsumer.ErrClosed)
	})
}

func TestLog_FailureLinesSayWhatFollowsAndCountSuppressedOnes(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 20, 1, 0)
		var log kafkatest.LogRecorder
		config := listener.Config{Order: listener.Unordered, MaxAttempts: 2, DeadLetters: listener.SinkFunc(new(kafkatest.Recorder[listener.Failure]).Handle)}
		config.Consumer.Logger = slog.New(slog.NewTextHandler(&log, nil))
		l := startListener(f, config, func(context.Context, kconsumer.Record) error {
			return listener.RetryAfter(5500*time.Millisecond, errBusy)
		})
		time.Sleep(2500 * time.Millisecond)
		assert.Equal(t, 20, l.Stats().Retrying)
		time.Sleep(settleTime)
		assert.Regexp(t, `retrying the record" group=billing partition=orders-0 offset=\d+ attempts=1 max_attempts=2 retry_in=5.5s retry_at=2000`, log.String())
		assert.Regexp(t, `dead-letter sink" group=billing partition=orders-0 offset=\d+ attempts=2 max_attempts=2 error=`, log.String())
		assert.Contains(t, log.String(), `suppressed=19 message="a handler failed; sending the record to the dead-letter sink"`)
	})
}

func TestRun_ShutdownEndsWithin25SecondsWithFrozenBrokerAndStore(t *testing.T) {
	for name, test := range map[string]struct {
		blockedOffset int64
		usesStore     bool
	}{"idle": {-1, false}, "stuck handler": {7, false}, "stuck handler and store": {7, true}} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				proxy := f.NewProxy()
				config := listener.Config{Consumer: kconsumer.Config{Brokers: f.Brokers, Dialer: proxy.Dial, AutoCommitInterval: time.Hour}}
				if test.usesStore {
					config.Store = frozenStore{}
				}
				produceRecords(f, 10, 1, 0)
				l := startListener(f, config, blockAt(new(recordRecorder), test.blockedOffset))
				time.Sleep(settleTime)
				proxy.Handle(kafkatest.Drop)
				start := time.Now()
				err := l.stop()
				assert.LessOrEqual(t, time.Since(start), 25*time.Second)
				require.ErrorContains(t, err, "the shutdown timed out waiting for the cluster")
				assert.NotContains(t, err.Error(), kconsumer.ErrClosed.Error())
			})
		})
	}
}

// frozenStore is empty, and its saves never complete.
type frozenStore struct{}

func (frozenStore) Load(context.Context, []kconsumer.TopicPartition) ([]kconsumer.Offset, error) {
	return nil, nil
}

func (frozenStore) Save(ctx context.Context, _ []kconsumer.Offset) error {
	<-ctx.Done()
	return ctx.Err()
}
