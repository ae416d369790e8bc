package saramacompat_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// These tests cover what the adapter does differently from sarama, or what needs fake time or injected faults.

func TestConsume_SessionEndWithoutRebalanceKeepsTheGeneration(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		group := f.openGroup(f.newConfig())
		var generations []int32
		for range 3 {
			require.NoError(t, f.runSession(group, handler{setup: func(s session) error {
				generations = append(generations, s.GenerationID())
				return nil
			}}))
		}
		require.Equal(t, []int32{1, 1, 1}, generations)
	})
}

func TestConsume_IdleMemberLeavesAfterTheSessionTimeout(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		group := f.openGroup(f.newConfig())
		require.NoError(t, f.runSession(group, handler{}))
		time.Sleep(15 * time.Second)
		require.ErrorIs(t, group.Consume(t.Context(), []string{"missing"}, handler{}), sarama.ErrUnknownTopicOrPartition)
		time.Sleep(13 * time.Second)
		require.Len(t, f.Fake.GroupInfo(f.Group).Members, 1)
		time.Sleep(2 * time.Second)
		described, err := f.Admin.DescribeGroups(t.Context(), f.Group)
		require.NoError(t, err)
		require.Empty(t, described[f.Group].Members)
		require.Equal(t, []int64{0}, readClaim(t, f, group, nil, sarama.OffsetOldest, 1))
	})
}

func TestConsume_LongSetupKeepsThePartitions(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		config := f.newConfig()
		config.Consumer.Group.Heartbeat.Interval, config.Consumer.Offsets.AutoCommit.Enable = 10*time.Second, false
		var offsets []int64
		require.NoError(t, f.openGroup(config).Consume(t.Context(), []string{f.Topic}, handler{
			setup:   func(session) error { time.Sleep(10 * time.Minute); return nil },
			consume: func(_ session, c claim) error { offsets = receiveOffsets(t, c.Messages(), 1); return nil },
		}))
		require.Equal(t, []int64{0}, offsets)
	})
}

func TestConsume_OffsetNewestLosesNothingBetweenMembers(t *testing.T) {
	for _, resetsInvalidOffsets := range []bool{true, false} {
		runOnFake(t, 1, func(t *testing.T, f *fixture) {
			f.ProduceSequence(f.Topic, 3, 0)
			config := f.newConfig()
			config.Consumer.Offsets.Initial, config.Consumer.Group.ResetInvalidOffsets = sarama.OffsetNewest, resetsInvalidOffsets
			group := f.openGroup(config)
			require.NoError(t, f.runSession(group, handler{}))
			require.NoError(t, group.Close())
			f.ProduceSequence(f.Topic, 1, 0)
			require.Equal(t, []int64{3}, readClaim(t, f, f.openGroup(config), nil, 3, 1))
		})
	}
}

func TestConsume_ExpiredCommitResumesAtTheOldestRecord(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		f.storeCommit(2)
		f.deleteRecords(5)
		config := f.newConfig()
		config.Consumer.Offsets.Initial = sarama.OffsetNewest
		require.Equal(t, []int64{5, 6}, readClaim(t, f, f.openGroup(config), nil, 2, 2))
	})
}

func TestConsume_CommitPastTheLogEndDoesNotBlockMarks(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 3, 0)
		f.storeCommit(100)
		var h trackingHandler
		f.startLoop(f.openGroup(f.newConfig()), &h)
		f.waitForCommits(commits{0: 3})
		require.Equal(t, []int64{0, 1, 2}, h.listOffsets()[0])
		require.Empty(t, h.endCauses.All())
	})
}

func TestConsume_RecreatedTopicIsReadFromItsStart(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		var h trackingHandler
		f.startLoop(f.openGroup(f.newConfig()), &h)
		f.waitForCommits(commits{0: 10})
		_, err := f.Admin.DeleteTopic(t.Context(), f.Topic)
		require.NoError(t, err)
		f.CreateTopic(f.Topic, 1)
		f.ProduceSequence(f.Topic, 3, 0)
		f.waitForCommits(commits{0: 3})
		require.Equal(t, append(kafkatest.OffsetRange(0, 10), 0, 1, 2), h.listOffsets()[0])
		require.Equal(t, []error{sarama.ErrOffsetOutOfRange}, h.endCauses.All())
	})
}

