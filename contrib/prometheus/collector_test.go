package kafkaprom_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kafkaprom "github.com/kafkaconsumer/kafka-consumer/contrib/prometheus"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// scrape returns each series' value, or a histogram's count, by its name and the
// values of the labels that vary.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			name := family.GetName()
			for _, label := range m.Label {
				if !slices.Contains([]string{"client_id", "group", "topic", "broker"}, label.GetName()) {
					name += " " + label.GetValue()
				}
			}
			values[name] += m.Gauge.GetValue() + m.Counter.GetValue() + float64(m.Histogram.GetSampleCount())
		}
	}
	return values
}

func requireValues(t *testing.T, expected, actual map[string]float64) {
	t.Helper()
	actual = maps.Clone(actual)
	maps.DeleteFunc(actual, func(name string, _ float64) bool {
		_, isExpected := expected[name]
		return !isExpected
	})
	require.Equal(t, expected, actual)
}

func register(collectors ...prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	return registry
}

func TestCollector_PollLoopMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { testPollLoop(t, kafkatest.NewFakeCluster(t, 1)) })
}

func TestCollector_PollLoopMetricsOnRealKafka(t *testing.T) {
	testPollLoop(t, kafkatest.ConnectReal(t))
}

func testPollLoop(t *testing.T, cluster *kafkatest.Cluster) {
	topic, timings := cluster.NewTopic(1), kafkaprom.NewTimings()
	cluster.ProduceSequence(topic, 10, 0)
	c := cluster.NewConsumer(kconsumer.Config{
		GroupID: kafkatest.UniqueName("group"), AutoOffsetReset: kconsumer.ResetEarliest, DisableAutoCommit: true,
		MaxPollRecords: 1, Trace: timings.Trace(),
	})
	registry := register(kafkaprom.NewCollector(c, kafkaprom.Options{}), timings)
	requireValues(t, map[string]float64{"kafka_consumer_healthy": 0, "kafka_consumer_member_state absent": 1}, scrape(t, registry))

	require.NoError(t, c.Subscribe(topic))
	kafkatest.PollRecords(t, c, 2)
	require.NotContains(t, scrape(t, registry), "kafka_consumer_partition_committed_offset 0", "there is none yet")
	require.NoError(t, c.CommitSync(kafkatest.Context(t)))
	kafkatest.PollRecords(t, c, 4)

	values := scrape(t, registry)
	requireValues(t, map[string]float64{
		"kafka_consumer_healthy": 1, "kafka_consumer_member_state stable": 1, "kafka_consumer_member_state absent": 0,
		"kafka_consumer_assigned_partitions": 1, "kafka_consumer_rebalances_total": 1, "kafka_consumer_caught_up": 0,
		"kafka_consumer_records_total": 6, "kafka_consumer_polls_total": 6, "kafka_consumer_lag_records": 4,
		"kafka_consumer_commits_total": 1, "kafka_consumer_commit_errors_total": 0, "kafka_consumer_max_buffered_bytes": 64 << 20,
		"kafka_consumer_partition_committed_offset 0": 2, "kafka_consumer_partition_done_offset 0": 5,
		"kafka_consumer_partition_position_offset 0": 6, "kafka_consumer_partition_end_offset 0": 10,
		"kafka_consumer_partition_lag_records 0": 4, "kafka_consumer_partition_records_total 0": 6,
		"kafka_consumer_commit_duration_seconds ok": 1, "kafka_consumer_record_age_seconds": 6,
	}, values)
	for _, name := range []string{
		"fetched_bytes_total", "received_bytes_total", "connections", "connect_duration_seconds", "request_duration_seconds Metadata",
		"batches_total uncompressed", "batch_stored_bytes_total uncompressed", "batch_decoded_bytes_total uncompressed",
	} {
		assert.Positive(t, values["kafka_consumer_"+name], name)
	}
	for name := range scrape(t, register(kafkaprom.NewCollector(c, kafkaprom.Options{OmitPartitions: true}))) {
		assert.NotContains(t, name, "_partition_")
	}
}

