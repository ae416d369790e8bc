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

var errPartitionsMismatch = errors.New("the partitions of the Fetch response are not those of the request")

// admitResponse follows the arrival of the header of a response of that size. It admits the response, queues it for memory, or
// marks it as discarded.
func (s *fetchScheduler) admitResponse(c *fetchConnection, size int, now time.Time) {
	fetch := c.inFlight
	if fetch.hasBacklog || fetch.maxWait == 0 {
		c.broker.fetchSize.recordLatency(now.Sub(fetch.sentAt))
	}
	fetch.mayLongPoll, fetch.readStartedAt = false, now
	s.needsRouting = s.needsRouting || c.isStarting
	c.isStarting = false
	if s.limiter.setResponseSize(&fetch.reservation, size) {
		return
	}
	// Poll cannot take records that are ahead of their buffer, so waiting for their memory could deadlock.
	fetch.isDiscarded = c.ranges[0].isAhead && c.ranges[0].start > c.ranges[0].partition.buffer.fetchOffset
	if !fetch.isDiscarded {
		s.limiter.enqueue(&fetch.reservation, size)
	}
}

// handlePartition applies one piece of a partition in the response to c's Fetch, unless the partition's buffer was reset since
// the request. It returns the fetches that need decoding.
func (s *fetchScheduler) handlePartition(c *fetchConnection, r *requestedRange, response *partitionResponse, piece recordPiece, now time.Time) []*completedFetch {
	fetch, p := c.inFlight, r.partition
	fetch.hasContent = fetch.hasContent || response.size > 0 || response.errorCode != 0
	fetch.recordBytes += piece.readBytes
	s.counters.received += int64(piece.readBytes)
	s.limiter.transferToBuffer(&fetch.reservation, min(piece.readBytes, fetch.reservation.size))
	r.expectedBytes, r.isHandled = max(r.expectedBytes-piece.readBytes, 0), piece.isLast
	if !r.isCurrent() || p.buffer.hasError {
		piece.run.Release()
		return nil
	}
	if response.errorCode != 0 {
		s.handlePartitionError(c, r, kerr.ErrorForCode(response.errorCode), now)
		return nil
	}
	added := s.bufferRecords(c, r, response, &piece)
	s.storeEndOffsets(p, response.ends, fetch, now)
	p.failures.retry = backoff.Retry{}
	if response.size == 0 || p.failures.returnedCount == 0 { // otherwise these may be the same corrupt bytes
		p.failures.lastErr = nil
	}
	if response.preferredReplica >= 0 && c.broker.address == p.leader {
		fetch.hasContent = true
		s.setReadReplica(p, response.preferredReplica, now)
	}
	switch {
	case piece.end > p.buffer.fetchOffset && (piece.batchErr != nil || piece.end <= r.start):
		p.setBarrier(piece.end)
	case piece.end == p.buffer.fetchOffset && piece.batchErr != nil:
		p.buffer.enqueueError(c.broker.address, piece.batchErr)
	}
	s.needsRouting = s.needsRouting || !p.isFetchable // which lists it as evictable
	return added
}

func (s *fetchScheduler) bufferRecords(c *fetchConnection, r *requestedRange, response *partitionResponse, piece *recordPiece) []*completedFetch {
	p := r.partition
	if piece.isLast && piece.sizes.Count > 0 {
		p.estimate.update(piece.sizes)
		c.broker.estimate = p.estimate
	}
	if piece.run.Done() || piece.end <= max(piece.start, r.start) {
		piece.run.Release()
		if response.size > 0 && piece.batchErr == nil && !c.inFlight.hasRecords && !c.inFlight.isDiscarded && r.isNext() {
			piece.batchErr = p.failures.stalls.record(response.size)
		}
		return nil
	}
	c.inFlight.hasRecords = true
	p.markServed()
	p.failures.stalls = stallDetector{}
	// Kafka reads the end offsets before the log, so the records can go past them.
	response.ends.HighWatermark = max(response.ends.HighWatermark, piece.end)
	response.ends.Fetchable = max(response.ends.Fetchable, piece.end)
	piece.broker = c.broker.address
	return p.buffer.add(piece.offsetRange)
}

