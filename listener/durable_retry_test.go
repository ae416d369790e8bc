package listener_test

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/filestore"
)

// handlerCall is one call of a handler.
type handlerCall struct {
	record  kconsumer.Record
	attempt int
	at      time.Time
}

type callRecorder = kafkatest.Recorder[handlerCall]

// recordCalls returns a handler that adds each call to calls, and returns the result of respond.
func recordCalls(calls *callRecorder, respond func(handlerCall) error) listener.HandlerFunc {
	return func(ctx context.Context, r kconsumer.Record) error {
		call := handlerCall{r, listener.Attempt(ctx), time.Now()}
		calls.Add(call)
		return respond(call)
	}
}

func listCallsAt(calls *callRecorder, offset int64) []handlerCall {
	return slices.DeleteFunc(calls.All(), func(call handlerCall) bool { return call.record.Offset != offset })
}

// runWithRestarts runs runCount listeners in turn for settleTime each, and starts one every interval.
func runWithRestarts(f *kafkatest.Fixture, runCount int, interval time.Duration, start func() *runningListener) {
	for range runCount {
		l := start()
		time.Sleep(settleTime)
		require.NoError(f.T, l.stop())
		time.Sleep(interval - settleTime)
	}
}

func TestRetry_AttemptsAndDueTimeSurviveRestarts(t *testing.T) {
	for _, usesStore := range []bool{false, true} {
		t.Run("store "+strconv.FormatBool(usesStore), func(t *testing.T) {
			runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
				produceRecords(f, 6, 2, 0)
				var calls callRecorder
				var letters kafkatest.Recorder[listener.Failure]
				config := listener.Config{
					Order: order, Backoff: 30 * time.Minute, BackoffMax: time.Hour, MaxAttempts: 3,
					DeadLetters: listener.SinkFunc(letters.Handle), OnError: ignoreError,
				}
				if usesStore {
					store, err := filestore.Open(filepath.Join(t.TempDir(), "offsets.json"))
					require.NoError(t, err)
					defer func() { require.NoError(t, store.Close()) }()
					config.Broadcast = true
					config.Store = store
				}
				handler := recordCalls(&calls, func(call handlerCall) error {
					if call.record.Offset == 1 {
						return errBusy
					}
					return nil
				})
				runWithRestarts(f, 6, 21*time.Minute, func() *runningListener { return startListener(f, config, handler) })

				failed := listCallsAt(&calls, 1)
				require.Len(t, failed, 3)
				for i, minDelay := range []time.Duration{24 * time.Minute, 48 * time.Minute} {
					assert.Equal(t, i+2, failed[i+1].attempt)
					assert.GreaterOrEqual(t, failed[i+1].at.Sub(failed[i].at), minDelay)
				}
				require.Len(t, letters.All(), 1)
				assert.Equal(t, 3, letters.All()[0].Attempts)
				assert.Equal(t, 3+5, calls.Len())
				assert.Equal(t, order == listener.Unordered, listCallsAt(&calls, 3)[0].at.Before(failed[2].at), "offset 3 has the failing key")
			})
		})
	}
}

func TestRetry_PostponementSurvivesRebalancesAndRunsOnTime(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 1, 1, 0)
		var calls callRecorder
		var stalls kafkatest.Recorder[listener.Stall]
		handler := recordCalls(&calls, func(handlerCall) error {
			if calls.Len() == 1 {
				return listener.RetryAfter(5*time.Minute, nil)
			}
			return nil
		})
		config := listener.Config{Consumer: kafkatest.Eager.Apply(kconsumer.Config{}), OnStall: addTo(&stalls)}
		first := startListener(f, config, handler)
		time.Sleep(90 * time.Second)
		startListener(f, config, handler)
		time.Sleep(90 * time.Second)
		require.NoError(t, first.stop())
		time.Sleep(3 * time.Minute)
		require.Equal(t, 2, calls.Len())
		assert.WithinDuration(t, calls.All()[0].at.Add(5*time.Minute+time.Millisecond), calls.All()[1].at, time.Millisecond)
		assert.Equal(t, 1, calls.All()[1].attempt)
		assert.Empty(t, stalls.All())
	})
}

func TestRetry_BatchSplittingSurvivesRestarts(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 8, 1, 0)
		var letters kafkatest.Recorder[listener.Failure]
		config := listener.Config{Backoff: time.Minute, MaxAttempts: 1, DeadLetters: listener.SinkFunc(letters.Handle), OnError: ignoreError}
		runWithRestarts(f, 4, 2*time.Minute, func() *runningListener {
			return startBatchListener(f, config, func(_ context.Context, records []kconsumer.Record) error {
				if records[0].Offset == 0 {
					return errBusy
				}
				return nil
			})
		})
		assert.Equal(t, 1, letters.Len())
		assert.EqualValues(t, 8, fetchCommit(f).At)
	})
}
