package saramacompat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// NewConsumer replaces sarama.NewConsumer. A nil config means sarama's defaults. A setting that cannot be honoured gives a
// sarama.ConfigurationError that names it.
func NewConsumer(addrs []string, config *sarama.Config) (sarama.Consumer, error) {
	client, err := newClient(addrs, config)
	if err != nil {
		return nil, err
	}
	native, err := newNativeConsumer(client.settings)
	if err != nil {
		client.metrics.unregister()
		return nil, err
	}
	c := &consumer{client: client, pauser: newPauser(), native: native, children: map[kconsumer.TopicPartition]*partitionConsumer{}}
	c.pollLoop.Go(c.runPollLoop)
	if err := client.checkConnection(native); err != nil {
		_ = c.Close() // err is the cause
		return nil, err
	}
	return c, nil
}

// NewConsumerFromClient replaces sarama.NewConsumerFromClient. It takes the configuration and the broker addresses from client,
// and opens its own connections.
func NewConsumerFromClient(client sarama.Client) (sarama.Consumer, error) {
	addrs, err := listBrokers(client)
	if err != nil {
		return nil, err
	}
	return NewConsumer(addrs, client.Config())
}

// consumer implements sarama.Consumer.
type consumer struct {
	*client
	*pauser
	native   *kconsumer.Consumer
	pollLoop sync.WaitGroup

	// mu guards the following. The poll loop applies changes between polls, so that it never passes one partition consumer's
	// records to the next, and so that many changes cost one Assign.
	mu         sync.Mutex
	children   map[kconsumer.TopicPartition]*partitionConsumer
	cancelPoll context.CancelFunc // nil before the first poll
	isClosed   bool
}

func (c *consumer) Topics() ([]string, error) {
	var topics map[string][]kconsumer.PartitionInfo
	err := c.retryMetadata(context.Background(), func(ctx context.Context) (err error) {
		if err = c.native.Ping(ctx); err == nil {
			topics, err = c.native.ListTopics(ctx)
		}
		return err
	})
	return slices.Sorted(maps.Keys(topics)), err
}

func (c *consumer) Partitions(topic string) (partitions []int32, err error) {
	described, err := c.listPartitions(context.Background(), c.native, topic)
	if err != nil {
		return nil, err
	}
	for _, info := range described[topic] {
		partitions = append(partitions, info.Partition)
	}
	return partitions, nil
}

func (c *consumer) ConsumePartition(topic string, partition int32, offset int64) (sarama.PartitionConsumer, error) {
	tp := kconsumer.TopicPartition{Topic: topic, Partition: partition}
	startOffset, err := c.resolveOffset(tp, offset)
	if errors.Is(err, kconsumer.ErrUnknownTopic) {
		if _, err := c.listPartitions(context.Background(), c.native, topic); err != nil {
			return nil, err
		}
		startOffset, err = c.resolveOffset(tp, offset)
	}
	if err != nil {
		return nil, translateError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.isClosed:
		return nil, sarama.ErrClosedClient
	case c.children[tp] != nil:
		return nil, newConfigError("partition %v is already being consumed", tp)
	}
	child := startPartitionConsumer(c, tp, startOffset)
	c.children[tp] = child
	c.interruptPoll()
	return child, nil
}

// resolveOffset returns the offset that OffsetOldest or OffsetNewest stands for, and checks that any other is in the log.
func (c *consumer) resolveOffset(tp kconsumer.TopicPartition, offset int64) (int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), c.settings.RequestTimeout)
	defer cancel()
	if offset != sarama.OffsetNewest {
		logStarts, err := c.native.BeginningOffsets(ctx, tp)
		if err != nil || offset == sarama.OffsetOldest {
			return logStarts[tp], err
		}
		if offset < logStarts[tp] {
			return 0, fmt.Errorf("offset %d of %v is below the log start offset %d: %w", offset, tp, logStarts[tp], kconsumer.ErrOffsetOutOfRange)
		}
	}
	ends, err := c.native.HighWatermarks(ctx, tp)
	if err != nil || offset == sarama.OffsetNewest {
		return ends[tp], err
	}
	if offset > ends[tp] {
		return 0, fmt.Errorf("offset %d of %v exceeds the high watermark %d: %w", offset, tp, ends[tp], kconsumer.ErrOffsetOutOfRange)
	}
	return offset, nil
}

