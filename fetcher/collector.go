package fetcher

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Collector connects the subscription to a Fetcher. Its methods need the lock of the control state, and take the Fetcher's.
type Collector struct {
	fetcher *Fetcher
	state   *subscription.State

	metadata      *metadata.Snapshot // the last that the Fetcher was given
	hasUnassigned bool               // the Fetcher may have partitions that the consumer no longer has
}

// NewCollector returns the Collector between state and fetcher.
func NewCollector(state *subscription.State, fetcher *Fetcher) *Collector {
	return &Collector{fetcher: fetcher, state: state, metadata: state.Metadata()}
}

// SyncPartitions passes the subscription's changes to the Fetcher. A seek or a revocation thereby fences the partition's buffer
// and its fetch in flight. It takes constant time if nothing has changed.
func (c *Collector) SyncPartitions() {
	changed := c.state.TakeChangedPartitions()
	if len(changed) == 0 && c.metadata == c.state.Metadata() && (!c.hasUnassigned || !c.state.IsSettled()) {
		return
	}
	f := c.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.flushEvents()
	c.metadata = c.state.Metadata()
	f.scheduler.metadata, f.scheduler.needsRouting = c.metadata, true
	for _, owner := range changed {
		c.syncPartition(owner)
	}
	if c.hasUnassigned && c.state.IsSettled() { // until then, an eager rebalance may bring a partition back to its buffer
		c.hasUnassigned = false
		f.scheduler.removeUnassigned()
	}
}

func (c *Collector) syncPartition(owner *subscription.Partition) {
	f := c.fetcher
	spec := partitionSpec{
		TopicPartition: owner.TopicPartition, ownership: owner.Ownership(), topic: owner.TopicIdentity(),
		isAssigned: owner.AssignmentState() != subscription.Unassigned, isFetchable: owner.IsFetchable(),
	}
	if !spec.isAssigned {
		if p := f.scheduler.partitions[owner.TopicPartition]; p != nil && p.owner == owner {
			p.isAssigned, p.isFetchable, c.hasUnassigned = false, false, true
		}
		return
	}
	spec.leader, spec.leaderEpoch = owner.Leader()
	position, isKnown := owner.Position()
	if !isKnown {
		position = subscription.NoPosition
	}
	p := f.scheduler.updatePartition(spec, position.Offset)
	p.owner = owner
	f.offer(p)
}

// SyncEndOffsets applies the end offsets of recent Fetch responses to the subscription.
func (c *Collector) SyncEndOffsets() {
	f := c.fetcher
	if !f.hasEndOffsets.Load() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.scheduler.endOffsetUpdates {
		p.hasUnappliedEnds = false
		if p.ends.HighWatermark >= 0 && p.owner.Ownership() == p.ownership {
			p.owner.UpdateEndOffsets(p.ends)
		}
	}
	clear(f.scheduler.endOffsetUpdates)
	f.scheduler.endOffsetUpdates = f.scheduler.endOffsetUpdates[:0]
	f.hasEndOffsets.Store(false)
}

// pollResult is the records that one Collect has taken so far.
type pollResult struct {
	spans          []recordspan.Span
	recordCount    int
	remainingBytes int // of chunks, after which it takes no further one
}

// Collect returns up to limit buffered records, or one partition's error, and advances the positions. It serves the partitions
// round-robin, so a backlog on one does not delay the others.
func (c *Collector) Collect(limit int, now time.Time) (kafka.Records, error) {
	c.SyncPartitions()
	f := c.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	f.scheduler.controller.setPollWaiting(f.ready.first == nil)
	if f.ready.first == nil {
		return kafka.Records{}, nil
	}
	usedBytes := f.limiter.usedBytes
	result := pollResult{remainingBytes: f.limiter.maxPollBytes()}
	err := c.collectReady(&result, limit, now)
	if f.limiter.usedBytes != usedBytes || f.ready.first == nil { // most polls release nothing, and leave records
		f.allocateMemory()
		f.flushEvents()
	}
	return kafka.Fetched(result.spans), err
}

func (c *Collector) collectReady(result *pollResult, limit int, now time.Time) error {
	f := c.fetcher
	for f.ready.first != nil && result.recordCount < limit && result.remainingBytes > 0 {
		p := f.ready.first
		if !p.isFetchable {
			f.ready.pop()
			continue
		}
		if f.ready.isWithinTimeSlice(now) {
			countBefore := result.recordCount
			hasMore := result.takeRecords(p, limit-countBefore)
			f.scheduler.resumeIfDrained(p)
			if hasMore && f.ready.countRecords(result.recordCount-countBefore) {
				break
			}
		}
		broker, err := p.buffer.peekError()
		if err != nil && result.recordCount > 0 {
			break // the next poll returns the error
		}
		f.ready.pop()
		if err == nil {
			f.offer(p)
		} else if err := c.handleError(p, broker, err, now); err != nil {
			return err
		}
	}
	return nil
}

// takeRecords moves up to limit records from p's buffer to r, and reports whether there are more.
func (r *pollResult) takeRecords(p *partitionFetch, limit int) (hasMore bool) {
	firstSpan := len(r.spans)
	hasMore = p.buffer.take(limit, func(chunk *batch.Chunk, entries []batch.Entry, nextOffset int64) (needsMore bool) {
		lastOffset := int64(-1)
		if len(entries) > 0 {
			lastOffset = chunk.Offset(&entries[len(entries)-1])
			chunk.Retain()
			r.spans = append(r.spans, recordspan.Span{
				Topic: p.Topic, Partition: p.Partition, Ownership: uint64(p.ownership),
				Chunk: chunk, Entries: entries, Start: r.recordCount, End: r.recordCount + len(entries),
			})
			r.recordCount += len(entries)
			r.remainingBytes -= len(chunk.Data)
		}
		p.failures.returnedCount, p.failures.lastErr = 0, nil
		p.owner.Advance(subscription.Position{Offset: nextOffset, Epoch: chunk.LeaderEpoch}, len(entries), lastOffset)
		return r.remainingBytes > 0
	})
	if len(r.spans) > firstSpan {
		position, _ := p.owner.Position()
		last := &r.spans[len(r.spans)-1]
		last.Next, last.NextEpoch = position.Offset, position.Epoch
	}
	return hasMore
}

// handleError handles the error at the front of p's buffer, and returns it if the application must act. The partition is
// fetched again after a back-off, so the error recurs for as long as its cause does.
func (c *Collector) handleError(p *partitionFetch, broker string, err error, now time.Time) error {
	f := c.fetcher
	f.scheduler.clearBuffer(p)
	p.failures.returnedCount++
	p.failures.retry = backoff.Retry{At: now.Add(f.config.Retry.Delay(p.failures.returnedCount))}
	f.flushEvents()
	if errors.Is(err, kerr.OffsetOutOfRange) && p.owner.HandleOutOfRange(now) {
		if p.failures.returnedCount > 2 { // ListOffsets keeps finding the position in range
			f.config.Logger.Warn("fetch failed; will retry", "error", p.wrapError(broker, err))
		}
		return nil
	}
	if batchErr, isBatchErr := errors.AsType[*batch.Error](err); isBatchErr {
		err = &kafka.BatchError{FirstOffset: batchErr.First, LastOffset: batchErr.Last, Err: batchErr.Err}
	}
	p.failures.lastErr = p.wrapError(broker, err)
	return p.failures.lastErr
}