func (s *fetchScheduler) handlePartitionError(c *fetchConnection, r *requestedRange, err error, now time.Time) {
	p, address := r.partition, c.broker.address
	switch {
	case address != p.leader: // only the leader's errors count, above all OFFSET_OUT_OF_RANGE
		s.returnToLeader(p, now)
	case errclass.IsRetriableFetch(err):
		if p.failures.retry.Due(now) { // concurrent ranges fail together
			p.failures.retry.Fail(s.config.Retry, now)
		}
	case r.isNext():
		p.buffer.enqueueError(address, err)
		return
	default:
		p.setBarrier(r.start)
		return
	}
	p.failures.lastErr = p.wrapError(address, err)
	c.inFlight.retriableCount++
	c.inFlight.retriableErr = p.failures.lastErr
}

// stallDetector detects a broker that keeps sending the same bytes with no new batch. Once is normal, because a size limit can
// cut a batch short.
type stallDetector struct{ size, count int }

const maxStalls = 5

func (d *stallDetector) record(size int) error {
	if size != d.size {
		*d = stallDetector{size: size}
	}
	d.count++
	if d.count < maxStalls {
		return nil
	}
	return fmt.Errorf("%w: the broker keeps sending %d bytes that hold no whole new batch", kafka.ErrCorrupt, size)
}

// completeFetch ends c's Fetch, which failed with err unless that is nil. The result is an error for Poll, or nil.
func (s *fetchScheduler) completeFetch(c *fetchConnection, err error, isCanceled bool, now time.Time) (pollErr error) {
	fetch := c.inFlight
	c.inFlight = nil
	s.limiter.release(&fetch.reservation)
	c.emptyCount++
	if err != nil || fetch.hasRecords || fetch.retriableCount > 0 {
		c.emptyCount = 0
	}
	if err == nil {
		s.recordThroughput(c, fetch, now)
		pollErr = s.handleResponse(c, fetch, now)
	} else {
		c.session.handleFailure()
		if !isCanceled && !fetch.isOversizeReported {
			pollErr = s.backOff(c, err, now)
		}
	}
	for i := range c.ranges {
		r := &c.ranges[i]
		r.partition.pending = slices.DeleteFunc(r.partition.pending, func(other *requestedRange) bool { return other == r })
		if b := r.partition.broker; b != nil && b != c.broker {
			s.wake(b)
		}
	}
	if c.role == rolePrimary {
		c.isOpen = err == nil
	} else {
		s.wake(c.broker)
	}
	return pollErr
}

// recordThroughput adapts the fetch size and the connections to a response.
func (s *fetchScheduler) recordThroughput(c *fetchConnection, fetch *inFlightFetch, now time.Time) {
	b := c.broker
	if fetch.hasRecords || c.role == roleStandby {
		c.lastUsedAt = now
	}
	if fetch.throttle > 0 {
		b.standbyRetryAt = now.Add(fetch.throttle)
		b.noGrowthUntil = b.standbyRetryAt.Add(throttleHoldDuration)
	}
	if fetch.hasRecords {
		isSingleBatch := slices.ContainsFunc(c.ranges, func(r requestedRange) bool { return r.maxBytes == singleBatchBytes })
		b.fetchSize.recordTransfer(fetch.recordBytes, now.Sub(fetch.readStartedAt), isSingleBatch)
		s.needsRouting = s.needsRouting || !b.hasLargeBacklog && s.hasLargeBacklog(b)
	}
}

