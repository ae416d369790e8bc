package listener

import "time"

const (
	// minRefetchInterval is the least time before records that did not fit in a delayQueue are fetched again, so that a
	// fetch finds many of them due.
	minRefetchInterval = time.Second

	// maxPrefetchedWait is the longest pause for which a retry partition keeps the records that the consumer has
	// prefetched. They count against MaxBufferedBytes, and so reduce the prefetching of the source topics.
	maxPrefetchedWait = 30 * time.Second
)

// delayQueue holds a retry topic partition's polled records from the first that is not due. While it is active, the
// partition is not fetched, so the other waiting records stay in Kafka. Its records are not queued in the sense of
// Config.MaxQueuedBytes: all delay queues together have a limit of their own, which is half of that.
type delayQueue struct {
	tasks     taskList
	refetchAt time.Duration // when the records that were dropped from the end are due
	timer     deadlineTimer
}

func (q *delayQueue) isActive() bool { return q.timer.isRunning() }

// delayTasksLocked adds polled tasks to p's delay queue, and queues those that are due.
func (l *Listener) delayTasksLocked(p *partition, tasks taskList) {
	q := &p.delayed
	now := l.clock.now()
	for tasks.first != nil {
		t := tasks.pop()
		isWaiting := q.tasks.first != nil || t.dueAt() > now
		discardsPrefetched := tasks.first == nil && t.dueAt()-now > maxPrefetchedWait && l.hasUnpolledRecords(p) // the seek does that
		if discardsPrefetched || isWaiting && l.delayedBytes+int(t.size) > l.config.MaxQueuedBytes/2 {
			q.refetchAt = max(t.dueAt(), now+minRefetchInterval)
			position := t.record.Next()
			position.Offset = t.record.Offset
			l.releaseDueTasksLocked(p) // it pauses p, so that no fetch follows the seek
			l.refetchFromLocked(p, position)
			return
		}
		if isWaiting {
			q.tasks.push(t)
			l.delayedBytes += int(t.size)
		} else {
			l.queueDueTaskLocked(p, t)
		}
	}
	l.releaseDueTasksLocked(p)
}

func (l *Listener) hasUnpolledRecords(p *partition) bool {
	lag, _ := l.consumer.CurrentLag(p.TopicPartition)
	return lag > 0
}

// releaseDueTasksLocked queues the due tasks at the front of p's delay queue, and sets the timer for the next.
func (l *Listener) releaseDueTasksLocked(p *partition) {
	q := &p.delayed
	now := l.clock.now()
	for q.tasks.first != nil && q.tasks.first.dueAt() <= now {
		l.queueDueTaskLocked(p, l.popDelayedLocked(p))
	}
	deadline := q.refetchAt
	if q.tasks.first != nil {
		deadline = q.tasks.first.dueAt()
	}
	if deadline > now {
		q.timer.reset(l.clock, deadline, func() { l.releaseDueTasksLocked(p) })
	} else {
		q.timer.stop()
	}
	l.schedulePendingLocked(p)
	l.updateFetchLocked(p)
}

func (l *Listener) queueDueTaskLocked(p *partition, t *task) {
	p.pending.push(t)
	l.backpressure.add(&p.usage, queueSize{records: 1, bytes: int(t.size)})
}

func (l *Listener) popDelayedLocked(p *partition) *task {
	t := p.delayed.tasks.pop()
	l.delayedBytes -= int(t.size)
	return t
}

func (l *Listener) discardDelayedLocked(p *partition) {
	for p.delayed.tasks.first != nil {
		l.popDelayedLocked(p)
	}
	p.delayed.refetchAt = 0
	p.delayed.timer.stop()
}
