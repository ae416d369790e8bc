package fetcher

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const pacerTestMaxBytes = 16 << 20

// runPaced sends paced fetches for duration, and returns the bytes per second.
func runPaced(p *quotaPacer, duration time.Duration, hasRedelivery bool) float64 {
	byteCount := 0
	for end := p.nextFetchAt.Add(duration); p.nextFetchAt.Before(end) && p.bytesPerSecond > 0; {
		size := p.limitBytes(pacerTestMaxBytes)
		byteCount += size
		p.observeResponse(size, hasRedelivery, p.nextFetchAt)
	}
	return float64(byteCount) / duration.Seconds()
}

func newThrottledPacer(t *testing.T) *quotaPacer {
	p, now := new(quotaPacer), time.Unix(1000, 0)
	p.observeResponse(900_000, false, now)
	require.Equal(t, pacerTestMaxBytes, p.limitBytes(pacerTestMaxBytes))
	require.Zero(t, p.nextFetchAt)
	p.observeThrottle(time.Second, now)
	require.Equal(t, now.Add(quotaWindow), p.nextFetchAt)
	return p
}

func TestQuotaPacer_DoesNotGrowDuringRedeliveries(t *testing.T) {
	require.InEpsilon(t, 70_000, runPaced(newThrottledPacer(t), time.Minute, true), 0.02)
}

func TestQuotaPacer_HoldsTheRateAfterASecondThrottle(t *testing.T) {
	p := newThrottledPacer(t)
	require.Greater(t, runPaced(p, time.Minute, false), 100_000.0)
	throttledRate := p.bytesPerSecond
	p.observeThrottle(time.Second, p.nextFetchAt)
	rate := runPaced(p, pacedHoldTime, false)
	require.Less(t, rate, 0.8*throttledRate)
	require.Greater(t, rate, 0.5*throttledRate)
}

func TestQuotaPacer_EndsWithNoFurtherThrottle(t *testing.T) {
	p := newThrottledPacer(t)
	runPaced(p, 10*time.Minute, false)
	require.Zero(t, p.bytesPerSecond)
}

func TestQuotaPacer_RecoversFromALowEstimate(t *testing.T) {
	p, now := new(quotaPacer), time.Unix(1000, 0)
	p.observeThrottle(time.Millisecond, now)
	now = p.nextFetchAt
	p.observeResponse(1<<20, true, now)
	require.Equal(t, now.Add(quotaWindow), p.nextFetchAt, "a large batch waits for one window")
	runPaced(p, 20*time.Minute, true)
	require.Zero(t, p.bytesPerSecond, "the application's releases do not prevent growth")
}
