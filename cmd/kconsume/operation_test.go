package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func startSubcommand(f *kafkatest.Fixture, args ...string) *invocation {
	return invokeOnFixture(f, nil, append(args, "-b", f.Brokers[0])...)
}

// runSubcommand expects exit status 0 and an empty stderr, and returns stdout.
func runSubcommand(f *kafkatest.Fixture, args ...string) string {
	f.T.Helper()
	i := startSubcommand(f, args...)
	assert.Equal(f.T, exitClean, i.wait())
	assert.Empty(f.T, i.stderr.String())
	return i.stdout.String()
}

// runFailingSubcommand expects exit status 1, and returns stderr.
func runFailingSubcommand(f *kafkatest.Fixture, args ...string) string {
	f.T.Helper()
	i := startSubcommand(f, args...)
	assert.Equal(f.T, exitFailure, i.wait())
	return i.stderr.String()
}

// commitOffset commits in partition 0.
func commitOffset(f *kafkatest.Fixture, group, topic string, offset int64, metadata string) {
	var commits kadm.Offsets
	commits.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: metadata})
	require.NoError(f.T, f.Admin.CommitAllOffsets(f.T.Context(), group, commits))
}

// produceKeyedRecords writes count records to partition 0. Each has its index as its key.
func produceKeyedRecords(f *kafkatest.Fixture, count int) {
	var records []*kgo.Record
	for i := range count {
		records = append(records, &kgo.Record{Topic: f.Topic, Key: []byte(strconv.Itoa(i))})
	}
	f.Produce(records...)
}

// runListener runs a listener of group g on kfake until it is idle. It fails on failingOffsets, and returns the offsets that
// it finished, sorted.
func runListener(f *kafkatest.Fixture, failingOffsets ...int64) []int64 {
	var finished kafkatest.Recorder[int64]
	config := f.WithDefaults(kconsumer.Config{GroupID: "g", Logger: slog.New(slog.DiscardHandler)})
	l, err := listener.New(listener.Config{Consumer: config, Topics: []string{f.Topic}, Order: listener.ByKey},
		listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
			if slices.Contains(failingOffsets, r.Offset) {
				return errors.New("poison record")
			}
			finished.Add(r.Offset)
			return nil
		}))
	require.NoError(f.T, err)
	ctx, cancel := context.WithTimeout(f.T.Context(), time.Minute)
	defer cancel()
	require.NoError(f.T, l.Run(ctx))
	return slices.Sorted(slices.Values(finished.All()))
}

func TestOperation_WritesNothingWithoutExecute(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f, newFailure("g", 0, "ada", "timeout"))
		f.ProduceSequence(f.Topic, 3, 0)
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			t.Errorf("the command sent %s", kmsg.NameForKey(x.Request.Key()))
		}, kmsg.OffsetCommit, kmsg.Produce, kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat)
		for _, args := range [][]string{
			{"reset", "--to-end"}, {"skip", "-t", f.Topic, "-p0", "-o0", "--dead-letter", deadLetterTopic}, {"replay", "-t", deadLetterTopic},
		} {
			output := runSubcommand(f, append(args, "-Xgroup.id=g", "-Xgroup.instance.id=pod-1", "-Xgroup.protocol=consumer")...)
			assert.Contains(t, output, "\nNothing was changed. Add --execute to apply this plan.\n")
		}
	})
}

func TestOperation_ReportsMemberThatJoinedAfterPlan(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward().(*kmsg.OffsetCommitResponse)
			response.Topics[0].Partitions[0].ErrorCode = kerr.UnknownMemberID.Code
			x.Reply(response)
		}, kmsg.OffsetCommit)
		assert.Contains(t, runFailingSubcommand(f, "reset", "-g", "g", "--to-end", "--execute"), `group "g" has members`)
	})
}

func TestOperation_WritesNothingIfPlanCannotBePrinted(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		fullDisk := writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
		assert.Equal(t, exitFailure, invokeOnFixture(f, fullDisk, "reset", "-b", f.Brokers[0], "-g", "g", "--to-end", "--execute").wait())
		assert.Equal(t, map[int32]int64{0: 2}, f.Committed("g", f.Topic))
	})
}
