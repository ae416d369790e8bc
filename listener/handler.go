package listener

import (
	"context"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Handler processes one record. It is called from many goroutines, as far as the [Order] allows.
//
// Returning nil marks the record as finished. An error or a panic causes a retry: see [Permanent] and
// [RetryAfter]. The handler may retain the record, but must not modify it.
//
// The context has the values of the one given to Run. It is cancelled when the partition is lost, after
// RevokeTimeout or ShutdownTimeout, or by [Listener.Skip]; [context.Cause] is then [kconsumer.ErrLost],
// [kconsumer.ErrRevoked], [kconsumer.ErrClosed] or [ErrSkipped]. In a share group it is also cancelled with
// [kconsumer.ErrLockLost]. An error that is returned after that does not count as a failure.
type Handler interface {
	Handle(ctx context.Context, r kconsumer.Record) error
}

// HandlerFunc adapts a function to a [Handler].
type HandlerFunc func(context.Context, kconsumer.Record) error

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, r kconsumer.Record) error { return f(ctx, r) }

// BatchHandler is like [Handler], for several records at once. Those of one partition are in offset order. The slice is
// reused once the call has returned.
//
// Return [Partial] to report how many were finished and which one failed. After any other error the records are retried in
// batches of half the size, until the failing record is isolated. Only then do its attempts count.
type BatchHandler interface {
	HandleBatch(ctx context.Context, records []kconsumer.Record) error
}

// BatchHandlerFunc adapts a function to a [BatchHandler].
type BatchHandlerFunc func(context.Context, []kconsumer.Record) error

// HandleBatch calls f.
func (f BatchHandlerFunc) HandleBatch(ctx context.Context, records []kconsumer.Record) error {
	return f(ctx, records)
}

// Middleware wraps a handler in another.
type Middleware func(Handler) Handler

// Wrap returns h inside the middleware, the first of which sees each record first.
func Wrap(h Handler, middleware ...Middleware) Handler {
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	return h
}

type failedCallsKey struct{}

// Attempt returns the attempt number of a handler call, counting from 1. For a batch, it is that of the first record.
// The count continues across restarts, rebalances and retry topics.
func Attempt(ctx context.Context) int {
	failedCalls, _ := ctx.Value(failedCallsKey{}).(int)
	return failedCalls + 1
}
