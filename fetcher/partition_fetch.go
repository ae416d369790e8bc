package fetcher

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// partitionSpec is the data path's copy of a partition's control state.
type partitionSpec struct {
	kafka.TopicPartition
	ownership   kafka.Ownership
	topic       metadata.TopicIdentity
	leader      string // empty if unknown
	leaderEpoch int32
	isAssigned  bool
	isFetchable bool
}

// partitionFetch is the data path's state of one partition. It outlives a revocation until the rebalance has ended.
type partitionFetch struct {
	partitionSpec
	owner  *subscription.Partition // only the Collector may use it
	buffer partitionBuffer

	broker       *brokerState // the leader or the read replica; nil until the partition is routed again
	readReplica  readReplica
	isLeaderless bool // and that has been logged

	pending        []*requestedRange // in flight, including those that a reset of the buffer has fenced
	estimate       batchEstimate
	readAhead      readAhead
	respondedEpoch uint64 // the buffer's epoch when a Fetch last covered the partition
	lastServed     uint64 // orders partitions by when they last got records
	failures       fetchFailures

	ends             subscription.EndOffsetsUpdate
	hasUnappliedEnds bool // it is in fetchScheduler.endOffsetUpdates

	isReady   bool // it is in the readyQueue
	nextReady *partitionFetch
}

// fetchFailures is a partition's failures since it last made progress.
type fetchFailures struct {
	retry         backoff.Retry
	returnedCount int   // errors that have reached the front of the buffer
	lastErr       error // for Health
	stalls        stallDetector
}

// hasBacklog reports whether the broker is known to have records that p has not fetched.
func (p *partitionFetch) hasBacklog() bool { return p.buffer.fetchOffset < p.ends.Fetchable }

func (p *partitionFetch) wrapError(broker string, err error) error {
	return &kafka.PartitionError{Topic: p.Topic, Partition: p.Partition, Offset: p.buffer.position, Broker: broker, Err: err}
}

// updatePartition applies a partition's control state. position is -1 if it is unknown.
func (s *fetchScheduler) updatePartition(spec partitionSpec, position int64) *partitionFetch {
	p := s.partitions[spec.TopicPartition]
	if p == nil {
		p = &partitionFetch{buffer: newPartitionBuffer(s.limiter, &s.counters)}
		s.partitions[spec.TopicPartition], s.sorted = p, nil
	}
	_, isListed := s.metadata.Topics[spec.Topic]
	switch {
	case position >= 0 && position != p.buffer.position:
		p.readAhead = readAhead{followsSeek: p.buffer.position >= 0}
		p.buffer.reset(position)
		p.failures = fetchFailures{}
	case p.topic.IsReplacedBy(spec.topic),
		!isListed && !p.buffer.isEmpty(),                       // a re-creation would go unnoticed
		spec.leader != "" && spec.leaderEpoch != p.leaderEpoch: // the new leader may not have the buffered records
		s.clearBuffer(p)
	}
	if !isListed {
		spec.topic = p.topic
	}
	if spec.leader != p.leader || spec.leaderEpoch != p.leaderEpoch && p.readReplica.isSet() {
		s.reroute(p)
	}
	if spec.leader == "" {
		spec.leaderEpoch = p.leaderEpoch
	} else if spec.leader != p.leader || spec.leaderEpoch != p.leaderEpoch {
		p.readReplica.until, p.failures.retry.At, p.isLeaderless = time.Time{}, time.Time{}, false
	}
	if spec.ownership != p.ownership {
		p.ends = subscription.EndOffsetsUpdate{EndOffsets: subscription.UnknownEndOffsets}
	}
	if p.isFetchable && !spec.isFetchable {
		p.readAhead.deliveredAtPause = s.counters.delivered
	}
	p.partitionSpec = spec
	s.needsRouting = true
	return p
}

// clearBuffer discards what is buffered for p, to be fetched again.
func (s *fetchScheduler) clearBuffer(p *partitionFetch) {
	p.buffer.reset(p.buffer.position)
	s.needsRouting = true
}

// storeEndOffsets keeps end offsets from the response to fetch, for the Collector to apply. The response may have waited on
// the socket for memory since its max_wait_ms passed.
func (s *fetchScheduler) storeEndOffsets(p *partitionFetch, ends subscription.EndOffsets, fetch *inFlightFetch, now time.Time) {
	if fetch.sentAt.Equal(p.ends.SentAt) || fetch.sentAt.Before(p.ends.ReceivedAt) { // the same response, or one that may be older
		ends.LogStart = max(ends.LogStart, p.ends.LogStart)
		ends.HighWatermark = max(ends.HighWatermark, p.ends.HighWatermark)
		ends.Fetchable = max(ends.Fetchable, p.ends.Fetchable)
	}
	// Records that are on their way to Poll wake its waiters anyway.
	s.hasNewHighWatermark = s.hasNewHighWatermark || ends.HighWatermark != p.ends.HighWatermark && p.buffer.isEmpty()
	p.ends = subscription.EndOffsetsUpdate{
		EndOffsets: ends, SentAt: fetch.sentAt, ReceivedAt: now, AsOf: backoff.Earliest(now, fetch.sentAt.Add(fetch.maxWait)),
	}
	if !p.hasUnappliedEnds {
		p.hasUnappliedEnds = true
		s.endOffsetUpdates = append(s.endOffsetUpdates, p)
	}
}
