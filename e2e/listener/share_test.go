//go:build unix

package listener_test

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// shareFixture is a share group on a topic with one partition, and a config that records dead letters.
type shareFixture struct {
	*kafkatest.Fixture
	config  listener.Config
	letters kafkatest.Recorder[listener.Failure]
}

func runOnShareGroup(t *testing.T, groupConfigs []string, test func(*testing.T, *shareFixture)) {
	matrix := kafkatest.Matrix{Real: true, Protocols: []kafkatest.Protocol{kafkatest.Classic}, RealFeatures: []kafkatest.Feature{kafkatest.ShareGroups}}
	matrix.Run(t, func(t *testing.T, fixture *kafkatest.Fixture) {
		f := &shareFixture{Fixture: fixture}
		f.CreateShareGroup(groupConfigs...)
		f.config = listener.Config{
			Consumer: f.WithDefaults(kconsumer.Config{GroupID: f.Group}), Topics: []string{f.Topic},
			ShareGroup: true, DeadLetters: listener.SinkFunc(f.letters.Handle),
		}
		test(t, f)
	})
}

// waitUntilAcknowledged waits until the broker has no unfinished record of the group.
func (f *shareFixture) waitUntilAcknowledged() {
	f.T.Helper()
	observer := f.NewShareMember(kconsumer.Config{}) // it never polls, so it does not join
	waitUntil(f.Fixture, "the lag is 0", func() bool {
		lags, err := observer.Lag(f.T.Context(), f.Topic)
		return err == nil && len(lags) == 1 && lags[0].Lag == 0
	})
}

func listDeliveryCounts(handled *recorder) (counts []int16) {
	for _, r := range handled.All() {
		counts = append(counts, r.DeliveryCount)
	}
	return counts
}

func TestShareGroup_HandlerOfThreeLockDurationsFinishesOnce(t *testing.T) {
	const lockDuration = 4 * time.Second
	runOnShareGroup(t, []string{fmt.Sprint("share.record.lock.duration.ms=", lockDuration.Milliseconds())}, func(t *testing.T, f *shareFixture) {
		var started, handled recorder
		for range 2 {
			runListener(f.Fixture, f.config, func(ctx context.Context, r kconsumer.Record) error {
				started.Add(r)
				assert.True(t, workload.Sleep(ctx, 3*lockDuration), "the call was cancelled: %v", context.Cause(ctx))
				return handled.Handle(ctx, r)
			})
		}
		produceKeyed(f.Fixture, 1, 0)
		waitForRecordCount(f.Fixture, &handled, 1)
		f.waitUntilAcknowledged()
		assert.Equal(t, []int16{1}, listDeliveryCounts(&started))
	})
}

func TestShareGroup_SlowHandlerOnBacklogSeesOnlyFirstDeliveries(t *testing.T) {
	const recordCount = 320 // 8 s of work, which is two lock durations
	runOnShareGroup(t, []string{"share.record.lock.duration.ms=4000"}, func(t *testing.T, f *shareFixture) {
		produceKeyed(f.Fixture, recordCount, 0)
		f.config.Workers = 2
		var handled recorder
		for range 2 {
			runListener(f.Fixture, f.config, func(ctx context.Context, r kconsumer.Record) error {
				time.Sleep(100 * time.Millisecond)
				return handled.Handle(ctx, r)
			})
		}
		waitForRecordCount(f.Fixture, &handled, recordCount)
		f.waitUntilAcknowledged()
		assert.Equal(t, kafkatest.OffsetRange(0, recordCount), sortedOffsets(&handled)[0])
		assert.Equal(t, []int16{1}, slices.Compact(listDeliveryCounts(&handled)))
	})
}

func TestShareGroup_FailingRecordIsDeadLetteredWithinGroupsDeliveryLimit(t *testing.T) {
	runOnShareGroup(t, []string{"share.delivery.count.limit=3"}, func(t *testing.T, f *shareFixture) {
		produceKeyed(f.Fixture, 1, 0)
		f.config.MaxAttempts = 2
		var started recorder
		runListener(f.Fixture, f.config, func(_ context.Context, r kconsumer.Record) error {
			started.Add(r)
			return errHandler
		})
		waitUntil(f.Fixture, "the record is dead-lettered", func() bool { return f.letters.Len() > 0 })
		f.waitUntilAcknowledged()
		assert.Equal(t, []int16{1, 1, 2, 2}, listDeliveryCounts(&started))
		require.Equal(t, 1, f.letters.Len())
		require.ErrorIs(t, f.letters.All()[0].Err, errHandler)
	})
}

func TestShareGroup_LastDeliveryGoesToDeadLettersUnhandled(t *testing.T) {
	runOnShareGroup(t, []string{"share.delivery.count.limit=2"}, func(t *testing.T, f *shareFixture) {
		produceKeyed(f.Fixture, 1, 0)
		f.config.ShutdownTimeout = kconsumer.NoWait
		var started recorder
		block := func(ctx context.Context, r kconsumer.Record) error {
			started.Add(r)
			<-ctx.Done()
			return ctx.Err()
		}
		first := runListener(f.Fixture, f.config, block)
		waitForRecordCount(f.Fixture, &started, 1)
		first.stop()
		runListener(f.Fixture, f.config, block)
		waitUntil(f.Fixture, "the record is dead-lettered", func() bool { return f.letters.Len() > 0 })
		require.ErrorIs(t, f.letters.All()[0].Err, listener.ErrLastDelivery)
		assert.Equal(t, 1, started.Len())
	})
}

