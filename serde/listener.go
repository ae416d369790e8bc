package serde

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// listenerRetryDelay is the delay before a listener retries a record while decoding is unavailable.
const listenerRetryDelay = time.Second

// Handler returns a listener's handler that decodes each record for handle.
//
// A record that cannot be decoded fails with an [*Error] that is [listener.Permanent]. While decoding is unavailable,
// the error is logged and the record is retried after a second, or through a retry topic if the listener has RetryDelays. That
// does not count toward MaxAttempts, so an outage never sends a valid record to the dead-letter sink.
func (d *Decoder[K, V]) Handler(handle func(context.Context, Record[K, V]) error) listener.Handler {
	return listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		typed, err := d.Decode(ctx, r)
		if err != nil {
			return d.toListenerError(ctx, err)
		}
		return handle(ctx, typed)
	})
}

// BatchHandler is like [Decoder.Handler], for batches. A record that fails to decode truncates its batch: handle receives
// the records before it, and the rest in a later batch. The slice is never empty, and is reused once handle has returned.
// handle may return [listener.Partial], as for raw records.
func (d *Decoder[K, V]) BatchHandler(handle func(context.Context, []Record[K, V]) error) listener.BatchHandler {
	batchPool := sync.Pool{New: func() any { return new([]Record[K, V]) }}
	return listener.BatchHandlerFunc(func(ctx context.Context, records []kconsumer.Record) error {
		batch := batchPool.Get().(*[]Record[K, V])
		*batch = slices.Grow((*batch)[:0], len(records))[:len(records)]
		defer func() {
			clear(*batch)
			batchPool.Put(batch)
		}()
		decodedCount, decodeErr := d.decodeBatch(ctx, *batch, records)
		if decodedCount > 0 {
			if err := handle(ctx, (*batch)[:decodedCount:decodedCount]); err != nil {
				return err
			}
		}
		if decodeErr != nil {
			return listener.Partial(decodedCount, d.toListenerError(ctx, decodeErr))
		}
		return nil
	})
}

func (d *Decoder[K, V]) decodeBatch(
	ctx context.Context, batch []Record[K, V], records []kconsumer.Record,
) (count int, err error) {
	for i := range records {
		batch[i].Record = records[i]
		if err := d.decodeInto(ctx, &batch[i]); err != nil {
			return i, err
		}
	}
	return len(records), nil
}

// toListenerError converts a decoding error to a permanent failure, or to a delayed retry if it wraps ErrUnavailable.
func (d *Decoder[K, V]) toListenerError(ctx context.Context, err error) error {
	if !errors.Is(err, ErrUnavailable) {
		return listener.Permanent(err)
	}
	d.logOutage(ctx, err)
	return listener.RetryAfter(listenerRetryDelay, nil)
}
