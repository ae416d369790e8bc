package listener

import (
	"context"
	"errors"
	"fmt"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var (
	// ErrNotQueued is the error for skipping a record that the listener has not polled yet.
	ErrNotQueued = errors.New("the record is not queued: the listener has not polled that offset")

	// ErrSkipped is the [context.Cause] of a call whose record was skipped, and the error of a dead letter from
	// [Listener.DeadLetter].
	ErrSkipped = errors.New("the application skipped the record")
)

// Skip finishes one queued record without handling it. No other record is repeated or dropped. For a record in a retry
// topic, partition and offset are those of the retry topic.
//
// If the record's call is running, its context is cancelled with [ErrSkipped], and the records that are ordered after it
// start once the call has returned. The other records of a cancelled batch are dispatched again, unless it returns nil.
//
// The skip is stored with the next commit. The error wraps [kconsumer.ErrNotAssigned], [ErrFinished] or [ErrNotQueued].
func (l *Listener) Skip(partition kconsumer.TopicPartition, offset int64) error {
	l.lock()
	p, t, err := l.findQueuedTaskLocked(partition, offset)
	if err == nil {
		err = l.skipTaskLocked(p, t)
	}
	l.mu.Unlock()
	if err == nil {
		l.logger.Warn("the application skipped a record", "partition", partition, "offset", offset)
	}
	return err
}

// DeadLetter writes one queued record to Config.DeadLetters, and then skips it as [Listener.Skip] does. The dead letter's
// error wraps [ErrSkipped] and any last failure. If the write fails, the record stays queued.
//
// The partition starts no record during the write, but a call that is already running may still succeed.
func (l *Listener) DeadLetter(ctx context.Context, partition kconsumer.TopicPartition, offset int64) error {
	if l.config.DeadLetters == nil {
		return errors.New("DeadLetter requires Config.DeadLetters")
	}
	p, failure, err := l.beginDeadLetter(partition, offset)
	if err != nil {
		return err
	}
	defer l.withLock(func() {
		p.manualWriteCount--
		l.updatePartitionLocked(p)
	})
	if last := p.lastFailure.Load(); last != nil && last.storedOffset == offset {
		failure.Err = fmt.Errorf("%w, whose last error was: %w", ErrSkipped, last.Err)
	}
	if err := l.config.DeadLetters.Put(ctx, failure); err != nil {
		return newRecordError(partition, offset, fmt.Errorf("DeadLetters.Put failed: %w", err))
	}
	l.withLock(func() { l.totals.DeadLetters++ })
	if err := l.Skip(partition, offset); err != nil && !errors.Is(err, ErrFinished) {
		return fmt.Errorf("the dead letter was written, but its record was not skipped: %w", err)
	}
	return nil
}

// beginDeadLetter suspends the partition, and returns the record's dead letter.
func (l *Listener) beginDeadLetter(tp kconsumer.TopicPartition, offset int64) (*partition, Failure, error) {
	l.lock()
	defer l.mu.Unlock()
	p, t, err := l.findQueuedTaskLocked(tp, offset)
	if err != nil {
		return nil, Failure{}, err
	}
	p.manualWriteCount++
	l.updatePartitionLocked(p)
	failure := Failure{Record: t.record, Group: l.config.Consumer.GroupID, Err: ErrSkipped}
	if p.isRetryTopic { // t.retry is then set before the task is queued, and its field original is constant
		failure.Record = *t.handlerRecord()
	}
	if saved, found := p.tracker.findRetry(offset); found {
		failure.Attempts = saved.attempts
	} else if !t.mayBeClaimed() && t.retry != nil {
		failure.Attempts = t.retry.attempts
	}
	return p, failure, nil
}

// findActivePartitionLocked returns a partition that is assigned and not being revoked.
func (l *Listener) findActivePartitionLocked(tp kconsumer.TopicPartition) (*partition, error) {
	p := l.partitions[tp]
	if p == nil || p.isDraining {
		return nil, newRecordError(tp, -1, kconsumer.ErrNotAssigned)
	}
	return p, nil
}

func (l *Listener) findQueuedTaskLocked(tp kconsumer.TopicPartition, offset int64) (*partition, *task, error) {
	p, err := l.findActivePartitionLocked(tp)
	if err != nil {
		return nil, nil, err
	}
	for _, tasks := range []func(func(*task) bool){p.allQueuedTasks, p.delayed.tasks.all} {
		for t := range tasks {
			if t.record.Offset == offset && !t.isSkipped && !t.done.Load() {
				return p, t, nil
			}
		}
	}
	if offset < 0 || offset >= p.position.Offset {
		return nil, nil, newRecordError(tp, offset, ErrNotQueued)
	}
	return nil, nil, newRecordError(tp, offset, ErrFinished)
}

func (l *Listener) skipTaskLocked(p *partition, t *task) error {
	if t.isNextInOrder() {
		p.tracker.finish(t)
	} else if !p.tracker.skipOutOfOrder(t) {
		return newRecordError(p.TopicPartition, t.record.Offset, errTooManySkips)
	}
	l.totals.ManualSkips++
	l.acknowledgeLocked(t, kconsumer.AcknowledgeAccept)
	l.cancelTaskLocked(t, ErrSkipped)
	if t.queue == nil && p.isRetryTopic {
		l.releaseDueTasksLocked(p)
	}
	p.isMarkStale = true
	l.markOffsetLocked(p)
	l.schedulePendingLocked(p)
	l.wakeWorkerLocked()
	return nil
}

// cancelTaskLocked cancels t's running call with cause, and starts no other.
func (l *Listener) cancelTaskLocked(t *task, cause error) {
	t.isSkipped = true
	if t.queue != nil {
		l.cancelJobLocked(t, cause)
		l.scheduler.expedite(t)
	}
}

// isNextInOrder reports whether the scheduler has the task, with no unfinished one before it in its ordered queue.
func (t *task) isNextInOrder() bool {
	if t.queue == nil {
		return false
	}
	first := t.queue.tasks.first
	for first != t && (first.isSkipped || first.done.Load()) {
		first = first.next
	}
	return first == t
}