func TestShareGroup_BrokerWithoutShareGroupsEndsRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	if f.Supports(kafkatest.ShareGroups) { // only the oldest real broker lacks them
		f = kafkatest.NewFixture(kafkatest.NewFakeCluster(t, 1, kfake.MaxVersions(kversion.V3_9_0())), 1)
	}
	f.DefaultReset = 0
	l, err := listener.New(listener.Config{
		Consumer: f.WithDefaults(kconsumer.Config{GroupID: f.Group}), Topics: []string{f.Topic},
		ShareGroup: true, DeadLetters: listener.SinkFunc(new(kafkatest.Recorder[listener.Failure]).Handle),
	}, new(recorder))
	require.NoError(t, err)
	err = l.Run(kafkatest.Context(t))
	require.ErrorIs(t, err, kconsumer.ErrUnsupportedBroker)
	assert.ErrorContains(t, err, "share groups need Kafka 4.1")
}

// isPoison reports whether runShareListener fails permanently on the record at offset.
func isPoison(offset int64) bool { return offset%10 == 3 }

// runShareListener records each handler call as Started, each success as Finished, and each dead letter as Dropped.
func runShareListener(ctx context.Context, p childParams, record func(history.Event)) error {
	recordEvent := func(kind history.Kind, r kconsumer.Record) {
		record(history.Event{Kind: kind, Member: p.Name, Partition: r.TopicPartition(), Offset: r.Offset})
	}
	config := listener.Config{
		Consumer: kconsumer.Config{Brokers: p.Brokers, GroupID: p.Group}, Topics: []string{p.Topic},
		ShareGroup: true, Workers: 8, OnError: func(error) {},
		DeadLetters: listener.SinkFunc(func(_ context.Context, failure listener.Failure) error {
			recordEvent(history.Dropped, failure.Record)
			return nil
		}),
	}
	l, err := listener.New(config, listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
		if isPoison(r.Offset) {
			return listener.Permanent(errHandler)
		}
		recordEvent(history.Started, r)
		time.Sleep(20 * time.Millisecond)
		recordEvent(history.Finished, r)
		return nil
	}))
	if err != nil {
		return err
	}
	return l.Run(ctx)
}

// restartShareMembers runs two members under load, and replaces the older one three times by sending it signal. It returns
// the sorted offsets of each kind of event, once all records are acknowledged.
func restartShareMembers(f *shareFixture, signal syscall.Signal) (recordCount int64, offsets map[history.Kind][]int64) {
	var events history.Recorder
	start := func(index int) *workload.Process {
		p := childParams{Name: fmt.Sprint("member-", index), IsShareGroup: true, Brokers: f.Brokers, Topic: f.Topic, Group: f.Group}
		process, err := workload.Start(p.Name, p, &events)
		require.NoError(f.T, err)
		f.T.Cleanup(func() { process.End(syscall.SIGKILL) })
		waitUntil(f.Fixture, p.Name+" has finished a record", func() bool {
			return slices.ContainsFunc(events.History(), func(e history.Event) bool { return e.Kind == history.Finished && e.Member == p.Name })
		})
		return process
	}
	producer := f.NewProducer()
	stopLoad := runInBackground(f.Fixture, func(ctx context.Context) {
		for workload.Sleep(ctx, 50*time.Millisecond) {
			var burst []*kgo.Record
			for range 20 {
				burst = append(burst, &kgo.Record{Topic: f.Topic})
			}
			assert.NoError(f.T, producer.ProduceSync(context.WithoutCancel(ctx), burst...).FirstErr())
			recordCount += int64(len(burst))
		}
	})
	older, newer := start(0), start(1)
	for i := range 3 {
		older.End(signal)
		older, newer = newer, start(i+2)
	}
	stopLoad()
	f.waitUntilAcknowledged()
	older.End(syscall.SIGTERM)
	newer.End(syscall.SIGTERM)
	offsets = map[history.Kind][]int64{}
	for _, e := range events.History() {
		offsets[e.Kind] = append(offsets[e.Kind], e.Offset)
	}
	for _, ofKind := range offsets {
		slices.Sort(ofKind)
	}
	return recordCount, offsets
}

// splitByPoison returns the offsets below recordCount that are to be finished, and those that are to be dead-lettered.
func splitByPoison(recordCount int64) (valid, poison []int64) {
	valid = slices.DeleteFunc(kafkatest.OffsetRange(0, recordCount), isPoison)
	poison = slices.DeleteFunc(kafkatest.OffsetRange(0, recordCount), func(offset int64) bool { return !isPoison(offset) })
	return valid, poison
}

func TestShareGroup_SIGKILLUnderLoadLeavesEachRecordAcceptedOrDeadLettered(t *testing.T) {
	runOnShareGroup(t, []string{"share.record.lock.duration.ms=4000", "share.delivery.count.limit=10"}, func(t *testing.T, f *shareFixture) {
		recordCount, offsets := restartShareMembers(f, syscall.SIGKILL)
		valid, poison := splitByPoison(recordCount)
		assert.Equal(t, valid, slices.Compact(offsets[history.Finished]))
		assert.Equal(t, poison, slices.Compact(offsets[history.Dropped]))
	})
}

func TestShareGroup_SIGTERMUnderLoadRunsNoRecordTwice(t *testing.T) {
	runOnShareGroup(t, nil, func(t *testing.T, f *shareFixture) {
		recordCount, offsets := restartShareMembers(f, syscall.SIGTERM)
		valid, poison := splitByPoison(recordCount)
		assert.Equal(t, valid, offsets[history.Started])
		assert.Equal(t, poison, offsets[history.Dropped])
	})
}
