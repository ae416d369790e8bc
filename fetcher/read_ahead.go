package fetcher

const (
	// defaultPartitionBytes is what a Fetch requests of a partition that has caught up. It is also the least for a backlog
	// while memory allows, because each partition of a response costs the broker a read of its log.
	defaultPartitionBytes = 1 << 20

	// After a seek, a partition's window is seekWindowBytes, since the application may seek again. Once Poll has returned that
	// much, it grows by seekWindowGrowth bytes for each further byte.
	seekWindowBytes  = 1 << 20
	seekWindowGrowth = 4

	// The buffer of a paused partition is evicted once Poll has returned this many times MaxBufferedBytes of other partitions.
	// That frees its memory for them, and bounds the share of bytes that are fetched twice.
	pausedEvictionMultiple = 10
)

// readAhead limits how far one partition is fetched ahead of Poll. Its buffered and requested bytes stay within a window, so
// that no partition takes the memory of the others, and little is discarded by a seek or an eviction.
type readAhead struct {
	followsSeek bool

	isDeferred  bool // its window is full
	resumeBytes int  // the buffered bytes at which it is not

	// A range that starts at or after barrierOffset got no records, so they are fetched in order, which finds the cause.
	// It has no effect once the buffer has passed it.
	barrierOffset int64

	deliveredAtPause int64 // byteCounters.delivered when the partition stopped being fetchable
}

// computeWindow returns the bytes that p may have buffered and requested.
func (s *fetchScheduler) computeWindow(p *partitionFetch) int {
	window := s.limiter.maxPrefetchBytes() / max(s.backlogPartitionCount, 1)
	if p.readAhead.followsSeek {
		return int(min(int64(window), max(seekWindowBytes, seekWindowGrowth*(p.buffer.deliveredBytes-seekWindowBytes))))
	}
	return window
}

// computePartitionBytes returns how much of p a Fetch of fetchBytes should request, or 0 if p's window is too full.
func (s *fetchScheduler) computePartitionBytes(p *partitionFetch, fetchBytes int) int {
	window, maxBytes, pendingBytes := s.computeWindow(p), min(fetchBytes, s.config.MaxPartitionBytes), p.sumPendingBytes()
	heldBytes, maxHeldBytes := p.buffer.fetchedBytes+pendingBytes, window-min(window, maxBytes)/2
	p.readAhead.isDeferred, p.readAhead.resumeBytes = heldBytes > maxHeldBytes, max(maxHeldBytes-pendingBytes, 0)
	switch {
	case p.readAhead.isDeferred:
		return 0
	case s.hasLargePausedBuffers():
		return max(min(window/2, maxBytes), 1)
	default:
		return min(max(window-heldBytes, defaultPartitionBytes), maxBytes)
	}
}

// hasLargePausedBuffers reports whether fetches must be small, because any partition may be paused next, and the buffers of all
// must then fit.
func (s *fetchScheduler) hasLargePausedBuffers() bool {
	return s.limiter.pausedBytes > s.limiter.limit/8
}

// mayExceedWindow reports whether one range of p may be larger than its window, to have more batches.
func (s *fetchScheduler) mayExceedWindow(p *partitionFetch) bool {
	isSeeking := p.readAhead.followsSeek && p.buffer.deliveredBytes < seekWindowGrowth*seekWindowBytes
	return !isSeeking && !s.hasLargePausedBuffers()
}

// isWindowFull reports whether p was left out of a Fetch for its window, and Poll has yet to take enough of it.
func (p *partitionFetch) isWindowFull() bool {
	return p.readAhead.isDeferred && p.buffer.fetchedBytes > p.readAhead.resumeBytes && len(p.buffer.fetches) > 0
}

// resumeIfDrained follows each time that Poll has taken records of p.
func (s *fetchScheduler) resumeIfDrained(p *partitionFetch) {
	if p.readAhead.isDeferred && !p.isWindowFull() {
		p.readAhead.isDeferred = false
		if p.broker != nil {
			s.wake(p.broker)
		}
	}
}

// mayFetchAhead reports whether a range of p may start at offset, which is past its buffer's fetchOffset. The offsets before it
// must fit in the window, or the range would hold memory that they need.
func (s *fetchScheduler) mayFetchAhead(p *partitionFetch, offset int64) bool {
	return offset < p.ends.Fetchable && !p.isPastBarrier(offset) && p.estimate.isKnown() &&
		p.estimate.estimateBytes(offset-p.buffer.fetchOffset) < s.computeWindow(p)
}

// isPastBarrier reports whether a range of p that starts at offset must wait for the ranges before it.
func (p *partitionFetch) isPastBarrier(offset int64) bool {
	barrier := p.readAhead.barrierOffset
	return barrier > 0 && barrier >= p.buffer.fetchOffset && offset >= barrier
}

func (p *partitionFetch) setBarrier(offset int64) {
	if !p.isPastBarrier(offset) {
		p.readAhead.barrierOffset = offset
	}
}

// isLongPaused reports whether the buffer of p, which is not fetchable, should be evicted even if no response needs its memory.
func (s *fetchScheduler) isLongPaused(p *partitionFetch) bool {
	return (s.counters.delivered-p.readAhead.deliveredAtPause)/pausedEvictionMultiple > int64(s.limiter.limit)
}
