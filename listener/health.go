package listener

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// ErrPartitionStalled is from [Listener.Health]: a partition has lag, and has not advanced for Config.StallTimeout.
var ErrPartitionStalled = errors.New("a partition makes no progress")

// Health returns nil if the listener is able to finish records, or else an error that names the cause. It does no I/O.
// The first row that applies gives the error:
//
//	Run has not been called                        kconsumer.ErrStarting
//	Run is shutting down or has returned           kconsumer.ErrClosed, and the cause
//	the consumer is unhealthy                      that of kconsumer.Consumer.Health
//	a dead-letter or retry topic is unusable       that of TopicSink.CheckTopics
//	a handler is stuck, or a record keeps failing  ErrPartitionStalled, and the last failure
//
// Use it for alerts. A readiness probe should call ConsumerStatus().Health() instead: a stalled partition moves to each
// new instance, so one poison record would block the rollout of its own fix.
func (l *Listener) Health() error {
	l.lock()
	isRunning, isStopping, stopCause, sinkErr := l.isRunning, l.isStopping, l.stopCause, l.sinkCheckErr
	stall, stalledCount := l.findLongestStallLocked()
	l.mu.Unlock()
	switch {
	case isStopping:
		return errors.Join(kconsumer.ErrClosed, stopCause)
	case !isRunning:
		return fmt.Errorf("%w: Run has not been called", kconsumer.ErrStarting)
	}
	if err := l.client.Health(); err != nil {
		return err
	}
	if sinkErr != nil || stalledCount == 0 {
		return sinkErr
	}
	err := fmt.Errorf("%w: %s-%d has been at offset %d for %v, with %d running and %d retrying (stalled partitions: %d)", ErrPartitionStalled,
		stall.Topic, stall.Partition, stall.Unfinished, stall.For.Round(time.Second), stall.Running, stall.Retrying, stalledCount)
	if stall.LastFailure != nil {
		return fmt.Errorf("%w: %w", err, stall.LastFailure)
	}
	return err
}

func (l *Listener) findLongestStallLocked() (longest Stall, stalledCount int) {
	for _, tp := range slices.SortedFunc(maps.Keys(l.partitions), kconsumer.TopicPartition.Compare) {
		p := l.partitions[tp]
		if !l.isStalledLocked(p) {
			continue
		}
		stalledCount++
		if duration := p.stallDetector.measureDuration(time.Now()); duration > longest.For {
			longest = Stall{PartitionStats: l.collectPartitionStatsLocked(p), For: duration}
		}
	}
	return longest, stalledCount
}
