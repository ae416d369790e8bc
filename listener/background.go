package listener

import (
	"context"
	"time"
)

// startBackgroundLoops starts the periodic work of Run, which continues until ctx ends.
func (l *Listener) startBackgroundLoops(ctx context.Context) {
	if l.share != nil {
		l.runPeriodically(ctx, markInterval, l.maintainShare)
		l.runPeriodically(ctx, l.config.Consumer.MaxPollInterval/3, l.renewLocks)
	} else {
		l.runPeriodically(ctx, markInterval, l.maintainPartitions)
	}
	l.runPeriodically(ctx, l.config.StallTimeout/stallChecksPerTimeout, l.reportStalls)
	l.runPeriodically(ctx, logInterval, l.logSuppressedCounts)
	if l.config.Store != nil {
		l.runPeriodically(ctx, l.commitInterval, l.autoSaveOffsets)
	}
	if l.usesStoreForLatest() {
		l.runOnSignal(ctx, l.missingTopicCheckDue, l.commitInterval, l.saveMissingTopics)
	}
	if sink, ok := l.config.DeadLetters.(TopicSink); ok {
		checker := sinkChecker{sink: sink, consumer: l.client, retryTopics: l.retryTopics, verified: map[string]bool{}}
		l.runOnSignal(ctx, l.sinkCheckDue, sinkCheckInterval, func(ctx context.Context) error {
			err := checker.checkTopics(ctx)
			l.withLock(func() { l.sinkCheckErr = err })
			return err
		})
	}
}

// maintainPartitions marks the finished offsets, and applies the memory limits that depend on time or on other partitions.
func (l *Listener) maintainPartitions(context.Context) {
	l.lock()
	defer l.mu.Unlock()
	l.scheduler.preemptClaims()
	now := l.clock.now()
	markedRetryCount := 0
	for _, p := range l.partitions {
		if offset := p.tracker.findFirstUnfinished(); offset != p.lastUnfinished {
			p.lastUnfinished = offset
			p.advancedAt = now
		}
		if retryCount := p.tracker.countRetries(); retryCount == 0 || markedRetryCount < maxRetriesPerMark || now-p.markedAt >= l.commitInterval {
			if p.isMarkStale {
				markedRetryCount += retryCount
			}
			p.markedAt = now
			l.markOffsetLocked(p)
		}
		p.queues.byKeyHash.releaseIfEmpty()
		l.maybeResumeFetchLocked(p) // its share of MaxQueuedBytes grows as other partitions drain
	}
	if l.backpressure.isTotalFull() {
		l.evictBlockedLocked()
		l.liftTotalLimitLocked()
	}
	l.reportMemoryLocked()
}

func (l *Listener) runPeriodically(ctx context.Context, interval time.Duration, operation func(context.Context)) {
	l.backgroundGroup.Go(func() {
		ticks := time.Tick(interval)
		for {
			select {
			case <-ticks:
				operation(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
}

// runOnSignal runs operation at once and after each value from signal. It reports an error from operation, and retries
// after retryDelay.
func (l *Listener) runOnSignal(ctx context.Context, signal <-chan struct{}, retryDelay time.Duration, operation func(context.Context) error) {
	l.backgroundGroup.Go(func() {
		for ctx.Err() == nil {
			if err := operation(ctx); err != nil && ctx.Err() == nil {
				l.reportError(err)
				waitForSignal(ctx.Done(), retryDelay)
				continue
			}
			select {
			case <-signal:
			case <-ctx.Done():
			}
		}
	})
}

// sendSignal sends to a channel with a capacity of 1, unless a value is pending.
func sendSignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
