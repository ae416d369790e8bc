package saramacompat_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

type contextKey struct{}

func testSessionLifecycle(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 3, 0, 1)
	var events kafkatest.Recorder[string]
	var finishedCount atomic.Int32
	ctx, cancel := context.WithCancel(context.WithValue(kafkatest.Context(t), contextKey{}, "value"))
	defer cancel()
	err := f.openGroup(f.newConfig()).Consume(ctx, []string{f.Topic}, handler{
		setup: func(s session) error {
			events.Add("setup")
			assert.Equal(t, map[string][]int32{f.Topic: {0, 1}}, s.Claims())
			assert.True(t, strings.HasPrefix(s.MemberID(), "sarama-"), s.MemberID())
			assert.EqualValues(t, 1, s.GenerationID())
			assert.Equal(t, "value", s.Context().Value(contextKey{}))
			return nil
		},
		consume: func(s session, c claim) error {
			defer events.Add("claim returned")
			assert.Equal(t, f.Topic, c.Topic())
			assert.Equal(t, sarama.OffsetOldest, c.InitialOffset())
			assert.EqualValues(t, 3, c.HighWaterMarkOffset())
			assert.Equal(t, 256, cap(c.Messages()))
			assert.Equal(t, []int64{0, 1, 2}, receiveOffsets(t, c.Messages(), 3))
			if finishedCount.Add(1) == 2 {
				cancel()
			}
			assert.Nil(t, receive(t, c.Messages()), "the channel is closed")
			assert.Error(t, s.Context().Err())
			s.MarkOffset(f.Topic, c.Partition(), 1, "")
			return nil
		},
		cleanup: func(s session) error {
			events.Add("cleanup")
			s.MarkOffset(f.Topic, 1, 3, "")
			return nil
		},
	})
	require.NoError(t, err)
	require.Equal(t, []string{"setup", "claim returned", "claim returned", "cleanup"}, events.All())
	require.Equal(t, commits{0: 1, 1: 3}, f.CommittedOffsets(), "marks count until Cleanup returns")
}

func testMarksAndMetadata(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 5, 0)
	require.NoError(t, f.runSession(f.openGroup(f.newConfig()), handler{consume: func(s session, c claim) error {
		receiveOffsets(t, c.Messages(), 2)
		s.MarkMessage(receive(t, c.Messages()), "third")
		s.MarkOffset(f.Topic, 0, 2, "lower")
		s.MarkOffset(f.Topic, 0, 3, "equal")
		s.MarkOffset(f.Topic, 7, 3, "not claimed")
		s.MarkOffset("other", -1, 3, "not claimed")
		f.waitForCommits(commits{0: 3})
		assert.Equal(t, "third", f.fetchCommit().Metadata)
		s.MarkOffset(f.Topic, 0, 100, "past the end")
		return nil
	}}))
	require.Equal(t, commits{0: 100}, f.CommittedOffsets())
	require.Equal(t, "past the end", f.fetchCommit().Metadata)
}

func testManualCommit(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 5, 0)
	config := f.newConfig()
	config.Consumer.Offsets.AutoCommit.Enable = false
	group := f.openGroup(config)
	var ended session
	require.NoError(t, f.runSession(group, handler{consume: func(s session, c claim) error {
		ended = s
		receiveOffsets(t, c.Messages(), 5)
		s.MarkOffset(f.Topic, 0, 2, "")
		s.Commit()
		assert.Equal(t, commits{0: 2}, f.CommittedOffsets())
		s.MarkOffset(f.Topic, 0, 5, "")
		return nil
	}}))
	ended.Commit()
	require.Equal(t, commits{0: 2}, f.CommittedOffsets(), "a mark without Commit is discarded")
	require.Equal(t, []int64{2, 3, 4}, readClaim(t, f, group, nil, 2, 3))
}

// readClaim runs a session that checks InitialOffset, and returns the offsets of the first count messages. It marks none.
func readClaim(t *testing.T, f *fixture, group sarama.ConsumerGroup, setup func(session), initialOffset int64, count int) (offsets []int64) {
	t.Helper()
	require.NoError(t, f.runSession(group, handler{
		setup: func(s session) error {
			if setup != nil {
				setup(s)
			}
			return nil
		},
		consume: func(_ session, c claim) error {
			assert.Equal(t, initialOffset, c.InitialOffset())
			offsets = receiveOffsets(t, c.Messages(), count)
			return nil
		},
	}))
	return offsets
}

