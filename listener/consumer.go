package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// The operations that would conflict with the listener's own. A rebalance callback may seek, commit and close.
const (
	deniedInCallbacks = kconsumer.OpPoll | kconsumer.OpPause | kconsumer.OpSubscribe
	deniedInPublic    = deniedInCallbacks | kconsumer.OpSeek | kconsumer.OpCommit | kconsumer.OpClose
)

// ConsumerStatus is the state of a [kconsumer.Consumer] or a [kconsumer.ShareConsumer].
type ConsumerStatus interface {
	Stats() kconsumer.Stats
	Health() error
}

// consumerClient is what both kinds of consumer have.
type consumerClient interface {
	ConsumerStatus
	Config() kconsumer.Config
	Subscription() []string
	Close() error
	CloseContext(ctx context.Context) error
}

// lazyConsumer is the listener's consumer, which is created on first use.
type lazyConsumer struct {
	consumerOnce sync.Once
	client       consumerClient // consumer, or share.consumer
	share        *shareSource   // nil without Config.ShareGroup

	// These are nil with Config.ShareGroup.
	consumer     *kconsumer.Consumer
	publicView   *kconsumer.Consumer // returned by Listener.Consumer
	callbackView *kconsumer.Consumer // passed to the application's rebalance callbacks
}

// Consumer returns the underlying consumer, for its stats, health, offset and metadata queries, and WaitCaughtUp. Its
// methods that poll, commit, pause, seek, subscribe or close return [kconsumer.ErrRestricted].
//
// With Config.ShareGroup there is no such consumer, and it panics: use [Listener.ConsumerStatus].
func (l *Listener) Consumer() *kconsumer.Consumer {
	if l.config.ShareGroup {
		panic(newShareMethodError("Consumer", "use Listener.ConsumerStatus"))
	}
	l.startConsumer()
	return l.publicView
}

// ConsumerStatus returns the stats and health of the underlying consumer, with or without Config.ShareGroup.
func (l *Listener) ConsumerStatus() ConsumerStatus {
	l.startConsumer()
	return struct{ ConsumerStatus }{l.client} // no type assertion reaches its other methods
}

func (l *Listener) closeConsumer(ctx context.Context) (err error) {
	if l.config.CloseOptions != nil {
		err = l.consumer.CloseWithOptions(ctx, l.config.CloseOptions())
	}
	return cmp.Or(err, l.client.CloseContext(ctx)) // invalid options leave the consumer open
}

// ShareLag requests the share group's lag in each partition, as [kconsumer.ShareConsumer.Lag] does. It requires Config.ShareGroup.
func (l *Listener) ShareLag(ctx context.Context) ([]kconsumer.SharePartitionLag, error) {
	if !l.config.ShareGroup {
		return nil, fmt.Errorf("Listener.ShareLag requires Config.ShareGroup: %w", errors.ErrUnsupported)
	}
	l.startConsumer()
	return l.share.consumer.Lag(ctx)
}

// SetTopics replaces the topics, or the pattern. Partitions of other topics, except retry topics, are revoked as in a rebalance.
func (l *Listener) SetTopics(topics ...string) error {
	l.startConsumer()
	var err error
	if l.share != nil {
		err = l.config.subscribeShare(l.share.consumer, topics)
	} else {
		err = l.config.subscribeTopics(l.consumer, topics)
	}
	if err != nil {
		return err
	}
	sendSignal(l.sinkCheckDue)
	sendSignal(l.missingTopicCheckDue)
	return nil
}

// validateConsumer checks Config.Consumer, and optionally the subscription, on a temporary consumer that cannot open a
// connection. It returns the consumer's config with the defaults filled in.
func (c *Config) validateConsumer(checkSubscription bool) (effective kconsumer.Config, err error) {
	config := c.Consumer
	config.Dialer = func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
	config.Logger = slog.New(slog.DiscardHandler)
	config.Trace = kconsumer.Trace{}
	if c.ShareGroup {
		return c.validateShareConsumer(config, checkSubscription)
	}
	temporary, err := kconsumer.New(config)
	if err != nil {
		return effective, err
	}
	if checkSubscription {
		err = c.subscribe(temporary)
	}
	return temporary.Config(), errors.Join(err, temporary.Close())
}

