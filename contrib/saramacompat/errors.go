package saramacompat

import (
	"errors"
	"sync"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// sentinels pairs kconsumer's errors with those that sarama returns in the same situation.
var sentinels = []struct{ native, translated error }{
	{kconsumer.ErrClosed, sarama.ErrClosedClient},
	{kconsumer.ErrAuthentication, sarama.ErrOutOfBrokers}, // a certificate was rejected, or a credential source failed
	{kconsumer.ErrUnreachable, sarama.ErrOutOfBrokers},
	{kconsumer.ErrTooLarge, sarama.ErrDecompressedBatchTooLarge},
	{kconsumer.ErrStale, sarama.ErrUnknownMemberId},
}

// translateError returns an error that a program written for sarama recognizes. A Kafka error code becomes a bare
// sarama.KError, which such programs compare with ==, so the details go to the log.
func translateError(err error) error {
	code, hasCode := errors.AsType[*kerr.Error](err)
	switch {
	case isOutOfRange(err):
		code = kerr.OffsetOutOfRange
	case errors.Is(err, kconsumer.ErrAuthentication) && hasCode:
		return sarama.Wrap(sarama.KError(code.Code), err)
	case !hasCode:
		for _, pair := range sentinels {
			if errors.Is(err, pair.native) {
				return sarama.Wrap(pair.translated, err)
			}
		}
		return err
	}
	sarama.Logger.Println(err)
	return sarama.KError(code.Code)
}

// isOutOfRange reports whether err says that a position is not in its partition's log.
func isOutOfRange(err error) bool {
	return errors.Is(err, kconsumer.ErrOffsetOutOfRange) || errors.Is(err, kconsumer.ErrTruncated) || errors.Is(err, kconsumer.ErrTopicRecreated)
}

func newConsumerError(tp kconsumer.TopicPartition, err error) *sarama.ConsumerError {
	return &sarama.ConsumerError{Topic: tp.Topic, Partition: tp.Partition, Err: err}
}

// errorChannel is the channel of an Errors method. A send never blocks, and may race with close.
type errorChannel[E error] struct {
	channel   chan E
	isEnabled bool

	mu       sync.Mutex
	isClosed bool
}

func newErrorChannel[E error](config *sarama.Config) *errorChannel[E] {
	return &errorChannel[E]{channel: make(chan E, max(config.ChannelBufferSize, 1)), isEnabled: config.Consumer.Return.Errors}
}

// send logs err instead if the channel is disabled, full or closed.
func (c *errorChannel[E]) send(err E) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isEnabled && !c.isClosed {
		select {
		case c.channel <- err:
			return
		default:
		}
	}
	sarama.Logger.Println(err)
}

func (c *errorChannel[E]) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isClosed {
		c.isClosed = true
		close(c.channel)
	}
}
