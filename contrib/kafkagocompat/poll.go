package kafkagocompat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// pauseDelay is how long a member waits for capacity in its queue before it pauses its partitions and polls again. It therefore
// takes part in rebalances, as kafka-go's does, however slow the application is.
const pauseDelay = 100 * time.Millisecond

// runPollLoop fills the queue until Close.
func (r *Reader) runPollLoop() {
	if !r.isInGroup() {
		partitionReaderCount.Add(1)
		defer partitionReaderCount.Add(-1)
	}
	for !r.isClosed() {
		isFatal, err := r.pollOnce()
		if err != nil {
			r.reportError(err)
		}
		if isFatal {
			r.replaceConsumer()
		}
	}
}

func (r *Reader) pollOnce() (isFatal bool, err error) {
	consumer := r.consumer.Load()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()

	r.waitForCapacity()
	r.mu.Lock()
	isPaused, needsSubscription, offset := r.queue.isFull(), r.needsSubscription, r.position.offset
	r.cancelPoll, r.isPaused, r.needsSubscription = cancel, isPaused, false
	r.mu.Unlock()

	if r.isClosed() {
		return false, nil
	}
	if !r.isInGroup() {
		consumer.SetRetainedBytes(computeForeignPrefetchBytes())
	}
	if needsSubscription {
		if err := r.subscribe(consumer, offset); err != nil {
			return true, err
		}
	}
	if isPaused {
		consumer.PauseAll()
		defer consumer.ResumeAll()
	}
	records, err := consumer.Poll(ctx)
	if err == nil {
		r.queueRecords(consumer, records)
	} else if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return false, nil
	}
	return kconsumer.IsFatal(err), err
}

// subscribe subscribes to the group's topics, or else assigns the partition and seeks to offset.
func (r *Reader) subscribe(consumer *kconsumer.Consumer, offset int64) error {
	switch {
	case r.isInGroup() && len(r.config.GroupTopics) > 0:
		return consumer.Subscribe(r.config.GroupTopics...)
	case r.isInGroup():
		return consumer.Subscribe(r.config.Topic)
	}
	partition := r.configuredPartition()
	switch err := consumer.Assign(partition); {
	case err != nil:
		return err
	case offset == kafka.LastOffset:
		return consumer.SeekToEnd(partition)
	case offset < 0:
		return consumer.SeekToBeginning(partition)
	default:
		return consumer.Seek(partition, offset)
	}
}

// waitForCapacity waits until the queue is not full, or in a group for at most pauseDelay.
func (r *Reader) waitForCapacity() {
	ctx := r.ctx
	if r.isInGroup() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pauseDelay)
		defer cancel()
	}
	_ = r.waitUntil(ctx, func() bool { return (r.position.isStarted || r.isInGroup()) && !r.queue.isFull() })
}

func (r *Reader) queueRecords(consumer *kconsumer.Consumer, records kconsumer.Records) {
	highWatermarks := map[kconsumer.TopicPartition]int64{}
	for name := range records.Partitions() {
		watermarks, _ := consumer.CurrentWatermarks(name)
		highWatermarks[name] = watermarks.High
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.needsSubscription { // SetOffset was called during the poll
		records.Release()
		return
	}
	for name, highWatermark := range highWatermarks {
		r.group.findPartition(name).highWatermark = highWatermark
	}
	r.queue.push(queueEntry{records: records})
	r.notify()
}

// reportError logs err, and queues it for FetchMessage if there is capacity: an error recurs for as long as its cause does.
// An outage is queued only for a call that is waiting, because it may be over by the next.
func (r *Reader) reportError(err error) {
	r.consumerConfig.Logger.Error("reading failed", "error", err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messageStats.errorCount++
	if r.queue.isFull() || errors.Is(err, kconsumer.ErrUnreachable) && r.waiterCount == 0 {
		return
	}
	r.queue.push(queueEntry{err: translateError(err)})
	r.notify()
}

// replaceConsumer recovers from a fatal error, such as rejected credentials, because kafka-go's Reader keeps retrying.
func (r *Reader) replaceConsumer() {
	r.closeConsumer()
	select {
	case <-r.ctx.Done():
		return
	case <-time.After(r.config.ReadBackoffMax):
	}
	if err := r.openConsumer(); err != nil {
		r.reportError(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue.discardRecords()
	r.needsSubscription = true
}

// handleJump handles a position that was reset because it is not in the log.
func (r *Reader) handleJump(jump kconsumer.Jump) {
	isOutOfRange := errors.Is(jump.Cause, kconsumer.ErrOffsetOutOfRange)
	if isOutOfRange && jump.To >= jump.From { // retention deleted the position, so the offsets still identify the same records
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	partition := r.group.findPartition(kconsumer.TopicPartition{Topic: jump.Topic, Partition: jump.Partition})
	partition.invalidateDeliveries()
	partition.firstValidSequence = r.queue.nextSequence
	if !isOutOfRange && !r.needsSubscription {
		r.position.minOffset = 0
	}
	if isOutOfRange && r.config.OffsetOutOfRangeError && !r.needsSubscription {
		err := fmt.Errorf("offset %d is past the end of %v: %w", jump.From, partition.TopicPartition, kafka.OffsetOutOfRange)
		r.queue.push(queueEntry{err: err})
		r.notify()
	}
}
