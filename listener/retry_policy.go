package listener

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// maxJitter is the largest fraction by which a backoff is shortened at random.
	maxJitter = 0.2
	// maxRetryDelay keeps due times from overflowing.
	maxRetryDelay = 100 * 365 * 24 * time.Hour
)

// retryPolicy decides what follows a failed call of the handler or the sink. It is immutable but for deliveryLimit, and keeps each task's
// history in the task's retryState, so workers call it without a lock.
type retryPolicy struct {
	initialBackoff time.Duration
	maxBackoff     time.Duration
	maxAttempts    int // in place
	retryDelays    []time.Duration
	deliveryLimit  *atomic.Int64 // nil without Config.ShareGroup; 0 until it is known
	hasSink        bool
	group          string
	random         func() float64 // in [0, 1)
}

// retryState is the history of a task that has been in a failed call. Its methods accept nil, for any other task.
type retryState struct {
	failedCalls  int           // of the handler or, once write is set, of the sink
	attempts     int           // the failed handler calls that are attributed to this task alone
	maxBatchSize int           // of a batch that contains this task; 0 means no limit
	dueAt        time.Duration // the earliest start of the next call, by the scheduler's clock
	isPostponed  bool          // the last call only requested a delay

	write      *sinkWrite        // set once the task is to go to the sink
	original   *kconsumer.Record // set if the task is from a retry topic
	isReleased bool              // the task is finished by its release to the share group
	isInvalid  bool              // the task is from a retry topic, and could not be decoded
}

// sinkWrite is a record to write to the dead letters or to a retry topic.
type sinkWrite struct {
	cause      error
	retryDelay time.Duration // of the retry topic; 0 for a dead letter
	dueAt      time.Duration // of the retry, by the scheduler's clock
}

func (s *retryState) failedCallCount() int {
	if s == nil {
		return 0
	}
	return s.failedCalls
}

// limitBatchSize returns size, or the size of the largest batch that may contain the task if that is lower.
func (s *retryState) limitBatchSize(size int) int {
	switch {
	case s == nil:
		return size
	case s.write != nil:
		return 1
	case s.maxBatchSize == 0:
		return size
	}
	return min(size, s.maxBatchSize)
}

// pendingWrite returns what to pass to the sink, or nil if the task goes to the handler.
func (s *retryState) pendingWrite() *sinkWrite {
	if s == nil {
		return nil
	}
	return s.write
}

// ensureRetryState returns t.retry, which it creates if necessary.
func (t *task) ensureRetryState() *retryState {
	if t.retry == nil {
		t.retry = new(retryState)
	}
	return t.retry
}

// retryAction is what happens to the tasks of a failed call.
type retryAction int

const (
	actionRetry      retryAction = iota + 1 // repeat the call after retryDecision.delay
	actionSplitBatch                        // call the handler with each half, with no delay
	actionRetryTopic                        // write to a retry topic, to be due after retryDecision.delay
	actionRelease                           // release to the share group
	actionDeadLetter                        // write to the dead letters
	actionStop                              // end Run with retryDecision.failure
)

type retryDecision struct {
	action  retryAction
	delay   time.Duration
	failure *Failure // nil if the handler only asked for a delay
}

func newRetryPolicy(config *Config) retryPolicy {
	policy := retryPolicy{
		initialBackoff: config.Backoff,
		maxBackoff:     config.BackoffMax,
		maxAttempts:    config.MaxAttempts,
		retryDelays:    config.RetryDelays,
		hasSink:        config.DeadLetters != nil,
		group:          config.Consumer.GroupID,
		random:         rand.Float64,
	}
	if config.ShareGroup {
		policy.deliveryLimit = new(atomic.Int64)
		policy.deliveryLimit.Store(int64(config.DeliveryLimit))
	}
	return policy
}

// attemptLimit returns the number of attempts after which a record goes to the dead letters, if there is a sink.
func (p *retryPolicy) attemptLimit() int {
	if p.deliveryLimit != nil {
		return p.maxAttempts * int(p.deliveryLimit.Load()-1) // see ErrLastDelivery
	}
	return p.maxAttempts + len(p.retryDelays)
}

func (p *retryPolicy) newFailure(t *task, err error) *Failure {
	return &Failure{Record: *t.handlerRecord(), Group: p.group, Attempts: t.ensureRetryState().attempts, Err: err}
}

// handleHandlerError records a handler's error, which one of the candidates caused, and returns the next step.
func (p *retryPolicy) handleHandlerError(candidates []*task, err error, now time.Duration) retryDecision {
	isPostponed := errors.Is(err, errPostponed) && !IsPermanent(err)
	for _, t := range candidates {
		t.ensureRetryState().recordCall(len(candidates), isPostponed)
	}
	decision := p.decide(p.newFailure(candidates[0], err), len(candidates) == 1, isPostponed)
	for _, t := range candidates {
		switch decision.action {
		case actionRetry:
			t.retry.dueAt = now + decision.delay
		case actionRetryTopic:
			t.retry.startWrite(&sinkWrite{err, p.chooseRetryDelay(decision.delay), now + decision.delay})
		case actionDeadLetter:
			t.retry.startWrite(&sinkWrite{cause: err})
		case actionRelease:
			t.retry.isReleased = true
		case actionSplitBatch, actionStop:
		}
	}
	if isPostponed && OnlyPostpones(err) { // a joined error, such as a middleware's failure to clean up, is reported
		decision.failure = nil
	}
	return decision
}

