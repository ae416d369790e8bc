package kafkaotel_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	kafkaotel "github.com/kafkaconsumer/kafka-consumer/contrib/otel"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// createTracedTopic returns a topic of three records, each from a trace of its
// own, and the config to read it with.
func createTracedTopic(cluster *kafkatest.Cluster) (string, kconsumer.Config) {
	topic := cluster.NewTopic(1)
	for n := range 3 {
		headers := []kgo.RecordHeader{{Key: "traceparent", Value: traceparent(n)}}
		cluster.Produce(&kgo.Record{Topic: topic, Value: []byte("v"), Headers: headers})
	}
	return topic, kconsumer.Config{
		Brokers: cluster.Brokers, Dialer: cluster.Dial,
		GroupID: kafkatest.UniqueName("group"), ClientID: "biller", AutoOffsetReset: kconsumer.ResetEarliest,
	}
}

func merge(base, extra attributes) attributes {
	all := maps.Clone(base)
	maps.Copy(all, extra)
	return all
}

func TestInstrument_PollLoopFollowsConventions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { testPollLoop(t, kafkatest.NewFakeCluster(t, 1)) })
}

func TestInstrument_PollLoopFollowsConventionsOnRealKafka(t *testing.T) {
	testPollLoop(t, kafkatest.ConnectReal(t))
}

func testPollLoop(t *testing.T, cluster *kafkatest.Cluster) {
	topic, config := createTracedTopic(cluster)
	config.MaxPollRecords, config.DisableAutoCommit = 1, true
	b := instrument(t, &config, kafkaotel.Options{})
	c := cluster.NewConsumer(config)
	observed, err := b.Observe(c)
	require.NoError(t, err)
	require.NoError(t, c.Subscribe(topic))
	for _, r := range kafkatest.PollRecords(t, c, 2) {
		require.NoError(t, b.Process(t.Context(), r, func(context.Context, kconsumer.Record) error { return nil }))
	}
	require.NoError(t, c.CommitSync(kafkatest.Context(t)))

	common := attributes{
		"messaging.system.name": "kafka", "messaging.consumer.group.name": config.GroupID, "messaging.destination.name": topic,
	}
	partition := attributes{"messaging.destination.partition.id": "0"}
	for operation, expected := range map[string]struct {
		kind  trace.SpanKind
		extra attributes
	}{
		"poll":    {trace.SpanKindClient, attributes{"messaging.operation.type": "receive", "messaging.batch.message_count": "1"}},
		"process": {trace.SpanKindConsumer, attributes{"messaging.operation.type": "process", "kafka.offset": "1"}},
		"commit":  {trace.SpanKindClient, attributes{"messaging.operation.type": "settle", "kafka.offset": "2"}},
	} {
		spans := b.spans(operation)
		last := spans[len(spans)-1]
		expected.extra["messaging.operation.name"], expected.extra["messaging.client.id"] = operation, "biller"
		assert.Equal(t, operation+" "+topic, last.Name())
		assert.Equal(t, expected.kind, last.SpanKind())
		assert.Equal(t, merge(merge(common, partition), expected.extra), toStringMap(last.Attributes()))
		assert.Equal(t, codes.Unset, last.Status().Code)
	}
	assert.Equal(t, traceID(1), b.spans("poll")[1].Links()[0].SpanContext.TraceID().String())
	assert.Equal(t, traceID(1), b.spans("process")[1].SpanContext().TraceID().String())

	m := b.collect()
	named := func(name string) attributes { return merge(common, attributes{"messaging.operation.name": name}) }
	assert.Equal(t, []point{{merge(named("poll"), partition), 2}}, m["messaging.client.consumed.messages"])
	assert.Equal(t, []point{{named("process"), 2}}, m["messaging.process.duration"])
	assert.Subset(t, m["messaging.client.operation.duration"], []point{
		{merge(named("poll"), attributes{"messaging.operation.type": "receive"}), 2},
		{merge(named("commit"), attributes{"messaging.operation.type": "settle"}), 1},
	})
	assert.Positive(t, m.sum("kconsumer.request.duration", "OffsetCommit"))
	clientAttrs := merge(common, attributes{"messaging.client.id": "biller"})
	assert.Equal(t, []point{{merge(clientAttrs, partition), 1}}, m["kconsumer.partition.lag"])
	assert.Equal(t, []float64{1, 1, 1, 2}, []float64{
		m.sum("kconsumer.healthy"), m.sum("kconsumer.member.state"), m.sum("kconsumer.member.state", "stable"),
		m.sum("kconsumer.partition.committed"),
	})
	require.NoError(t, observed.Unregister())
	assert.Empty(t, b.collect()["kconsumer.partition.lag"])
}

