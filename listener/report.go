package listener

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// logInterval is the least time between two failure lines with the same message and partition.
const logInterval = time.Second

// storedFailure is a failure, and the offset of its record in the partition that it was polled from.
type storedFailure struct {
	*Failure
	storedOffset int64
}

// reportFailure passes decision.failure to Config.OnError or, without one, logs message. t must be claimed.
func (l *Listener) reportFailure(t *task, decision retryDecision, message string) {
	p, failure := t.owner(), decision.failure
	p.lastFailure.Store(&storedFailure{failure, t.record.Offset})
	if l.config.OnError != nil {
		invokeHook(l.config.OnError, error(failure))
		return
	}
	now := time.Now()
	if !l.logLimiter.allow(logKey{p.TopicPartition, message}, now) {
		return
	}
	attrs := []slog.Attr{slog.Any("partition", p.TopicPartition), slog.Int64("offset", t.record.Offset)}
	if t.retry.original != nil {
		attrs = append(attrs, slog.Any("source_partition", failure.Record.TopicPartition()), slog.Int64("source_offset", failure.Record.Offset))
	}
	attrs = append(attrs, slog.Int("attempts", failure.Attempts))
	if l.retryPolicy.hasSink {
		attrs = append(attrs, slog.Int("max_attempts", l.retryPolicy.attemptLimit()))
	} else {
		attrs = append(attrs, slog.String("max_attempts", "unlimited"))
	}
	if decision.action != actionDeadLetter && decision.action != actionRelease {
		attrs = append(attrs, slog.Duration("retry_in", decision.delay.Round(time.Millisecond)), slog.Time("retry_at", now.Add(decision.delay)))
	}
	l.logger.LogAttrs(context.Background(), slog.LevelWarn, message, append(attrs, slog.Any("error", failure.Err))...)
}

// logSuppressedCounts logs how many lines logLimiter has suppressed since the last call.
func (l *Listener) logSuppressedCounts(context.Context) {
	for key, count := range l.logLimiter.takeSuppressed(time.Now()) {
		l.logger.Warn("similar log lines were suppressed", "partition", key.partition, "suppressed", count, "message", key.message)
	}
}

// logLimiter allows one line per key in each logInterval, and counts the others. The zero value is ready to use, and is
// safe for concurrent use.
type logLimiter struct {
	mu        sync.Mutex
	intervals map[logKey]logIntervalState
}

type logKey struct {
	partition kconsumer.TopicPartition
	message   string
}

type logIntervalState struct {
	end             time.Time
	suppressedCount int
}

func (l *logLimiter) allow(key logKey, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.intervals[key]
	isAllowed := !now.Before(state.end)
	if isAllowed {
		state.end = now.Add(logInterval)
	} else {
		state.suppressedCount++
	}
	if l.intervals == nil {
		l.intervals = map[logKey]logIntervalState{}
	}
	l.intervals[key] = state
	return isAllowed
}

// takeSuppressed returns the counts since the last call, and forgets the intervals that ended by now.
func (l *logLimiter) takeSuppressed(now time.Time) map[logKey]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[logKey]int{}
	for key, state := range l.intervals {
		if state.suppressedCount > 0 {
			counts[key] = state.suppressedCount
		}
		if now.Before(state.end) {
			l.intervals[key] = logIntervalState{end: state.end}
		} else {
			delete(l.intervals, key)
		}
	}
	return counts
}

// reportError passes a non-fatal error to Config.OnError or, without one, logs it.
func (l *Listener) reportError(err error) {
	if l.config.OnError != nil {
		invokeHook(l.config.OnError, err)
	} else {
		l.logger.Error("a listener operation failed; continuing", "error", err)
	}
}

// invokeHook calls hook on a new goroutine and waits for it, so that runtime.Goexit in the hook does not end the caller.
func invokeHook[Event any](hook func(Event), event Event) {
	var call sync.WaitGroup
	call.Go(func() { hook(event) })
	call.Wait()
}
