package rebalance

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var manualCommit = kconsumer.Config{DisableAutoCommit: true}

// nextOffsetsAt returns the offset to commit for each partition's record at the given offset.
func nextOffsetsAt(records []kconsumer.Record, offset int64) (next []kconsumer.Offset) {
	for _, r := range records {
		if r.Offset == offset {
			next = append(next, r.Next())
		}
	}
	return next
}

var allCommittedAtTwo = map[int32]int64{0: 2, 1: 2, 2: 2, 3: 2, 4: 2, 5: 2}

func TestAutoCommit_CrashRedeliversInProgressRecords(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		g.setSessionTimeout(shortSessionTimeout)
		config := kconsumer.Config{AutoOffsetReset: kconsumer.ResetLatest, AutoCommitInterval: heartbeatInterval / 4}
		crashing := g.join(config)
		g.waitForBalance(crashing)
		g.waitForInitialCommits()
		crashing.stopPolling()
		g.produce(4, g.Partition(0))
		unfinished, err := crashing.Poll(kafkatest.Context(t))
		require.NoError(t, err)
		require.NotZero(t, unfinished.Len())

		heartbeatCount := crashing.countRequests(heartbeatKeys...)
		start := time.Now()
		g.waitUntil("commit intervals have passed", func() bool { return heartbeatCount.Load() > 1 && time.Since(start) > 2*heartbeatInterval })
		crashing.blockRequests() // to the coordinator, this is a crash
		g.join(config)
		g.waitForAllReadOnce()
	})
}

func TestCommit_OffsetFromEarlierOwnershipIsStale(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		g.produce(10)
		a := g.newMember(manualCommit)
		old := nextOffsetsAt(a.pollRecords(10*partitionCount), 9)
		a.PauseAll()
		b := g.join(manualCommit)
		g.waitForBalance(a.start(), b)
		moved := b.ownedPartitions()[0]
		stale := old[slices.IndexFunc(old, func(o kconsumer.Offset) bool { return o.TopicPartition() == moved })]
		require.NoError(t, b.CommitOffsets(t.Context(), kconsumer.Offset{Topic: moved.Topic, Partition: moved.Partition, Offset: 7})) // within the log, or a reset would replace it

		requireStale := func() {
			t.Helper()
			require.ErrorIs(t, a.CommitOffsets(t.Context(), stale), kconsumer.ErrStale)
			require.ErrorIs(t, a.MarkDone(stale), kconsumer.ErrStale)
			assert.EqualValues(t, 7, g.CommittedOffsets()[moved.Partition])
		}
		requireStale()
		withoutOwnership := kconsumer.Offset{Topic: moved.Topic, Partition: moved.Partition, Offset: 10}
		require.ErrorIs(t, a.CommitOffsets(t.Context(), withoutOwnership), kconsumer.ErrNotAssigned)

		require.NoError(t, b.Close())
		b.stopPolling()
		b.drainErrors()
		g.waitForBalance(a)
		requireStale()
	})
}

func TestCommit_RetriesKeepOrder(t *testing.T) {
	onFake.run(t, func(t *testing.T, g *group) {
		const count = 150
		g.produce(count, g.Partition(0))
		m := g.newMember(kconsumer.Config{MaxPollRecords: 1, AutoCommitInterval: 30 * time.Millisecond})

		var mu sync.Mutex
		var sent []int64
		faults, random := 0, rand.New(rand.NewPCG(1, 2))
		m.proxy.Handle(func(x *kafkatest.Exchange) {
			mu.Lock()
			for _, p := range x.Request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions {
				if p.Partition == 0 {
					sent = append(sent, p.Offset)
				}
			}
			fault := []kafkatest.Handler{
				replyWithError(kerr.CoordinatorLoadInProgress), replyWithError(kerr.NotCoordinator), replyWithError(kerr.RequestTimedOut), dropResponse,
				func(*kafkatest.Exchange) { time.Sleep(100 * time.Millisecond) },
			}
			choice := random.IntN(2 * len(fault))
			if choice < len(fault) {
				faults++
			}
			mu.Unlock()
			if choice < len(fault) {
				fault[choice](x)
			}
		}, kmsg.OffsetCommit)

		var completed []int64
		for offset := range int64(count) {
			next := m.pollRecords(1)[0].Next()
			require.NoError(t, m.CommitOffsetsAsync(func(_ []kconsumer.Offset, err error) {
				assert.NoError(t, err)
				completed = append(completed, offset)
			}, next))
			time.Sleep(20 * time.Millisecond)
		}
		require.NoError(t, m.CommitSync(t.Context()))

		assert.Equal(t, kafkatest.Range[int64](0, count), completed)
		assert.EqualValues(t, count, g.CommittedOffsets()[0])
		mu.Lock()
		defer mu.Unlock()
		assert.True(t, slices.IsSorted(sent), sent)
		assert.Greater(t, faults, 3)
	})
}

