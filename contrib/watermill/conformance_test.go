package kafkawatermill_test

import (
	"context"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// The tests of this file make the same assertions of watermill-kafka's subscriber and of ours.

func TestSubscriber_KnowsEveryMethodAndSetting(t *testing.T) {
	for expected := range reflect.TypeFor[*kafka.Subscriber]().Methods() {
		_, isDeclared := reflect.TypeFor[subscriber]().MethodByName(expected.Name)
		assert.True(t, isDeclared, expected.Name)
	}
	assert.Equal(t, 9, reflect.TypeFor[kafka.SubscriberConfig]().NumField(), "watermill-kafka has added or removed a field")
}

func TestSubscriber_ReadsPublishedMessageOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		marshaler := kafka.NewWithPartitioningMarshaler(func(string, *message.Message) (string, error) { return "customer-7", nil })
		publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: f.Brokers, Marshaler: marshaler}, nil)
		require.NoError(t, err)
		published := message.NewMessage("id-1", []byte("one book"))
		published.Metadata.Set("region", "eu")
		require.NoError(t, publisher.Publish(f.Topic, published, published))
		require.NoError(t, publisher.Close())

		for _, group := range []string{f.Group, ""} {
			s, messages := f.subscribe(f.newConfig(group))
			ackMessages(t, messages, 1)
			rejected := receiveMessage(t, messages)
			rejected.Nack()
			msg := receiveMessage(t, messages)
			assert.NotSame(t, rejected, msg)
			assert.True(t, msg.Equals(published), "%+v", msg)

			ctx, cancel := context.WithTimeout(msg.Context(), kafkatest.Timeout)
			partition, hasPartition := kafka.MessagePartitionFromCtx(ctx)
			offset, _ := kafka.MessagePartitionOffsetFromCtx(ctx)
			key, _ := kafka.MessageKeyFromCtx(ctx)
			timestamp, _ := kafka.MessageTimestampFromCtx(ctx)
			assert.Equal(t, []any{true, int32(0), int64(1), "customer-7"}, []any{hasPartition, partition, offset, string(key)})
			assert.WithinDuration(t, time.Now(), timestamp, time.Hour)
			require.NoError(t, ctx.Err())
			msg.Ack()
			<-ctx.Done()
			require.ErrorIs(t, context.Cause(ctx), context.Canceled)
			cancel()

			offsets, err := s.PartitionOffset(f.Topic)
			require.NoError(t, err)
			assert.Equal(t, kafka.PartitionOffset{0: 2}, offsets)
			require.NoError(t, s.Close())
			_, err = s.Subscribe(t.Context(), f.Topic)
			require.ErrorContains(t, err, "closed")
		}
		assert.Equal(t, map[int32]int64{0: 2}, f.CommittedOffsets())
	})
}

func TestSubscriber_CommitsEachAckWithoutAutoCommitOnRealKafka(t *testing.T) {
	runOnBoth(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 5, 0)
		config := f.newConfig(f.Group)
		config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable = false
		_, messages := f.subscribe(config)
		ackMessages(t, messages, 2)
		receiveMessage(t, messages)
		assert.Equal(t, map[int32]int64{0: 2}, f.CommittedOffsets())
	})
}

func TestSubscriber_BroadcastStartsAtEndByDefaultOnRealKafka(t *testing.T) {
	runOnBoth(t, 2, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 5, 0, 1)
		_, messages := f.subscribe(kafka.SubscriberConfig{Brokers: f.Brokers, Unmarshaler: kafka.DefaultMarshaler{}})
		f.ProduceSequence(f.Topic, 1, 0, 1)
		for range 2 { // the partitions are independent, so this needs no Ack
			offset, _ := kafka.MessagePartitionOffsetFromCtx(receiveMessage(t, messages).Context())
			assert.EqualValues(t, 5, offset)
		}
	})
}

// countingTracer counts the calls of OpenTelemetry's tracer.
type countingTracer struct {
	kafka.OTELSaramaTracer
	handlerCount, consumerCount, partitionCount atomic.Int64
}

func (c *countingTracer) WrapConsumerGroupHandler(handler sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	c.handlerCount.Add(1)
	return c.OTELSaramaTracer.WrapConsumerGroupHandler(handler)
}

func (c *countingTracer) WrapConsumer(consumer sarama.Consumer) sarama.Consumer {
	c.consumerCount.Add(1)
	return c.OTELSaramaTracer.WrapConsumer(consumer)
}

func (c *countingTracer) WrapPartitionConsumer(consumer sarama.PartitionConsumer) sarama.PartitionConsumer {
	c.partitionCount.Add(1)
	return c.OTELSaramaTracer.WrapPartitionConsumer(consumer)
}

func TestSubscriber_TracerOnRealKafka(t *testing.T) {
	runOnBoth(t, 2, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 5, 0)
		tracer := new(countingTracer)
		for _, group := range []string{f.Group, ""} {
			config := f.newConfig(group)
			config.Tracer = tracer
			s, messages := f.subscribe(config)
			assert.Equal(t, []string{"0", "1"}, ackMessages(t, messages, 2))
			require.NoError(t, s.Close())
		}
		assert.Equal(t, []int64{1, 1, 2}, []int64{tracer.handlerCount.Load(), tracer.consumerCount.Load(), tracer.partitionCount.Load()})
	})
}
