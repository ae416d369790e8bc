//go:build unix

package listener_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// With -long, the broker is stopped by SIGSTOP and the timeouts are the defaults. Otherwise a proxy drops the requests.
func TestRun_ShutdownEndsWithin25SecondsWithFrozenBroker(t *testing.T) {
	runInParallel(t, []string{"idle", "stuck handler"}, func(t *testing.T, state string) {
		f := newFixture(t, 1)
		config := listener.Config{ShutdownTimeout: time.Second, Consumer: kconsumer.Config{Dialer: f.Proxy.Dial, DefaultAPITimeout: 2 * time.Second}}
		freeze := func() { f.Proxy.Handle(kafkatest.Drop) }
		if *isLong {
			dedicated, cluster := startDedicatedBroker(t)
			f = dedicated
			config = listener.Config{}
			freeze = func() {
				require.NoError(t, cluster.Brokers[0].Freeze())
				t.Cleanup(func() { assert.NoError(t, cluster.Brokers[0].Thaw()) })
			}
		}
		config.Topics = []string{f.Topic}
		config.Consumer.GroupID = f.Group
		config.Consumer.AutoCommitInterval = time.Hour
		config.Consumer = f.WithDefaults(config.Consumer)
		produceKeyed(f, 2, 0)
		var started recorder
		l, err := listener.New(config, listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
			started.Add(r)
			if state == "stuck handler" && r.Offset == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.NoError(t, err)
		stop := runInBackground(f, func(ctx context.Context) { err = l.Run(ctx) })
		waitForRecordCount(f, &started, 2)

		freeze()
		start := time.Now()
		stop()
		t.Logf("Run returned after %v: %v", time.Since(start), err)
		assert.LessOrEqual(t, time.Since(start), 25*time.Second)
		require.ErrorContains(t, err, "not committed")
	})
}