func TestCommit_PerRecordSurvivesRebalances(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		join := func() *member {
			m := g.newMember(kconsumer.Config{DisableAutoCommit: true, MaxPollRecords: 1})
			m.handle = func(records kconsumer.Records) {
				m.recordError(m.CommitOffsets(context.Background(), records.At(0).Next()))
				time.Sleep(10 * time.Millisecond)
			}
			return m.start()
		}
		permanent := join()
		for range 2 {
			g.produce(20)
			transient := join()
			g.waitForBalance(permanent, transient)
			transient.leave()
			g.waitForBalance(permanent)
		}
		g.waitForAllReadOnce()
		g.waitForAllCommitted()
		assert.Empty(t, permanent.callsOf(lost))
	})
}

func TestCommit_RetriesAfterRebalanceError(t *testing.T) {
	t.Parallel()
	for errorCode, protocols := range map[*kerr.Error][]kafkatest.Protocol{
		kerr.RebalanceInProgress: {eager, cooperative},
		kerr.StaleMemberEpoch:    {kip848},
	} {
		t.Run(errorCode.Message, func(t *testing.T) {
			onFakeAndReal.withProtocols(protocols...).run(t, func(t *testing.T, g *group) {
				g.produce(2)
				m := g.newMember(manualCommit)
				m.pollRecords(2 * partitionCount)
				m.intercept(2, replyWithError(errorCode), kmsg.OffsetCommit)
				require.NoError(t, m.CommitSync(t.Context()))
				assert.Equal(t, allCommittedAtTwo, g.CommittedOffsets())
			})
		})
	}
}

func TestCommit_RetriesInNewGenerationAfterRejoin(t *testing.T) {
	onFakeAndReal.withProtocols(cooperative).run(t, func(t *testing.T, g *group) {
		g.produce(2)
		m := g.newMember(manualCommit)
		m.pollRecords(2 * partitionCount)
		generation, commits := m.GroupMetadata().Generation, m.countRequests(kmsg.OffsetCommit)
		release := m.blockRequests(kmsg.OffsetCommit)
		require.NoError(t, m.CommitAsync(nil))
		g.waitUntil("the commit is blocked", func() bool { return commits.Load() > 0 })
		require.NoError(t, m.EnforceRebalance(""))
		g.waitUntil("the generation has increased", func() bool { return m.GroupMetadata().Generation > generation })

		release()
		require.NoError(t, m.CommitSync(t.Context()))
		assert.Equal(t, allCommittedAtTwo, g.CommittedOffsets())
		assert.Equal(t, g.Partitions(), m.Assignment())
	})
}

func TestClose_CommitsAfterJoinGroupResponseIsDropped(t *testing.T) {
	onFakeAndReal.withProtocols(cooperative).run(t, func(t *testing.T, g *group) {
		g.produce(2)
		m := g.newMember(kconsumer.Config{RetryBackoff: heartbeatInterval, AutoCommitInterval: time.Hour})
		require.NoError(t, m.MarkDone(nextOffsetsAt(m.pollRecords(2*partitionCount), 1)...))
		completed := make(chan struct{})
		m.intercept(1, func(x *kafkatest.Exchange) {
			dropResponse(x)
			close(completed)
		}, kmsg.JoinGroup)
		require.NoError(t, m.EnforceRebalance(""))
		<-completed
		require.NoError(t, m.Close())
		assert.Equal(t, allCommittedAtTwo, g.CommittedOffsets())
	})
}

func TestRevocation_WaitsForInFlightCommits(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		g.produce(5)
		first := g.newMember(manualCommit)
		first.pollRecords(5 * partitionCount)
		release := first.blockRequests(kmsg.OffsetCommit)
		require.NoError(t, first.CommitAsync(nil))

		second := g.join(manualCommit)
		first.start().waitForCallback(revoked)
		heartbeatCount := first.countRequests(heartbeatKeys...)
		g.waitUntil("heartbeats have passed", func() bool { return heartbeatCount.Load() > 3 })
		assert.Empty(t, second.ownedPartitions())

		release()
		g.waitForBalance(first, second)
		g.waitForAllReadOnce()
	})
}

// rejectPartitionCommits sets err for one partition in every OffsetCommit response.
func (m *member) rejectPartitionCommits(partition int32, err *kerr.Error) {
	m.proxy.Handle(func(x *kafkatest.Exchange) {
		response, ok := x.Forward().(*kmsg.OffsetCommitResponse)
		if !ok {
			return
		}
		for i, p := range response.Topics[0].Partitions {
			if p.Partition == partition {
				response.Topics[0].Partitions[i].ErrorCode = err.Code
			}
		}
		x.Reply(response)
	}, kmsg.OffsetCommit)
}

