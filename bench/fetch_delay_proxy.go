package main

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerSendBufferBytes is the default of the broker's socket.send.buffer.bytes.
const brokerSendBufferBytes = 100 * kib

// A fetchDelayProxy makes a broker respond late to each Fetch request, as one does that reads from object storage. Toward its
// clients it has a broker's default send buffer.
type fetchDelayProxy struct {
	delay         time.Duration
	brokerAddress string
	dial          func(ctx context.Context, network, address string) (net.Conn, error)
}

// start serves the clients of a TCP listener. stop closes the listener and every connection.
func (p fetchDelayProxy) start(listener net.Listener) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(ctx, conn.(*net.TCPConn))
		}
	}()
	return func() error {
		cancel()
		return listener.Close()
	}
}

// serve relays one connection. Any error closes it, which the client then reports.
func (p fetchDelayProxy) serve(ctx context.Context, client *net.TCPConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	broker, err := p.dial(ctx, "tcp", p.brokerAddress)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = broker.Close() })
	go func() {
		defer cancel()
		_, _ = io.Copy(client, broker)
	}()
	for err = client.SetWriteBuffer(brokerSendBufferBytes); err == nil; {
		err = p.forwardRequest(client, broker)
	}
}

func (p fetchDelayProxy) forwardRequest(client io.Reader, broker io.Writer) error {
	const sizeBytes, apiKeyBytes = 4, 2
	header := make([]byte, sizeBytes+apiKeyBytes)
	if _, err := io.ReadFull(client, header); err != nil {
		return err
	}
	if kmsg.Key(binary.BigEndian.Uint16(header[sizeBytes:])) == kmsg.Fetch {
		time.Sleep(p.delay)
	}
	if _, err := broker.Write(header); err != nil {
		return err
	}
	_, err := io.CopyN(broker, client, int64(binary.BigEndian.Uint32(header))-apiKeyBytes)
	return err
}
