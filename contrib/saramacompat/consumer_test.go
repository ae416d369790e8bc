package saramacompat_test

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

type interceptorFunc func(*sarama.ConsumerMessage)

func (f interceptorFunc) OnConsume(message *sarama.ConsumerMessage) { f(message) }

func testMessageFields(t *testing.T, f *fixture) {
	timestamp := time.UnixMilli(time.Now().UnixMilli())
	headers := []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a"}, {Key: "", Value: []byte{}}}
	f.Produce(
		&kgo.Record{Topic: f.Topic, Timestamp: timestamp, Key: []byte("key"), Value: []byte("value"), Headers: headers},
		&kgo.Record{Topic: f.Topic, Timestamp: timestamp, Key: []byte{}},
	)
	config := f.newConfig()
	config.ChannelBufferSize = 0
	config.Consumer.Interceptors = []sarama.ConsumerInterceptor{
		interceptorFunc(func(*sarama.ConsumerMessage) { panic("recovered") }),
		interceptorFunc(func(message *sarama.ConsumerMessage) { message.Topic = "intercepted " + message.Topic }),
	}
	child := f.consumePartition(f.openConsumer(config), 0, sarama.OffsetOldest)
	require.Equal(t, &sarama.ConsumerMessage{
		Topic: "intercepted " + f.Topic, Timestamp: timestamp, Key: []byte("key"), Value: []byte("value"),
		Headers: []*sarama.RecordHeader{{Key: []byte("a"), Value: []byte("1")}, {Key: []byte("a")}, {Key: []byte{}, Value: []byte{}}},
	}, receive(t, child.Messages()))
	require.Equal(t, &sarama.ConsumerMessage{
		Topic: "intercepted " + f.Topic, Offset: 1, Timestamp: timestamp, Key: []byte{}, Headers: []*sarama.RecordHeader{},
	}, receive(t, child.Messages()))
}

func testIsolationLevel(t *testing.T, f *fixture) {
	f.OpenTransaction(f.Topic, 0)(kgo.TryAbort)
	kafkatest.WaitUntil(t, "the abort marker is written", func() bool {
		ends, err := f.Admin.ListEndOffsets(t.Context(), f.Topic)
		return err == nil && ends[f.Topic][0].Offset == 2
	})
	f.ProduceSequence(f.Topic, 1, 0)
	config := f.newConfig()
	require.Equal(t, []int64{0, 2}, receiveOffsets(t, f.consumePartition(f.openConsumer(config), 0, 0).Messages(), 2))
	config = f.newConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	require.Equal(t, []int64{2}, receiveOffsets(t, f.consumePartition(f.openConsumer(config), 0, 0).Messages(), 1))
}

func testPartitionOffsets(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 5, 0, 1)
	f.deleteRecords(2)
	config := f.newConfig()
	config.Metadata.AllowAutoTopicCreation, config.Metadata.Retry.Backoff = false, time.Millisecond
	consumer := f.openConsumer(config)
	partitions, err := consumer.Partitions(f.Topic)
	require.NoError(t, err)
	require.Equal(t, []int32{0, 1}, partitions)
	topics, err := consumer.Topics()
	require.NoError(t, err)
	require.Contains(t, topics, f.Topic)

	_, err = consumer.Partitions(f.Topic + "-missing")
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
	_, err = consumer.ConsumePartition(f.Topic, 2, sarama.OffsetOldest)
	require.ErrorIs(t, err, sarama.ErrUnknownTopicOrPartition)
	for _, offset := range []int64{-3, 1, 6} {
		_, err = consumer.ConsumePartition(f.Topic, 0, offset)
		require.Equal(t, sarama.ErrOffsetOutOfRange, err, offset)
	}

	oldest, newest := f.consumePartition(consumer, 0, sarama.OffsetOldest), f.consumePartition(consumer, 1, sarama.OffsetNewest)
	require.Equal(t, map[string]map[int32]int64{f.Topic: {0: 5, 1: 5}}, consumer.HighWaterMarks())
	_, err = consumer.ConsumePartition(f.Topic, 0, sarama.OffsetOldest)
	require.ErrorAs(t, err, new(sarama.ConfigurationError))
	f.ProduceSequence(f.Topic, 1, 1)
	require.Equal(t, []int64{2, 3, 4}, receiveOffsets(t, oldest.Messages(), 3))
	require.Equal(t, []int64{5}, receiveOffsets(t, newest.Messages(), 1))
	require.EqualValues(t, 6, newest.HighWaterMarkOffset())

	require.NoError(t, errors.Join(oldest.Close(), newest.Close(), consumer.Close()))
	_, err = consumer.Partitions(f.Topic)
	require.ErrorIs(t, err, sarama.ErrClosedClient)
}

func testPartitionReopen(t *testing.T, f *fixture) {
	f.ProduceSequence(f.Topic, 5000, 0)
	consumer := f.openConsumer(f.newConfig())
	for i, offset := range []int64{10, 4000, 0, 20} {
		if i == 2 { // from here on, the consumer always has a partition
			f.consumePartition(consumer, 1, 0)
		}
		child := f.consumePartition(consumer, 0, offset)
		require.Equal(t, kafkatest.OffsetRange(offset, offset+3), receiveOffsets(t, child.Messages(), 3))
		child.AsyncClose()
		for message := range child.Messages() {
			require.Equal(t, offset+3, message.Offset)
			offset++
		}
		require.Nil(t, receive(t, child.Errors()))
	}
}

// pausePartition returns the consumers of partitions 0 and 1, once no Fetch for partition 0 is in flight.
func pausePartition(t *testing.T, f *fixture, consumer sarama.Consumer) (paused sarama.PartitionConsumer, waitForMessage func()) {
	paused = f.consumePartition(consumer, 0, sarama.OffsetNewest)
	other := f.consumePartition(consumer, 1, sarama.OffsetNewest)
	waitForMessage = func() { require.NotNil(t, receive(t, other.Messages())) }
	paused.Pause()
	require.True(t, paused.IsPaused())
	require.False(t, other.IsPaused())
	waitForFetches(f, waitForMessage)
	return paused, waitForMessage
}

func testPartitionPause(t *testing.T, f *fixture) {
	consumer := f.openConsumer(f.newConfig())
	child, waitForMessage := pausePartition(t, f, consumer)
	f.ProduceSequence(f.Topic, 1, 0)
	waitForFetches(f, waitForMessage)
	require.Empty(t, child.Messages())
	consumer.ResumeAll()
	require.Equal(t, []int64{0}, receiveOffsets(t, child.Messages(), 1))

	consumer.Pause(map[string][]int32{f.Topic: {0}})
	require.NoError(t, child.Close())
	child = f.consumePartition(consumer, 0, 0)
	require.True(t, child.IsPaused(), "the consumer's pause outlasts a partition consumer")
	waitForFetches(f, waitForMessage)
	require.Empty(t, child.Messages())
	child.Resume()
	require.Equal(t, []int64{0}, receiveOffsets(t, child.Messages(), 1))
}

func testPartitionOutOfRange(t *testing.T, f *fixture) {
	child, waitForMessage := pausePartition(t, f, f.openConsumer(f.newConfig()))
	f.ProduceSequence(f.Topic, 5, 0)
	f.deleteRecords(3)
	child.Resume()
	require.Nil(t, receive(t, child.Messages()), "the channel is closed")
	require.Equal(t, sarama.ConsumerErrors{{Topic: f.Topic, Err: sarama.ErrOffsetOutOfRange}}, child.Close())
	waitForFetches(f, waitForMessage)
}
