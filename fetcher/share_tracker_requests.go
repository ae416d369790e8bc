package fetcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// partitionAcknowledgements is what one request carries for one partition. The broker applies all of it or none.
type partitionAcknowledgements struct {
	partition    topicIDPartition
	acquisitions []*acquisition
	segments     []offsetSegment // ascending

	isRenewal bool
	requested []*acquisition // those whose renewal the application requested
	sentAt    time.Time
}

// getAcknowledgeTime returns when a's acknowledgements need a request of their own, or the zero time if it has none.
func (t *acknowledgementTracker) getAcknowledgeTime(a *acquisition) time.Time {
	if a.offsets.counts[offsetAcknowledged] == 0 {
		return time.Time{}
	}
	if isAwaited := a.pendingSequence < t.commits.getNextSequence(); isAwaited || t.isDraining {
		return maxTime(a.acknowledgedAt, a.retry.At)
	}
	lastChance := a.lock.startedAt.Add(a.lock.duration * 3 / 4)
	return maxTime(backoff.Earliest(a.acknowledgedAt.Add(acknowledgeLinger), lastChance), a.retry.At)
}

// getRenewalTime returns when a's lock must be renewed, or the zero time if it must not.
func (t *acknowledgementTracker) getRenewalTime(a *acquisition, now time.Time) time.Time {
	switch {
	case a.countUnacknowledged() == 0, a.lock.lostErr != nil, a.lock.renewalErr != nil:
		return time.Time{}
	case a.lock.isRenewalRequested:
		return maxTime(a.lock.startedAt, a.retry.At)
	case t.isRenewedAutomatically(a, now):
		return maxTime(a.lock.startedAt.Add(a.lock.duration/2), a.retry.At)
	}
	return time.Time{}
}

// lockSchedule is the earliest time at which each kind of work is due for one broker's locks. The zero time means never.
type lockSchedule struct {
	acknowledgeAt, renewAt, expireAt time.Time
}

// expireAndSchedule ends broker's expired locks, and returns the schedule of the others.
func (t *acknowledgementTracker) expireAndSchedule(broker string, now time.Time) (schedule lockSchedule) {
	for _, a := range t.acquisitions {
		if a.broker != broker {
			continue
		}
		t.expireLock(a, now)
		if a.isHeld() {
			schedule.acknowledgeAt = backoff.Earliest(schedule.acknowledgeAt, t.getAcknowledgeTime(a))
			schedule.renewAt = backoff.Earliest(schedule.renewAt, t.getRenewalTime(a, now))
			schedule.expireAt = backoff.Earliest(schedule.expireAt, a.lock.getDeadline())
		}
	}
	return schedule
}

func isDue(dueAt, now time.Time) bool { return !dueAt.IsZero() && !now.Before(dueAt) }

// takeAcknowledgements moves to offsetInFlight the acknowledgements for broker that are due or that complete an acquisition. If
// fetched is not nil, it omits the other partitions.
func (t *acknowledgementTracker) takeAcknowledgements(broker string, now time.Time, fetched sessionPartitions) []*partitionAcknowledgements {
	return t.take(broker, false, now, func(a *acquisition) bool {
		isComplete := a.countUnacknowledged() == 0 && a.offsets.counts[offsetAcknowledged] > 0 && a.retry.Due(now)
		return (isComplete || isDue(t.getAcknowledgeTime(a), now)) && (fetched == nil || fetched.contains(a.partition))
	})
}

// needsOwnRequest reports whether an acknowledgement for broker is due that a ShareFetch of fetched should not carry: it is for
// another partition, which the request would add to the session, or it is isolated, and others would wait behind the long poll.
func (t *acknowledgementTracker) needsOwnRequest(broker string, now time.Time, fetched sessionPartitions) bool {
	return slices.ContainsFunc(t.acquisitions, func(a *acquisition) bool {
		return a.broker == broker && isDue(t.getAcknowledgeTime(a), now) && (a.isIsolated || !fetched.contains(a.partition))
	})
}

// expectsAcknowledgements reports whether broker holds locks for which no acknowledgement is in flight.
func (t *acknowledgementTracker) expectsAcknowledgements(broker string) bool {
	return slices.ContainsFunc(t.acquisitions, func(a *acquisition) bool { return a.broker == broker && a.holdsAny(a.offsetBounds) })
}