// detachFromCaller replaces the slices, maps and pointers that the caller of New could modify before startConsumer.
// effective has copies of the consumer's.
func (c *Config) detachFromCaller(effective kconsumer.Config) {
	c.Topics = slices.Clone(c.Topics)
	c.ExcludePatterns = slices.Clone(c.ExcludePatterns)
	c.RetryDelays = slices.Clone(c.RetryDelays)
	if !c.ShareGroup {
		c.Consumer.AutoOffsetResetByTopic = effective.AutoOffsetResetByTopic
		c.Consumer.Assignors = effective.Assignors
	}
	c.Consumer.Brokers = effective.Brokers
	c.Consumer.Interceptors = effective.Interceptors
	c.Consumer.MaxVersions = effective.MaxVersions
	c.Consumer.TLS = c.Consumer.TLS.Clone()
}

// startConsumer creates and subscribes the consumer on the first call. New defers that, so that a listener that is
// discarded holds no goroutine or connection.
func (l *Listener) startConsumer() {
	l.consumerOnce.Do(func() {
		l.createConsumer()
		if l.share != nil {
			assertValidated(l.config.subscribeShare(l.share.consumer, l.config.Topics))
		} else {
			assertValidated(l.config.subscribe(l.consumer))
		}
	})
}

func (l *Listener) createConsumer() {
	config := l.config.Consumer
	if l.config.ShareGroup {
		consumer, err := kconsumer.NewShareConsumer(config)
		assertValidated(err)
		l.share.consumer = consumer
		l.client = consumer
		return
	}
	config.CommitMarkedOnly = true
	config.OnAssigned = l.handleAssigned
	config.OnRevoked = l.handleRevoked
	config.OnLost = l.handleLost
	config.OnJump = l.handleOffsetReset
	consumer, err := kconsumer.New(config)
	assertValidated(err)
	l.consumer = consumer
	l.client = consumer
	l.publicView = consumer.Restrict(deniedInPublic, "the listener")
	l.callbackView = consumer.Restrict(deniedInCallbacks, "the listener")
}

// assertValidated panics on an error that validateConsumer has ruled out.
func assertValidated(err error) {
	if err != nil {
		panic(fmt.Errorf("listener: the config became invalid after New: %w", err))
	}
}

func (c *Config) subscribe(consumer *kconsumer.Consumer) error {
	if c.Pattern == "" {
		return c.subscribeTopics(consumer, c.Topics)
	}
	exclusions := c.ExcludePatterns
	if sink, ok := c.DeadLetters.(TopicSink); ok {
		exclusions = slices.Concat(exclusions, sink.Destination().buildExclusions(c.Pattern))
	}
	retryTopics, _ := c.listRetryTopics() // applyDefaults has checked the names
	pattern, err := retryTopics.extendPattern(c.Pattern, exclusions)
	if err != nil {
		return err
	}
	return consumer.SubscribePattern(pattern, exclusions...)
}

func (c *Config) subscribeTopics(consumer *kconsumer.Consumer, topics []string) error {
	if len(topics) > 0 { // the consumer rejects an empty list
		retryTopics, _ := c.listRetryTopics() // applyDefaults has checked the names
		topics = slices.Concat(topics, retryTopics.listNames())
	}
	if err := c.checkSinkOverlap(topics); err != nil {
		return err
	}
	if c.Broadcast {
		return consumer.AssignTopics(topics...)
	}
	return consumer.Subscribe(topics...)
}

// checkSinkOverlap returns an error if topics includes one that DeadLetters writes to.
func (c *Config) checkSinkOverlap(topics []string) error {
	if sink, ok := c.DeadLetters.(TopicSink); ok {
		return sink.Destination().checkNoOverlap(topics)
	}
	return nil
}
