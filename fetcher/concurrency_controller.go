package fetcher

import (
	"math"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
)

const (
	// Throughput is measured over windowLatencyMultiple round trips, since a connection's bytes arrive once in each, and over
	// at least minWindowBytes. Near the limit the gains are small, so a window is nearLimitWindowMultiple times as long.
	nearLimitWindowMultiple = 3
	minWindowBytes          = 512 << 10
	windowLatencyMultiple   = 4
	minWindowDuration       = 25 * time.Millisecond
	longWindowDuration      = 250 * time.Millisecond
	maxWindowDuration       = 2 * time.Second

	// startupWindowCount is how many windows new connections may take to get their first response.
	startupWindowCount = 5

	// idleCheckInterval is the time between windows while the application is the bottleneck.
	idleCheckInterval = 250 * time.Millisecond

	// A probe multiplies the connection count by fastGrowthFactor while the throughput follows it, and otherwise by
	// slowGrowthFactor. A connection that carries fastConnectionRate bytes a second is seldom limited by its TCP window, so
	// growth then starts slowly.
	fastGrowthFactor   = 5
	slowGrowthFactor   = 2
	fastConnectionRate = 100e6

	// A probe has succeeded if the throughput rose by minGain, or by minEfficiency of the growth if that is more.
	minGain       = 0.15
	minEfficiency = 0.1
	// connectionHeadroom is how many more connections are kept than the measured gain accounts for, as a ratio.
	connectionHeadroom = 1.5
)

// probeBackoff is the wait after a probe that did not raise the throughput.
var probeBackoff = backoff.Policy{Min: 250 * time.Millisecond, Max: time.Minute}

// concurrencyController decides how many connections read the backlog, over all brokers, which may share one link.
//
// It measures the throughput over a window. If Poll waited for records and no connection waited for memory, it probes: it
// raises the count, and measures again. It then keeps only as many connections as the gain accounts for.
//
// The scheduler calls update after each change and at the time that it returns.
type concurrencyController struct {
	isPollWaiting bool
	window        throughputWindow
	probe         concurrencyProbe

	lastBytesPerSecond float64 // of the last window
	nextWindowAt       time.Time
	failures           int  // consecutive probes with no gain
	isNearLimit        bool // the last probe's gain was less than half of proportional
}

// throughputWindow is one measurement. The zero value has not started.
type throughputWindow struct {
	startedAt       time.Time
	startBytes      int64
	hasPollWaited   bool
	isMemoryLimited bool
}

// concurrencyProbe is the state before the count was raised. The zero value is no probe.
type concurrencyProbe struct {
	startedAt       time.Time
	connectionCount int
	bytesPerSecond  float64
}

// concurrencySample is the state of the brokers that have a large backlog.
type concurrencySample struct {
	now             time.Time
	usefulBytes     int64 // read and not discarded, so far
	connectionCount int   // 0 if there is no such broker
	maxIncrease     int
	latency         time.Duration
	isStarting      bool // a new connection has had no response yet
}

// setPollWaiting records whether Poll has found nothing to take.
func (c *concurrencyController) setPollWaiting(isWaiting bool) {
	c.isPollWaiting = isWaiting
	c.window.hasPollWaited = c.window.hasPollWaited || isWaiting
}

// recordMemoryLimit records that a connection could not fetch a backlog for lack of memory.
func (c *concurrencyController) recordMemoryLimit() { c.window.isMemoryLimited = true }

// computeWindowDuration has fewer round trips if they are long, as each then also delays the growth by much.
func computeWindowDuration(latency time.Duration) time.Duration {
	duration := min(windowLatencyMultiple*latency, max(2*latency, longWindowDuration))
	return min(max(duration, minWindowDuration), maxWindowDuration)
}

// update returns the connection count to change to, and when to call it again.
func (c *concurrencyController) update(sample concurrencySample) (connectionCount int, deadline time.Time) {
	now, duration := sample.now, computeWindowDuration(sample.latency)
	if c.isNearLimit {
		duration *= nearLimitWindowMultiple
	}
	startupDeadline := c.probe.startedAt.Add(startupWindowCount * duration)
	switch {
	case sample.connectionCount == 0:
		c.window, c.probe, c.isNearLimit = throughputWindow{}, concurrencyProbe{}, false
		return 0, time.Time{}
	case now.Before(c.nextWindowAt):
		return sample.connectionCount, c.nextWindowAt
	case c.window.startedAt.IsZero() && sample.isStarting && now.Before(startupDeadline):
		return sample.connectionCount, startupDeadline
	case c.window.startedAt.IsZero():
		c.window = throughputWindow{startedAt: now, startBytes: sample.usefulBytes}
		return sample.connectionCount, now.Add(duration)
	case now.Before(c.window.startedAt.Add(duration)):
		return sample.connectionCount, c.window.startedAt.Add(duration)
	case sample.usefulBytes-c.window.startBytes < minWindowBytes && now.Before(c.window.startedAt.Add(maxWindowDuration)):
		return sample.connectionCount, now.Add(duration / 2)
	}
	connectionCount = c.finishWindow(sample)
	return connectionCount, c.nextWindowAt
}

func (c *concurrencyController) finishWindow(sample concurrencySample) (connectionCount int) {
	window, probe, now := c.window, c.probe, sample.now
	c.window, c.probe, c.nextWindowAt = throughputWindow{}, concurrencyProbe{}, now
	bytesPerSecond := float64(sample.usefulBytes-window.startBytes) / now.Sub(window.startedAt).Seconds()
	c.lastBytesPerSecond = bytesPerSecond
	if probe.connectionCount > 0 {
		if keptCount, hasGain := c.evaluateProbe(probe, bytesPerSecond, sample); !hasGain || keptCount < sample.connectionCount {
			return keptCount
		}
	}
	if !window.hasPollWaited && !c.isPollWaiting || sample.maxIncrease == 0 {
		c.nextWindowAt = now.Add(idleCheckInterval)
		return sample.connectionCount
	}
	if window.isMemoryLimited || bytesPerSecond <= 0 {
		return sample.connectionCount
	}
	factor := fastGrowthFactor
	if c.isNearLimit || bytesPerSecond >= fastConnectionRate*float64(sample.connectionCount) {
		factor = slowGrowthFactor
	}
	c.probe = concurrencyProbe{startedAt: now, connectionCount: sample.connectionCount, bytesPerSecond: bytesPerSecond}
	return min(sample.connectionCount*factor, sample.connectionCount+sample.maxIncrease)
}

// evaluateProbe returns how many connections to keep, and whether the probe raised the throughput.
func (c *concurrencyController) evaluateProbe(probe concurrencyProbe, bytesPerSecond float64, sample concurrencySample) (keptCount int, hasGain bool) {
	gain, growth := bytesPerSecond/probe.bytesPerSecond, float64(sample.connectionCount)/float64(probe.connectionCount)
	c.isNearLimit = gain-1 < (growth-1)/2 || growth <= 1
	requiredGain := max(min(minGain, (growth-1)/2), minEfficiency*(growth-1)) // a small increase cannot give minGain
	if sample.connectionCount == 2 && probe.bytesPerSecond >= fastConnectionRate {
		requiredGain = 0 // it only lets the broker prepare one response while the other is read, which gains little
	}
	if growth <= 1 || gain-1 <= requiredGain {
		c.failures++
		c.nextWindowAt = sample.now.Add(probeBackoff.Delay(c.failures))
		return min(probe.connectionCount, sample.connectionCount), false
	}
	c.failures = 0
	return min(int(math.Ceil(float64(probe.connectionCount)*gain*connectionHeadroom)), sample.connectionCount), true
}