// takeRenewals returns the renewals for broker that are due within a quarter of the lock duration.
func (t *acknowledgementTracker) takeRenewals(broker string, now time.Time) []*partitionAcknowledgements {
	return t.take(broker, true, now, func(a *acquisition) bool {
		return a.retry.Due(now) && isDue(t.getRenewalTime(a, now), now.Add(a.lock.duration/4))
	})
}

func (t *acknowledgementTracker) take(broker string, isRenewal bool, now time.Time, isSelected func(*acquisition) bool) (taken []*partitionAcknowledgements) {
	byPartition := map[topicIDPartition]*partitionAcknowledgements{}
	for _, a := range t.acquisitions {
		if a.broker != broker || !isSelected(a) {
			continue
		}
		p := byPartition[a.partition]
		if p == nil {
			p = &partitionAcknowledgements{partition: a.partition, isRenewal: isRenewal, sentAt: now}
			byPartition[a.partition] = p
			taken = append(taken, p)
		} else if a.isIsolated || p.acquisitions[0].isIsolated {
			continue
		}
		a.inFlightSequence = cmp.Or(a.pendingSequence, t.commits.getNextSequence())
		if !isRenewal {
			a.offsets.transition(a.offsetBounds, offsetAcknowledged, offsetInFlight, nil)
		} else if a.lock.isRenewalRequested {
			a.lock.isRenewalRequested = false
			p.requested = append(p.requested, a)
		}
		a.clearPendingIfSent()
		p.acquisitions = append(p.acquisitions, a)
		p.segments = a.appendSegments(p.segments, isRenewal)
	}
	for _, p := range taken {
		slices.SortFunc(p.segments, func(a, b offsetSegment) int { return cmp.Compare(a.first, b.first) })
	}
	return taken
}

// complete applies the result of p, which is err or nil.
//
// A retriable error, such as a missing result, leads to a retry until the lock's deadline. So does INVALID_RECORD_STATE for
// several acquisitions, each of which is then sent alone.
func (t *acknowledgementTracker) complete(p *partitionAcknowledgements, err error, now time.Time) {
	isInvalidState := errors.Is(err, kerr.InvalidRecordState)
	needsIsolation := isInvalidState && len(p.acquisitions) > 1
	isLockLost := errors.Is(err, kafka.ErrLockLost)
	if errclass.IsLeaderLost(err) || isInvalidState && !needsIsolation && !p.isRenewal {
		err, isLockLost = fmt.Errorf("%w: %w", kafka.ErrLockLost, err), true
	}
	isRetriable := needsIsolation || err != nil && !isLockLost && errclass.IsRetriable(err)
	for _, a := range p.acquisitions {
		switch {
		case isRetriable && a.lock.lostErr == nil:
			t.requeue(p, a, needsIsolation, now)
		case p.isRenewal:
			t.completeRenewal(p, a, err)
		default:
			t.settle(a, offsetInFlight, a.inFlightSequence, err)
			a.retry = backoff.Retry{}
		}
		a.inFlightSequence = 0
		if isLockLost {
			t.loseLock(a, err)
		}
	}
}

func (t *acknowledgementTracker) requeue(p *partitionAcknowledgements, a *acquisition, needsIsolation bool, now time.Time) {
	if needsIsolation {
		a.isIsolated = true
	} else {
		a.retry.Fail(t.retry, now)
	}
	if a.offsets.transition(a.offsetBounds, offsetInFlight, offsetAcknowledged, nil) > 0 {
		a.acknowledgedAt = p.sentAt.Add(-acknowledgeLinger)
	}
	if slices.Contains(p.requested, a) && a.countUnacknowledged() > 0 {
		a.lock.isRenewalRequested = true
	}
	a.markPending(a.inFlightSequence)
	a.clearPendingIfSent()
}

// completeRenewal keeps a lock whose renewal failed until its deadline: a group that disables renewal gives the same error as
// an expired lock.
func (t *acknowledgementTracker) completeRenewal(p *partitionAcknowledgements, a *acquisition, err error) {
	if err == nil {
		a.lock.startedAt, a.retry = p.sentAt, backoff.Retry{}
		for _, segment := range a.appendSegments(nil, true) {
			t.recordResult(a, segment, 0, nil)
		}
		return
	}
	a.lock.renewalErr = fmt.Errorf("renewing the lock failed: %w", err)
	if slices.Contains(p.requested, a) || a.lock.isRenewalRequested {
		t.failRenewal(a, a.inFlightSequence, err)
	}
	a.lock.isRenewalRequested = false
	a.clearPendingIfSent()
}
