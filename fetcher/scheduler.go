package fetcher

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

var errNoLeader = errors.New("the partition has no leader, or does not exist")

// fetchScheduler decides which broker serves each partition, how many connections each broker gets, and what each Fetch
// requests. It does no I/O and reads no clock.
//
// updatePartition and route keep its partitions and connections current. For each fetch, a fetchLoop calls buildRequest,
// admitResponse, handlePartition for each partition of the response, and completeFetch.
type fetchScheduler struct {
	config       Config
	forcesRanges bool // see ForceRangeFetches
	limiter      *memoryLimiter
	metadata     *metadata.Snapshot
	counters     byteCounters

	partitions map[kafka.TopicPartition]*partitionFetch
	sorted     []*partitionFetch // nil after partitions has changed
	brokers    map[string]*brokerState
	candidates []rangeCandidate // reused by planFetch

	controller   concurrencyController
	extraCount   int // of extra connections, including those that are opening or closing
	awaitedBytes int // the smallest reservation that a broker waits for, or 0

	// As of the last call of route.
	fetchableCount         int
	backlogPartitionCount  int
	activeBrokerCount      int               // those that have partitions
	backlogBrokerCount     int               // those that have a large backlog
	backlogConnectionCount int               // their primary and range connections
	evictable              []*partitionFetch // those that have a buffer and are not fetchable, such as paused ones

	// Events for the Fetcher and the Collector, which clear them.
	needsRouting        bool
	needsMetadata       bool
	hasNewHighWatermark bool
	endOffsetUpdates    []*partitionFetch
}

func newFetchScheduler(config Config, limiter *memoryLimiter) *fetchScheduler {
	return &fetchScheduler{
		config: config, forcesRanges: ForceRangeFetches.Load(), limiter: limiter, metadata: &metadata.Snapshot{},
		partitions: map[kafka.TopicPartition]*partitionFetch{}, brokers: map[string]*brokerState{},
	}
}

// route gives each fetchable partition a broker, adjusts the connections, and removes the unused brokers that have left the
// cluster. It returns when to route again if nothing changes, or the zero time. readBytes is what all connections have read.
func (s *fetchScheduler) route(now time.Time, readBytes int64) (deadline time.Time) {
	for _, b := range s.brokers {
		clear(b.partitions)
		b.partitions = b.partitions[:0]
	}
	if s.sorted == nil {
		s.sorted = slices.SortedFunc(maps.Values(s.partitions), func(p, q *partitionFetch) int { return p.Compare(q.TopicPartition) })
	}
	s.fetchableCount, s.backlogPartitionCount, s.evictable, s.limiter.pausedBytes = 0, 0, nil, 0
	for _, p := range s.sorted {
		s.countPartition(p)
		if p.leader == "" {
			s.handleMissingLeader(p)
		} else if p.isFetchable {
			s.addToBroker(p, s.selectReplica(p, now))
			deadline = backoff.Earliest(deadline, p.readReplica.until)
		}
	}
	s.activeBrokerCount = 0
	for address, b := range s.brokers {
		if len(b.partitions) > 0 {
			s.activeBrokerCount++
		} else if !s.metadata.HasBroker(address) {
			delete(s.brokers, address)
		}
		b.hasLargeBacklog = s.hasLargeBacklog(b)
		b.notifyIdleConnection()
	}
	return backoff.Earliest(deadline, s.adjustExtraConnections(now, readBytes))
}

func (s *fetchScheduler) countPartition(p *partitionFetch) {
	// A partition that has been paused since its seek, like a waiting retry partition, needs no part of the memory.
	isPausedSinceSeek := !p.isFetchable && p.readAhead.followsSeek && p.buffer.isEmpty() && p.buffer.deliveredBytes == 0
	if p.isAssigned && p.hasBacklog() && !isPausedSinceSeek {
		s.backlogPartitionCount++
	}
	switch {
	case p.isFetchable:
		s.fetchableCount++
	case p.buffer.isEmpty():
	case s.isLongPaused(p):
		p.buffer.reset(p.buffer.position)
	default:
		s.evictable = append(s.evictable, p)
		s.limiter.pausedBytes += p.buffer.fetchedBytes
	}
}

func (s *fetchScheduler) addToBroker(p *partitionFetch, address string) {
	p.broker = s.brokers[address]
	if p.broker == nil {
		p.broker = newBrokerState(address)
		s.brokers[address] = p.broker
	}
	p.broker.partitions = append(p.broker.partitions, p)
}

// reroute excludes p from fetches until route has given it a broker again.
func (s *fetchScheduler) reroute(p *partitionFetch) {
	p.broker = nil
	s.needsRouting = true
}

// hasLargeBacklog estimates whether b has at least largeBacklogBytes that are not fetched yet.
func (s *fetchScheduler) hasLargeBacklog(b *brokerState) bool {
	size := 0
	for _, p := range b.partitions {
		if !b.needsFetch(p) || !p.hasBacklog() {
			continue
		}
		if estimate := cmp.Or(p.estimate, b.estimate); estimate.isKnown() {
			size += estimate.estimateBytes(p.ends.Fetchable - p.buffer.fetchOffset)
		}
		if size >= largeBacklogBytes || s.forcesRanges {
			return true
		}
	}
	return false
}

func (s *fetchScheduler) handleMissingLeader(p *partitionFetch) {
	topic, isListed := s.metadata.Topics[p.Topic]
	if !p.isAssigned || !isListed || topic.Err != nil && !s.metadata.Complete {
		return // the metadata of a topic that is watched by name is being requested already
	}
	if !p.isLeaderless {
		p.isLeaderless = true
		s.config.Logger.Warn("waiting for a partition that has no leader or does not exist", "partition", p.TopicPartition)
	}
	s.needsMetadata = true
}

// evictUntil discards the buffers of partitions that are not fetchable until fits is true, and returns its last result.
func (s *fetchScheduler) evictUntil(fits func() bool) bool {
	for !fits() && len(s.evictable) > 0 && s.fetchableCount > 0 {
		p := s.evictable[len(s.evictable)-1]
		s.evictable = s.evictable[:len(s.evictable)-1]
		if !p.isFetchable {
			s.limiter.pausedBytes = max(s.limiter.pausedBytes-p.buffer.fetchedBytes, 0)
			s.clearBuffer(p)
		}
	}
	return fits()
}

// removeUnassigned frees the partitions that the consumer no longer has.
func (s *fetchScheduler) removeUnassigned() {
	for tp, p := range s.partitions {
		if !p.isAssigned {
			s.clearBuffer(p)
			delete(s.partitions, tp)
			s.sorted = nil
		}
	}
}

// close frees every partition.
func (s *fetchScheduler) close() {
	for _, p := range s.partitions {
		p.isAssigned, p.isFetchable = false, false
	}
	s.removeUnassigned()
}

func (s *fetchScheduler) findError(tp kafka.TopicPartition) error {
	p := s.partitions[tp]
	if p == nil {
		return nil
	}
	if p.isLeaderless {
		return p.wrapError("", errNoLeader)
	}
	if p.broker != nil && p.broker.primary.lastErr != nil && p.isFetchable {
		return p.wrapError("", p.broker.primary.lastErr)
	}
	return p.failures.lastErr
}
