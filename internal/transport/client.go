// Package transport sends Kafka requests: it dials, authenticates, negotiates versions and applies throttling.
//
// A broker processes a connection's requests one at a time, and a long poll can take minutes. So each class of request
// gets an idle connection or a new one, and a connection has at most one request in flight. That needs no reader
// goroutine, and canceling a call closes only the connection that it uses.
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Config configures a Client. Only TLS, SASL, Logger, Trace and MaxVersions are optional.
type Config struct {
	ClientID string
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	TLS      *tls.Config
	SASL     sasl.Mechanism
	Logger   *slog.Logger
	Trace    kafka.Trace

	// MaxVersions is the highest version to send, by API key. A listed 0 means version 0.
	MaxVersions map[int16]int16

	SetupTimeout     time.Duration
	RequestTimeout   time.Duration
	MaxIdle          time.Duration
	Reconnect        backoff.Policy
	MaxResponseBytes int
}

// Call is a request and its destination.
type Call struct {
	Address    string
	Class      ConnClass
	Extra      *ExtraConnection // if set, it is used instead of the class's connection
	Request    kmsg.Request     // its version is set when it is sent
	MinVersion int16            // the lowest version that has the fields that the caller needs
	MaxVersion int16            // 0 means the highest that both client and broker support
	ServerWait time.Duration    // how long the broker may delay the response; added to RequestTimeout

	// IgnoresMaxIdle keeps an idle connection in use, for a request that depends on the broker's state for that connection.
	IgnoresMaxIdle bool
}

// Client manages the connections to a cluster. It is safe for concurrent use.
type Client struct {
	config    Config
	formatter *kmsg.RequestFormatter
	monitor   monitor
	connected async.Broadcaster // after each new connection

	// handshakeVersion is the highest version of ApiVersions that the last broker offered. Starting from it saves the
	// round trip in which an older broker rejects the newest version.
	handshakeVersion atomic.Int32

	mu           sync.Mutex
	endpoints    map[string]*endpoint
	clusterID    string           // see SetCluster
	nodeIDs      map[string]int32 // by address
	hasConnected bool             // a handshake has succeeded, so the credentials were valid once
	closed       bool
}

// NewClient returns a client with no connections.
func NewClient(config Config) *Client {
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	client := &Client{
		config:    config,
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(config.ClientID)),
		monitor:   monitor{trace: config.Trace},
		endpoints: map[string]*endpoint{},
	}
	client.handshakeVersion.Store(int32(supportedVersions[kmsg.ApiVersions].max))
	return client
}

// Do sends the call, and returns its response, which must be of type R. A Metadata response from another cluster is returned
// together with [ErrWrongCluster].
func (c *Client) Do[R kmsg.Response](ctx context.Context, call Call) (response R, err error) {
	err = c.Stream(ctx, call, decodeInto(&response, call.Request))
	return response, err
}

// Stream sends the call, and passes the response to read as it arrives. Only the time that read waits for the socket counts
// towards RequestTimeout. Before it retains any of the response, read must call [Body.CheckSize].
func (c *Client) Stream(ctx context.Context, call Call, read func(*Body) error) error {
	expected := c.lookUpIdentity(call.Address)
	e := c.retainEndpoint(call.Address)
	defer c.releaseEndpoint(e)
	slot, err := e.acquireSlot(ctx, call)
	if err != nil {
		return err
	}
	defer slot.release()
	err = c.sendOnSlot(ctx, e, slot, expected, call, read)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return c.wrapAuthenticationError(fmt.Errorf("%s to broker %s: %w", kmsg.NameForKey(call.Request.Key()), call.Address, err))
}

func (c *Client) sendOnSlot(
	ctx context.Context, e *endpoint, slot *connSlot, expected brokerIdentity, call Call, read func(*Body) error,
) error {
	if slot.conn == nil {
		c.takeIdleConnection(e, slot)
	}
	if slot.conn != nil {
		if err := backoff.Sleep(ctx, time.Until(slot.conn.throttledUntil)); err != nil {
			return err
		}
		isStale := !call.IgnoresMaxIdle && time.Since(slot.conn.lastUsed) > c.config.MaxIdle || slot.conn.compareClusterID(expected) != nil
		if isStale || !c.keepAuthenticated(ctx, slot.conn, call.Address) {
			c.closeConnection(slot)
		}
	}
	isNew := slot.conn == nil
	if isNew {
		if err := c.connect(ctx, e, slot, call.Address, expected); err != nil {
			return err
		}
	}
	conn := slot.conn
	successCount := e.successCount.Load()
	if err := conn.chooseVersion(call); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, conn.close)
	err := conn.sendToCluster(expected, call, read)
	if !stop() || err != nil {
		c.closeConnection(slot)
	}
	if err == nil {
		e.successCount.Add(1)
		c.recordResult(e, nil)
		return nil
	}
	// A reused connection may have been closed as idle. A failure on a new default connection means that the broker is
	// unusable, for example because it requires SASL and none is configured.
	isUnusable := errclass.IsAny(err, errTimeout, ErrWrongCluster) ||
		isNew && slot == &e.slots[ClassDefault] && ctx.Err() == nil && !errclass.IsPermanent(err)
	if isNew && successCount == 0 && c.config.SASL == nil && isClosedByPeer(err) {
		err = fmt.Errorf("%w (check whether it expects SASL)", err)
	}
	if isUnusable && !slot.isExtra && e.successCount.Load() == successCount {
		c.recordResult(e, err)
	}
	return err
}

func (c *Client) connect(ctx context.Context, e *endpoint, slot *connSlot, address string, expected brokerIdentity) error {
	c.mu.Lock()
	delay := time.Until(e.reconnect.At)
	c.mu.Unlock()
	if err := backoff.Sleep(ctx, delay); err != nil {
		return err
	}
	start := time.Now()
	conn, err := c.open(ctx, address, expected)
	c.monitor.recordConnect(address, start, err, ctx.Err() != nil)
	if err != nil {
		if ctx.Err() == nil && !slot.isExtra {
			c.recordResult(e, err)
			c.closeExtraConnections(e)
		}
		return err
	}
	conn.established = true
	if !c.storeConnection(slot, conn) {
		conn.close()
		return kafka.ErrClosed
	}
	return nil
}

// storeConnection puts conn in slot. It returns false if the client is closed.
func (c *Client) storeConnection(slot *connSlot, conn *conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return false
	}
	slot.conn = conn
	c.hasConnected = true
	c.connected.Broadcast()
	return true
}

func (c *Client) closeConnection(slot *connSlot) {
	slot.conn.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	slot.conn = nil
}
