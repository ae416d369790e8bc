package fetcher

import "time"

const (
	// initialFetchBytes is small, because no other connection can help with a Fetch in flight, and its records arrive together.
	initialFetchBytes = 512 << 10
	minFetchBytes     = 256 << 10
	maxSizeEstimate   = 1 << 30

	// A Fetch should last fetchLatencyMultiple times its latency, so that the connection is seldom idle, and at least
	// minFetchDuration.
	fetchLatencyMultiple = 8
	minFetchDuration     = 100 * time.Millisecond
)

// fetchSizer adapts the size of one broker's Fetch requests to the bandwidth and latency of a connection.
type fetchSizer struct {
	size    int           // in bytes
	latency time.Duration // from a request to the start of its response, smoothed; 0 until it is known
}

func newFetchSizer() fetchSizer { return fetchSizer{size: initialFetchBytes} }

// recordLatency is for a Fetch that the broker had no reason to hold.
func (z *fetchSizer) recordLatency(latency time.Duration) {
	if z.latency == 0 || latency < z.latency {
		z.latency = latency
	} else {
		z.latency += (latency - z.latency) / 8
	}
}

// recordTransfer adapts the size to a response of responseBytes, whose records took that long to arrive. isSingleBatch says that
// one batch was requested because the size is too small for several.
func (z *fetchSizer) recordTransfer(responseBytes int, transferTime time.Duration, isSingleBatch bool) {
	duration, target := z.latency+transferTime, max(fetchLatencyMultiple*z.latency, minFetchDuration)
	usedBytes := responseBytes
	if isSingleBatch {
		usedBytes = max(usedBytes, z.size)
	}
	switch {
	case duration < target/4:
		z.size = max(z.size, 4*min(usedBytes, maxSizeEstimate/4))
	case duration < target:
		z.size = max(z.size, 2*min(usedBytes, maxSizeEstimate/2))
	case duration > 4*target:
		z.size = max(min(z.size, responseBytes/2), minFetchBytes)
	}
}
