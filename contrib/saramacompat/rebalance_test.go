package saramacompat_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// startTwoMembers starts a member that reads 3 records of each of 4 partitions, and then another. They commit only when they
// release a partition.
func startTwoMembers(t *testing.T, f *fixture) (first, second *trackingHandler, secondGroup sarama.ConsumerGroup) {
	startMember := func(h *trackingHandler) sarama.ConsumerGroup {
		config := f.newConfig()
		config.Consumer.Offsets.AutoCommit.Interval = time.Hour
		group := f.openGroup(config)
		errs := f.startLoop(group, h)
		t.Cleanup(func() { assert.Empty(t, errs.All()) })
		return group
	}
	first, second = new(trackingHandler), new(trackingHandler)
	f.ProduceSequence(f.Topic, 3, 0, 1, 2, 3)
	startMember(first)
	first.waitForMessages(t, 12)
	secondGroup = startMember(second)
	second.waitForClaims(t, 2)
	first.waitForClaims(t, 2)
	f.ProduceSequence(f.Topic, 1, 0, 1, 2, 3)
	first.waitForMessages(t, 14)
	second.waitForMessages(t, 2)
	for _, offsets := range second.listOffsets() {
		require.Equal(t, []int64{3}, offsets)
	}
	return first, second, secondGroup
}

func testEagerRebalance(t *testing.T, f *fixture) {
	first, _, _ := startTwoMembers(t, f)
	require.Equal(t, []error{sarama.ErrRebalanceInProgress}, first.endCauses.All())
	sessions := first.sessions.All()
	require.Len(t, sessions, 2)
	require.Len(t, sessions[0].Claims()[f.Topic], 4)
	require.Len(t, sessions[1].Claims()[f.Topic], 2)
	require.Equal(t, sessions[0].MemberID(), sessions[1].MemberID())
	require.Equal(t, sessions[0].GenerationID()+1, sessions[1].GenerationID())
	require.Equal(t, 14, first.messages.Len())
}

func testCooperativeRebalance(t *testing.T, f *fixture) {
	first, second, secondGroup := startTwoMembers(t, f)
	s := first.sessions.All()[0]
	require.Len(t, s.Claims()[f.Topic], 2)
	require.EqualValues(t, 3, s.GenerationID())
	require.EqualValues(t, 4, first.claimCount.Load(), "retained claims keep running")
	require.Equal(t, 1, second.sessions.Len())

	require.NoError(t, secondGroup.Close())
	first.waitForClaims(t, 4)
	f.ProduceSequence(f.Topic, 1, 0, 1, 2, 3)
	first.waitForMessages(t, 18)
	require.Equal(t, 18, first.messages.Len())
	require.Equal(t, map[string][]int32{f.Topic: {0, 1, 2, 3}}, s.Claims())
	require.Equal(t, 1, first.sessions.Len())
	require.NoError(t, s.Context().Err())
}

func testMemberWithoutClaims(t *testing.T, f *fixture) {
	var first, second trackingHandler
	config := f.newConfig()
	config.ClientID = "a" // the range strategy gives the partition to the lowest member ID
	firstGroup := f.openGroup(config)
	f.startLoop(firstGroup, &first)
	first.waitForClaims(t, 1)
	f.startLoop(f.openGroup(f.newConfig()), &second)
	kafkatest.WaitUntil(t, "both members have a new session", func() bool { return second.sessions.Len() == 1 && first.sessions.Len() == 2 })
	require.Empty(t, second.sessions.All()[0].Claims())

	require.NoError(t, firstGroup.Close())
	f.ProduceSequence(f.Topic, 1, 0)
	second.waitForMessages(t, 1)
	require.Equal(t, []error{sarama.ErrRebalanceInProgress}, second.endCauses.All())
}

func testChangedTopics(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 2, 0)
	other, group := f.NewTopic(1), f.openGroup(f.newConfig())
	require.Equal(t, []int64{0, 1}, readClaim(t, f, group, nil, sarama.OffsetOldest, 2))
	var offsets []int64
	require.NoError(t, group.Consume(kafkatest.Context(t), []string{other, f.Topic}, handler{consume: func(s session, c claim) error {
		assert.Equal(t, map[string][]int32{f.Topic: {0}, other: {0}}, s.Claims())
		if c.Topic() == f.Topic {
			offsets = receiveOffsets(t, c.Messages(), 2)
		} else {
			<-s.Context().Done()
		}
		return nil
	}}))
	require.Equal(t, []int64{0, 1}, offsets, "nothing was marked")
}

// recordingStrategy assigns every partition to the last member, and records its calls.
type recordingStrategy struct{ events kafkatest.Recorder[string] }

func (*recordingStrategy) Name() string { return "recording" }

func (s *recordingStrategy) Plan(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) (sarama.BalanceStrategyPlan, error) {
	last := slices.Max(slices.Collect(maps.Keys(members)))
	s.events.Add(fmt.Sprintf("plan with %s", members[last].UserData))
	return sarama.BalanceStrategyPlan{last: topics}, nil
}

func (*recordingStrategy) AssignmentData(_ string, topics map[string][]int32, generation int32) ([]byte, error) {
	return fmt.Appendf(nil, "%d topics in generation %d", len(topics), generation), nil
}

func (s *recordingStrategy) OnAssignment(assignment *sarama.ConsumerGroupMemberAssignment, generation int32) {
	s.events.Add(fmt.Sprintf("generation %d assigned %s", generation, assignment.UserData))
}

func testCustomStrategy(t *testing.T, f *fixture) {
	strategy, config := new(recordingStrategy), f.newConfig()
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
	config.Consumer.Group.Member.UserData = []byte("static data")
	group, h := f.openGroup(config), handler{setup: func(session) error {
		strategy.events.Add("setup")
		return nil
	}}
	require.NoError(t, f.runSession(group, h))
	require.NoError(t, group.Consume(kafkatest.Context(t), []string{f.Topic, f.NewTopic(1)}, h))
	require.Equal(t, []string{
		"plan with static data", "generation 1 assigned 1 topics in generation 1", "setup",
		"plan with 1 topics in generation 1", "generation 2 assigned 2 topics in generation 2", "setup",
	}, strategy.events.All())
}

func testFencedInstance(t *testing.T, f *fixture) {
	config := f.newConfig()
	config.Consumer.Group.InstanceId = "instance"
	var first, second trackingHandler
	group := f.openGroup(config)
	errs := f.startLoop(group, &first)
	first.waitForClaims(t, 1)
	f.startLoop(f.openGroup(config), &second)
	require.ErrorIs(t, receive(t, group.Errors()), sarama.ErrFencedInstancedId)
	kafkatest.WaitUntil(t, "Consume has failed twice", func() bool { return errs.Len() >= 2 })
	require.Equal(t, []error{sarama.ErrFencedInstancedId, sarama.ErrFencedInstancedId}, errs.All()[:2])
	require.Equal(t, []error{sarama.ErrFencedInstancedId}, first.endCauses.All())
	second.waitForClaims(t, 1)
	require.Empty(t, second.endCauses.All())
}
