package listener

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errHandler = errors.New("handler error")

func newTestRetryPolicy(hasSink bool) *retryPolicy {
	return &retryPolicy{
		initialBackoff: time.Second, maxBackoff: 4 * time.Second, maxAttempts: 2, hasSink: hasSink,
		random: func() float64 { return 0 },
	}
}

func TestRetryPolicy_DecisionForFirstError(t *testing.T) {
	for name, test := range map[string]struct {
		err              error
		candidateCount   int
		hasSink          bool
		expectedAction   retryAction
		expectedDelay    time.Duration
		expectedAttempts int
	}{
		"retriable":              {errHandler, 1, true, actionRetry, time.Second, 1},
		"retriable in a batch":   {errHandler, 2, true, actionRetry, time.Second, 0},
		"permanent":              {Permanent(errHandler), 1, true, actionDeadLetter, 0, 1},
		"permanent with no sink": {Permanent(errHandler), 1, false, actionStop, 0, 1},
		"permanent in a batch":   {Permanent(errHandler), 2, false, actionSplitBatch, 0, 0},
		"RetryAfter":             {RetryAfter(time.Hour, errHandler), 1, true, actionRetry, time.Hour, 1},
		"postponed with error":   {errors.Join(errHandler, RetryAfter(time.Hour, nil)), 1, true, actionRetry, time.Hour, 0},
		"postponed, permanent":   {errors.Join(Permanent(errHandler), RetryAfter(time.Hour, nil)), 1, true, actionDeadLetter, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			actual := newTestRetryPolicy(test.hasSink).handleHandlerError([]*task{{}, {}}[:test.candidateCount], test.err, 0)
			assert.Equal(t, test.expectedAction, actual.action)
			assert.Equal(t, test.expectedDelay, actual.delay)
			assert.Equal(t, test.expectedAttempts, actual.failure.Attempts)
			assert.ErrorIs(t, actual.failure, errHandler)
		})
	}
}

func TestRetryPolicy_PostponementIsNoFailure(t *testing.T) {
	postponed := new(task)
	actual := newTestRetryPolicy(true).handleHandlerError([]*task{postponed}, RetryAfter(time.Hour, nil), 0)
	assert.Equal(t, retryDecision{action: actionRetry, delay: time.Hour}, actual)
	assert.Zero(t, postponed.retry.failedCallCount())
}

func TestRetryPolicy_BackoffDoublesUpToMaximumWithNoSink(t *testing.T) {
	policy := newTestRetryPolicy(false)
	tasks := []*task{{}}
	for _, seconds := range []time.Duration{1, 2, 4, 4} {
		assert.Equal(t, seconds*time.Second, policy.handleHandlerError(tasks, errHandler, 0).delay)
	}
	policy.random = func() float64 { return 0.5 }
	assert.Equal(t, 3600*time.Millisecond, policy.computeBackoff(1<<20))
}

func TestRetryPolicy_FailedBatchIsHalved(t *testing.T) {
	tasks := []*task{{}, {}, {}}
	newTestRetryPolicy(true).handleHandlerError(tasks, errHandler, 0)
	for _, candidate := range tasks {
		assert.Equal(t, 2, candidate.retry.limitBatchSize(8))
		assert.Equal(t, 1, candidate.retry.failedCallCount())
	}
}

func TestRetryPolicy_SinkIsRetriedWithOriginalFailureAfterMaxAttempts(t *testing.T) {
	policy := newTestRetryPolicy(true)
	failed := new(task)
	require.Equal(t, actionRetry, policy.handleHandlerError([]*task{failed}, errHandler, 0).action)
	require.Equal(t, actionDeadLetter, policy.handleHandlerError([]*task{failed}, errHandler, 0).action)
	errSink := errors.New("sink error")
	for _, seconds := range []time.Duration{1, 2, 4} {
		actual := policy.handleSinkError(failed, Permanent(errSink), 0)
		assert.Equal(t, actionRetry, actual.action)
		assert.Equal(t, seconds*time.Second, actual.delay)
		require.ErrorIs(t, actual.failure, errSink)
	}
	assert.Equal(t, &Failure{Attempts: 2, Err: errHandler}, policy.newFailure(failed, failed.retry.pendingWrite().cause))
	assert.Equal(t, 1, failed.retry.limitBatchSize(8))
}
