package kconsumer_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestPing_NeedsNoSubscription(t *testing.T)            { runOnCluster(t, 1, testPing) }
func TestPing_NeedsNoSubscriptionOnRealKafka(t *testing.T) { runOnCluster(t, 1, testPing) }

func testPing(t *testing.T, f *kafkatest.Fixture) {
	c := f.NewConsumer(config{})
	require.NoError(t, c.Ping(t.Context()))
	require.Positive(t, c.Stats().Network.Requests)
	require.ErrorIs(t, c.Ping(newCancelledContext(t)), context.Canceled)
	require.NoError(t, c.Close())
	require.ErrorIs(t, c.Ping(t.Context()), kconsumer.ErrClosed)
}

func TestPing_ReportsAnOutageWithoutRetrying(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var isReachable atomic.Bool
		errNoRoute := errors.New("no route to host")
		c := f.NewConsumer(config{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			if !isReachable.Load() {
				return nil, errNoRoute
			}
			return f.Dial(ctx, network, address)
		}})
		start := time.Now()
		err := c.Ping(t.Context())
		require.ErrorIs(t, err, kconsumer.ErrUnreachable)
		require.ErrorIs(t, err, errNoRoute)
		require.Less(t, time.Since(start), time.Second)

		isReachable.Store(true)
		time.Sleep(time.Second) // the reconnect back-off
		require.NoError(t, c.Ping(t.Context()))
	})
}

func TestPing_ReportsRejectedCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.NewFakeCluster(t, 1, kfake.EnableSASL(), kfake.Superuser("PLAIN", "admin", "secret"))
		require.NoError(t, cluster.NewConsumer(config{SASL: auth.Plain(auth.Password("admin", "secret"))}).Ping(t.Context()))
		require.ErrorIs(t, cluster.NewConsumer(config{SASL: auth.Plain(auth.Password("admin", "wrong"))}).Ping(t.Context()), kconsumer.ErrAuthentication)
	})
}
