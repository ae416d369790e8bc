package kafkawatermill_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	kafkawatermill "github.com/kafkaconsumer/kafka-consumer/contrib/watermill"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/migrationtest"
)

func consumeLikeWatermill(ctx context.Context, brokers []string, group, topic string, process func([]byte)) error {
	config := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: group, Unmarshaler: kafka.DefaultMarshaler{}}
	subscriber, err := kafkawatermill.NewSubscriber(config, nil) // was kafka.NewSubscriber
	if err != nil {
		return err
	}
	messages, err := subscriber.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	for msg := range messages {
		process(msg.Payload)
		msg.Ack()
	}
	return subscriber.Close()
}

func TestMigrationGuide_ProgramOnRealKafka(t *testing.T) {
	t.Parallel()
	migrationtest.Run(t, consumeLikeWatermill)
}