func testOffsetsInSetup(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 10, 0)
	group := f.openGroup(f.newConfig())
	mark := func(offset int64) func(session) {
		return func(s session) { s.MarkOffset(f.Topic, 0, offset, "marked") }
	}
	reset := func(offset int64) func(session) {
		return func(s session) { s.ResetOffset(f.Topic, 0, offset, "reset") }
	}
	require.Equal(t, []int64{0, 1}, readClaim(t, f, group, reset(4), sarama.OffsetOldest, 2), "there is no commit to lower")
	require.Equal(t, []int64{6, 7}, readClaim(t, f, group, mark(6), 6, 2))
	require.Equal(t, []int64{6, 7}, readClaim(t, f, group, reset(8), 6, 2))
	require.Equal(t, "marked", f.fetchCommit().Metadata)
	require.Equal(t, []int64{3, 4}, readClaim(t, f, group, reset(3), 3, 2))
	require.Equal(t, commits{0: 3}, f.CommittedOffsets())
	require.Equal(t, "reset", f.fetchCommit().Metadata)
}

func testResetToOldest(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 10, 0)
	f.storeCommit(7)
	group := f.openGroup(f.newConfig())
	reset := func(s session) { s.ResetOffset(f.Topic, 0, sarama.OffsetOldest, "") }
	require.Equal(t, []int64{0, 1}, readClaim(t, f, group, reset, sarama.OffsetOldest, 2))

	var offsets []int64
	h := handler{consume: func(s session, c claim) error {
		offsets = append(offsets, receiveOffsets(t, c.Messages(), 1)...)
		s.MarkOffset(f.Topic, 0, 5, "")
		s.Commit()
		reset(s)
		return nil
	}}
	require.NoError(t, f.runSession(group, h))
	require.NoError(t, f.runSession(group, h))
	require.Equal(t, []int64{0, 0}, offsets)
}

func testResetDuringClaim(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 5, 0)
	group := f.openGroup(f.newConfig())
	require.NoError(t, f.runSession(group, handler{consume: func(s session, c claim) error {
		receiveOffsets(t, c.Messages(), 5)
		s.MarkOffset(f.Topic, 0, 5, "")
		s.Commit()
		s.ResetOffset(f.Topic, 0, 1, "again")
		f.ProduceSequence(f.Topic, 1, 0)
		assert.Equal(t, []int64{5}, receiveOffsets(t, c.Messages(), 1), "it does not seek")
		assert.EqualValues(t, 6, c.HighWaterMarkOffset())
		return nil
	}}))
	require.Equal(t, "again", f.fetchCommit().Metadata)
	require.Equal(t, []int64{1, 2}, readClaim(t, f, group, nil, 1, 2))
}

func testOffsetNewest(t *testing.T, f *fixture) {
	for i, resetsInvalidOffsets := range []bool{true, false} {
		f.Group += "-next"
		f.ProduceSequence(f.Topic, 3, 0)
		config := f.newConfig()
		config.Consumer.Offsets.Initial, config.Consumer.Group.ResetInvalidOffsets = sarama.OffsetNewest, resetsInvalidOffsets
		require.NoError(t, f.runSession(f.openGroup(config), handler{consume: func(_ session, c claim) error {
			assert.Equal(t, sarama.OffsetNewest, c.InitialOffset())
			f.Produce(&kgo.Record{Topic: f.Topic, Timestamp: time.Now().Add(-time.Hour)})
			assert.Equal(t, []int64{int64(4*i + 3)}, receiveOffsets(t, c.Messages(), 1))
			return nil
		}}))
	}
}

func testHandlerErrors(t *testing.T, f *fixture) {
	errSetup, errClaim, errCleanup := errors.New("setup failed"), errors.New("claim failed"), errors.New("cleanup failed")
	group := f.openGroup(f.newConfig())
	var events []string
	require.Equal(t, errSetup, f.runSession(group, handler{
		setup:   func(session) error { return errSetup },
		consume: func(session, claim) error { events = append(events, "claim"); return nil },
		cleanup: func(session) error { events = append(events, "cleanup"); return nil },
	}))
	require.Equal(t, []string{"cleanup"}, events)

	require.Equal(t, errCleanup, f.runSession(group, handler{
		consume: func(session, claim) error { return errClaim },
		cleanup: func(s session) error {
			assert.Equal(t, sarama.ErrSessionConsumeClaimExited, context.Cause(s.Context()))
			return errCleanup
		},
	}))
	require.Equal(t, &sarama.ConsumerError{Topic: f.Topic, Err: errClaim}, receive(t, group.Errors()))
	require.Equal(t, errCleanup, group.Close(), "the last error that was not received")
}

func testCommitError(t *testing.T, f *fixture) {
	config := f.newConfig()
	config.Consumer.Offsets.AutoCommit.Enable = false
	group := f.openGroup(config)
	if f.Fake != nil { // kfake has no limit
		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1})
	}
	require.NoError(t, f.runSession(group, handler{consume: func(s session, _ claim) error {
		s.MarkOffset(f.Topic, 0, 1, strings.Repeat("x", 5000))
		s.Commit()
		assert.Equal(t, &sarama.ConsumerError{Topic: f.Topic, Err: sarama.ErrOffsetMetadataTooLarge}, receive(t, group.Errors()))
		return nil
	}}))
}

