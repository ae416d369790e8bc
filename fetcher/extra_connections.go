package fetcher

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
)

const (
	// largeBacklogBytes is the backlog on one broker from which more connections can repay their handshakes.
	largeBacklogBytes = 4 << 20

	// An extra connection closes when it has been unused for this long.
	rangeIdleTimeout   = 2 * time.Second
	standbyIdleTimeout = time.Minute

	// A broker gets no further connection for this long after it has throttled a Fetch, or an extra connection has failed.
	throttleHoldDuration = 10 * time.Second
	failureHoldDuration  = time.Second

	// longPollGrace is how long a long poll may delay a partition that it does not include, before a standby connection opens.
	longPollGrace = 20 * time.Millisecond

	// shortMaxWait is the max_wait_ms of an extra connection. If there can be none, it is also that of the primary connection,
	// for shortPollPeriod after its long poll has delayed a partition.
	shortMaxWait    = 50 * time.Millisecond
	shortPollPeriod = 10 * time.Second
)

// refusalBackoff is the wait after a broker has refused an extra connection.
var refusalBackoff = backoff.Policy{Min: 5 * time.Second, Max: 5 * time.Minute}

// ForceRangeFetches is for tests, whose backlogs are too small to be read as concurrent ranges. A Fetcher that is created while
// it is true reads any backlog on all extra connections, one batch in each range.
var ForceRangeFetches atomic.Bool

// adjustExtraConnections opens and closes extra connections, and returns when to call it again if nothing changes. readBytes
// is what all connections have read so far.
func (s *fetchScheduler) adjustExtraConnections(now time.Time, readBytes int64) (deadline time.Time) {
	sample := concurrencySample{now: now, usefulBytes: readBytes - s.counters.getDiscarded()}
	var backlogged []*brokerState
	for _, b := range s.brokers {
		deadline = backoff.Earliest(deadline, s.openStandbyIfBlocked(b, now))
		if !b.hasLargeBacklog {
			continue
		}
		backlogged = append(backlogged, b)
		sample.connectionCount += 1 + b.countRangeConnections()
		sample.latency = max(sample.latency, b.fetchSize.latency)
		sample.isStarting = sample.isStarting || slices.ContainsFunc(b.extras, func(c *fetchConnection) bool { return c.isStarting })
		if b.mayGrow(now) {
			sample.maxIncrease = s.config.MaxExtraConnections - s.extraCount
		}
	}
	count := sample.connectionCount
	target, updateAt := s.controller.update(sample)
	if target != count {
		s.config.Logger.Debug("changing the number of connections that fetch the backlog",
			"from", count, "to", target, "bytesPerSecond", int64(s.controller.lastBytesPerSecond), "latency", sample.latency)
	}
	if s.forcesRanges {
		target = count + sample.maxIncrease
	}
	for count < target && s.openRangeConnection(backlogged, now) {
		count++
	}
	for count > target && s.closeRangeConnection(backlogged) {
		count--
	}
	s.rebalanceRangeConnections(backlogged, now)
	s.backlogBrokerCount, s.backlogConnectionCount = len(backlogged), count
	return backoff.Earliest(deadline, updateAt)
}

func (b *brokerState) mayGrow(now time.Time) bool {
	return b.refusals.Due(now) && !now.Before(b.noGrowthUntil) && b.primary.lastErr == nil
}

func compareRangeConnectionCounts(a, b *brokerState) int {
	return a.countRangeConnections() - b.countRangeConnections()
}

// findLeastConnected returns the broker that has the fewest range connections, of those that may get another, or nil.
func findLeastConnected(brokers []*brokerState, now time.Time) (least *brokerState) {
	for _, b := range brokers {
		if b.mayGrow(now) && (least == nil || compareRangeConnectionCounts(b, least) < 0) {
			least = b
		}
	}
	return least
}

func (s *fetchScheduler) openRangeConnection(brokers []*brokerState, now time.Time) (isOpened bool) {
	b := findLeastConnected(brokers, now)
	if b == nil || s.extraCount >= s.config.MaxExtraConnections {
		return false
	}
	s.addExtraConnection(b, roleRange, now)
	return true
}

// closeRangeConnection closes the newest range connection of the broker that has the most.
func (s *fetchScheduler) closeRangeConnection(brokers []*brokerState) (isClosed bool) {
	for _, c := range slices.Backward(slices.MaxFunc(brokers, compareRangeConnectionCounts).extras) {
		if c.role == roleRange {
			c.beginClose()
			return true
		}
	}
	return false
}

