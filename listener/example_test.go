package listener_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// startCluster starts a fake Kafka cluster, with these values in the topic "orders".
func startCluster(values ...string) (config kconsumer.Config, stop func()) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.StringRecord(value))
	}
	if err := producer.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
		log.Fatal(err)
	}
	return kconsumer.Config{Brokers: cluster.ListenAddrs(), GroupID: "billing", AutoOffsetReset: kconsumer.ResetEarliest}, cluster.Close
}

// runUntilCaughtUp ends the listener where a service would wait for a signal.
func runUntilCaughtUp(l *listener.Listener, err error) {
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		if err := l.Consumer().WaitCaughtUp(ctx); err != nil {
			log.Print(err)
		}
	}()
	if err := l.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	consumer, stop := startCluster("tea", "cake")
	defer stop()

	bill := listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
		fmt.Println("billing", string(r.Value))
		return nil
	})
	runUntilCaughtUp(listener.New(listener.Config{Consumer: consumer, Topics: []string{"orders"}, Order: listener.ByKey}, bill))
	// Output:
	// billing tea
	// billing cake
}

func ExampleNewBatch() {
	consumer, stop := startCluster("a", "b", "c", "d")
	defer stop()

	insert := listener.BatchHandlerFunc(func(_ context.Context, records []kconsumer.Record) error {
		fmt.Println("inserting", len(records), "from offset", records[0].Offset)
		return nil
	})
	batching := listener.Batching{Size: 2, Linger: time.Minute}
	runUntilCaughtUp(listener.NewBatch(listener.Config{Consumer: consumer, Topics: []string{"orders"}, Batch: batching}, insert))
	// Output:
	// inserting 2 from offset 0
	// inserting 2 from offset 2
}

func ExamplePermanent() {
	consumer, stop := startCluster("", "tea")
	defer stop()

	config := listener.Config{Consumer: consumer, Topics: []string{"orders"}, OnError: func(err error) { fmt.Println(err) }}
	config.DeadLetters = listener.SinkFunc(func(_ context.Context, f listener.Failure) error {
		fmt.Println("dead letter at offset", f.Record.Offset)
		return nil
	})
	runUntilCaughtUp(listener.New(config, listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
		if len(r.Value) == 0 {
			return listener.Permanent(errors.New("the order is empty"))
		}
		fmt.Println("billing", string(r.Value))
		return nil
	})))
	// Output:
	// handling orders-0 at offset 0: the order is empty
	// dead letter at offset 0
	// billing tea
}

// A tool skips a poison record of a stopped group, and keeps the records that were finished out of order.
func ExampleProgress_Skip() {
	commit := kconsumer.Offset{Topic: "orders", Offset: 100, Metadata: "kconsumer/1 finished=ZKwCAgAEMgUAAscB"}
	progress := listener.ParseProgress(commit, [16]byte{})
	fmt.Println("unfinished:", progress.CountUnfinished(400))

	edited, err := progress.Skip(kconsumer.Record{Topic: "orders", Offset: 100, LeaderEpoch: kconsumer.EpochOf(3)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("commit:", edited.Offset, "unfinished:", listener.ParseProgress(edited, [16]byte{}).CountUnfinished(400))
	// Output:
	// unfinished: 3
	// commit: 101 unfinished: 2
}
