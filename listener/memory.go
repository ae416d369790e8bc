package listener

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// blockedTimeout is how long a running partition may stay at one offset before its queue can be evicted. Evicting the records of
// a handler that is only slow would fetch them twice.
const blockedTimeout = 10 * time.Second

// reportMemoryLocked makes the queues count against the consumer's MaxBufferedBytes.
func (l *Listener) reportMemoryLocked() {
	l.consumer.SetRetainedBytes(l.backpressure.totalSize().bytes + l.delayedBytes)
}

// applyTotalLimitLocked pauses all fetching if the queues are too large, unless evicting blocked records frees enough.
func (l *Listener) applyTotalLimitLocked() {
	if l.backpressure.applyTotalLimit() {
		l.evictBlockedLocked()
		l.backpressure.liftTotalLimit()
		l.updateAllFetchesLocked()
	}
}

// evictBlockedLocked cuts each blocked partition's queue down to its share of MaxQueuedBytes, so that it does not stop the
// others. The evicted records are fetched again when the partition has room.
func (l *Listener) evictBlockedLocked() {
	share := l.backpressure.computeShare()
	now := l.clock.now()
	for _, p := range l.partitions {
		if p.usage.queuedSize().bytes > share+share/4 && !p.isDraining && l.isBlockedLocked(p, now) {
			l.evictLocked(p, share)
		}
	}
}

// isBlockedLocked reports whether p's queue is unlikely to shrink soon.
func (l *Listener) isBlockedLocked(p *partition, now time.Duration) bool {
	oldest := p.tracker.findOldestTask()
	if oldest == nil {
		return false
	}
	_, isRetrying := p.tracker.findRetry(oldest.record.Offset)
	isStuck := oldest.mayBeClaimed() && now-max(p.advancedAt, oldest.polledAt) >= blockedTimeout
	return isRetrying || isStuck || oldest.queue.isBackingOff() || l.paused.contains(p.TopicPartition)
}

// evictLocked keeps p's first keptBytes of records, at least one, and all that workers have claimed.
func (l *Listener) evictLocked(p *partition, keptBytes int) {
	if p.tracker.taskCount+p.pending.length != p.usage.queuedSize().records {
		return // it has records that are skipped, or that the log no longer has
	}
	var lastKept, last *task
	byteCount := 0
	for t := range p.allQueuedTasks {
		if lastKept == nil || byteCount < keptBytes || t.mayBeClaimed() {
			lastKept = t
		}
		byteCount += int(t.size)
		last = t
	}
	if lastKept != last {
		position := lastKept.record.Next()
		for t := range p.allQueuedTasks {
			if t.record.Offset >= position.Offset {
				l.backpressure.remove(&p.usage, t)
				l.totals.Evicted++
			}
		}
		p.pending.cutFrom(position.Offset)
		p.tracker.evictFrom(position.Offset)
		l.scheduler.removeTasksFrom(p.queues, position.Offset)
		l.discardDelayedLocked(p)
		l.refetchFromLocked(p, position)
	}
	l.backpressure.applyPartitionLimit(&p.usage)
	l.updatePartitionLocked(p)
}

// refetchFromLocked moves the consumer back to position, after the records from there on were dropped unfinished.
func (l *Listener) refetchFromLocked(p *partition, position kconsumer.Offset) {
	p.position = position
	seek := func() error { return l.consumer.SeekTo(position) }
	_ = seek() // it fails only if p is no longer assigned
	l.recordSeekLocked(p, seek)
}