func TestCollector_ReportsLagBehindOpenTransactionWhilePaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.NewFakeCluster(t, 1)
		topic := cluster.NewTopic(1)
		cluster.ProduceSequence(topic, 2, 0)
		c := cluster.NewConsumer(kconsumer.Config{AutoOffsetReset: kconsumer.ResetEarliest, MaxPollRecords: 1})
		require.NoError(t, c.AssignTopics(topic))
		kafkatest.PollRecords(t, c, 1)
		c.PauseAll()
		time.Sleep(time.Second)

		cluster.OpenTransaction(topic, 0)
		cluster.ProduceSequence(topic, 3, 0)
		time.Sleep(10 * time.Second)

		requireValues(t, map[string]float64{
			"kafka_consumer_lag_records": 5, "kafka_consumer_partition_end_offset 0": 6,
			"kafka_consumer_partition_last_stable_offset_lag_records 0": 4,
		}, scrape(t, register(kafkaprom.NewCollector(c, kafkaprom.Options{}))))
	})
}

func TestListenerCollector_Metrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { testListener(t, kafkatest.NewFakeCluster(t, 1)) })
}

func TestListenerCollector_MetricsOnRealKafka(t *testing.T) {
	testListener(t, kafkatest.ConnectReal(t))
}

// testListener has every metric appear, so it also lints them and checks that the
// manual lists them.
func testListener(t *testing.T, cluster *kafkatest.Cluster) {
	topic, timings := cluster.NewTopic(1), kafkaprom.NewTimings()
	cluster.ProduceSequence(topic, 5, 0)
	handler := listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		switch {
		case r.Offset == 1 && listener.Attempt(ctx) == 1:
			panic("a bug")
		case r.Offset == 3:
			return listener.RetryAfter(time.Hour, errors.New("not yet"))
		}
		return nil
	})
	l, err := listener.New(listener.Config{Topics: []string{topic}, OnError: func(error) {}, Consumer: kconsumer.Config{
		Brokers: cluster.Brokers, Dialer: cluster.Dial, GroupID: kafkatest.UniqueName("group"), AutoOffsetReset: kconsumer.ResetEarliest,
		AutoCommitInterval: 50 * time.Millisecond, Trace: timings.Trace(),
	}}, listener.Wrap(handler, timings.Middleware))
	require.NoError(t, err)
	registry := register(kafkaprom.NewListenerCollector(l, kafkaprom.Options{}), timings)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- l.Run(ctx) }()
	defer func() {
		stop()
		require.NoError(t, <-ended)
	}()

	kafkatest.WaitUntil(t, "the listener is blocked at offset 3", func() bool {
		values := scrape(t, registry)
		return values["kafka_consumer_partition_committed_offset 0"] == 3 && values["kafka_listener_queued_records"] == 2 &&
			values["kafka_listener_lag_records"] == 2 && values["kafka_listener_failures_total"] == 2 &&
			values["kafka_listener_partition_retrying 0"] == 1
	})
	values := scrape(t, registry)
	requireValues(t, map[string]float64{
		"kafka_listener_finished_records_total": 3, "kafka_listener_partition_unfinished_offset 0": 3,
		"kafka_listener_handle_duration_seconds ok": 3, "kafka_listener_handle_duration_seconds error": 2,
	}, values)

	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
	requireDocumented(t, values)
}

func requireDocumented(t *testing.T, values map[string]float64) {
	manual, err := os.ReadFile("../../docs/observability.md")
	require.NoError(t, err)
	for name := range values {
		name, _, _ = strings.Cut(name, " ")
		for _, prefix := range []string{"kafka_consumer_", "kafka_listener_", "partition_"} {
			name = strings.TrimPrefix(name, prefix)
		}
		assert.True(t, strings.Contains(string(manual), "`"+name+"`") || strings.Contains(string(manual), "`"+strings.TrimPrefix(name, "share_")+"`"),
			"the manual lacks %s", name)
	}
}

func TestCollector_SharesRegistryIfLabelsDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, registry := kafkatest.NewFakeCluster(t, 1), prometheus.NewPedanticRegistry()
		add := func(config kconsumer.Config) error {
			return registry.Register(kafkaprom.NewCollector(cluster.NewConsumer(config), kafkaprom.Options{}))
		}
		require.NoError(t, add(kconsumer.Config{}))
		require.NoError(t, add(kconsumer.Config{GroupID: "billing"}))
		require.NoError(t, add(kconsumer.Config{GroupID: "billing", ClientID: "second"}))
		require.ErrorAs(t, add(kconsumer.Config{GroupID: "billing"}), &prometheus.AlreadyRegisteredError{})
		require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP kafka_consumer_polls_total Calls of Poll.
