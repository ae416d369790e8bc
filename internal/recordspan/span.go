// Package recordspan defines the unit in which the fetcher passes decoded records to kafka.Records.
package recordspan

import (
	"sync/atomic"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

// Span is the part of a chunk that one poll returns. It holds a reference to the chunk until Released is set.
type Span struct {
	Topic     string
	Partition int32
	Ownership uint64 // a kafka.Ownership

	Chunk   *batch.Chunk
	Entries []batch.Entry

	Start, End int   // its index range in the poll's records
	Next       int64 // the partition's position after it
	NextEpoch  int32 // the leader epoch of that position

	Released atomic.Bool

	// These are set only in a share group.
	DeliveryCount int16
	FirstOffset   int64
}

// Range is offsets that a share group delivered, from First to Last inclusive.
type Range struct {
	Topic       string
	Partition   int32
	Ownership   uint64 // identifies the delivery; 0 means the latest
	First, Last int64
}
