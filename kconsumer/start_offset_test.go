package kconsumer_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestStartOffset_CommitPastTheLogEnd(t *testing.T) {
	for name, test := range map[string]struct {
		policy     kconsumer.OffsetReset
		partitions int // at the group's first start, 150 minutes ago; -1 if the commit has no record of it
		expected   int64
	}{
		"earliest":                    {kconsumer.ResetEarliest, 1, 0},
		"by duration":                 {kconsumer.ResetByDuration(90 * time.Minute), 1, 3},
		"latest, with a first start":  {kconsumer.ResetLatest, 1, 2},
		"latest, in a new partition":  {kconsumer.ResetLatest, 0, 0},
		"latest, with no first start": {kconsumer.ResetLatest, -1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				produceWithAges(f, 4*time.Hour, 3*time.Hour, 2*time.Hour, time.Hour)
				metadata := "another client's"
				if test.partitions >= 0 {
					metadata = fmt.Sprintf("kconsumer/1 partitions=%d started=%d", test.partitions, time.Now().Add(-150*time.Minute).UnixMilli())
				}
				storeCommit(f, 100, metadata)
				c := f.NewMember(config{AutoOffsetReset: test.policy, DisableAutoCommit: true})
				require.Equal(t, offsets{0: kafkatest.OffsetRange(test.expected, 4)}, kafkatest.PollOffsets(t, c, int(4-test.expected)))
				require.True(t, logContains(f, fmt.Sprintf("from=100 to=%d", test.expected)))
				require.Equal(t, commits{0: test.expected}, f.CommittedOffsets(), "the old commit would be valid once the log has grown")
			})
		})
	}
}

func TestStartOffset_RenewalOfACommitPastTheLogEndRecordsNoFirstStart(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceWithAges(f, 2*time.Hour, time.Hour)
		storeCommit(f, 100, "")
		paused := f.NewMember(latestConfig)
		paused.PauseAll()
		requireEmptyPoll(t, paused)
		require.NoError(t, paused.Close())
		require.Equal(t, offsets{0: {0, 1}}, kafkatest.PollOffsets(t, f.NewMember(latestConfig), 2))
	})
}

func TestStartOffset_StoredOffsetPastTheLogEndSkipsNothing(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceWithAges(f, 2*time.Hour, time.Hour)
		c := f.NewAssignedConsumer(latestConfig, tp(0))
		require.NoError(t, c.SeekTo(kconsumer.Offset{Topic: topic, Offset: 100}))
		require.Equal(t, offsets{0: {0, 1}}, kafkatest.PollOffsets(t, c, 2))
	})
}

func newMemberOf(f *kafkatest.Fixture, c config, topics ...string) consumer {
	member := f.NewMember(c)
	require.NoError(f.T, member.Subscribe(topics...))
	return member
}

func TestStartOffset_TopicCreatedWhileTheGroupWasDown(t *testing.T) {
	for name, laterSubscription := range map[string][]string{
		"same subscription": {topic, "later"}, "one more topic": {topic, "later", "third"}, "only that topic": {"later"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				runAndCloseMember(f, latestConfig)
				consumerConfig := config{AutoOffsetReset: kconsumer.ResetLatest, DisableAutoCommit: true}
				first := f.NewMember(consumerConfig)
				synctest.Wait() // so that it has the metadata of only one topic when it joins
				stopDelaying := f.Proxy.Handle(func(*kafkatest.Exchange) { time.Sleep(100 * time.Millisecond) }, kmsg.Metadata)
				require.NoError(t, first.Subscribe(topic, "later"))
				requireEmptyPoll(t, first)
				stopDelaying()
				require.NoError(t, first.Close())

				f.CreateTopic("later", 1)
				f.Produce(&kgo.Record{Topic: "later", Timestamp: time.Now().Add(-time.Hour)})
				f.ProduceSequence("later", 2, 0)
				require.Equal(t, offsets{0: {0, 1, 2}}, kafkatest.PollOffsets(t, newMemberOf(f, consumerConfig, laterSubscription...), 3))
			})
		})
	}
}

