package listener_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestCommit_NeverPassesUnfinishedRecord(t *testing.T) {
	runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 10, 10, 0)
		var handled recordRecorder
		l := startListener(f, listener.Config{Order: order}, blockAt(&handled, 4))
		time.Sleep(settleTime)
		assert.EqualValues(t, 4, fetchCommit(f).At)
		require.NoError(t, l.stop())
		assert.EqualValues(t, 4, fetchCommit(f).At)

		rerun := consumeRemaining(f, listener.Config{Order: order})
		assert.Equal(t, kafkatest.OffsetRange(0, 10), slices.Sorted(slices.Values(append(rerun, listOffsets(&handled, 0)...))), "each record is finished once")
		assert.EqualValues(t, 10, fetchCommit(f).At)
		assert.NotContains(t, fetchCommit(f).Metadata, "finished=")
	})
}

func TestCommit_NextOwnerRunsOnlyUnfinishedRecords(t *testing.T) {
	runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 100, 7, 0)
		finishAllExcept(f, listener.Config{}, 3, 40, 41, 98)
		assert.Regexp(t, `^kconsumer/1 topic=\S{22} finished=\S+ partitions=1 log=\S+$`, fetchCommit(f).Metadata)
		assert.Equal(t, []int64{3, 40, 41, 98}, consumeRemaining(f, listener.Config{Order: order}))
	})
}

func TestCommit_FinishedSetSurvivesOwnersThatStopWithinIt(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 100, 100, 0)
		finishAllExcept(f, listener.Config{}, 3, 5, 40, 98)

		slow := listener.Config{MaxQueuedRecords: 1, ShutdownTimeout: time.Second, Consumer: kconsumer.Config{MaxPollRecords: 5}}
		l := startListener(f, slow, blockAt(new(recordRecorder), 5))
		time.Sleep(settleTime)
		assert.EqualValues(t, 3, l.Stats().Skipped)
		require.NoError(t, l.stop())

		runPaused(f, listener.Config{})
		assert.Equal(t, []int64{5, 40, 98}, consumeRemaining(f, listener.Config{}))
	})
}

func TestCommit_InvalidFinishedSetIsIgnored(t *testing.T) {
	for name, modify := range map[string]func(*kadm.Offset){
		"the commit was moved back": func(o *kadm.Offset) { o.At = 1 },
		"another topic's":           func(o *kadm.Offset) { o.Metadata = strings.Replace(o.Metadata, "topic=", "topic=x", 1) },
		"a later version":           func(o *kadm.Offset) { o.Metadata = strings.Replace(o.Metadata, "/1", "/2", 1) },
		"foreign":                   func(o *kadm.Offset) { o.Metadata = "other " + o.Metadata },
		"not base64":                func(o *kadm.Offset) { o.Metadata = strings.Replace(o.Metadata, "finished=", "finished=!", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				produceRecords(f, 10, 10, 0)
				finishAllExcept(f, listener.Config{}, 3)
				commit := fetchCommit(f)
				modify(&commit)
				commitOffset(f, commit)
				assert.Equal(t, kafkatest.OffsetRange(commit.At, 10), consumeRemaining(f, listener.Config{}))
			})
		})
	}
}

func TestCommit_SeekOnAssignmentReplaysFinishedRecords(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 10, 10, 0)
		finishAllExcept(f, listener.Config{}, 3)
		seek := func(_ context.Context, c *kconsumer.Consumer, _ []kconsumer.TopicPartition) error {
			return c.Seek(f.Partition(0), 5)
		}
		assert.Equal(t, kafkatest.OffsetRange(5, 10), consumeRemaining(f, listener.Config{Consumer: kconsumer.Config{OnAssigned: seek}}))
	})
}