func testInvalidCommit(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 10, 0)
	f.storeCommit(2)
	f.deleteRecords(5)
	var h trackingHandler
	config := f.newConfig()
	config.Consumer.Group.ResetInvalidOffsets = false
	group := f.openGroup(config)
	require.NoError(t, group.Consume(kafkatest.Context(t), []string{f.Topic}, &h))
	require.Equal(t, &sarama.ConsumerError{Topic: f.Topic, Err: sarama.ErrOffsetOutOfRange}, receive(t, group.Errors()))
	require.NoError(t, group.Close())
	require.Empty(t, h.messages.All())
	require.Equal(t, commits{0: 2}, f.CommittedOffsets())

	group = f.openGroup(f.newConfig())
	f.startLoop(group, &h)
	f.waitForCommits(commits{0: 10})
	require.Equal(t, kafkatest.OffsetRange(5, 10), h.listOffsets()[0])
	require.NoError(t, group.Close())
}

func testGroupClose(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 3, 0)
	config := f.newConfig()
	config.Consumer.Offsets.AutoCommit.Interval = time.Hour
	group, h, result := f.openGroup(config), new(trackingHandler), make(chan error, 1)
	go func() { result <- group.Consume(context.Background(), []string{f.Topic}, h) }()
	h.waitForMessages(t, 3)
	require.NoError(t, group.Close())
	require.Equal(t, []error{context.Canceled}, h.endCauses.All())
	require.Equal(t, commits{0: 3}, f.CommittedOffsets())
	require.NoError(t, receive(t, result))

	described, err := f.Admin.DescribeGroups(t.Context(), f.Group)
	require.NoError(t, err)
	require.Empty(t, described[f.Group].Members)
	_, isOpen := <-group.Errors()
	require.False(t, isOpen)
	require.Equal(t, sarama.ErrClosedConsumerGroup, f.runSession(group, handler{}))
	require.NoError(t, group.Close())
}

func testConsumeErrors(t *testing.T, f *fixture) {
	config := f.newConfig()
	config.Metadata.AllowAutoTopicCreation, config.Metadata.Retry.Backoff = false, time.Millisecond
	group := f.openGroup(config)
	require.EqualError(t, group.Consume(t.Context(), nil, handler{}), "no topics provided")
	require.ErrorIs(t, group.Consume(t.Context(), []string{f.Topic, f.Topic + "-missing"}, handler{}), sarama.ErrUnknownTopicOrPartition)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, context.Canceled, group.Consume(canceled, []string{f.Topic}, handler{}))

	var h trackingHandler
	f.startLoop(group, &h)
	h.waitForClaims(t, 1)
	config = f.newConfig()
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky()}
	require.Equal(t, sarama.ErrInconsistentGroupProtocol, f.runSession(f.openGroup(config), handler{}))
}

// waitForFetches returns once any Fetch that was in flight has ended, by reading two new records of partition 1 in turn.
func waitForFetches(f *fixture, waitForMessage func()) {
	if f.Fake != nil { // partition 0 may be on its other broker
		time.Sleep(time.Second)
	}
	for range 2 {
		f.ProduceSequence(f.Topic, 1, 1)
		waitForMessage()
	}
}

func testGroupPause(t *testing.T, f *fixture) {
	group, h := f.openGroup(f.newConfig()), new(trackingHandler)
	receivedCount := 0
	waitForMessage := func() {
		receivedCount++
		h.waitForMessages(t, receivedCount)
	}
	ctx, cancel := context.WithCancel(kafkatest.Context(t))
	result := make(chan error, 1)
	go func() { result <- group.Consume(ctx, []string{f.Topic}, h) }()
	h.waitForClaims(t, 2)
	group.PauseAll()
	group.Resume(map[string][]int32{f.Topic: {1}})
	waitForFetches(f, waitForMessage)
	f.ProduceSequence(f.Topic, 1, 0)
	waitForFetches(f, waitForMessage)
	cancel()
	require.NoError(t, receive(t, result))

	f.startLoop(group, h)
	h.waitForClaims(t, 2)
	waitForFetches(f, waitForMessage)
	require.Empty(t, h.listOffsets()[0], "the pause lasts into the next session")
	group.ResumeAll()
	waitForMessage()
	require.Equal(t, []int64{0}, h.listOffsets()[0])
}

func testSlowClaim(t *testing.T, f *fixture) {
	const count = 10_000
	f.ProduceSequence(f.Topic, count, 0, 1)
	var blocked, finished sync.WaitGroup
	blocked.Add(1)
	finished.Add(2)
	require.NoError(t, f.runSession(f.openGroup(f.newConfig()), handler{consume: func(_ session, c claim) error {
		if c.Partition() == 0 {
			blocked.Wait()
		}
		assert.True(t, slices.Equal(kafkatest.OffsetRange(0, count), receiveOffsets(t, c.Messages(), count)))
		if c.Partition() == 1 {
			blocked.Done()
		}
		finished.Done()
		finished.Wait()
		return nil
	}}))
}