func TestConsume_CommitHasTheLeaderEpochOfItsMessage(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 2, 0)
		firstEpoch := f.Fake.PartitionInfo(f.Topic, 0).Epoch
		require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 0, 1-f.Fake.LeaderFor(f.Topic, 0)))
		f.ProduceSequence(f.Topic, 2, 0)
		require.NoError(t, f.runSession(f.openGroup(f.newConfig()), handler{consume: func(s session, c claim) error {
			receiveOffsets(t, c.Messages(), 4)
			for i, expected := range []int32{firstEpoch, firstEpoch, firstEpoch + 1, firstEpoch + 1, -1} {
				s.MarkOffset(f.Topic, 0, int64(i+1), "")
				s.Commit()
				assert.Equal(t, expected, f.fetchCommit().LeaderEpoch, "offset %d", i+1)
			}
			return nil
		}}))
	})
}

func TestConsume_LossEndsTheSessionWithoutACommit(t *testing.T) {
	for name, newStrategy := range bothProtocols {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, 1, func(t *testing.T, f *fixture) {
				f.newStrategy = newStrategy
				f.ProduceSequence(f.Topic, 3, 0)
				group := f.openGroup(f.newConfig())
				require.NoError(t, f.runSession(group, handler{consume: func(s session, c claim) error {
					receiveOffsets(t, c.Messages(), 3)
					f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration, Count: 1})
					assert.Nil(t, receive(t, c.Messages()))
					assert.Equal(t, sarama.ErrUnknownMemberId, context.Cause(s.Context()))
					assert.EqualValues(t, 1, s.GenerationID(), "a transactional commit with it is fenced")
					s.MarkOffset(f.Topic, 0, 3, "")
					return nil
				}}))
				require.ErrorIs(t, receive(t, group.Errors()), sarama.ErrUnknownMemberId)
				require.Equal(t, []int64{0, 1, 2}, readClaim(t, f, group, nil, sarama.OffsetOldest, 3))
			})
		})
	}
}

func TestConsume_RevokedClaimThatDoesNotReturnTimesOut(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f *fixture) {
		f.newStrategy = sarama.NewBalanceStrategyCooperativeSticky
		config := f.newConfig()
		config.Consumer.Group.Rebalance.Timeout = 5 * time.Second
		group := f.openGroup(config)
		require.Equal(t, sarama.ErrRebalanceTimedOut, f.runSession(group, handler{
			setup: func(session) error {
				f.startLoop(f.openGroup(f.newConfig()), new(trackingHandler))
				return nil
			},
			consume: func(s session, _ claim) error {
				<-s.Context().Done()
				return nil
			},
		}))
		require.Equal(t, sarama.ErrRebalanceTimedOut, receive(t, group.Errors()))
	})
}

func TestConsume_RetriesAfterAFatalError(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.InvalidSessionTimeout, Count: 1})
		group := f.openGroup(f.newConfig())
		require.Equal(t, sarama.ErrInvalidSessionTimeout, f.runSession(group, handler{}))
		require.NoError(t, f.runSession(group, handler{}))
	})
}

func TestConsume_DoesNotOverwriteCommitsMadeElsewhere(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 5, 0)
		f.storeCommit(1)
		config := f.newConfig()
		config.Consumer.Group.Heartbeat.Interval, config.Consumer.Offsets.AutoCommit.Interval = 10*time.Second, 10*time.Second
		group := f.openGroup(config)
		require.NoError(t, group.Consume(t.Context(), []string{f.Topic}, handler{consume: func(s session, c claim) error {
			receiveOffsets(t, c.Messages(), 4)
			request := kmsg.NewPtrOffsetCommitRequest() // as a transactional producer commits for the member
			request.Group, request.MemberID, request.Generation = f.Group, s.MemberID(), s.GenerationID()
			request.Topics = []kmsg.OffsetCommitRequestTopic{{
				Topic: f.Topic, TopicID: f.Fake.TopicInfo(f.Topic).TopicID,
				Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 4, LeaderEpoch: -1}},
			}}
			_, err := request.RequestWith(t.Context(), f.NewProducer())
			assert.NoError(t, err)
			time.Sleep(2 * time.Minute)
			return nil
		}}))
		require.Equal(t, []int64{4}, readClaim(t, f, group, nil, 4, 1))
	})
}

