package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// endpoint is the state of one broker address. Client.mu guards its fields.
type endpoint struct {
	slots        [slotCount]connSlot
	extraSlots   map[*connSlot]struct{}
	callCount    int // of calls in progress, and of ExtraConnections
	reconnect    backoff.Retry
	lastErr      error // of the last attempt; nil if it succeeded
	failingSince time.Time
	successCount atomic.Uint64 // of requests
}

func (c *Client) retainEndpoint(address string) *endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.endpoints[address]
	if e == nil {
		e = &endpoint{extraSlots: map[*connSlot]struct{}{}}
		for i := range e.slots {
			e.slots[i].semaphore = make(chan struct{}, 1)
		}
		c.endpoints[address] = e
	}
	e.callCount++
	return e
}

func (c *Client) releaseEndpoint(e *endpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.callCount--
}

var errSlowerThanHedge = errors.New("no response before a hedged request to another broker succeeded")

// RecordSlowResponse records a failure of address, which had not responded when a hedged request to another broker
// succeeded. It does not replace an earlier error.
func (c *Client) RecordSlowResponse(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.endpoints[address]; e != nil && e.lastErr == nil {
		e.lastErr = errSlowerThanHedge
		e.failingSince = time.Now()
	}
}

// recordResult records the result of an attempt to reach an endpoint.
func (c *Client) recordResult(e *endpoint, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		e.lastErr = nil
		e.reconnect = backoff.Retry{}
		return
	}
	now := time.Now()
	if e.lastErr == nil {
		e.failingSince = now
	}
	e.lastErr = err
	if e.reconnect.Due(now) { // concurrent failures of several connections count once
		e.reconnect.Fail(c.config.Reconnect, now)
	}
}

// Outage returns an error that wraps [kafka.ErrUnreachable] if the last attempt at each address failed, and the time at
// which the last of them began to fail.
func (c *Client) Outage(addresses []string) (since time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range addresses {
		e := c.endpoints[address]
		if e == nil || e.lastErr == nil {
			return time.Time{}, nil
		}
		if err == nil || e.failingSince.After(since) {
			since = e.failingSince
			err = fmt.Errorf("%w: broker %s: %w", kafka.ErrUnreachable, address, e.lastErr)
		}
	}
	return since, err
}

// WaitForBroker returns the address of a broker that offers an API and has an open connection, or "" if ctx ends first. It
// chooses one whose last request succeeded if it can, and among those, preferred. It opens no connection.
func (c *Client) WaitForBroker(ctx context.Context, key kmsg.Key, preferred string) string {
	for ctx.Err() == nil {
		version := c.connected.Version()
		if address := c.FindBroker(key, preferred); address != "" {
			return address
		}
		c.connected.Wait(ctx, version, time.Time{})
	}
	return ""
}

// FindBroker is WaitForBroker, but returns "" instead of waiting.
func (c *Client) FindBroker(key kmsg.Key, preferred string) (found string) {
	offersAPI := func(conn *conn) bool {
		_, isOffered := conn.versions[key.Int16()]
		return isOffered
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for address, e := range c.endpoints { // in random order, which spreads clients over the brokers
		isBetter := found == "" || e.lastErr == nil && (address == preferred || c.endpoints[found].lastErr != nil)
		if isBetter && slices.ContainsFunc(e.appendConns(nil), offersAPI) {
			found = address
		}
	}
	return found
}

// Retain removes the endpoints that are not in addresses and have no call in progress, and closes their connections.
func (c *Client) Retain(addresses []string) {
	var unused []*conn
	c.mu.Lock()
	for address, e := range c.endpoints {
		if e.callCount == 0 && !slices.Contains(addresses, address) {
			unused = e.appendConns(unused)
			delete(c.endpoints, address)
		}
	}
	c.mu.Unlock()
	closeAll(unused)
}

// Close closes every connection. Later calls fail.
func (c *Client) Close() {
	var open []*conn
	c.mu.Lock()
	c.closed = true
	for _, e := range c.endpoints {
		open = e.appendConns(open)
	}
	c.mu.Unlock()
	closeAll(open)
}

func (e *endpoint) appendConns(conns []*conn) []*conn {
	for i := range e.slots {
		if conn := e.slots[i].conn; conn != nil {
			conns = append(conns, conn)
		}
	}
	return e.appendExtraConns(conns)
}

func closeAll(conns []*conn) {
	for _, conn := range conns {
		conn.close()
	}
}
