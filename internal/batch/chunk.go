package batch

import (
	"sync"
	"sync/atomic"
)

var chunkPools [classCount]sync.Pool

// Chunk is decoded records that share one buffer, leader epoch and kind of timestamp. It is reference counted like a
// [Buffer], and does not change while it is held.
type Chunk struct {
	Data        []byte
	Entries     []Entry
	BaseOffset  int64
	Next        int64 // the offset after the last batch, including control records, aborted records and gaps
	LeaderEpoch int32
	AppendTime  bool
	Size        int // the memory that decoding added to the fetched bytes

	firstProducer  Producer
	laterProducers []producerRange

	buffer *Buffer
	refs   atomic.Int32
}

// newChunk returns a chunk with capacity for the given number of records. It takes ownership of one reference to buffer.
func newChunk(buffer *Buffer, records int) *Chunk {
	class, capacity := computeSizeClass(records)
	c, reused := chunkPools[class].Get().(*Chunk)
	if !reused {
		c = &Chunk{Entries: make([]Entry, 0, capacity)}
	}
	*c = Chunk{buffer: buffer, Entries: c.Entries[:0], laterProducers: c.laterProducers[:0], Size: records * entrySize}
	c.refs.Store(1)
	return c
}

// Offset returns the offset of the record at e.
func (c *Chunk) Offset(e *Entry) int64 { return c.BaseOffset + int64(e.OffsetDelta) }

// Retain adds a reference.
func (c *Chunk) Retain() { c.refs.Add(1) }

// Release drops a reference.
func (c *Chunk) Release() {
	if c.refs.Add(-1) == 0 {
		c.buffer.Release()
		c.buffer = nil
		c.Data = nil
		class, _ := computeSizeClass(cap(c.Entries))
		chunkPools[class].Put(c)
	}
}
