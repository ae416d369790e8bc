package kafkagocompat_test

import (
	"context"
	"fmt"
	"log"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/contrib/kafkagocompat"
)

func ExampleNewReader() {
	ctx := context.Background()
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders"))
	defer cluster.Close()
	writer := &kafka.Writer{Addr: kafka.TCP(cluster.ListenAddrs()...), Topic: "orders", BatchSize: 1, RequiredAcks: kafka.RequireAll}
	if err := writer.WriteMessages(ctx, kafka.Message{Value: []byte("one book")}); err != nil {
		log.Fatal(err)
	}
	_ = writer.Close()

	// The only change from kafka.NewReader is the package name.
	reader := kafkagocompat.NewReader(kafka.ReaderConfig{Brokers: cluster.ListenAddrs(), GroupID: "billing", Topic: "orders"})
	message, err := reader.FetchMessage(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s at offset %d\n", message.Value, message.Offset)
	fmt.Println(reader.CommitMessages(ctx, message), reader.Close())
	// Output:
	// one book at offset 0
	// <nil> <nil>
}
