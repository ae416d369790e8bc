package share_test

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestSession_ConnectionClosesWhileIdle(t *testing.T) { // KAFKA-20330
	setup{}.run(t, func(t *testing.T, f *fixture) {
		var connections kafkatest.Recorder[net.Conn]
		consumer, records := f.holdRecords(kconsumer.Config{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := f.Proxy.Dial(ctx, network, address)
			if err == nil {
				connections.Add(conn)
			}
			return conn, err
		}}, 1)
		for _, conn := range connections.Drain() {
			require.NoError(t, conn.Close())
		}

		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		requireFailed(t, consumer.CommitSync(t.Context()), kconsumer.ErrLockLost, 0)
		redelivered := kafkatest.PollRecords(t, consumer, 1)
		require.Equal(t, map[int32][]int64{0: {0}}, kafkatest.Offsets(redelivered))
		acknowledgeEach(t, consumer, redelivered, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.Close())
	})
}

func TestSession_LastPartitionIsRevoked(t *testing.T) { // KAFKA-20736
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 2)
		f.overrideAssignment()
		kafkatest.WaitUntil(t, "the partition is revoked", func() bool { return len(consumer.Assignment()) == 0 })
		f.requests.Drain()

		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		isClose := func(r sentRequest) bool { return r.epoch == -1 }
		kafkatest.WaitUntil(t, "the session is closed", func() bool { return slices.ContainsFunc(f.requests.All(), isClose) })
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Equal(t, f.requests.Len()-1, slices.IndexFunc(f.requests.All(), isClose))
		f.waitForLag(consumer, 0)
	})
}

func TestSession_RevokedPartitionIsOnlyAcknowledged(t *testing.T) {
	setup{partitionCount: 2}.run(t, func(t *testing.T, f *fixture) {
		if f.Fake != nil {
			require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 1, f.Fake.LeaderFor(f.Topic, 0)))
		}
		consumer, records := f.holdRecords(explicit, 1)
		f.overrideAssignment(1)
		kafkatest.WaitUntil(t, "partition 0 is revoked", func() bool { return slices.Equal(consumer.Assignment(), f.Partitions()[1:]) })
		f.ProduceSequence(f.Topic, 3, 0, 1)

		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitAsync(nil))
		require.Equal(t, map[int32][]int64{1: {0, 1, 2}}, kafkatest.PollOffsets(t, consumer, 3))
		require.NoError(t, consumer.CommitSync(t.Context()))
		stats := consumer.Stats().Share
		require.EqualValues(t, 4, stats.Acquired)
		require.EqualValues(t, 1, stats.Accepted)
	})
}

func TestSession_LeaderMoves(t *testing.T) {
	for name, namesSuccessor := range map[string]bool{"successor in the response": true, "successor only in Metadata": false} { // KAFKA-21558
		t.Run(name, func(t *testing.T) {
			setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
				consumer, records := f.holdRecords(explicit, 1)
				if namesSuccessor {
					f.Proxy.Handle(kafkatest.Drop, kmsg.Metadata)
				} else {
					f.rewriteFetches(func(p *kmsg.ShareFetchResponseTopicPartition) {
						p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = -1, -1
					})
				}
				require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 0, 1-f.Fake.LeaderFor(f.Topic, 0)))
				f.ProduceSequence(f.Topic, 1, 0)

				start := time.Now()
				require.NotEmpty(t, kafkatest.PollRecords(t, consumer, 1))
				require.Less(t, time.Since(start), time.Second)
				acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
				requireFailed(t, consumer.CommitSync(t.Context()), kerr.NotLeaderForPartition, 0)
				require.Empty(t, f.listSentOffsets(kconsumer.AcknowledgeAccept), "the new leader does not know the lock")
			})
		})
	}
}

func TestSession_CurrentLeaderOfOtherErrorsIsIgnored(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 0, 1))
		remove := f.failFetches(kerr.KafkaStorageError, kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: 0, LeaderEpoch: 100})
		consumer := f.NewShareMember(kconsumer.Config{})
		pollUntil(t, consumer, "the partition is retried", func() bool { return f.requests.Len() >= 3 })
		remove()
		f.ProduceSequence(f.Topic, 1, 0)

		kafkatest.PollRecords(t, consumer, 1)
		for _, request := range f.requests.All() {
			require.Equal(t, f.Brokers[1], request.address)
		}
	})
}

