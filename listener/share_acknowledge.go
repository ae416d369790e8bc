package listener

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// ErrLastDelivery is the error of a dead letter whose record reached a share group's delivery limit, as after crashes or
// lost locks. The handler is not called with that delivery, because the broker would discard the record after one more crash.
var ErrLastDelivery = errors.New("the record has reached the share group's delivery limit")

func (p *retryPolicy) isLastDelivery(r *kconsumer.Record) bool {
	return int64(r.DeliveryCount) >= p.deliveryLimit.Load()
}

// applyDeliveryCount counts each earlier delivery of t as maxAttempts attempts, and sends a last delivery to the dead letters.
func (p *retryPolicy) applyDeliveryCount(t *task) {
	if t.record.DeliveryCount <= 1 {
		return
	}
	state := t.ensureRetryState()
	state.attempts = int(t.record.DeliveryCount-1) * p.maxAttempts
	state.failedCalls = state.attempts
	if p.isLastDelivery(&t.record) {
		state.startWrite(&sinkWrite{cause: ErrLastDelivery})
	}
}

// acknowledgeLocked does nothing unless the listener is on a share group. The consumer reports a failed acknowledgement, so an
// error here only means that it is closed, or that the record's lock is lost.
func (l *Listener) acknowledgeLocked(t *task, ackType kconsumer.AcknowledgeType) {
	if l.share != nil {
		_ = l.share.consumer.Acknowledge(t.record, ackType)
	}
}

// renewLocks extends the locks of all queued records past the MaxPollInterval for which the consumer renews them.
func (l *Listener) renewLocks(context.Context) {
	l.lock()
	defer l.mu.Unlock()
	for _, p := range l.partitions {
		for t := range p.allQueuedTasks {
			l.acknowledgeLocked(t, kconsumer.AcknowledgeRenew)
		}
	}
}

// maintainShare drops the records whose locks are lost, and keeps a partition for as long as it is assigned or has records.
func (l *Listener) maintainShare(context.Context) {
	s := l.share
	lostLockCount := s.consumer.Stats().Share.LocksLost
	assigned := map[kconsumer.TopicPartition]bool{}
	for _, tp := range s.consumer.Assignment() {
		assigned[tp] = true
	}
	l.lock()
	defer l.mu.Unlock()
	l.scheduler.preemptClaims()
	for tp := range assigned {
		l.ensureSharePartitionLocked(tp)
	}
	for tp, p := range l.partitions {
		if lostLockCount != s.lostLockCount {
			l.dropLostRecordsLocked(p)
		}
		if !assigned[tp] && p.usage.queuedSize().records == 0 && p.queues.isIdle() {
			l.removePartitionLocked(p, kconsumer.ErrRevoked)
		}
	}
	s.lostLockCount = lostLockCount
	l.wakeWorkerLocked()
}

// dropLostRecordsLocked cancels the records of p that the broker delivers again.
func (l *Listener) dropLostRecordsLocked(p *partition) {
	for _, t := range slices.Collect(p.allQueuedTasks) {
		if _, isHeld := l.share.consumer.LockDeadline(t.record); !isHeld && !t.done.Load() {
			p.tracker.finish(t)
			l.acknowledgeLocked(t, kconsumer.AcknowledgeRelease)
			l.cancelTaskLocked(t, kconsumer.ErrLockLost)
		}
	}
}

// deadLetterLastDeliveries writes the unfinished records that are in their last delivery to the dead letters. It precedes
// Close, whose release of such a record would discard it.
func (l *Listener) deadLetterLastDeliveries(ctx context.Context) error {
	s := l.share
	<-s.pollEnded
	var queued []kconsumer.Record
	l.withLock(func() {
		for _, p := range l.partitions {
			for t := range p.allQueuedTasks {
				if !t.done.Load() {
					queued = append(queued, t.record)
				}
			}
		}
	})
	var errs []error
	for records := kconsumer.NewRecords(queued...); ; {
		for r := range records.All() {
			if l.retryPolicy.isLastDelivery(&r) {
				errs = append(errs, l.deadLetterLastDelivery(ctx, r))
			}
		}
		var err error
		records, err = s.consumer.PollBuffered(ctx)
		if err != nil && !kconsumer.IsFatal(err) && ctx.Err() == nil { // Close reports a fatal error or a timeout
			l.reportError(err) // records may still be buffered
		} else if records.Len() == 0 {
			return errors.Join(errs...)
		}
	}
}

func (l *Listener) deadLetterLastDelivery(ctx context.Context, r kconsumer.Record) error {
	t := &task{record: r}
	l.retryPolicy.applyDeliveryCount(t)
	if err := callWithRecover(func() error { return l.writeToSink(ctx, t) }); err != nil {
		cause := fmt.Errorf("DeadLetters.Put failed in the record's last delivery, so the broker discards it: %w", err)
		return newRecordError(r.TopicPartition(), r.Offset, cause)
	}
	l.withLock(func() {
		l.totals.DeadLetters++
		l.acknowledgeLocked(t, kconsumer.AcknowledgeAccept)
	})
	return nil
}
