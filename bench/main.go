// Bench measures this consumer beside franz-go, Java's KafkaConsumer, sarama,
// kafka-go and confluent-kafka-go, on real brokers. From the root of the
// repository, on Linux:
//
//	go -C bench run . [flags]
//
// It starts the clusters that the scenarios require, and seeds each topic once. It
// reads the topics back to check the shape of their batches, and then runs the same
// job with each client, in interleaved rounds. A drain must match the checksum of
// what was seeded. If KAFKA_BROKERS is set, as by tools/withkafka -bench, the
// loopback scenarios use that broker.
//
// In the network scenarios, the brokers and the clients are in separate network
// namespaces, joined by a link that delays packets. They require root.
//
// Each Go client holds a live heap during a run, as a service does: 128 MiB of
// small objects with pointers, unless -live-heap sets another size. Peak RSS
// includes that heap and the collector's headroom above it. The resource scenarios
// run without it.
//
// The clients baseline and baseline-release are ours and ours-release, built against
// the commit in -baseline. They run only if -clients names them.
//
// Progress goes to standard error, and Markdown tables of medians to standard
// output. Only ratios within one row mean anything on another machine.
//
// The scenarios are in scenarios*.go, the clients in internal/client, the records in
// internal/load, and the link in internal/link.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

func main() {
	client.RunJobIfChild()
	log.SetFlags(log.Ltime)
	if err := run(); err != nil && !errors.Is(err, flag.ErrHelp) {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	p, err := parsePlan(os.Args[1:], os.Getenv("KAFKA_BROKERS"))
	if err != nil {
		return err
	}
	results, err := p.execute(ctx)
	fmt.Print(formatTables(results)) // includes the results from before a failure
	return err
}
