package kafkagocompat_test

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/contrib/kafkagocompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// The tests of this file make the same assertions of kafka-go's reader and of the adapter.

func TestReader_HasEveryMethodOfKafkaGo(t *testing.T) {
	for expected := range reflect.TypeFor[*kafka.Reader]().Methods() {
		_, isDeclared := reflect.TypeFor[reader]().MethodByName(expected.Name)
		assert.True(t, isDeclared, expected.Name)
	}
	assert.Implements(t, (*reader)(nil), new(kafkagocompat.Reader))
}

func TestReader_MessageFieldsOnRealKafka(t *testing.T) {
	runOnBoth(t, 2, func(t *testing.T, f fixture) {
		timestamp := time.Now().Truncate(time.Millisecond).UTC()
		f.Produce(
			&kgo.Record{Topic: f.Topic, Partition: 1, Timestamp: timestamp, Key: []byte("key"), Value: []byte("value"), Headers: []kgo.RecordHeader{
				{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "null"}, {Key: "empty", Value: []byte{}},
			}},
			&kgo.Record{Topic: f.Topic, Partition: 1, Timestamp: timestamp, Key: []byte("tombstone")},
			&kgo.Record{Topic: f.Topic, Partition: 1, Timestamp: timestamp, Key: []byte{}, Value: []byte{}},
		)
		r := f.openReader(kafka.ReaderConfig{Partition: 1})
		messages := fetchMessages(t, r, 3)
		require.NoError(t, r.Close())
		_ = append(messages[0].Key, "12345"...)
		assert.Equal(t, []kafka.Message{
			{Topic: f.Topic, Partition: 1, Offset: 0, HighWaterMark: 3, Time: timestamp, Key: []byte("key"), Value: []byte("value"), Headers: []kafka.Header{
				{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "null"}, {Key: "empty"},
			}},
			{Topic: f.Topic, Partition: 1, Offset: 1, HighWaterMark: 3, Time: timestamp, Key: []byte("tombstone")},
			{Topic: f.Topic, Partition: 1, Offset: 2, HighWaterMark: 3, Time: timestamp},
		}, messages)
	})
}

func TestReader_OffsetAndLagOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 2000, 0)
		ctx, r := kafkatest.Context(t), f.openReader(kafka.ReaderConfig{StartOffset: kafka.LastOffset}) // which applies only to groups
		assertPosition := func(expectedOffset, expectedLag, expectedReadLag int64) {
			t.Helper()
			readLag, err := r.ReadLag(ctx)
			require.NoError(t, err)
			assert.Equal(t, []int64{expectedOffset, expectedLag, expectedReadLag}, []int64{r.Offset(), r.Lag(), readLag})
		}
		assertPosition(kafka.FirstOffset, 0, 2000)
		message, err := r.ReadMessage(ctx)
		require.NoError(t, err)
		assert.Equal(t, "0", string(message.Value))
		assertPosition(1, 1999, 1999)
		for _, offset := range []int64{1500, 7, 8, 1999, 0} {
			require.NoError(t, r.SetOffset(offset))
			assert.Equal(t, offset, r.Offset())
			assert.Equal(t, offset, fetchOffset(t, r))
			assertPosition(offset+1, 1999-offset, 1999-offset)
		}
		require.NoError(t, r.SetOffset(kafka.LastOffset))
		assertPosition(kafka.LastOffset, 1999, 0)
		assert.GreaterOrEqual(t, produceUntilFetched(t, f, r).Offset, int64(2000))
		require.NoError(t, r.SetOffset(kafka.FirstOffset))
		assert.Zero(t, fetchOffset(t, r))
	})
}

// produceUntilFetched writes to partition 0 until r, which starts at the log end at an unknown time, returns a message.
func produceUntilFetched(t *testing.T, f fixture, r reader) (message kafka.Message) {
	t.Helper()
	kafkatest.WaitUntil(t, "the reader returns a message", func() bool {
		f.ProduceSequence(f.Topic, 1, 0)
		var err error
		message, err = fetchWithTimeout(t, r, 50*time.Millisecond)
		return err == nil
	})
	return message
}

