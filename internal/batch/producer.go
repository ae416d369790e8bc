package batch

import (
	"sort"
	"unsafe"
)

// Producer is the producer fields of a batch header.
type Producer struct {
	ID            int64
	Epoch         int16
	Transactional bool
}

// NoProducer is the Producer of a batch that was written without idempotence, or in a legacy format.
var NoProducer = Producer{ID: -1, Epoch: -1}

// producerRange gives the producer of a chunk's records from firstOffset up to the next range.
type producerRange struct {
	firstOffset int64
	Producer
}

const producerRangeSize = int(unsafe.Sizeof(producerRange{}))

func (h *header) producer() Producer {
	if h.isLegacy() {
		return NoProducer
	}
	return Producer{ID: h.producerID(), Epoch: h.producerEpoch(), Transactional: h.has(flagTransactional)}
}

// setProducer records the producer of the records from firstOffset on. Consecutive batches of one producer share a range,
// and the first range needs no allocation.
func (c *Chunk) setProducer(firstOffset int64, producer Producer) {
	switch last := len(c.laterProducers) - 1; {
	case len(c.Entries) == 0:
		c.firstProducer = producer
	case last < 0 && producer != c.firstProducer, last >= 0 && producer != c.laterProducers[last].Producer:
		c.laterProducers = append(c.laterProducers, producerRange{firstOffset, producer})
	}
}

// ProducerAt returns the producer of the chunk's record at offset.
func (c *Chunk) ProducerAt(offset int64) Producer {
	next := sort.Search(len(c.laterProducers), func(i int) bool { return c.laterProducers[i].firstOffset > offset })
	if next == 0 {
		return c.firstProducer
	}
	return c.laterProducers[next-1].Producer
}
