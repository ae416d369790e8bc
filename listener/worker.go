package listener

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
)

// runWorker runs jobs until the listener stops. It takes l.mu once per job, to release it and claim the next.
func (l *Listener) runWorker() {
	j := new(job)
	l.mu.Lock() // lock would convert the direct dispatch for which this worker may have been started
	l.jobs = append(l.jobs, j)
	l.mu.Unlock()
	for {
		l.mu.Lock()
		l.workers.confirmWakeup()
		for now := l.clock.now(); l.claimDirectLocked(j) || l.claimJobLocked(j, now); {
			l.mu.Unlock()
			l.runJob(j)
			l.lockAfterJob(j)
			now = l.clock.now()
			l.releaseJobLocked(j, now)
		}
		l.workers.markIdle()
		l.wakeSharePollLocked()
		l.mu.Unlock()
		if !l.workers.waitForWakeup() {
			return
		}
	}
}

// wakeWorkerLocked wakes a worker if a task may start.
func (l *Listener) wakeWorkerLocked() {
	if l.scheduler.canClaim() {
		l.workers.wakeWorker()
	}
	l.wakeSharePollLocked()
}

// runJob calls the handler or the sink, and applies the result.
func (l *Listener) runJob(j *job) {
	hasReturned := false
	defer func() {
		if hasReturned {
			return
		}
		// runtime.Goexit cannot be recovered from, so another worker replaces this one.
		l.applyResult(j, &PanicError{Value: errGoexit, Stack: debug.Stack()})
		l.withLock(func() {
			l.releaseJobLocked(j, l.clock.now())
			l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
			l.workers.removeWorker()
			l.wakeWorkerLocked()
		})
	}()
	err := callWithRecover(func() error { return l.invokeJob(j) })
	hasReturned = true
	l.applyResult(j, err)
}

func (l *Listener) invokeJob(j *job) error {
	start := l.clock.now()
	defer func() { j.duration = l.clock.now() - start }()
	switch {
	case j.direct != nil: // first, because a conversion writes j.tasks
		return l.handleDirectly(j)
	case len(j.tasks) == 0:
		return nil
	case j.write != nil:
		return l.writeToSink(j.ctx, j.tasks[0])
	case l.batchHandler != nil:
		return l.handleBatch(j)
	default:
		return l.handleSequentially(j)
	}
}

// handleSequentially calls the handler for each task, until one fails or the claim is preempted.
func (l *Listener) handleSequentially(j *job) error {
	for i, t := range j.tasks {
		if i > 0 && l.scheduler.isPreempted(&j.claim) {
			break
		}
		j.taskIndex = i
		if err := l.handleRecord(j.ctx, t); err != nil {
			return err
		}
		t.done.Store(true)
		j.callCount++
	}
	return nil
}

func (l *Listener) handleRecord(ctx context.Context, t *task) error {
	ctx, cancel := l.newCallContext(ctx, t)
	defer cancel()
	return l.handler.Handle(ctx, *t.handlerRecord())
}

func (l *Listener) handleBatch(j *job) error {
	for _, t := range j.tasks {
		j.records = append(j.records, *t.handlerRecord())
	}
	ctx, cancel := l.newCallContext(j.ctx, j.tasks[0])
	defer cancel()
	return l.batchHandler.HandleBatch(ctx, j.records)
}

// newCallContext adds Config.HandlerTimeout to ctx, and the value for [Attempt] of the task first.
func (l *Listener) newCallContext(ctx context.Context, first *task) (context.Context, context.CancelFunc) {
	if count := first.retry.failedCallCount(); count > 0 {
		ctx = context.WithValue(ctx, failedCallsKey{}, count)
	}
	if l.config.HandlerTimeout > 0 {
		return context.WithTimeout(ctx, l.config.HandlerTimeout)
	}
	return ctx, func() {}
}

// callWithRecover converts a panic in call to a [*PanicError].
func callWithRecover(call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return call()
}

// applyResult sets the tasks' done flags and j.result from the error of invokeJob, and implements Config.CommitEach.
func (l *Listener) applyResult(j *job, err error) {
	if j.direct != nil && err != nil {
		l.failDirect(j)
	}
	switch {
	case j.write != nil:
		l.applySinkResult(j, err)
	case l.batchHandler != nil:
		l.applyBatchResult(j, err)
	case err != nil:
		l.applyHandlerError(j, j.tasks[j.taskIndex:j.taskIndex+1], err)
	}
	if l.config.CommitEach {
		l.commitJob(j)
	}
}

func (l *Listener) applySinkResult(j *job, err error) {
	t := j.tasks[0]
	if err == nil {
		decision := retryDecision{action: actionDeadLetter, failure: l.retryPolicy.newFailure(t, j.write.cause)}
		if t.retry.isInvalid {
			l.reportFailure(t, decision, "a record in a retry topic is invalid; it was sent to the dead letters")
		} else if errors.Is(j.write.cause, ErrLastDelivery) {
			l.reportFailure(t, decision, "a record reached the share group's delivery limit; it was sent to the dead letters")
		}
		t.done.Store(true)
		j.result.isWriteComplete = true
	} else if j.ctx.Err() == nil {
		l.reportFailure(t, l.retryPolicy.handleSinkError(t, err, l.clock.now()), "the dead-letter sink failed; retrying the write")
	}
}

// applyBatchResult derives from a batch handler's error which tasks are finished, and which may have caused the error.
func (l *Listener) applyBatchResult(j *job, err error) {
	finishedCount := len(j.tasks)
	candidates := j.tasks
	if partial, ok := errors.AsType[*partialError](err); ok && partial.finishedCount >= 0 && partial.finishedCount <= len(j.tasks) {
		finishedCount = partial.finishedCount
		candidates = j.tasks[finishedCount:min(finishedCount+1, len(j.tasks))]
	} else if err != nil {
		finishedCount = 0
	}
	for _, t := range j.tasks[:finishedCount] {
		t.done.Store(true)
	}
	switch {
	case err == nil, finishedCount > 0 && errors.Is(err, errBatchIncomplete):
	case finishedCount < len(j.tasks):
		l.applyHandlerError(j, candidates, err)
	default:
		l.reportError(fmt.Errorf("HandleBatch returned an error with all %d records finished: %w", finishedCount, err))
	}
}

// applyHandlerError applies the retry policy to an error that one of the candidates caused. An error after the
// cancellation of the job's context is not a failure.
func (l *Listener) applyHandlerError(j *job, candidates []*task, err error) {
	if j.ctx.Err() != nil {
		return
	}
	decision := l.retryPolicy.handleHandlerError(candidates, err, l.clock.now())
	if decision.action != actionDeadLetter && decision.action != actionRelease { // until the sink has the record, a next owner repeats its last attempt
		j.result.failedTasks = candidates
	}
	if decision.failure == nil {
		return
	}
	j.result.failureCount++
	switch decision.action {
	case actionRetry:
		l.reportFailure(candidates[0], decision, "a handler failed; retrying the record")
	case actionRetryTopic:
		l.reportFailure(candidates[0], decision, "a handler failed; sending the record to a retry topic")
	case actionRelease:
		l.reportFailure(candidates[0], decision, "a handler failed; releasing the record to the share group")
		candidates[0].done.Store(true)
	case actionDeadLetter:
		l.reportFailure(candidates[0], decision, "a handler failed; sending the record to the dead-letter sink")
	case actionStop:
		decision.failure.isFatal = true
		j.result.stopCause = decision.failure
	case actionSplitBatch: // reported once the record is isolated
	}
}
