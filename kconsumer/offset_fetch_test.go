package kconsumer_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestOffsetFetch_UnknownTopicIDRefreshesMetadata(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		c := f.NewAssignedConsumer(config{GroupID: group, DisableAutoCommit: true}, tp(0))
		c.PauseAll() // so that no Fetch reveals the new topic ID
		kafkatest.Position(t, c, tp(0))
		recreateTopic(f, 8)
		storeCommit(f, 3, "")

		committed, err := c.Committed(t.Context(), tp(0))
		require.NoError(t, err)
		require.EqualValues(t, 3, committed[tp(0)].Offset)
		require.True(t, logContains(f, "UNKNOWN_TOPIC_ID"))
	})
}

func TestOffsetFetch_OmittedCommitOfDeletedTopicSkipsNoRecord(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(topic, 5, 0)
		first := f.NewMember(config{DisableAutoCommit: true, MaxVersions: map[int16]int16{kmsg.OffsetCommit.Int16(): 9}})
		kafkatest.PollOffsets(t, first, 5)
		release := delayResponses(f, kmsg.Metadata)
		recreateTopic(f, 8)
		require.NoError(t, errors.Join(first.CommitSync(t.Context()), first.Close()))
		release()

		var omitted kafkatest.Recorder[int64]
		f.Proxy.Handle(func(x *kafkatest.Exchange) { // Kafka omits a commit that has another topic ID than the request
			if response, ok := x.Forward().(*kmsg.OffsetFetchResponse); ok && response.Version >= 10 {
				commit := &response.Groups[0].Topics[0].Partitions[0]
				omitted.Add(commit.Offset)
				commit.Offset, commit.Metadata = -1, nil
				x.Reply(response)
			}
		}, kmsg.OffsetFetch)
		second := f.NewMember(config{AutoOffsetReset: kconsumer.ResetLatest})
		require.Equal(t, offsets{0: kafkatest.OffsetRange(0, 8)}, kafkatest.PollOffsets(t, second, 8))
		require.Contains(t, omitted.All(), int64(5))
	})
}
