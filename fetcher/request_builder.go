package fetcher

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// idleResponseCount is how many empty responses make a connection idle, which by default takes ten seconds.
const idleResponseCount = 20

// inFlightFetch is one Fetch request, and what its response has shown so far.
type inFlightFetch struct {
	call            transport.Call
	sentAt          time.Time
	maxWait         time.Duration
	maxBytes        int
	topicNames      map[[16]byte]string
	reservation     responseReservation
	hasBacklog      bool // the broker is known to have records for it
	mayLongPoll     bool // the broker may be holding it until records arrive
	omitsPartitions bool // some partition is backing off

	// Only the connection's fetchLoop accesses these.
	readStartedAt      time.Time
	recordBytes        int
	errorCode          int16
	sessionID          int32
	throttle           time.Duration
	partitionCount     int
	hasStrayPartition  bool // one came twice, or was not requested
	hasRecords         bool // some partition has whole batches past its fetch offset
	hasContent         bool // some partition has record bytes, an error or a preferred read replica
	isDiscarded        bool // its records are skipped, because they are ahead of their buffer and do not fit
	isOversizeReported bool // the response is too large, and the partition at fault has its error
	retriableCount     int  // partitions with a retriable error
	retriableErr       error
	leaderHints        []metadata.LeaderUpdate
	hintedBrokers      map[int32]metadata.Broker
}

// buildRequest returns c's next Fetch. If there is nothing to fetch, it returns nil, and retryAt is when there may be.
func (s *fetchScheduler) buildRequest(c *fetchConnection, now time.Time) (fetch *inFlightFetch, retryAt time.Time) {
	if !c.retry.Due(now) {
		return nil, c.retry.At
	}
	fetch = &inFlightFetch{sentAt: now, maxWait: s.computeMaxWait(c, now), topicNames: map[[16]byte]string{}}
	plan, retryAt := s.planFetch(c, fetch, now)
	c.ranges = plan.ranges
	if len(plan.ranges) == 0 {
		c.isStarting = false
		return nil, retryAt
	}
	fetch.hasBacklog = len(plan.ranges) > plan.caughtUpCount
	if c.session.isFull() { // only within a session does the broker rotate the partitions itself
		slices.SortStableFunc(c.ranges, func(x, y requestedRange) int { return cmp.Compare(x.partition.lastServed, y.partition.lastServed) })
	}
	rack := s.config.Rack
	c.requested = c.requested[:0]
	for i := range c.ranges {
		s.addPartition(c, fetch, &c.ranges[i])
		if now.Before(c.ranges[i].partition.readReplica.leaderOnlyUntil) {
			rack = ""
		}
	}
	request := s.newRequest(fetch.maxWait, plan.maxBytes)
	request.Rack = rack
	if fetch.hasBacklog { // a range may be smaller than MinBytes, and there is more after it
		request.MinBytes = 1
	}
	c.session.fill(request, c.requested)
	fetch.call, fetch.maxBytes = c.newCall(request, fetch.maxWait), plan.maxBytes
	fetch.mayLongPoll = !fetch.hasBacklog && fetch.maxWait > longPollGrace
	s.limiter.reserve(&fetch.reservation, plan.reservedBytes)
	c.inFlight = fetch
	if fetch.hasBacklog || c.role == rolePrimary {
		c.broker.notifyIdleConnection()
	}
	return fetch, time.Time{}
}

