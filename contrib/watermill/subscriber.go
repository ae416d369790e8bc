// Package kafkawatermill is a Watermill subscriber that runs on kconsumer. Replace watermill-kafka's kafka.NewSubscriber with
// [NewSubscriber]: the configuration, unmarshalers, tracers, context accessors and publisher remain watermill-kafka's.
//
// docs/migration.md lists the differences.
package kafkawatermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// watermill-kafka's defaults.
const (
	defaultNackResendSleep     = 100 * time.Millisecond
	defaultReconnectRetrySleep = time.Second
)

// minRetrySleep keeps a persistent error under kafka.NoSleep from flooding the log.
const minRetrySleep = 10 * time.Millisecond

// ErrClosed is the error of Subscribe after Close.
var ErrClosed = errors.New("the subscriber is closed")

// Subscriber is a [message.Subscriber] with the methods of watermill-kafka's. They are safe for concurrent use.
type Subscriber struct {
	config kafka.SubscriberConfig
	logger watermill.LoggerAdapter
	admin  *kafka.Subscriber // for the calls that consume nothing

	ctx    context.Context // ends when Close begins
	cancel context.CancelFunc

	mu            sync.Mutex // orders cancel and additions to subscriptions
	subscriptions sync.WaitGroup
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber returns a subscriber for config, and does no I/O. logger may be nil.
//
// Package saramacompat translates OverwriteSaramaConfig. Subscribe returns an error that names any setting which it cannot honour.
func NewSubscriber(config kafka.SubscriberConfig, logger watermill.LoggerAdapter) (*Subscriber, error) {
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	admin, err := kafka.NewSubscriber(config, logger)
	if err != nil {
		return nil, err
	}
	if config.OverwriteSaramaConfig == nil {
		config.OverwriteSaramaConfig = kafka.DefaultSaramaSubscriberConfig()
	}
	config.OverwriteSaramaConfig = new(*config.OverwriteSaramaConfig)
	config.OverwriteSaramaConfig.Consumer.Return.Errors = true // they go to logger, and show why a partition has stopped
	if config.OTELEnabled && config.Tracer == nil {            //nolint:staticcheck // existing configurations may set the deprecated field
		config.Tracer = kafka.NewOTELSaramaTracer()
	}
	config.NackResendSleep = cmp.Or(config.NackResendSleep, defaultNackResendSleep)
	config.ReconnectRetrySleep = max(cmp.Or(config.ReconnectRetrySleep, defaultReconnectRetrySleep), minRetrySleep)
	s := &Subscriber{config: config, logger: logger, admin: admin}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Subscribe returns the messages of topic: those of the partitions that ConsumerGroup assigns or, with no group, of every
// partition. The channel is closed when ctx ends or on Close. Subscribe fails if the cluster cannot be reached.
//
// Each partition has one unacknowledged message at a time. Ack marks it for the group's next commit, and Nack has it sent again
// after NackResendSleep.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := s.addSubscription(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stopWatchingClose := context.AfterFunc(s.ctx, cancel)
	sub := &subscription{
		ctx: ctx, cancel: cancel, config: s.config, topic: topic, output: make(chan *message.Message),
		logger: s.logger.With(watermill.LogFields{"provider": "kafka", "topic": topic, "consumer_group": s.config.ConsumerGroup}),
	}
	finish := func() {
		stopWatchingClose()
		cancel()
		close(sub.output)
		s.subscriptions.Done()
	}
	open := sub.openGroup
	if s.config.ConsumerGroup == "" {
		open = sub.openBroadcast
	}
	run, err := open()
	if err != nil {
		finish()
		return nil, fmt.Errorf("subscribing to topic %q: %w", topic, err)
	}
	sub.logger.Info("Subscribed to Kafka topic", nil)
	go func() {
		defer finish()
		run()
	}()
	return sub.output, nil
}

func (s *Subscriber) addSubscription() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	s.subscriptions.Add(1)
	return nil
}

// Close ends every subscription, and waits until each has committed its acknowledged messages, left its group and closed its
// channel. A failed commit is logged, so the error is always nil.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.subscriptions.Wait()
	return nil
}

// SubscribeInitialize creates topic with InitializeTopicDetails, unless it exists.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	return s.admin.SubscribeInitialize(topic)
}

// PartitionOffset returns the high watermark of each partition of topic.
func (s *Subscriber) PartitionOffset(topic string) (kafka.PartitionOffset, error) {
	return s.admin.PartitionOffset(topic)
}
