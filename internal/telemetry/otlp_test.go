package telemetry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

func TestPayload_KeepsTheFirstMetricsThatFit(t *testing.T) {
	content := payload{resource: map[string]string{"group_id": "billing"}, end: time.Unix(1, 0)}
	for _, name := range []string{"first", "second", "third"} {
		content.metrics = append(content.metrics, kafka.Metric{Name: name, IsCounter: true})
	}
	previousCount := 0
	for maxBytes := -1; previousCount < len(content.metrics); maxBytes++ {
		encoded, metricCount := content.encode(maxBytes)
		require.LessOrEqual(t, len(encoded), max(maxBytes, 0))
		require.Contains(t, []int{previousCount, previousCount + 1}, metricCount)
		prefix := content
		prefix.metrics = content.metrics[:metricCount]
		expected, _ := prefix.encode(1 << 20)
		require.Equal(t, expected, encoded)
		previousCount = metricCount
	}
}
