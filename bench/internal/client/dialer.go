package client

import (
	"context"
	"net"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// maxLimitedReadBytes is the burst size of a rate-limited broker.
const maxLimitedReadBytes = 16 << 10

// A meteredDialer counts a client's connections and the bytes that they receive, and can limit the rate of each broker.
type meteredDialer struct {
	brokerBytesPerSecond float64 // 0 for no limit

	mu       sync.Mutex
	conns    []*meteredConn
	limiters map[string]*rate.Limiter // by address
}

func newMeteredDialer(brokerBytesPerSecond float64) *meteredDialer {
	return &meteredDialer{brokerBytesPerSecond: brokerBytesPerSecond, limiters: make(map[string]*rate.Limiter)}
}

func (d *meteredDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	metered := &meteredConn{TCPConn: conn.(*net.TCPConn)}
	d.conns = append(d.conns, metered)
	if d.brokerBytesPerSecond == 0 {
		return metered, nil
	}
	if d.limiters[address] == nil {
		d.limiters[address] = rate.NewLimiter(rate.Limit(d.brokerBytesPerSecond), maxLimitedReadBytes)
	}
	return limitedConn{metered, d.limiters[address]}, nil
}

// countConnections includes those that have been closed.
func (d *meteredDialer) countConnections() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.conns)
}

// countReceivedBytes includes bytes that the client has not read, or that it discarded by closing the connection.
func (d *meteredDialer) countReceivedBytes() (total uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.conns {
		total += conn.countReceivedBytes()
	}
	return total
}

// A meteredConn keeps the kernel's count of received bytes after it is closed.
type meteredConn struct {
	*net.TCPConn

	mu            sync.Mutex
	receivedBytes uint64
}

// Close reads the final count first.
func (c *meteredConn) Close() error {
	c.countReceivedBytes()
	return c.TCPConn.Close()
}

func (c *meteredConn) countReceivedBytes() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(descriptor uintptr) { // fails only after Close, which has read the final count
			if info, err := unix.GetsockoptTCPInfo(int(descriptor), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				c.receivedBytes = info.Bytes_received
			}
		})
	}
	return c.receivedBytes
}

// A limitedConn shares a limiter with the other connections to its broker.
type limitedConn struct {
	net.Conn
	limiter *rate.Limiter
}

// Read returns once the limiter admits the bytes that it has read.
func (c limitedConn) Read(buffer []byte) (int, error) {
	byteCount, err := c.Conn.Read(buffer[:min(len(buffer), maxLimitedReadBytes)])
	_ = c.limiter.WaitN(context.Background(), byteCount) // fails only above the burst size
	return byteCount, err
}
