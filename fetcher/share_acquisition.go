package fetcher

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// acknowledgeLinger is how long an acknowledgement waits for a ShareFetch to carry it, and for the rest of its acquisition. A
// broker tracks each offset of a range that is acknowledged in parts, which costs it several times the CPU.
const acknowledgeLinger = 100 * time.Millisecond

// topicIDPartition is how share requests name a partition.
type topicIDPartition struct {
	topicID [16]byte
	index   int32
}

// acquisition is one range of a ShareFetch response's AcquiredRecords. Its offsets share a lock and a delivery count.
type acquisition struct {
	offsetBounds
	id            uint64 // its records' Ownership
	name          kafka.TopicPartition
	partition     topicIDPartition
	broker        string // the only one that knows its lock
	deliveryCount int16

	offsets offsetStates
	lock    acquisitionLock

	// The commit sequence numbers of its oldest acknowledgement that is not sent, and that is in flight. 0 means none.
	pendingSequence, inFlightSequence uint64

	acknowledgedAt time.Time // of the oldest acknowledgement that is not sent
	retry          backoff.Retry
	isIsolated     bool // it is sent without its partition's other acquisitions, as one expired lock fails them all
}

// acquisitionLock is the client's view of a broker's lock.
type acquisitionLock struct {
	startedAt time.Time // at or before the broker started or renewed it
	duration  time.Duration

	renewUntil         time.Time // automatic renewals end then
	isRenewalRequested bool      // by the application
	renewalErr         error     // why it cannot be renewed
	lostErr            error     // why it has ended; wraps ErrLockLost
}

func (l *acquisitionLock) getDeadline() time.Time { return l.startedAt.Add(l.duration) }

// countUnacknowledged returns the number of offsets that have no acknowledgement yet.
func (a *acquisition) countUnacknowledged() int64 {
	return a.offsets.counts[offsetBuffered] + a.offsets.counts[offsetDelivered]
}

func (a *acquisition) isSettled() bool { return a.offsets.counts[offsetSettled] == a.count() }

// isHeld reports whether the broker still locks offsets of a for this member, as far as the client knows.
func (a *acquisition) isHeld() bool { return a.lock.lostErr == nil && !a.isSettled() }

// holdsAny reports whether an offset of interval is held and has no acknowledgement in flight.
func (a *acquisition) holdsAny(interval offsetBounds) bool {
	return a.overlaps(interval) && a.isHeld() && (a.offsets.hasState(interval, offsetBuffered) ||
		a.offsets.hasState(interval, offsetDelivered) || a.offsets.hasState(interval, offsetAcknowledged))
}

// markPending records that an acknowledgement or renewal with that commit sequence number waits to be sent.
func (a *acquisition) markPending(sequence uint64) {
	if a.pendingSequence == 0 || sequence < a.pendingSequence {
		a.pendingSequence = sequence
	}
}

// clearPendingIfSent follows each change that may leave nothing to send.
func (a *acquisition) clearPendingIfSent() {
	if a.offsets.counts[offsetAcknowledged] == 0 && !a.lock.isRenewalRequested {
		a.pendingSequence = 0
	}
}

// appendSegments appends the segments to send: those in flight, or for a renewal, those that have no acknowledgement.
func (a *acquisition) appendSegments(segments []offsetSegment, isRenewal bool) []offsetSegment {
	start := len(segments)
	for _, segment := range a.offsets.segments {
		switch last := len(segments) - 1; {
		case !isRenewal && segment.state == offsetInFlight:
			segments = append(segments, segment)
		case !isRenewal || segment.state > offsetDelivered:
		case last >= start && segments[last].last+1 == segment.first:
			segments[last].last = segment.last
		default:
			segment.acknowledgement = acknowledgement{ackType: kafka.AcknowledgeRenew, isAutomatic: true}
			segments = append(segments, segment)
		}
	}
	return segments
}

// maxTime returns the later of two times.
func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
