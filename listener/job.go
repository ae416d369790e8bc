package listener

import (
	"context"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// A worker whose handler is fast claims several ordered queues at once: as many tasks as take about targetClaimDuration.
	// If one of them takes longer than maxMergedClaimDuration, the claim is split, so that it delays no other queue.
	targetClaimDuration    = 200 * time.Microsecond
	maxMergedClaimDuration = time.Millisecond
)

// job is a worker's claim and its result. A worker reuses one job.
type job struct {
	claim
	cancelableContext
	releaseContext func()
	claimedAt      time.Duration
	write          *sinkWrite // nil unless the job is a call of the sink, whose task is always claimed alone

	// Only the worker uses these.
	records   []kconsumer.Record // the argument of a batch handler
	taskIndex int                // of the running call of a Handler
	direct    *directDispatch    // nil unless the job began as one
	callCount int                // of a Handler, that have returned
	duration  time.Duration      // of those calls
	result    jobResult
}

// jobResult is the result of a job, apart from each task's done flag.
type jobResult struct {
	failedTasks     []*task  // whose retry state is to be committed
	stopCause       *Failure // of failedTasks[0], if it ends Run
	failureCount    int64
	isWriteComplete bool
}

type cancelableContext struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// acquireContext sets a context that is cancelled with that of any of the job's partitions. A partition's contexts are
// reused, because they must stay valid after the call.
func (j *job) acquireContext() {
	first := j.partitions[0]
	if last := len(first.freeContexts) - 1; last >= 0 && len(j.partitions) == 1 {
		j.cancelableContext = first.freeContexts[last]
		first.freeContexts = first.freeContexts[:last]
		return
	}
	ctx, cancel := context.WithCancelCause(first.ctx)
	j.cancelableContext = cancelableContext{ctx, cancel}
	if len(j.partitions) == 1 {
		return
	}
	stopFuncs := map[*partition]func() bool{}
	for _, p := range j.partitions {
		if stopFuncs[p] == nil {
			stopFuncs[p] = context.AfterFunc(p.ctx, func() { cancel(context.Cause(p.ctx)) })
		}
	}
	j.releaseContext = func() {
		for _, stop := range stopFuncs {
			stop()
		}
		cancel(nil)
	}
}

func (j *job) reset() {
	if j.releaseContext != nil {
		j.releaseContext()
	} else if p := j.partitions[0]; j.ctx.Err() == nil {
		p.freeContexts = append(p.freeContexts, j.cancelableContext)
	}
	j.claim.reset()
	clear(j.records)
	*j = job{claim: j.claim, records: j.records[:0]}
}

// computeMergeLimit derives the size of the next claim from the duration of this one.
func (j *job) computeMergeLimit(now time.Duration) int {
	taskCount := time.Duration(j.taskIndex + 1) // a failure or a preemption may have ended the claim early
	return int(min(2*taskCount, taskCount*targetClaimDuration/max(now-j.claimedAt, 1)))
}

func (l *Listener) claimJobLocked(j *job, now time.Duration) bool {
	if l.isStopping || !l.scheduler.claimNext(&j.claim) {
		return false
	}
	j.claimedAt = now
	j.acquireContext()
	if len(j.tasks) > 0 {
		j.write = j.tasks[0].retry.pendingWrite()
	}
	if l.batchHandler != nil {
		slices.SortFunc(j.tasks, compareSequence)
	} else if len(j.queues) > 1 {
		l.startSplitTimerLocked(now)
	}
	l.workers.beginJob()
	l.wakeWorkerLocked()
	return true
}

func (l *Listener) startSplitTimerLocked(now time.Duration) {
	if !l.splitTimer.isRunning() {
		l.splitTimer.reset(l.clock, now+maxMergedClaimDuration, l.splitSlowClaimsLocked)
	}
}

// splitSlowClaimsLocked takes from each slow worker the ordered queues that it is not running.
func (l *Listener) splitSlowClaimsLocked() {
	now := l.clock.now()
	var rest claim
	for _, j := range l.jobs {
		switch {
		case len(j.queues) <= 1:
		case now-j.claimedAt < maxMergedClaimDuration:
			l.startSplitTimerLocked(now)
		default:
			l.scheduler.split(&j.claim, &rest)
			l.finishTasksLocked(&rest)
			l.releaseClaimLocked(&rest)
			rest.reset()
		}
	}
}

// cancelJobLocked cancels the context of the call that has t, if there is one. A job that only has t queued stops before it.
func (l *Listener) cancelJobLocked(t *task, cause error) {
	l.scheduler.preemptClaims()
	for _, j := range l.jobs {
		if l.batchHandler != nil && slices.Contains(j.tasks, t) && slices.Contains(j.queues, t.queue) || l.batchHandler == nil && j.findCurrentTask() == t {
			j.cancel(cause)
		}
	}
}

// applyJobResultLocked moves j.result into the listener's state, and removes the finished tasks. It returns whether
// there is anything new to commit.
func (l *Listener) applyJobResultLocked(j *job) (hasChanged bool) {
	result := j.result
	j.result = jobResult{}
	l.totals.Failures += result.failureCount
	switch {
	case !result.isWriteComplete:
	case j.write.retryDelay == 0:
		l.totals.DeadLetters++
	default:
		l.totals.RetryTopicWrites++
	}
	for _, t := range result.failedTasks {
		if t.isDiscarded() || t.isSkipped {
			continue
		}
		if result.stopCause != nil {
			l.stopLocked(result.stopCause)
			break
		}
		t.owner().tracker.saveRetry(t, t.retry.save(l.findWallOrigin()))
		t.owner().isMarkStale = true
		hasChanged = true
	}
	return l.finishTasksLocked(&j.claim) > 0 || hasChanged
}

// finishTasksLocked removes the claim's finished tasks from the scheduler and the offset trackers, and returns their count.
func (l *Listener) finishTasksLocked(c *claim) (finishedCount int) {
	l.scheduler.popFinished(c, func(p *partition, t *task) {
		switch write := t.retry.pendingWrite(); {
		case t.isSkipped:
		case t.retry != nil && t.retry.isReleased:
			l.totals.Released++
			l.acknowledgeLocked(t, kconsumer.AcknowledgeRelease)
		case write == nil || write.retryDelay == 0:
			l.totals.Finished++
			l.acknowledgeLocked(t, kconsumer.AcknowledgeAccept)
		}
		p.tracker.finish(t)
		l.freeTaskLocked(p, t)
		finishedCount++
	})
	return finishedCount
}

// releaseJobLocked returns the job's claim to the scheduler, and resets the job.
func (l *Listener) releaseJobLocked(j *job, now time.Duration) {
	l.applyJobResultLocked(j)
	l.workers.endJob()
	l.releaseClaimLocked(&j.claim)
	l.handlerSpeed.addCalls(j.callCount, j.duration)
	if j.direct == nil {
		j.mergeLimit = min(j.computeMergeLimit(now), l.optimizations.maxMergedTasks)
	} else {
		close(j.direct.ended)
	}
	j.reset()
}

func (l *Listener) releaseClaimLocked(c *claim) {
	l.scheduler.release(c)
	for _, p := range c.partitions {
		l.schedulePendingLocked(p)
		l.maybeResumeFetchLocked(p)
		if p.queues.isIdle() {
			l.handleIdleLocked(p)
		}
	}
}
