package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// Permanent marks an error as non-retriable. The record goes directly to Config.DeadLetters, or if there is no
// sink, Run ends with the error and the record stays uncommitted. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether err was marked by [Permanent].
func IsPermanent(err error) bool {
	_, permanent := errors.AsType[*permanentError](err)
	return permanent
}

type delayError struct {
	error
	delay time.Duration
}

func (e *delayError) Unwrap() error { return e.error }

var errPostponed = errors.New("the handler requested a delay with RetryAfter")

// RetryAfter retries the record after d, instead of the usual backoff. If err is nil, the record is only postponed: that
// is not a failure, and does not count as an attempt. An error that is joined to it is reported, but does not count either.
//
// With Config.RetryDelays, the record waits in the retry topic with the shortest delay of at least d, or repeatedly in the
// longest, for up to 30 days. If err is nil and d is below every delay, it waits in place.
func RetryAfter(d time.Duration, err error) error {
	return &delayError{cmp.Or(err, errPostponed), d}
}

// OnlyPostpones reports whether err is a [RetryAfter] with no error in it or joined to it, which is not a failure.
func OnlyPostpones(err error) bool {
	if joined, ok := errors.AsType[joinedError](err); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(cause error) bool { return !OnlyPostpones(cause) })
	}
	return errors.Is(err, errPostponed)
}

type joinedError interface {
	error
	Unwrap() []error
}

type partialError struct {
	error
	finishedCount int
}

func (e *partialError) Unwrap() error { return e.error }

var errBatchIncomplete = errors.New("the batch handler returned Partial with a nil error")

// Partial lets a [BatchHandler] report that it finished only the first records of its batch, and that the next one
// failed with err. If err is nil, the remaining records are redelivered, which is a failure only if finished is 0.
func Partial(finished int, err error) error {
	return &partialError{cmp.Or(err, errBatchIncomplete), finished}
}

var errGoexit = errors.New("runtime.Goexit was called")

// PanicError is a panic in a handler or a sink, which is treated like any other error of theirs. So is a call of
// [runtime.Goexit], such as a test's FailNow.
type PanicError struct {
	Value any
	Stack []byte
}

// Error returns the value and the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.Value, e.Stack) }

// Unwrap returns the value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Failure is a record that a handler failed on.
type Failure struct {
	Record   kconsumer.Record // the first of its batch, if the handler did not identify the record; the original, if it is a retry
	Group    string           // Config.Consumer.GroupID
	Attempts int              // those that count towards Config.MaxAttempts
	Err      error            // from the last attempt

	isFatal bool // it ends Run
}

// Error names the record's partition and offset, but not its content.
func (f *Failure) Error() string {
	text := fmt.Sprintf("handling %v at offset %d: %v", f.Record.TopicPartition(), f.Record.Offset, f.Err)
	if f.isFatal {
		text += " (the error is Permanent and Config.DeadLetters is not set, so the listener stopped with the record uncommitted)"
	}
	return text
}

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }

// Sink takes dead letters: records that have failed permanently. Package kafkasink has one that writes to a topic.
type Sink interface {
	// Put returns nil once the record is durably stored. Until it does, it is called again with backoff, and the record
	// is not finished. It is called from many goroutines.
	Put(ctx context.Context, f Failure) error
}

// SinkFunc adapts a function to a [Sink].
type SinkFunc func(context.Context, Failure) error

// Put calls put.
func (put SinkFunc) Put(ctx context.Context, f Failure) error { return put(ctx, f) }