func TestInstrument_ReportsErrorsAndSkipsIdlePolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.NewFakeCluster(t, 1)
		topic, config := createTracedTopic(cluster)
		config.DisableAutoCommit = true
		b := instrument(t, &config, kafkaotel.Options{OmitPartitions: true})
		c := cluster.NewConsumer(config)
		_, err := b.Observe(c)
		require.NoError(t, err)
		require.NoError(t, c.Subscribe(topic))
		kafkatest.PollRecords(t, c, 3)
		_, err = kafkatest.PollFor(t, c, time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Len(t, b.spans("poll"), 1)

		cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch, kmsg.OffsetCommit}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		_, err = c.Poll(t.Context())
		require.Error(t, err)
		require.Error(t, c.CommitSync(t.Context()))
		for _, span := range append(b.spans("poll")[1:], b.spans("commit")...) {
			require.Equal(t, codes.Error, span.Status().Code)
			require.Equal(t, "TOPIC_AUTHORIZATION_FAILED", toStringMap(span.Attributes())["error.type"])
			require.Contains(t, span.Name(), topic)
		}
		m := b.collect()
		require.EqualValues(t, 2, m.sum("messaging.client.operation.duration", "TOPIC_AUTHORIZATION_FAILED"))
		for name, points := range m {
			require.NotContains(t, points[0].attributes, "messaging.destination.partition.id", name)
		}
	})
}

func TestMiddleware_CreatesSpanPerAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { testListener(t, kafkatest.NewFakeCluster(t, 1)) })
}

func TestMiddleware_CreatesSpanPerAttemptOnRealKafka(t *testing.T) {
	testListener(t, kafkatest.ConnectReal(t))
}

// testListener has every metric appear, so it also checks that the manual lists them.
func testListener(t *testing.T, cluster *kafkatest.Cluster) {
	topic, config := createTracedTopic(cluster)
	config.AutoCommitInterval = 50 * time.Millisecond
	b := instrument(t, &config, kafkaotel.Options{})
	handler := listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		assert.Equal(t, traceID(int(r.Offset)), trace.SpanContextFromContext(ctx).TraceID().String())
		if r.Offset == 1 && listener.Attempt(ctx) == 1 {
			return errors.New("not yet")
		}
		return nil
	})
	l, err := listener.New(listener.Config{Consumer: config, Topics: []string{topic}, OnError: func(error) {}},
		listener.Wrap(handler, b.Middleware))
	require.NoError(t, err)
	_, err = b.ObserveListener(l)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- l.Run(ctx) }()
	defer func() {
		stop()
		require.NoError(t, <-ended)
	}()
	kafkatest.WaitUntil(t, "all is committed", func() bool { return b.collect().sum("kconsumer.partition.committed") == 3 })

	var statuses []codes.Code
	for _, span := range b.spans("process") {
		statuses = append(statuses, span.Status().Code)
	}
	require.Equal(t, []codes.Code{codes.Unset, codes.Error, codes.Unset, codes.Unset}, statuses)
	m := b.collect()
	require.Equal(t, []float64{3, 4, 3, 1, 3}, []float64{
		m.sum("messaging.client.consumed.messages"), m.sum("messaging.process.duration"),
		m.sum("kconsumer.listener.finished"), m.sum("kconsumer.listener.failures"), m.sum("kconsumer.listener.partition.unfinished"),
	})
	assert.Positive(t, m.sum("kconsumer.fetch.delivered"))
	assert.Equal(t, m.sum("kconsumer.fetch.received"), m.sum("kconsumer.fetch.delivered")+m.sum("kconsumer.fetch.discarded"))
	requireDocumented(t, m)
}

func requireDocumented(t *testing.T, m metrics) {
	manual, err := os.ReadFile("../../docs/observability.md")
	require.NoError(t, err)
	for name := range m {
		for _, prefix := range []string{"kconsumer.", "listener.", "partition.", "share."} {
			name = strings.TrimPrefix(name, prefix)
		}
		assert.True(t, strings.Contains(string(manual), name+"`"), "the manual lacks %s", name)
	}
}

func TestObserve_CountsLatestResets(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		c := f.NewMember(kconsumer.Config{AutoOffsetReset: kconsumer.ResetLatest})
		_, err := kafkatest.PollFor(t, c, 10*time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		b := instrument(t, &kconsumer.Config{}, kafkaotel.Options{})
		_, err = b.Observe(c)
		require.NoError(t, err)
		require.EqualValues(t, 2, b.collect().sum("kconsumer.latest_resets"))
	})
}
