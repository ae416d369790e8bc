package kafka

import (
	"context"
	"time"
)

// Trace is a set of hooks for consumer events, like [net/http/httptrace.ClientTrace]. Any hook may be nil.
//
// Hooks are called concurrently, and never under the consumer's lock, so they may call Stats and Health. A hook blocks
// the operation that it reports, so it must return quickly and call no blocking method.
type Trace struct {
	// ConnectDone is called when a connection attempt ends, including TLS and SASL.
	ConnectDone func(ConnectInfo)

	// ConnectionClosed is called once for each connection that ConnectDone reported without an error.
	ConnectionClosed func(broker string)

	// RequestDone is called when a request's response has been read, or the request has failed.
	RequestDone func(RequestInfo)

	// Throttled is called when a response has a quota throttle time.
	Throttled func(ThrottleInfo)

	// BatchesDecoded is called when consecutive batches of a partition have been validated and decompressed. That precedes
	// Poll, so a seek or a rebalance may discard them, or cause them to be decoded again.
	BatchesDecoded func(BatchInfo)

	// PollDone is called as Poll returns, on its goroutine and with its context.
	PollDone func(context.Context, PollInfo)

	// CommitDone is called after each commit attempt. One attempt may combine several commits, and a failed one may be retried.
	CommitDone func(CommitInfo)

	// AcknowledgeDone replaces CommitDone in a share consumer. It is called with the final result of each acknowledgement and
	// lock renewal, on a background goroutine.
	AcknowledgeDone func(AcknowledgeInfo)
}

// ConnectInfo describes a connection attempt.
type ConnectInfo struct {
	Broker   string // host:port
	Start    time.Time
	Duration time.Duration
	Err      error // context.Canceled if the connection was no longer needed
}

// RequestInfo describes a request and its response.
type RequestInfo struct {
	Broker  string // host:port
	API     string // Kafka's name for the request, such as "Fetch"
	Version int16

	Start time.Time
	// Duration includes the time that the broker delays a Fetch or JoinGroup response, and that a Fetch response waits for
	// memory within MaxBufferedBytes.
	Duration time.Duration

	BytesSent, BytesReceived int // excluding TLS overhead

	// Err is set if there was no valid response, and is context.Canceled if the consumer canceled the request. It is nil
	// for a response that has an error code.
	Err error
}

// ThrottleInfo describes a quota throttle time in a response. The consumer applies the delay.
type ThrottleInfo struct {
	Broker string // host:port
	API    string
	Delay  time.Duration
}

// BatchInfo describes consecutive batches that were decoded in one step: up to about 512 KiB, or a single larger batch.
type BatchInfo struct {
	Broker    string // host:port
	Topic     string
	Partition int32

	Batches int
	Records int    // excluding control records, aborted records, and records before the position
	Codec   string // of the first batch: "uncompressed", "gzip", "snappy", "lz4" or "zstd"

	FetchedBytes int // as the broker stores them
	DecodedBytes int // after decompression

	Duration time.Duration
}

// PollInfo describes a Poll call and its result.
type PollInfo struct {
	Start    time.Time
	Duration time.Duration
	Records  Records // owned by Poll's caller, so a hook must not retain or release them
	Err      error
}

// CommitInfo describes a commit attempt.
type CommitInfo struct {
	Offsets  []Offset // sorted
	Start    time.Time
	Duration time.Duration
	Err      error // a *CommitError, for the partitions that were not stored
}

// JoinTraces returns a Trace that calls the hooks of all traces, in order.
func JoinTraces(traces ...Trace) (joined Trace) {
	for _, t := range traces {
		joined = Trace{
			ConnectDone:      chainHooks(joined.ConnectDone, t.ConnectDone),
			ConnectionClosed: chainHooks(joined.ConnectionClosed, t.ConnectionClosed),
			RequestDone:      chainHooks(joined.RequestDone, t.RequestDone),
			Throttled:        chainHooks(joined.Throttled, t.Throttled),
			BatchesDecoded:   chainHooks(joined.BatchesDecoded, t.BatchesDecoded),
			PollDone:         chainContextHooks(joined.PollDone, t.PollDone),
			CommitDone:       chainHooks(joined.CommitDone, t.CommitDone),
			AcknowledgeDone:  chainHooks(joined.AcknowledgeDone, t.AcknowledgeDone),
		}
	}
	return joined
}

func chainHooks[T any](first, second func(T)) func(T) {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func(info T) {
		first(info)
		second(info)
	}
}

func chainContextHooks[T any](first, second func(context.Context, T)) func(context.Context, T) {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return func(ctx context.Context, info T) {
		first(ctx, info)
		second(ctx, info)
	}
}
