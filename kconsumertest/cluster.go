// Package kconsumertest gives a test an embedded Kafka cluster, as httptest gives it a server:
//
//	cluster := kconsumertest.NewCluster(t)
//	cluster.Produce("orders", kconsumertest.Record("ada", "tea"))
//	cluster.Listen(listener.Config{Consumer: cluster.Config("billing"), Topics: []string{"orders"}}, handler)
//	cluster.WaitCommitted("billing", "orders")
//
// It works inside a testing/synctest bubble and outside one. All resources are released in the test's cleanup. The
// helpers call t.Fatal on an error, so call them on the test's goroutine.
package kconsumertest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kgoconfig"
)

// testInterval is the heartbeat and auto-commit interval. A shorter one would speed up tests in real time, and slow down
// those that advance fake time by hours.
const testInterval = 50 * time.Millisecond

// Cluster is a Kafka cluster for one test.
type Cluster struct {
	// Brokers are the cluster's addresses. Those of [NewCluster] can be reached only through Dialer.
	Brokers []string

	// Dialer opens a connection to a broker.
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)

	// Patience is the timeout after which a helper fails the test. The default is one minute.
	Patience time.Duration

	t             testing.TB
	connectConfig kconsumer.Config // only TLS and SASL are used
	logger        *slog.Logger
	client        *kgo.Client
	admin         *kadm.Client
	interceptor   *groupInterceptor // nil unless the cluster is embedded

	groupsWithReset []string // those whose share.auto.offset.reset is set

	mu            sync.Mutex
	consumers     []*kconsumer.Consumer
	unkeyedCounts map[string]int // the number of records produced with no key, by topic
}

// NewCluster starts a cluster of one broker in memory. It opens no socket, so it works inside a synctest bubble.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	network := new(kfake.VirtualNetwork)
	var lastPort atomic.Int32
	return startEmbeddedCluster(t, network.DialContext, func(protocol, _ string) (net.Listener, error) {
		return network.Listen(protocol, "localhost:"+strconv.Itoa(int(lastPort.Add(1)))) // VirtualNetwork does not allocate ports
	})
}

// NewLoopbackCluster is like [NewCluster], but listens on a free port of 127.0.0.1. It is for another process, or code
// that takes only addresses, and does not work inside a synctest bubble.
func NewLoopbackCluster(t testing.TB) *Cluster {
	t.Helper()
	return startEmbeddedCluster(t, new(net.Dialer).DialContext, net.Listen)
}

func startEmbeddedCluster(
	t testing.TB, dial func(context.Context, string, string) (net.Conn, error), listen func(string, string) (net.Listener, error),
) *Cluster {
	t.Helper()
	corrector := new(responseCorrector)
	listenAndCorrect := func(network, address string) (net.Listener, error) {
		listener, err := listen(network, address)
		return rewritingListener{listener, corrector}, err
	}
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ListenFn(listenAndCorrect), limitVersions(), kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": strconv.FormatInt(testInterval.Milliseconds(), 10),
		"group.share.heartbeat.interval.ms":    strconv.FormatInt(testInterval.Milliseconds(), 10),
		"share.record.lock.sweep.interval.ms":  strconv.FormatInt(testInterval.Milliseconds(), 10),
		"group.min.session.timeout.ms":         "500",
		"group.max.session.timeout.ms":         "1800000",
	}))
	if err != nil {
		t.Fatalf("kconsumertest: starting the cluster: %v", err)
	}
	t.Cleanup(fake.Close)
	corrector.setCluster(fake)
	t.Cleanup(func() { corrector.setCluster(nil) })
	c := Connect(t, kconsumer.Config{Brokers: fake.ListenAddrs(), Dialer: dial})
	c.interceptor = newGroupInterceptor(fake, c.client)
	t.Cleanup(c.interceptor.stop)
	return c
}