func TestReader_SetOffsetAtOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		start := time.Now().Add(-time.Hour)
		for i := range 5 {
			f.Produce(&kgo.Record{Topic: f.Topic, Timestamp: start.Add(time.Duration(i) * time.Minute)})
		}
		r := f.openReader(kafka.ReaderConfig{})
		require.NoError(t, r.SetOffsetAt(kafkatest.Context(t), start.Add(90*time.Second)))
		assert.EqualValues(t, 2, r.Offset())
		assert.EqualValues(t, 2, fetchOffset(t, r))
		require.NoError(t, r.SetOffsetAt(kafkatest.Context(t), time.Now()))
		assert.Equal(t, kafka.LastOffset, r.Offset())
	})
}

func TestReader_OffsetOutOfRangeOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		var logStart kadm.Offsets
		logStart.AddOffset(f.Topic, 0, 4, -1)
		deleted, err := f.Admin.DeleteRecords(kafkatest.Context(t), logStart)
		require.NoError(t, errors.Join(err, deleted.Error()))

		strict := f.openReader(kafka.ReaderConfig{OffsetOutOfRangeError: true})
		require.NoError(t, strict.SetOffset(1))
		assert.EqualValues(t, 4, fetchOffset(t, strict), "an offset below the log start moves to it")
		require.NoError(t, strict.SetOffset(15))
		_, err = strict.FetchMessage(kafkatest.Context(t))
		require.ErrorIs(t, err, kafka.OffsetOutOfRange)

		lenient := f.openReader(kafka.ReaderConfig{})
		require.NoError(t, lenient.SetOffset(15))
		_, err = fetchWithTimeout(t, lenient, 300*time.Millisecond)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		f.ProduceSequence(f.Topic, 10, 0)
		assert.EqualValues(t, 15, fetchOffset(t, lenient), "an offset past the log end is waited for")
	})
}

func TestReader_CallsOfTheOtherModeFailOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		ctx, member := kafkatest.Context(t), f.openMember(kafka.ReaderConfig{})
		assert.Equal(t, []int64{-1, -1}, []int64{member.Offset(), member.Lag()})
		_, err := member.ReadLag(ctx)
		require.ErrorContains(t, err, "GroupID")
		require.ErrorContains(t, member.SetOffset(0), "GroupID")
		require.ErrorContains(t, member.SetOffsetAt(ctx, time.Now()), "GroupID")
		require.ErrorContains(t, f.openReader(kafka.ReaderConfig{}).CommitMessages(ctx, kafka.Message{Topic: f.Topic}), "GroupID")
	})
}

func TestReader_CancelAndCloseOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		single := f.openReader(kafka.ReaderConfig{})
		for _, r := range []reader{single, f.openMember(kafka.ReaderConfig{})} {
			_, err := fetchWithTimeout(t, r, 10*time.Millisecond)
			assert.Equal(t, context.DeadlineExceeded, err)
			blocked := make(chan error)
			go func() {
				_, err := r.FetchMessage(context.Background())
				blocked <- err
			}()
			require.NoError(t, r.Close())
			assert.Equal(t, io.EOF, <-blocked)
			_, err = r.ReadMessage(t.Context())
			require.ErrorIs(t, err, io.EOF)
			require.NoError(t, r.Close())
		}
		assert.Equal(t, io.ErrClosedPipe, single.SetOffset(1))
		assert.Equal(t, io.ErrClosedPipe, single.SetOffsetAt(t.Context(), time.Now()))
	})
}

