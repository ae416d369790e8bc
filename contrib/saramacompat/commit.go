package saramacompat

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Commit stores the marks of all claims, and reports a failure on the Errors channel.
func (s *session) Commit() {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	if !s.hasEnded.Load() {
		s.commitClaims(s.claims.Load().list())
	}
}

func (s *session) runAutoCommit() {
	ticker := time.NewTicker(s.config.Consumer.Offsets.AutoCommit.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.Commit()
		case <-s.ctx.Done():
			return
		}
	}
}

// newCommitContext returns a context that outlives the session's. A member that cannot reach its coordinator for the session
// timeout has lost its partitions, so a longer wait would gain nothing.
func (s *session) newCommitContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), s.config.Consumer.Group.Session.Timeout)
}

// commitClaims stores the marks that have changed. It needs commitMu.
func (s *session) commitClaims(claims []*claim) {
	ctx, cancel := s.newCommitContext()
	defer cancel()
	type pendingMark struct {
		claim       *claim
		changeCount uint64
	}
	var offsets []kconsumer.Offset
	pending := map[kconsumer.TopicPartition]pendingMark{}
	for _, c := range claims {
		if offset, changeCount, found := c.findUncommitted(); found && s.resolveNegativeOffset(ctx, &offset) {
			offsets = append(offsets, offset)
			pending[c.tp] = pendingMark{c, changeCount}
		}
	}
	// Even with no offsets, this renews the commits of idle partitions before they expire.
	err := s.consumer.CommitOffsets(ctx, offsets...)
	commitErr, isCommitErr := errors.AsType[*kconsumer.CommitError](err)
	switch {
	case isCommitErr:
		for _, failure := range commitErr.Failed {
			delete(pending, failure.TopicPartition())
			s.errors.send(newConsumerError(failure.TopicPartition(), translateError(failure.Err)))
		}
	case err != nil:
		for tp := range pending {
			s.errors.send(newConsumerError(tp, translateError(err)))
		}
		return
	}
	for _, stored := range pending {
		stored.claim.markStored(stored.changeCount)
	}
}

// resolveNegativeOffset replaces an offset such as OffsetOldest, and reports whether the offset can be committed. sarama commits
// it as it is, after which the partition starts at Consumer.Offsets.Initial.
func (s *session) resolveNegativeOffset(ctx context.Context, offset *kconsumer.Offset) bool {
	if offset.Offset >= 0 {
		return true
	}
	listOffsets, tp := s.consumer.HighWatermarks, offset.TopicPartition()
	if s.config.Consumer.Offsets.Initial == sarama.OffsetOldest {
		listOffsets = s.consumer.BeginningOffsets
	}
	listed, err := listOffsets(ctx, tp)
	if err != nil {
		s.errors.send(newConsumerError(tp, translateError(err)))
		return false
	}
	offset.Offset = listed[tp]
	return true
}

// commitStartOffset stores the offset that OffsetNewest resolved to, so that the next owner does not skip the records after it.
// ResetLatest guarantees that only by the first record, and ConsumeClaim begins earlier. The claim has no mark to
// keep in order yet, so it omits commitMu, and the consumer merges the commits of all claims.
func (s *session) commitStartOffset(c *claim, offset int64) error {
	if c.getMark().changeCount > 0 { // it may have been committed already
		return nil
	}
	ctx, cancel := s.newCommitContext()
	defer cancel()
	return s.consumer.CommitOffsets(ctx, kconsumer.Offset{Topic: c.tp.Topic, Partition: c.tp.Partition, Offset: offset})
}
