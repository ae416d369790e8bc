package serde_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/serde"
)

func TestAll_ShareConsumerRejectsOnlyBadRecords(t *testing.T) {
	kafkatest.RunOnFake(t, 1, testShareRejection)
}

func TestAll_ShareConsumerRejectsOnlyBadRecordsOnRealKafka(t *testing.T) {
	testShareRejection(t, kafkatest.NewFixture(kafkatest.ConnectReal(t), 1))
}

func testShareRejection(t *testing.T, f *kafkatest.Fixture) {
	f.CreateShareGroup()
	var batch []*kgo.Record
	for _, value := range []string{"0", "bad", "2", "bad", "4"} {
		batch = append(batch, &kgo.Record{Topic: f.Topic, Value: []byte(value)})
	}
	f.Produce(batch...)
	var rejected kafkatest.Recorder[int64]
	c := f.NewShareMember(kconsumer.Config{Trace: kconsumer.Trace{AcknowledgeDone: func(info kconsumer.AcknowledgeInfo) {
		for _, result := range info.Results {
			if result.Type == kconsumer.AcknowledgeReject && result.Err == nil {
				rejected.Add(kafkatest.OffsetRange(result.FirstOffset, result.LastOffset+1)...)
			}
		}
	}}})

	decoder := serde.New(serde.String(), serde.JSON[int]())
	var values []int
	for len(values) < 3 {
		records, err := c.Poll(kafkatest.Context(t))
		require.NoError(t, err)
		for r, err := range decoder.All(t.Context(), records) {
			switch bad, isBad := errors.AsType[*serde.Error](err); {
			case !isBad:
				require.NoError(t, err)
				values = append(values, r.Value)
			case r.Offset == 1:
				require.NoError(t, c.Acknowledge(r.Record, kconsumer.AcknowledgeReject))
			default:
				require.NoError(t, c.AcknowledgeOffset(bad.Record.TopicPartition(), bad.Record.Offset, kconsumer.AcknowledgeReject))
			}
		}
		records.Release()
	}
	require.NoError(t, errors.Join(c.CommitSync(kafkatest.Context(t)), c.Close()))

	require.Equal(t, []int{0, 2, 4}, values)
	require.ElementsMatch(t, []int64{1, 3}, rejected.All())
	require.EqualValues(t, 3, c.Stats().Share.Accepted)
}
