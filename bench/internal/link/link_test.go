//go:build netns

// These tests require root: go test -tags netns ./internal/link

package link

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newTestNamespace(t *testing.T, host string) *Namespace {
	t.Helper()
	n, err := NewNamespace(host)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.Close()) })
	return n
}

// dialEchoServer returns a connection across a new link to a server that returns what it receives.
func dialEchoServer(t *testing.T, config Config) net.Conn {
	t.Helper()
	server, client := newTestNamespace(t, "10.201.0.1"), newTestNamespace(t, "10.201.0.2")
	l, err := Connect(server, client, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	listener, err := server.Listen(server.Host + ":0")
	require.NoError(t, err)
	go func() {
		defer func() { _ = listener.Close() }()
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	conn, err := client.Dial(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

func measureEchoTime(t *testing.T, conn net.Conn, byteCount int) time.Duration {
	t.Helper()
	sent, received := bytes.Repeat([]byte{7}, byteCount), make([]byte, byteCount)
	start := time.Now()
	go func() { _, _ = conn.Write(sent) }() // a failure ends the read too
	_, err := io.ReadFull(conn, received)
	elapsed := time.Since(start)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, received))
	t.Logf("%d bytes in %s", byteCount, elapsed)
	return elapsed
}

func TestLink_DelaysAndLimitsTraffic(t *testing.T) {
	for _, lossRate := range []float64{0, 0.01} {
		config := Config{RoundTrip: 20 * time.Millisecond, BytesPerSecond: 125e6, LossRate: lossRate}
		conn := dialEchoServer(t, config)
		assert.GreaterOrEqual(t, measureEchoTime(t, conn, 1), config.RoundTrip)
		assert.GreaterOrEqual(t, measureEchoTime(t, conn, 125e6), time.Second)
	}
}

func TestNamespace_LeavesProcessInHostNamespace(t *testing.T) {
	before, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	newTestNamespace(t, "10.201.0.1")
	after, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	assert.Equal(t, before, after)
}
