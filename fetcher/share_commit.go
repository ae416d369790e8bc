package fetcher

import (
	"slices"
	"sync/atomic"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// ShareCommit waits for the acknowledgements that were made before it.
type ShareCommit struct {
	sequence uint64
	failures []kafka.AcknowledgeResult
	isDone   atomic.Bool
}

// IsDone reports whether each of those acknowledgements has its result. It needs no lock.
func (c *ShareCommit) IsDone() bool { return c.isDone.Load() }

// Failures returns the acknowledgements that failed. It may be called only once IsDone is true.
func (c *ShareCommit) Failures() []kafka.AcknowledgeResult { return c.failures }

// commitQueue routes each failed acknowledgement to the commits that wait for it, or else keeps it for the next commit or
// Poll. An acknowledgement has the sequence number of the first commit after it.
type commitQueue struct {
	lastSequence uint64
	pending      []*ShareCommit // by ascending sequence
	unreported   []kafka.AcknowledgeResult
}

func (q *commitQueue) getNextSequence() uint64 { return q.lastSequence + 1 }

// add starts a commit, which takes the unreported failures.
func (q *commitQueue) add() *ShareCommit {
	q.lastSequence++
	commit := &ShareCommit{sequence: q.lastSequence, failures: q.takeUnreported()}
	q.pending = append(q.pending, commit)
	return commit
}

func (q *commitQueue) addFailure(failure kafka.AcknowledgeResult, sequence uint64) {
	if sequence > q.lastSequence {
		q.unreported = append(q.unreported, failure)
		return
	}
	for _, commit := range q.pending {
		if commit.sequence >= sequence {
			commit.failures = append(commit.failures, failure)
		}
	}
}

func (q *commitQueue) takeUnreported() []kafka.AcknowledgeResult {
	failures := q.unreported
	q.unreported = nil
	return failures
}

// completeBelow completes the commits before sequence, and reports whether there were any.
func (q *commitQueue) completeBelow(sequence uint64) bool {
	count := 0
	for ; count < len(q.pending) && q.pending[count].sequence < sequence; count++ {
		q.pending[count].isDone.Store(true)
	}
	q.pending = slices.Delete(q.pending, 0, count)
	return count > 0
}
