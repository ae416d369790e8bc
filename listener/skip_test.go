package listener_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func ignoreError(error) {}

// listOffsetsExcept returns the offsets from 0 to end, without excluded.
func listOffsetsExcept(end int64, excluded ...int64) []int64 {
	return slices.DeleteFunc(kafkatest.OffsetRange(0, end), func(offset int64) bool { return slices.Contains(excluded, offset) })
}

func TestSkip_FinishesOneRecordAndRepeatsNoOther(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"failing": alwaysReturn(listener.RetryAfter(time.Hour, errBusy)),
		"stuck": func(ctx context.Context) error {
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), listener.ErrSkipped)
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
				produceRecords(f, 1000, 10, 0)
				var handled recordRecorder
				l := startListener(f, listener.Config{Order: order, OnError: ignoreError}, failAt(&handled, 500, fail))
				time.Sleep(settleTime)
				require.ErrorIs(t, l.Skip(f.Partition(0), 499), listener.ErrFinished)
				require.ErrorIs(t, l.Skip(f.Partition(0), 1000), listener.ErrNotQueued)
				require.ErrorIs(t, l.Skip(f.Partition(1), 500), kconsumer.ErrNotAssigned)
				require.NoError(t, l.Skip(f.Partition(0), 500))
				require.ErrorIs(t, l.Skip(f.Partition(0), 500), listener.ErrFinished)
				time.Sleep(settleTime)
				assert.Equal(t, listOffsetsExcept(1000, 500), listSortedOffsets(&handled, 0))
				assert.EqualValues(t, 1000, fetchCommit(f).At)
				stats := l.Stats()
				assert.Equal(t, [3]int64{999, 1, 0}, [3]int64{stats.Finished, stats.ManualSkips, int64(stats.QueuedBytes)})
			})
		})
	}
}

func TestSkip_RecordBehindFailingOneStaysSkippedAfterRestart(t *testing.T) {
	runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 10, 1, 0)
		config := listener.Config{Order: order, OnError: ignoreError, BackoffMax: time.Second}
		l := startListener(f, config, func(context.Context, kconsumer.Record) error { return errBusy })
		time.Sleep(settleTime)
		require.NoError(t, l.Skip(f.Partition(0), 4))
		require.NoError(t, l.stop())
		assert.Equal(t, listOffsetsExcept(10, 4), consumeRemaining(f, config))
	})
}

func TestSkip_RefusesMoreSkipsThanCommitCanList(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 40, 1, 0)
		var handled recordRecorder
		l := startListener(f, listener.Config{}, blockAt(&handled, 0))
		time.Sleep(settleTime)
		for offset := range int64(32) {
			require.NoError(t, l.Skip(f.Partition(0), offset+1))
		}
		require.ErrorContains(t, l.Skip(f.Partition(0), 33), "at most 32")
		require.NoError(t, l.Skip(f.Partition(0), 0))
		time.Sleep(settleTime)
		assert.Equal(t, kafkatest.OffsetRange(33, 40), listOffsets(&handled, 0))
	})
}

func TestSkip_CancelsStuckBatchAndDispatchesItsOtherRecords(t *testing.T) {
	runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 10, 3, 0)
		var handled recordRecorder
		l := startBatchListener(f, listener.Config{Order: order}, func(ctx context.Context, records []kconsumer.Record) error {
			if slices.ContainsFunc(records, func(r kconsumer.Record) bool { return r.Offset == 4 }) {
				<-ctx.Done()
				return ctx.Err()
			}
			handled.Add(records...)
			return nil
		})
		time.Sleep(settleTime)
		require.NoError(t, l.Skip(f.Partition(0), 4))
		time.Sleep(settleTime)
		assert.Equal(t, listOffsetsExcept(10, 4), listSortedOffsets(&handled, 0))
		assert.EqualValues(t, 10, fetchCommit(f).At)
	})
}

