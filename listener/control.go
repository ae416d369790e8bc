package listener

import (
	"context"
	"fmt"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// partitionSet is a set of partitions that can also contain all but some. The zero value is empty.
type partitionSet struct {
	containsByDefault bool
	overrides         map[kconsumer.TopicPartition]bool
}

func (s *partitionSet) contains(tp kconsumer.TopicPartition) bool {
	return s.containsByDefault != s.overrides[tp]
}

func (s *partitionSet) setMembership(tp kconsumer.TopicPartition, isMember bool) {
	if isMember == s.containsByDefault {
		delete(s.overrides, tp)
		return
	}
	if s.overrides == nil {
		s.overrides = map[kconsumer.TopicPartition]bool{}
	}
	s.overrides[tp] = true
}

// Pause stops starting the partitions' records, and lets running handlers finish. It applies until Resume, even to a
// partition that is assigned later, or is revoked and assigned again. With Config.ShareGroup, Pause and Resume only report an
// error to Config.OnError.
func (l *Listener) Pause(partitions ...kconsumer.TopicPartition) {
	l.setPaused("Pause", true, partitions)
}

// Resume undoes Pause or PauseAll for the partitions.
func (l *Listener) Resume(partitions ...kconsumer.TopicPartition) {
	l.setPaused("Resume", false, partitions)
}

// PauseAll pauses every partition, including those assigned later. The listener stays in its group.
func (l *Listener) PauseAll() { l.setAllPaused(true) }

// ResumeAll resumes every partition, whether Pause or PauseAll paused it.
func (l *Listener) ResumeAll() { l.setAllPaused(false) }

func (l *Listener) setPaused(method string, isPaused bool, partitions []kconsumer.TopicPartition) {
	if l.config.ShareGroup {
		l.reportError(newShareMethodError(method, "records are acquired from all partitions together, so use PauseAll and ResumeAll"))
		return
	}
	l.lock()
	defer l.mu.Unlock()
	for _, tp := range partitions {
		l.paused.setMembership(tp, isPaused)
		if p := l.partitions[tp]; p != nil {
			l.updatePartitionLocked(p)
		}
	}
}

func (l *Listener) setAllPaused(isPaused bool) {
	l.lock()
	defer l.mu.Unlock()
	l.paused = partitionSet{containsByDefault: isPaused}
	for _, p := range l.partitions {
		l.updatePartitionLocked(p)
	}
	l.wakeSharePollLocked()
}

// Seek makes offset the next record of an assigned partition to be handled, once its running handlers have returned.
// Every record from offset on runs, even if it was finished before, and every record before it counts as finished. To
// pass over one record, use [Listener.Skip].
//
// An offset outside the log gives [kconsumer.ErrOffsetOutOfRange]. Unless the consumer's cached bounds include offset,
// Seek requests the current ones, for up to Consumer.DefaultAPITimeout.
func (l *Listener) Seek(tp kconsumer.TopicPartition, offset int64) error {
	if l.config.ShareGroup {
		return newShareMethodError("Seek", "a member of a share group has no position")
	}
	var err error
	l.withLock(func() { _, err = l.findActivePartitionLocked(tp) })
	if err != nil {
		return err
	}
	if err := l.checkOffsetInLog(tp, offset); err != nil {
		return newRecordError(tp, offset, err)
	}
	l.lock()
	defer l.mu.Unlock()
	p, err := l.findActivePartitionLocked(tp)
	if err != nil {
		return err
	}
	if err := l.consumer.Seek(tp, offset); err != nil {
		return err
	}
	l.discardTasksLocked(p)
	p.tracker = newOffsetTracker(offset, finishedSet{})
	p.position.Offset = offset
	p.position.LeaderEpoch = kconsumer.LeaderEpoch{}
	l.recordSeekLocked(p, func() error { return l.consumer.Seek(tp, offset) })
	l.maybeResumeFetchLocked(p)
	l.updatePartitionLocked(p)
	return nil
}

// checkOffsetInLog returns an error unless offset is between the log start offset and the high watermark, inclusive.
func (l *Listener) checkOffsetInLog(tp kconsumer.TopicPartition, offset int64) error {
	if cached, isKnown := l.consumer.CurrentWatermarks(tp); isKnown && max(cached.LogStart, 0) <= offset && offset <= cached.High {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.consumer.Config().DefaultAPITimeout)
	defer cancel()
	starts, err := l.consumer.BeginningOffsets(ctx, tp)
	if err != nil {
		return fmt.Errorf("listing the log start offset: %w", err)
	}
	ends, err := l.consumer.HighWatermarks(ctx, tp)
	if err != nil {
		return fmt.Errorf("listing the high watermark: %w", err)
	}
	if offset < starts[tp] || offset > ends[tp] {
		return fmt.Errorf("%w: the log starts at %d and ends at %d", kconsumer.ErrOffsetOutOfRange, starts[tp], ends[tp])
	}
	return nil
}
