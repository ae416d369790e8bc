package kconsumer_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestAddTopics_ChangesAGroupSubscription(t *testing.T) {
	forEachProtocol(t, 1, testAddAndRemoveTopics)
}

func TestAddTopics_ChangesAGroupSubscriptionOnRealKafka(t *testing.T) {
	kafkatest.Matrix{Real: true}.Run(t, testAddAndRemoveTopics)
}

func testAddAndRemoveTopics(t *testing.T, f *kafkatest.Fixture) {
	other := f.NewTopic(1)
	f.ProduceSequence(f.Topic, 2, 0)
	f.ProduceSequence(other, 1, 0)
	loop := startPolling(t, f.NewMember(config{}))
	waitForRecords := func(count int) {
		kafkatest.WaitUntil(t, "the records arrive", func() bool { return loop.records.Len() >= count })
	}
	waitForRecords(2)
	require.NoError(t, loop.AddTopics(other, f.Topic))
	require.ElementsMatch(t, []string{f.Topic, other}, loop.Subscription())
	waitForRecords(3)

	require.NoError(t, loop.RemoveTopics(f.Topic, other, "absent"))
	kafkatest.WaitUntil(t, "the member is stable with no partition", func() bool {
		return len(loop.Assignment()) == 0 && loop.Stats().Group.State == kconsumer.MemberStable
	})
	require.Equal(t, commits{0: 2}, f.CommittedOffsets())

	f.ProduceSequence(other, 1, 0)
	require.NoError(t, loop.AddTopics(other))
	waitForRecords(4)
	require.Equal(t, offsets{0: {0, 1, 0, 1}}, loop.offsets())
	require.Empty(t, loop.errors.All())
}

func TestAddTopics_ChangesAssignedTopics(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		other := f.NewTopic(1)
		f.ProduceSequence(other, 1, 0)
		c := f.NewConsumer(config{})
		require.ErrorIs(t, c.AddTopics(topic), kconsumer.ErrNotSubscribed)
		require.NoError(t, c.AssignTopics(topic))
		require.NoError(t, c.RemoveTopics(topic))
		requireEmptyPoll(t, c)
		require.ErrorContains(t, c.AddTopics(""), "topic name")
		require.NoError(t, c.AddTopics(other))
		kafkatest.PollRecords(t, c, 1)
		require.Equal(t, []partition{{Topic: other}}, c.Assignment())

		require.NoError(t, c.AssignPattern(".*"))
		require.ErrorContains(t, c.RemoveTopics(other), "not a pattern or Assign")
		require.ErrorContains(t, f.NewAssignedConsumer(config{}, tp(0)).AddTopics(other), "not a pattern or Assign")
	})
}

func TestAssignPattern_ReadsNewTopicsFromTheirStart(t *testing.T) {
	runOnCluster(t, 2, testAssignPattern)
}
func TestAssignPattern_ReadsNewTopicsFromTheirStartOnRealKafka(t *testing.T) {
	runOnCluster(t, 2, testAssignPattern)
}

func testAssignPattern(t *testing.T, f *kafkatest.Fixture) {
	added, excluded := f.Topic+".added", f.Topic+".excluded"
	f.CreateTopic(excluded, 1)
	f.ProduceSequence(f.Topic, 3, 0, 1)
	c := f.NewConsumer(config{AutoOffsetReset: kconsumer.ResetLatest, MetadataMaxAge: 500 * time.Millisecond})
	require.NoError(t, c.AssignPattern(f.Topic+".*", regexp.QuoteMeta(excluded)))
	loop := startPolling(t, c)
	require.NoError(t, c.WaitCaughtUp(kafkatest.Context(t)))
	require.Equal(t, f.Partitions(), c.Assignment())

	f.CreateTopic(added, 1)
	f.ProduceSequence(added, 2, 0)
	kafkatest.WaitUntil(t, "the new topic is read", func() bool { return loop.records.Len() >= 2 })
	require.Equal(t, offsets{0: {0, 1}}, loop.offsets())
	require.Equal(t, []string{f.Topic, added}, c.Subscription())
	require.Equal(t, kconsumer.MemberAbsent, c.Stats().Group.State)
}

func TestAutoOffsetResetByTopic_OverridesTheDefault(t *testing.T) {
	runOnCluster(t, 1, testResetByTopic)
}
func TestAutoOffsetResetByTopic_OverridesTheDefaultOnRealKafka(t *testing.T) {
	runOnCluster(t, 1, testResetByTopic)
}

func testResetByTopic(t *testing.T, f *kafkatest.Fixture) {
	earliest := f.NewTopic(1)
	f.ProduceSequence(f.Topic, 3, 0)
	f.ProduceSequence(earliest, 2, 0)
	for _, settings := range []config{
		{AutoOffsetReset: kconsumer.ResetLatest, AutoOffsetResetByTopic: map[string]kconsumer.OffsetReset{earliest: kconsumer.ResetEarliest}},
		{AutoOffsetReset: kconsumer.ResetEarliest, AutoOffsetResetByTopic: map[string]kconsumer.OffsetReset{f.Topic: kconsumer.ResetLatest}},
	} {
		settings.GroupID, settings.DisableAutoCommit = kafkatest.UniqueName("group"), true
		c := f.NewMember(settings)
		require.NoError(t, c.AddTopics(earliest))
		require.Equal(t, offsets{0: {0, 1}}, kafkatest.PollOffsets(t, c, 2))
		kafkatest.WaitUntil(t, "the start offset is committed", func() bool { return f.Committed(settings.GroupID, f.Topic)[0] == 3 })
		require.Empty(t, f.Committed(settings.GroupID, earliest))
	}
}

func TestAutoOffsetResetByTopic_IsValidated(t *testing.T) {
	_, err := kconsumer.New(config{
		Brokers: []string{"broker"}, AutoOffsetResetByTopic: map[string]kconsumer.OffsetReset{"a": kconsumer.ResetByDuration(-1), "b c": 0},
	})
	require.ErrorContains(t, err, `Config.AutoOffsetResetByTopic["a"]: the value is not a reset policy`)
	require.ErrorContains(t, err, `Config.AutoOffsetResetByTopic: the topic name "b c"`)
}