func TestDeadLetter_SkipsRecordOnlyAfterSinkStoredIt(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 10, 2, 0)
		var handled recordRecorder
		var stored kafkatest.Recorder[listener.Failure]
		sinkErr := context.DeadlineExceeded
		config := listener.Config{Order: listener.ByKey, OnError: ignoreError, DeadLetters: listener.SinkFunc(func(_ context.Context, f listener.Failure) error {
			if sinkErr == nil {
				stored.Add(f)
			}
			return sinkErr
		})}
		l := startListener(f, config, failAt(&handled, 2, alwaysReturn(listener.RetryAfter(time.Hour, errBusy))))
		time.Sleep(settleTime)
		require.ErrorIs(t, l.DeadLetter(t.Context(), f.Partition(0), 2), sinkErr)
		time.Sleep(settleTime)
		assert.EqualValues(t, 2, fetchCommit(f).At)

		sinkErr = nil
		require.NoError(t, l.DeadLetter(t.Context(), f.Partition(0), 2))
		time.Sleep(settleTime)
		assert.Equal(t, listOffsetsExcept(10, 2), listSortedOffsets(&handled, 0))
		require.Len(t, stored.All(), 1)
		letter := stored.All()[0]
		assert.Equal(t, listener.Failure{Record: letter.Record, Group: group, Attempts: 1, Err: letter.Err}, letter)
		assert.EqualValues(t, 2, letter.Record.Offset)
		require.ErrorIs(t, letter.Err, listener.ErrSkipped)
		require.ErrorIs(t, letter.Err, errBusy)
	})
}

func TestSeek_RefusesOffsetOutsideLog(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 10, 1, 0)
		l := startListener(f, listener.Config{ShutdownTimeout: time.Second}, blockAt(new(recordRecorder), 3))
		time.Sleep(settleTime)
		for _, offset := range []int64{-1, 11, 1_000_000} {
			err := l.Seek(f.Partition(0), offset)
			require.ErrorIs(t, err, kconsumer.ErrOffsetOutOfRange)
			require.ErrorContains(t, err, "the log starts at 0 and ends at 10")
		}
		time.Sleep(settleTime)
		assert.EqualValues(t, 3, fetchCommit(f).At)

		l.PauseAll()
		time.Sleep(settleTime)
		produceRecords(f, 5, 1, 0)
		require.NoError(t, l.Seek(f.Partition(0), 15), "the cached high watermark is stale")
	})
}

func TestProgress_SkipOfStoppedGroupKeepsOtherRecordsStatus(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 100, 1, 0)
		finishAllExcept(f, listener.Config{}, 0, 7, 50)
		produceRecords(f, 3, 1, 0)
		stored := fetchCommit(f)
		commit := kconsumer.Offset{Topic: topic, Offset: stored.At, Metadata: stored.Metadata}
		newRecord := func(offset int64) kconsumer.Record {
			return kconsumer.Record{Topic: topic, Offset: offset, LeaderEpoch: kconsumer.EpochOf(0)}
		}
		_, err := listener.ParseProgress(commit, [16]byte{}).Skip(newRecord(8))
		require.ErrorIs(t, err, listener.ErrFinished)
		for i, offset := range []int64{50, 0, 101} {
			progress := listener.ParseProgress(commit, [16]byte{})
			assert.EqualValues(t, 6-i, progress.CountUnfinished(103))
			commit, err = progress.Skip(newRecord(offset))
			require.NoError(t, err)
			assert.True(t, listener.ParseProgress(commit, [16]byte{}).IsFinished(newRecord(offset)))
		}
		assert.EqualValues(t, 3, listener.ParseProgress(commit, [16]byte{}).CountUnfinished(103))
		assert.EqualValues(t, 102, listener.ParseProgress(commit, [16]byte{9}).CountUnfinished(103), "the set is for another topic ID")
		stored.At = commit.Offset
		stored.Metadata = commit.Metadata
		commitOffset(f, stored)
		assert.Equal(t, []int64{7, 100, 102}, consumeRemaining(f, listener.Config{}))
	})
}
