package fetcher

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

var errReacquired = fmt.Errorf("%w: the broker delivered the record again", kafka.ErrLockLost)

// acknowledgementTracker follows each acquired offset until its acknowledgement has a final result, and gives every
// acknowledgement exactly one. It does no I/O.
//
// The scheduler calls add for acquired ranges, and deliver as Poll returns them. acknowledge and requestRenewal serve the
// application. share_tracker_requests.go selects what each request carries, and applies its result.
type acknowledgementTracker struct {
	maxHoldTime time.Duration // how long locks are renewed automatically
	retry       backoff.Policy
	isDraining  bool // the consumer has unsubscribed, so no acknowledgement lingers

	acquisitions   []*acquisition // by ascending id; includes lost ones that the application has yet to acknowledge
	lastID         uint64
	lastPollAt     time.Time
	deliveredCount int64 // of offsets in offsetDelivered

	commits commitQueue
	results []kafka.AcknowledgeResult // since the last takeResults
	stats   ShareStats
}

// add starts to track one partition's new acquisitions, which are ascending and disjoint. Their offsets are all buffered. An
// earlier acquisition that still holds one of them has lost its lock.
func (t *acknowledgementTracker) add(acquired []*acquisition, now time.Time) {
	for _, earlier := range t.acquisitions {
		if earlier.partition != acquired[0].partition {
			continue
		}
		i := sort.Search(len(acquired), func(i int) bool { return acquired[i].last >= earlier.first })
		for ; i < len(acquired) && acquired[i].first <= earlier.last; i++ {
			if earlier.holdsAny(acquired[i].offsetBounds) {
				t.loseLock(earlier, errReacquired)
			}
		}
	}
	for _, a := range acquired {
		t.lastID++
		a.id, a.offsets, a.lock.renewUntil = t.lastID, newOffsetStates(a.offsetBounds), now.Add(t.maxHoldTime)
		t.stats.Acquired += a.count()
		if a.deliveryCount > 1 {
			t.stats.Redelivered += a.count()
		}
	}
	t.acquisitions = append(t.acquisitions, acquired...)
}

// deliver records that Poll returns the offsets of interval.
func (t *acknowledgementTracker) deliver(a *acquisition, interval offsetBounds, now time.Time) {
	t.deliveredCount += a.offsets.transition(interval, offsetBuffered, offsetDelivered, nil)
	a.lock.renewUntil = now.Add(t.maxHoldTime)
}

// findDelivered returns the acquisition in which r has an offset that awaits an acknowledgement, or nil.
func (t *acknowledgementTracker) findDelivered(r recordspan.Range) *acquisition {
	candidates := t.acquisitions
	if r.Ownership != 0 {
		i, found := slices.BinarySearchFunc(candidates, r.Ownership, func(a *acquisition, id uint64) int { return cmp.Compare(a.id, id) })
		if !found {
			return nil
		}
		candidates = candidates[i : i+1]
	}
	for _, a := range slices.Backward(candidates) {
		if a.name.Partition == r.Partition && a.name.Topic == r.Topic && a.offsets.hasState(offsetBounds{r.First, r.Last}, offsetDelivered) {
			return a
		}
	}
	return nil
}

// acknowledge queues ack for the offsets of interval that are in state from, and returns their number. If the lock is lost, ack
// fails at once.
func (t *acknowledgementTracker) acknowledge(a *acquisition, interval offsetBounds, from offsetState, ack acknowledgement, now time.Time) int64 {
	count := a.offsets.transition(interval, from, offsetAcknowledged, &ack)
	if count == 0 {
		return 0
	}
	if from == offsetDelivered {
		t.deliveredCount -= count
	}
	if a.offsets.counts[offsetAcknowledged] == count {
		a.acknowledgedAt = now
	}
	a.markPending(t.commits.getNextSequence())
	if a.lock.lostErr != nil {
		t.settle(a, offsetAcknowledged, a.pendingSequence, a.lock.lostErr)
	}
	if a.countUnacknowledged() == 0 {
		a.lock.isRenewalRequested = false
	}
	a.clearPendingIfSent()
	return count
}

// requestRenewal makes a's renewal due, and extends its automatic renewals. It returns why that is impossible, or nil.
func (t *acknowledgementTracker) requestRenewal(a *acquisition, now time.Time) error {
	if err := cmp.Or(a.lock.lostErr, a.lock.renewalErr); err != nil {
		return err
	}
	a.lock.isRenewalRequested, a.lock.renewUntil = true, now.Add(t.maxHoldTime)
	a.markPending(t.commits.getNextSequence())
	return nil
}

// settle gives a's offsets that are in state their final result, which is err or nil.
func (t *acknowledgementTracker) settle(a *acquisition, state offsetState, sequence uint64, err error) {
	for _, segment := range a.offsets.segments {
		if segment.state == state {
			t.recordResult(a, segment, sequence, err)
		}
	}
	a.offsets.transition(a.offsetBounds, state, offsetSettled, nil)
}

