package transport

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// errTimeout replaces the standard timeout errors, which a caller would mistake for its own context's deadline.
var errTimeout = errors.New("timed out")

const readBufferBytes = 16 << 10

// conn is a connection that is ready for requests.
type conn struct {
	address   string
	monitor   *monitor
	socket    net.Conn
	stream    net.Conn // the socket, or TLS over it
	reader    *bufio.Reader
	formatter *kmsg.RequestFormatter

	clusterID        string                 // the broker's; empty until it is known
	versions         map[int16]versionRange // the broker's
	maxVersions      map[int16]int16        // Config.MaxVersions
	requestTimeout   time.Duration
	maxResponseBytes int

	request        []byte
	correlationID  int32
	readTimeout    time.Duration // of the next read
	pendingBytes   int           // of the current response, not yet read from the socket
	lowWaterMark   int           // the socket's SO_RCVLOWAT; 0 for the default
	lastUsed       time.Time
	throttledUntil time.Time
	session        session
	requestStats   requestStats // of the request in flight

	established bool // the monitor has counted it as open
	closeOnce   sync.Once
	closed      atomic.Bool
}

// close does not send TLS's close_notify, which can block. It must be called with no lock held, as it may run a hook.
func (c *conn) close() {
	c.closeOnce.Do(func() {
		c.closed.Store(true)
		_ = c.socket.Close()
		if c.established {
			c.monitor.recordClose(c.address)
		}
	})
}

// Read applies the timeout to each read, not to the whole response, so a large response can cross a slow link.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.readAboveLowWater(p)
	if n == 0 && err == nil {
		n, err = c.readWithTimeout(p, c.readTimeout)
	}
	if n > 0 {
		c.readTimeout = c.requestTimeout
	}
	c.pendingBytes -= n
	c.requestStats.received += n
	c.monitor.readBytes.Add(int64(n))
	return n, err
}

func (c *conn) readWithTimeout(p []byte, timeout time.Duration) (int, error) {
	if err := c.stream.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return 0, err
	}
	return c.stream.Read(p)
}

func (c *conn) roundTrip(request kmsg.Request, serverWait time.Duration, read func(*Body) error) error {
	start := c.monitor.now()
	c.requestStats = requestStats{}
	c.readTimeout = c.requestTimeout
	err := c.send(request)
	if err == nil {
		c.readTimeout += serverWait
		err = c.receive(request, read)
	}
	c.lastUsed = time.Now()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w after %v (RequestTimeout)", errTimeout, c.readTimeout)
	}
	c.monitor.recordRequest(c, request, start, err)
	return err
}

func (c *conn) send(request kmsg.Request) error {
	c.correlationID++
	c.request = c.formatter.AppendRequest(c.request[:0], request, c.correlationID)
	if c.request == nil {
		return fmt.Errorf("%w: a field of the request is too long for the protocol", kafka.ErrTooLarge)
	}
	if err := c.stream.SetWriteDeadline(time.Now().Add(c.requestTimeout)); err != nil {
		return err
	}
	var err error
	c.requestStats.sent, err = c.stream.Write(c.request)
	return err
}

func (c *conn) receive(request kmsg.Request, read func(*Body) error) error {
	prefix, err := c.reader.Peek(4)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("the broker closed the connection: %w", err)
	} else if err != nil {
		return err
	}
	if c.versions == nil && binary.BigEndian.Uint32(prefix) > maxHandshakeBytes {
		return fmt.Errorf("%w: the response starts with %q: check the port, and whether it needs TLS", kafka.ErrUnsupportedBroker, prefix)
	}
	body := &Body{conn: c, remaining: len(prefix), Version: request.GetVersion(), flexible: request.IsFlexible()}
	body.size = int(body.Int32())
	body.remaining = body.size
	c.pendingBytes = body.size - c.reader.Buffered()
	if id := body.Int32(); body.err == nil && id != c.correlationID {
		return fmt.Errorf("the response has correlation ID %d, expected %d", id, c.correlationID)
	}
	if kmsg.Key(request.Key()) != kmsg.ApiVersions { // whose header never has tags
		body.SkipTags()
	}
	if body.err != nil {
		return body.err
	}
	if err := read(body); err != nil {
		return err
	}
	body.Skip(body.remaining)
	return body.err
}
