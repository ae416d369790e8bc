package fetcher

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

const (
	// The values of share_acquire_mode (KIP-1206).
	acquireBatchOptimized = 0
	acquireRecordLimit    = 1

	// minBatchOptimizedRecords is the least acquisition for which max_records may be rounded up to a whole batch. That saves the
	// broker from tracking each offset, and at such a rate even a large batch takes only seconds.
	minBatchOptimizedRecords = 1000

	// rangesPerAcquisition is how many ranges a large acquisition is divided into, each of which is acknowledged as a whole.
	rangesPerAcquisition = 8

	// minHeldMaxWait is the least max_wait_ms while a broker's records are held.
	minHeldMaxWait = 2 * time.Millisecond

	// demandTimeout is how long after Poll has found the buffer empty a ShareFetch may start.
	demandTimeout = 20 * time.Millisecond

	firstRenewVersion = 2
)

// shareRequest is a ShareFetch or ShareAcknowledge request in flight.
type shareRequest struct {
	call           transport.Call
	sentAt         time.Time
	acks           []*partitionAcknowledgements
	maxRecords     int // 0 unless it acquires
	partitionBytes int // each partition's part of max_bytes
	isClose        bool
	reservation    responseReservation
}

// buildRequest returns b's next request. If there is none, it returns when to call it again, or removes b if that has no more work.
func (s *shareScheduler) buildRequest(b *shareBroker, now time.Time) (request *shareRequest, retryAt time.Time) {
	lostCount := s.tracker.stats.LocksLost
	schedule := s.tracker.expireAndSchedule(b.address, now)
	if lostCount != s.tracker.stats.LocksLost {
		s.config.Logger.Warn("acquisition locks expired; the records will be redelivered", "records", s.tracker.stats.LocksLost-lostCount)
	}
	s.removeSettled()
	holdsLocks := !schedule.expireAt.IsZero()
	if !holdsLocks && (len(b.partitions) == 0 || b.needsSessionClose) {
		b.needsSessionClose = false
		if b.session.isOpen() {
			return s.newAcknowledge(b, b.session.buildClose(), nil, now), time.Time{}
		}
		if len(b.partitions) == 0 {
			delete(s.brokers, b.address)
			s.events.hasBrokerChanges = true
			return nil, time.Time{}
		}
	}
	if !holdsLocks && now.Sub(b.lastResponseAt) > s.config.MaxIdle { // the next ShareFetch replaces the connection
		b.session.reset()
	}
	if !b.retry.Due(now) {
		return nil, backoff.Earliest(b.retry.At, schedule.expireAt)
	}
	partitions, fetchAt := s.selectPartitions(b, now)
	isAcknowledgeDue, isRenewalDue := isDue(schedule.acknowledgeAt, now), isDue(schedule.renewAt, now)
	switch {
	case !b.session.isOpen() && holdsLocks: // the request that opens a session can carry no acknowledgement
		return s.newFetch(b, nil, nil, 0, now), time.Time{}
	case isRenewalDue:
		acks := s.tracker.takeRenewals(b.address, now)
		return s.newAcknowledge(b, b.session.buildAcknowledge(acks), acks, now), time.Time{}
	case isAcknowledgeDue && (partitions == nil || s.tracker.needsOwnRequest(b.address, now, partitions)):
		acks := s.tracker.takeAcknowledgements(b.address, now, nil)
		return s.newAcknowledge(b, b.session.buildAcknowledge(acks), acks, now), time.Time{}
	case partitions != nil:
		return s.buildFetchStep(b, partitions, now), time.Time{}
	}
	for _, dueAt := range [...]time.Time{fetchAt, schedule.acknowledgeAt, schedule.renewAt, schedule.expireAt} {
		retryAt = backoff.Earliest(retryAt, dueAt)
	}
	return nil, retryAt
}

// buildFetchStep returns the ShareFetch of partitions, or a ShareAcknowledge that must precede it.
//
// A broker does not wait for a ShareFetch's own acknowledgements if it can acquire from another partition. So at the lock limit,
// each would serve only half of the partitions. Acknowledging first takes as many requests, and 30% less time.
func (s *shareScheduler) buildFetchStep(b *shareBroker, partitions sessionPartitions, now time.Time) *shareRequest {
	if b.isLockLimited && len(partitions) > 1 {
		b.isLockLimited = false
		if acks := s.tracker.takeAcknowledgements(b.address, now, nil); len(acks) > 0 {
			return s.newAcknowledge(b, b.session.buildAcknowledge(acks), acks, now)
		}
	}
	if rotation := b.session.buildRotation(); rotation != nil {
		return s.newAcknowledge(b, rotation, nil, now)
	}
	return s.newFetch(b, partitions, s.tracker.takeAcknowledgements(b.address, now, partitions), s.computeMaxRecords(now), now)
}

// selectPartitions returns the partitions that b must fetch now. If there are none, fetchAt is when there may be.
func (s *shareScheduler) selectPartitions(b *shareBroker, now time.Time) (partitions sessionPartitions, fetchAt time.Time) {
	if !s.needsRecords(b, now) {
		return nil, time.Time{}
	}
	if fetchAt = b.getFetchTime(now); !isDue(fetchAt, now) {
		return nil, fetchAt
	}
	if s.config.IsRecordLimit && !s.isNextInRotation(b, now) {
		return nil, now.Add(acknowledgeLinger)
	}
	partitions = make(sessionPartitions, len(b.partitions))
	for _, p := range b.partitions {
		if p.retry.Due(now) {
			partitions[p.getID()] = p.TopicPartition
		}
	}
	return partitions, time.Time{}
}

