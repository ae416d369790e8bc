package fetcher

import (
	"cmp"
	"slices"
)

// responseOverheadBytes bounds what a Fetch response has for each partition besides its records and aborted transactions.
const responseOverheadBytes = 384

// rangeCandidate is a gap of a partition that has a backlog, and the bytes that its window allows.
type rangeCandidate struct {
	partition   *partitionFetch
	gap         offsetInterval
	targetBytes int
}

func (c rangeCandidate) isAhead() bool { return c.gap.start > c.partition.buffer.fetchOffset }

// getPriority is lowest for a gap that later ranges are waiting for, and highest for a range that only extends a prefetch.
func (c rangeCandidate) getPriority() int {
	switch {
	case c.gap.end != unboundedOffset:
		return 0
	case !c.isAhead():
		return 1
	default:
		return 2
	}
}

// fetchPlan is the partitions of one Fetch.
type fetchPlan struct {
	ranges        []requestedRange // those of partitions that have caught up come first
	caughtUpCount int
	maxBytes      int
	reservedBytes int
}

// computeFetchBytes returns the size of b's next Fetch. Together, those of all connections take at most two thirds of the
// memory that may be reserved, and leave the rest for the responses that wait for Poll or for an earlier range.
func (s *fetchScheduler) computeFetchBytes(b *brokerState) int {
	if s.forcesRanges {
		return singleBatchBytes
	}
	share := s.limiter.reservationBudget() / 3 * 2 / max(s.backlogConnectionCount, 1)
	return max(min(b.fetchSize.size, max(share, minFetchBytes), s.getMaxFetchBytes()), 1)
}

func (s *fetchScheduler) getMaxFetchBytes() int {
	return min(s.config.MaxBytes, s.limiter.maxFetchBytes(), max(s.config.MaxResponseBytes/2, 1))
}

// computeUnreservedBytes returns the size of a Fetch that reserves no memory until its response arrives.
func (s *fetchScheduler) computeUnreservedBytes(fetchBytes int) int {
	share := s.limiter.unreservedBudget() / max(s.activeBrokerCount, 1)
	return min(max(min(fetchBytes, share), s.config.MinBytes), s.getMaxFetchBytes())
}

// computeReservableBytes returns the memory that b's next Fetch may reserve. Brokers that have a backlog get equal shares.
func (s *fetchScheduler) computeReservableBytes(b *brokerState) int {
	size := s.limiter.reservableBytes()
	if reserved := b.sumReservedBytes(); reserved > 0 {
		size = min(size, s.limiter.reservationBudget()/max(s.backlogBrokerCount, 1)-reserved)
	}
	return size
}

// findCandidate returns what to fetch next of p, which has a backlog.
func (s *fetchScheduler) findCandidate(p *partitionFetch, fetchBytes int) (candidate rangeCandidate, found bool) {
	candidate = rangeCandidate{partition: p, gap: p.findGap(), targetBytes: min(fetchBytes, s.config.MaxPartitionBytes)}
	gap := &candidate.gap
	if gap.end != unboundedOffset && p.estimate.estimateBytes(gap.end-gap.start) > 2*s.limiter.maxPrefetchBytes() && !s.forcesRanges {
		p.buffer.discardAhead() // the records have grown, so those ranges would hold their memory for a long time
	}
	if candidate.isAhead() && !s.mayFetchAhead(p, gap.start) {
		return candidate, false
	}
	// The ranges after a gap cannot leave the window until it is filled.
	if gap.end == unboundedOffset || p.buffer.getContiguousBytes() > s.computeWindow(p) {
		candidate.targetBytes = s.computePartitionBytes(p, fetchBytes)
	}
	return candidate, candidate.targetBytes > 0
}