func (p *retryPolicy) decide(failure *Failure, isIsolated, isPostponed bool) retryDecision {
	isPermanent := IsPermanent(failure.Err)
	requested, isRequested := findRequestedDelay(failure.Err)
	switch {
	case isPermanent && !isIsolated:
		return retryDecision{action: actionSplitBatch, failure: failure}
	case isPermanent && !p.hasSink:
		return retryDecision{action: actionStop, failure: failure}
	case isPermanent, isIsolated && !isPostponed && p.hasSink && failure.Attempts >= p.attemptLimit():
		return retryDecision{action: actionDeadLetter, failure: failure}
	case p.deliveryLimit != nil && isIsolated && !isRequested && failure.Attempts%p.maxAttempts == 0: // a release has no delay
		return retryDecision{action: actionRelease, failure: failure}
	case len(p.retryDelays) == 0, !isIsolated && !isPostponed:
	case isPostponed && requested < p.retryDelays[0]: // as in a dependency's outage, which must not copy the whole backlog
	case requested > 0:
		return retryDecision{actionRetryTopic, min(max(requested, p.chooseRetryDelay(requested)), maxRetryTopicWait), failure}
	case !isRequested && failure.Attempts >= p.maxAttempts:
		return retryDecision{actionRetryTopic, p.retryDelays[failure.Attempts-p.maxAttempts], failure}
	}
	return retryDecision{actionRetry, p.computeDelay(max(failure.Attempts, 1), failure.Err), failure}
}

// chooseRetryDelay returns the shortest delay of a retry topic that is at least wait, or else the longest.
func (p *retryPolicy) chooseRetryDelay(wait time.Duration) time.Duration {
	index, _ := slices.BinarySearch(p.retryDelays, wait)
	return p.retryDelays[min(index, len(p.retryDelays)-1)]
}

// handleSinkError records the sink's error for t. The sink is retried without limit.
func (p *retryPolicy) handleSinkError(t *task, err error, now time.Duration) retryDecision {
	t.retry.failedCalls++
	method := "Put"
	if t.retry.write.retryDelay > 0 {
		method = "PutRetry"
	}
	delay := p.computeDelay(t.retry.failedCalls, err)
	t.retry.dueAt = now + delay
	return retryDecision{actionRetry, delay, p.newFailure(t, fmt.Errorf("DeadLetters.%s failed: %w", method, err))}
}

// recordCall counts an attempt if the task was the only candidate for the error. Otherwise it halves the batch size.
func (s *retryState) recordCall(candidateCount int, isPostponed bool) {
	s.isPostponed = isPostponed
	if isPostponed {
		return
	}
	s.failedCalls++
	if candidateCount == 1 {
		s.attempts++
	} else {
		s.maxBatchSize = (candidateCount + 1) / 2
	}
}

func (s *retryState) startWrite(write *sinkWrite) {
	s.write = write
	s.failedCalls = 0
	s.isPostponed = false
}

// save returns the state for a commit. wallOrigin is the time of day at the scheduler's time 0. If the record has not
// reached its retry topic by then, the next owner waits in place until it would have been due there.
func (s *retryState) save(wallOrigin time.Time) savedRetry {
	dueAt := s.dueAt
	if s.write != nil {
		dueAt = s.write.dueAt
	}
	due := wallOrigin.Add(dueAt + time.Millisecond - 1)
	return savedRetry{attempts: min(s.attempts, math.MaxInt32), maxBatchSize: s.maxBatchSize, dueMillis: max(due.UnixMilli(), 0)}
}

// restore is the inverse of save.
func (s *retryState) restore(saved savedRetry, wallOrigin time.Time) {
	s.attempts = saved.attempts
	s.failedCalls = saved.attempts
	s.maxBatchSize = saved.maxBatchSize
	s.dueAt = min(time.UnixMilli(saved.dueMillis).Sub(wallOrigin), 2*maxRetryDelay)
	s.isPostponed = saved.attempts == 0 && saved.maxBatchSize == 0
}

func findRequestedDelay(err error) (delay time.Duration, found bool) {
	if requested, ok := errors.AsType[*delayError](err); ok {
		return min(max(requested.delay, 0), maxRetryDelay), true
	}
	return 0, false
}

// computeDelay returns the delay of a RetryAfter in err, or else the backoff.
func (p *retryPolicy) computeDelay(failureCount int, err error) time.Duration {
	if requested, found := findRequestedDelay(err); found {
		return requested
	}
	return p.computeBackoff(failureCount)
}

// computeBackoff returns the exponential backoff after failureCount consecutive failures, with jitter.
func (p *retryPolicy) computeBackoff(failureCount int) time.Duration {
	backoff := min(math.Ldexp(float64(p.initialBackoff), failureCount-1), float64(p.maxBackoff), float64(maxRetryDelay))
	return time.Duration(backoff * (1 - maxJitter*p.random()))
}
