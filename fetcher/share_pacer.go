package fetcher

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/meter"
)

const (
	// quotaWindow is the time over which a broker measures a quota, with the defaults of quota.window.num and
	// quota.window.size.seconds.
	quotaWindow = 11 * time.Second

	pacedQuotaFraction = 0.7
	minPacedRate       = 4 << 10 // bytes per second
	maxPacedRate       = 1 << 30 // pacing ends here

	// A paced ShareFetch requests this much time's worth of bytes.
	pacedFetchTime = 500 * time.Millisecond

	pacedRateGrowth = 1.25
	// pacedHoldTime is how long the rate stays constant once a paced ShareFetch has been throttled. It also limits
	// how long redeliveries postpone growth, as the application may cause them.
	pacedHoldTime = 5 * time.Minute
)

// quotaPacer keeps one broker's ShareFetch requests below a quota. A throttled ShareFetch acquires records and returns none, so
// they lose a delivery attempt. Waiting for throttle_time_ms does not prevent the next throttle.
//
// After a throttle it waits for one quota window, and then fetches at a fraction of the rate that was delivered before. That is
// only a lower bound of the quota, so the rate grows after each window with no redelivery. The records that lost an attempt
// have been delivered by then, and another throttle cannot take a second. The zero value does not pace.
type quotaPacer struct {
	startedAt     time.Time
	receivedBytes int64
	received      meter.Meter

	bytesPerSecond float64 // 0 while it does not pace
	nextFetchAt    time.Time
	nextGrowthAt   time.Time
	throttledAt    time.Time
}

func (p *quotaPacer) updateMeter(now time.Time) {
	if p.startedAt.IsZero() {
		p.startedAt = now.Add(-quotaWindow) // a broker also divides an early burst by the whole window
	}
	p.received.Observe(now.Sub(p.startedAt), p.receivedBytes)
}

// observeResponse takes the size of a ShareFetch response that was not throttled.
func (p *quotaPacer) observeResponse(byteCount int, hasRedelivery bool, now time.Time) {
	p.receivedBytes += int64(byteCount)
	p.updateMeter(now)
	if p.bytesPerSecond == 0 {
		return
	}
	// A batch may exceed max_bytes. After one window, it no longer counts against the quota.
	p.nextFetchAt = now.Add(min(time.Duration(float64(byteCount)/p.bytesPerSecond*float64(time.Second)), quotaWindow))
	if hasRedelivery && now.Sub(p.throttledAt) < pacedHoldTime {
		p.nextGrowthAt = maxTime(p.nextGrowthAt, now.Add(quotaWindow))
	} else if !now.Before(p.nextGrowthAt) {
		p.bytesPerSecond *= pacedRateGrowth
		p.nextGrowthAt = now.Add(quotaWindow)
	}
	if p.bytesPerSecond > maxPacedRate {
		p.bytesPerSecond = 0
	}
}

// observeThrottle takes the throttle time of a ShareFetch response.
func (p *quotaPacer) observeThrottle(throttle time.Duration, now time.Time) {
	p.updateMeter(now)
	p.throttledAt, p.nextFetchAt = now, now.Add(max(throttle, quotaWindow))
	p.nextGrowthAt = p.nextFetchAt.Add(quotaWindow)
	if p.bytesPerSecond > 0 { // the throttled response was small, so the estimate is close
		p.nextGrowthAt = p.nextFetchAt.Add(pacedHoldTime)
	}
	p.bytesPerSecond = max(p.received.PerSecond()*pacedQuotaFraction, minPacedRate)
}

// limitBytes returns the max_bytes to request in place of maxBytes.
func (p *quotaPacer) limitBytes(maxBytes int) int {
	if p.bytesPerSecond == 0 {
		return maxBytes
	}
	return min(maxBytes, int(p.bytesPerSecond*pacedFetchTime.Seconds()))
}