func TestReader_ConfigAndStatsOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		dialer := &kafka.Dialer{ClientID: "billing"}
		r := f.openMember(kafka.ReaderConfig{Dialer: dialer})
		assert.Equal(t, kafka.ReaderConfig{
			Brokers: f.Brokers, GroupID: f.Group, Topic: f.Topic, Dialer: dialer, QueueCapacity: 100, MinBytes: 1, MaxBytes: 1e6,
			MaxWait: 500 * time.Millisecond, HeartbeatInterval: 200 * time.Millisecond, JoinGroupBackoff: 200 * time.Millisecond,
			ReadBatchTimeout: 10 * time.Second, ReadLagInterval: time.Minute, ReadBackoffMin: 100 * time.Millisecond, ReadBackoffMax: time.Second,
			GroupBalancers: []kafka.GroupBalancer{kafka.RangeGroupBalancer{}, kafka.RoundRobinGroupBalancer{}}, MaxAttempts: 3,
		}, r.Config())
		fetchMessages(t, r, 10)
		require.NoError(t, r.Close()) // kafka-go updates its statistics after it has delivered a message

		stats := r.Stats()
		assert.Equal(t, []int64{10, 10, 1, 10, 0, 100}, []int64{stats.Messages, stats.Bytes, stats.Rebalances, stats.Offset, stats.Lag, stats.QueueCapacity})
		assert.Equal(t, []string{"billing", f.Topic, "-1"}, []string{stats.ClientID, stats.Topic, stats.Partition})
		assert.EqualValues(t, 10, stats.FetchSize.Sum)
		for name, value := range map[string]int64{
			"Dials": stats.Dials, "Fetches": stats.Fetches, "DialTime": int64(stats.DialTime.Max), "WaitTime": int64(stats.WaitTime.Sum),
			"FetchBytes": stats.FetchBytes.Max,
		} {
			assert.Positive(t, value, name)
		}
		stats = r.Stats()
		assert.Equal(t, []int64{0, 0, 0, 10}, []int64{stats.Messages, stats.Dials, stats.FetchSize.Count, stats.Offset}, "only gauges persist")
	})
}

func TestReader_CommitsOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		ctx, r := kafkatest.Context(t), f.openMember(kafka.ReaderConfig{})
		messages := fetchMessages(t, r, 6)
		require.NoError(t, r.CommitMessages(ctx))
		assert.Empty(t, f.CommittedOffsets(), "FetchMessage commits nothing")
		require.NoError(t, r.CommitMessages(ctx, messages[3], messages[1]))
		assert.Equal(t, map[int32]int64{0: 4}, f.CommittedOffsets(), "the highest offset of a call is committed")
		require.NoError(t, r.CommitMessages(ctx, kafka.Message{Topic: f.Topic, Offset: 8}))
		assert.Equal(t, map[int32]int64{0: 9}, f.CommittedOffsets(), "a commit may pass the position")
		require.NoError(t, r.CommitMessages(ctx, messages[1]))
		require.NoError(t, r.Close())
		assert.Equal(t, map[int32]int64{0: 2}, f.CommittedOffsets(), "a commit may move back, and Close adds none")

		message, err := f.openMember(kafka.ReaderConfig{StartOffset: kafka.LastOffset}).ReadMessage(ctx)
		require.NoError(t, err)
		assert.EqualValues(t, 2, message.Offset)
		assert.Equal(t, map[int32]int64{0: 3}, f.CommittedOffsets(), "ReadMessage commits")
	})
}

func TestReader_CommitIntervalOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		ctx, r := kafkatest.Context(t), f.openMember(kafka.ReaderConfig{CommitInterval: time.Hour})
		messages := fetchMessages(t, r, 6)
		require.NoError(t, r.CommitMessages(ctx, messages[3]))
		require.NoError(t, r.CommitMessages(ctx, messages[1]))
		assert.Empty(t, f.CommittedOffsets())
		require.NoError(t, r.Close())
		assert.Equal(t, map[int32]int64{0: 4}, f.CommittedOffsets())

		r = f.openMember(kafka.ReaderConfig{CommitInterval: 20 * time.Millisecond})
		require.NoError(t, r.CommitMessages(ctx, fetchMessages(t, r, 3)...))
		kafkatest.WaitUntil(t, "the periodic commit is stored", func() bool { return f.CommittedOffsets()[0] == 7 })
	})
}

