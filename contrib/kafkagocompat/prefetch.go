package kafkagocompat

import "sync/atomic"

// prefetchBytes is what a consumer fetches ahead by default: half of its MaxBufferedBytes.
const prefetchBytes = 32 << 20

// partitionReaderCount is the number of open readers in this process that have no group.
var partitionReaderCount atomic.Int64

// computeForeignPrefetchBytes returns the part of prefetchBytes that a reader with no group leaves to the others. A program
// for kafka-go has one for each partition, which together would otherwise buffer many times what one consumer does.
func computeForeignPrefetchBytes() int {
	return prefetchBytes - prefetchBytes/int(max(partitionReaderCount.Load(), 1))
}
