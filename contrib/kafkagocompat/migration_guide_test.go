package kafkagocompat_test

import (
	"context"
	"errors"
	"testing"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/contrib/kafkagocompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/migrationtest"
)

func consumeLikeKafkaGo(ctx context.Context, brokers []string, group, topic string, process func([]byte)) (err error) {
	reader := kafkagocompat.NewReader(kafka.ReaderConfig{Brokers: brokers, GroupID: group, Topic: topic}) // was kafka.NewReader
	defer func() { err = errors.Join(err, reader.Close()) }()
	for {
		message, err := reader.FetchMessage(ctx)
		if err == nil {
			process(message.Value)
			err = reader.CommitMessages(ctx, message)
		}
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func TestMigrationGuide_ProgramOnRealKafka(t *testing.T) {
	t.Parallel()
	migrationtest.Run(t, consumeLikeKafkaGo)
}
