package kafkawatermill

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
)

// The keys with which watermill-kafka's accessors read a message's context. Their type is not exported.
var (
	partitionKey = findContextKey(kafka.MessagePartitionFromCtx)
	offsetKey    = findContextKey(kafka.MessagePartitionOffsetFromCtx)
	timestampKey = findContextKey(kafka.MessageTimestampFromCtx)
	recordKeyKey = findContextKey(kafka.MessageKeyFromCtx)
)

// findContextKey returns the key that accessor passes to Value.
func findContextKey[T any](accessor func(context.Context) (T, bool)) any {
	recorder := &keyRecorder{Context: context.Background()}
	accessor(recorder)
	return recorder.key
}

type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}

// recordContext is a message's context. It has the record's partition, offset, timestamp and key, and is cancelled by end.
//
// It registers with its parent only when it is first used, which many handlers never do.
type recordContext struct {
	parent context.Context
	record *sarama.ConsumerMessage

	derived atomic.Pointer[derivedContext] // nil until derive or end
}

type derivedContext struct {
	context.Context
	cancel context.CancelFunc
}

// endedBeforeUse is the value of recordContext.derived if end preceded derive.
var endedBeforeUse = new(derivedContext)

func (c *recordContext) derive() context.Context {
	for {
		current := c.derived.Load()
		if current != nil && current != endedBeforeUse {
			return current.Context
		}
		ctx, cancel := context.WithCancel(c.parent)
		if current == endedBeforeUse {
			cancel()
		}
		if c.derived.CompareAndSwap(current, &derivedContext{ctx, cancel}) {
			return ctx
		}
		cancel()
	}
}

// end must be called only once.
func (c *recordContext) end() {
	if !c.derived.CompareAndSwap(nil, endedBeforeUse) {
		c.derived.Load().cancel()
	}
}

func (c *recordContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *recordContext) Done() <-chan struct{}       { return c.derive().Done() }
func (c *recordContext) Err() error                  { return c.derive().Err() }

func (c *recordContext) Value(key any) any {
	switch key {
	case partitionKey:
		return c.record.Partition
	case offsetKey:
		return c.record.Offset
	case timestampKey:
		return c.record.Timestamp
	case recordKeyKey:
		return c.record.Key
	default:
		return c.derive().Value(key) // package context also finds the context that a child must register with in this way
	}
}
