package listener_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kgoconfig"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

// defaultMessageLimit is the default of brokers since Kafka 2.5.
const defaultMessageLimit = "max.message.bytes=1048588"

// newSink returns the sink that docs/listener.md shows.
func newSink(f *kafkatest.Fixture, topic string) *kafkasink.Sink {
	producer, err := kgo.NewClient(kgoconfig.Options(kconsumer.Config{Brokers: f.Brokers})...)
	require.NoError(f.T, err)
	f.T.Cleanup(producer.Close)
	sink, err := kafkasink.New(producer, topic)
	require.NoError(f.T, err)
	return sink
}

// readPartition returns all the records in partition 0 of topic, which must not be empty.
func readPartition(f *kafkatest.Fixture, topic string) []kconsumer.Record {
	tp := kconsumer.TopicPartition{Topic: topic}
	reader := f.Cluster.NewConsumer(kconsumer.Config{AutoOffsetReset: kconsumer.ResetEarliest})
	require.NoError(f.T, reader.Assign(tp))
	endOffsets, err := reader.EndOffsets(kafkatest.Context(f.T), tp)
	require.NoError(f.T, err)
	return kafkatest.PollRecords(f.T, reader, int(endOffsets[tp]))
}

func rejectRecord(context.Context, kconsumer.Record) error { return listener.Permanent(errHandler) }

func randomBytes(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.Read(value) // it never fails
	return value
}

// deadLetterRecord makes a listener reject record, and returns the dead letters once the next record is committed.
func deadLetterRecord(t *testing.T, record *kgo.Record, sourceLimit string) []kconsumer.Record {
	f := newFixture(t, 1, sourceLimit)
	f.CreateTopic(f.Topic+".dlt", 1, defaultMessageLimit)
	record.Topic = f.Topic
	producer := f.NewProducer(kgo.ProducerBatchMaxBytes(10<<20), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	require.NoError(t, producer.ProduceSync(kafkatest.Context(t), record).FirstErr())
	produceKeyed(f, 1, 0)
	reportSinkError := func(err error) { assert.ErrorIs(t, err, errHandler) }
	startListener(f, listener.Config{DeadLetters: newSink(f, ""), OnError: reportSinkError}, func(ctx context.Context, r kconsumer.Record) error {
		if r.Offset == 0 {
			return rejectRecord(ctx, r)
		}
		return nil
	})
	waitForCommits(f, map[int32]int64{0: 2})
	return readPartition(f, f.Topic+".dlt")
}

// joinFragments reassembles a value as the package documentation describes.
func joinFragments(t *testing.T, fragments []kconsumer.Record) (joined []byte) {
	var totalSize int
	for _, fragment := range fragments {
		header, _ := fragment.Headers.Get("dlt.fragment")
		var start int
		_, err := fmt.Sscanf(string(header), "%d/%d", &start, &totalSize)
		require.NoError(t, err)
		require.Len(t, joined, start)
		joined = append(joined, fragment.Value...)
	}
	require.Len(t, joined, totalSize)
	return joined
}

func TestKafkaSink_WritesRecordAboveProducerLimit(t *testing.T) {
	t.Parallel()
	for _, value := range [][]byte{randomBytes(1_010_000), bytes.Repeat([]byte("compressible"), 400_000)} {
		deadLetters := deadLetterRecord(t, &kgo.Record{Value: value}, defaultMessageLimit)
		require.Len(t, deadLetters, 1)
		assert.True(t, bytes.Equal(value, deadLetters[0].Value))
	}
}

func TestKafkaSink_FragmentsValueAboveTopicLimit(t *testing.T) {
	t.Parallel()
	for size, sourceLimit := range map[int]string{1_048_490: defaultMessageLimit, 3_000_000: "max.message.bytes=4000000"} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			value := randomBytes(size)
			fragments := deadLetterRecord(t, &kgo.Record{Key: []byte("ada"), Value: value}, sourceLimit)
			assert.True(t, bytes.Equal(value, joinFragments(t, fragments)))
			for _, fragment := range fragments {
				assert.Equal(t, "ada", string(fragment.Key))
			}
		})
	}
}

func TestKafkaSink_FragmentsRecordWhoseHeadersExceedTopicLimit(t *testing.T) {
	t.Parallel()
	header := kgo.RecordHeader{Key: "attachment", Value: randomBytes(1_048_470)}
	fragments := deadLetterRecord(t, &kgo.Record{Key: []byte("ada"), Value: []byte("tea"), Headers: []kgo.RecordHeader{header}}, defaultMessageLimit)
	encoding, _ := fragments[0].Headers.Get("dlt.encoding")
	assert.Equal(t, "record", string(encoding))
	var decoded kmsg.Record
	require.NoError(t, decoded.ReadFrom(joinFragments(t, fragments)))
	assert.Equal(t, "ada", string(decoded.Key))
	assert.Equal(t, "tea", string(decoded.Value))
	require.Len(t, decoded.Headers, 1)
	assert.True(t, bytes.Equal(header.Value, decoded.Headers[0].Value))
}

func TestListener_ReportsMissingDeadLetterTopicAtStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	var reported atomic.Bool
	onError := func(err error) {
		assert.ErrorContains(t, err, f.Topic+".dlt")
		reported.Store(errors.Is(err, kerr.UnknownTopicOrPartition))
	}
	startListener(f, listener.Config{DeadLetters: newSink(f, ""), OnError: onError}, new(recorder).Handle)
	waitUntil(f, "the missing topic is reported", reported.Load)
	produceKeyed(f, 1, 0)
	waitForCommits(f, map[int32]int64{0: 1})
}

func TestListener_PatternExcludesDeadLetterTopic(t *testing.T) {
	kafkatest.Matrix{Real: true}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		deadLetterTopic := f.Topic + ".dlt"
		f.CreateTopic(deadLetterTopic, 1)
		produceKeyed(f, 1, 0)
		config := completeConfig(f, listener.Config{DeadLetters: newSink(f, deadLetterTopic), OnError: func(error) {}})
		config.Topics = nil
		config.Pattern = f.Topic + ".*"
		l := runListener(f, config, rejectRecord)
		waitForCommits(f, map[int32]int64{0: 1})
		require.Equal(t, []kconsumer.TopicPartition{f.Partition(0)}, l.Consumer().Assignment())
		assert.Len(t, readPartition(f, deadLetterTopic), 1)
	})
}