func (t *acknowledgementTracker) recordResult(a *acquisition, segment offsetSegment, sequence uint64, err error) {
	if segment.ackType == acknowledgeGap || err != nil && segment.isAutomatic {
		return
	}
	result := kafka.AcknowledgeResult{
		Topic: a.name.Topic, Partition: a.name.Partition, FirstOffset: segment.first, LastOffset: segment.last, Type: segment.ackType, Err: err,
	}
	t.results = append(t.results, result)
	t.stats.countResult(result)
	if err != nil {
		t.commits.addFailure(result, sequence)
	}
}

// failRenewal gives err to a renewal that the application requested.
func (t *acknowledgementTracker) failRenewal(a *acquisition, sequence uint64, err error) {
	for _, segment := range a.offsets.segments {
		if segment.state == offsetDelivered {
			segment.acknowledgement = acknowledgement{ackType: kafka.AcknowledgeRenew}
			t.recordResult(a, segment, sequence, err)
		}
	}
}

// loseLock drops a's buffered records, and fails its queued and future acknowledgements with err. One that is in flight still
// gets the broker's result.
func (t *acknowledgementTracker) loseLock(a *acquisition, err error) {
	if !a.isHeld() {
		return
	}
	a.lock.lostErr = err
	t.stats.LocksLost += a.countUnacknowledged()
	a.offsets.transition(a.offsetBounds, offsetBuffered, offsetSettled, nil)
	t.settle(a, offsetAcknowledged, a.pendingSequence, err)
	if a.lock.isRenewalRequested {
		t.failRenewal(a, a.pendingSequence, err)
	}
	a.lock.isRenewalRequested, a.pendingSequence = false, 0
}

// loseLocks calls loseLock for the acquisitions that matches selects.
func (t *acknowledgementTracker) loseLocks(err error, matches func(*acquisition) bool) {
	for _, a := range t.acquisitions {
		if matches(a) {
			t.loseLock(a, err)
		}
	}
}

// expireLock ends a's lock if its deadline has passed.
func (t *acknowledgementTracker) expireLock(a *acquisition, now time.Time) {
	if !a.isHeld() || now.Before(a.lock.getDeadline()) {
		return
	}
	err := fmt.Errorf("%w: it expired after %v", kafka.ErrLockLost, a.lock.duration)
	if a.lock.renewalErr != nil {
		err = fmt.Errorf("%w: %w", err, a.lock.renewalErr)
	} else if !t.isRenewedAutomatically(a, now) {
		err = fmt.Errorf("%w: automatic renewal ends after MaxPollInterval (%v)", err, t.maxHoldTime)
	}
	t.loseLock(a, err)
}

// isRenewedAutomatically reports whether the application is still expected to finish a.
func (t *acknowledgementTracker) isRenewedAutomatically(a *acquisition, now time.Time) bool {
	return now.Before(a.lock.renewUntil) || a.offsets.counts[offsetBuffered] > 0 && now.Sub(t.lastPollAt) < t.maxHoldTime
}

// removeSettled stops tracking the acquisitions that need nothing more, and completes the commits that waited for them. That
// includes a lost acquisition that the application has left unacknowledged while it polled for another maxHoldTime.
func (t *acknowledgementTracker) removeSettled() (hasCompletedCommit bool) {
	oldestSequence := t.commits.getNextSequence()
	t.acquisitions = slices.DeleteFunc(t.acquisitions, func(a *acquisition) bool {
		for _, sequence := range [...]uint64{a.pendingSequence, a.inFlightSequence} {
			if sequence != 0 {
				oldestSequence = min(oldestSequence, sequence)
			}
		}
		if a.inFlightSequence != 0 || a.isHeld() || !a.isSettled() && t.lastPollAt.Sub(a.lock.renewUntil) <= t.maxHoldTime {
			return false
		}
		t.deliveredCount -= a.offsets.counts[offsetDelivered]
		return true
	})
	return t.commits.completeBelow(oldestSequence)
}

// countOffsets returns the number of offsets that are in state.
func (t *acknowledgementTracker) countOffsets(state offsetState) (count int64) {
	for _, a := range t.acquisitions {
		count += a.offsets.counts[state]
	}
	return count
}

// holdsLocks reports whether broker has locks of this member.
func (t *acknowledgementTracker) holdsLocks(broker string) bool {
	return slices.ContainsFunc(t.acquisitions, func(a *acquisition) bool { return a.broker == broker && a.isHeld() })
}

func (t *acknowledgementTracker) takeResults() []kafka.AcknowledgeResult {
	results := t.results
	t.results = nil
	return results
}