// rebalanceRangeConnections frees a connection for a broker whose backlog began after the others had taken them all.
func (s *fetchScheduler) rebalanceRangeConnections(brokers []*brokerState, now time.Time) {
	least := findLeastConnected(brokers, now)
	if least == nil || compareRangeConnectionCounts(slices.MaxFunc(brokers, compareRangeConnectionCounts), least) <= 1 {
		return
	}
	if s.openRangeConnection(brokers, now) || s.extraCount == s.countActiveExtras() { // otherwise one is closing already
		s.closeRangeConnection(brokers)
	}
}

func (s *fetchScheduler) countActiveExtras() (count int) {
	for _, b := range s.brokers {
		count += len(b.extras)
	}
	return count
}

func (s *fetchScheduler) addExtraConnection(b *brokerState, role connectionRole, now time.Time) {
	s.extraCount++
	b.extras = append(b.extras, &fetchConnection{
		broker: b, role: role, changed: async.NewNotifier(), session: fetchSession{isSessionless: true},
		isStarting: true, lastUsedAt: now,
	})
}

// beginClose gives an extra connection no more work.
func (c *fetchConnection) beginClose() {
	c.isClosing = true
	c.broker.extras = slices.DeleteFunc(c.broker.extras, func(other *fetchConnection) bool { return other == c })
	c.changed.Notify()
}

// closeIfIdle begins to close an extra connection that is unused. If it does not, it returns when it would.
func (c *fetchConnection) closeIfIdle(now time.Time) (idleAt time.Time) {
	switch c.role {
	case rolePrimary:
		return time.Time{}
	case roleRange:
		idleAt = c.lastUsedAt.Add(rangeIdleTimeout)
	case roleStandby:
		idleAt = c.lastUsedAt.Add(standbyIdleTimeout)
	}
	if !now.Before(idleAt) {
		c.beginClose()
	}
	return idleAt
}

// handleOpened records the result of opening an extra connection. A refusal also closes the others that were opened with it, so
// that the consumer does not take every connection that the broker allows its host.
func (s *fetchScheduler) handleOpened(c *fetchConnection, err error, now time.Time) {
	b := c.broker
	if err == nil {
		c.isOpen, c.lastUsedAt = true, now
		return
	}
	if b.refusals.Due(now) {
		if now.Sub(b.refusals.At) > refusalBackoff.Max {
			b.refusals = backoff.Retry{}
		}
		b.refusals.Fail(refusalBackoff, now)
		s.config.Logger.Info("opening an extra fetch connection failed; continuing with fewer", "broker", b.address, "error", err)
	}
	for _, other := range slices.Clone(b.extras) {
		if other == c || other.isStarting {
			other.beginClose()
		}
	}
}

// handleClosed follows the end of an extra connection.
func (s *fetchScheduler) handleClosed(c *fetchConnection) {
	c.beginClose()
	s.extraCount--
	s.needsRouting = true
}

func (s *fetchScheduler) mayOpenStandby(b *brokerState, now time.Time) bool {
	return s.extraCount < s.config.MaxExtraConnections && b.refusals.Due(now)
}

// openStandbyIfBlocked opens a standby connection if b's long poll lacks a partition and has no substitute. The alternative,
// closing the primary connection, would cost a new one each time, and the broker counts the old one until its long poll ends.
//
// It returns when to check again. A partition that is being retried waits for up to one more back-off.
func (s *fetchScheduler) openStandbyIfBlocked(b *brokerState, now time.Time) (deadline time.Time) {
	if !b.isLongPolling() || len(b.extras) > 0 {
		return time.Time{}
	}
	fetch := b.primary.inFlight
	var blockedAt time.Time
	for _, p := range b.partitions {
		switch retryAt := p.failures.retry.At; {
		case !b.needsFetch(p) || p.isWindowFull() || p.hasPendingRange():
		case retryAt.After(fetch.sentAt):
			blockedAt = backoff.Earliest(blockedAt, retryAt.Add(s.config.Retry.Max))
		default:
			blockedAt = backoff.Earliest(blockedAt, fetch.sentAt.Add(longPollGrace))
		}
	}
	if blockedAt.IsZero() || !blockedAt.Before(fetch.sentAt.Add(fetch.maxWait)) { // by then the broker responds anyway
		return time.Time{}
	}
	if now.Before(blockedAt) {
		return blockedAt
	}
	b.lastBlockedAt = now
	if !s.mayOpenStandby(b, now) {
		return time.Time{}
	}
	if now.Before(b.standbyRetryAt) {
		return b.standbyRetryAt
	}
	s.addExtraConnection(b, roleStandby, now)
	return time.Time{}
}
