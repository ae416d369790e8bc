package listener

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// partition is one ownership of a partition. It connects the partition's state in the offset tracker, the scheduler and
// backpressure. A polled record is pending until the tracker has capacity for it, and then goes to the scheduler.
type partition struct {
	kconsumer.TopicPartition
	ctx          context.Context // for its handlers
	cancel       context.CancelCauseFunc
	releaseHold  func()
	freeContexts []cancelableContext // children of ctx that no job is using
	isRetryTopic bool

	delayed delayQueue // empty unless isRetryTopic
	pending taskList
	tracker offsetTracker
	queues  *partitionQueues
	usage   partitionUsage

	isDraining       bool          // it is being revoked, or the listener is stopping
	signalIdle       func()        // called when it is draining and no handler is running
	drained          chan struct{} // closed when its handlers have returned, or are no longer waited for
	fetchPaused      bool          // it is paused in the consumer
	manualWriteCount int           // running calls of Listener.DeadLetter

	position       kconsumer.Offset // after the last polled record; the offset is -1 until there is one
	lastSeek       *seekRequest
	topicID        [16]byte
	isTopicMissing bool             // the topic did not exist when the partition was loaded from Config.Store
	markedOffset   kconsumer.Offset // the last argument of MarkDone
	markedAt       time.Duration    // when maintainPartitions last marked it
	isMarkStale    bool             // markedOffset may be behind the tracker
	storedOffset   kconsumer.Offset // the value in Config.Store

	stallDetector  stallDetector
	lastUnfinished int64         // the first unfinished offset, as of the last maintainPartitions
	advancedAt     time.Duration // when lastUnfinished changed
	lastFailure    atomic.Pointer[storedFailure]
}

