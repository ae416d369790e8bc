package saramacompat_test

import (
	"context"
	"errors"
	"testing"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/migrationtest"
)

func consumeLikeSarama(ctx context.Context, brokers []string, group, topic string, process func([]byte)) (err error) {
	consumerGroup, err := saramacompat.NewConsumerGroup(brokers, group, sarama.NewConfig()) // was sarama.NewConsumerGroup
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumerGroup.Close()) }()
	for ctx.Err() == nil {
		if err := consumerGroup.Consume(ctx, []string{topic}, valueHandler(process)); err != nil {
			return err
		}
	}
	return nil
}

type valueHandler func([]byte)

func (valueHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (valueHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (process valueHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		process(message.Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func TestMigrationGuide_ProgramOnRealKafka(t *testing.T) {
	t.Parallel()
	migrationtest.Run(t, consumeLikeSarama)
}
