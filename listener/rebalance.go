package listener

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// maxCancelTimeout is how long the listener waits for a handler to return after cancelling its context.
const maxCancelTimeout = time.Second

// handleAssigned is the consumer's OnAssigned.
func (l *Listener) handleAssigned(ctx context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	l.withLock(func() {
		for _, tp := range partitions {
			if l.partitions[tp] == nil { // it exists if this callback is being retried
				l.addPartitionLocked(tp)
			}
		}
	})
	sendSignal(l.sinkCheckDue)
	if err := l.restoreOffsets(ctx, partitions); err != nil {
		return err
	}
	l.withLock(func() {
		for _, tp := range partitions {
			l.reportedAssigned[tp] = true
		}
	})
	if err := l.invokeCallback(ctx, l.config.Consumer.OnAssigned, partitions); err != nil {
		return err
	}
	return l.saveStartOffsets(ctx, partitions)
}

// handleRevoked is the consumer's OnRevoked. It marks the partitions' final offsets, which the consumer then commits.
// Unless the rebalance is eager, the holds have delayed this call until the handlers returned.
func (l *Listener) handleRevoked(ctx context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	var draining []*partition
	l.forEachAssigned(partitions, func(p *partition) {
		l.revokePartitionLocked(p)
		draining = append(draining, p)
	})
	for _, p := range draining {
		select {
		case <-p.drained:
		case <-ctx.Done():
		}
	}
	var err error
	cause := kconsumer.ErrRevoked
	if errors.Is(context.Cause(ctx), kconsumer.ErrLost) {
		cause = kconsumer.ErrLost
	} else {
		l.forEachAssigned(partitions, l.markOffsetLocked)
		err = l.saveFinalOffsets(ctx)
	}
	l.forEachAssigned(partitions, func(p *partition) { l.removePartitionLocked(p, cause) })
	return errors.Join(err, l.invokeUnassignCallback(ctx, l.config.Consumer.OnRevoked, partitions))
}

// handleLost is the consumer's OnLost.
func (l *Listener) handleLost(ctx context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	l.forEachAssigned(partitions, func(p *partition) { l.removePartitionLocked(p, kconsumer.ErrLost) })
	return l.invokeUnassignCallback(ctx, l.config.Consumer.OnLost, partitions)
}

func (l *Listener) addPartitionLocked(tp kconsumer.TopicPartition) {
	holdCtx, releaseHold, err := l.consumer.Hold(tp)
	if err != nil {
		return // the partition is already lost
	}
	p := l.newPartitionLocked(tp, releaseHold)
	context.AfterFunc(holdCtx, func() {
		l.lock()
		defer l.mu.Unlock()
		if cause := context.Cause(holdCtx); errors.Is(cause, kconsumer.ErrRevoked) || errors.Is(cause, kconsumer.ErrClosed) {
			l.revokePartitionLocked(p)
		} else {
			l.removePartitionLocked(p, kconsumer.ErrLost)
		}
	})
}

// revokePartitionLocked drains p, and cancels its handlers after RevokeTimeout even if ShutdownTimeout is longer.
func (l *Listener) revokePartitionLocked(p *partition) {
	timer := time.AfterFunc(l.config.RevokeTimeout, func() { p.cancel(kconsumer.ErrRevoked) })
	context.AfterFunc(p.ctx, func() { timer.Stop() })
	l.drainPartitionLocked(p)
}

// drainPartitionLocked stops starting p's records, and releases its hold once its handlers have returned.
func (l *Listener) drainPartitionLocked(p *partition) {
	if p.isDraining {
		return
	}
	idle := make(chan struct{})
	p.isDraining = true
	p.signalIdle = sync.OnceFunc(func() { close(idle) })
	l.updatePartitionLocked(p)
	if p.queues.isIdle() {
		p.signalIdle()
	}
	l.backgroundGroup.Go(func() {
		defer close(p.drained)
		defer p.releaseHold()
		select {
		case <-idle:
			return
		case <-p.ctx.Done():
		}
		select {
		case <-idle:
		case <-time.After(l.cancelTimeout):
			l.logger.Warn("a handler has not returned since it was cancelled; its record will run again", "partition", p.TopicPartition)
		}
	})
}

// removePartitionLocked cancels p's handlers with cause and discards its records, with no commit.
func (l *Listener) removePartitionLocked(p *partition, cause error) {
	if l.partitions[p.TopicPartition] != p {
		return
	}
	p.cancel(cause)
	l.cancelSaveLocked(p)
	l.drainPartitionLocked(p)
	l.discardTasksLocked(p)
	l.maybeResumeFetchLocked(p)
	delete(l.partitions, p.TopicPartition)
}

// forEachAssigned calls f, with l.mu held, for each of the partitions that is assigned.
func (l *Listener) forEachAssigned(partitions []kconsumer.TopicPartition, f func(*partition)) {
	l.lock()
	defer l.mu.Unlock()
	for _, tp := range partitions {
		if p := l.partitions[tp]; p != nil {
			f(p)
		}
	}
}

// invokeUnassignCallback omits the partitions that the application's OnAssigned was never called with, because they were
// unassigned during OffsetStore.Load.
func (l *Listener) invokeUnassignCallback(ctx context.Context, callback kconsumer.RebalanceFunc, partitions []kconsumer.TopicPartition) error {
	var reported []kconsumer.TopicPartition
	l.withLock(func() {
		for _, tp := range partitions {
			if l.reportedAssigned[tp] {
				reported = append(reported, tp)
				delete(l.reportedAssigned, tp)
			}
		}
	})
	if reported == nil {
		return nil
	}
	return l.invokeCallback(ctx, callback, reported)
}

func (l *Listener) invokeCallback(ctx context.Context, callback kconsumer.RebalanceFunc, partitions []kconsumer.TopicPartition) error {
	if callback == nil {
		return nil
	}
	return callback(ctx, l.callbackView, partitions)
}
