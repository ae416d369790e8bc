package fetch

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestSeek_DoesNotWaitForLongPollAndKeepsSessionAndConnections(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.ConnectReal(t)
	topic, proxy := cluster.NewTopic(2), cluster.NewProxy()
	cluster.ProduceSequence(topic, 3, 0)
	var sessions, longPolls atomic.Int32
	proxy.Handle(func(x *kafkatest.Exchange) {
		if request := x.Request.(*kmsg.FetchRequest); request.SessionEpoch == 0 {
			sessions.Add(1)
		} else if request.MaxWaitMillis > 0 {
			longPolls.Add(1)
		}
	}, kmsg.Fetch)
	c := newTopicConsumer(t, cluster, topic, kconsumer.Config{Dialer: proxy.Dial, FetchMaxWait: 2 * kafkatest.Timeout})
	kafkatest.PollRecords(t, c, 3)

	connectsBefore := c.Stats().Network.Connects
	const seeks = 10
	for n := range int32(seeks) {
		kafkatest.WaitUntil(t, "a long poll is in flight", func() bool { return longPolls.Load() > n })
		require.NoError(t, c.Seek(kconsumer.TopicPartition{Topic: topic}, 1))
		assert.Equal(t, map[int32][]int64{0: {1, 2}}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 2)))
	}
	assert.EqualValues(t, 1, sessions.Load())
	assert.LessOrEqual(t, c.Stats().Network.Connects-connectsBefore, int64(3), "a standby, and those for Metadata and ListOffsets")
}
