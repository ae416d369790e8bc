package fetcher

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

var (
	errRenewalUnsupported = fmt.Errorf("%w: renewing a lock needs Kafka 4.2 or later", kafka.ErrUnsupportedBroker)
	errSessionReset       = errors.New("the share session was reset")
)

// completeRequest applies response, or else err if the request got none. It returns the new leaders that the response names.
func (s *shareScheduler) completeRequest(b *shareBroker, request *shareRequest, response *shareResponse, err error, now time.Time) (leaders []metadata.LeaderUpdate) {
	s.limiter.release(&request.reservation)
	b.lastResponseAt = now
	switch {
	case err != nil:
		s.handleRequestError(b, request, err, true, now)
	case response.err != nil:
		err = fmt.Errorf("%s to broker %s: %w", kmsg.NameForKey(request.call.Request.Key()), b.address, response.err)
		s.handleRequestError(b, request, err, errors.Is(err, kerr.ShareSessionNotFound), now)
	default:
		if request.maxRecords > 0 || len(request.acks) > 0 { // opening a session does not show that it works
			b.retry, b.lastErr = backoff.Retry{}, nil
		}
		s.completeAcknowledgements(request, response, now)
		if request.maxRecords > 0 {
			leaders = s.handleFetchResponse(b, request, response, now)
		}
	}
	response.releaseRecords()
	s.reportResults(b.address, request.sentAt, now)
	s.removeSettled()
	if b.isFetching {
		b.isFetching, s.events.hasProgress = false, s.events.hasProgress || !s.isPollWaiting
		if s.config.IsRecordLimit {
			s.wakeBrokers()
		}
	}
	return leaders
}

// handleRequestError handles the failure of a whole request. isSessionLost means that the broker has released the session's
// locks, as it does when the connection closes. Otherwise they survive, and the acknowledgements are retried in a new session.
func (s *shareScheduler) handleRequestError(b *shareBroker, request *shareRequest, err error, isSessionLost bool, now time.Time) {
	b.session.reset()
	if request.isClose {
		s.config.Logger.Debug("closing a share session failed", "error", err)
		return
	}
	isSessionError := errclass.IsAny(err, kerr.ShareSessionNotFound, kerr.InvalidShareSessionEpoch)
	isRetriable := isSessionError || errclass.IsRetriableFetch(err)
	isSessionLost = isSessionLost || !isRetriable // no later request could acknowledge its records
	ackErr := errSessionReset
	if isSessionLost {
		ackErr = fmt.Errorf("%w: the share session ended: %w", kafka.ErrLockLost, err)
	}
	holdsLocks := s.tracker.holdsLocks(b.address)
	for _, p := range request.acks {
		s.tracker.complete(p, ackErr, now)
	}
	if isSessionLost {
		s.tracker.loseLocks(ackErr, func(a *acquisition) bool { return a.broker == b.address })
	}
	b.retry.Fail(s.config.Retry, now)
	if isSessionError && b.retry.Failures == 1 {
		b.retry.At = now
		if !holdsLocks {
			s.config.Logger.Debug("starting a new share session", "error", err)
			return
		}
	}
	b.lastErr, s.events.needsMetadata = err, true
	switch {
	case isRetriable:
		s.config.Logger.Warn("share request failed; will retry", "error", err)
	case errors.Is(err, kafka.ErrTooLarge): // each attempt uses a delivery of the records
		b.fetchPausedUntil = now.Add(s.getLockDuration())
		s.events.errs = append(s.events.errs, err)
	default:
		s.events.errs = append(s.events.errs, err)
	}
}

func (s *shareScheduler) completeAcknowledgements(request *shareRequest, response *shareResponse, now time.Time) {
	if len(request.acks) == 0 {
		return
	}
	results := map[topicIDPartition]error{}
	for _, p := range response.partitions {
		results[p.id] = cmp.Or(results[p.id], p.ackErr)
	}
	for _, p := range request.acks {
		err, isListed := results[p.partition]
		if !isListed {
			err = transport.ErrPartitionOmitted
		}
		if p.isRenewal && err == nil && response.lockDuration > 0 { // the group's config may have changed
			for _, a := range p.acquisitions {
				a.lock.duration = response.lockDuration
			}
		}
		s.tracker.complete(p, err, now)
		if errclass.IsLeaderLost(err) {
			s.events.needsMetadata = true
		}
		if err != nil {
			s.config.Logger.Debug("the broker did not confirm acknowledgements", "partition", p.acquisitions[0].name, "error", err)
		}
		if renewalErr := p.acquisitions[0].lock.renewalErr; p.isRenewal && renewalErr != nil {
			s.config.Logger.Warn("an acquisition lock will expire", "partition", p.acquisitions[0].name, "error", renewalErr)
		}
	}
}