// limitVersions omits client telemetry, as a broker with no plugin does, and OffsetFetch by topic ID, for which kfake reports
// an unknown ID as a partition with no commit.
func limitVersions() kfake.Opt {
	versions := kversion.Stable()
	for key, version := range map[kmsg.Key]int16{kmsg.OffsetFetch: 9, kmsg.GetTelemetrySubscriptions: -1, kmsg.PushTelemetry: -1} {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	return kfake.MaxVersions(versions)
}

// Connect returns the same helpers for an external cluster, such as real Kafka in a container. It uses the
// config's Brokers, Dialer, TLS and SASL. Topics and groups outlive the test, so give them unique names.
//
// [Cluster.Revoke], [Cluster.Lose], [Cluster.WaitStable] and [Cluster.Fake] need an embedded cluster.
func Connect(t testing.TB, config kconsumer.Config) *Cluster {
	t.Helper()
	if len(config.Brokers) == 0 {
		t.Fatal("kconsumertest: Connect requires config.Brokers")
	}
	logWriter := &testLogWriter{output: t.Output()}
	t.Cleanup(logWriter.stop)
	c := &Cluster{
		Brokers: config.Brokers, Dialer: config.Dialer, Patience: time.Minute,
		t: t, connectConfig: config, logger: slog.New(slog.NewTextHandler(logWriter, nil)), unkeyedCounts: map[string]int{},
	}
	if c.Dialer == nil {
		c.Dialer = new(net.Dialer).DialContext
	}
	// An idempotent producer would send invalid sequence numbers after a test re-creates a topic.
	c.client = c.NewProducer(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableIdempotentWrite())
	c.admin = kadm.NewClient(c.client)
	return c
}

// Fake returns the embedded kfake cluster, to inject faults that have no helper, such as a broker's error code.
func (c *Cluster) Fake() *kfake.Cluster {
	c.t.Helper()
	return c.requireEmbedded("Fake").fake
}

func (c *Cluster) requireEmbedded(method string) *groupInterceptor {
	c.t.Helper()
	if c.interceptor == nil {
		c.t.Fatalf("kconsumertest: %s requires an embedded cluster, not one from Connect", method)
	}
	return c.interceptor
}

// Config is [Cluster.Configure] for a config that has only a GroupID, which may be empty.
func (c *Cluster) Config(group string) kconsumer.Config {
	return c.Configure(kconsumer.Config{GroupID: group})
}

// Configure returns the config with this cluster's Brokers, Dialer, TLS and SASL in place of its own, so a production
// config is safe to pass. Unset fields get test defaults: ResetEarliest, a logger that writes to the test's output,
// and heartbeat and auto-commit intervals of 50 ms.
func (c *Cluster) Configure(config kconsumer.Config) kconsumer.Config {
	config = c.applyConnection(config)
	config.AutoOffsetReset = cmp.Or(config.AutoOffsetReset, kconsumer.ResetEarliest)
	config.AutoCommitInterval = cmp.Or(config.AutoCommitInterval, testInterval)
	if config.GroupProtocol != kconsumer.ProtocolConsumer {
		config.HeartbeatInterval = cmp.Or(config.HeartbeatInterval, testInterval)
	}
	return config
}

func (c *Cluster) applyConnection(config kconsumer.Config) kconsumer.Config {
	config.Brokers, config.Dialer, config.TLS, config.SASL = c.Brokers, c.Dialer, c.connectConfig.TLS, c.connectConfig.SASL
	config.Logger = cmp.Or(config.Logger, c.logger)
	return config
}

// NewProducer returns a client of the cluster that is closed with the test, for code that produces, or for transactions.
func (c *Cluster) NewProducer(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	base := kgoconfig.Options(c.Config(""), kgo.ProducerLinger(0), kgo.MetadataMinAge(10*time.Millisecond))
	client, err := kgo.NewClient(append(base, options...)...)
	c.requireNoError("creating a producer", err)
	c.t.Cleanup(client.Close)
	return client
}

func (c *Cluster) requireNoError(operation string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("kconsumertest: %s: %v", operation, err)
	}
}

// newTimeoutContext returns a context with the timeout c.Patience. It outlives the test, so helpers work in a cleanup function.
func (c *Cluster) newTimeoutContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), c.Patience)
}

// waitUntil calls check until it returns nil. After the timeout c.Patience, it fails the test with the last error.
func (c *Cluster) waitUntil(description string, check func(context.Context) error) {
	c.t.Helper()
	ctx, cancel := c.newTimeoutContext()
	defer cancel()
	var lastErr error
	for delay := time.Millisecond; ctx.Err() == nil; delay = min(2*delay, 20*time.Millisecond) {
		err := check(ctx)
		if err == nil {
			return
		}
		if lastErr == nil || ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
			lastErr = err
		}
		time.Sleep(delay)
	}
	c.t.Fatalf("kconsumertest: timed out after %v waiting for %s: %v", c.Patience, description, lastErr)
}

// testLogWriter discards writes after the test has ended, which would make package testing panic.
type testLogWriter struct {
	mu     sync.Mutex
	output io.Writer
}

func (w *testLogWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.output.Write(line)
}

func (w *testLogWriter) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.output = io.Discard
}
