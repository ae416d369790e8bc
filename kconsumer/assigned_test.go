package kconsumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestOnAssigned_SeesStartOffsetsAndProtocol(t *testing.T) {
	kafkatest.Matrix{Fake: true, PartitionCount: 2}.Run(t, testOnAssignedState)
}

func TestOnAssigned_SeesStartOffsetsAndProtocolOnRealKafka(t *testing.T) {
	kafkatest.Matrix{Real: true, PartitionCount: 2}.Run(t, testOnAssignedState)
}

func testOnAssignedState(t *testing.T, f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 5, 0, 1)
	require.NoError(t, f.NewConsumer(config{GroupID: f.Group}).CommitOffsets(t.Context(), newOffset(f, 2, "two")))
	startOffsets, metadata := commits{}, map[int32]string{}
	var stats kconsumer.GroupStats
	onAssigned := func(ctx context.Context, c *kconsumer.Consumer, partitions []partition) (err error) {
		stats = c.Stats().Group
		for _, tp := range partitions {
			if startOffsets[tp.Partition], err = c.Position(ctx, tp); err != nil {
				return err
			}
			if start, _ := c.StartOf(tp); start.Commit != nil {
				metadata[tp.Partition] = start.Commit.Metadata
			}
		}
		return nil
	}
	c := f.NewMember(config{AutoOffsetReset: kconsumer.ResetLatest, OnAssigned: onAssigned})
	require.Equal(t, offsets{0: {2, 3, 4}}, kafkatest.PollOffsets(t, c, 3))
	require.Equal(t, commits{0: 2, 1: 5}, startOffsets)
	require.Equal(t, map[int32]string{0: "two"}, metadata)
	require.Equal(t, map[kafkatest.Protocol][2]string{
		kafkatest.Eager: {"range", "eager"}, kafkatest.Cooperative: {"cooperative-sticky", "cooperative"}, kafkatest.KIP848: {"", "consumer"},
	}[f.Protocol], [2]string{stats.Assignor, string(stats.RebalanceProtocol)})
}

func TestStats_ReportsTheAssignorThatTheGroupSelected(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		c := startPollLoop(t, f.NewMember(config{Assignors: []assignors.Assignor{assignors.CooperativeSticky(), assignors.Range()}}))
		time.Sleep(rebalanceWait)
		require.Equal(t, kconsumer.RebalanceCooperative, c.Stats().Group.RebalanceProtocol)
		startPollLoop(t, f.NewMember(config{Assignors: []assignors.Assignor{assignors.Range()}}))
		time.Sleep(rebalanceWait)
		require.Equal(t, "range", c.Stats().Group.Assignor)
		require.Equal(t, kconsumer.RebalanceEager, c.Stats().Group.RebalanceProtocol)
	})
}

// observingAssignor records the generation of each assignment that it observes.
type observingAssignor struct {
	assignors.Assignor
	generations *kafkatest.Recorder[int32]
}

func (a observingAssignor) OnAssignment(_ assignors.Assignment, generation int32) {
	a.generations.Add(generation)
}

func TestAssignmentObserver_OnlyTheSelectedAssignorIsCalled(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var selected, other kafkatest.Recorder[int32]
		f.ProduceSequence(topic, 1, 0)
		c := f.NewMember(config{Assignors: []assignors.Assignor{
			observingAssignor{assignors.Range(), &selected}, observingAssignor{assignors.RoundRobin(), &other},
		}})
		kafkatest.PollRecords(t, c, 1)
		require.Equal(t, []int32{c.GroupMetadata().Generation}, selected.All())
		require.Empty(t, other.All())
	})
}
