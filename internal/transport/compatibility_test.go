package transport_test

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport/transporttest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestHandshake_MalformedUnsupportedVersionFallsBackToVersion0(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var versions []int16
		f.proxy.Handle(func(x *kafkatest.Exchange) {
			versions = append(versions, x.Request.GetVersion())
			if x.Request.GetVersion() > 2 { // UNSUPPORTED_VERSION with a one-byte array length, where version 0 has four
				x.Write(x.Frame([]byte{0, 35, 1, 0, 18, 0, 0, 0, 2, 0, 0, 0, 0}))
			}
		}, kmsg.ApiVersions)

		f.mustSendMetadata()

		assert.Equal(t, []int16{5, 0}, versions)
	})
}

func TestHandshake_StartsFromTheLastBrokersVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, kfake.MaxVersions(kversion.FromString("4.0")))
		var versions []int16
		f.proxy.Handle(func(x *kafkatest.Exchange) { versions = append(versions, x.Request.GetVersion()) }, kmsg.ApiVersions)

		f.mustSendMetadata()
		extra, err := f.OpenExtraConnection(t.Context(), f.address)
		require.NoError(t, err)
		extra.Close()

		assert.Equal(t, []int16{5, 4, 4}, versions)
	})
}

// failingConn is a connection whose writes fail with err.
type failingConn struct {
	net.Conn
	err error
}

func (c failingConn) Write([]byte) (int, error) { return 0, c.err }

func TestHandshake_RecognizesConnectionResetOfEachSystem(t *testing.T) {
	for name, errno := range map[string]syscall.Errno{
		"ECONNRESET": syscall.ECONNRESET, "WSAECONNABORTED": 10053, "WSAECONNRESET": 10054,
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster := kafkatest.NewFakeCluster(t, 1)
			c := cluster.NewConsumer(kconsumer.Config{
				TLS: new(tls.Config),
				Dialer: func(context.Context, string, string) (net.Conn, error) {
					socket, _ := net.Pipe()
					return failingConn{socket, &net.OpError{Op: "write", Err: os.NewSyscallError("write", errno)}}, nil
				},
			})

			_, err := c.PartitionsFor(t.Context(), "orders")

			assert.ErrorContains(t, err, "whether it expects TLS", name)
		})
	}
}

func TestBody_LengthPast32BitsIsMalformed(t *testing.T) {
	const lengthOf2To32Plus1 = "\x81\x80\x80\x80\x10"
	client := transporttest.NewReplayClient(transporttest.EncodeHandshake(kmsg.Fetch, 12), transporttest.EncodeResponse([]byte("\x00"+lengthOf2To32Plus1)))
	defer client.Close()

	err := client.Stream(t.Context(), transport.Call{Address: "localhost:9092", Request: kmsg.NewPtrFetchRequest()}, func(body *transport.Body) error {
		body.Len(1)
		return body.Err()
	})

	assert.ErrorContains(t, err, "malformed")
}

// The two calls race for a connection, so this detects a defect only in some runs.
func TestClient_MetadataNeverWaitsForListOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.proxy.Handle(func(*kafkatest.Exchange) { time.Sleep(time.Second) }, kmsg.ListOffsets)
		for range 5000 {
			var calls sync.WaitGroup
			calls.Go(func() { assert.NoError(t, f.send(t.Context(), kmsg.NewPtrListOffsetsRequest(), 0)) })
			elapsed := f.mustSendMetadata()
			calls.Wait()
			require.Zero(t, elapsed)
		}
	})
}
