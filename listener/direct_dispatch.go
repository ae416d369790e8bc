package listener

import (
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// maxDirectCallDuration is about what it costs to schedule and track a task. A handler that is faster gains nothing
	// from running concurrently.
	maxDirectCallDuration = 400 * time.Nanosecond

	// maxDirectRecords is the size of the largest directDispatch, which takes well under maxMergedClaimDuration.
	maxDirectRecords = 512

	// A speedMeter's credit is within these bounds.
	minSpeedCredit, maxSpeedCredit = -2 * time.Millisecond, 10 * time.Millisecond
)

// speedMeter measures whether the recent handler calls took less than maxDirectCallDuration on average. It is a token
// bucket, whose zero value reports a slow handler.
type speedMeter struct{ credit time.Duration }

// addCalls counts the calls of one job. It caps duration at what a slow job can delay the poll loop, so that one preemption of
// the worker's thread does not make the handler slow.
func (m *speedMeter) addCalls(callCount int, duration time.Duration) {
	m.credit += time.Duration(callCount)*maxDirectCallDuration - min(duration, maxMergedClaimDuration)
	m.credit = min(max(m.credit, minSpeedCredit), maxSpeedCredit)
}

func (m *speedMeter) isFast() bool { return m.credit > 0 }

// directDispatch is one partition's records from one poll, which a worker handles in offset order, with no tasks. That
// satisfies every Order, since the partition has no other unfinished record.
//
// No other part of the listener knows this state. The poll loop waits for it to end, and Listener.lock first converts
// it to tasks. So an error, a slow call, a pause, a seek or a commit always finds ordinary tasks.
type directDispatch struct {
	partition *partition
	records   []kconsumer.Record
	factory   *taskFactory
	ended     chan struct{} // closed when the job is released, or by a conversion before there is one

	job         *job // nil until a worker has started the first record
	isConverted bool
	hasFailed   bool // the last call

	// startedCount is the number of records that the worker has started, or -1 once it may start no more. All but the
	// last of them are finished.
	startedCount atomic.Int64
}

// lock acquires l.mu, and converts any direct dispatch to tasks.
func (l *Listener) lock() {
	l.mu.Lock()
	l.convertDirectLocked()
}

// dispatchDirectly passes copies of one partition's records to a worker and waits for it. It queues those that need tasks.
func (l *Listener) dispatchDirectly(tp kconsumer.TopicPartition, records kconsumer.Records, factory *taskFactory) {
	remainingCount := records.Len()
	for r := range records.All() {
		factory.copies = append(factory.copies, r)
		factory.slab.detachRecord(&factory.copies[len(factory.copies)-1])
		remainingCount--
		if remainingCount == 0 || len(factory.copies) == maxDirectRecords {
			l.dispatchCopies(tp, factory)
		}
	}
}

// dispatchCopies dispatches factory.copies, and empties it.
func (l *Listener) dispatchCopies(tp kconsumer.TopicPartition, factory *taskFactory) {
	d := &directDispatch{records: factory.copies, factory: factory, ended: make(chan struct{})}
	if l.beginDirect(tp, d) {
		hasEnded := waitForSignal(d.ended, maxMergedClaimDuration)
		l.withLock(func() {
			if !hasEnded && d.job != nil { // its call may never return to be measured
				l.handlerSpeed.addCalls(0, maxMergedClaimDuration)
			}
		})
	} else {
		tasks, size := factory.newTasksOfSlice(d.records, l.clock.now())
		l.dispatchTasks(tp, tasks, size)
	}
	if d.isConverted {
		factory.copies = make([]kconsumer.Record, 0, len(d.records)) // the worker may be reading one of d.records
		l.applyLimits(d.partition)
		return
	}
	clear(d.records)
	factory.copies = d.records[:0]
}

// beginDirect offers d to the workers. It returns false if d's records need tasks.
func (l *Listener) beginDirect(tp kconsumer.TopicPartition, d *directDispatch) bool {
	l.lock()
	defer l.mu.Unlock()
	p, first := l.partitions[tp], &d.records[0]
	switch {
	case p == nil || !p.queues.isEnabled || !p.queues.isIdle() || p.usage.queuedSize().records > 0:
		return false
	case !l.handlerSpeed.isFast() || l.scheduler.canClaim() || l.workers.runningJobCount() == l.config.Workers:
		return false
	case l.isSeekConcurrentLocked(p) || first.Ownership != p.position.Ownership || first.Offset < p.position.Offset:
		return false
	case p.tracker.hasStateFrom(first.Offset):
		return false
	}
	d.partition = p
	l.direct = d
	l.workers.wakeWorker()
	return true
}

// claimDirectLocked gives the empty job j the direct dispatch that waits for a worker, if there is one.
func (l *Listener) claimDirectLocked(j *job) bool {
	d := l.direct
	if d == nil || d.job != nil {
		return false
	}
	d.job = j
	d.startedCount.Store(1)
	j.direct = d
	j.partitions = append(j.partitions, d.partition)
	j.acquireContext()
	l.workers.beginJob()
	return true
}

// handleDirectly calls the handler for each record of j.direct, until one fails or the dispatch is converted.
func (l *Listener) handleDirectly(j *job) error {
	d := j.direct
	for {
		err := l.handler.Handle(j.ctx, d.records[j.callCount])
		j.callCount++
		count := int64(j.callCount)
		if err != nil || j.callCount == len(d.records) || !d.startedCount.CompareAndSwap(count, count+1) {
			return err
		}
	}
}

// failDirect gives j the task of its last call, which has failed.
func (l *Listener) failDirect(j *job) {
	l.withLock(func() { j.direct.hasFailed = true })
}

// lockAfterJob is lock for a worker that has run j. It finishes the last record of j.direct, unless that has failed.
func (l *Listener) lockAfterJob(j *job) {
	d := j.direct
	if d == nil {
		l.lock()
		return
	}
	l.mu.Lock()
	if !d.isConverted {
		l.direct = nil
		l.finishDirectLocked(d.partition, d.records)
	} else if !d.hasFailed {
		j.tasks[0].done.Store(true)
	}
	l.convertDirectLocked()
}

// convertDirectLocked queues the unfinished records of l.direct as tasks, and makes its job claim the one that may be running.
func (l *Listener) convertDirectLocked() {
	d := l.direct
	if d == nil {
		return
	}
	p, now := d.partition, l.clock.now()
	l.direct = nil
	d.isConverted = true
	enqueue := func(records []kconsumer.Record) {
		if len(records) > 0 {
			tasks, size := d.factory.newTasksOfSlice(records, now)
			l.enqueueLocked(p, tasks, size)
		}
	}
	startedCount := int(d.startedCount.Swap(-1))
	if d.job != nil {
		finished := d.records[:startedCount-1]
		l.finishDirectLocked(p, finished)
		clear(finished)
		enqueue(d.records[startedCount-1 : startedCount])
		d.job.partitions = d.job.partitions[:0]
		d.job.claimedAt = now
		l.scheduler.claimNext(&d.job.claim) // nothing else is ready: see beginDirect
	} else {
		close(d.ended)
	}
	enqueue(d.records[startedCount:])
	clear(d.records[startedCount:])
	l.wakeWorkerLocked()
}

// finishDirectLocked records that p's next records are finished.
func (l *Listener) finishDirectLocked(p *partition, records []kconsumer.Record) {
	if len(records) == 0 {
		return
	}
	last := &records[len(records)-1]
	p.tracker.finishThrough(last.Offset, last.LeaderEpoch.Int32())
	p.position = last.Next()
	p.isMarkStale = true
	l.totals.Finished += int64(len(records))
}
