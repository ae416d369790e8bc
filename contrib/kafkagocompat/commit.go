package kafkagocompat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// CommitMessages commits, for each partition, the offset after its highest message. With a CommitInterval it returns at once, and
// the offsets are committed periodically, before a rebalance and on Close. Otherwise it waits for the result, and for any
// rebalance that is under way.
//
// A message whose partition has moved to another member is not committed, and gives no error: that member reads it again.
// After Close, the error is [io.ErrClosedPipe].
func (r *Reader) CommitMessages(ctx context.Context, messages ...kafka.Message) error {
	if !r.isInGroup() {
		return errRequiresGroup
	}
	for i := range messages {
		if m := &messages[i]; m.Offset < -1 || m.Offset == math.MaxInt64 || m.Partition < 0 || m.Partition > math.MaxInt32 {
			return fmt.Errorf("cannot commit offset %d of partition %d of topic %q: out of range", m.Offset, m.Partition, m.Topic)
		}
	}
	if r.isClosed() {
		return io.ErrClosedPipe
	}
	if len(messages) == 0 {
		return nil
	}
	if r.config.CommitInterval > 0 {
		return r.addPendingOffsets(ctx, messages)
	}
	for {
		if needsRetry, err := r.commitInGeneration(ctx, messages); !needsRetry {
			return err
		}
	}
}

// forEachCommit calls f with the offset of each message that is not stale. It needs mu.
func (r *Reader) forEachCommit(messages []kafka.Message, f func(p *partitionState, offset int64)) (err error) {
	for i := range messages {
		message := &messages[i]
		p := r.group.findPartition(kconsumer.TopicPartition{Topic: message.Topic, Partition: int32(message.Partition)})
		switch offset := message.Offset + 1; {
		case p.isStale(offset):
		case p.isAssigned:
			f(p, offset)
		default:
			err = fmt.Errorf("cannot commit %v, from which this reader has returned no message: %w", p.TopicPartition, kconsumer.ErrNotAssigned)
		}
	}
	return err
}

// syncCommit is one attempt at a synchronous commit.
type syncCommit struct {
	highest         map[*partitionState]int64
	offsets         []kconsumer.Offset
	assignmentCount int   // when it was prepared
	unassignedErr   error // for the messages that it omits
}

// commitInGeneration commits synchronously, once the group is stable.
func (r *Reader) commitInGeneration(ctx context.Context, messages []kafka.Message) (needsRetry bool, err error) {
	var commit syncCommit
	err = r.waitUntil(ctx, func() bool {
		if r.group.isStable {
			commit = r.prepareCommit(messages)
		}
		return r.group.isStable
	})
	if err != nil || len(commit.offsets) == 0 {
		return false, cmp.Or(err, commit.unassignedErr)
	}
	err = r.consumer.Load().CommitOffsets(ctx, commit.offsets...)
	if err != nil && !isStaleCommit(err) {
		return false, r.translateCallError(ctx, err)
	}
	return r.applyCommit(commit, err != nil)
}

// prepareCommit needs mu.
func (r *Reader) prepareCommit(messages []kafka.Message) syncCommit {
	commit := syncCommit{highest: map[*partitionState]int64{}, assignmentCount: r.group.assignmentCount}
	commit.unassignedErr = r.forEachCommit(messages, func(p *partitionState, offset int64) { commit.highest[p] = max(commit.highest[p], offset) })
	for p, offset := range commit.highest {
		commit.offsets = append(commit.offsets, p.newCommit(offset))
	}
	return commit
}

// applyCommit records commit as accepted, unless it was stale because of a rebalance.
func (r *Reader) applyCommit(commit syncCommit, isStale bool) (needsRetry bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isStale && (!r.group.isStable || r.group.assignmentCount != commit.assignmentCount) {
		return true, nil
	}
	for p, offset := range commit.highest {
		p.acceptedOffset = offset
	}
	r.notifyIfRevoking()
	return false, commit.unassignedErr
}

// isStaleCommit reports whether err only lists partitions that were revoked, lost or deleted.
func isStaleCommit(err error) bool {
	commitErr, isCommitErr := errors.AsType[*kconsumer.CommitError](err)
	return isCommitErr && !slices.ContainsFunc(commitErr.Failed, func(failure *kconsumer.PartitionError) bool {
		return !errors.Is(failure, kconsumer.ErrStale) && !errors.Is(failure, kconsumer.ErrNotAssigned)
	})
}

// addPendingOffsets waits for the first assignment.
func (r *Reader) addPendingOffsets(ctx context.Context, messages []kafka.Message) error {
	var unassignedErr error
	err := r.waitUntil(ctx, func() bool {
		if r.group.assignmentCount == 0 {
			return false
		}
		unassignedErr = r.forEachCommit(messages, func(p *partitionState, offset int64) {
			p.pendingOffset = max(p.pendingOffset, offset)
			p.acceptedOffset = p.pendingOffset
		})
		r.notifyIfRevoking()
		return true
	})
	return cmp.Or(err, unassignedErr)
}

func (r *Reader) runCommitLoop() {
	for ticks := time.Tick(r.config.CommitInterval); ; {
		select {
		case <-r.ctx.Done():
			return
		case <-ticks:
			_ = r.flushPendingOffsets(r.ctx) // it logs the error
		}
	}
}

// flushPendingOffsets commits the pending offsets. If that fails, they stay pending.
func (r *Reader) flushPendingOffsets(ctx context.Context) error {
	r.flushMu.Lock()
	defer r.flushMu.Unlock()
	var commits []kconsumer.Offset
	r.mu.Lock()
	for _, p := range r.group.partitions {
		if p.pendingOffset > 0 && r.group.isStable {
			commits = append(commits, p.newCommit(p.pendingOffset))
		}
	}
	r.mu.Unlock()
	if len(commits) == 0 {
		return nil
	}
	if err := r.consumer.Load().CommitOffsets(ctx, commits...); err != nil {
		if !errors.Is(err, context.Canceled) {
			r.consumerConfig.Logger.Error("commit failed", "group", r.config.GroupID, "error", err)
		}
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, commit := range commits {
		if p := r.group.findPartition(commit.TopicPartition()); p.pendingOffset == commit.Offset {
			p.pendingOffset = 0
		}
	}
	return nil
}
