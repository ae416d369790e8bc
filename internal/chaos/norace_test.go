//go:build !race

package chaos

// The default seed counts. 18 seeds cover each combination of a protocol and a commit mode, and 12 of a protocol and an order.
const (
	pollLoopEarliestSeeds = 72
	listenerEarliestSeeds = 26
	pollLoopLatestSeeds   = 36
	listenerLatestSeeds   = 15
	listenerRetrySeeds    = 6
)
