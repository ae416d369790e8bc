package rebalance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// listMemberIDs returns the members of the fixture's group, as its coordinator lists them.
func listMemberIDs(f *kafkatest.Fixture) (ids []string) {
	if f.Protocol == kafkatest.KIP848 {
		groups, err := f.Admin.DescribeConsumerGroups(kafkatest.Context(f.T), f.Group)
		require.NoError(f.T, err)
		for _, member := range groups[f.Group].Members {
			ids = append(ids, member.MemberID)
		}
		return ids
	}
	groups, err := f.Admin.DescribeGroups(kafkatest.Context(f.T), f.Group)
	require.NoError(f.T, err)
	for _, member := range groups[f.Group].Members {
		ids = append(ids, member.MemberID)
	}
	return ids
}

func runCloseOptionsTest(t *testing.T, test func(*testing.T, *kafkatest.Fixture)) {
	kafkatest.Matrix{
		Fake: true, Real: true, Protocols: kafkatest.GroupProtocols(), RealFeatures: []kafkatest.Feature{kafkatest.StaticMembership},
	}.Run(t, test)
}

// joinAndPoll returns a member that has processed one new record, and its member ID.
func joinAndPoll(f *kafkatest.Fixture, instanceID string) (*kconsumer.Consumer, string) {
	f.ProduceSequence(f.Topic, 1, 0)
	c := f.NewMember(kconsumer.Config{GroupInstanceID: instanceID, SessionTimeout: 5 * time.Minute})
	require.NoError(f.T, c.MarkDone(kafkatest.PollRecords(f.T, c, 1)[0].Next()))
	return c, c.GroupMetadata().MemberID
}

func closeWithOperation(t *testing.T, c *kconsumer.Consumer, operation kconsumer.MembershipOperation) {
	require.NoError(t, c.CloseWithOptions(kafkatest.Context(t), kconsumer.CloseOptions{GroupMembership: operation}))
}

func TestCloseOptions_StaticMemberLeaves(t *testing.T) {
	runCloseOptionsTest(t, func(t *testing.T, f *kafkatest.Fixture) {
		c, _ := joinAndPoll(f, "first")
		closeWithOperation(t, c, kconsumer.LeaveGroup)
		require.Empty(t, listMemberIDs(f))
		require.Equal(t, map[int32]int64{0: 1}, f.CommittedOffsets())

		c, memberID := joinAndPoll(f, "second")
		require.NoError(t, c.Unsubscribe(kafkatest.Context(t)))
		require.Equal(t, []string{memberID}, listMemberIDs(f))
		closeWithOperation(t, c, kconsumer.LeaveGroup)
		require.Empty(t, listMemberIDs(f), "after Unsubscribe")
	})
}

func TestCloseOptions_ReplacedStaticMemberCannotRemoveItsSuccessor(t *testing.T) {
	kafkatest.Matrix{Real: true, Protocols: kafkatest.GroupProtocols(), RealFeatures: []kafkatest.Feature{kafkatest.StaticMembership}}.Run(t,
		func(t *testing.T, f *kafkatest.Fixture) {
			replaced, _ := joinAndPoll(f, "instance")
			require.NoError(t, replaced.Unsubscribe(kafkatest.Context(t)))
			_, successorID := joinAndPoll(f, "instance")
			closeWithOperation(t, replaced, kconsumer.LeaveGroup)
			require.Equal(t, []string{successorID}, listMemberIDs(f))
		})
}

func TestCloseOptions_DynamicMemberRemains(t *testing.T) {
	runCloseOptionsTest(t, func(t *testing.T, f *kafkatest.Fixture) {
		c, memberID := joinAndPoll(f, "")
		require.ErrorContains(t, c.CloseWithOptions(t.Context(), kconsumer.CloseOptions{GroupMembership: 3}), "CloseOptions.GroupMembership")
		closeWithOperation(t, c, kconsumer.RemainInGroup)
		require.Equal(t, []string{memberID}, listMemberIDs(f))
		require.Equal(t, map[int32]int64{0: 1}, f.CommittedOffsets())
	})
}
