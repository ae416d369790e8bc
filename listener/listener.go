// Package listener passes records to a handler concurrently, in a configurable order, with retries, and with commits
// that never pass an unfinished record. Start at [Listener].
package listener

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// finalCommitTimeout is how long after ShutdownTimeout a shutdown stops waiting for the offset store and the cluster. With
// the consumer's own clean-up, the default shutdown then ends within 25 s, which is inside Kubernetes' default of 30 s.
const finalCommitTimeout = 4 * time.Second

// Listener runs a consumer's poll loop, and passes each record to a handler on one of its workers.
//
// # What is committed
//
// A partition is committed up to its first unfinished record. The finished records after that one are listed in the
// commit metadata, so that the partition's next owner does not run them again. After a crash, the records that were
// finished since the last commit run again; after a rebalance or a shutdown, only those whose handlers were cancelled.
//
// # Failures
//
// A record that fails is retried after a backoff, during which it blocks only the records that the [Order] puts after
// it. Its attempt count and due time are committed too. It is never dropped: it succeeds, goes to a retry topic or to
// Config.DeadLetters, is skipped by the application, or ends Run.
//
// With Config.ShareGroup, each finished record is acknowledged instead, and nothing is committed.
//
// Every method is safe for concurrent use, including from handlers.
type Listener struct {
	// These are immutable after New. Exactly one of the handlers is set.
	config         Config
	handler        Handler
	batchHandler   BatchHandler
	logger         *slog.Logger
	clock          clock
	retryPolicy    retryPolicy
	retryTopics    retryTopics
	retrySink      RetrySink // nil without Config.RetryDelays
	optimizations  optimizations
	commitInterval time.Duration
	cancelTimeout  time.Duration

	lazyConsumer
	storeAccess
	logLimiter logLimiter

	// Each receives a value when the subscribed topics may have changed.
	sinkCheckDue, missingTopicCheckDue chan struct{}

	hasStarted      atomic.Bool
	handlerCtx      context.Context // the parent of every handler's context
	stopped         chan struct{}   // closed when isStopping is set
	backgroundGroup sync.WaitGroup  // the goroutines other than the workers

	// mu guards the fields below, and the partitions. It is taken before the consumer's lock, and never held across I/O
	// or application code. A method whose name ends in Locked requires it, and does not release it. Only a
	// worker acquires it other than by calling lock.
	mu           sync.Mutex
	scheduler    *scheduler
	backpressure backpressure
	workers      *workerPool
	jobs         []*job // one for each worker
	splitTimer   deadlineTimer
	freeTasks    []*task
	delayedBytes int             // over all delay queues
	direct       *directDispatch // nil after a call of lock
	handlerSpeed speedMeter

	partitions map[kconsumer.TopicPartition]*partition
	// obsoleteRunning has the partitions whose handlers are still running for discarded tasks. No other task of the same
	// topic partition starts until they have returned.
	obsoleteRunning  map[kconsumer.TopicPartition]*partition
	reportedAssigned map[kconsumer.TopicPartition]bool // passed to the application's OnAssigned
	paused           partitionSet                      // by the application
	pollIndex        uint64
	sinkCheckErr     error
	isRunning        bool
	isStopping       bool
	stopCause        error
	totals           Totals
}

// New validates the config and returns a listener. It starts no goroutine and opens no connection: the first call of Run,
// Consumer, ConsumerStatus or SetTopics does. The error names every invalid field, each as a [*kconsumer.ConfigError].
func New(config Config, handler Handler) (*Listener, error) {
	return newListener(config, handler, nil, defaultOptimizations)
}

// NewBatch is like [New], for a handler that takes records in batches. See Config.Batch.
func NewBatch(config Config, handler BatchHandler) (*Listener, error) {
	return newListener(config, nil, handler, defaultOptimizations)
}

