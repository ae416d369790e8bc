package kafkagocompat

import (
	"context"
	"io"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// partitionPosition is the position of a reader that has no group.
type partitionPosition struct {
	isStarted bool  // FetchMessage has been called
	offset    int64 // after the last delivered message, or as given to SetOffset
	lag       int64 // after the last delivered message

	// minOffset is that of SetOffset. If it is past the log end, the consumer moves to the end, and the reader skips records up
	// to it.
	minOffset int64
}

func (r *Reader) configuredPartition() kconsumer.TopicPartition {
	return kconsumer.TopicPartition{Topic: r.config.Topic, Partition: int32(r.config.Partition)}
}

// Offset returns the offset of the next message, which is [kafka.FirstOffset] or [kafka.LastOffset] until a message has been
// read from there. In a group it returns -1.
func (r *Reader) Offset() int64 {
	if r.isInGroup() {
		return -1
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position.offset
}

// Lag returns the number of offsets between the last message that was read and the high watermark. In a group it returns -1.
func (r *Reader) Lag() int64 {
	if r.isInGroup() {
		return -1
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position.lag
}

// ReadLag requests the high watermark, and returns its distance from [Reader.Offset]. It fails in a group.
func (r *Reader) ReadLag(ctx context.Context) (lag int64, err error) {
	if r.isInGroup() {
		return 0, errRequiresNoGroup
	}
	consumer, partition, offset := r.consumer.Load(), r.configuredPartition(), r.Offset()
	if offset == kafka.FirstOffset {
		logStarts, err := consumer.BeginningOffsets(ctx, partition)
		if err != nil {
			return 0, r.translateCallError(ctx, err)
		}
		offset = logStarts[partition]
	}
	highWatermarks, err := consumer.HighWatermarks(ctx, partition)
	if err != nil || offset == kafka.LastOffset {
		return 0, r.translateCallError(ctx, err)
	}
	return highWatermarks[partition] - offset, nil
}

// SetOffset sets the offset of the next message, which may be [kafka.FirstOffset] or [kafka.LastOffset]. It fails in a group,
// and with [io.ErrClosedPipe] after Close.
func (r *Reader) SetOffset(offset int64) error {
	if r.isInGroup() {
		return errRequiresNoGroup
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed() {
		return io.ErrClosedPipe
	}
	if offset != r.position.offset {
		r.position.offset, r.position.minOffset, r.needsSubscription = offset, offset, true
		r.queue.clear()
		r.cancelPoll()
		r.notify()
	}
	return nil
}

// SetOffsetAt calls SetOffset with the offset of the first message at or after t, or with [kafka.LastOffset] if there is none.
func (r *Reader) SetOffsetAt(ctx context.Context, t time.Time) error {
	if r.isInGroup() {
		return errRequiresNoGroup
	}
	partition := r.configuredPartition()
	found, err := r.consumer.Load().OffsetsForTimes(ctx, map[kconsumer.TopicPartition]time.Time{partition: t})
	if err != nil {
		return r.translateCallError(ctx, err)
	}
	if first, isFound := found[partition]; isFound {
		return r.SetOffset(first.Offset)
	}
	return r.SetOffset(kafka.LastOffset)
}
