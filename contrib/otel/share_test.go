package kafkaotel_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"

	kafkaotel "github.com/kafkaconsumer/kafka-consumer/contrib/otel"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestObserveShare_SpansAndMetrics(t *testing.T) { kafkatest.RunOnFake(t, 1, testShareConsumer) }

func TestObserveShare_SpansAndMetricsOnRealKafka(t *testing.T) {
	testShareConsumer(t, kafkatest.NewFixture(kafkatest.ConnectReal(t), 1))
}

func testShareConsumer(t *testing.T, f *kafkatest.Fixture) {
	f.CreateShareGroup()
	f.Produce(&kgo.Record{Topic: f.Topic, Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "traceparent", Value: traceparent(0)}}})
	config := kconsumer.Config{GroupID: f.Group}
	b := instrument(t, &config, kafkaotel.Options{ShareLagTimeout: kafkatest.Timeout})
	c := f.NewShareMember(config)
	_, err := b.ObserveShare(c)
	require.NoError(t, err)
	for _, ackType := range []kconsumer.AcknowledgeType{kconsumer.AcknowledgeRelease, kconsumer.AcknowledgeAccept} {
		require.NoError(t, b.Process(t.Context(), kafkatest.PollRecords(t, c, 1)[0], func(_ context.Context, r kconsumer.Record) error {
			return c.Acknowledge(r, ackType)
		}))
	}
	require.NoError(t, c.CommitSync(kafkatest.Context(t)))

	var m metrics
	kafkatest.WaitUntil(t, "the lag and the spans include the acknowledgements", func() bool {
		m = b.collect()
		return len(b.spans("acknowledge")) == 2 && len(m["kconsumer.share.group_lag"]) == 1 && m.sum("kconsumer.share.group_lag") == 0
	})
	require.Len(t, b.spans("process"), 2)
	for i, span := range b.spans("process") {
		assert.Equal(t, traceID(0), span.SpanContext().TraceID().String())
		assert.Equal(t, strconv.Itoa(i+1), toStringMap(span.Attributes())["kconsumer.delivery_count"])
	}
	acknowledge := b.spans("acknowledge")[1]
	assert.Equal(t, "acknowledge "+f.Topic, acknowledge.Name())
	assert.Subset(t, toStringMap(acknowledge.Attributes()), attributes{"messaging.operation.type": "settle", "messaging.batch.message_count": "1"})
	assert.Equal(t, []float64{2, 2, 1, 1, 1}, []float64{
		m.sum("messaging.client.consumed.messages"), m.sum("kconsumer.share.acquired"),
		m.sum("kconsumer.share.redelivered"), m.sum("kconsumer.share.released"), m.sum("kconsumer.share.accepted"),
	})
	assert.NotContains(t, m, "kconsumer.lag")
	requireDocumented(t, m)
}

func TestInstrument_ReportsFailedAcknowledgementsButNoRenewal(t *testing.T) {
	var config kconsumer.Config
	b := instrument(t, &config, kafkaotel.Options{})
	renewal := kconsumer.AcknowledgeResult{Topic: "orders", Type: kconsumer.AcknowledgeRenew}
	config.Trace.AcknowledgeDone(kconsumer.AcknowledgeInfo{Results: []kconsumer.AcknowledgeResult{renewal}})
	require.Empty(t, b.spans("acknowledge"))

	failure := kconsumer.AcknowledgeResult{Topic: "orders", FirstOffset: 3, LastOffset: 5, Type: kconsumer.AcknowledgeAccept, Err: kconsumer.ErrLockLost}
	config.Trace.AcknowledgeDone(kconsumer.AcknowledgeInfo{Results: []kconsumer.AcknowledgeResult{renewal, failure}})
	span := b.spans("acknowledge")[0]
	assert.Equal(t, codes.Error, span.Status().Code)
	assert.Subset(t, toStringMap(span.Attributes()), attributes{"error.type": "lock_lost", "messaging.batch.message_count": "3"})
}

func TestObserveListener_ShareGroup(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateShareGroup()
		f.ProduceSequence(f.Topic, 3, 0)
		config := listener.Config{
			Consumer: f.WithDefaults(kconsumer.Config{GroupID: f.Group}), Topics: []string{f.Topic}, ShareGroup: true, DeliveryLimit: 5,
			DeadLetters: listener.SinkFunc(new(kafkatest.Recorder[listener.Failure]).Handle),
		}
		b := instrument(t, &config.Consumer, kafkaotel.Options{ShareLagTimeout: time.Second})
		l, err := listener.New(config, b.Middleware(listener.HandlerFunc(new(kafkatest.Recorder[kconsumer.Record]).Handle)))
		require.NoError(t, err)
		_, err = b.ObserveListener(l)
		require.NoError(t, err)
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		running.Go(func() { assert.NoError(t, l.Run(ctx)) })
		time.Sleep(time.Minute)

		m := b.collect()
		assert.Equal(t, []float64{3, 3}, []float64{m.sum("kconsumer.listener.finished"), m.sum("kconsumer.share.accepted")})
		assert.Len(t, m["kconsumer.share.group_lag"], 1)
		assert.Len(t, b.spans("process"), 3)
	})
}