func newListener(config Config, handler Handler, batchHandler BatchHandler, enabled optimizations) (*Listener, error) {
	isBatching := batchHandler != nil
	if handler == nil && !isBatching {
		return nil, errors.New("the handler is nil")
	}
	configErr := config.applyDefaults(isBatching)
	effective, consumerErr := config.validateConsumer(configErr == nil)
	if err := errors.Join(configErr, consumerErr); err != nil {
		return nil, err
	}
	config.detachFromCaller(effective)
	// A hold expires after nine tenths of the rebalance timeout, within which handlers must be cancelled and return.
	config.RevokeTimeout = min(config.RevokeTimeout, effective.RebalanceTimeout*4/5)
	l := &Listener{
		config:               config,
		handler:              handler,
		batchHandler:         batchHandler,
		optimizations:        enabled,
		commitInterval:       effective.AutoCommitInterval,
		logger:               config.Consumer.Logger,
		retryPolicy:          newRetryPolicy(&config),
		cancelTimeout:        min(maxCancelTimeout, effective.RebalanceTimeout/20),
		storeAccess:          storeAccess{storeSemaphore: make(chan struct{}, 1)},
		sinkCheckDue:         make(chan struct{}, 1),
		missingTopicCheckDue: make(chan struct{}, 1),
		stopped:              make(chan struct{}),
		backpressure:         backpressure{maxRecords: config.MaxQueuedRecords, maxBytes: config.MaxQueuedBytes, maxPollAheadRecords: enabled.maxPollAheadRecords},
		partitions:           map[kconsumer.TopicPartition]*partition{},
		obsoleteRunning:      map[kconsumer.TopicPartition]*partition{},
		reportedAssigned:     map[kconsumer.TopicPartition]bool{},
	}
	if group := config.Consumer.GroupID; group != "" {
		l.logger = l.logger.With("group", group)
	}
	if config.ShareGroup {
		l.share = &shareSource{canAcquire: make(chan struct{}, 1), pollEnded: make(chan struct{})}
		l.cancelTimeout = maxCancelTimeout
	}
	l.retryTopics, _ = config.listRetryTopics() // applyDefaults has checked the names
	l.retrySink, _ = config.DeadLetters.(RetrySink)
	l.clock = systemClock{origin: time.Now(), runCallback: l.runSchedulerCallback}
	l.scheduler = newScheduler(&config, isBatching, l.clock)
	l.scheduler.maxFreeQueues = enabled.maxFreeListLength
	l.workers = newWorkerPool(config.Workers, l.runWorker)
	return l, nil
}

// Run handles records until ctx ends. It then starts no more, gives running handlers Config.ShutdownTimeout to finish,
// commits, leaves the group and releases all resources. It may be called once.
//
// It returns nil after such a shutdown. It shuts down in the same way, but returns an error, if the consumer fails
// fatally, or if a handler's error is [Permanent] and there is no sink; that error is a [*Failure]. It also returns an
// error if the final commit fails, or if a handler ignores its cancellation.
func (l *Listener) Run(ctx context.Context) error {
	if l.hasStarted.Swap(true) {
		return errors.New("the listener has been run already, or is closed")
	}
	l.startConsumer()
	detachedCtx := context.WithoutCancel(ctx)
	handlerCtx, cancelHandlers := context.WithCancelCause(detachedCtx)
	defer cancelHandlers(kconsumer.ErrClosed)
	l.handlerCtx = handlerCtx
	l.withLock(func() { l.isRunning = true })
	backgroundCtx, cancelBackground := context.WithCancel(detachedCtx)
	defer cancelBackground()
	runPollLoop := l.runPollLoop
	if l.share != nil {
		runPollLoop = l.runSharePollLoop
	}
	l.backgroundGroup.Go(func() { runPollLoop(detachedCtx) })
	l.startBackgroundLoops(backgroundCtx)

	select {
	case <-ctx.Done():
	case <-l.stopped:
	}
	deadline := time.Now().Add(max(l.config.ShutdownTimeout, defaultShutdownTimeout)).Add(finalCommitTimeout)
	shutdownTimer := time.AfterFunc(l.config.ShutdownTimeout, func() { cancelHandlers(kconsumer.ErrClosed) })
	defer shutdownTimer.Stop()
	l.drainAllPartitions()
	cancelBackground()
	return l.finishShutdown(detachedCtx, deadline)
}

