package kafka

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
)

// Sentinel errors of a share consumer, for use with [errors.Is].
var (
	// ErrNotAcquired means that a record awaits no acknowledgement: Poll has not returned it, or it has one already.
	ErrNotAcquired = errors.New("the record was not delivered, or is acknowledged already")
	// ErrLockLost means that a record's acquisition lock expired, or ended with its connection or its partition's leader. The
	// record is redelivered, unless it has reached the group's delivery limit.
	ErrLockLost = errors.New("the acquisition lock was lost")
)

// AcknowledgeType is what a member of a share group reports about a record. Its values are the protocol's.
type AcknowledgeType int8

// The acknowledge types.
const (
	// AcknowledgeAccept means that the record was processed.
	AcknowledgeAccept AcknowledgeType = iota + 1
	// AcknowledgeRelease makes the record available for redelivery at once, unless it has reached the group's delivery limit.
	AcknowledgeRelease
	// AcknowledgeReject means that the record cannot be processed, and must not be redelivered.
	AcknowledgeReject
	// AcknowledgeRenew restarts the record's acquisition lock. The record still needs one of the other types.
	AcknowledgeRenew
)

// String returns "accept", "release", "reject" or "renew".
func (t AcknowledgeType) String() string {
	if t < AcknowledgeAccept || t > AcknowledgeRenew {
		return "AcknowledgeType(" + strconv.Itoa(int(t)) + ")"
	}
	return [...]string{"accept", "release", "reject", "renew"}[t-1]
}

// AcknowledgeResult is the final result of acknowledging consecutive records with one type.
type AcknowledgeResult struct {
	Topic                   string
	Partition               int32
	FirstOffset, LastOffset int64 // inclusive
	Type                    AcknowledgeType
	Err                     error // nil if the broker confirmed it
}

// AcknowledgeError lists the acknowledgements that the broker did not confirm. Their records may be redelivered.
type AcknowledgeError struct {
	Failed []AcknowledgeResult
}

// Error returns the first five failures, and the number of others.
func (e *AcknowledgeError) Error() string {
	return "not acknowledged: " + joinFailures(e.Failed, func(r AcknowledgeResult) string {
		return fmt.Sprintf("%v of %v at offsets %d to %d: %v", r.Type, TopicPartition{r.Topic, r.Partition}, r.FirstOffset, r.LastOffset, r.Err)
	})
}

// Unwrap returns each failure's cause.
func (e *AcknowledgeError) Unwrap() []error {
	errs := make([]error, len(e.Failed))
	for i, failure := range e.Failed {
		errs[i] = failure.Err
	}
	return errs
}

// AcknowledgeInfo describes the acknowledgements that one request completed, or that failed with no request.
type AcknowledgeInfo struct {
	Broker   string // host:port; empty if no request was sent
	Results  []AcknowledgeResult
	Start    time.Time
	Duration time.Duration // includes the long poll of a ShareFetch that carried them
}

// DeliveredRanges yields the offset ranges of rs, for the fetcher to acknowledge. It may be called after Release.
func DeliveredRanges(rs Records) iter.Seq[recordspan.Range] {
	return func(yield func(recordspan.Range) bool) {
		for i := range rs.spans {
			span := &rs.spans[i]
			delivered := recordspan.Range{
				Topic: span.Topic, Partition: span.Partition, Ownership: span.Ownership, First: span.FirstOffset, Last: span.Next - 1,
			}
			if rs.materialized == nil {
				if !yield(delivered) {
					return
				}
				continue
			}
			for _, r := range (*rs.materialized)[span.Start:span.End] {
				delivered.Ownership, delivered.First, delivered.Last = uint64(r.Ownership), r.Offset, r.Offset
				if !yield(delivered) {
					return
				}
			}
		}
	}
}
