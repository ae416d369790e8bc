package kafkaprom_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaprom "github.com/kafkaconsumer/kafka-consumer/contrib/prometheus"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestShareCollector_Metrics(t *testing.T) { kafkatest.RunOnFake(t, 1, testShareCollector) }

func TestShareCollector_MetricsOnRealKafka(t *testing.T) {
	testShareCollector(t, kafkatest.NewFixture(kafkatest.ConnectReal(t), 1))
}

func testShareCollector(t *testing.T, f *kafkatest.Fixture) {
	f.CreateShareGroup()
	f.ProduceSequence(f.Topic, 4, 0)
	timings := kafkaprom.NewTimings()
	c := f.NewShareMember(kconsumer.Config{ShareAcknowledgeMode: kconsumer.AcknowledgeExplicit, Trace: timings.Trace()})
	registry := register(kafkaprom.NewShareCollector(c, kafkaprom.Options{ShareLagTimeout: kafkatest.Timeout}), timings)
	records := kafkatest.PollRecords(t, c, 4)
	for i, ackType := range []kconsumer.AcknowledgeType{kconsumer.AcknowledgeAccept, kconsumer.AcknowledgeAccept, kconsumer.AcknowledgeReject} {
		require.NoError(t, c.Acknowledge(records[i], ackType))
	}
	require.NoError(t, c.CommitSync(kafkatest.Context(t)))

	var values map[string]float64
	kafkatest.WaitUntil(t, "the lag and the hook include the acknowledgements", func() bool {
		values = scrape(t, registry)
		return values["kafka_consumer_share_group_lag_records 0"] == 1 && values["kafka_consumer_share_acknowledge_duration_seconds ok"] > 0
	})
	requireValues(t, map[string]float64{
		"kafka_consumer_healthy": 1, "kafka_consumer_member_state stable": 1, "kafka_consumer_records_total": 4,
		"kafka_consumer_partition_records_total 0": 4, "kafka_consumer_share_acquired_records_total": 4,
		"kafka_consumer_share_accepted_records_total": 2, "kafka_consumer_share_rejected_records_total": 1,
		"kafka_consumer_share_released_records_total": 0, "kafka_consumer_share_unacknowledged_records": 1,
	}, values)
	for _, name := range []string{"lag_records", "caught_up", "partition_caught_up 0", "partition_lag_records 0"} {
		assert.NotContains(t, values, "kafka_consumer_"+name)
	}
	requireDocumented(t, values)

	other := kafkaprom.NewCollector(f.NewConsumer(kconsumer.Config{}), kafkaprom.Options{})
	require.NoError(t, registry.Register(other), "both kinds of consumer share a registry")
}

func TestAlerts_FireForLostLocks(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateShareGroup()
		f.ProduceSequence(f.Topic, 1, 0)
		c := f.NewShareMember(kconsumer.Config{})
		kafkatest.PollRecords(t, c, 1)
		alerts := newAlertEvaluator(t, kafkaprom.NewShareCollector(c, kafkaprom.Options{}))
		require.Empty(t, alerts.runFor(time.Minute, func() {}))
		f.Proxy.Handle((*kafkatest.Exchange).Disconnect, kmsg.ShareAcknowledge, kmsg.ShareFetch)
		require.Contains(t, alerts.runFor(time.Minute, func() {}), "LocksLost")

		for _, rule := range alerts.rules {
			if metric := metricNamePattern.FindString(rule.Expr); strings.HasPrefix(metric, "kafka_consumer_share_") {
				assert.NotEmpty(t, alerts.scrapes[0][metric], "%s uses %s, which is not exported", rule.Alert, metric)
			}
		}
	})
}

func TestListenerCollector_ShareGroup(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateShareGroup()
		f.ProduceSequence(f.Topic, 3, 0)
		config := listener.Config{
			Consumer: f.WithDefaults(kconsumer.Config{GroupID: f.Group}), Topics: []string{f.Topic}, ShareGroup: true, DeliveryLimit: 5,
			DeadLetters: listener.SinkFunc(new(kafkatest.Recorder[listener.Failure]).Handle),
		}
		l, err := listener.New(config, listener.HandlerFunc(new(kafkatest.Recorder[kconsumer.Record]).Handle))
		require.NoError(t, err)
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		running.Go(func() { assert.NoError(t, l.Run(ctx)) })
		time.Sleep(time.Minute)

		requireValues(t, map[string]float64{
			"kafka_listener_healthy": 1, "kafka_listener_finished_records_total": 3,
			"kafka_consumer_share_accepted_records_total": 3, "kafka_consumer_share_group_lag_records 0": 0,
		}, scrape(t, register(kafkaprom.NewListenerCollector(l, kafkaprom.Options{ShareLagTimeout: time.Second}))))
	})
}