// planFetch selects the partitions of c's next Fetch, and lowers fetch.maxWait to when an omitted one is due.
//
// The primary connection long-polls every partition that has caught up. Those that have a backlog take turns on all connections.
func (s *fetchScheduler) planFetch(c *fetchConnection, fetch *inFlightFetch, now time.Time) (plan fetchPlan, retryAt time.Time) {
	b := c.broker
	isRequired := c.role == rolePrimary || c == b.findSubstitute()
	plan.ranges = c.ranges[:0]
	if c.role == roleStandby && !isRequired {
		return plan, time.Time{}
	}
	fetchBytes, candidates, isWindowFull := s.computeFetchBytes(b), s.candidates[:0], false
	for _, p := range b.partitions {
		switch {
		case p.buffer.hasError: // it is due again soon after Poll has returned that error
			fetch.maxWait = min(fetch.maxWait, s.config.Retry.Max)
		case !b.needsFetch(p):
		case !p.failures.retry.Due(now):
			retryAt = backoff.Earliest(retryAt, p.failures.retry.At)
			fetch.maxWait = min(fetch.maxWait, retryAt.Sub(now))
			fetch.omitsPartitions = true
		case p.hasBacklog():
			if candidate, found := s.findCandidate(p, fetchBytes); found {
				candidates = append(candidates, candidate)
			}
			isWindowFull = isWindowFull || p.readAhead.isDeferred
		case isRequired && c.mayLongPollFor(p) && (p.buffer.getContiguousBytes() == 0 || s.computePartitionBytes(p, fetchBytes) > 0):
			plan.ranges = append(plan.ranges, requestedRange{
				partition: p, epoch: p.buffer.epoch, start: p.buffer.fetchOffset, end: unboundedOffset,
				maxBytes: min(defaultPartitionBytes, s.config.MaxPartitionBytes, s.getMaxFetchBytes()),
			})
		}
	}
	s.candidates, plan.caughtUpCount = candidates, len(plan.ranges)
	if plan.caughtUpCount > 0 {
		plan.maxBytes = s.computeUnreservedBytes(fetchBytes)
	}
	if plan.caughtUpCount > 0 || b.countRangeConnections() == 0 {
		candidates = slices.DeleteFunc(candidates, rangeCandidate.isAhead)
	}
	if len(candidates) > 0 {
		s.planBacklog(b, &plan, candidates, fetchBytes, isRequired)
	}
	if b.hasLargeBacklog && plan.reservedBytes == 0 && (isWindowFull || len(candidates) > 0) {
		s.controller.recordMemoryLimit()
	}
	return plan, retryAt
}

// mayLongPollFor reports whether c should include p, which has no known backlog. The primary connection takes p back from its
// substitute without waiting for that one's Fetch, or it would never get it.
func (c *fetchConnection) mayLongPollFor(p *partitionFetch) bool {
	return !p.hasPendingRange() || c.role == rolePrimary && p.respondedEpoch == p.buffer.epoch
}

func (s *fetchScheduler) addPartition(c *fetchConnection, fetch *inFlightFetch, r *requestedRange) {
	p := r.partition
	if index := len(c.requested); index == 0 || c.requested[index-1].Topic != p.Topic {
		fetch.topicNames[p.topic.ID] = p.Topic
	}
	c.requested = append(c.requested, partitionRequest{p.TopicPartition, p.topic.ID, r.start, p.leaderEpoch, int32(r.maxBytes)})
	p.pending, p.readAhead.isDeferred = append(p.pending, r), false
	if r.isAhead {
		p.markServed()
	}
	// A max_wait_ms of 0 gets the end offsets and the session at once, even if there are no records. A retry uses the normal
	// value, because some brokers respond to 0 with no topics.
	if p.respondedEpoch != p.buffer.epoch && s.config.MinBytes <= 1 && c.retry.Failures == 0 {
		fetch.maxWait = 0
	}
}

// markServed moves p behind the other partitions of its broker.
func (p *partitionFetch) markServed() {
	if p.broker != nil {
		p.broker.servedCount++
		p.lastServed = p.broker.servedCount
	}
}

// computeMaxWait returns the longest that the broker may hold c's next Fetch.
func (s *fetchScheduler) computeMaxWait(c *fetchConnection, now time.Time) time.Duration {
	hasStandby := len(c.broker.extras) > 0 || s.mayOpenStandby(c.broker, now)
	switch {
	case c.role != rolePrimary, !hasStandby && now.Before(c.broker.lastBlockedAt.Add(shortPollPeriod)):
		return min(s.config.MaxWait, shortMaxWait)
	case c.emptyCount > idleResponseCount && hasStandby:
		return cmp.Or(s.config.IdleMaxWait, s.config.MaxWait)
	default:
		return s.config.MaxWait
	}
}

func (s *fetchScheduler) newRequest(maxWait time.Duration, maxBytes int) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis = int32((maxWait + time.Millisecond - 1).Milliseconds())
	request.MaxBytes = int32(maxBytes)
	request.MinBytes = int32(min(s.config.MinBytes, maxBytes))
	request.IsolationLevel = s.config.getIsolationLevel()
	return request
}

func (c *Config) getIsolationLevel() int8 {
	if c.ReadCommitted {
		return 1
	}
	return 0
}

func (c *fetchConnection) newCall(request *kmsg.FetchRequest, maxWait time.Duration) transport.Call {
	call := transport.Call{Address: c.broker.address, Class: transport.ClassFetch, Request: request, ServerWait: maxWait}
	if c.session.usesTopicNames {
		call.MaxVersion = lastVersionWithTopicNames
	}
	return call
}