// newPartitionLocked adds a partition to the listener.
func (l *Listener) newPartitionLocked(tp kconsumer.TopicPartition, releaseHold func()) *partition {
	p := &partition{TopicPartition: tp, releaseHold: releaseHold, isRetryTopic: l.retryTopics.contains(tp.Topic), drained: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancelCause(l.handlerCtx)
	p.queues = l.scheduler.addPartition(p)
	p.position = p.newOffset(-1)
	p.markedOffset = p.newOffset(-1)
	p.storedOffset = p.newOffset(-1)
	l.partitions[tp] = p
	l.updatePartitionLocked(p)
	return p
}

// allQueuedTasks yields the tracked tasks and then the pending ones, which is in offset order.
func (p *partition) allQueuedTasks(yield func(*task) bool) {
	for t := range p.tracker.allTasks {
		if !yield(t) {
			return
		}
	}
	p.pending.all(yield)
}

func (p *partition) newOffset(offset int64) kconsumer.Offset {
	return kconsumer.Offset{Topic: p.Topic, Partition: p.Partition, Offset: offset}
}

// schedulePendingLocked moves pending tasks to the scheduler while the tracker has capacity.
func (l *Listener) schedulePendingLocked(p *partition) {
	for p.pending.first != nil && l.canTrackLocked(p, p.pending.first) {
		l.scheduleNextLocked(p)
	}
	p.tracker.compactInherited()
	if p.queues.isIdle() && (p.pending.first != nil || l.backpressure.isPartitionFull(&p.usage)) {
		l.scheduler.flush(p.queues) // its batch cannot grow
	}
}

func (l *Listener) canTrackLocked(p *partition, t *task) bool {
	commitsFinishedSet := l.config.Order != ByPartition && l.share == nil // ByPartition finishes in offset order
	return !commitsFinishedSet || p.tracker.hasCapacity(t, p.queues.measureKeys())
}

func (l *Listener) scheduleNextLocked(p *partition) {
	t := p.pending.pop()
	if isUnfinished := p.tracker.track(t); !isUnfinished || t.isSkipped {
		if !t.isSkipped {
			l.totals.Skipped++
		}
		p.tracker.finish(t)
		l.freeTaskLocked(p, t)
		return
	}
	if saved, found := p.tracker.findRetry(t.record.Offset); found {
		t.ensureRetryState().restore(saved, l.findWallOrigin())
	}
	l.scheduler.push(p.queues, t)
}

// freeTaskLocked releases a task that is finished or skipped.
func (l *Listener) freeTaskLocked(p *partition, t *task) {
	p.isMarkStale = true
	l.backpressure.remove(&p.usage, t)
	if len(l.freeTasks) < l.optimizations.maxFreeListLength {
		*t = task{}
		l.freeTasks = append(l.freeTasks, t)
	}
}

// updatePartitionLocked recomputes whether p is fetched, and whether its tasks may start.
func (l *Listener) updatePartitionLocked(p *partition) {
	l.updateFetchLocked(p)
	isBlocked := p.isDraining || l.isStopping || l.paused.contains(p.TopicPartition) || l.obsoleteRunning[p.TopicPartition] != nil ||
		p.manualWriteCount > 0
	l.scheduler.setEnabled(p.queues, !isBlocked)
	l.wakeWorkerLocked()
}

// updateFetchLocked pauses or resumes p in the consumer. Either call fails only if p is no longer assigned.
func (l *Listener) updateFetchLocked(p *partition) {
	shouldPause := l.backpressure.isThrottled(&p.usage) || p.delayed.isActive() || l.isStopping || l.paused.contains(p.TopicPartition)
	if l.share != nil || p.isDraining || shouldPause == p.fetchPaused {
		return
	}
	p.fetchPaused = shouldPause
	if shouldPause {
		_ = l.consumer.Pause(p.TopicPartition)
	} else {
		_ = l.consumer.Resume(p.TopicPartition)
	}
}

func (l *Listener) updateAllFetchesLocked() {
	for _, p := range l.partitions {
		l.updateFetchLocked(p)
	}
}

// maybeResumeFetchLocked lifts the backpressure limits that no longer apply after p's queue has shrunk.
func (l *Listener) maybeResumeFetchLocked(p *partition) {
	if l.backpressure.liftPartitionLimit(&p.usage) {
		l.updateFetchLocked(p)
	}
	l.liftTotalLimitLocked()
}

func (l *Listener) liftTotalLimitLocked() {
	if l.backpressure.liftTotalLimit() {
		l.updateAllFetchesLocked()
	}
}

// discardTasksLocked drops every queued record of p. Running handlers continue, and later records wait for them.
func (l *Listener) discardTasksLocked(p *partition) {
	l.scheduler.discardTasks(p.queues)
	l.backpressure.removeAll(&p.usage)
	l.discardDelayedLocked(p)
	p.pending = taskList{}
	p.tracker = offsetTracker{}
	p.lastFailure.Store(nil)
	if !p.queues.isIdle() {
		l.obsoleteRunning[p.TopicPartition] = p
	}
}

// handleIdleLocked is called when no handler of p is running any more.
func (l *Listener) handleIdleLocked(p *partition) {
	if p.isDraining {
		p.signalIdle()
	}
	if l.obsoleteRunning[p.TopicPartition] == p {
		delete(l.obsoleteRunning, p.TopicPartition)
		if current := l.partitions[p.TopicPartition]; current != nil {
			l.updatePartitionLocked(current)
		}
	}
}

// recordSeekLocked follows a seek of p in the consumer, which repeat repeats.
func (l *Listener) recordSeekLocked(p *partition, repeat func() error) {
	p.lastSeek = &seekRequest{pollIndex: l.pollIndex, repeat: repeat}
	p.markedOffset = p.newOffset(-1)
	p.isMarkStale = true
	l.markOffsetLocked(p)
}

// rewindLocked prepares p for records from an offset below its position. The queued records are still handled, in
// their order, since the log may no longer have them.
func (l *Listener) rewindLocked(p *partition, offset int64) {
	for p.delayed.tasks.first != nil { // the scheduler also waits until they are due
		l.queueDueTaskLocked(p, l.popDelayedLocked(p))
	}
	for p.pending.first != nil {
		l.scheduleNextLocked(p)
	}
	p.tracker.truncate(offset)
	p.position.Offset = min(p.position.Offset, offset)
	p.isMarkStale = true
}
