package fetcher

import (
	"cmp"
	"math"
	"slices"
)

// unboundedOffset is the end of a range whose size in offsets is unknown.
const unboundedOffset = math.MaxInt64

// requestedRange is one partition of a Fetch in flight.
type requestedRange struct {
	partition *partitionFetch
	epoch     uint64 // of the partition's buffer
	start     int64  // the fetch offset
	end       int64  // where the response is expected to reach

	maxBytes      int
	expectedBytes int  // not yet buffered; 0 if the partition had caught up
	isAhead       bool // start was past the buffer's fetchOffset
	isHandled     bool // the response's records for it have been read
}

// isCurrent reports whether the partition's buffer has not been reset since the request.
func (r *requestedRange) isCurrent() bool { return r.epoch == r.partition.buffer.epoch }

// isPending reports whether r may still add records to the buffer.
func (r *requestedRange) isPending() bool { return r.isCurrent() && !r.isHandled }

// isNext reports whether r starts exactly where the contiguous part of the buffer ends.
func (r *requestedRange) isNext() bool {
	return r.isCurrent() && r.start == r.partition.buffer.fetchOffset
}

func (p *partitionFetch) hasPendingRange() bool {
	return slices.ContainsFunc(p.pending, (*requestedRange).isPending)
}

func (p *partitionFetch) sumPendingBytes() (size int) {
	for _, r := range p.pending {
		if r.isPending() {
			size += r.expectedBytes
		}
	}
	return size
}

// offsetInterval is the offsets from start up to end.
type offsetInterval struct{ start, end int64 }

// findGap returns p's lowest offsets that are neither buffered nor expected from a Fetch in flight. Its end is unboundedOffset
// if no range follows it.
func (p *partitionFetch) findGap() offsetInterval {
	start := p.buffer.fetchOffset
	if len(p.pending)+len(p.buffer.ahead) == 0 {
		return offsetInterval{start, unboundedOffset}
	}
	type coveredInterval struct {
		offsetInterval
		tolerance int64 // how much earlier it may really start
	}
	covered := make([]coveredInterval, 0, 64)
	for _, r := range p.buffer.ahead {
		covered = append(covered, coveredInterval{offsetInterval: offsetInterval{r.start, r.end}})
	}
	for _, r := range p.pending {
		if r.isPending() { // its response starts with the whole batch that contains r.start
			covered = append(covered, coveredInterval{offsetInterval{r.start, r.end}, p.estimate.estimateLongestSpan() - 1})
		}
	}
	slices.SortFunc(covered, func(a, b coveredInterval) int { return cmp.Compare(a.start, b.start) })
	for _, next := range covered {
		if next.start-next.tolerance > start {
			return offsetInterval{start, next.start}
		}
		start = max(start, next.end)
	}
	return offsetInterval{start, unboundedOffset}
}
