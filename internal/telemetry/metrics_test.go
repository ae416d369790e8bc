package telemetry

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

func collectValues(r *Reporter) (map[string]float64, baseline) {
	content, next := r.collectPayload()
	values := map[string]float64{}
	for _, metric := range content.metrics {
		values[strings.TrimPrefix(metric.Name, consumerPrefix)] = metric.Value
	}
	return values, next
}

func TestCollectPayload_CountersFollowTheTemporality(t *testing.T) {
	for isDelta, expectedTotal := range map[bool]float64{true: 60, false: 100} {
		synctest.Test(t, func(t *testing.T) {
			sample := Sample{Records: 40}
			r := NewReporter(Config{Sample: func() Sample { return sample }}, transport.NewClient(transport.Config{}))
			r.setSubscription(&kmsg.GetTelemetrySubscriptionsResponse{
				DeltaTemporality: isDelta, RequestedMetrics: []string{consumerPrefix + "fetch.manager.records."},
			})
			time.Sleep(time.Second)
			_, r.pushed = collectValues(r)
			sample.Records = 70
			time.Sleep(time.Second)
			collectValues(r) // a push that failed
			sample.Records = 100
			time.Sleep(time.Second)

			values, _ := collectValues(r)
			require.Equal(t, map[string]float64{"fetch.manager.records.consumed.total": expectedTotal, "fetch.manager.records.consumed.rate": 30}, values)
		})
	}
}

func TestCollectPayload_GaugesCoverOneWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := transport.NewClient(transport.Config{})
		client.SetCluster("cluster", map[string]int32{"broker:9092": 7})
		r := NewReporter(Config{Sample: func() Sample { return Sample{IsPolling: true} }}, client)
		r.RecordRebalance(4 * time.Second)
		time.Sleep(time.Hour)
		r.setSubscription(&kmsg.GetTelemetrySubscriptionsResponse{RequestedMetrics: []string{"*"}})
		time.Sleep(time.Second)
		r.RecordPollEnd()
		time.Sleep(time.Second)
		r.RecordPollStart()
		time.Sleep(2 * time.Second)
		r.recordRequest("broker:9092", kmsg.Fetch, 10*time.Millisecond)
		r.recordRequest("broker:9092", kmsg.Fetch, 30*time.Millisecond)
		r.recordRequest("broker:9092", kmsg.OffsetCommit, 5*time.Millisecond)
		r.recordRequest("seed:9092", kmsg.Metadata, time.Second)

		values, _ := collectValues(r)
		require.Subset(t, values, map[string]float64{
			"poll.idle.ratio.avg": 0.75, "fetch.manager.fetch.latency.avg": 20, "fetch.manager.fetch.latency.max": 30,
			"coordinator.commit.latency.avg": 5, "node.request.latency.avg": 15, "node.request.latency.max": 30,
			"coordinator.rebalance.latency.max": 4000,
		})
		time.Sleep(time.Second)
		values, _ = collectValues(r)
		require.Equal(t, 1.0, values["poll.idle.ratio.avg"])
		require.NotContains(t, values, "fetch.manager.fetch.latency.avg")
	})
}
