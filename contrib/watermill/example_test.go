package kafkawatermill_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	kafkawatermill "github.com/kafkaconsumer/kafka-consumer/contrib/watermill"
)

func ExampleNewSubscriber() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()

	// The only change from kafka.NewSubscriber is the package name.
	subscriber, err := kafkawatermill.NewSubscriber(kafka.SubscriberConfig{Brokers: cluster.ListenAddrs(), Unmarshaler: kafka.DefaultMarshaler{}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	if err != nil {
		log.Fatal(err)
	}

	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs(), Marshaler: kafka.DefaultMarshaler{}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := publisher.Publish("orders", message.NewMessage("order-1", []byte("one book"))); err != nil {
		log.Fatal(err)
	}

	msg := <-messages
	fmt.Printf("%s: %s\n", msg.UUID, msg.Payload)
	fmt.Println(msg.Ack(), subscriber.Close(), publisher.Close())
	// Output:
	// order-1: one book
	// true <nil> <nil>
}
