package client

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

// collector sums the records that a client consumes, from one counter per goroutine.
type collector struct {
	expected load.Totals      // a drain ends at these totals
	typed    bool             // see Setup.Typed
	onRecord func(key []byte) // if not nil, is called for each record
	progress *progress        // if not nil, gets each record
	done     chan error       // capacity 1

	mu    sync.Mutex
	total load.Totals
}

// finish finishes the measurement, unless it is already finished.
func (m *collector) finish(err error) {
	select {
	case m.done <- err:
	default:
	}
}

// A counter holds one goroutine's totals since its last flush.
type counter struct {
	load.Totals
	collector *collector

	// The last typed record. Keeping it stops the compiler from leaving the conversions out.
	key   int64
	value string
}

func (m *collector) newCounter() *counter { return &counter{collector: m} }

func (c *counter) add(partition int32, offset int64, key, value []byte) {
	c.AddRecord(offset, key, value)
	if c.collector.typed {
		c.key, c.value = int64(binary.BigEndian.Uint64(key)), string(value)
	}
	if c.collector.progress != nil {
		c.collector.progress.addRecord(partition, offset, key, value)
	}
	if c.collector.onRecord != nil {
		c.collector.onRecord(key)
	}
}

// flush adds to the collector's total. A client calls it after any record that
// may be the last.
func (c *counter) flush() {
	m := c.collector
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total.Add(c.Totals)
	c.Totals = load.Totals{}
	if m.expected.Records > 0 && m.total.Records >= m.expected.Records {
		m.finish(m.total.Check(m.expected))
	}
}

// A sharedCounter counts the records of one topic from any number of goroutines.
type sharedCounter struct {
	collector  *collector
	shape      load.Workload
	partitions []partitionTotals
}

type partitionTotals struct {
	remaining, checksum atomic.Int64
	_                   [48]byte // fills its cache line
}

func (m *collector) newSharedCounter(j Job) *sharedCounter {
	c := &sharedCounter{m, load.Workload{Records: j.Expected.Records, Partitions: j.Partitions}, make([]partitionTotals, j.Partitions)}
	for partition := range j.Partitions {
		c.partitions[partition].remaining.Store(c.shape.RecordsIn(partition))
	}
	return c
}

// add counts a record. A partition's last record adds the partition to the collector's total.
func (c *sharedCounter) add(partition int32, offset int64, key, value []byte) {
	if c.collector.progress != nil {
		c.collector.progress.addRecord(partition, offset, key, value)
		return
	}
	var recordTotals load.Totals
	recordTotals.AddRecord(offset, key, value)
	shared := &c.partitions[partition]
	shared.checksum.Add(recordTotals.Checksum)
	if shared.remaining.Add(-1) == 0 {
		completed := counter{collector: c.collector, Records: c.shape.RecordsIn(partition), Checksum: shared.checksum.Load()}
		completed.flush()
	}
}