func TestConsume_RenewsIdleCommits(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		config := f.newConfig()
		config.Consumer.Group.Heartbeat.Interval, config.Consumer.Offsets.AutoCommit.Interval = 10*time.Second, 10*time.Second
		var commitCount atomic.Int32
		f.Proxy.Handle(func(*kafkatest.Exchange) { commitCount.Add(1) }, kmsg.OffsetCommit)
		require.NoError(t, f.openGroup(config).Consume(t.Context(), []string{f.Topic}, handler{consume: func(s session, c claim) error {
			s.MarkMessage(receive(t, c.Messages()), "kept")
			time.Sleep(85 * time.Second)
			return nil
		}}))
		require.EqualValues(t, 3, commitCount.Load())
		require.Equal(t, "kept", f.fetchCommit().Metadata)
	})
}

func TestConsume_CreatesAMissingTopicIfAllowed(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		require.NoError(t, f.openGroup(f.newConfig()).Consume(t.Context(), []string{"created"}, handler{}))
		require.NotNil(t, f.Fake.TopicInfo("created"))
	}, kfake.AllowAutoTopicCreation())
}

func TestMessages_BlockedReaderBoundsTheQueue(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		const count = 20_000
		f.ProduceSequence(f.Topic, count, 0)
		child := f.consumePartition(f.openConsumer(f.newConfig()), 0, 0)
		time.Sleep(time.Second)
		f.deleteRecords(count)
		require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 0, 1-f.Fake.LeaderFor(f.Topic, 0))) // which discards the fetch buffer
		time.Sleep(time.Minute)
		offsets := receiveOffsets(t, child.Messages(), count)
		require.Equal(t, kafkatest.OffsetRange(0, int64(len(offsets))), offsets)
		require.InDelta(t, 2500, len(offsets), 500, "only the queued messages remain, and the error follows them")
		require.Equal(t, sarama.ErrOffsetOutOfRange, receive(t, child.Errors()).Err)
	})
}

func TestPartitionConsumer_ClosesAfterRetryMax(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *fixture) {
		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		config := f.newConfig()
		config.Consumer.Retry.Max = 1
		child := f.consumePartition(f.openConsumer(config), 0, 0)
		require.Nil(t, receive(t, child.Messages()))
		denied := &sarama.ConsumerError{Topic: f.Topic, Err: sarama.ErrTopicAuthorizationFailed}
		require.Equal(t, sarama.ConsumerErrors{denied, denied, {Topic: f.Topic, Err: sarama.ErrConsumerRetriesExhausted}}, child.Close())
	})
}

// plainDialer has no DialContext.
type plainDialer func(network, address string) (net.Conn, error)

func (d plainDialer) Dial(network, address string) (net.Conn, error) { return d(network, address) }

func TestConstructors_FailIfTheClusterIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errNoRoute, config := errors.New("no route to host"), sarama.NewConfig()
		config.MetricRegistry = nil
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, plainDialer(func(string, string) (net.Conn, error) { return nil, errNoRoute })
		start := time.Now()
		_, err := saramacompat.NewConsumer([]string{"broker:9092"}, config)
		require.ErrorIs(t, err, sarama.ErrOutOfBrokers)
		require.ErrorIs(t, err, errNoRoute)
		require.InDelta(t, 750*time.Millisecond, time.Since(start), float64(500*time.Millisecond), "Metadata.Retry")

		unblocked := make(chan struct{})
		defer close(unblocked)
		config.Net.Proxy.Dialer = plainDialer(func(string, string) (net.Conn, error) { <-unblocked; return nil, errNoRoute })
		config.Metadata.Timeout, start = 2*time.Second, time.Now()
		_, err = saramacompat.NewConsumerGroup([]string{"broker:9092"}, "group", config)
		require.ErrorIs(t, err, sarama.ErrOutOfBrokers)
		require.ErrorContains(t, err, "Metadata.Timeout")
		require.Equal(t, 2*time.Second, time.Since(start))
	})
}
