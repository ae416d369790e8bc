package listener

import (
	"container/heap"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// maxSequentialClaimSize is how many records a worker claims at once for a [Handler], to handle one by one without the lock.
const maxSequentialClaimSize = 256

// scheduler decides which tasks run next. It implements Config.Order, Config.Batch and Config.RateLimit, and delays
// the tasks that are to be retried.
//
// The caller creates a partition's state with addPartition, and adds tasks with push. A worker calls claimNext, runs
// the claim's tasks, sets the due time of any that failed, removes the finished ones with popFinished, and calls release. The caller serializes all calls
// except isPreempted.
type scheduler struct {
	order       Order
	isBatching  bool // every claim may span several ordered queues
	batchSize   int  // the task count at which a ready queue stops lingering
	claimSize   int  // the maximum task count of a claim
	linger      time.Duration
	clock       clock
	rateLimiter *rateLimiter // nil without Config.RateLimit

	runQueue        fifo[*readyQueue] // served round-robin
	sharedReady     *readyQueue       // nil unless batches span partitions
	backingOff      backoffHeap
	backoffTimer    deadlineTimer
	isRateLimited   bool
	freeQueues      []*orderedQueue
	maxFreeQueues   int
	preemptionEpoch atomic.Uint64
}

// partitionQueues is the scheduler's state for one partition.
type partitionQueues struct {
	owner     *partition // opaque to the scheduler
	byKeyHash queueTable // empty under Unordered
	ready     *readyQueue
	suspended []*orderedQueue
	seekEpoch int // incremented by discardTasks; ordered queues of an earlier epoch are obsolete
	isEnabled bool

	claimedCount, backoffCount int // of ordered queues
	multiTaskCount             int // ordered queues with more than one task
}

// countQueues returns how many of the partition's ordered queues are claimed, and how many are backing off.
func (p *partitionQueues) countQueues() (claimedCount, backoffCount int) {
	return p.claimedCount, p.backoffCount
}

// measureKeys returns the partition's key counts, which are meaningful under ByKey.
func (p *partitionQueues) measureKeys() keyUsage {
	return keyUsage{keyCount: p.byKeyHash.length, repeatedKeyCount: p.multiTaskCount}
}

// isIdle reports whether no worker has a claim on the partition.
func (p *partitionQueues) isIdle() bool { return p.claimedCount == 0 }

// queueState is the state of an orderedQueue. The legal transitions are:
//
//	new, claimed       -> backing off, if the first task is not due
//	new, claimed,
//	backing off        -> ready, or suspended if the partition is disabled
//	ready              -> claimed, suspended
//	suspended          -> ready
type queueState uint8

const (
	queueNew queueState = iota
	queueReady
	queueSuspended
	queueClaimed
	queueBackingOff
)

// orderedQueue holds tasks that must run in order: a partition's, a key's, or under Unordered a single task.
type orderedQueue struct {
	tasks        taskList
	partition    *partitionQueues
	seekEpoch    int
	keyHash      uint64
	state        queueState
	nextInBucket *orderedQueue // in a queueTable
}

func (q *orderedQueue) isBackingOff() bool { return q.state == queueBackingOff }

func (q *orderedQueue) isObsolete() bool { return q.seekEpoch != q.partition.seekEpoch }

// readyQueue holds the ready ordered queues that one claim may combine: a partition's, or those of all partitions.
type readyQueue struct {
	queues        fifo[*orderedQueue]
	taskCount     int
	isInRunQueue  bool
	lingerExpired bool
	lingerTimer   deadlineTimer
}

// owner returns the value that was passed to addPartition. The task must be claimed.
func (t *task) owner() *partition { return t.queue.partition.owner }

// isDiscarded reports whether discardTasks was called for the task's partition since the task was pushed.
func (t *task) isDiscarded() bool { return t.queue.isObsolete() }

// mayBeClaimed returns false only if no worker is using the task.
func (t *task) mayBeClaimed() bool { return t.wasClaimed && t.queue.state == queueClaimed }

// dueAt returns the earliest time at which the task may start.
func (t *task) dueAt() time.Duration {
	if t.retry == nil || t.isSkipped {
		return 0
	}
	return t.retry.dueAt
}

func compareSequence(a, b *task) int { return int(int32(a.sequence - b.sequence)) }

// claim is a worker's exclusive use of the first tasks of one or more ordered queues. It has no task if they were all skipped.
type claim struct {
	tasks      []*task
	partitions []*partition // the owners of the tasks; one may occur more than once

	// mergeLimit is the task count below which a claim for a [Handler] takes another ordered queue. The caller sets it.
	mergeLimit int

	queues          []*orderedQueue
	splitTask       *task // nil unless split has taken the other queues
	preemptionEpoch uint64
}

// reset empties the claim, and keeps its capacity.
func (c *claim) reset() {
	clear(c.tasks)
	clear(c.queues)
	c.splitTask = nil
	c.tasks = c.tasks[:0]
	c.queues = c.queues[:0]
	c.partitions = c.partitions[:0] // not cleared, since a removed partition references no records
}

// newScheduler returns a scheduler for a config whose defaults are applied.
func newScheduler(config *Config, isBatching bool, clock clock) *scheduler {
	s := &scheduler{order: config.Order, isBatching: isBatching, batchSize: config.Batch.Size, claimSize: config.Batch.Size, clock: clock}
	if config.Batch.Linger != kconsumer.NoWait {
		s.linger = config.Batch.Linger
	}
	if config.Batch.AcrossPartitions {
		s.sharedReady = new(readyQueue)
	}
	if config.RateLimit > 0 {
		s.rateLimiter = newRateLimiter(config.RateLimit, s.batchSize)
	}
	// A claim covers several handler calls only if nothing has to happen between them.
	if !isBatching && !config.CommitEach && s.rateLimiter == nil {
		s.claimSize = maxSequentialClaimSize
	}
	return s
}

// claimsSeveralCalls reports whether a claim may cover several calls of a [Handler].
func (s *scheduler) claimsSeveralCalls() bool { return !s.isBatching && s.claimSize > 1 }

// addPartition returns the state for a new partition, which is disabled.
func (s *scheduler) addPartition(owner *partition) *partitionQueues {
	p := &partitionQueues{owner: owner, ready: s.sharedReady}
	if p.ready == nil {
		p.ready = new(readyQueue)
	}
	return p
}

// setEnabled sets whether the partition's tasks may be claimed. Disabling a partition preempts the current claims.
func (s *scheduler) setEnabled(p *partitionQueues, isEnabled bool) {
	if p.isEnabled == isEnabled {
		return
	}
	p.isEnabled = isEnabled
	if isEnabled {
		for _, q := range p.suspended {
			s.makeReady(q)
		}
		p.suspended = nil
		return
	}
	s.preemptClaims()
	p.suspended = p.ready.queues.removeFunc(func(q *orderedQueue) bool { return q.partition == p })
	taskCount := 0
	for _, q := range p.suspended {
		q.state = queueSuspended
		taskCount += q.tasks.length
	}
	s.addReadyTasks(p.ready, -taskCount)
}

// discardTasks drops all tasks of the partition and disables it. Its current claims must still be released.
func (s *scheduler) discardTasks(p *partitionQueues) {
	s.setEnabled(p, false)
	p.seekEpoch++
	s.cancelBackoffs(p, func(*orderedQueue) bool { return true })
	p.byKeyHash = queueTable{}
	p.suspended = nil
	p.multiTaskCount = 0
}

// removeTasksFrom drops the partition's tasks from offset on, none of which may be claimed, and disables the partition.
func (s *scheduler) removeTasksFrom(p *partitionQueues, offset int64) {
	s.setEnabled(p, false)
	isRemoved := func(q *orderedQueue) bool { return q.tasks.first.record.Offset >= offset }
	s.cancelBackoffs(p, isRemoved)
	p.suspended = slices.DeleteFunc(p.suspended, isRemoved)
	p.multiTaskCount = 0
	for _, q := range slices.Collect(p.byKeyHash.all) {
		q.tasks.cutFrom(offset)
		if q.tasks.length > 1 {
			p.multiTaskCount++
		} else if q.tasks.length == 0 && q.state != queueClaimed {
			s.freeQueue(q)
		}
	}
}

// expedite ends the backoff of the queue whose first task is t, after t was skipped.
func (s *scheduler) expedite(t *task) {
	if q := t.queue; q.isBackingOff() && q.tasks.first == t {
		s.cancelBackoffs(q.partition, func(other *orderedQueue) bool { return other == q })
		s.makeReady(q)
	}
}

// push adds a task after those that the order puts before it.
func (s *scheduler) push(p *partitionQueues, t *task) {
	q := p.byKeyHash.find(t.keyHash)
	if q == nil {
		q = s.newQueue(p, t.keyHash)
	}
	t.queue = q
	q.tasks.push(t)
	if q.tasks.length == 2 {
		p.multiTaskCount++
	}
	switch q.state {
	case queueNew:
		s.schedule(q)
	case queueReady:
		s.addReadyTasks(p.ready, 1)
	default: // its tasks are counted when it becomes ready
	}
}

// flush ends the linger of the partition's ready tasks.
func (s *scheduler) flush(p *partitionQueues) { s.expireLinger(p.ready) }

// hasRunnableTasks reports whether a task may be waiting for nothing but a worker or the rate limit.
func (s *scheduler) hasRunnableTasks() bool { return !s.runQueue.isEmpty() }

// canClaim reports whether claimNext may succeed.
func (s *scheduler) canClaim() bool { return s.hasRunnableTasks() && !s.isRateLimited }

// claimNext fills the empty claim c, and returns false if no task may start now. Ready queues are served round-robin,
// and so are the ordered queues of each.
func (s *scheduler) claimNext(c *claim) bool {
	for s.canClaim() {
		ready := s.runQueue.pop()
		ready.isInRunQueue = false
		if s.isRunnable(ready) {
			s.fillClaim(c, ready)
			s.applyRateLimit(len(c.tasks))
			return true
		}
	}
	return false
}

// preemptClaims asks the workers to release their claims after the current handler call.
func (s *scheduler) preemptClaims() { s.preemptionEpoch.Add(1) }

// isPreempted reports whether preemptClaims was called since c was claimed. It is safe for concurrent use.
func (s *scheduler) isPreempted(c *claim) bool { return s.preemptionEpoch.Load() != c.preemptionEpoch }

// split moves to the empty claim rest all queues of the sequential claim c but that of its first unfinished task, which may
// be running. The caller must release rest.
func (s *scheduler) split(c, rest *claim) {
	s.preemptClaims() // a worker checks this after setting a done flag, so it starts no task after the one that is found here
	current := c.findCurrentTask()
	if current == nil {
		return
	}
	rest.partitions = append(rest.partitions, c.partitions...)
	rest.queues = slices.DeleteFunc(append(rest.queues, c.queues...), func(q *orderedQueue) bool { return q == current.queue })
	c.queues = append(c.queues[:0], current.queue)
	c.splitTask = current
}

// findCurrentTask returns the task that the worker of a preempted sequential claim is running or about to run, or nil.
func (c *claim) findCurrentTask() *task {
	if c.splitTask != nil { // the other tasks may have been reused
		return c.splitTask
	}
	for _, t := range c.tasks {
		if !t.done.Load() {
			return t
		}
	}
	return nil
}

// popFinished removes the finished and skipped tasks at the front of c's queues, and calls onFinished with each. It omits
// discarded tasks. No handler may be running for c.
func (s *scheduler) popFinished(c *claim, onFinished func(*partition, *task)) {
	for _, q := range c.queues {
		for !q.isObsolete() && q.tasks.first != nil && (q.tasks.first.done.Load() || q.tasks.first.isSkipped) {
			if q.tasks.length == 2 {
				q.partition.multiTaskCount--
			}
			onFinished(q.partition.owner, q.tasks.pop())
		}
	}
}

// release ends a claim. Each of its queues becomes ready when its first task is due.
func (s *scheduler) release(c *claim) {
	for _, q := range c.queues {
		q.partition.claimedCount--
		switch {
		case q.isObsolete():
		case q.tasks.first == nil:
			s.freeQueue(q)
		default:
			s.schedule(q)
		}
	}
}

// schedule makes q ready when its first task is due. It occupies no worker meanwhile.
func (s *scheduler) schedule(q *orderedQueue) {
	if s.isDue(q.tasks.first) {
		s.makeReady(q)
		return
	}
	q.state = queueBackingOff
	q.partition.backoffCount++
	heap.Push(&s.backingOff, backoffEntry{q.tasks.first.dueAt(), q.tasks.first.sequence, q, q.partition})
	s.resetBackoffTimer()
}

func (s *scheduler) isDue(t *task) bool { return t.retry == nil || t.dueAt() <= s.clock.now() }

// cancelBackoffs removes from the heap those of p's queues for which matches returns true.
func (s *scheduler) cancelBackoffs(p *partitionQueues, matches func(*orderedQueue) bool) {
	if p.backoffCount == 0 {
		return
	}
	previousCount := len(s.backingOff)
	s.backingOff = slices.DeleteFunc(s.backingOff, func(entry backoffEntry) bool { return entry.partition == p && matches(entry.queue) })
	p.backoffCount -= previousCount - len(s.backingOff)
	heap.Init(&s.backingOff)
	s.resetBackoffTimer()
}

func (s *scheduler) resetBackoffTimer() {
	if len(s.backingOff) == 0 {
		s.backoffTimer.stop()
		return
	}
	s.backoffTimer.reset(s.clock, s.backingOff[0].dueAt, func() {
		for now := s.clock.now(); len(s.backingOff) > 0 && s.backingOff[0].dueAt <= now; {
			q := s.backingOff[0].queue
			heap.Pop(&s.backingOff)
			q.partition.backoffCount--
			s.makeReady(q)
		}
		s.resetBackoffTimer()
	})
}

func (s *scheduler) newQueue(p *partitionQueues, keyHash uint64) *orderedQueue {
	var q *orderedQueue
	if last := len(s.freeQueues) - 1; last >= 0 {
		q = s.freeQueues[last]
		s.freeQueues = s.freeQueues[:last]
	} else {
		q = new(orderedQueue)
	}
	q.partition = p
	q.seekEpoch = p.seekEpoch
	q.keyHash = keyHash
	q.state = queueNew
	if s.order != Unordered {
		p.byKeyHash.insert(q)
	}
	return q
}

func (s *scheduler) freeQueue(q *orderedQueue) {
	if s.order != Unordered {
		q.partition.byKeyHash.remove(q)
	}
	if len(s.freeQueues) < s.maxFreeQueues {
		q.partition = nil
		s.freeQueues = append(s.freeQueues, q)
	}
}

func (s *scheduler) makeReady(q *orderedQueue) {
	p := q.partition
	if !p.isEnabled {
		q.state = queueSuspended
		p.suspended = append(p.suspended, q)
		return
	}
	q.state = queueReady
	p.ready.queues.push(q)
	if first := q.tasks.first; first.wasClaimed || first.isSkipped { // a task lingers only before its first claim
		p.ready.lingerExpired = true
	}
	s.addReadyTasks(p.ready, q.tasks.length)
}

// addReadyTasks adds delta to the task count of ready, and then adds ready to the run queue or starts its linger.
func (s *scheduler) addReadyTasks(ready *readyQueue, delta int) {
	ready.taskCount += delta
	switch {
	case ready.taskCount == 0:
		ready.lingerExpired = false
		ready.lingerTimer.stop()
	case s.isRunnable(ready):
		if !ready.isInRunQueue {
			ready.isInRunQueue = true
			s.runQueue.push(ready)
		}
	case !ready.lingerTimer.isRunning():
		s.startLinger(ready)
	}
}

func (s *scheduler) isRunnable(ready *readyQueue) bool {
	return ready.taskCount >= s.batchSize || ready.taskCount > 0 && ready.lingerExpired
}

// startLinger measures the linger from the poll of the first ready task.
func (s *scheduler) startLinger(ready *readyQueue) {
	deadline := ready.queues.peek().tasks.first.polledAt + s.linger
	if deadline <= s.clock.now() {
		s.expireLinger(ready)
		return
	}
	ready.lingerTimer.reset(s.clock, deadline, func() { s.expireLinger(ready) })
}

func (s *scheduler) expireLinger(ready *readyQueue) {
	ready.lingerExpired = true
	s.addReadyTasks(ready, 0)
}

func (s *scheduler) fillClaim(c *claim, ready *readyQueue) {
	c.preemptionEpoch = s.preemptionEpoch.Load()
	maxSize := s.claimSize
	mergeLimit := min(c.mergeLimit, maxSize)
	if s.isBatching {
		mergeLimit = maxSize
	}
	fits := func(t *task) bool { return len(c.tasks) < t.retry.limitBatchSize(maxSize) }
	removedCount := 0
	for {
		q := ready.queues.pop()
		q.state = queueClaimed
		q.partition.claimedCount++
		removedCount += q.tasks.length
		if len(c.queues) == 0 || c.queues[len(c.queues)-1].partition != q.partition {
			c.partitions = append(c.partitions, q.partition.owner)
		}
		c.queues = append(c.queues, q)
		for t := q.tasks.first; t != nil && fits(t) && s.isDue(t); t = t.next {
			if t.isSkipped {
				continue
			}
			maxSize = t.retry.limitBatchSize(maxSize)
			t.wasClaimed = true
			c.tasks = append(c.tasks, t)
		}
		if len(c.tasks) >= mergeLimit || ready.queues.isEmpty() || !fits(ready.queues.peek().tasks.first) {
			break
		}
	}
	s.addReadyTasks(ready, -removedCount)
}

// applyRateLimit blocks further claims for as long as the rate limit requires after one of taskCount tasks.
func (s *scheduler) applyRateLimit(taskCount int) {
	if s.rateLimiter == nil {
		return
	}
	if delay := s.rateLimiter.consumeTokens(s.clock.now(), taskCount); delay > 0 {
		s.isRateLimited = true
		s.clock.afterFunc(delay, func() { s.isRateLimited = false })
	}
}
