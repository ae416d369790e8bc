package fetcher

import (
	"slices"
	"sort"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// offsetState is the state of an acquired offset. The states follow in this order, with three exceptions: a gap skips
// offsetDelivered, a retry returns from offsetInFlight to offsetAcknowledged, and a lost lock skips to offsetSettled.
type offsetState uint8

const (
	offsetBuffered     offsetState = iota // Poll has not returned it
	offsetDelivered                       // the application has not acknowledged it
	offsetAcknowledged                    // its acknowledgement has not been sent
	offsetInFlight                        // its acknowledgement has no result
	offsetSettled
	offsetStateCount
)

// acknowledgeGap is the acknowledge type of an offset that has no record.
const acknowledgeGap kafka.AcknowledgeType = 0

// acknowledgement is what is sent for an offset.
type acknowledgement struct {
	ackType     kafka.AcknowledgeType
	isAutomatic bool // the application did not request it, so its failure is not reported as an error
}

var (
	automaticGap     = acknowledgement{ackType: acknowledgeGap, isAutomatic: true}
	automaticRelease = acknowledgement{ackType: kafka.AcknowledgeRelease, isAutomatic: true}
)

// offsetBounds is the offsets from first to last, inclusive.
type offsetBounds struct{ first, last int64 }

func (i offsetBounds) count() int64 { return i.last - i.first + 1 }

func (i offsetBounds) overlaps(other offsetBounds) bool {
	return i.first <= other.last && other.first <= i.last
}

// offsetSegment is consecutive offsets with one state and one acknowledgement.
type offsetSegment struct {
	offsetBounds
	state offsetState
	acknowledgement
}

// offsetStates has the state of each offset of an interval. It is run-length encoded, so its size does not depend on the
// length that a broker states, and changing a whole interval takes constant time.
type offsetStates struct {
	segments []offsetSegment // ascending and adjacent; neighbours differ
	counts   [offsetStateCount]int64
}

func newOffsetStates(interval offsetBounds) offsetStates {
	s := offsetStates{segments: []offsetSegment{{offsetBounds: interval}}}
	s.counts[offsetBuffered] = interval.count()
	return s
}

// findSegment returns the index of the first segment that ends at or after offset.
func (s *offsetStates) findSegment(offset int64) int {
	return sort.Search(len(s.segments), func(i int) bool { return s.segments[i].last >= offset })
}

// hasState reports whether any offset of interval is in state.
func (s *offsetStates) hasState(interval offsetBounds, state offsetState) bool {
	for i := s.findSegment(interval.first); i < len(s.segments) && s.segments[i].first <= interval.last; i++ {
		if s.segments[i].state == state {
			return true
		}
	}
	return false
}

// transition moves the offsets of interval that are in state from to state to, and returns their number. They get ack, or keep
// their acknowledgement if ack is nil.
func (s *offsetStates) transition(interval offsetBounds, from, to offsetState, ack *acknowledgement) (count int64) {
	if s.counts[from] == 0 || interval.count() <= 0 {
		return 0
	}
	// The window includes a neighbour on each side, with which a changed segment may merge.
	start, end := max(s.findSegment(interval.first)-1, 0), min(s.findSegment(interval.last)+2, len(s.segments))
	window := make([]offsetSegment, 0, 8)
	for _, segment := range s.segments[start:end] {
		if segment.state != from || !segment.overlaps(interval) {
			window = appendSegment(window, segment)
			continue
		}
		before, changed, after := segment, segment, segment
		changed.offsetBounds = offsetBounds{max(segment.first, interval.first), min(segment.last, interval.last)}
		before.last, after.first = changed.first-1, changed.last+1
		changed.state = to
		if to == offsetSettled {
			changed.acknowledgement = acknowledgement{}
		} else if ack != nil {
			changed.acknowledgement = *ack
		}
		count += changed.count()
		window = appendSegment(appendSegment(appendSegment(window, before), changed), after)
	}
	s.segments = slices.Replace(s.segments, start, end, window...)
	s.counts[from] -= count
	s.counts[to] += count
	return count
}

// appendSegment omits an empty segment, and merges one that equals the last.
func appendSegment(segments []offsetSegment, segment offsetSegment) []offsetSegment {
	last := len(segments) - 1
	switch {
	case segment.count() <= 0:
	case last >= 0 && segments[last].state == segment.state && segments[last].acknowledgement == segment.acknowledgement:
		segments[last].last = segment.last
	default:
		segments = append(segments, segment)
	}
	return segments
}
