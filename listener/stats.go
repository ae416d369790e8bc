package listener

import (
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Stats is a snapshot of a listener. The underlying consumer has its own, with lag and commits.
type Stats struct {
	Totals

	Running     int // workers that are in a call
	Queued      int // records that are polled and not finished
	QueuedBytes int // the memory that they keep reachable

	// These are the sums of the partitions' values, or for the age, their maximum.
	Lag                  int64
	Retrying             int
	WaitingInRetryTopics int64
	Stalled              int
	OldestUnfinishedAge  time.Duration

	// Partitions are those assigned, sorted.
	Partitions []PartitionStats
}

// Totals are counts over a listener's lifetime.
type Totals struct {
	Finished    int64 // records that were handled, or that went from the handler to the dead letters
	Failures    int64 // handler calls that failed
	DeadLetters int64 // dead letters that the sink stored
	Skipped     int64 // records that a previous owner had finished

	RetryTopicWrites int64 // records that were written to a retry topic
	ManualSkips      int64 // records that Listener.Skip or Listener.DeadLetter finished
	Released         int64 // failing records that were released to a share group
	Evicted          int64 // queued records of blocked partitions that were dropped from memory, to be fetched again
}

// PartitionStats is a snapshot of one partition in a listener.
type PartitionStats struct {
	Topic     string
	Partition int32

	Unfinished  int64 // the first offset that is not finished, or -1 until a record has been polled
	Lag         int64 // the queued records, plus the consumer's lag unless IsRetryTopic or Config.ShareGroup is set
	Queued      int
	QueuedBytes int
	Running     int // keys that are being handled, or under Unordered, records
	Retrying    int // those that are waiting for their next attempt

	// OldestUnfinishedAge is the time since the timestamp of the first queued record, or since its poll if that is longer. In
	// a retry topic, the topic's delay is subtracted. It is 0 if no record is queued.
	OldestUnfinishedAge time.Duration

	IsRetryTopic        bool
	WaitingInRetryTopic int64 // records of a retry topic that are not queued yet

	Stalled   bool // see Config.StallTimeout
	Paused    bool // by the application
	Throttled bool // fetching is paused by MaxQueuedRecords or MaxQueuedBytes

	// LastFailure is the latest failure, unless the partition has advanced past that record. It contains the record's
	// payload, so it is omitted from JSON.
	LastFailure *Failure `json:"-"`

	// LastError is the text of LastFailure, or empty if that is nil.
	LastError string
}

// formatLastError sets LastError. It calls the application's Error method, so the caller must not hold Listener.mu.
func (s *PartitionStats) formatLastError() {
	if s.LastFailure != nil {
		s.LastError = s.LastFailure.Error()
	}
}

// Stats returns a snapshot, with no I/O.
func (l *Listener) Stats() Stats {
	stats := l.collectStats()
	for i := range stats.Partitions {
		stats.Partitions[i].formatLastError()
	}
	return stats
}

func (l *Listener) collectStats() Stats {
	l.lock()
	defer l.mu.Unlock()
	queued := l.backpressure.totalSize()
	stats := Stats{Totals: l.totals, Running: l.workers.runningJobCount(), Queued: queued.records, QueuedBytes: queued.bytes}
	for _, tp := range slices.SortedFunc(maps.Keys(l.partitions), kconsumer.TopicPartition.Compare) {
		partitionStats := l.collectPartitionStatsLocked(l.partitions[tp])
		stats.Partitions = append(stats.Partitions, partitionStats)
		stats.Lag += partitionStats.Lag
		stats.Retrying += partitionStats.Retrying
		stats.WaitingInRetryTopics += partitionStats.WaitingInRetryTopic
		stats.OldestUnfinishedAge = max(stats.OldestUnfinishedAge, partitionStats.OldestUnfinishedAge)
		if partitionStats.Stalled {
			stats.Stalled++
		}
	}
	return stats
}

func (l *Listener) collectPartitionStatsLocked(p *partition) PartitionStats {
	queued := p.usage.queuedSize()
	var unpolledCount int64
	if l.share == nil {
		unpolledCount, _ = l.consumer.CurrentLag(p.TopicPartition)
	}
	stats := PartitionStats{
		Topic:        p.Topic,
		Partition:    p.Partition,
		Unfinished:   -1,
		Lag:          int64(queued.records),
		IsRetryTopic: p.isRetryTopic,
		Stalled:      l.isStalledLocked(p),
		Queued:       queued.records,
		QueuedBytes:  queued.bytes,
		Paused:       l.paused.contains(p.TopicPartition),
		Throttled:    l.backpressure.isThrottled(&p.usage),
	}
	if p.isRetryTopic {
		stats.WaitingInRetryTopic = int64(p.delayed.tasks.length) + max(unpolledCount, 0)
	} else {
		stats.Lag += max(unpolledCount, 0)
	}
	if t := p.tracker.findOldestTask(); t != nil {
		stats.OldestUnfinishedAge = l.measureAge(t)
	}
	stats.Running, stats.Retrying = p.queues.countQueues()
	if p.position.Offset >= 0 {
		stats.Unfinished = p.tracker.findFirstUnfinished()
	}
	if failure := p.lastFailure.Load(); failure != nil && failure.storedOffset >= stats.Unfinished {
		stats.LastFailure = failure.Failure
	} else {
		p.lastFailure.CompareAndSwap(failure, nil) // releases the record's memory
	}
	return stats
}

func (l *Listener) measureAge(t *task) time.Duration {
	age := l.clock.now() - t.polledAt
	if t.record.Timestamp >= 0 {
		age = max(age, time.Since(t.record.Time()))
	}
	return max(age-l.retryTopics[t.record.Topic], 0)
}
