package offsets

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestStartOffset_CommitPastTheLogEndSkipsNothing(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
		cluster, topic := f.Cluster, f.Topic
		cluster.ProduceSequence(topic, 5, 0)
		for _, policy := range []kconsumer.OffsetReset{kconsumer.ResetEarliest, kconsumer.ResetLatest, kconsumer.ResetByDuration(time.Hour)} {
			var jumps []kconsumer.Jump
			config.GroupID, config.AutoOffsetReset = kafkatest.UniqueName("group"), policy
			config.OnJump = func(jump kconsumer.Jump) { jumps = append(jumps, jump) }
			commitOffset(t, cluster, config.GroupID, kconsumer.Offset{Topic: topic, Offset: 100})

			records := kafkatest.PollRecords(t, subscribe(t, cluster, config, topic), 5)
			require.Equal(t, map[int32][]int64{0: {0, 1, 2, 3, 4}}, kafkatest.Offsets(records), policy)
			require.Equal(t, []kconsumer.Jump{{Topic: topic, From: 100, To: 0, Cause: kconsumer.ErrOffsetOutOfRange}}, jumps, policy)
		}
	})
}

func TestStartOffset_TopicCreatedWhileTheGroupWasDownStartsAtItsFirstRecord(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
		cluster, topic, laterTopic := f.Cluster, f.Topic, kafkatest.UniqueName("later")
		member := subscribe(t, cluster, config, topic, laterTopic)
		pollUntil(t, member, "the initial offset is committed", func() bool { return len(cluster.Committed(config.GroupID, topic)) == 1 })
		require.NoError(t, member.Close())

		cluster.CreateTopic(laterTopic, 1)
		cluster.Produce(&kgo.Record{Topic: laterTopic, Timestamp: time.Now().Add(-time.Hour)})
		cluster.ProduceSequence(laterTopic, 2, 0)
		records := kafkatest.PollRecords(t, subscribe(t, cluster, config, topic, laterTopic), 3)
		require.Equal(t, map[int32][]int64{0: {0, 1, 2}}, kafkatest.Offsets(records))
	})
}

func TestInitialCommit_RefusalDoesNotBlockAnAssignedPartition(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
		cluster, topic, memberTopic := f.Cluster, f.Topic, f.NewTopic(1)
		pollInBackground(t, subscribe(t, cluster, config, memberTopic))
		kafkatest.WaitUntil(t, "the member has started", func() bool { return len(cluster.Committed(config.GroupID, memberTopic)) == 1 })

		consumer := cluster.NewConsumer(kconsumer.Config{GroupID: config.GroupID})
		require.NoError(t, consumer.Assign(kconsumer.TopicPartition{Topic: topic}))
		_, err := consumer.Poll(kafkatest.Context(t))
		require.ErrorIs(t, err, kerr.UnknownMemberID)
		cluster.ProduceSequence(topic, 3, 0)
		require.Equal(t, map[int32][]int64{0: {0, 1, 2}}, kafkatest.Offsets(kafkatest.PollRecords(t, consumer, 3)))
	})
}
