//go:build !baseline

package client

import (
	watermillkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/contrib/kafkagocompat"
	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
	kafkawatermill "github.com/kafkaconsumer/kafka-consumer/contrib/watermill"
)

// adapters run another library's client code on this library. Only the constructor differs from the original's.
// watermill-kafka is here as it runs only beside its adapter.
var adapters = []Client{
	{
		Name: "saramacompat", Ours: true, Optional: true,
		consume: saramaProgram{saramacompat.NewConsumer, saramacompat.NewConsumerGroup}.consume,
	},
	{Name: "kafkagocompat", Ours: true, Optional: true, consume: kafkaGo{newKafkaGoAdapter}.consume},
	{Name: "watermill", Ours: true, Optional: true, consume: newWatermillConsumer(kafkawatermill.NewSubscriber)},
	{Name: "watermill-kafka", Optional: true, consume: newWatermillConsumer(watermillkafka.NewSubscriber)},
}

func newKafkaGoAdapter(config kafka.ReaderConfig) kafkaGoReader {
	return kafkagocompat.NewReader(config)
}