// needsRecords reports whether Poll waits, or has only just found the buffer empty. The latter serves a Poll with a short
// timeout, and the brokers that another has preceded.
func (s *shareScheduler) needsRecords(b *shareBroker, now time.Time) bool {
	return s.isPollWaiting || b.hasDemand && now.Sub(s.emptyAt) < demandTimeout && !s.config.IsRecordLimit
}

// getFetchTime returns when b's back-offs allow a ShareFetch, or the zero time if it has no partition.
func (b *shareBroker) getFetchTime(now time.Time) (fetchAt time.Time) {
	for _, p := range b.partitions {
		fetchAt = backoff.Earliest(fetchAt, maxTime(p.retry.At, now))
	}
	if fetchAt.IsZero() {
		return fetchAt
	}
	return maxTime(maxTime(fetchAt, b.retry.At), maxTime(b.pacer.nextFetchAt, b.fetchPausedUntil))
}

// isNextInRotation reports whether b may fetch if only one broker may: none is fetching, and no other has waited longer.
func (s *shareScheduler) isNextInRotation(b *shareBroker, now time.Time) bool {
	for _, other := range s.brokers {
		if other.isFetching || other.lastFetchAt.Before(b.lastFetchAt) && isDue(other.getFetchTime(now), now) {
			return false
		}
	}
	return true
}

// computeMaxRecords returns one broker's part of the acquisition limit.
func (s *shareScheduler) computeMaxRecords(now time.Time) int {
	s.acquireLimit = s.sizer.computeLimit(s.tracker.countOffsets(offsetBuffered)+s.tracker.deliveredCount, s.getLockDuration(), now)
	if s.config.IsRecordLimit {
		s.acquireLimit = min(s.acquireLimit, s.pollLimit)
		return s.acquireLimit
	}
	return max(s.acquireLimit/len(s.brokers), 1)
}

// computeMaxWait returns max_wait_ms. Acknowledgements and renewals wait behind a long poll, so while b's records are held it is
// short, and grows with the time since the last one.
func (s *shareScheduler) computeMaxWait(b *shareBroker, now time.Time) time.Duration {
	maxWait := s.config.MaxWait
	if s.config.IsRecordLimit && len(s.brokers) > 1 { // the other brokers wait too
		maxWait = min(maxWait, acknowledgeLinger)
	}
	if s.tracker.expectsAcknowledgements(b.address) {
		maxWait = min(maxWait, acknowledgeLinger, max(now.Sub(b.lastActivityAt), minHeldMaxWait))
	}
	return maxWait
}

// newFetch returns a ShareFetch. With no partitions, it only opens the session.
func (s *shareScheduler) newFetch(
	b *shareBroker, partitions sessionPartitions, acks []*partitionAcknowledgements, maxRecords int, now time.Time,
) *shareRequest {
	fetch := b.session.buildFetch(partitions, acks)
	fetch.GroupID, fetch.MemberID = &s.config.GroupID, &s.config.MemberID
	request := s.newRequest(b, fetch, acks, now)
	request.call.IgnoresMaxIdle = fetch.ShareSessionEpoch != 0 || maxRecords == 0
	if maxRecords == 0 {
		return request
	}
	b.hasDemand, b.isFetching, b.lastFetchAt = false, true, now
	request.maxRecords, request.call.ServerWait = maxRecords, s.computeMaxWait(b, now)
	maxBytes := b.pacer.limitBytes(min(s.config.MaxBytes, s.limiter.maxFetchBytes(), s.limiter.reservationBudget()/len(s.brokers)))
	request.partitionBytes = min(max(b.partitionBytes, minSharePartitionBytes, s.config.MinBytes), maxBytes/len(partitions)+1)
	maxBytes = min(maxBytes, request.partitionBytes*len(partitions))
	fetch.MaxWaitMillis, fetch.MinBytes = int32(request.call.ServerWait.Milliseconds()), int32(s.config.MinBytes)
	fetch.MaxBytes, fetch.MaxRecords, fetch.BatchSize = int32(max(maxBytes, 1)), int32(maxRecords), int32(max(s.config.MaxPollRecords, maxRecords/rangesPerAcquisition))
	fetch.ShareAcquireMode = acquireRecordLimit
	if s.acquireLimit >= minBatchOptimizedRecords && !s.config.IsRecordLimit {
		fetch.ShareAcquireMode = acquireBatchOptimized
	}
	return request
}

func (s *shareScheduler) newAcknowledge(b *shareBroker, acknowledge *kmsg.ShareAcknowledgeRequest, acks []*partitionAcknowledgements, now time.Time) *shareRequest {
	acknowledge.GroupID, acknowledge.MemberID = &s.config.GroupID, &s.config.MemberID
	request := s.newRequest(b, acknowledge, acks, now)
	request.isClose = acknowledge.ShareSessionEpoch == finalEpoch
	return request
}

func (s *shareScheduler) newRequest(b *shareBroker, message kmsg.Request, acks []*partitionAcknowledgements, now time.Time) *shareRequest {
	if len(acks) > 0 && !acks[0].isRenewal {
		b.lastActivityAt = now
	}
	// The session ends with its connection, and so do the locks.
	call := transport.Call{Address: b.address, Class: transport.ClassFetch, Request: message, IgnoresMaxIdle: true}
	return &shareRequest{call: call, sentAt: now, acks: acks}
}
