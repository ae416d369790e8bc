package offsets

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestOffsetFetch_IdentifiesAnAssignedTopicByID(t *testing.T) {
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), 1)
	t.Parallel()
	f.ProduceSequence(f.Topic, 5, 0)
	commitOffset(t, f.Cluster, f.Group, kconsumer.Offset{Topic: f.Topic, Offset: 3})
	var versions kafkatest.Recorder[int16]
	c := f.NewAssignedConsumer(kconsumer.Config{GroupID: f.Group, Trace: kconsumer.Trace{RequestDone: func(r kconsumer.RequestInfo) {
		if r.API == "OffsetFetch" {
			versions.Add(r.Version)
		}
	}}}, f.Partition(0))

	require.Equal(t, map[int32][]int64{0: {3, 4}}, kafkatest.PollOffsets(t, c, 2))
	require.Contains(t, versions.Drain(), int16(10))

	committed, err := c.Committed(kafkatest.Context(t), f.Partition(0), kconsumer.TopicPartition{Topic: kafkatest.UniqueName("missing")})
	require.NoError(t, err)
	require.Len(t, committed, 1)
	require.Contains(t, versions.Drain(), int16(9), "a topic with no known ID is requested by name")
}
