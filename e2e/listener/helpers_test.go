package listener_test

import (
	"cmp"
	"context"
	"flag"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

var isLong = flag.Bool("long", false, "use full sizes, default timeouts and dedicated brokers")

const (
	longSessionTimeout = 45 * time.Second // does not expire on a slow machine
	// shortInterval is the heartbeat, commit and polling interval.
	shortInterval = 100 * time.Millisecond
)

func newFixture(t *testing.T, partitionCount int, topicConfigs ...string) *kafkatest.Fixture {
	return kafkatest.NewFixture(kafkatest.ConnectReal(t), partitionCount, topicConfigs...)
}

// startDedicatedBroker starts a broker with the given properties, and creates a topic with one partition on it.
func startDedicatedBroker(t *testing.T, properties ...string) (*kafkatest.Fixture, *realkafka.Cluster) {
	kafkatest.ConnectReal(t) // skips the test if real Kafka is unavailable
	cluster, err := realkafka.Start(t.Context(), realkafka.Config{Properties: properties})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	return kafkatest.NewFixture(kafkatest.Connect(t, cluster.Addrs()), 1), cluster
}

// runInParallel runs a parallel subtest for each case.
func runInParallel[Name ~string](t *testing.T, cases []Name, test func(*testing.T, Name)) {
	t.Parallel()
	for _, name := range cases {
		t.Run(string(name), func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}

// produceKeyed adds count records to each of the partitions. Their keys count from "0" in each call.
func produceKeyed(f *kafkatest.Fixture, count int, partitions ...int32) {
	f.T.Helper()
	var records []*kgo.Record
	for _, partition := range partitions {
		for i := range count {
			records = append(records, &kgo.Record{Topic: f.Topic, Partition: partition, Key: []byte(strconv.Itoa(i)), Value: []byte("v")})
		}
	}
	f.Produce(records...)
}

// waitUntil is like kafkatest.WaitUntil, but stops early if a listener has failed the test.
func waitUntil(f *kafkatest.Fixture, description string, condition func() bool) {
	f.T.Helper()
	kafkatest.WaitUntil(f.T, description, func() bool { return f.T.Failed() || condition() })
	if f.T.Failed() {
		f.T.FailNow()
	}
}

func waitForCommits(f *kafkatest.Fixture, expected map[int32]int64) {
	f.T.Helper()
	waitUntil(f, "the commits are as expected", func() bool { return maps.Equal(expected, f.CommittedOffsets()) })
}

// fetchCommitMetadata returns the metadata of partition 0's committed offset.
func fetchCommitMetadata(f *kafkatest.Fixture) string {
	f.T.Helper()
	stored, err := f.Admin.FetchOffsets(kafkatest.Context(f.T), f.Group)
	require.NoError(f.T, err)
	return stored[f.Topic][0].Metadata
}

// completeConfig sets the fixture's brokers, topic, group and protocol, and short intervals.
func completeConfig(f *kafkatest.Fixture, config listener.Config) listener.Config {
	c := &config.Consumer
	if !config.Broadcast {
		c.GroupID, c.AutoOffsetReset = cmp.Or(c.GroupID, f.Group), kconsumer.ResetEarliest
	}
	if f.Protocol != kafkatest.Cooperative { // the listener's default assignors are cooperative
		*c = f.Protocol.Apply(*c)
	}
	config.Topics, c.Brokers = []string{f.Topic}, f.Brokers
	c.HeartbeatInterval, c.AutoCommitInterval, c.FetchMaxWait = shortInterval, shortInterval, shortInterval
	c.Logger = slog.New(slog.NewTextHandler(f.T.Output(), nil))
	c.OnCommitError = func(err error) { assert.NoError(f.T, err) }
	c.OnLost = func(_ context.Context, _ *kconsumer.Consumer, lost []kconsumer.TopicPartition) error {
		assert.Empty(f.T, lost, "lost")
		return nil
	}
	return config
}

// runningListener is a listener whose Run is in progress.
type runningListener struct {
	*listener.Listener
	stop func() // cancels Run, waits for it, and expects no error
}

func startListener(f *kafkatest.Fixture, config listener.Config, handler listener.HandlerFunc) runningListener {
	f.T.Helper()
	return runListener(f, completeConfig(f, config), handler)
}

// runListener is startListener for a config that is complete.
func runListener(f *kafkatest.Fixture, config listener.Config, handler listener.HandlerFunc) runningListener {
	f.T.Helper()
	l, err := listener.New(config, handler)
	require.NoError(f.T, err)
	return runningListener{l, runInBackground(f, func(ctx context.Context) { assert.NoError(f.T, l.Run(ctx)) })}
}

// runInBackground runs task until stop is called or the test ends.
func runInBackground(f *kafkatest.Fixture, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	f.T.Cleanup(stop)
	return stop
}

func waitForPartitionCount(f *kafkatest.Fixture, l runningListener, partitions int) {
	f.T.Helper()
	waitUntil(f, "the listener has the expected partition count", func() bool { return len(l.Stats().Partitions) == partitions })
}

// recorder holds the records that handlers have finished, in that order.
type recorder = kafkatest.Recorder[kconsumer.Record]

// recordExcept returns a handler that adds records to handled. Those for which isIncomplete is true never finish.
// Their delay outlasts a restart, so it is short.
func recordExcept(handled *recorder, isIncomplete func(kconsumer.Record) bool) listener.HandlerFunc {
	return func(ctx context.Context, r kconsumer.Record) error {
		if isIncomplete(r) {
			return listener.RetryAfter(time.Second, nil)
		}
		return handled.Handle(ctx, r)
	}
}

func hasOffset(offset int64) func(kconsumer.Record) bool {
	return func(r kconsumer.Record) bool { return r.Offset == offset }
}

// sortedOffsets returns the offsets of handled by partition, including duplicates.
func sortedOffsets(handled *recorder) map[int32][]int64 {
	offsets := kafkatest.Offsets(handled.All())
	for _, partition := range offsets {
		slices.Sort(partition)
	}
	return offsets
}

func waitForRecordCount(f *kafkatest.Fixture, handled *recorder, count int) {
	f.T.Helper()
	waitUntil(f, strconv.Itoa(count)+" records are finished", func() bool { return handled.Len() >= count })
}