func TestSession_OutlivesConnectionsMaxIdle(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		const maxIdle = 100 * time.Millisecond
		consumer, records := f.holdRecords(kconsumer.Config{ConnectionsMaxIdle: maxIdle}, 1)
		time.Sleep(2 * maxIdle)
		f.ProduceSequence(f.Topic, 1, 0)
		records = append(records, kafkatest.PollRecords(t, consumer, 1)...)
		require.Equal(t, map[int64]int16{0: 1, 1: 1}, listDeliveries(t, records))
		time.Sleep(2 * maxIdle)
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitSync(t.Context()))
	})
}

func TestSession_LongPollExceedsRequestTimeoutAndLock(t *testing.T) {
	setup{lockDuration: 10 * time.Second}.runOnFake(t, func(t *testing.T, f *fixture) {
		consumer := f.NewShareMember(kconsumer.Config{FetchMaxWait: 40 * time.Second, RequestTimeout: time.Second})
		time.AfterFunc(35*time.Second, func() { f.ProduceSequence(f.Topic, 1, 0) })
		require.Equal(t, map[int64]int16{0: 1}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Zero(t, consumer.Stats().Network.RequestErrors)
	})
}

func TestSession_NoPartitionStarves(t *testing.T) { // KAFKA-21344
	setup{partitionCount: 2}.runOnReal(t, func(t *testing.T, f *fixture) {
		const pollCount = 24
		f.ProduceSequence(f.Topic, 1, 0, 1)
		consumer := f.NewShareMember(kconsumer.Config{ShareAcquireMode: kconsumer.AcquireRecordLimit, MaxPollRecords: 1})
		kafkatest.PollRecords(t, consumer, 2) // the broker has then loaded both partitions
		require.NoError(t, consumer.CommitSync(t.Context()))

		f.ProduceSequence(f.Topic, pollCount, 0, 1)
		var counts [2]int
		for range pollCount {
			counts[kafkatest.PollRecords(t, consumer, 1)[0].Partition]++
			require.NoError(t, consumer.CommitSync(t.Context()))
		}
		require.GreaterOrEqual(t, min(counts[0], counts[1]), pollCount/4, "%v", counts)
	})
}

func TestAcquireRecordLimit_AcquiresNothingExtra(t *testing.T) {
	setup{partitionCount: 4}.run(t, func(t *testing.T, f *fixture) {
		const recordCount = 200
		f.ProduceSequence(f.Topic, recordCount/4, 0, 1, 2, 3)
		first := f.NewShareMember(kconsumer.Config{ShareAcquireMode: kconsumer.AcquireRecordLimit, MaxPollRecords: 5})
		polledCount := len(kafkatest.PollRecords(t, first, 30))
		require.NoError(t, first.CommitSync(t.Context()))
		require.NoError(t, first.Close())
		require.EqualValues(t, polledCount, first.Stats().Share.Acquired)

		for _, r := range kafkatest.PollRecords(t, f.NewShareMember(kconsumer.Config{}), recordCount-polledCount) {
			require.EqualValues(t, 1, r.DeliveryCount)
		}
	})
}

func TestPollAtMost_LimitsAcquisition(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 100, 0)
		consumer := f.NewShareMember(kconsumer.Config{ShareAcquireMode: kconsumer.AcquireRecordLimit})
		_, err := consumer.PollAtMost(t.Context(), 0)
		require.ErrorContains(t, err, "maxRecords is 0")
		for remaining := 40; remaining > 0; {
			records, err := consumer.PollAtMost(t.Context(), remaining)
			require.NoError(t, err)
			remaining -= records.Len()
		}
		require.NoError(t, consumer.Close())
		require.EqualValues(t, 40, consumer.Stats().Share.Acquired)
	})
}

func TestPollBuffered_AcquiresNothing(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 100, 0)
		consumer := f.NewShareMember(kconsumer.Config{MaxPollRecords: 1})
		kafkatest.PollRecords(t, consumer, 2)
		before := consumer.Stats().Share
		require.Positive(t, before.Buffered)
		for _, expectedCount := range append(slices.Repeat([]int{1}, before.Buffered), 0) {
			records, err := consumer.PollBuffered(t.Context())
			require.NoError(t, err)
			require.Equal(t, expectedCount, records.Len())
		}
		require.NoError(t, consumer.Close())
		require.Equal(t, before.Acquired, consumer.Stats().Share.Acquired)
		require.Equal(t, before.Acquired, consumer.Stats().Share.Accepted)
	})
}
