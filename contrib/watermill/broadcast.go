package kafkawatermill

import (
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
)

// broadcast reads every partition of a subscription's topic, with no group.
type broadcast struct {
	*subscription
	consumer   sarama.Consumer
	isStarted  map[int32]bool
	partitions sync.WaitGroup
}

// openBroadcast resolves each partition's start offset, so a message that is published after it returns is delivered. run
// consumes until the subscription ends.
func (s *subscription) openBroadcast() (run func(), err error) {
	consumer, err := saramacompat.NewConsumer(s.config.Brokers, s.config.OverwriteSaramaConfig)
	if err != nil {
		return nil, err
	}
	if s.config.Tracer != nil {
		consumer = s.config.Tracer.WrapConsumer(consumer)
	}
	b := &broadcast{subscription: s, consumer: consumer, isStarted: map[int32]bool{}}
	if err := b.startPartitions(s.config.OverwriteSaramaConfig.Consumer.Offsets.Initial); err != nil {
		s.cancel()
		b.close()
		return nil, err
	}
	return b.run, nil
}

// run starts each partition that is added to the topic, at its first record.
func (b *broadcast) run() {
	defer b.close()
	refreshInterval := b.config.OverwriteSaramaConfig.Metadata.RefreshFrequency
	for refreshInterval > 0 && sleep(b.ctx, refreshInterval) {
		if err := b.startPartitions(sarama.OffsetOldest); err != nil {
			b.logger.Error("Checking for new partitions failed; will retry", err, nil)
		}
	}
	<-b.ctx.Done()
}

func (b *broadcast) close() {
	b.partitions.Wait()
	if err := b.consumer.Close(); err != nil {
		b.logger.Error("Closing the consumer failed", err, nil)
	}
}

// startPartitions starts the partitions that have not been started yet, at offset.
func (b *broadcast) startPartitions(offset int64) error {
	partitions, err := b.consumer.Partitions(b.topic)
	if err != nil {
		return fmt.Errorf("listing the partitions: %w", err)
	}
	for _, partition := range partitions {
		if b.isStarted[partition] {
			continue
		}
		reader, err := b.openPartition(partition, offset)
		if err != nil {
			return fmt.Errorf("starting partition %d: %w", partition, err)
		}
		b.isStarted[partition] = true
		b.partitions.Go(func() { b.runPartition(partition, reader) })
	}
	return nil
}

func (b *broadcast) openPartition(partition int32, offset int64) (sarama.PartitionConsumer, error) {
	reader, err := b.consumer.ConsumePartition(b.topic, partition, offset)
	if err == nil && b.config.Tracer != nil {
		reader = b.config.Tracer.WrapPartitionConsumer(reader)
	}
	return reader, err
}

// runPartition consumes until the subscription ends. If reader stops by itself, another continues after the last acknowledged
// record or, if that offset is no longer valid, at the oldest.
func (b *broadcast) runPartition(partition int32, reader sarama.PartitionConsumer) {
	logger := b.logger.With(watermill.LogFields{"kafka_partition": partition})
	nextOffset := sarama.OffsetOldest
	var err error
	for {
		if err == nil {
			err = b.consumePartition(reader, logger, func(record *sarama.ConsumerMessage) { nextOffset = record.Offset + 1 })
		} else {
			logger.Error("Restarting the partition failed; will retry", err, nil)
		}
		if errors.Is(err, sarama.ErrOffsetOutOfRange) {
			nextOffset = sarama.OffsetOldest
		}
		if !sleep(b.ctx, b.config.ReconnectRetrySleep) {
			return
		}
		reader, err = b.openPartition(partition, nextOffset)
	}
}

// consumePartition delivers reader's records, closes it, and returns the last of its errors, all of which it logs.
func (b *broadcast) consumePartition(
	reader sarama.PartitionConsumer, logger watermill.LoggerAdapter, markAcked func(*sarama.ConsumerMessage),
) (lastErr error) {
	var errorLogger sync.WaitGroup
	errorLogger.Go(func() {
		for err := range reader.Errors() {
			logger.Error("Partition error", err, nil)
			lastErr = err
		}
	})
	b.deliverRecords(b.ctx, reader.Messages(), markAcked)
	reader.AsyncClose()
	discardRecords(reader.Messages())
	errorLogger.Wait()
	return lastErr
}
