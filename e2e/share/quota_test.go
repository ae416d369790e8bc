package share_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	quotaBytesPerSecond = 200_000
	quotaRecordCount    = 8000
	quotaRecordBytes    = 1000
)

// drainUnderQuota reads a backlog that takes 40 s at the quota, and checks that no record loses a second attempt.
func (f *fixture) drainUnderQuota(config kconsumer.Config) {
	for range quotaRecordCount / 20 {
		records := make([]*kgo.Record, 20)
		for i := range records {
			records[i] = &kgo.Record{Topic: f.Topic, Value: make([]byte, quotaRecordBytes)}
		}
		f.Produce(records...)
	}
	ctx, cancel := context.WithTimeout(f.T.Context(), 5*time.Minute)
	defer cancel()
	consumer, start := f.NewShareMember(config), time.Now()
	var received []kconsumer.Record
	for len(received) < quotaRecordCount {
		records, err := consumer.Poll(ctx)
		require.NoError(f.T, err, "after %d records", len(received))
		received = slices.AppendSeq(received, records.All())
	}
	require.NoError(f.T, consumer.CommitSync(ctx))
	for offset, deliveryCount := range listDeliveries(f.T, received) {
		require.LessOrEqual(f.T, deliveryCount, int16(2), "offset %d", offset)
	}
	stats := consumer.Stats().Share
	require.Positive(f.T, stats.ThrottledFetches)
	f.T.Logf("drained in %v, with %d throttled fetches and %d redeliveries", time.Since(start), stats.ThrottledFetches, stats.Redelivered)
}

func TestQuota_CostsOneAttempt(t *testing.T) {
	t.Run("kfake", func(t *testing.T) {
		setup{}.runOnFake(t, func(_ *testing.T, f *fixture) {
			f.simulateQuota()
			f.drainUnderQuota(kconsumer.Config{})
		})
	})
	if *isLong {
		t.Run("real", func(t *testing.T) {
			setup{groupConfigs: []string{"share.delivery.count.limit=2"}}.runOnReal(t, func(_ *testing.T, f *fixture) {
				clientID := kafkatest.UniqueName("client")
				f.SetConsumerByteRate(clientID, quotaBytesPerSecond)
				f.drainUnderQuota(kconsumer.Config{ClientID: clientID})
			})
		})
	}
}

// simulateQuota applies a broker's rule in the proxy: a response that would exceed the rate over the last ten seconds is
// replaced with an empty one, and its records stay acquired.
func (f *fixture) simulateQuota() {
	const window = 10 * time.Second
	type sample struct {
		at        time.Time
		byteCount int
	}
	var samples []sample
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		request := x.Request.(*kmsg.ShareFetchRequest)
		request.MaxRecords = min(request.MaxRecords, max(request.MaxBytes/quotaRecordBytes, 1)) // kfake ignores max_bytes
		x.ReplaceRequest(request)
		response := x.Forward()
		if response == nil {
			return
		}
		current := sample{time.Now(), len(response.AppendTo(nil))}
		samples = slices.DeleteFunc(samples, func(s sample) bool { return time.Since(s.at) > window })
		total := current.byteCount
		for _, s := range samples {
			total += s.byteCount
		}
		if excess := total - quotaBytesPerSecond*int(window.Seconds()); excess > 0 {
			x.Reply(&kmsg.ShareFetchResponse{ThrottleMillis: int32(excess/(quotaBytesPerSecond/1000) + 1)})
		} else {
			samples = append(samples, current)
		}
	}, kmsg.ShareFetch)
}