func TestStartOffset_TopicCreatedWhileAStandaloneConsumerWasDown(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		consumerConfig := config{AutoOffsetReset: kconsumer.ResetLatest, GroupID: group}
		first, second := f.NewConsumer(consumerConfig), f.NewConsumer(consumerConfig)
		require.NoError(t, first.AssignTopics(topic, "later"))
		requireEmptyPoll(t, first)
		require.NoError(t, first.Close())

		f.CreateTopic("later", 1)
		f.ProduceSequence("later", 3, 0)
		time.Sleep(time.Second)
		require.NoError(t, second.AssignTopics(topic, "later"))
		require.Equal(t, offsets{0: {0, 1, 2}}, kafkatest.PollOffsets(t, second, 3))
	})
}

func TestStartOffset_TopicRecreatedWhileTheGroupWasDown(t *testing.T) {
	forEachProtocol(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateTopic("other", 1)
		f.CreateTopic("dropped", 1)
		for range 2 { // the second run must keep the time of the first
			member := newMemberOf(f, latestConfig, topic, "other", "dropped")
			requireEmptyPoll(t, member)
			require.NoError(t, member.Close())
		}
		_, err := f.Admin.DeleteTopic(t.Context(), "other")
		require.NoError(t, err)
		f.CreateTopic("other", 1)
		f.ProduceSequence("other", 3, 0)
		time.Sleep(time.Hour)
		require.Equal(t, offsets{0: {0, 1, 2}}, kafkatest.PollOffsets(t, newMemberOf(f, latestConfig, topic, "other"), 3))
	})
}

func TestStartOffset_TopicAddedToTheSubscriptionStartsAtItsEndWithAWarning(t *testing.T) {
	forEachProtocol(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateTopic("other", 2)
		runAndCloseMember(f, latestConfig)
		f.ProduceSequence("other", 3, 0, 1)
		time.Sleep(time.Hour)
		c := newMemberOf(f, latestConfig, topic, "other")
		requireEmptyPoll(t, c)
		require.Equal(t, commits{0: 3, 1: 3}, f.Committed(group, "other"))
		require.True(t, logContains(f, `level=WARN msg="no committed offset; starting at the end" partitions=`))
		require.True(t, logContains(f, "other-0") && logContains(f, "other-1"))
		require.EqualValues(t, 2, c.Stats().LatestResets)
	})
}

func TestInitialCommit_RejectionIsReportedAndAStandaloneConsumerReads(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		injectError(f, kmsg.OffsetCommit, kerr.GroupAuthorizationFailed)
		c := f.NewAssignedConsumer(config{AutoOffsetReset: kconsumer.ResetLatest, GroupID: group}, tp(0))
		require.ErrorIs(t, pollForError(t, c), kconsumer.ErrGroupAuthorization)
		f.ProduceSequence(topic, 3, 0)
		require.Equal(t, offsets{0: {0, 1, 2}}, kafkatest.PollOffsets(t, c, 3))
	})
}

func TestStartOffset_TopicThatMetadataOmitsDelaysNoOther(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if response, ok := x.Forward().(*kmsg.MetadataResponse); ok {
				response.Topics = slices.DeleteFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == "omitted" })
				x.Reply(response)
			}
		}, kmsg.Metadata)
		c := f.NewConsumer(config{AutoOffsetReset: kconsumer.ResetLatest, GroupID: group})
		require.NoError(t, c.AssignTopics(topic, "omitted"))
		requireEmptyPoll(t, c)
		f.ProduceSequence(topic, 1, 0)
		require.Equal(t, offsets{0: {0}}, kafkatest.PollOffsets(t, c, 1))
		require.True(t, logContains(f, "the Metadata response omits the requested topic"))
	})
}
