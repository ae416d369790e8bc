package connections

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestQuota_ThrottledConsumerOpensNoExtraConnection(t *testing.T) {
	const recordCount, holdDuration = 20, 10 * time.Second
	fetcher.ForceRangeFetches.Store(true) // so that only the throttling keeps it from opening every extra connection
	t.Cleanup(func() { fetcher.ForceRangeFetches.Store(false) })
	f, clientID := kafkatest.NewFixture(kafkatest.ConnectReal(t), 1, "compression.type=uncompressed"), kafkatest.UniqueName("throttled")
	for range recordCount {
		f.Produce(&kgo.Record{Topic: f.Topic, Value: make([]byte, 105_000)}) // just above the quota's ten-second window
	}
	f.SetConsumerByteRate(clientID, 10_000)

	var c *kconsumer.Consumer
	var start time.Time
	for isThrottled := false; !isThrottled; { // the broker applies a quota asynchronously
		var firstFetch atomic.Pointer[kconsumer.RequestInfo]
		start = time.Now()
		c = f.NewAssignedConsumer(kconsumer.Config{ClientID: clientID, Trace: kconsumer.Trace{RequestDone: func(info kconsumer.RequestInfo) {
			if info.API == "Fetch" {
				firstFetch.CompareAndSwap(nil, &info)
			}
		}}}, f.Partition(0))
		kafkatest.WaitUntil(t, "the first Fetch has ended", func() bool {
			_, _ = kafkatest.PollFor(t, c, 10*time.Millisecond) // fetching starts with the first poll
			return firstFetch.Load() != nil
		})
		isThrottled = firstFetch.Load().BytesReceived < 1000
		if !isThrottled {
			require.NoError(t, c.Close())
		}
	}
	require.Positive(t, c.Stats().Network.Throttled)
	f.SetConsumerByteRate(clientID, 1e9)

	for kafkatest.Position(t, c, f.Partition(0)) < recordCount {
		kafkatest.PollRecords(t, c, 1)
		if c.Stats().Fetch.ExtraConnections > 0 {
			require.Greater(t, time.Since(start), holdDuration)
		}
	}
}
