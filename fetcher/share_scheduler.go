package fetcher

import (
	"cmp"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// defaultLockDuration is Kafka's default, which applies until a broker has stated the group's.
const defaultLockDuration = 30 * time.Second

// SharePartition is an assigned partition of a share group.
type SharePartition struct {
	kafka.TopicPartition
	TopicID [16]byte
	Leader  string // the address; empty if unknown
}

// sharePartitionState is the fetch state of an assigned partition.
type sharePartitionState struct {
	SharePartition
	retry       backoff.Retry
	lastErr     error // of its last fetch; nil if that succeeded
	recordCount int64
}

func (p *sharePartitionState) getID() topicIDPartition {
	return topicIDPartition{p.TopicID, p.Partition}
}

// shareBroker is the state of one broker's share session, which has one connection and one request in flight.
type shareBroker struct {
	address    string
	partitions []*sharePartitionState // those that it leads
	changed    async.Notifier         // wakes its loop
	hasLoop    bool
	wakeAt     time.Time // when its loop wakes with no notification; zero if never

	session shareSession
	pacer   quotaPacer
	retry   backoff.Retry
	lastErr error // of its last request; nil if that succeeded

	partitionBytes int // what to request of each partition

	hasDemand         bool // Poll has found the buffer empty since its last ShareFetch began
	isFetching        bool
	hasBacklog        bool      // its last ShareFetch acquired max_records
	isLockLimited     bool      // a partition's lock limit appears to have ended its last ShareFetch
	needsSessionClose bool      // a throttled ShareFetch may have acquired records, which only closing the session releases
	fetchPausedUntil  time.Time // after a response that was too large
	lastResponseAt    time.Time
	lastFetchAt       time.Time
	lastActivityAt    time.Time // when it last acquired records or was sent acknowledgements
}

// shareScheduler is the state of a ShareFetcher. It does no I/O: share_request_builder.go decides each broker's next request,
// and share_response_handler.go applies the response.
//
// It does not prefetch. A broker is sent a ShareFetch only once Poll has found the buffer empty.
type shareScheduler struct {
	config  ShareConfig
	limiter memoryLimiter
	tracker acknowledgementTracker
	buffer  shareBuffer
	sizer   acquisitionSizer

	partitions map[kafka.TopicPartition]*sharePartitionState
	topics     map[string]bool // those that are subscribed to
	brokers    map[string]*shareBroker

	isPollWaiting bool
	emptyAt       time.Time     // when Poll last found the buffer empty
	pollLimit     int           // the most records that the last Poll could return
	lockDuration  time.Duration // 0 until a broker has stated it
	acquireLimit  int

	events shareEvents
}

// shareEvents is what a shareScheduler needs its owner to do.
type shareEvents struct {
	hasProgress      bool // a blocked call may be able to continue
	needsMetadata    bool
	hasBrokerChanges bool
	errs             []error  // for Poll
	hooks            []func() // calls of the application's trace hooks
}

func newShareScheduler(config ShareConfig) *shareScheduler {
	s := &shareScheduler{
		config: config, limiter: memoryLimiter{limit: config.MaxBufferedBytes}, brokers: map[string]*shareBroker{}, acquireLimit: 1,
		tracker: acknowledgementTracker{maxHoldTime: config.MaxPollInterval, retry: config.Retry},
	}
	s.buffer = shareBuffer{tracker: &s.tracker, limiter: &s.limiter}
	return s
}

func (s *shareScheduler) getLockDuration() time.Duration {
	return cmp.Or(s.lockDuration, defaultLockDuration)
}

// setAssignment replaces the subscribed topics and the partitions to fetch. The buffered records of a partition that is only
// revoked are still delivered: their locks stay valid, and releasing them would use a delivery attempt.
func (s *shareScheduler) setAssignment(topics []string, partitions []SharePartition, now time.Time) {
	s.topics, s.tracker.isDraining = map[string]bool{}, len(topics) == 0
	for _, topic := range topics {
		s.topics[topic] = true
	}
	for _, b := range s.brokers {
		b.partitions = nil
	}
	previous := s.partitions
	s.partitions = map[kafka.TopicPartition]*sharePartitionState{}
	for _, assigned := range partitions {
		p := cmp.Or(previous[assigned.TopicPartition], &sharePartitionState{})
		if p.SharePartition != assigned {
			p.SharePartition, p.retry, p.lastErr = assigned, backoff.Retry{}, nil
		}
		s.partitions[p.TopicPartition] = p
		if p.Leader == "" {
			s.events.needsMetadata = true
			continue
		}
		if s.brokers[p.Leader] == nil {
			s.brokers[p.Leader] = &shareBroker{address: p.Leader, changed: async.NewNotifier()}
			s.events.hasBrokerChanges = true
		}
		s.brokers[p.Leader].partitions = append(s.brokers[p.Leader].partitions, p)
	}
	for _, a := range s.tracker.acquisitions {
		s.releaseIfUndeliverable(a, now)
	}
	s.events.hasProgress = true
	s.wakeBrokers()
}

// releaseIfUndeliverable releases a's buffered records if their topic is not subscribed to, or if another broker leads their
// partition, and so delivers them too.
func (s *shareScheduler) releaseIfUndeliverable(a *acquisition, now time.Time) {
	p := s.partitions[a.name]
	if !s.topics[a.name.Topic] || p != nil && p.Leader != "" && (p.Leader != a.broker || p.getID() != a.partition) {
		s.tracker.acknowledge(a, a.offsetBounds, offsetBuffered, automaticRelease, now)
	}
}

func (s *shareScheduler) wakeBrokers() {
	for _, b := range s.brokers {
		b.changed.Notify()
	}
}

// wakeBroker makes a broker's loop build a request at dueAt or earlier.
func (s *shareScheduler) wakeBroker(address string, dueAt time.Time) {
	if b := s.brokers[address]; b != nil && (b.wakeAt.IsZero() || dueAt.Before(b.wakeAt)) {
		b.changed.Notify()
	}
}

// collect is [shareBuffer.collect]. If Poll gets nothing and mayAcquire is set, every broker is to fetch.
func (s *shareScheduler) collect(result *pollResult, limit int, mayAcquire bool, now time.Time) (undecoded *completedShareFetch) {
	s.tracker.lastPollAt, s.pollLimit = now, limit
	spanCount := len(result.spans)
	undecoded = s.buffer.collect(result, limit, now)
	for i := spanCount; i < len(result.spans); i++ {
		span := &result.spans[i]
		if p := s.partitions[kafka.TopicPartition{Topic: span.Topic, Partition: span.Partition}]; p != nil {
			p.recordCount += int64(len(span.Entries))
		}
	}
	s.sizer.observe(0, s.tracker.deliveredCount > 0, now)
	isEmpty := undecoded == nil && result.recordCount == 0
	s.isPollWaiting = isEmpty && mayAcquire
	if isEmpty || !mayAcquire {
		s.emptyAt = now
		for _, b := range s.brokers {
			b.hasDemand = mayAcquire
		}
	}
	if s.isPollWaiting || s.buffer.hasNewAcknowledgements {
		s.buffer.hasNewAcknowledgements = false
		s.wakeBrokers()
	}
	return undecoded
}

// acknowledge queues ack for the delivered offsets of interval, or requests their renewal.
func (s *shareScheduler) acknowledge(a *acquisition, interval offsetBounds, ack acknowledgement, now time.Time) error {
	if ack.ackType == kafka.AcknowledgeRenew {
		s.tracker.expireLock(a, now)
		s.wakeBroker(a.broker, now)
		return s.tracker.requestRenewal(a, now)
	}
	count := s.tracker.acknowledge(a, interval, offsetDelivered, ack, now)
	if count == 0 {
		return nil
	}
	s.sizer.observe(count, s.tracker.deliveredCount > 0, now)
	if a.offsets.counts[offsetAcknowledged] == count { // the first that waits sets the deadline
		s.wakeBroker(a.broker, s.tracker.getAcknowledgeTime(a))
	}
	return nil
}

// acknowledgeDelivered queues ack for every delivered record that has no acknowledgement.
func (s *shareScheduler) acknowledgeDelivered(ack acknowledgement, now time.Time) {
	for i := 0; s.tracker.deliveredCount > 0 && i < len(s.tracker.acquisitions); i++ {
		a := s.tracker.acquisitions[i]
		_ = s.acknowledge(a, a.offsetBounds, ack, now) // only a renewal can fail
	}
}

// removeSettled frees what the tracker and the buffer no longer need, and completes commits.
func (s *shareScheduler) removeSettled() {
	s.buffer.removeUndeliverable()
	if s.tracker.removeSettled() {
		s.events.hasProgress = true
	}
}

// reportResults passes on the tracker's new results, as those of a request that was sent to broker at start.
func (s *shareScheduler) reportResults(broker string, start, now time.Time) {
	if len(s.tracker.results) == 0 {
		return
	}
	info := kafka.AcknowledgeInfo{Broker: broker, Results: s.tracker.takeResults(), Start: start, Duration: now.Sub(start)}
	s.config.OnResults(info.Results)
	if s.config.OnAcknowledged != nil {
		s.events.hooks = append(s.events.hooks, func() { s.config.OnAcknowledged(info) })
	}
	if len(s.tracker.commits.unreported) > 0 {
		s.events.hasProgress = true
	}
}