func (c *consumer) HighWaterMarks() map[string]map[int32]int64 {
	watermarks := map[string]map[int32]int64{}
	for tp, child := range c.copyChildren() {
		if watermarks[tp.Topic] == nil {
			watermarks[tp.Topic] = map[int32]int64{}
		}
		watermarks[tp.Topic][tp.Partition] = child.HighWaterMarkOffset()
	}
	return watermarks
}

func (c *consumer) copyChildren() map[kconsumer.TopicPartition]*partitionConsumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.children)
}

// Close also closes the partition consumers that are still open.
func (c *consumer) Close() error {
	c.mu.Lock()
	wasClosed := c.isClosed
	c.isClosed = true
	c.interruptPoll()
	c.mu.Unlock()
	if wasClosed {
		return sarama.ErrClosedClient
	}
	c.pollLoop.Wait()
	for _, child := range c.copyChildren() {
		child.AsyncClose()
	}
	defer c.metrics.unregister()
	return translateError(c.native.Close())
}

func (c *consumer) removeChild(child *partitionConsumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.children[child.tp] == child {
		child.detach()
		delete(c.children, child.tp)
		c.removeStream(child.partitionStream)
		c.interruptPoll()
	}
}

// interruptPoll makes the poll loop apply the changes. It needs the lock.
func (c *consumer) interruptPoll() {
	if c.cancelPoll != nil {
		c.cancelPoll()
	}
}

func (c *consumer) runPollLoop() {
	for {
		c.mu.Lock()
		ctx, cancel := context.WithCancel(context.Background())
		children, isClosed := maps.Clone(c.children), c.isClosed
		c.cancelPoll = cancel
		c.mu.Unlock()
		if isClosed {
			return
		}
		if err := c.assign(children); err != nil {
			failAll(children, err)
		} else if len(children) > 0 {
			c.pollUntilChange(ctx, children)
		}
		<-ctx.Done()
	}
}

// assign makes children the assignment, and positions those that are new.
func (c *consumer) assign(children map[kconsumer.TopicPartition]*partitionConsumer) error {
	if len(children) == 0 {
		return c.native.Unsubscribe(context.Background())
	}
	if err := c.native.Assign(slices.Collect(maps.Keys(children))...); err != nil {
		return err
	}
	for tp, child := range children {
		if child.isAssigned {
			continue
		}
		child.isAssigned = true
		c.reapplyPause(child.partitionStream)
		// An earlier partition consumer may have left backpressure.
		if err := errors.Join(c.native.Seek(tp, child.startOffset), c.native.SetBackpressure(false, tp)); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) pollUntilChange(ctx context.Context, children map[kconsumer.TopicPartition]*partitionConsumer) {
	for {
		records, err := c.native.Poll(ctx)
		for tp, partitionRecords := range records.Partitions() {
			children[tp].enqueue(partitionRecords, len(children))
		}
		partitionErr, isPartitionErr := errors.AsType[*kconsumer.PartitionError](err)
		switch {
		case err == nil:
		case errors.Is(err, context.Canceled) && ctx.Err() != nil:
			return
		case kconsumer.IsFatal(err):
			failAll(children, err)
			return
		case isPartitionErr:
			if child := children[partitionErr.TopicPartition()]; child != nil {
				child.handleError(err)
			}
		default:
			for _, child := range children {
				child.reportError(translateError(err))
			}
		}
	}
}

func failAll(children map[kconsumer.TopicPartition]*partitionConsumer, err error) {
	for _, child := range children {
		child.reportError(translateError(err))
		child.AsyncClose()
	}
}
