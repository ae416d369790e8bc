package telemetry

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// latencySummary has the average and maximum of some durations.
type latencySummary struct {
	count    int
	sum, max time.Duration
}

func (s latencySummary) add(latency time.Duration) latencySummary {
	return latencySummary{count: s.count + 1, sum: s.sum + latency, max: max(s.max, latency)}
}

// window is the measurements between two pushes.
type window struct {
	requests                     map[string]latencySummary // by broker address
	fetches, commits, rebalances latencySummary
	pollTime, applicationTime    time.Duration // inside and outside Poll
}

// recorder measures what a consumer's Stats lacks. While it is inactive, a poll costs two atomic loads. It is safe for concurrent use.
type recorder struct {
	isActive atomic.Bool

	mu             sync.Mutex
	window         window
	accountedUntil time.Time // the end of the time that is in window.pollTime or window.applicationTime
}

func (r *recorder) setActive(isActive bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isActive.Swap(isActive) != isActive {
		r.window = window{rebalances: r.window.rebalances}
		r.accountedUntil = time.Now()
	}
}

// RecordPollStart records that the application has called Poll.
func (r *recorder) RecordPollStart() {
	if r.isActive.Load() {
		r.accountTime(false)
	}
}

// RecordPollEnd records that Poll returns.
func (r *recorder) RecordPollEnd() {
	if r.isActive.Load() {
		r.accountTime(true)
	}
}

// accountTime adds the time since its last call to the window.
func (r *recorder) accountTime(wasPolling bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if wasPolling {
		r.window.pollTime += now.Sub(r.accountedUntil)
	} else {
		r.window.applicationTime += now.Sub(r.accountedUntil)
	}
	r.accountedUntil = now
}

// RecordRebalance records a completed rebalance. It does so even while inactive, because the first one precedes the subscription.
func (r *recorder) RecordRebalance(duration time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.window.rebalances = r.window.rebalances.add(duration)
}

func (r *recorder) recordRequest(address string, key kmsg.Key, latency time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.window.requests == nil {
		r.window.requests = map[string]latencySummary{}
	}
	r.window.requests[address] = r.window.requests[address].add(latency)
	switch key {
	case kmsg.Fetch, kmsg.ShareFetch:
		r.window.fetches = r.window.fetches.add(latency)
	case kmsg.OffsetCommit:
		r.window.commits = r.window.commits.add(latency)
	}
}

// takeWindow returns the current window, and starts the next.
func (r *recorder) takeWindow(isPolling bool) window {
	r.accountTime(isPolling)
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.window
	r.window = window{}
	return taken
}
