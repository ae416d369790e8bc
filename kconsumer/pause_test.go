package kconsumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestSetBackpressure_IsIndependentOfPause(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(topic, 1, 0)
		c := f.NewAssignedConsumer(config{}, tp(0))
		require.NoError(t, c.SetBackpressure(true, tp(0)))
		require.NoError(t, c.Resume(tp(0)))
		c.ResumeAll()
		requireEmptyPoll(t, c)
		require.Empty(t, c.Paused())
		require.True(t, c.Stats().Partitions[0].Backpressure)

		require.NoError(t, c.Pause(tp(0)))
		require.NoError(t, c.SetBackpressure(false, tp(0)))
		requireEmptyPoll(t, c)
		require.NoError(t, c.Resume(tp(0)))
		require.Equal(t, offsets{0: {0}}, kafkatest.PollOffsets(t, c, 1))
		require.ErrorIs(t, c.SetBackpressure(true, tp(1)), kconsumer.ErrNotAssigned)
	})
}

func TestPauseTopics_OutlastsRebalances(t *testing.T) {
	forEachProtocol(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		other := f.NewTopic(1)
		f.ProduceSequence(topic, 1, 0)
		c := f.NewMember(config{})
		require.NoError(t, c.PauseTopics(topic))
		requireEmptyPoll(t, c)

		require.NoError(t, c.AddTopics(other))
		f.IncreasePartitions(topic, 2)
		f.ProduceSequence(other, 1, 0)
		require.Equal(t, other, kafkatest.PollRecords(t, c, 1)[0].Topic)
		requireEmptyPoll(t, c)
		require.Equal(t, []string{topic}, c.PausedTopics())
		require.Contains(t, c.Paused(), tp(0))

		require.NoError(t, c.ResumeTopics(topic))
		require.Equal(t, topic, kafkatest.PollRecords(t, c, 1)[0].Topic)
		require.Empty(t, c.PausedTopics())
	})
}

func TestPauseTopics_EndsWithResumeAll(t *testing.T)            { runOnCluster(t, 1, testPauseTopics) }
func TestPauseTopics_EndsWithResumeAllOnRealKafka(t *testing.T) { runOnCluster(t, 1, testPauseTopics) }

func testPauseTopics(t *testing.T, f *kafkatest.Fixture) {
	paused, throttled := f.NewTopic(1), f.NewTopic(1)
	f.ProduceSequence(paused, 1, 0)
	f.ProduceSequence(throttled, 1, 0)
	c := f.NewConsumer(config{})
	require.ErrorContains(t, c.PauseTopics("no spaces"), "topic name")
	require.NoError(t, c.PauseTopics(paused))
	require.NoError(t, c.Assign(partition{Topic: paused}, partition{Topic: throttled}, f.Partition(0)))
	require.NoError(t, c.SetBackpressure(true, partition{Topic: throttled}))
	requireNextTopic := func(expected string) {
		records := kafkatest.PollRecords(t, c, 1)
		require.Len(t, records, 1)
		require.Equal(t, expected, records[0].Topic)
	}
	f.ProduceSequence(f.Topic, 1, 0)
	requireNextTopic(f.Topic)
	c.ResumeAll()
	require.Empty(t, c.PausedTopics())
	requireNextTopic(paused)
	require.NoError(t, c.SetBackpressure(false, partition{Topic: throttled}))
	requireNextTopic(throttled)
}
