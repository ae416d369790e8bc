package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const endCheckInterval = 20 * time.Millisecond

// timeLimit implements --until: each partition ends before its first record whose timestamp is at or after time. A nil
// timeLimit is no limit.
type timeLimit struct {
	time time.Time

	mu    sync.Mutex
	stops map[kconsumer.TopicPartition]partitionStop
}

// partitionStop is where a partition has reached the time limit.
type partitionStop struct {
	offset     int64 // of the first record that must not be printed
	doneOffset int64 // follows the last record that its poll has to print; 0 if there is none
}

func newTimeLimit(limit time.Time) *timeLimit {
	return &timeLimit{time: limit, stops: map[kconsumer.TopicPartition]partitionStop{}}
}

// countPrintable returns how many of one partition's records precede the limit.
func (l *timeLimit) countPrintable(tp kconsumer.TopicPartition, records kconsumer.Records) (count int) {
	if l == nil {
		return records.Len()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	stop, isStopped := l.stops[tp]
	var doneOffset int64
	for r := range records.All() {
		if isStopped && r.Offset >= stop.offset {
			break
		}
		if !r.Time().Before(l.time) {
			l.stops[tp] = partitionStop{offset: r.Offset, doneOffset: doneOffset}
			break
		}
		doneOffset = r.Offset + 1
		count++
	}
	return count
}

// pauseStopped pauses the partitions of a poll that have reached the limit. It must be called before the next Poll,
// which may revoke and reassign them.
func (l *timeLimit) pauseStopped(consumer *kconsumer.Consumer, records kconsumer.Records) {
	if l == nil {
		return
	}
	for tp, partitionRecords := range records.Partitions() {
		if l.countPrintable(tp, partitionRecords) < partitionRecords.Len() {
			_ = consumer.Pause(tp) // it fails only if tp has been revoked
		}
	}
}

// isPrinted reports whether the partition is done up to the limit, or up to endOffset.
func (l *timeLimit) isPrinted(p kconsumer.PartitionStats, endOffset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	stop, isStopped := l.stops[kconsumer.TopicPartition{Topic: p.Topic, Partition: p.Partition}]
	return p.Done >= endOffset || isStopped && p.Done >= stop.doneOffset
}

// waitForTimeLimit returns errReachedEnd once every record before the limit is printed. Without --until-end, it first
// waits for a limit that is in the future.
func (r *runner) waitForTimeLimit(ctx context.Context) error {
	if r.followsUntilLimit {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(r.timeLimit.time)):
		}
	}
	partitions, err := r.listSelectedPartitions(ctx)
	if err != nil {
		return err
	}
	ends, err := r.consumer.HighWatermarks(ctx, partitions...)
	if err != nil {
		return err
	}
	isMember := r.config.GroupID != "" && len(r.selection.partitions) == 0
	return runPeriodically(ctx, endCheckInterval, func() error {
		stats := r.consumer.Stats()
		hasAssignment := stats.Group.State == kconsumer.MemberStable || !isMember && len(stats.Partitions) >= len(partitions)
		isBehind := func(p kconsumer.PartitionStats) bool {
			return !r.timeLimit.isPrinted(p, ends[kconsumer.TopicPartition{Topic: p.Topic, Partition: p.Partition}])
		}
		if hasAssignment && !slices.ContainsFunc(stats.Partitions, isBehind) {
			return errReachedEnd
		}
		return nil
	})
}

// listSelectedPartitions returns the selected partitions of r.topics that exist now.
func (r *runner) listSelectedPartitions(ctx context.Context) ([]kconsumer.TopicPartition, error) {
	found, err := r.consumer.DescribeTopics(ctx, r.topics...)
	if err != nil {
		return nil, err
	}
	return r.selection.filterAllPartitions(r.topics, found)
}