func TestReader_GroupTopicsAndStartOffsetOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		otherTopic := f.NewTopic(1)
		f.ProduceSequence(f.Topic, 3, 0)
		f.ProduceSequence(otherTopic, 2, 0)
		counts := map[string]int{}
		for _, message := range fetchMessages(t, f.openMember(kafka.ReaderConfig{GroupTopics: []string{f.Topic, otherTopic}}), 5) {
			counts[message.Topic]++
		}
		assert.Equal(t, map[string]int{f.Topic: 3, otherTopic: 2}, counts)

		latest := f.openReader(kafka.ReaderConfig{GroupID: f.Group + "-latest", StartOffset: kafka.LastOffset})
		assert.GreaterOrEqual(t, produceUntilFetched(t, f, latest).Offset, int64(3))
	})
}

func TestReader_WatchPartitionChangesOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		r := f.openMember(kafka.ReaderConfig{WatchPartitionChanges: true, PartitionWatchInterval: 100 * time.Millisecond})
		require.NoError(t, r.CommitMessages(kafkatest.Context(t), fetchMessages(t, r, 1)...))
		f.IncreasePartitions(f.Topic, 2)
		f.ProduceSequence(f.Topic, 1, 1)
		assert.Equal(t, 1, fetchMessages(t, r, 1)[0].Partition)
	})
}

func TestReader_CommitAfterRebalanceOnRealKafka(t *testing.T) {
	runOnBoth(t, 2, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 3, 0, 1)
		ctx, r := kafkatest.Context(t), f.openMember(kafka.ReaderConfig{Dialer: &kafka.Dialer{ClientID: "first"}})
		messages := fetchMessages(t, r, 6)
		waitForRebalance(t, r)
		f.openMember(kafka.ReaderConfig{}) // the rebalance completes though neither application is in FetchMessage
		waitForRebalance(t, r)
		retained := f.waitForMembers(2)["first"][0]

		for _, message := range messages {
			require.NoError(t, r.CommitMessages(ctx, message))
		}
		assert.EqualValues(t, 3, f.CommittedOffsets()[retained])
		f.ProduceSequence(f.Topic, 1, retained)
		for fetchOffset(t, r) != 3 { // it may first read the uncommitted messages again
		}
	})
}

// indexBalancer gives partition i to the member whose user data is the number i, or else to the first.
type indexBalancer struct{ index int }

func (indexBalancer) ProtocolName() string        { return "by-index" }
func (b indexBalancer) UserData() ([]byte, error) { return []byte(strconv.Itoa(b.index)), nil }

func (indexBalancer) AssignGroups(members []kafka.GroupMember, partitions []kafka.Partition) kafka.GroupMemberAssignments {
	assignments := kafka.GroupMemberAssignments{}
	for _, partition := range partitions {
		index := slices.IndexFunc(members, func(m kafka.GroupMember) bool { return string(m.UserData) == strconv.Itoa(partition.ID) })
		id := members[max(index, 0)].ID
		assignments[id] = map[string][]int{partition.Topic: append(assignments[id][partition.Topic], partition.ID)}
	}
	return assignments
}

func TestReader_LeadsMixedGroupWithCustomBalancerOnRealKafka(t *testing.T) {
	runOnBoth(t, 3, func(t *testing.T, f fixture) {
		for index, construct := range []constructor{f.construct, newAdapter, newOriginal} {
			fixture{f.Fixture, construct}.openMember(kafka.ReaderConfig{
				GroupBalancers: []kafka.GroupBalancer{indexBalancer{index}}, Dialer: &kafka.Dialer{ClientID: strconv.Itoa(index)},
			})
			f.waitForMembers(index + 1)
		}
		assert.Equal(t, map[string][]int32{"0": {0}, "1": {1}, "2": {2}}, f.waitForMembers(3))
	})
}
