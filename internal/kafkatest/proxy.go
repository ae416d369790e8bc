package kafkatest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Proxy injects faults between a consumer and its cluster: set Config.Dialer to its Dial. It forwards every request
// that no [Handler] consumes.
type Proxy struct {
	upstream        Dialer
	ctx             context.Context
	goroutines      sync.WaitGroup
	connectionCount atomic.Int64

	mu       sync.Mutex
	handlers []*Handler
}

// Handler intercepts a request, on its connection's goroutine. Unless it replies, drops the request or disconnects, the
// request goes to the next handler and then to the broker, so a handler that only blocks delays the request.
type Handler func(*Exchange)

// Exchange is one request that a Proxy has intercepted, and its response.
type Exchange struct {
	Address string
	Request kmsg.Request
	// Disconnected is closed when the consumer has closed the connection, or the test has ended.
	Disconnected <-chan struct{}

	frame          []byte
	client, broker net.Conn
	responseFrame  []byte // the broker's response; nil until Forward has read it
	handled        bool
}

// NewProxy returns a proxy that stops when the test ends, after the consumers created later have been closed.
func (c *Cluster) NewProxy() *Proxy {
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{upstream: c.Dial, ctx: ctx}
	c.t.Cleanup(func() {
		cancel()
		p.goroutines.Wait()
	})
	return p
}

// Handle adds a handler for requests with the given API keys, or for all requests, until remove is called. The key Metadata
// excludes requests for no topic, with which a new connection verifies the cluster ID.
func (p *Proxy) Handle(handle Handler, keys ...kmsg.Key) (remove func()) {
	handler := Handler(func(x *Exchange) {
		if len(keys) == 0 || slices.Contains(keys, kmsg.Key(x.Request.Key())) && !isClusterIDRequest(x.Request) {
			handle(x)
		}
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers = append(p.handlers, &handler)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.handlers = slices.DeleteFunc(p.handlers, func(h *Handler) bool { return h == &handler })
	}
}

func isClusterIDRequest(request kmsg.Request) bool {
	metadata, ok := request.(*kmsg.MetadataRequest)
	return ok && metadata.Topics != nil && len(metadata.Topics) == 0
}

// ConnectionCount returns the number of connections that the consumer has not closed.
func (p *Proxy) ConnectionCount() int { return int(p.connectionCount.Load()) }

// Dial opens a connection through the proxy.
func (p *Proxy) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	broker, err := p.upstream(ctx, network, address)
	if err != nil {
		return nil, err
	}
	consumerConn, client := net.Pipe()
	connectionCtx, cancel := context.WithCancel(p.ctx)
	context.AfterFunc(connectionCtx, func() { _, _ = client.Close(), broker.Close() })
	requests := make(chan []byte, 1)
	p.connectionCount.Add(1)
	p.goroutines.Go(func() {
		defer p.connectionCount.Add(-1)
		defer close(requests)
		defer cancel()
		for frame := readFrame(client); frame != nil; frame = readFrame(client) {
			requests <- frame
		}
	})
	p.goroutines.Go(func() {
		for frame := range requests {
			p.serve(&Exchange{Address: address, Request: parseRequest(frame), Disconnected: connectionCtx.Done(), frame: frame, client: client, broker: broker})
		}
	})
	return consumerConn, nil
}

func (p *Proxy) serve(x *Exchange) {
	p.mu.Lock()
	handlers := slices.Clone(p.handlers)
	p.mu.Unlock()
	for _, handler := range handlers {
		(*handler)(x)
		if x.handled {
			return
		}
	}
	x.Forward()
	if x.responseFrame == nil {
		x.Disconnect()
	} else {
		x.Write(x.responseFrame)
	}
}

// Forward sends the request to the broker, at most once, and returns a copy of the response. It returns nil if the
// connection is closed.
func (x *Exchange) Forward() kmsg.Response {
	if x.responseFrame == nil {
		if _, err := x.broker.Write(x.frame); err != nil {
			return nil
		}
		x.responseFrame = readFrame(x.broker)
		if x.responseFrame == nil {
			return nil
		}
	}
	reader := kbin.Reader{Src: slices.Clone(x.responseFrame[8:])}
	if x.headerHasTags() {
		kmsg.SkipTags(&reader)
	}
	response := x.Request.ResponseKind()
	_ = response.ReadFrom(reader.Src) // an old broker rejects ApiVersions with a response of another version
	return response
}

// ReplaceRequest makes Forward send request, which must have the API key and version of the original.
func (x *Exchange) ReplaceRequest(request kmsg.Request) {
	correlationID := int32(binary.BigEndian.Uint32(x.frame[8:12]))
	x.Request, x.frame = request, kmsg.NewRequestFormatter().AppendRequest(nil, request, correlationID)
}

func (x *Exchange) headerHasTags() bool {
	return x.Request.IsFlexible() && kmsg.Key(x.Request.Key()) != kmsg.ApiVersions
}

// Reply sends response to the consumer, or closes the connection if response is nil.
func (x *Exchange) Reply(response kmsg.Response) {
	if response == nil {
		x.Disconnect()
		return
	}
	response.SetVersion(x.Request.GetVersion())
	x.Write(x.Frame(response.AppendTo(nil)))
}

// Frame returns body prefixed with the size and the response header.
func (x *Exchange) Frame(body []byte) []byte {
	header := slices.Clone(x.frame[8:12])
	if x.headerHasTags() {
		header = append(header, 0)
	}
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(header)+len(body))), header, body)
}

// Write sends raw to the consumer with no framing.
func (x *Exchange) Write(raw []byte) {
	x.handled = true
	_, _ = x.client.Write(raw) // the consumer may have closed the connection
}

// Disconnect closes the connection.
func (x *Exchange) Disconnect() {
	x.handled = true
	_ = x.client.Close()
}

// Drop is a Handler that discards the request and sends no response.
func Drop(x *Exchange) { x.handled = true }

func readFrame(r io.Reader) []byte {
	frame := make([]byte, 4)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	if _, err := io.ReadFull(r, frame[4:]); err != nil {
		return nil
	}
	return frame
}

func parseRequest(frame []byte) kmsg.Request {
	reader := kbin.Reader{Src: frame[4:]}
	request := kmsg.RequestForKey(reader.Int16())
	request.SetVersion(reader.Int16())
	reader.Int32()
	reader.NullableString()
	if request.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if err := request.ReadFrom(reader.Src); err != nil {
		panic("kafkatest: the consumer sent a malformed request: " + err.Error())
	}
	return request
}
