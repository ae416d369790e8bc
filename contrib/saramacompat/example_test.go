package saramacompat_test

import (
	"context"
	"fmt"
	"log"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
)

// printer is an ordinary sarama handler. It returns after one message, which ends the session.
type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	if message, isOpen := <-claim.Messages(); isOpen {
		fmt.Printf("%s at offset %d\n", message.Value, message.Offset)
		session.MarkMessage(message, "")
	}
	return nil
}

func ExampleNewConsumerGroup() {
	brokers, stop := startExampleCluster()
	defer stop()

	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := saramacompat.NewConsumerGroup(brokers, "billing", config) // was sarama.NewConsumerGroup
	if err != nil {
		log.Fatal(err)
	}
	if err := group.Consume(context.Background(), []string{"orders"}, printer{}); err != nil {
		log.Fatal(err)
	}
	if err := group.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: first order at offset 0
}

func ExampleNewConsumer() {
	brokers, stop := startExampleCluster()
	defer stop()

	consumer, err := saramacompat.NewConsumer(brokers, nil) // was sarama.NewConsumer
	if err != nil {
		log.Fatal(err)
	}
	partition, err := consumer.ConsumePartition("orders", 0, sarama.OffsetOldest)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", (<-partition.Messages()).Value)
	if err := consumer.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: first order
}

// startExampleCluster starts an in-process broker whose topic "orders" has one record.
func startExampleCluster() (brokers []string, stop func()) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	if err := producer.ProduceSync(context.Background(), &kgo.Record{Topic: "orders", Value: []byte("first order")}).FirstErr(); err != nil {
		log.Fatal(err)
	}
	return cluster.ListenAddrs(), cluster.Close
}