func (s *fetchScheduler) handleResponse(c *fetchConnection, fetch *inFlightFetch, now time.Time) (pollErr error) {
	c.lastErr = nil
	matchesRequest := !fetch.hasStrayPartition && (!c.session.isFull() || fetch.partitionCount == len(c.requested))
	c.session.handleResponse(fetch.errorCode, fetch.sessionID, matchesRequest)
	if fetch.retriableErr != nil {
		s.config.Logger.Warn("fetch failed for some partitions; will retry", "partitions", fetch.retriableCount, "error", fetch.retriableErr)
		s.needsMetadata = true
	}
	switch {
	case fetch.errorCode == 0 && matchesRequest:
		c.retry = backoff.Retry{}
		s.confirmEndOffsets(c, fetch, now)
		s.backOffIfEarlyEmpty(c, fetch, now)
	case fetch.hasRecords, fetch.throttle > 0 && fetch.errorCode == 0 && fetch.partitionCount == 0:
		// A malformed response that has records needs no back-off, and the transport waits out a throttled, empty one.
		c.retry = backoff.Retry{}
	case c.retry.Failures == 0: // the broker may have evicted the session, which a full fetch replaces
		c.retry.Failures++
		s.config.Logger.Debug("starting a new fetch session", "broker", c.broker.address, "error", kerr.ErrorForCode(fetch.errorCode))
		s.needsMetadata = s.needsMetadata || fetch.errorCode == kerr.FetchSessionTopicIDError.Code
	default:
		return s.backOff(c, cmp.Or(kerr.ErrorForCode(fetch.errorCode), errPartitionsMismatch), now)
	}
	return nil
}

// confirmEndOffsets applies the session's end offsets to each partition of fetch, because an incremental response omits those
// whose high watermark has not changed.
func (s *fetchScheduler) confirmEndOffsets(c *fetchConnection, fetch *inFlightFetch, now time.Time) {
	for i := range c.ranges {
		if !c.ranges[i].isCurrent() {
			continue
		}
		p := c.ranges[i].partition
		p.respondedEpoch = p.buffer.epoch
		if ends := c.session.find(i, p.TopicPartition).ends; ends.HighWatermark >= 0 {
			s.storeEndOffsets(p, ends, fetch, now)
		}
	}
}

// backOffIfEarlyEmpty delays the next Fetch of the partitions, by at most MaxWait, if the response had no content and came
// before half of max_wait_ms had passed. Repeating such a request at once would be a busy loop.
//
// Kafka completes a whole Fetch at once if one partition's fetch offset is past its last stable offset, or past a lagging
// replica's high watermark. If there are such partitions, only they are delayed, and the others get a normal long poll.
func (s *fetchScheduler) backOffIfEarlyEmpty(c *fetchConnection, fetch *inFlightFetch, now time.Time) {
	retry := &c.emptyResponseRetry
	if fetch.hasContent || fetch.throttle > 0 || now.Sub(fetch.sentAt) >= fetch.maxWait/2 {
		if !fetch.omitsPartitions {
			*retry = backoff.Retry{}
		}
		return
	}
	if retry.Due(now) { // otherwise these partitions join those already delayed, so that one request retries them all
		retry.Fail(s.config.Retry, now)
		retry.At = backoff.Earliest(retry.At, now.Add(s.config.MaxWait))
	}
	isPastEnd := func(r requestedRange) bool { return r.isNext() && r.start > r.partition.ends.Fetchable }
	anyPastEnd := slices.ContainsFunc(c.ranges, isPastEnd)
	for _, r := range c.ranges {
		if isPastEnd(r) || !anyPastEnd && r.isNext() {
			r.partition.failures.retry.At = retry.At
		}
	}
}

// backOff handles the failure of a whole Fetch, and returns err if Poll must return it. An extra connection just closes: if the
// broker is at fault, the primary connection finds that too.
func (s *fetchScheduler) backOff(c *fetchConnection, err error, now time.Time) (pollErr error) {
	b := c.broker
	if c.role != rolePrimary {
		c.beginClose()
		b.standbyRetryAt = now.Add(failureHoldDuration)
		if b.noGrowthUntil.Before(b.standbyRetryAt) {
			b.noGrowthUntil = b.standbyRetryAt
		}
		s.config.Logger.Debug("fetch failed on an extra connection; closing it", "broker", b.address, "error", err)
		return nil
	}
	c.lastErr = err
	c.retry.Fail(s.config.Retry, now)
	s.needsMetadata = true
	for _, p := range b.partitions {
		if p.readReplica.isSet() && p.broker == b {
			s.returnToLeader(p, now)
		}
	}
	if errclass.IsPermanent(err) {
		return err
	}
	s.config.Logger.Warn("fetch failed; will retry", "broker", b.address, "error", err)
	return nil
}
