package fetcher

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// runController runs a controller for ten seconds on a link that carries 5 MB/s on each of up to usefulCount connections. It
// returns each count that the controller chooses.
func runController(c *concurrencyController, usefulCount int, beforeUpdate func()) (counts []int) {
	const maxCount = 25
	start := time.Unix(1e9, 0)
	sample := concurrencySample{now: start, connectionCount: 1, latency: 20 * time.Millisecond}
	for sample.now.Sub(start) < 10*time.Second {
		sample.maxIncrease = maxCount - sample.connectionCount
		beforeUpdate()
		count, deadline := c.update(sample)
		if count != sample.connectionCount {
			counts = append(counts, count)
		}
		sample.usefulBytes += int64(5e6 * float64(min(count, usefulCount)) * deadline.Sub(sample.now).Seconds())
		sample.now, sample.connectionCount = deadline, count
	}
	return counts
}

func TestConcurrencyController_KeepsOnlyConnectionsThatRaiseTheThroughput(t *testing.T) {
	for usefulCount, expectedStart := range map[int][]int{
		100: {5, 25},
		8:   {5, 25, 12, 24, 12},
		1:   {5, 1, 2, 1},
	} {
		counts := runController(&concurrencyController{isPollWaiting: true}, usefulCount, func() {})
		require.Equal(t, expectedStart, counts[:len(expectedStart)], usefulCount)
		require.Less(t, len(counts), 16, "failed probes back off")
	}
}

func TestConcurrencyController_DoesNotProbeUnlessTheNetworkIsTheLimit(t *testing.T) {
	require.Empty(t, runController(new(concurrencyController), 100, func() {}), "Poll does not wait")
	c := &concurrencyController{isPollWaiting: true}
	require.Empty(t, runController(c, 100, c.recordMemoryLimit))
}
