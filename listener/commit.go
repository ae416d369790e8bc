package listener

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// markInterval is the interval at which finished offsets are passed to MarkDone, for the consumer's auto-commit. It is
// also the time slice after which a worker's claim is preempted.
const markInterval = 100 * time.Millisecond

// maxRetriesPerMark is about how many retry states are encoded in each markInterval. In an outage, encoding them all would
// hold Listener.mu most of the time. A partition that is passed over is still marked once in each commit interval.
const maxRetriesPerMark = 2000

// markOffsetLocked passes the snapshot of p's tracker to MarkDone. The lock keeps these calls in order.
func (l *Listener) markOffsetLocked(p *partition) {
	if p.position.Ownership == 0 || !p.isMarkStale && p.queues.isIdle() {
		return
	}
	set, epoch := p.tracker.takeSnapshot()
	offset := withFinishedSet(p.newOffset(set.start), set, p.topicID)
	offset.LeaderEpoch = kconsumer.EpochOf(epoch)
	offset.Ownership = p.position.Ownership
	p.isMarkStale = false
	// MarkDone fails if p is lost or its offset was reset, and a callback for that follows.
	if offset != p.markedOffset && l.consumer.MarkDone(offset) == nil {
		p.markedOffset = offset
	}
}

// commitJob commits the job's finished tasks and retry state, if it has any. It retries until the job's partitions are
// cancelled or the consumer fails.
func (l *Listener) commitJob(j *job) {
	var hasChanged bool
	l.withLock(func() {
		hasChanged = l.applyJobResultLocked(j)
		for _, p := range j.partitions {
			if hasChanged && p.isMarkStale && l.obsoleteRunning[p.TopicPartition] != p {
				l.markOffsetLocked(p)
			}
		}
	})
	if !hasChanged {
		return
	}
	ctx := j.partitions[0].ctx
	if l.config.Batch.AcrossPartitions { // the other partitions still need the commit if one is cancelled
		ctx = l.handlerCtx
	}
	if l.share != nil { // the consumer retries an acknowledgement for as long as it can succeed
		err := l.share.consumer.CommitSync(ctx)
		if _, hasFailures := errors.AsType[*kconsumer.AcknowledgeError](err); hasFailures || err != nil && ctx.Err() == nil {
			l.reportError(err)
		}
		return
	}
	for failureCount := 1; ctx.Err() == nil; failureCount++ {
		err := l.commitMarkedOffsets(ctx, j.partitions)
		if err == nil || ctx.Err() != nil || kconsumer.IsFatal(err) {
			return
		}
		l.reportError(err)
		waitForSignal(ctx.Done(), l.retryPolicy.computeBackoff(failureCount))
	}
}

// commitMarkedOffsets commits the marked offsets of all partitions. It returns an error if one of required needs a retry.
func (l *Listener) commitMarkedOffsets(ctx context.Context, required []*partition) error {
	if l.config.Store != nil {
		return l.saveOffsets(ctx)
	}
	err := l.consumer.CommitSync(ctx)
	needsRetry := func(failed *kconsumer.PartitionError) bool {
		return !errors.Is(failed, kconsumer.ErrStale) &&
			slices.ContainsFunc(required, func(p *partition) bool { return p.TopicPartition == failed.TopicPartition() })
	}
	if commitErr, ok := errors.AsType[*kconsumer.CommitError](err); ok && !slices.ContainsFunc(commitErr.Failed, needsRetry) {
		return nil
	}
	return err
}
