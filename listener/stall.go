package listener

import (
	"context"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// stallChecksPerTimeout is how many times the partitions are checked within Config.StallTimeout.
const stallChecksPerTimeout = 10

// Stall is a partition that has lag, and whose first unfinished record has not changed. A record that its handler has
// postponed with [RetryAfter] and a nil error, or that is not due in a retry topic, causes no stall.
type Stall struct {
	PartitionStats
	For time.Duration
}

// stallDetector measures how long a partition has been at one offset. The zero value has observed nothing.
type stallDetector struct {
	offset                  int64
	reachedAt, lastReportAt time.Time
}

// observeOffset returns the duration for which offset is unchanged, and true once per timeout.
func (d *stallDetector) observeOffset(offset int64, now time.Time, timeout time.Duration) (duration time.Duration, shouldReport bool) {
	if d.reachedAt.IsZero() || d.offset != offset {
		*d = stallDetector{offset: offset, reachedAt: now, lastReportAt: now}
	}
	shouldReport = now.Sub(d.lastReportAt) >= timeout
	if shouldReport {
		d.lastReportAt = now
	}
	return d.measureDuration(now), shouldReport
}

func (d *stallDetector) measureDuration(now time.Time) time.Duration { return now.Sub(d.reachedAt) }

// hasReported reports whether the current offset has lasted for the timeout.
func (d *stallDetector) hasReported() bool { return d.lastReportAt.After(d.reachedAt) }

// isStalledLocked reports whether the last check found p stalled, and p has not advanced or been paused since.
func (l *Listener) isStalledLocked(p *partition) bool {
	return p.stallDetector.hasReported() && p.tracker.findFirstUnfinished() <= p.stallDetector.offset && !l.paused.contains(p.TopicPartition)
}

// isPostponed reports whether p's first unfinished record waits at the request of its handler.
func (p *partition) isPostponed() bool {
	t := p.tracker.findOldestTask()
	return t != nil && t.queue.isBackingOff() && t.queue.tasks.first.retry.isPostponed
}

func (l *Listener) reportStalls(context.Context) {
	for _, stall := range l.findStalls(time.Now()) {
		if l.config.OnStall != nil {
			stall.formatLastError()
			invokeHook(l.config.OnStall, stall)
			continue
		}
		logger := l.logger
		if stall.LastFailure != nil {
			logger = logger.With("error", stall.LastFailure)
		}
		logger.Warn("a partition makes no progress", "partition", kconsumer.TopicPartition{Topic: stall.Topic, Partition: stall.Partition},
			"offset", stall.Unfinished, "for", stall.For, "running", stall.Running, "retrying", stall.Retrying)
	}
}

func (l *Listener) findStalls(now time.Time) (stalls []Stall) {
	l.lock()
	defer l.mu.Unlock()
	for _, consumerStats := range l.client.Stats().Partitions {
		p := l.partitions[kconsumer.TopicPartition{Topic: consumerStats.Topic, Partition: consumerStats.Partition}]
		if p == nil {
			continue
		}
		stats := l.collectPartitionStatsLocked(p)
		if stats.Paused || stats.Lag == 0 || p.isPostponed() {
			p.stallDetector = stallDetector{}
			continue
		}
		offset := max(stats.Unfinished, consumerStats.Done)
		if duration, shouldReport := p.stallDetector.observeOffset(offset, now, l.config.StallTimeout); shouldReport {
			stats.Stalled = true
			stalls = append(stalls, Stall{PartitionStats: stats, For: duration})
		}
	}
	return stalls
}
