//go:build !baseline

package client

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// newWatermillConsumer returns the consume function of a client that acknowledges each message of the job's first topic.
func newWatermillConsumer[S message.Subscriber](
	newSubscriber func(kafka.SubscriberConfig, watermill.LoggerAdapter) (S, error),
) func(context.Context, Job, *collector) error {
	return func(ctx context.Context, j Job, m *collector) (err error) {
		config := kafka.SubscriberConfig{Brokers: j.Brokers, Unmarshaler: kafka.DefaultMarshaler{}}
		if j.Commit != NoGroup {
			config.ConsumerGroup = j.Group
		}
		config.OverwriteSaramaConfig, err = saramaConfig(j)
		if err != nil {
			return err
		}
		subscriber, err := newSubscriber(config, watermill.NopLogger{})
		if err != nil {
			return err
		}
		messages, err := subscriber.Subscribe(ctx, j.Topics[0])
		if err != nil {
			return err
		}
		return readWatermill(messages, j, m)
	}
}

func readWatermill(messages <-chan *message.Message, j Job, m *collector) error {
	counts := m.newCounter()
	for received := range messages {
		ctx := received.Context()
		partition, _ := kafka.MessagePartitionFromCtx(ctx) // a missing value fails the checksum
		offset, _ := kafka.MessagePartitionOffsetFromCtx(ctx)
		key, _ := kafka.MessageKeyFromCtx(ctx)
		counts.add(partition, offset, key, received.Payload)
		received.Ack()
		if counts.Records == j.Expected.Records {
			counts.flush()
		}
	}
	return errors.New("the subscription's channel was closed")
}
