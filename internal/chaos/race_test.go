//go:build race

package chaos

// The default seed counts are lower under the race detector, which is slow.
const (
	pollLoopEarliestSeeds = 9
	listenerEarliestSeeds = 9
	pollLoopLatestSeeds   = 6
	listenerLatestSeeds   = 5
	listenerRetrySeeds    = 3
)
