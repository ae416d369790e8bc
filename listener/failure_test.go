package listener_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

var errBusy = errors.New("the database is busy")

type deadLetterRecorder struct {
	kafkatest.Recorder[listener.Failure]
}

func (d *deadLetterRecorder) Put(_ context.Context, failure listener.Failure) error {
	d.Add(failure)
	return nil
}

func TestRetry_BlocksOnlyRecordsOrderedAfterFailure(t *testing.T) {
	runInEachOrder(t, 2, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 9, 3, 0, 1)
		var handled recordRecorder
		var failures kafkatest.Recorder[error]
		recoveryTime := time.Now().Add(time.Minute)
		l := startListener(f, listener.Config{Order: order, Workers: 1, OnError: addTo(&failures)}, newOrderChecker(t, order).wrapHandler(failAt(&handled, 1, func(context.Context) error {
			if time.Now().Before(recoveryTime) {
				return errBusy
			}
			return nil
		})))
		time.Sleep(settleTime)
		expected := map[listener.Order][]int64{listener.ByPartition: {0}, listener.ByKey: {0, 2, 3, 5, 6, 8}, listener.Unordered: {0, 2, 3, 4, 5, 6, 7, 8}}
		assert.Equal(t, expected[order], listSortedOffsets(&handled, 0))
		assert.Equal(t, map[int32]int64{0: 1, 1: 9}, f.CommittedOffsets())
		blocked := l.Stats().Partitions[0]
		assert.Equal(t, 1, blocked.Retrying)
		assert.EqualValues(t, 9-len(expected[order]), l.Stats().Lag, "although all records are polled")
		assert.EqualValues(t, 1, blocked.Unfinished)
		require.ErrorIs(t, blocked.LastFailure, errBusy)
		require.EqualError(t, failures.All()[0], "handling orders-0 at offset 1: the database is busy")

		time.Sleep(2 * time.Minute)
		assert.Equal(t, kafkatest.OffsetRange(0, 9), listSortedOffsets(&handled, 0))
		assert.Nil(t, l.Stats().Partitions[0].LastFailure)
		assert.Equal(t, listener.Totals{Finished: 18, Failures: int64(len(failures.All()))}, l.Stats().Totals)
	})
}

func TestRetry_BacksOffToMaximumAndIsUnlimitedWithNoSink(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 1, 1, 0)
		var attemptTimes kafkatest.Recorder[time.Time]
		startListener(f, listener.Config{Backoff: time.Second, BackoffMax: 8 * time.Second}, func(ctx context.Context, _ kconsumer.Record) error {
			attemptTimes.Add(time.Now())
			assert.Len(t, attemptTimes.All(), listener.Attempt(ctx))
			return errBusy
		})
		time.Sleep(10 * time.Minute)
		times := attemptTimes.All()
		require.Greater(t, len(times), 70)
		for i := range times[1:] {
			assert.InEpsilon(t, 0.9*float64(time.Second<<min(i, 3)), float64(times[i+1].Sub(times[i])), 0.112)
		}
	})
}

