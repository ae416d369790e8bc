package saramacompat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// client is what a group and a plain consumer have in common: the configuration in both forms, and metadata requests with
// sarama's retry limits.
type client struct {
	config   *sarama.Config
	settings kconsumer.Config
	metrics  requestMetrics
}

func newClient(addrs []string, config *sarama.Config) (*client, error) {
	config, err := copyConfig(config)
	if err != nil {
		return nil, err
	}
	settings, err := translateConfig(addrs, config)
	if err != nil {
		return nil, err
	}
	c := &client{config: config, settings: settings, metrics: requestMetrics{registry: config.MetricRegistry}}
	c.settings.Trace = c.metrics.register()
	return c, nil
}

// listBrokers returns the addresses of the brokers of a client of sarama's.
func listBrokers(source sarama.Client) (addrs []string, err error) {
	switch {
	case source == nil:
		return nil, newConfigError("client is nil")
	case source.Closed():
		return nil, sarama.ErrClosedClient
	case len(source.Brokers()) == 0:
		if err := source.RefreshMetadata(); err != nil {
			return nil, err
		}
	}
	for _, broker := range source.Brokers() {
		addrs = append(addrs, broker.Addr())
	}
	return addrs, nil
}

func newNativeConsumer(settings kconsumer.Config) (*kconsumer.Consumer, error) {
	consumer, err := kconsumer.New(settings)
	if err != nil {
		return nil, sarama.ConfigurationError(err.Error())
	}
	return consumer, nil
}

// checkConnection checks that the cluster is reachable, if sarama's constructors would.
func (c *client) checkConnection(consumer *kconsumer.Consumer) error {
	if !c.config.Metadata.Full {
		return nil
	}
	return c.retryMetadata(context.Background(), consumer.Ping)
}

// listPartitions returns the partitions of each topic, or an error if one does not exist. Like sarama, it lets a broker create
// a missing topic.
func (c *client) listPartitions(ctx context.Context, consumer *kconsumer.Consumer, topics ...string) (map[string][]kconsumer.PartitionInfo, error) {
	var described map[string][]kconsumer.PartitionInfo
	var creator *kconsumer.Consumer // only a subscription requests the creation of topics
	err := c.retryMetadata(ctx, func(ctx context.Context) (err error) {
		if err := consumer.Ping(ctx); err != nil { // unlike DescribeTopics, it does not wait for an outage to end
			return err
		}
		if described, err = consumer.DescribeTopics(ctx, topics...); err != nil {
			return err
		}
		missing := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return len(described[topic]) > 0 })
		if len(missing) == 0 {
			return nil
		}
		if creator == nil && c.config.Metadata.AllowAutoTopicCreation {
			if creator, err = kconsumer.New(c.settings); err != nil {
				return err
			}
			if err := creator.AssignTopics(missing...); err != nil {
				return fmt.Errorf("%w: %w", kerr.InvalidTopicException, err)
			}
		}
		return fmt.Errorf("topics %q: %w", missing, kconsumer.ErrUnknownTopic)
	})
	if creator != nil {
		_ = creator.Close() // it has nothing to commit
	}
	return described, err
}

// retryMetadata calls request until it succeeds, within the limits of Config.Metadata, and returns a translated error.
func (c *client) retryMetadata(ctx context.Context, request func(context.Context) error) error {
	limits := c.config.Metadata
	if limits.Timeout > 0 {
		// With a deadline instead, a request could fail just before ctx reports it.
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer time.AfterFunc(limits.Timeout, func() { cancel(errMetadataTimeout) }).Stop()
	}
	for retryCount := 0; ; retryCount++ {
		err := request(ctx)
		switch {
		case err == nil:
			return nil
		case errors.Is(context.Cause(ctx), errMetadataTimeout):
			return sarama.Wrap(sarama.ErrOutOfBrokers, errMetadataTimeout)
		case ctx.Err() != nil:
			return ctx.Err()
		case retryCount >= limits.Retry.Max, !isRetriableMetadataError(err):
			return translateError(err)
		}
		backoff := limits.Retry.Backoff
		if limits.Retry.BackoffFunc != nil {
			backoff = limits.Retry.BackoffFunc(retryCount, limits.Retry.Max)
		}
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
		}
	}
}

var errMetadataTimeout = errors.New("the request exceeded Metadata.Timeout")

func isRetriableMetadataError(err error) bool {
	return !errors.Is(err, kconsumer.ErrAuthentication) && (errors.Is(err, kconsumer.ErrUnreachable) || errors.Is(err, kconsumer.ErrUnknownTopic))
}
