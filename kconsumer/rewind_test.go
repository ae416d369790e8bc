package kconsumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func requireCommit(t *testing.T, c *kconsumer.Consumer, tp partition, expectedOffset int64, expectedMetadata string) {
	t.Helper()
	require.NoError(t, c.CommitSync(t.Context()))
	committed, err := c.Committed(t.Context(), tp)
	require.NoError(t, err)
	require.Equal(t, expectedOffset, committed[tp].Offset)
	require.Equal(t, expectedMetadata, committed[tp].Metadata)
}

func newOffset(f *kafkatest.Fixture, offset int64, metadata string) kconsumer.Offset {
	return kconsumer.Offset{Topic: f.Topic, Offset: offset, Metadata: metadata}
}

func TestRewindDone_LowersTheCommitWithoutSeeking(t *testing.T) { runOnCluster(t, 1, testRewindDone) }
func TestRewindDone_LowersTheCommitWithoutSeekingOnRealKafka(t *testing.T) {
	runOnCluster(t, 1, testRewindDone)
}

func testRewindDone(t *testing.T, f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 10, 0)
	c := f.NewMember(config{CommitMarkedOnly: true})
	kafkatest.PollRecords(t, c, 10)
	require.NoError(t, c.MarkDone(newOffset(f, 10, "ten")))
	requireCommit(t, c, f.Partition(0), 10, "ten")

	require.NoError(t, c.RewindDone(newOffset(f, 4, "four")))
	require.NoError(t, c.RewindDone(newOffset(f, 7, "beyond done")))
	f.ProduceSequence(f.Topic, 1, 0)
	require.Equal(t, offsets{0: {10}}, kafkatest.PollOffsets(t, c, 1))
	requireCommit(t, c, f.Partition(0), 4, "four")

	require.NoError(t, c.MarkDone(newOffset(f, 6, "six")))
	requireCommit(t, c, f.Partition(0), 6, "six")
}

func TestRewindDone_BelowTheStartOffsetIsNotSkippedAsAGap(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(topic, 10, 0)
		c := f.NewAssignedConsumer(config{GroupID: group, CommitMarkedOnly: true}, tp(0))
		require.ErrorContains(t, c.RewindDone(newOffset(f, 3, "")), "no position yet")
		require.NoError(t, c.Seek(tp(0), 10))
		require.NoError(t, c.RewindDone(newOffset(f, 3, "three")))
		produceTransaction(f, 0, kgo.TryAbort)
		requireEmptyPoll(t, c)
		require.EqualValues(t, 14, kafkatest.Position(t, c, tp(0)))
		requireCommit(t, c, tp(0), 3, "three")
	})
}

func TestRewindDone_RejectsInvalidCalls(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		require.EqualError(t, f.NewAssignedConsumer(config{}, tp(0)).RewindDone(newOffset(f, 0, "")), "RewindDone requires Config.CommitMarkedOnly")
		c := f.NewAssignedConsumer(config{CommitMarkedOnly: true}, tp(0))
		require.ErrorContains(t, c.RewindDone(newOffset(f, -1, "")), "negative")
		require.ErrorIs(t, c.RewindDone(kconsumer.Offset{Topic: topic, Partition: 1}), kconsumer.ErrNotAssigned)
		require.ErrorIs(t, c.Restrict(kconsumer.OpCommit, "the test").RewindDone(), kconsumer.ErrRestricted)
	})
}

func TestSeekTo_KeepsMarkMetadata(t *testing.T)            { runOnCluster(t, 1, testSeekToMetadata) }
func TestSeekTo_KeepsMarkMetadataOnRealKafka(t *testing.T) { runOnCluster(t, 1, testSeekToMetadata) }

func testSeekToMetadata(t *testing.T, f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 10, 0)
	c := f.NewMember(config{CommitMarkedOnly: true})
	kafkatest.PollRecords(t, c, 10)
	require.NoError(t, c.MarkDone(newOffset(f, 5, "five")))
	require.NoError(t, c.SeekTo(newOffset(f, 8, "eight"))) // records 5 to 7 are unfinished
	requireCommit(t, c, f.Partition(0), 5, "five")
	require.NoError(t, c.SeekTo(newOffset(f, 2, "two")))
	requireCommit(t, c, f.Partition(0), 2, "two")

	require.NoError(t, c.SeekTo(newOffset(f, 1, "")))
	require.Equal(t, []kconsumer.Offset{newOffset(f, 1, "")}, c.Done(), "the metadata belonged to offset 2")
}
