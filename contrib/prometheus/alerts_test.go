package kafkaprom_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	kafkaprom "github.com/kafkaconsumer/kafka-consumer/contrib/prometheus"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

// startListener runs a listener on f until the test ends.
func startListener(f *kafkatest.Fixture, config listener.Config, handle listener.HandlerFunc) *listener.Listener {
	config.Topics = []string{f.Topic}
	config.Consumer = f.WithDefaults(kconsumer.Config{GroupID: f.Group, Logger: slog.New(slog.DiscardHandler)})
	l, err := listener.New(config, handle)
	require.NoError(f.T, err)
	ended := make(chan error)
	go func() { ended <- l.Run(f.T.Context()) }()
	f.T.Cleanup(func() { assert.NoError(f.T, <-ended) })
	return l
}

func startMonitoredListener(f *kafkatest.Fixture, config listener.Config, handle listener.HandlerFunc) *alertEvaluator {
	return newAlertEvaluator(f.T, kafkaprom.NewListenerCollector(startListener(f, config, handle), kafkaprom.Options{}))
}

func TestAlerts_FireWhileHandlerIsStuck(t *testing.T) {
	for name, test := range map[string]struct {
		order    listener.Order
		fail     func() error // called in a loop while it returns nil
		expected []string
	}{
		"blocked call":  {listener.ByPartition, func() error { time.Sleep(time.Minute); return nil }, []string{"ListenerUnhealthy", "OldRecord"}},
		"failing key":   {listener.ByKey, func() error { return errors.New("poison record") }, []string{"ListenerUnhealthy", "OldRecord"}},
		"postponed key": {listener.ByKey, func() error { return listener.RetryAfter(time.Minute, nil) }, []string{"OldRecord"}},
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				var isFixed atomic.Bool
				defer isFixed.Store(true)
				alerts := startMonitoredListener(f, listener.Config{Order: test.order}, func(_ context.Context, r kconsumer.Record) (err error) {
					for string(r.Key) == "stuck" && !isFixed.Load() && err == nil {
						err = test.fail()
					}
					return err
				})
				produceOther := func() { f.ProduceSequence(f.Topic, 1, 0) }
				require.Empty(t, alerts.runFor(6*time.Minute, produceOther))

				f.Produce(&kgo.Record{Topic: f.Topic, Key: []byte("stuck")})
				assert.Equal(t, test.expected, alerts.runFor(11*time.Minute, produceOther))

				isFixed.Store(true)
				assert.Empty(t, alerts.runFor(2*time.Minute, produceOther))
			})
		})
	}
}

func TestAlerts_FireForDeadLetterButNotForWaitingRetry(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateTopic(f.Topic+".dlt", 1)
		f.CreateTopic(f.Group+".retry.20m", 1)
		sink, err := kafkasink.New(f.NewProducer(), "")
		require.NoError(t, err)
		config := listener.Config{Order: listener.Unordered, DeadLetters: sink, RetryDelays: []time.Duration{20 * time.Minute}}
		alerts := startMonitoredListener(f, config, func(context.Context, kconsumer.Record) error { return errors.New("declined") })
		f.ProduceSequence(f.Topic, 3, 0)
		assert.Empty(t, alerts.runFor(19*time.Minute, func() {}))
		requireValues(t, map[string]float64{
			"kafka_listener_retry_topic_waiting_records": 3, "kafka_listener_retry_topic_writes_total": 3, "kafka_listener_lag_records": 0,
			"kafka_listener_oldest_unfinished_age_seconds": 0,
		}, scrape(t, alerts.registry))
		assert.Equal(t, []string{"DeadLetters"}, alerts.runFor(4*time.Minute, func() {}))

		for _, rule := range alerts.rules {
			for _, metric := range metricNamePattern.FindAllString(rule.Expr, -1) {
				if strings.HasPrefix(metric, "kafka_consumer_share_") {
					continue
				}
				assert.NotEmpty(t, alerts.scrapes[len(alerts.scrapes)-1][metric], "%s uses %s, which is not exported", rule.Alert, metric)
			}
		}
	})
}

func TestAlerts_FireWhilePollLoopIsStuck(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		c := f.NewMember(kconsumer.Config{})
		kafkatest.PollRecords(t, c, 1)
		alerts := newAlertEvaluator(t, kafkaprom.NewCollector(c, kafkaprom.Options{}))
		assert.Contains(t, alerts.runFor(11*time.Minute, func() {}), "ConsumerUnhealthy")
	})
}

func TestAlerts_FireForHangingTransaction(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		alerts := startMonitoredListener(f, listener.Config{}, func(context.Context, kconsumer.Record) error { return nil })
		producer := f.NewProducer(kgo.TransactionalID("hanging"), kgo.TransactionTimeout(15*time.Minute))
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: f.Topic}).FirstErr())
		assert.Contains(t, alerts.runFor(12*time.Minute, func() {}), "OpenTransaction")
	})
}
