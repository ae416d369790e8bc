package production

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// subscribeFunc makes a consumer read a topic of one partition.
type subscribeFunc func(c *kconsumer.Consumer, topic string) error

func subscribeByName(c *kconsumer.Consumer, topic string) error { return c.Subscribe(topic) }

func subscribeByPattern(c *kconsumer.Consumer, topic string) error {
	return c.SubscribePattern(topic + ".*")
}

func assignTopic(c *kconsumer.Consumer, topic string) error { return c.AssignTopics(topic) }

func assignPartition(c *kconsumer.Consumer, topic string) error {
	return c.Assign(kconsumer.TopicPartition{Topic: topic})
}

// runInEachMode runs test for each subscription mode, and for those that join a group, under each protocol.
func runInEachMode(t *testing.T, test func(*testing.T, *kafkatest.Fixture, subscribeFunc)) {
	t.Parallel()
	for name, subscribe := range map[string]subscribeFunc{"Subscribe": subscribeByName, "SubscribePattern": subscribeByPattern} {
		t.Run(name, func(t *testing.T) {
			runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) { test(t, f, subscribe) })
		})
	}
	for name, subscribe := range map[string]subscribeFunc{"Assign": assignPartition, "AssignTopics": assignTopic} {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t, kafkatest.Classic), subscribe) })
	}
}

func TestConsumer_CommitsAndResumes(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *kafkatest.Fixture, subscribe subscribeFunc) {
		topic := f.Topic
		for _, expected := range [][]int64{{0, 1, 2}, {3, 4, 5}} {
			f.ProduceSequence(topic, 3, 0)
			c := f.NewConsumer(newConfig(f, alice))
			require.NoError(t, subscribe(c, topic))

			assert.Equal(t, expected, kafkatest.Offsets(kafkatest.PollRecords(t, c, 3))[0])
			require.NoError(t, c.CommitSync(kafkatest.Context(t)))
			assert.NoError(t, c.Health())
			require.NoError(t, c.Close())
			assert.Equal(t, map[int32]int64{0: expected[2] + 1}, f.Committed(f.Group, topic))
		}
	})
}

func TestConsumer_AutoCommitsFromLatest(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *kafkatest.Fixture, subscribe subscribeFunc) {
		topic := f.Topic
		f.ProduceSequence(topic, 2, 0)
		config := newConfig(f, alice)
		config.AutoOffsetReset = kconsumer.ResetLatest
		config.AutoCommitInterval = 100 * time.Millisecond
		c := f.NewConsumer(config)
		require.NoError(t, subscribe(c, topic))
		m := startPolling(f, c)
		kafkatest.WaitUntil(t, "the initial offset is committed", func() bool { return f.Committed(f.Group, topic)[0] == 2 })

		f.ProduceSequence(topic, 2, 0)

		assert.Equal(t, []int64{2, 3}, m.waitForOffsets(topic, 2)[0])
		kafkatest.WaitUntil(t, "the records are committed", func() bool { return f.Committed(f.Group, topic)[0] == 4 })
	})
}

func TestConsumer_QueriesOffsetsAndMetadata(t *testing.T) {
	f := newFixture(t, kafkatest.Classic)
	ctx := kafkatest.Context(t)
	tp := kconsumer.TopicPartition{Topic: newReadableTopic(f, 1)}
	unreadableTopic := f.NewTopic(1)
	f.ProduceSequence(tp.Topic, 3, 0)
	c := f.NewConsumer(newConfig(f, alice))

	ends, err := c.EndOffsets(ctx, tp)
	require.NoError(t, err)
	assert.EqualValues(t, 3, ends[tp])

	matches, err := c.OffsetsForTimes(ctx, map[kconsumer.TopicPartition]time.Time{tp: time.UnixMilli(1)})
	require.NoError(t, err)
	assert.Contains(t, matches, tp)

	topics, err := c.ListTopics(ctx)
	require.NoError(t, err)
	assert.Len(t, topics[tp.Topic], 1)
	assert.NotContains(t, topics, unreadableTopic)

	_, err = c.PartitionsFor(ctx, unreadableTopic)
	assert.ErrorIs(t, err, kconsumer.ErrTopicAuthorization)
}

// A classic static leader that returns sends DescribeGroups, and starts a rebalance if that is denied.
func TestStaticMember_RestartsWithoutRebalance(t *testing.T) {
	runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) {
		topic := f.Topic
		config := newConfig(f, alice)
		config.GroupInstanceID = "instance"
		var generations []int32
		for offset := range int64(2) {
			f.ProduceSequence(topic, 1, 0)
			c := f.NewConsumer(config)
			require.NoError(t, c.Subscribe(topic))
			assert.Equal(t, offset, kafkatest.PollRecords(t, c, 1)[0].Offset)
			require.NoError(t, c.CommitSync(kafkatest.Context(t)))
			generations = append(generations, c.GroupMetadata().Generation)
			require.NoError(t, c.Close())
		}
		assert.Equal(t, generations[0], generations[1])
	})
}
