package interop

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// kconsumerClient is this library. Unlike a peer, it fails the test on any error.
type kconsumerClient struct {
	dial  kafkatest.Dialer
	reset kconsumer.OffsetReset // the default is earliest
}

var kconsumerAssignors = map[mode][]assignors.Assignor{
	byRange:           {assignors.Range()},
	roundRobin:        {assignors.RoundRobin()},
	sticky:            {assignors.Sticky()},
	cooperativeSticky: {assignors.CooperativeSticky()},
}

func (kconsumerClient) String() string { return "kconsumer" }
func (kconsumerClient) modes() []mode  { return allModes }

func (o kconsumerClient) consume(ctx context.Context, m memberConfig) (err error) {
	consumer, err := kconsumer.New(o.config(m))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()
	if err := consumer.Subscribe(m.topics...); err != nil {
		return err
	}
	return pollUntilCanceled(ctx, consumer, m)
}

// poller is a Consumer or a ShareConsumer.
type poller interface {
	Poll(context.Context) (kconsumer.Records, error)
	CommitSync(context.Context) error
}

func pollUntilCanceled(ctx context.Context, consumer poller, m memberConfig) error {
	for {
		records, err := consumer.Poll(ctx)
		if errors.Is(err, context.Canceled) {
			return consumer.CommitSync(context.WithoutCancel(ctx)) // a cancelled Poll does not finish the one before
		}
		if err != nil {
			return err
		}
		for r := range records.All() {
			m.deliver(r.Topic, r.Partition, r.Offset)
		}
	}
}

func (o kconsumerClient) config(m memberConfig) kconsumer.Config {
	config := kconsumer.Config{
		Brokers: m.brokers, GroupID: m.group, ClientID: m.clientID, Dialer: o.dial,
		AutoOffsetReset: cmp.Or(o.reset, kconsumer.ResetEarliest), AutoCommitInterval: commitInterval,
		Logger: slog.New(slog.NewTextHandler(m.log.Writer(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("as", m.clientID),
	}
	if m.mode.kip848 {
		config.GroupProtocol, config.GroupRemoteAssignor = kconsumer.ProtocolConsumer, m.mode.assignor
	} else {
		config.Assignors, config.HeartbeatInterval = kconsumerAssignors[m.mode], heartbeatInterval
	}
	return config
}
