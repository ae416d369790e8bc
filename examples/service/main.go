// Service charges orders through a payment service, many at once but each customer's in order. It is built to be run on
// call, by docs/runbook.md:
//
//   - While the payment service is down, orders wait in order, for as long as it takes and across restarts.
//   - An order that is invalid or declined, or that fails ten times, goes to the topic TOPIC.dlt.
//   - "kconsume replay" sends those back through the topic GROUP.retry.0s.
//   - It serves probes, Prometheus metrics and an endpoint that dead-letters one order.
//   - On SIGTERM it finishes the orders in flight, and commits.
//
// All three topics must exist.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kgoconfig"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

var (
	properties  = flag.String("config", "client.properties", "the client `file`")
	group       = flag.String("group", "billing", "the group to join")
	topic       = flag.String("topic", "orders", "the topic to read")
	address     = flag.String("http", "127.0.0.1:8080", "the `address` of the operators' endpoints, which have no authentication")
	paymentsURL = flag.String("payments", "", "the `URL` to post each order to; without it, orders are only logged")
	outageDelay = flag.Duration("outage-delay", 5*time.Second, "the delay between attempts while the payment service is down")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so a second signal ends the process at once
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	config, err := kconsumer.LoadProperties(*properties)
	if err != nil {
		return err
	}
	config.GroupID = *group
	producer, err := kgo.NewClient(kgoconfig.Options(config)...)
	if err != nil {
		return err
	}
	defer producer.Close()
	deadLetters, err := kafkasink.New(producer, *topic+".dlt")
	if err != nil {
		return err
	}
	handler, err := newOrderHandler(*paymentsURL, *outageDelay)
	if err != nil {
		return err
	}
	l, err := listener.New(listener.Config{
		Consumer:       config,
		Topics:         []string{*topic},
		Order:          listener.ByKey,
		HandlerTimeout: 10 * time.Second, // below ShutdownTimeout, so that a restart interrupts no charge
		DeadLetters:    deadLetters,
		Replay:         true,
	}, handler)
	if err != nil {
		return err
	}

	socket, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: newOperatorHandler(ctx, l), ReadHeaderTimeout: 5 * time.Second}
	go server.Serve(socket) //nolint:errcheck // it ends at Close
	defer func() { err = errors.Join(err, server.Close()) }()
	slog.Info("serving", "address", socket.Addr())

	return l.Run(ctx)
}
