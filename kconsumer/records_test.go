package kconsumer_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestProducerOf_MatchesTheWriter(t *testing.T)            { runOnCluster(t, 2, testProducerOf) }
func TestProducerOf_MatchesTheWriterOnRealKafka(t *testing.T) { runOnCluster(t, 2, testProducerOf) }

func testProducerOf(t *testing.T, f *kafkatest.Fixture) {
	idempotent, transactional := f.NewProducer(), f.NewProducer(kgo.TransactionalID(kafkatest.UniqueName("transaction")))
	require.NoError(t, transactional.BeginTransaction())
	expected := map[string]kconsumer.Producer{"0": {ID: -1, Epoch: -1}}
	for range 2 { // the writers alternate, so that one chunk has several
		for name, writer := range map[string]*kgo.Client{"idempotent": idempotent, "transactional": transactional} {
			records := []*kgo.Record{{Topic: f.Topic, Value: []byte(name)}, {Topic: f.Topic, Partition: 1, Value: []byte(name)}}
			require.NoError(t, writer.ProduceSync(t.Context(), records...).FirstErr())
			id, epoch, err := writer.ProducerID(t.Context())
			require.NoError(t, err)
			expected[name] = kconsumer.Producer{ID: id, Epoch: epoch, Transactional: writer == transactional}
		}
		f.ProduceSequence(f.Topic, 1, 0, 1)
	}
	require.NoError(t, transactional.EndTransaction(t.Context(), kgo.TryCommit))

	c := f.NewAssignedConsumer(config{}, f.Partitions()...)
	require.NoError(t, c.Seek(f.Partition(1), 1))
	for count := 0; count < 11; {
		records, err := c.Poll(kafkatest.Context(t))
		require.NoError(t, err)
		for r := range records.All() {
			require.Equal(t, expected[string(r.Value)], records.ProducerOf(r), "%v at offset %d", r.TopicPartition(), r.Offset)
		}
		count += records.Len()
		require.Equal(t, expected["0"], records.ProducerOf(kconsumer.Record{Topic: f.Topic, Offset: 100}))
	}
}

func TestRecordsSize_CoversEachRecordAndLittleMore(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.Produce(
			&kgo.Record{Topic: topic, Key: make([]byte, 1000)},
			&kgo.Record{Topic: topic, Value: make([]byte, 2000)},
			&kgo.Record{Topic: topic, Headers: []kgo.RecordHeader{{Value: make([]byte, 4000)}}},
		)
		records, err := f.NewAssignedConsumer(config{}, tp(0)).Poll(t.Context())
		require.NoError(t, err)
		exactSize := kconsumer.NewRecords(slices.Collect(records.All())...).Size()
		require.InDelta(t, 7000, exactSize, 10)
		require.GreaterOrEqual(t, records.Size(), exactSize)
		require.Less(t, records.Size(), exactSize+200)
	})
}
