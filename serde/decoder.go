package serde

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// While decoding is unavailable, the backoff between attempts doubles from initialBackoff to maxBackoff.
const (
	initialBackoff = 100 * time.Millisecond
	maxBackoff     = 5 * time.Second
)

// Record is a record with its key and value decoded. A null leaves its field zero.
//
// Key and Value outlive a Release, unless they come from [View]. The embedded record, which has the topic, partition, offset,
// headers and raw bytes, is still a view of fetched memory.
type Record[K, V any] struct {
	kconsumer.Record
	Key   K
	Value V
}

// HasKey reports whether the key is not null. An empty key is a key.
func (r Record[K, V]) HasKey() bool { return r.Record.Key != nil }

// IsTombstone reports whether the value is null, which in a compacted topic deletes the key. An empty value is not.
func (r Record[K, V]) IsTombstone() bool { return r.Record.Value == nil }

// Decoder decodes records' keys and values. It is safe for concurrent use, and allocates only what its deserializers do.
type Decoder[K, V any] struct {
	// Logger receives a warning, at most once a second, while decoding is unavailable. The default is [slog.Default]. Set it
	// before the first use.
	Logger *slog.Logger

	key             Deserializer[K]
	value           Deserializer[V]
	lastWarningTime atomic.Int64 // in Unix seconds

	// recordPool holds *Record[K, V]. A deserializer's output parameter escapes to the heap, so it is reused.
	recordPool sync.Pool
}

// New returns a decoder that uses the given key and value deserializers. It panics if either is nil.
func New[K, V any](key Deserializer[K], value Deserializer[V]) *Decoder[K, V] {
	if key == nil || value == nil {
		panic("serde: New: the key or value deserializer is nil; use Ignore to skip decoding it")
	}
	return &Decoder[K, V]{key: key, value: value, recordPool: sync.Pool{New: func() any { return new(Record[K, V]) }}}
}

// Decode decodes r, without retrying. The error is an [*Error] or wraps [ErrUnavailable], and with either the result
// has only the embedded record.
func (d *Decoder[K, V]) Decode(ctx context.Context, r kconsumer.Record) (Record[K, V], error) {
	typed := d.acquireRecord()
	defer d.releaseRecord(typed)
	typed.Record = r
	err := d.decodeInto(ctx, typed)
	return *typed, err
}

// All decodes and yields each record of a poll. A record that cannot be decoded is yielded with an [*Error], and iteration
// continues. With a share consumer, reject its embedded record: under implicit acknowledgement it is otherwise accepted.
//
// While decoding is unavailable, All logs a warning and retries, so a loop that skips bad records never skips a valid one.
// If ctx ends meanwhile, it yields an error that wraps [ErrUnavailable] and stops. The remaining records are then
// unprocessed, so do not commit or poll again: close the consumer, and they are redelivered.
func (d *Decoder[K, V]) All(ctx context.Context, records kconsumer.Records) iter.Seq2[Record[K, V], error] {
	return func(yield func(Record[K, V], error) bool) { d.yieldRecords(ctx, records, yield) }
}

// yieldRecords is separate from All so that All is small enough to inline, which keeps the caller's loop off the heap.
func (d *Decoder[K, V]) yieldRecords(ctx context.Context, records kconsumer.Records, yield func(Record[K, V], error) bool) {
	typed := d.acquireRecord()
	defer d.releaseRecord(typed)
	for typed.Record = range records.All() {
		err := d.decodeInto(ctx, typed)
		if err != nil {
			err = d.retryWhileUnavailable(ctx, typed, err)
		}
		if !yield(*typed, err) || err != nil && errors.Is(err, ErrUnavailable) {
			return
		}
	}
}

// retryWhileUnavailable decodes r again, with backoff, until the error no longer wraps ErrUnavailable or ctx ends.
func (d *Decoder[K, V]) retryWhileUnavailable(ctx context.Context, r *Record[K, V], err error) error {
	for backoff := initialBackoff; errors.Is(err, ErrUnavailable); backoff = min(2*backoff, maxBackoff) {
		if ctx.Err() != nil {
			return fmt.Errorf("%w; last error: %w", ctx.Err(), err)
		}
		d.logOutage(ctx, err)
		select {
		case <-ctx.Done():
		case <-time.After(backoff/2 + rand.N(backoff/2)):
			err = d.decodeInto(ctx, r)
		}
	}
	return err
}

// logOutage logs err, at most once a second across all goroutines.
func (d *Decoder[K, V]) logOutage(ctx context.Context, err error) {
	if second := time.Now().Unix(); d.lastWarningTime.Swap(second) != second {
		cmp.Or(d.Logger, slog.Default()).WarnContext(ctx, "decoding is unavailable; retrying the record", "error", err)
	}
}

// decodeInto sets r's key and value from its embedded record.
func (d *Decoder[K, V]) decodeInto(ctx context.Context, r *Record[K, V]) error {
	r.clearKeyAndValue()
	if key := r.Record.Key; key != nil {
		if err := d.key(ctx, Input{Data: key, Topic: r.Topic, Headers: r.Headers, IsKey: true}, &r.Key); err != nil {
			r.clearKeyAndValue()
			return classifyError(&r.Record, true, err)
		}
	}
	if value := r.Record.Value; value != nil {
		if err := d.value(ctx, Input{Data: value, Topic: r.Topic, Headers: r.Headers}, &r.Value); err != nil {
			r.clearKeyAndValue()
			return classifyError(&r.Record, false, err)
		}
	}
	return nil
}

func (r *Record[K, V]) clearKeyAndValue() {
	var key K
	var value V
	r.Key, r.Value = key, value
}

func (d *Decoder[K, V]) acquireRecord() *Record[K, V] { return d.recordPool.Get().(*Record[K, V]) }

func (d *Decoder[K, V]) releaseRecord(r *Record[K, V]) {
	*r = Record[K, V]{} // so that the pool does not retain fetched memory
	d.recordPool.Put(r)
}
