// Package load puts seeded, verifiable records on a cluster for the benchmark to read.
package load

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"
)

// OneRecord is a batch size that no record fits in, so each batch has one record.
const OneRecord = 0

// A Workload is the shape of a topic's contents.
type Workload struct {
	Name       string
	Records    int64
	ValueBytes int
	Partitions int32
	BatchBytes int // the most that a batch takes before compression, with its header
	Codec      kgo.CompressionCodecType
	HasHeaders bool

	TopicCount int    // how many topics hold these records, if more than one
	Keys       uint64 // how many keys the records share; by default each has its own
	// JavaSnappy leaves compression to the broker, which does it with the code of
	// Java's producer: in xerial frames.
	JavaSnappy bool
	// Aborts writes the records in transactions, each after one that is aborted. A
	// producer then forms the batches.
	Aborts bool
	// Compacted writes earlier versions of the records too, and waits for the broker to compact them away.
	Compacted bool
	// MinValueBytes, if positive, distributes the value sizes uniformly from it to ValueBytes.
	MinValueBytes int
}

// Scaled is w with a fraction of its records.
func (w Workload) Scaled(fraction float64) Workload {
	w.Records = int64(math.Ceil(float64(w.Records) * fraction))
	return w
}

// Topics include the record count in their names, so that several scales can share
// a broker.
func (w Workload) Topics() []string {
	topics := make([]string, max(w.TopicCount, 1))
	for i := range topics {
		topics[i] = fmt.Sprintf("bench-%s-%d-%d", w.Name, w.Records, i)
	}
	return topics
}

// RecordsIn returns the record count of partition under round-robin distribution.
func (w Workload) RecordsIn(partition int32) int64 {
	return (w.Records + int64(w.Partitions-1-partition)) / int64(w.Partitions)
}
