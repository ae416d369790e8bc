//go:build !race

package rebalance

const defaultSeedCount = 2
