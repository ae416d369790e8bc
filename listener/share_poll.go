package listener

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// maxShareIdleInterval is the longest time between two polls while the listener acquires nothing.
	maxShareIdleInterval = time.Second

	// deliveryLimitMaxAge is the interval at which the group's share.delivery.count.limit is read.
	deliveryLimitMaxAge = 5 * time.Minute
)

// shareSource is the state of a listener on a share group, which has the same scheduler, workers and retry policy as
// any other. Its records are acknowledged one by one, so a partition's offset tracker only lists the unfinished ones.
type shareSource struct {
	consumer   *kconsumer.ShareConsumer
	canAcquire chan struct{} // receives a value when canAcquireLocked may have become true
	pollEnded  chan struct{} // closed when runSharePollLoop has returned

	lostLockCount int64 // ShareStats.LocksLost, as of the last maintainShare
}

// runSharePollLoop acquires records whenever a worker is free, until the listener stops. Each acquisition uses up a
// delivery, and keeps the record from the other members, so nothing is prefetched.
func (l *Listener) runSharePollLoop(ctx context.Context) {
	s := l.share
	defer close(s.pollEnded)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.backgroundGroup.Go(func() {
		<-l.stopped
		cancel()
	})
	if l.config.DeliveryLimit == 0 {
		l.waitForDeliveryLimit(ctx)
		l.runPeriodically(ctx, deliveryLimitMaxAge, func(ctx context.Context) {
			if err := l.updateDeliveryLimit(ctx); err != nil && ctx.Err() == nil {
				l.reportError(err)
			}
		})
	}
	var factory taskFactory
	for ctx.Err() == nil {
		poll := s.consumer.Poll
		if !l.waitUntilCanAcquire(ctx) {
			poll = s.consumer.PollBuffered // it keeps the member in its group
		}
		records, err := poll(ctx)
		if kconsumer.IsFatal(err) {
			l.withLock(func() { l.stopLocked(err) })
			return
		}
		if err != nil && ctx.Err() == nil {
			l.reportError(err)
		}
		for tp, partitionRecords := range records.Partitions() {
			tasks, size := factory.newTasks(partitionRecords, l.clock.now())
			for t := range tasks.all {
				l.retryPolicy.applyDeliveryCount(t)
			}
			l.withLock(func() { l.enqueueAcquiredLocked(tp, tasks, size) })
		}
		l.releaseRecords(records)
		l.withLock(func() { l.freeTasks = factory.takeFreeTasks(l.freeTasks, l.optimizations.maxFreeListLength) })
	}
}

// waitForDeliveryLimit retries updateDeliveryLimit until it succeeds or ctx ends. Any error but a timeout ends Run.
func (l *Listener) waitForDeliveryLimit(ctx context.Context) {
	for failureCount := 1; ctx.Err() == nil; failureCount++ {
		err := l.updateDeliveryLimit(ctx)
		if err == nil {
			return
		}
		// A broker without share groups has no such config either, and this error names the cause.
		if _, lagErr := l.share.consumer.Lag(ctx); errors.Is(lagErr, kconsumer.ErrUnsupportedBroker) {
			err = lagErr
		}
		switch {
		case ctx.Err() != nil:
		case !errors.Is(err, context.DeadlineExceeded):
			l.withLock(func() { l.stopLocked(err) })
			<-ctx.Done()
		default:
			l.reportError(err)
			waitForSignal(ctx.Done(), l.retryPolicy.computeBackoff(failureCount))
		}
	}
}

func (l *Listener) updateDeliveryLimit(ctx context.Context) error {
	limit, err := l.share.consumer.DeliveryLimit(ctx)
	if err != nil {
		return fmt.Errorf("reading share.delivery.count.limit, because Config.DeliveryLimit is not set: %w", err)
	}
	l.retryPolicy.deliveryLimit.Store(int64(max(limit, minDeliveryLimit)))
	return nil
}

// waitUntilCanAcquire returns false if a poll is due first, or ctx ends.
func (l *Listener) waitUntilCanAcquire(ctx context.Context) (canAcquire bool) {
	timeout := time.After(min(maxShareIdleInterval, l.config.Consumer.MaxPollInterval/3))
	for {
		l.withLock(func() { canAcquire = l.canAcquireLocked() })
		if canAcquire {
			return true
		}
		select {
		case <-l.share.canAcquire:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func (l *Listener) canAcquireLocked() bool {
	return !l.isStopping && !l.paused.containsByDefault && !l.scheduler.hasRunnableTasks() &&
		l.workers.runningJobCount() < l.config.Workers && l.backpressure.totalSize().bytes < l.config.MaxQueuedBytes
}

// wakeSharePollLocked ends the wait of waitUntilCanAcquire if its condition holds.
func (l *Listener) wakeSharePollLocked() {
	if l.share != nil && l.canAcquireLocked() {
		sendSignal(l.share.canAcquire)
	}
}

func (l *Listener) enqueueAcquiredLocked(tp kconsumer.TopicPartition, tasks taskList, size queueSize) {
	p := l.ensureSharePartitionLocked(tp)
	p.position.Offset = 0 // a share partition has no position, so no offset is known to be finished
	p.pending.pushAll(tasks)
	l.backpressure.add(&p.usage, size)
	l.schedulePendingLocked(p)
	l.wakeWorkerLocked()
}

func (l *Listener) ensureSharePartitionLocked(tp kconsumer.TopicPartition) *partition {
	if p := l.partitions[tp]; p != nil {
		return p
	}
	return l.newPartitionLocked(tp, func() {})
}
