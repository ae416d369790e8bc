package subscription

import (
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const maxGeneralErrors = 32

// errorQueue holds the errors that wait for Poll. A persistent cause is reported again after each back-off, so repeats are
// merged, and the queue stays bounded if the application does not poll.
type errorQueue struct {
	fatal      error
	general    []error
	partitions []*Partition // each has a PositionError, unless that was resolved since
}

// ReportError gives err to the next Poll, or to every Poll if it is fatal.
func (s *State) ReportError(err error) {
	q := &s.errors
	if kafka.IsFatal(err) {
		if q.fatal == nil {
			q.fatal = err
		}
		s.markChanged()
		return
	}
	isRepeat := slices.ContainsFunc(q.general, func(other error) bool { return other.Error() == err.Error() })
	if !isRepeat && len(q.general) < maxGeneralErrors {
		q.general = append(q.general, err)
		s.MarkProgress()
	}
}

// FatalError returns the error that has stopped the consumer, or nil.
func (s *State) FatalError() error { return s.errors.fatal }

// TakeError removes and returns the next error for Poll, or returns nil.
func (s *State) TakeError() (err error) {
	q := &s.errors
	if len(q.general) > 0 {
		err = q.general[0]
		q.general = q.general[1:]
	}
	for err == nil && len(q.partitions) > 0 {
		p := q.partitions[0]
		q.partitions = q.partitions[1:]
		p.fetch.request.isQueued = false
		if p.assignment.state == Active && !p.IsSuspended() {
			err = p.PositionError()
		}
	}
	return err
}