func TestRetry_AppliesToPanicsAndTimeouts(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 2, 1, 0)
		var handled recordRecorder
		var failures kafkatest.Recorder[error]
		startListener(f, listener.Config{HandlerTimeout: time.Second, OnError: addTo(&failures)}, failAt(&handled, 0, func(ctx context.Context) error {
			switch listener.Attempt(ctx) {
			case 1:
				panic(errBusy)
			case 2:
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		time.Sleep(settleTime)
		assert.Equal(t, kafkatest.OffsetRange(0, 2), listOffsets(&handled, 0))
		require.Len(t, failures.All(), 2)
		panicErr, _ := errors.AsType[*listener.PanicError](failures.All()[0])
		require.ErrorIs(t, panicErr, errBusy)
		assert.Contains(t, panicErr.Error(), "failure_test.go")
		assert.ErrorIs(t, failures.All()[1], context.DeadlineExceeded)
	})
}

func TestGoexit_IsRetriedAndWorkerIsReplaced(t *testing.T) {
	exitTwice := func(ctx context.Context) error {
		if listener.Attempt(ctx) <= 2 {
			runtime.Goexit()
		}
		return nil
	}
	runInEachOrder(t, 2, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 3, 1, 0, 1)
		var handled recordRecorder
		var failures kafkatest.Recorder[error]
		l := startListener(f, listener.Config{Order: order, Workers: 1, OnError: addTo(&failures)}, failAt(&handled, 1, exitTwice))
		time.Sleep(settleTime)
		assert.Equal(t, kafkatest.OffsetRange(0, 3), listSortedOffsets(&handled, 0))
		assert.Equal(t, map[int32]int64{0: 3, 1: 3}, f.CommittedOffsets())
		require.Len(t, failures.All(), 2)
		require.ErrorContains(t, failures.All()[0], "at offset 1: panic: runtime.Goexit was called")
		require.ErrorContains(t, failures.All()[0], "failure_test.go")
		require.NoError(t, l.stop())
	})
}

func TestGoexit_InBatchHandlerOrSinkIsFailure(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 4, 1, 0)
		var sink deadLetterRecorder
		var once sync.Once
		flakySink := listener.SinkFunc(func(ctx context.Context, failure listener.Failure) error {
			once.Do(runtime.Goexit)
			return sink.Put(ctx, failure)
		})
		config := listener.Config{Workers: 1, MaxAttempts: 2, DeadLetters: flakySink, CommitEach: true}
		l := startBatchListener(f, config, func(_ context.Context, records []kconsumer.Record) error {
			if slices.ContainsFunc(records, func(r kconsumer.Record) bool { return r.Offset == 2 }) {
				runtime.Goexit()
			}
			return nil
		})
		time.Sleep(settleTime)
		require.Len(t, sink.All(), 1)
		assert.EqualValues(t, 2, sink.All()[0].Record.Offset)
		assert.EqualValues(t, 4, fetchCommit(f).At)
		require.NoError(t, l.stop())
	})
}

func TestGoexit_InOnErrorOrOnStallDoesNotStopListener(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 3, 1, 0)
		var handled recordRecorder
		var stalls kafkatest.Recorder[listener.Stall]
		l := startListener(f, listener.Config{
			Workers: 1, StallTimeout: time.Second,
			OnError: func(error) { runtime.Goexit() },
			OnStall: func(stall listener.Stall) { stalls.Add(stall); runtime.Goexit() },
		}, failAt(&handled, 1, func(ctx context.Context) error {
			if listener.Attempt(ctx) == 1 {
				return listener.RetryAfter(5*time.Second, errBusy)
			}
			return nil
		}))
		time.Sleep(time.Minute)
		assert.Equal(t, kafkatest.OffsetRange(0, 3), listSortedOffsets(&handled, 0))
		assert.Greater(t, len(stalls.All()), 1)
		require.NoError(t, l.stop())
	})
}

func TestRetryAfter_OverridesBackoff(t *testing.T) {
	for cause, expectedDeadLetterCount := range map[error]int{errBusy: 1, nil: 0} {
		kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			produceRecords(f, 1, 1, 0)
			var attemptTimes kafkatest.Recorder[time.Time]
			var sink deadLetterRecorder
			startListener(f, listener.Config{DeadLetters: &sink, MaxAttempts: 3}, func(context.Context, kconsumer.Record) error {
				attemptTimes.Add(time.Now())
				return listener.RetryAfter(7*time.Second, cause)
			})
			time.Sleep(time.Minute)
			assert.Equal(t, 7*time.Second, attemptTimes.All()[2].Sub(attemptTimes.All()[1]))
			assert.Len(t, sink.All(), expectedDeadLetterCount, "a delay with no error does not count as an attempt")
		})
	}
}

