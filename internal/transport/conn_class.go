package transport

import (
	"context"
	"time"
)

// ConnClass selects which of a broker's connections a [Call] uses. Calls of one class are sent one at a time, in no
// particular order, and never wait for a call of another class, except as [ClassMetadata] describes.
//
// A class that has no connection takes over an idle one of another class. So a broker gets only as many connections as it has
// had concurrent calls.
type ConnClass int

const (
	// ClassDefault is for requests with no latency requirement, such as ListOffsets.
	ClassDefault ConnClass = iota
	// ClassMetadata is for short requests that group membership depends on. It runs as ClassDefault while that is free, so
	// that two can be in flight, but never waits for it: ListOffsets can long-poll on tiered storage.
	ClassMetadata
	// ClassJoin is for the long polls of a rebalance.
	ClassJoin
	// ClassHeartbeat is for the requests that maintain or end a group session.
	ClassHeartbeat
	// ClassCommit is for reading and writing committed offsets.
	ClassCommit
	// ClassTelemetry is for client telemetry, which a broker's plugin may delay.
	ClassTelemetry
	// ClassFetch is for Fetch. No other class takes its connection, which is idle only between two requests. It must be the
	// last class.
	ClassFetch
)

const slotCount = ClassFetch + 1

// connSlot holds one of an endpoint's connections, and serializes the calls that use it.
type connSlot struct {
	semaphore chan struct{} // of capacity 1; only its holder uses conn
	conn      *conn         // nil if not connected; written under Client.mu
	isExtra   bool          // it is an ExtraConnection's
}

func (s *connSlot) tryAcquire() bool {
	select {
	case s.semaphore <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *connSlot) release() { <-s.semaphore }

// acquireSlot waits until call has exclusive use of a slot. The caller must release it.
func (e *endpoint) acquireSlot(ctx context.Context, call Call) (*connSlot, error) {
	slot := &e.slots[call.Class]
	if call.Extra != nil {
		slot = &call.Extra.slot
	} else if call.Class == ClassMetadata && e.slots[ClassDefault].tryAcquire() {
		return &e.slots[ClassDefault], nil
	}
	select {
	case slot.semaphore <- struct{}{}:
		return slot, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// takeIdleConnection moves another class's idle connection to slot, if there is one that the broker is not throttling.
func (c *Client) takeIdleConnection(e *endpoint, slot *connSlot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for class := range ClassFetch {
		other := &e.slots[class]
		if slot.conn != nil || other.conn == nil || !other.tryAcquire() {
			continue
		}
		if !time.Now().Before(other.conn.throttledUntil) {
			slot.conn, other.conn = other.conn, nil
		}
		other.release()
	}
}
