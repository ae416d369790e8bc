package production

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestSubscribePattern_BalanceIgnoresInternalTopics(t *testing.T) {
	f := newFixture(t, kafkatest.KIP848)
	topic := newReadableTopic(f, 6)
	grantTopicDescribe(f, alice, "__consumer_offsets")
	var members []*member
	for range 3 {
		c := f.NewConsumer(newConfig(f, alice))
		require.NoError(t, c.SubscribePattern("__.*|"+topic))
		members = append(members, startPolling(f, c))
	}

	kafkatest.WaitUntil(t, "each member has 2 partitions, and the group has no others", func() bool {
		groups, _ := f.Admin.DescribeConsumerGroups(t.Context(), f.Group) // the group may not exist yet
		isUnbalanced := func(m *member) bool { return len(m.Assignment()) != 2 }
		group := groups[f.Group]
		assignedTopics := group.AssignedPartitions().Topics()
		return !slices.ContainsFunc(members, isUnbalanced) && slices.Equal(assignedTopics, []string{topic})
	})
}

// A KIP-848 broker does not resolve a pattern again when ACLs change.
func TestSubscribePattern_FollowsACLChanges(t *testing.T) {
	runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) {
		topic := f.Topic
		otherTopic := topic + "-other"
		f.CreateTopic(otherTopic, 1)
		f.ProduceSequence(otherTopic, 3, 0)
		config := newConfig(f, alice)
		config.MetadataMaxAge = time.Second
		c := f.NewConsumer(config)
		require.NoError(t, subscribeByPattern(c, topic))
		m := startPolling(f, c, kconsumer.ErrTopicAuthorization)
		m.waitForAssignment(1)

		revoke := grantTopicRead(f, alice, otherTopic)
		assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(otherTopic, 3)[0])

		revoke()
		m.waitForAssignment(1)
		assert.NoError(t, c.WaitCaughtUp(kafkatest.Context(t)))
	})
}

// A KIP-848 broker resolves a pattern once for the group, with the ACLs of one member.
func TestSubscribePattern_MembersWithDifferentACLsReadEveryPartition(t *testing.T) {
	f := newFixture(t, kafkatest.KIP848)
	prefix := kafkatest.UniqueName("logs")
	grantGroupRead(f, bob)
	members := map[string]*member{}
	for _, u := range []user{alice, bob} {
		topic := prefix + "-" + string(u)
		f.CreateTopic(topic, 4)
		f.ProduceSequence(topic, 1, 0, 1, 2, 3)
		grantTopicRead(f, u, topic)
		c := f.NewConsumer(newConfig(f, u))
		require.NoError(t, subscribeByPattern(c, prefix))
		members[topic] = startPolling(f, c)
		members[topic].waitForOffsets(topic, 4)
	}

	for topic, m := range members {
		m.waitForAssignment(4)
		f.ProduceSequence(topic, 1, 0, 1, 2, 3)
		assert.Equal(t, map[int32][]int64{0: {0, 1}, 1: {0, 1}, 2: {0, 1}, 3: {0, 1}}, m.waitForOffsets(topic, 8))
	}
}
