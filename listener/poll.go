package listener

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// fullPartitionTimeout is how long the poll loop waits for a full partition before pausing it. Handlers that are only
	// slightly slower than the fetcher then cause no changes to its fetch sessions.
	fullPartitionTimeout = 5 * time.Millisecond

	// pollAheadTimeout is how long the poll loop waits for the workers when it is ahead of them. Handlers that need
	// longer are too slow to gain from the CPU cache.
	pollAheadTimeout = time.Millisecond
)

// seekRequest is a seek of the consumer by the listener. The records of the concurrent poll may be from before it or after it.
type seekRequest struct {
	pollIndex uint64
	repeat    func() error
}

// runPollLoop polls until the consumer is closed. It never waits long for a handler, so MaxPollInterval is not exceeded.
func (l *Listener) runPollLoop(ctx context.Context) {
	factory := taskFactory{hashesKeys: l.config.Order == ByKey, seed: maphash.MakeSeed()}
	// A direct dispatch does nothing between two handler calls.
	allowsDirect := l.optimizations.dispatchesDirectly && l.scheduler.claimsSeveralCalls() && l.config.HandlerTimeout == 0
	for {
		records, err := l.consumer.Poll(ctx)
		if kconsumer.IsFatal(err) {
			l.withLock(func() { l.stopLocked(err) })
			return
		}
		if err != nil {
			l.reportError(err)
		}
		var isHandlerFast bool
		l.withLock(func() { isHandlerFast = l.handlerSpeed.isFast() })
		for tp, partitionRecords := range records.Partitions() {
			if allowsDirect && isHandlerFast && !l.mayHaveRetries(tp.Topic) {
				l.dispatchDirectly(tp, partitionRecords, &factory)
				continue
			}
			tasks, size := factory.newTasks(partitionRecords, l.clock.now())
			l.prepareRetryTasks(tp.Topic, tasks)
			l.dispatchTasks(tp, tasks, size)
		}
		l.releaseRecords(records)
		var capacityAvailable <-chan struct{}
		l.withLock(func() { capacityAvailable = l.backpressure.watchPollAhead(records.Len()) })
		if capacityAvailable != nil {
			waitForSignal(capacityAvailable, pollAheadTimeout)
		}
		l.withLock(func() {
			l.pollIndex++
			l.reportMemoryLocked()
			l.freeTasks = factory.takeFreeTasks(l.freeTasks, l.optimizations.maxFreeListLength)
		})
	}
}

// releaseRecords releases a poll whose records were copied, unless an interceptor or a trace may have retained one.
func (l *Listener) releaseRecords(records kconsumer.Records) {
	if len(l.config.Consumer.Interceptors) == 0 && l.config.Consumer.Trace.PollDone == nil {
		records.Release()
	}
}

// dispatchTasks queues one partition's polled tasks, and applies the backpressure limits.
func (l *Listener) dispatchTasks(tp kconsumer.TopicPartition, tasks taskList, size queueSize) {
	l.lock()
	p := l.partitions[tp]
	if p != nil {
		l.enqueueLocked(p, tasks, size)
		l.wakeWorkerLocked()
	}
	l.mu.Unlock()
	if p != nil {
		l.applyLimits(p)
	}
}

// applyLimits applies the backpressure limits after records of p were queued.
func (l *Listener) applyLimits(p *partition) {
	l.lock()
	defer l.mu.Unlock()
	if capacityAvailable := l.backpressure.watchPartition(&p.usage); capacityAvailable != nil {
		l.mu.Unlock()
		waitForSignal(capacityAvailable, fullPartitionTimeout)
		l.lock()
		l.backpressure.applyPartitionLimit(&p.usage)
		l.schedulePendingLocked(p)
		l.updatePartitionLocked(p)
	}
	l.applyTotalLimitLocked()
}

// waitForSignal returns false after a timeout.
func waitForSignal(signal <-chan struct{}, timeout time.Duration) bool {
	select {
	case <-signal:
		return true
	case <-time.After(timeout):
		return false
	}
}

// isSeekConcurrentLocked reports whether p's records of the current poll may be from before its last seek.
func (l *Listener) isSeekConcurrentLocked(p *partition) bool {
	return p.lastSeek != nil && p.lastSeek.pollIndex == l.pollIndex
}

func (l *Listener) enqueueLocked(p *partition, tasks taskList, size queueSize) {
	first := &tasks.first.record
	switch {
	case p.isDraining:
		return
	case l.isSeekConcurrentLocked(p):
		_ = p.lastSeek.repeat() // it fails only if p is no longer assigned
		l.recordSeekLocked(p, p.lastSeek.repeat)
		return
	case first.Ownership != p.position.Ownership:
		if l.restartIfRecreatedLocked(p) {
			return
		}
		l.startTrackingLocked(p, first.Offset)
	case first.Offset < p.position.Offset: // after a seek in a rebalance callback
		l.rewindLocked(p, first.Offset)
	}
	p.position = tasks.last.record.Next()
	if p.isRetryTopic {
		l.delayTasksLocked(p, tasks)
	} else {
		p.pending.pushAll(tasks)
		l.backpressure.add(&p.usage, size)
		l.schedulePendingLocked(p)
	}
	l.maybeResumeFetchLocked(p)
}

// startTrackingLocked creates p's offset tracker at its first record, with the finished set of its previous owner.
func (l *Listener) startTrackingLocked(p *partition, firstOffset int64) {
	l.rewindLocked(p, 0)
	start, _ := l.consumer.StartOf(p.TopicPartition) // it fails only if p is no longer assigned
	var inherited finishedSet
	if start.Commit != nil {
		inherited = parseFinishedSet(*start.Commit, start.TopicID)
	}
	p.tracker = newOffsetTracker(firstOffset, inherited)
	p.topicID = start.TopicID
	p.isMarkStale = false
}

// handleOffsetReset is the consumer's OnJump: the log no longer contained a partition's position.
func (l *Listener) handleOffsetReset(jump kconsumer.Jump) {
	tp := kconsumer.TopicPartition{Topic: jump.Topic, Partition: jump.Partition}
	l.forEachAssigned([]kconsumer.TopicPartition{tp}, func(p *partition) {
		p.lastSeek = nil // this runs inside Poll, so that poll's records are from after any seek
		switch {
		case errors.Is(jump.Cause, kconsumer.ErrTopicRecreated):
			l.rewindLocked(p, 0)
			p.position = p.newOffset(-1)
			p.markedOffset = p.newOffset(-1)
			p.topicID = [16]byte{}
		case jump.To < jump.From:
			l.rewindLocked(p, jump.To)
			p.markedOffset = p.newOffset(-1)
		default:
			p.tracker.dropInherited()
		}
		l.wakeWorkerLocked()
	})
	if l.config.Consumer.OnJump != nil {
		l.config.Consumer.OnJump(jump)
	}
}
