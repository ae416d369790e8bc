package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Stats has a client's cumulative counters. It has the fields of kconsumer.NetworkStats.
type Stats struct {
	Connections              int
	Connects, ConnectErrors  int64
	Requests, RequestErrors  int64
	BytesSent, BytesReceived int64
	Throttled                time.Duration
}

// monitor updates Stats and calls the application's Trace hooks. Its methods must be called with no lock held.
type monitor struct {
	trace     kafka.Trace
	readBytes atomic.Int64
	observer  atomic.Pointer[LatencyObserver]

	mu    sync.Mutex
	stats Stats
}

// LatencyObserver is called, with no lock held, for each request that got a response.
type LatencyObserver func(address string, key kmsg.Key, latency time.Duration)

// SetLatencyObserver replaces the client's observer. With nil, which is the initial value, latencies are not measured.
func (c *Client) SetLatencyObserver(observer *LatencyObserver) { c.monitor.observer.Store(observer) }

// requestStats has the byte counts and the throttle time of one request and its response.
type requestStats struct {
	sent, received int
	throttle       time.Duration
}

// Stats returns the current counters.
func (c *Client) Stats() (stats Stats) {
	c.monitor.updateStats(func(s *Stats) { stats = *s })
	return stats
}

// ReadBytes returns the bytes that have been read from all connections. Unlike Stats, it includes responses that are incomplete.
func (c *Client) ReadBytes() int64 { return c.monitor.readBytes.Load() }

func (m *monitor) updateStats(update func(*Stats)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	update(&m.stats)
}

func (m *monitor) recordConnect(address string, start time.Time, err error, isCanceled bool) {
	m.updateStats(func(s *Stats) {
		switch {
		case err == nil:
			s.Connects++
			s.Connections++
		case isCanceled:
			err = context.Canceled
		default:
			s.ConnectErrors++
		}
	})
	if m.trace.ConnectDone != nil {
		m.trace.ConnectDone(kafka.ConnectInfo{Broker: address, Start: start, Duration: time.Since(start), Err: err})
	}
}

func (m *monitor) recordClose(address string) {
	m.updateStats(func(s *Stats) { s.Connections-- })
	if m.trace.ConnectionClosed != nil {
		m.trace.ConnectionClosed(address)
	}
}

// now returns the zero time unless a RequestDone hook or a LatencyObserver needs the clock.
func (m *monitor) now() time.Time {
	if m.trace.RequestDone == nil && m.observer.Load() == nil {
		return time.Time{}
	}
	return time.Now()
}

func (m *monitor) recordRequest(c *conn, request kmsg.Request, start time.Time, err error) {
	m.updateStats(func(s *Stats) {
		s.Requests++
		s.BytesSent += int64(c.requestStats.sent)
		s.BytesReceived += int64(c.requestStats.received)
		s.Throttled += c.requestStats.throttle
		if err != nil && (c.closed.Load() || errors.Is(err, context.Canceled)) {
			err = context.Canceled
		} else if err != nil {
			s.RequestErrors++
		}
	})
	if observe := m.observer.Load(); observe != nil && err == nil && !start.IsZero() {
		(*observe)(c.address, kmsg.Key(request.Key()), c.lastUsed.Sub(start))
	}
	if m.trace.RequestDone != nil {
		m.trace.RequestDone(kafka.RequestInfo{
			Broker: c.address, API: kmsg.NameForKey(request.Key()), Version: request.GetVersion(),
			Start: start, Duration: c.lastUsed.Sub(start), BytesSent: c.requestStats.sent, BytesReceived: c.requestStats.received, Err: err,
		})
	}
	if m.trace.Throttled != nil && c.requestStats.throttle > 0 {
		m.trace.Throttled(kafka.ThrottleInfo{Broker: c.address, API: kmsg.NameForKey(request.Key()), Delay: c.requestStats.throttle})
	}
}