func TestCommit_DispatchStopsBeforeFinishedSetExceedsMetadataLimit(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		const count = 16_000
		produceRecords(f, count, 2, 0)
		var handled recordRecorder
		config := listener.Config{Order: listener.Unordered}
		config.Consumer.AutoOffsetReset = kconsumer.ResetByDuration(time.Hour)
		l := startListener(f, config, func(ctx context.Context, r kconsumer.Record) error {
			if r.Offset%2 == 0 {
				return listener.RetryAfter(2*settleTime-time.Second, nil)
			}
			return handled.Handle(ctx, r)
		})
		time.Sleep(settleTime)
		require.NoError(t, l.stop())
		assert.InDelta(t, 6900, handled.Len(), 100)
		assert.InDelta(t, 3600, len(fetchCommit(f).Metadata), 150)

		rerun := consumeRemaining(f, config)
		assert.Equal(t, kafkatest.OffsetRange(0, count), slices.Sorted(slices.Values(append(rerun, listOffsets(&handled, 0)...))))
	})
}

func TestCommitEach_CommitsBeforeNextRecordInOrderStarts(t *testing.T) {
	for _, order := range []listener.Order{listener.ByPartition, listener.ByKey} {
		kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			produceRecords(f, 20, 1, 0)
			var handled recordRecorder
			config := listener.Config{Order: order, CommitEach: true, Consumer: kconsumer.Config{AutoCommitInterval: time.Hour}}
			startListener(f, config, func(ctx context.Context, r kconsumer.Record) error {
				assert.Equal(t, r.Offset, f.CommittedOffsets()[0])
				return handled.Handle(ctx, r)
			})
			time.Sleep(settleTime)
			assert.Equal(t, 20, handled.Len())
			assert.EqualValues(t, 20, fetchCommit(f).At)
		})
	}
}

func TestCommit_CoversOnlyFinishedRecordsWhenQueueIsDiscarded(t *testing.T) {
	runInEachOrder(t, 2, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
		produceRecords(f, 400, 5, 0, 1)
		var handled recordRecorder
		var mu sync.Mutex
		checkedCount := 0
		proxy := f.NewProxy()
		proxy.Handle(func(x *kafkatest.Exchange) {
			mu.Lock()
			defer mu.Unlock()
			for _, p := range x.Request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions {
				assert.Subset(t, listOffsets(&handled, p.Partition), kafkatest.OffsetRange(0, p.Offset))
				checkedCount++
			}
		}, kmsg.OffsetCommit)
		config := listener.Config{Order: order, Workers: 3, Consumer: kconsumer.Config{
			Brokers: f.Brokers, Dialer: proxy.Dial, AutoCommitInterval: time.Millisecond, HeartbeatInterval: 20 * time.Millisecond,
		}}
		var previous *runningListener
		for round := range 30 {
			current := startListener(f, config, delayBy(&handled, 17*time.Millisecond))
			time.Sleep(time.Duration(50+round*3) * time.Millisecond)
			if previous != nil {
				require.NoError(t, previous.stop())
			}
			previous = current
		}
		kafkatest.WaitUntil(t, "all records are finished", func() bool { return handled.Len() >= 800 })
		require.NoError(t, previous.stop())
		assert.Equal(t, kafkatest.OffsetRange(0, 400), listSortedOffsets(&handled, 0))
		assert.Equal(t, kafkatest.OffsetRange(0, 400), listSortedOffsets(&handled, 1))
		assert.Greater(t, checkedCount, 30)
	})
}

func TestWaitCaughtUp_WaitsForHandlers(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 10, 10, 0, 1)
		var handled recordRecorder
		l := startListener(f, listener.Config{}, delayBy(&handled, time.Second))
		require.NoError(t, l.Consumer().WaitCaughtUp(t.Context()))
		assert.Equal(t, 20, handled.Len())
	})
}

func TestCommit_IncludesFinishedRecordsOfUnreleasedClaim(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.Produce(&kgo.Record{Topic: topic, Key: []byte("other")}, &kgo.Record{Topic: topic}, &kgo.Record{Topic: topic}, &kgo.Record{Topic: topic})
		l := startListener(f, listener.Config{Order: listener.ByKey}, blockAt(new(recordRecorder), 0, 3))
		time.Sleep(settleTime)
		atCrash := fetchCommit(f)
		require.NoError(t, l.stop())
		commitOffset(f, atCrash)
		assert.Equal(t, []int64{0, 3}, consumeRemaining(f, listener.Config{}))
	})
}