# TYPE kafka_consumer_polls_total counter
kafka_consumer_polls_total{client_id="kconsumer",group=""} 0
kafka_consumer_polls_total{client_id="kconsumer",group="billing"} 0
kafka_consumer_polls_total{client_id="second",group="billing"} 0
`), "kafka_consumer_polls_total"))
	})
}

func TestTimings_RecordAgeIsNonNegativeAndNeedsTimestamp(t *testing.T) {
	timings, now := kafkaprom.NewTimings(), time.UnixMilli(1_000_000)
	records := kconsumer.NewRecords(
		kconsumer.Record{Partition: 0, Timestamp: 997_000}, kconsumer.Record{Partition: 0, Timestamp: 999_000},
		kconsumer.Record{Partition: 1, Timestamp: 2_000_000}, kconsumer.Record{Partition: 2, Timestamp: -1},
	)
	timings.Trace().PollDone(t.Context(), kconsumer.PollInfo{Start: now.Add(-time.Second), Duration: time.Second, Records: records})
	families, err := register(timings).Gather()
	require.NoError(t, err)
	ages := families[0].Metric[0].Histogram
	require.EqualValues(t, 2, ages.GetSampleCount())
	require.Equal(t, 3.0, ages.GetSampleSum())
}

func TestTimings_RetryAfterHasPostponedOutcome(t *testing.T) {
	timings, retryErr := kafkaprom.NewTimings(), listener.RetryAfter(time.Second, nil)
	handler := timings.Middleware(listener.HandlerFunc(func(context.Context, kconsumer.Record) error { return retryErr }))
	require.Equal(t, retryErr, handler.Handle(t.Context(), kconsumer.Record{Topic: "orders"}))
	families, err := register(timings).Gather()
	require.NoError(t, err)
	require.Equal(t, "postponed", families[0].Metric[0].Label[0].GetValue())
}

func newFullPoll() kconsumer.PollInfo {
	records := slices.Repeat([]kconsumer.Record{{Topic: "orders"}}, 500)
	return kconsumer.PollInfo{Start: time.Now(), Records: kconsumer.NewRecords(records...)}
}

func TestTimings_PollDoneDoesNotAllocate(t *testing.T) {
	hook, ctx, poll := kafkaprom.NewTimings().Trace().PollDone, t.Context(), newFullPoll()
	require.Zero(t, testing.AllocsPerRun(100, func() { hook(ctx, poll) }))
}

func BenchmarkPollOf500Records(b *testing.B) {
	hook, ctx, poll := kafkaprom.NewTimings().Trace().PollDone, b.Context(), newFullPoll()
	for b.Loop() {
		hook(ctx, poll)
	}
}

func TestCollector_CountsLatestResets(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		c := f.NewMember(kconsumer.Config{AutoOffsetReset: kconsumer.ResetLatest})
		_, err := kafkatest.PollFor(t, c, 10*time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		values := scrape(t, register(kafkaprom.NewCollector(c, kafkaprom.Options{})))
		require.EqualValues(t, 2, values["kafka_consumer_latest_resets_total"])
	})
}

func TestCollector_FetchMetrics(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 3, 0)
		c := f.NewAssignedConsumer(kconsumer.Config{}, f.Partition(0))
		kafkatest.PollRecords(t, c, 3)
		f.ProduceSequence(f.Topic, 1, 0)
		time.Sleep(time.Second)
		require.NoError(t, c.Seek(f.Partition(0), 0)) // discards the buffered record
		time.Sleep(time.Second)

		fetch := c.Stats().Fetch
		require.Positive(t, min(fetch.DeliveredBytes, fetch.DiscardedBytes))
		require.Greater(t, fetch.Connections, fetch.ExtraConnections)
		requireValues(t, map[string]float64{
			"kafka_consumer_fetch_connections":           float64(fetch.Connections),
			"kafka_consumer_fetch_extra_connections":     float64(fetch.ExtraConnections),
			"kafka_consumer_fetch_received_bytes_total":  float64(fetch.ReceivedBytes),
			"kafka_consumer_fetch_delivered_bytes_total": float64(fetch.DeliveredBytes),
			"kafka_consumer_fetch_discarded_bytes_total": float64(fetch.DiscardedBytes),
		}, scrape(t, register(kafkaprom.NewCollector(c, kafkaprom.Options{}))))
	})
}
