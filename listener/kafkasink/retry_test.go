package kafkasink_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

func newSink(f *kafkatest.Fixture, options ...kgo.Opt) *kafkasink.Sink {
	sink, err := kafkasink.New(f.NewProducer(options...), f.Topic)
	require.NoError(f.T, err)
	return sink
}

func newRetry(valueBytes int) retrytopic.Retry {
	return retrytopic.Retry{Record: newFailure(valueBytes).Record, Group: "billing", Attempts: 2, Due: time.UnixMilli(5), LastError: "declined"}
}

func TestPutRetry_StoresDecodableRecord(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		tombstone, aboveProducerLimit := newRetry(0), newRetry(2048)
		tombstone.Record.Key, tombstone.Record.Value = []byte("ada"), nil
		tombstone.Record.Headers = kconsumer.NewHeaders(kconsumer.Header{Key: "null"})
		sink := newSink(f, kgo.ProducerBatchMaxBytes(1024))
		reader := f.NewAssignedConsumer(kconsumer.Config{}, f.Partition(0))
		for _, expected := range []retrytopic.Retry{tombstone, aboveProducerLimit} {
			require.NoError(t, sink.PutRetry(t.Context(), f.Topic, expected))
			stored := kafkatest.PollRecords(t, reader, 1)[0]
			assert.WithinDuration(t, time.Now(), stored.Time(), time.Minute)
			actual, err := retrytopic.Decode(stored, "billing")
			require.NoError(t, err)
			assert.Equal(t, expected, actual)
		}
	})
}

func TestPutRetry_ErrorNamesUnauthorizedTopic(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			assert.EqualValues(t, -1, x.Request.(*kmsg.ProduceRequest).Acks)
			response := x.Forward().(*kmsg.ProduceResponse)
			response.Topics[0].Partitions[0].ErrorCode = kerr.TopicAuthorizationFailed.Code
			x.Reply(response)
		}, kmsg.Produce)
		err := newSink(f, kgo.Dialer(f.Proxy.Dial)).PutRetry(t.Context(), f.Topic, newRetry(1))
		require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
		assert.ErrorContains(t, err, `retry topic "orders"`)
	})
}

func TestPutRetry_ErrorNamesMissingOrTooSmallTopicOnRealKafka(t *testing.T) {
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), 1, "max.message.bytes=1024")
	sink := newSink(f, kgo.UnknownTopicRetries(0))
	err := sink.PutRetry(t.Context(), f.Topic, newRetry(4096))
	require.ErrorIs(t, err, kerr.MessageTooLarge)
	assert.Regexp(t, `retry topic "`+f.Topic+`": .*max.message.bytes`, err.Error())

	missing := kafkatest.UniqueName("missing")
	err = sink.PutRetry(t.Context(), missing, newRetry(1))
	require.ErrorIs(t, err, kerr.UnknownTopicOrPartition)
	assert.ErrorContains(t, err, `retry topic "`+missing+`"`)
}
