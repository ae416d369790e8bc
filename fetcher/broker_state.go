package fetcher

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
)

// connectionRole is what a fetch connection is for.
type connectionRole int

const (
	// rolePrimary is a broker's one permanent connection. It has the fetch session, and long-polls the partitions that have
	// caught up. The other two are extra connections, which have no session.
	rolePrimary connectionRole = iota
	// roleRange fetches offset ranges of a backlog, beside the primary connection.
	roleRange
	// roleStandby fetches only while the primary connection's long poll lacks a partition, as after Resume or Seek.
	roleStandby
)

// fetchConnection is the scheduler's state of one connection, which has at most one Fetch in flight.
type fetchConnection struct {
	broker  *brokerState
	role    connectionRole
	changed async.Notifier // wakes its fetchLoop

	session   fetchSession
	requested []partitionRequest // by the last Fetch
	ranges    []requestedRange   // the same, index for index
	inFlight  *inFlightFetch

	isOpen     bool
	isStarting bool      // an extra connection that has had no response yet, and has not run out of work
	isClosing  bool      // an extra connection that closes after the Fetch in flight
	lastUsedAt time.Time // of an extra connection

	emptyCount         int // consecutive responses with no records
	retry              backoff.Retry
	emptyResponseRetry backoff.Retry // see backOffIfEarlyEmpty
	lastErr            error         // of the last Fetch
}

// brokerState is the scheduler's state of one broker.
type brokerState struct {
	address    string
	partitions []*partitionFetch // those routed to it, sorted
	primary    *fetchConnection
	extras     []*fetchConnection // oldest first, without those that are closing

	fetchSize   fetchSizer
	estimate    batchEstimate // of its last response, for partitions that have had none
	servedCount uint64        // the source of partitionFetch.lastServed

	hasLargeBacklog    bool // more connections may be worthwhile
	isWaitingForMemory bool

	refusals       backoff.Retry // of extra connections
	noGrowthUntil  time.Time     // after throttling, or the failure of an extra connection
	standbyRetryAt time.Time     // likewise
	lastBlockedAt  time.Time     // when a long poll last kept a partition waiting
}

func newBrokerState(address string) *brokerState {
	b := &brokerState{address: address, fetchSize: newFetchSizer()}
	b.primary = &fetchConnection{broker: b, role: rolePrimary, changed: async.NewNotifier()}
	return b
}

// connections yields the primary connection and then the extra ones.
func (b *brokerState) connections(yield func(*fetchConnection) bool) {
	if !yield(b.primary) {
		return
	}
	for _, c := range b.extras {
		if !yield(c) {
			return
		}
	}
}

// needsFetch reports whether b should serve p, unless p is backing off or has buffered enough.
func (b *brokerState) needsFetch(p *partitionFetch) bool {
	return p.broker == b && p.isFetchable && !p.buffer.hasError && p.buffer.fetchOffset >= 0
}

// isLongPolling reports whether the broker may be holding the primary connection's Fetch until records arrive.
func (b *brokerState) isLongPolling() bool {
	return b.primary.inFlight != nil && b.primary.inFlight.mayLongPoll
}

// findSubstitute returns the extra connection that does the primary one's work during a long poll, or nil.
func (b *brokerState) findSubstitute() *fetchConnection {
	if !b.isLongPolling() || len(b.extras) == 0 {
		return nil
	}
	return b.extras[0]
}

func (b *brokerState) countRangeConnections() (count int) {
	for _, c := range b.extras {
		if c.role == roleRange {
			count++
		}
	}
	return count
}

func (b *brokerState) sumReservedBytes() (size int) {
	for c := range b.connections {
		if c.inFlight != nil {
			size += c.inFlight.reservation.size
		}
	}
	return size
}

// notifyIdleConnection wakes the first connection that could send a Fetch. If it does, it wakes the next, so the last ones stay
// idle and close when there is not enough work for all.
func (b *brokerState) notifyIdleConnection() {
	if substitute := b.findSubstitute(); substitute != nil {
		substitute.changed.Notify()
	}
	for c := range b.connections {
		if c.inFlight == nil && c.role != roleStandby && (c.isOpen || c.role == rolePrimary) {
			c.changed.Notify()
			if c.isOpen {
				return
			}
		}
	}
}

// wake makes b's connections act on work that has become available.
func (s *fetchScheduler) wake(b *brokerState) {
	b.notifyIdleConnection()
	if b.isLongPolling() && len(b.extras) == 0 {
		s.needsRouting = true // which opens a standby connection
	}
}
