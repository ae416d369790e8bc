//go:build unix

package replicas_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Each backlog exceeds the memory limit, and the degraded broker recovers only after the other's backlog has been read.
func TestFetch_SlowOrSilentBrokerDelaysNoOther(t *testing.T) {
	const recordCount, healthyID, degradedID = 100, 1, 2
	cluster := kafkatest.ConnectReal(t)
	healthy := kconsumer.TopicPartition{Topic: createTopicOnBrokers(t, cluster, healthyID)}
	degraded := kconsumer.TopicPartition{Topic: createTopicOnBrokers(t, cluster, degradedID)}
	producer := cluster.NewProducer(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range recordCount {
		value := make([]byte, 100_000)
		results := producer.ProduceSync(t.Context(), &kgo.Record{Topic: healthy.Topic, Value: value}, &kgo.Record{Topic: degraded.Topic, Value: value})
		require.NoError(t, results.FirstErr())
	}

	for name, degrade := range map[string]func(*testing.T, *kafkatest.Proxy) (restore func()){
		"frozen": func(t *testing.T, _ *kafkatest.Proxy) func() {
			require.NoError(t, brokers.Broker(degradedID).Freeze())
			return func() { require.NoError(t, brokers.Broker(degradedID).Thaw()) }
		},
		"stalled in a response": func(_ *testing.T, proxy *kafkatest.Proxy) func() {
			return stallFetchResponses(proxy, brokers.Broker(degradedID).Addr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := cluster.NewProxy()
			c := cluster.NewConsumer(kconsumer.Config{
				Dialer: proxy.Dial, AutoOffsetReset: kconsumer.ResetEarliest, MaxBufferedBytes: 4 << 20, RequestTimeout: time.Hour,
			})
			defer func() { require.NoError(t, c.Close()) }()
			require.NoError(t, c.Assign(healthy, degraded))
			require.NoError(t, c.Pause(healthy))
			kafkatest.Position(t, c, healthy)
			nextOffsets := map[string]int64{}
			pollUntil := func(tp kconsumer.TopicPartition, offset int64) {
				for nextOffsets[tp.Topic] < offset {
					for _, r := range kafkatest.PollRecords(t, c, 1) {
						require.Equal(t, nextOffsets[r.Topic], r.Offset)
						nextOffsets[r.Topic]++
					}
				}
			}
			pollUntil(degraded, 1)

			func() {
				defer degrade(t, proxy)()
				require.NoError(t, c.Resume(healthy))
				pollUntil(healthy, recordCount)
				require.Less(t, nextOffsets[degraded.Topic], int64(recordCount))
			}()
			pollUntil(degraded, recordCount)
		})
	}
}

// stallFetchResponses withholds the second half of each Fetch response from address, until resume is called.
func stallFetchResponses(proxy *kafkatest.Proxy, address string) (resume func()) {
	resumed := make(chan struct{})
	proxy.Handle(func(x *kafkatest.Exchange) {
		if x.Address != address {
			return
		}
		if response := x.Forward(); response != nil {
			frame := x.Frame(response.AppendTo(nil))
			x.Write(frame[:len(frame)/2])
			<-resumed
			x.Write(frame[len(frame)/2:])
		}
	}, kmsg.Fetch)
	return func() { close(resumed) }
}
