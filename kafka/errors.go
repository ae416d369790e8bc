package kafka

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

// Sentinel errors, for use with [errors.Is]. Any other broker error code is a [*kerr.Error] in the error chain.
var (
	// ErrClosed means that the consumer is closed. It is fatal.
	ErrClosed = Fatal(errors.New("the consumer is closed"))
	// ErrConcurrentPoll means that another Poll is running.
	ErrConcurrentPoll = errors.New("another Poll is running: only one loop may poll")
	// ErrNotSubscribed means that the consumer has no subscription or assignment.
	ErrNotSubscribed = errors.New("nothing to read: call Subscribe, Assign or AssignTopics first")
	// ErrNoGroup means that the call requires Config.GroupID.
	ErrNoGroup = errors.New("no group: set Config.GroupID")
	// ErrMixedModes means that Subscribe, Assign and AssignTopics were mixed with no Unsubscribe between them.
	ErrMixedModes = errors.New("cannot mix Subscribe, Assign and AssignTopics: call Unsubscribe first")
	// ErrNotAssigned means that the partition is not in the consumer's assignment.
	ErrNotAssigned = errors.New("the partition is not assigned to this consumer")
	// ErrStale means that the partition was revoked or lost after the offset was read. Its next owner reprocesses the records.
	ErrStale = errors.New("stale offset: the partition was revoked or lost since it was read")
	// ErrRevoked is the cause of a Hold context's cancellation when its partition is being revoked. Commits still succeed.
	ErrRevoked = errors.New("the partition is being revoked")
	// ErrLost is the cause of a Hold or callback context's cancellation when another member may already own the partition.
	ErrLost = errors.New("the partitions were lost")
	// ErrNoOffset means that a partition has no committed offset under ResetNone. Seek to continue.
	ErrNoOffset = errors.New("no committed offset, and AutoOffsetReset is none")
	// ErrOffsetOutOfRange means that a position is not in the log. Poll returns it under ResetNone: seek to continue.
	ErrOffsetOutOfRange error = kerr.OffsetOutOfRange
	// ErrUnreachable means that the last attempt to reach each broker failed. The consumer keeps retrying.
	ErrUnreachable = errors.New("no broker can be reached")
	// ErrAuthentication means that a certificate or SASL credential was rejected or could not be obtained. An explicit
	// rejection is fatal if no connection has ever succeeded.
	ErrAuthentication = errors.New("authentication failed")
	// ErrUnsupportedBroker means that a broker does not support a required API version, or that its port requires TLS and
	// Config.TLS is not set.
	ErrUnsupportedBroker = errors.New("unsupported broker version")
	// ErrTopicAuthorization means that an ACL denies access to a topic.
	ErrTopicAuthorization error = kerr.TopicAuthorizationFailed
	// ErrGroupAuthorization means that an ACL denies access to the group.
	ErrGroupAuthorization error = kerr.GroupAuthorizationFailed
	// ErrUnknownTopic means that a topic or partition does not exist.
	ErrUnknownTopic error = kerr.UnknownTopicOrPartition
	// ErrCorrupt means that a batch cannot be decoded. The [*BatchError] that wraps it has the batch's offsets.
	ErrCorrupt = batch.ErrCorrupt
	// ErrTooLarge means that a response or a decompressed batch exceeds Config.MaxResponseBytes.
	ErrTooLarge = batch.ErrTooLarge
)

type fatalError struct{ error }

func (e *fatalError) Unwrap() error { return e.error }

// Fatal wraps err so that [IsFatal] reports true for it.
func Fatal(err error) error { return &fatalError{err} }

// IsFatal reports whether err is unrecoverable, in which case the consumer must be closed.
func IsFatal(err error) bool {
	_, fatal := errors.AsType[*fatalError](err)
	return fatal
}

// PartitionError is an error for one partition. Other partitions are not affected.
type PartitionError struct {
	Topic     string
	Partition int32
	Offset    int64  // -1 if no offset is involved
	Broker    string // the broker's address; empty if none is involved
	Err       error
}

// Error returns the partition, offset, broker and cause.
func (e *PartitionError) Error() string {
	location := e.TopicPartition().String()
	if e.Offset >= 0 {
		location += fmt.Sprintf(" at offset %d", e.Offset)
	}
	if e.Broker != "" {
		location += " on broker " + e.Broker
	}
	return fmt.Sprintf("%s: %v", location, e.Err)
}

// Unwrap returns the cause.
func (e *PartitionError) Unwrap() error { return e.Err }

// TopicPartition returns the partition that failed.
func (e *PartitionError) TopicPartition() TopicPartition { return TopicPartition{e.Topic, e.Partition} }

// BatchError is an error for a batch that cannot be decoded. The partition does not advance until the application seeks
// to LastOffset+1, or the broker returns a valid batch.
type BatchError struct {
	FirstOffset, LastOffset int64
	Err                     error
}

// Error returns the batch's offsets and the cause.
func (e *BatchError) Error() string {
	return fmt.Sprintf("offsets %d to %d: %v", e.FirstOffset, e.LastOffset, e.Err)
}

// Unwrap returns the cause.
func (e *BatchError) Unwrap() error { return e.Err }

// CommitError lists the partitions for which a commit failed. The commit's other offsets were stored.
type CommitError struct {
	Failed []*PartitionError
}

// Error returns the errors of the first five partitions, and the number of others.
func (e *CommitError) Error() string {
	return "not committed: " + joinFailures(e.Failed, (*PartitionError).Error)
}

// joinFailures describes the first five failures, and counts the others.
func joinFailures[F any](failures []F, describe func(F) string) string {
	const maxListed = 5
	var parts []string
	for _, failure := range failures[:min(len(failures), maxListed)] {
		parts = append(parts, describe(failure))
	}
	if len(failures) > maxListed {
		parts = append(parts, fmt.Sprintf("and %d more", len(failures)-maxListed))
	}
	return strings.Join(parts, "; ")
}

// Unwrap returns each partition's error.
func (e *CommitError) Unwrap() []error {
	errs := make([]error, len(e.Failed))
	for i, failure := range e.Failed {
		errs[i] = failure
	}
	return errs
}