// planBacklog adds ranges of the candidates to plan. If their memory cannot be reserved, only a connection that must make
// progress for its broker, as isRequired says, gets any. Its response then waits on the socket.
func (s *fetchScheduler) planBacklog(b *brokerState, plan *fetchPlan, candidates []rangeCandidate, fetchBytes int, isRequired bool) {
	slices.SortStableFunc(candidates, func(x, y rangeCandidate) int {
		return cmp.Or(cmp.Compare(x.getPriority(), y.getPriority()), cmp.Compare(x.partition.lastServed, y.partition.lastServed))
	})
	withoutBacklog := *plan
	reservable := s.computeReservableBytes(b)
	s.addRanges(b, plan, candidates, max(min(fetchBytes, reservable/8*7-plan.maxBytes), fetchBytes/4, 1))
	plan.reservedBytes += responseOverheadBytes * len(plan.ranges)
	if plan.reservedBytes <= reservable {
		return
	}
	s.waitForMemory(b, plan.reservedBytes)
	*plan = withoutBacklog
	if isRequired {
		plan.maxBytes = 0
		s.addRanges(b, plan, slices.DeleteFunc(candidates, rangeCandidate.isAhead), s.computeUnreservedBytes(fetchBytes))
		plan.maxBytes, plan.reservedBytes = max(plan.maxBytes, withoutBacklog.maxBytes), 0
	}
}

// addRanges adds the first candidates that together fill fetchBytes. A range that is ahead of its buffer is fetched alone, so
// that its response can be discarded.
func (s *fetchScheduler) addRanges(b *brokerState, plan *fetchPlan, candidates []rangeCandidate, fetchBytes int) {
	expectedBytes, largestBytes := 0, 0
	for _, candidate := range candidates {
		isFirst := len(plan.ranges) == plan.caughtUpCount
		if candidate.isAhead() && !isFirst {
			continue
		}
		r := s.sizeCandidate(b, candidate, fetchBytes)
		if !isFirst && (expectedBytes+r.expectedBytes > fetchBytes || r.maxBytes == singleBatchBytes) {
			break
		}
		plan.ranges = append(plan.ranges, r)
		expectedBytes += r.expectedBytes
		largestBytes += max(r.maxBytes, r.expectedBytes)
		if r.isAhead {
			break
		}
	}
	// A partition's backlog may have grown since the last response.
	size := max(expectedBytes, min(largestBytes, fetchBytes))
	plan.reservedBytes = plan.maxBytes + size
	plan.maxBytes = min(plan.maxBytes+size, s.getMaxFetchBytes())
}

func (s *fetchScheduler) sizeCandidate(b *brokerState, candidate rangeCandidate, fetchBytes int) requestedRange {
	p, gap, targetBytes := candidate.partition, candidate.gap, min(candidate.targetBytes, fetchBytes)
	r := requestedRange{
		partition: p, epoch: p.buffer.epoch, start: gap.start, end: gap.end, isAhead: candidate.isAhead(),
		maxBytes: targetBytes, expectedBytes: targetBytes,
	}
	estimate := cmp.Or(p.estimate, b.estimate)
	if !estimate.isKnown() {
		return r
	}
	size := estimate.sizeRange(targetBytes)
	switch {
	case gap.end != unboundedOffset:
		size = estimate.sizeGap(gap.end-gap.start, targetBytes)
	case size.maxBytes == singleBatchBytes && !r.isAhead && s.mayExceedWindow(p):
		size = estimate.sizeRange(min(int(minBatchesPerRange*estimate.meanBytes)+1, fetchBytes, s.config.MaxPartitionBytes))
	}
	if p.estimate.isKnown() {
		r.end = gap.start + size.offsetCount
	}
	r.maxBytes = min(size.maxBytes, s.config.MaxPartitionBytes, s.getMaxFetchBytes())
	r.expectedBytes = min(size.expectedBytes, max(estimate.estimateBytes(p.ends.Fetchable-gap.start), int(estimate.maxBytes)))
	return r
}

// waitForMemory makes wakeMemoryWaiters wake b once that much may be reserved.
func (s *fetchScheduler) waitForMemory(b *brokerState, size int) {
	b.isWaitingForMemory = true
	if s.awaitedBytes == 0 || size < s.awaitedBytes {
		s.awaitedBytes = size
	}
}

func (s *fetchScheduler) wakeMemoryWaiters() {
	if s.awaitedBytes == 0 || s.limiter.reservableBytes() < s.awaitedBytes {
		return
	}
	s.awaitedBytes = 0
	for _, b := range s.brokers {
		if b.isWaitingForMemory {
			b.isWaitingForMemory = false
			b.notifyIdleConnection()
		}
	}
}
