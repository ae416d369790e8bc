//go:build race

package rebalance

// defaultSeedCount is lower under the race detector, where a seed takes seven times the CPU time.
const defaultSeedCount = 1