// Close releases a listener that is never run, which is needed only after a call of Consumer, ConsumerStatus or SetTopics.
// During Run, it starts the same shutdown as the end of Run's context, and returns without waiting. After Run, it does nothing.
func (l *Listener) Close() error {
	hasStarted := l.hasStarted.Swap(true)
	l.withLock(func() { l.stopLocked(nil) })
	if hasStarted {
		return nil
	}
	l.consumerOnce.Do(l.createConsumer)
	return l.client.Close()
}

func (l *Listener) withLock(f func()) {
	l.lock()
	defer l.mu.Unlock()
	f()
}

// findWallOrigin returns the time of day at the scheduler's time 0, which changes if the system's time is set.
func (l *Listener) findWallOrigin() time.Time { return time.Now().Round(0).Add(-l.clock.now()) }

// runSchedulerCallback runs the callback of a scheduler's timer, which may make tasks ready.
func (l *Listener) runSchedulerCallback(callback func()) {
	l.lock()
	defer l.mu.Unlock()
	callback()
	l.wakeWorkerLocked()
}

// stopLocked stops starting records, and makes Run shut down. Run returns the first cause, except for the ErrClosed that
// results from the shutdown itself.
func (l *Listener) stopLocked(cause error) {
	resultsFromShutdown := l.isStopping && errors.Is(cause, kconsumer.ErrClosed)
	if l.stopCause == nil && !resultsFromShutdown {
		l.stopCause = cause
	}
	if l.isStopping {
		return
	}
	l.isStopping = true
	l.workers.stop()
	for _, p := range l.partitions {
		l.updatePartitionLocked(p)
	}
	close(l.stopped)
}

// drainAllPartitions waits for the running handlers. Polling continues, with every partition paused, to stay in the group.
func (l *Listener) drainAllPartitions() {
	var draining []*partition
	l.withLock(func() {
		l.stopLocked(nil)
		draining = slices.Collect(maps.Values(l.partitions))
		for _, p := range draining {
			l.drainPartitionLocked(p)
		}
	})
	for _, p := range draining {
		<-p.drained
	}
}

// finishShutdown commits, closes the consumer, waits for the goroutines, and returns the result of Run.
func (l *Listener) finishShutdown(ctx context.Context, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	l.withLock(func() {
		for _, p := range l.partitions {
			l.markOffsetLocked(p)
		}
	})
	// The save precedes Close, which would interrupt that of a revocation in progress. It leaves Close half of the time.
	saveCtx, cancelSave := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancelSave()
	saveFinalState := l.saveFinalOffsets
	if l.share != nil {
		saveFinalState = l.deadLetterLastDeliveries
	}
	saveErr := saveFinalState(saveCtx)
	closeErr := l.closeConsumer(ctx)
	if closeErr != nil && ctx.Err() != nil {
		closeErr = fmt.Errorf("the shutdown timed out waiting for the cluster; records that are not committed will run again: %w", closeErr)
	}
	l.withLock(func() {
		for _, p := range l.partitions {
			l.removePartitionLocked(p, kconsumer.ErrClosed)
		}
	})
	l.backgroundGroup.Wait()
	l.logSuppressedCounts(ctx)

	l.lock()
	l.splitTimer.stop()
	stopCause := l.stopCause
	runningCount := l.workers.runningJobCount()
	l.mu.Unlock()
	if errors.Is(closeErr, stopCause) {
		stopCause = nil
	}
	if runningCount > 0 {
		return errors.Join(stopCause, saveErr, closeErr, fmt.Errorf("%d handler calls are still running, though they were cancelled", runningCount))
	}
	l.workers.waitForExit()
	return errors.Join(stopCause, saveErr, closeErr)
}