func (s *shareScheduler) handleFetchResponse(b *shareBroker, request *shareRequest, response *shareResponse, now time.Time) (leaders []metadata.LeaderUpdate) {
	if response.lockDuration > 0 {
		s.lockDuration = response.lockDuration
	}
	for _, p := range b.partitions {
		if b.session.partitions.contains(p.getID()) {
			p.lastErr = nil
		}
	}
	before := s.tracker.stats
	largest := measureLargestPartition(response)
	for _, partition := range response.partitions {
		name, isRequested := b.session.partitions[partition.id]
		switch {
		case !isRequested:
		case partition.fetchErr == nil:
			s.bufferRecords(b, name, request, response, partition, now)
		default:
			s.handlePartitionError(b, name, partition, now)
			if errclass.IsAny(partition.fetchErr, kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch) {
				leaders = append(leaders, metadata.LeaderUpdate{TopicPartition: name, Leader: partition.leader, LeaderEpoch: partition.leaderEpoch})
			}
		}
	}
	for _, p := range b.partitions {
		if p.lastErr == nil {
			p.retry = backoff.Retry{}
		}
	}
	acquiredCount := s.tracker.stats.Acquired - before.Acquired
	if acquiredCount > 0 {
		b.hasDemand, b.lastActivityAt, b.partitionBytes = false, now, computeSharePartitionBytes(request.partitionBytes, largest)
		s.isPollWaiting, s.events.hasProgress = false, true
	}
	isFull := acquiredCount >= int64(request.maxRecords)
	if isFull {
		b.session.fullFetchCount++
	}
	if acquiredCount > 0 && b.hasBacklog {
		s.sizer.observeRoundTrip(response.receivedAt.Sub(request.sentAt))
	}
	b.hasBacklog, b.isLockLimited = isFull, largest.Offsets >= minLockLimitedOffsets
	s.updatePacer(b, response, acquiredCount > 0, s.tracker.stats.Redelivered > before.Redelivered, now)
	return leaders
}

func (s *shareScheduler) updatePacer(b *shareBroker, response *shareResponse, hasRecords, hasRedelivery bool, now time.Time) {
	if response.throttle == 0 || hasRecords {
		b.pacer.observeResponse(response.size, hasRedelivery, now)
		return
	}
	b.pacer.observeThrottle(response.throttle, now)
	b.needsSessionClose = true
	s.tracker.stats.ThrottledFetches++
	s.config.Logger.Warn("a quota throttled a ShareFetch, whose records lose a delivery attempt; pacing the next ones",
		"broker", b.address, "throttle", response.throttle, "bytes_per_second", int64(b.pacer.bytesPerSecond))
}

func (s *shareScheduler) bufferRecords(
	b *shareBroker, name kafka.TopicPartition, request *shareRequest, response *shareResponse, partition *sharePartitionResponse, now time.Time,
) {
	if len(partition.acquired) == 0 {
		return
	}
	// A broker starts the lock at the end of its long poll, and then responds. A quarter of the lock covers the response's delay.
	lock := acquisitionLock{duration: s.getLockDuration()}
	lock.startedAt = maxTime(request.sentAt, response.receivedAt.Add(-lock.duration/4))
	if response.version < firstRenewVersion {
		lock.renewalErr = errRenewalUnsupported
	}
	acquisitions := make([]*acquisition, len(partition.acquired))
	for i, r := range partition.acquired {
		acquisitions[i] = &acquisition{
			offsetBounds: r.offsetBounds, name: name, partition: partition.id, broker: b.address, deliveryCount: r.deliveryCount, lock: lock,
		}
	}
	s.tracker.add(acquisitions, now)
	for _, a := range acquisitions {
		s.releaseIfUndeliverable(a, now)
	}
	s.buffer.add(partition, acquisitions)
}

func (s *shareScheduler) handlePartitionError(b *shareBroker, name kafka.TopicPartition, partition *sharePartitionResponse, now time.Time) {
	err := &kafka.PartitionError{Topic: name.Topic, Partition: name.Partition, Offset: -1, Broker: b.address, Err: partition.fetchErr}
	if errclass.IsLeaderLost(err) {
		s.tracker.loseLocks(fmt.Errorf("%w: %w", kafka.ErrLockLost, partition.fetchErr), func(a *acquisition) bool {
			return a.broker == b.address && a.partition == partition.id
		})
	}
	p := s.partitions[name]
	if p == nil || p.Leader != b.address || p.getID() != partition.id {
		return
	}
	p.lastErr = err
	p.retry.Fail(s.config.Retry, now)
	if errclass.IsRetriableShareFetch(err) {
		s.config.Logger.Warn("ShareFetch failed for a partition; will retry", "error", err)
		s.events.needsMetadata = true
	} else {
		s.events.errs = append(s.events.errs, err)
	}
}

// handleBatchError reports a batch that cannot be decoded. Its records are released, and each fetch uses one of their deliveries,
// so the partition is not fetched for one lock duration.
func (s *shareScheduler) handleBatchError(fetch *completedShareFetch, batchErr *kafka.BatchError, now time.Time) {
	err := &kafka.PartitionError{Topic: fetch.name.Topic, Partition: fetch.name.Partition, Offset: batchErr.FirstOffset, Broker: fetch.broker, Err: batchErr}
	s.events.errs = append(s.events.errs, err)
	if p := s.partitions[fetch.name]; p != nil {
		p.lastErr, p.retry.At = err, now.Add(s.getLockDuration())
	}
}