func TestDeadLetters_ReceiveRecordAfterPermanentErrorOrMaxAttempts(t *testing.T) {
	for attempts, err := range map[int]error{10: errBusy, 1: listener.Permanent(errBusy)} {
		runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
			produceRecords(f, 3, 1, 0)
			var handled recordRecorder
			var sink deadLetterRecorder
			l := startListener(f, listener.Config{Order: order, DeadLetters: &sink}, failAt(&handled, 1, alwaysReturn(err)))
			time.Sleep(2 * time.Minute)
			require.Len(t, sink.All(), 1)
			assert.EqualValues(t, 1, sink.All()[0].Record.Offset)
			assert.Equal(t, attempts, sink.All()[0].Attempts)
			require.ErrorIs(t, sink.All()[0].Err, errBusy)
			assert.Equal(t, []int64{0, 2}, listSortedOffsets(&handled, 0))
			assert.EqualValues(t, 3, fetchCommit(f).At)
			assert.Equal(t, listener.Totals{Finished: 3, Failures: int64(attempts), DeadLetters: 1}, l.Stats().Totals)
		})
	}
}

func TestDeadLetters_RecordIsUnfinishedUntilPutSucceeds(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 3, 1, 0)
		var handled recordRecorder
		var sink deadLetterRecorder
		var failures kafkatest.Recorder[error]
		recoveryTime := time.Now().Add(time.Minute)
		flakySink := listener.SinkFunc(func(ctx context.Context, failure listener.Failure) error {
			if time.Now().Before(recoveryTime) {
				panic("the sink is down")
			}
			return sink.Put(ctx, failure)
		})
		l := startListener(f, listener.Config{DeadLetters: flakySink, OnError: addTo(&failures)}, failAt(&handled, 1, alwaysReturn(listener.Permanent(errBusy))))
		time.Sleep(settleTime)
		assert.EqualValues(t, 1, fetchCommit(f).At)
		require.ErrorContains(t, failures.All()[1], "DeadLetters.Put failed: panic: the sink is down")
		time.Sleep(2 * time.Minute)
		assert.EqualValues(t, 3, fetchCommit(f).At)
		require.Len(t, sink.All(), 1)
		require.ErrorIs(t, sink.All()[0].Err, errBusy)
		assert.EqualValues(t, 1, l.Stats().Failures, "the handler is not called again")
	})
}

func TestRun_ReturnsPermanentErrorWithNoSinkAndLosesNoRecord(t *testing.T) {
	runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 5, 1, 0)
		var handled recordRecorder
		err := startListener(f, listener.Config{Order: order}, failAt(&handled, 2, alwaysReturn(listener.Permanent(errBusy)))).waitForResult()
		require.ErrorContains(t, err, "handling orders-0 at offset 2: the database is busy (the error is Permanent and Config.DeadLetters is not set")
		failure, _ := errors.AsType[*listener.Failure](err)
		assert.EqualValues(t, 2, failure.Record.Offset)
		assert.True(t, listener.IsPermanent(err))
		assert.EqualValues(t, 2, fetchCommit(f).At)
		assert.ElementsMatch(t, kafkatest.OffsetRange(0, 5), append(consumeRemaining(f, listener.Config{}), listOffsets(&handled, 0)...))
	})
}

func TestRetry_FailureLogIsRateLimited(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 1000, 1, 0)
		var log bytes.Buffer
		config := listener.Config{Order: listener.Unordered, Consumer: kconsumer.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}}
		l := startListener(f, config, func(context.Context, kconsumer.Record) error { return errors.New("bad \x1b[2J\nvalue") })
		time.Sleep(settleTime)
		require.NoError(t, l.stop())
		assert.InDelta(t, 7, strings.Count(log.String(), "error="), 6)
		assert.Contains(t, log.String(), `error="bad \x1b[2J\nvalue"`)
	})
}