func TestCommitError_NamesOnlyRejectedPartition(t *testing.T) {
	for name, commit := range map[string]func(*testing.T, *member) error{
		"CommitSync": func(t *testing.T, m *member) error { return m.CommitSync(t.Context()) },
		"CommitAsync with a callback": func(t *testing.T, m *member) error {
			result := make(chan error, 1)
			require.NoError(t, m.CommitAsync(func(_ []kconsumer.Offset, err error) { result <- err }))
			m.start()
			return <-result
		},
		"CommitAsync without a callback": func(t *testing.T, m *member) error {
			require.NoError(t, m.CommitAsync(nil))
			return m.start().waitForError()
		},
		"auto-commit": func(_ *testing.T, m *member) error { return m.start().waitForError() },
	} {
		t.Run(name, func(t *testing.T) {
			onFake.run(t, func(t *testing.T, g *group) {
				g.produce(2)
				m := g.newMember(kconsumer.Config{})
				m.pollRecords(2 * partitionCount)
				m.rejectPartitionCommits(1, kerr.InvalidCommitOffsetSize)

				failure, ok := errors.AsType[*kconsumer.CommitError](commit(t, m))
				require.True(t, ok)
				require.Len(t, failure.Failed, 1)
				assert.Equal(t, g.Partition(1), failure.Failed[0].TopicPartition())
				assert.Contains(t, g.Brokers, failure.Failed[0].Broker)
				require.ErrorIs(t, failure, kerr.InvalidCommitOffsetSize)
				for _, p := range m.Stats().Partitions {
					assert.Equal(t, p.Partition != 1, p.Committed == 2, "partition %d", p.Partition)
				}
			})
		})
	}
}

func TestCommit_OversizedMetadataFailsOnlyItsPartition(t *testing.T) {
	onReal.run(t, func(t *testing.T, g *group) {
		g.produce(1, g.Partition(0), g.Partition(1))
		m := g.newMember(manualCommit)
		next := nextOffsetsAt(m.pollRecords(2), 0)
		next[0].Metadata = strings.Repeat("x", 5000)
		require.ErrorIs(t, m.CommitOffsets(t.Context(), next...), kerr.OffsetMetadataTooLarge)
		assert.Equal(t, map[int32]int64{next[1].Partition: 1}, g.CommittedOffsets())
	})
}

func TestCommit_UnknownPartitionFailsBeforeTimeout(t *testing.T) {
	onFakeAndReal.withProtocols(eager).run(t, func(t *testing.T, g *group) {
		g.produce(1, g.Partition(0))
		c := g.NewConsumer(g.completeConfig(manualCommit))
		require.NoError(t, c.Assign(g.Partition(0)))
		kafkatest.PollRecords(t, c, 1)
		start := time.Now()
		err := c.CommitOffsets(t.Context(), kconsumer.Offset{Topic: g.Topic, Partition: partitionCount, Offset: 1})
		require.ErrorIs(t, err, kconsumer.ErrUnknownTopic)
		assert.Less(t, time.Since(start), kafkatest.Timeout/2)
	})
}

func TestCommit_NonMemberIsRejectedByNonEmptyGroup(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		g.waitForBalance(g.join(manualCommit))
		err := g.NewConsumer(g.completeConfig(manualCommit)).CommitOffsets(t.Context(), kconsumer.Offset{Topic: g.Topic, Offset: 1})
		require.ErrorContains(t, err, "the group has members")
	})
}

func TestCommit_IncludesLeaderEpochAndDefaultMetadata(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		g.produce(1, g.Partition(0), g.Partition(1))
		m := g.newMember(manualCommit)
		next := nextOffsetsAt(m.pollRecords(2), 0)
		next[0].Metadata = "custom"
		require.NoError(t, m.CommitOffsets(t.Context(), next...))

		stored, err := g.Admin.FetchOffsets(t.Context(), g.Group)
		require.NoError(t, err)
		for i, metadata := range []string{"^custom$", `^kconsumer/1 partitions=6( log=\S+)?$`} {
			commit := stored[g.Topic][next[i].Partition]
			assert.Regexp(t, metadata, commit.Metadata)
			assert.Zero(t, commit.LeaderEpoch, "expected the first leader's epoch 0, not -1 (unknown)")
		}
	})
}

func TestCommit_SkipsControlRecord(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		producer := g.NewProducer(kgo.TransactionalID(kafkatest.UniqueName("transaction")))
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: g.Topic}).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))

		m := g.newMember(manualCommit)
		require.NoError(t, m.CommitOffsets(t.Context(), m.pollRecords(1)[0].Next()))
		assert.EqualValues(t, 2, g.CommittedOffsets()[0])
	})
}
