package batch

import (
	"errors"
	"fmt"
	"math"
)

// These limits keep a chunk's bytes and batch headers in the CPU cache until they are indexed. Without them, bench's tiny-batch
// scenario takes 9% more CPU time with a 128 MiB live heap.
const (
	maxChunkBytes   = 512 << 10
	maxChunkBatches = 1024
)

// CapacityError is the error of a Decode call whose first batch requires this many bytes, which exceeds the given capacity. A
// legacy wrapper can cause it twice, as its messages can be counted only after decompression.
type CapacityError int

func (n CapacityError) Error() string { return fmt.Sprintf("the batch requires %d bytes", int(n)) }

// Decoder validates, decompresses and indexes batches. It keeps codec state, and is not safe for concurrent use.
type Decoder struct {
	SkipCRC bool
	Limit   int // the maximum size in bytes of one decoded batch, including its index

	codecs  codecs
	batches []pendingBatch
}

func (d *Decoder) limit() int { return min(d.Limit, MaxSize) }

// pendingBatch is a batch whose records are ready for indexing, at data[start:end] of its chunk.
type pendingBatch struct {
	header
	start, end int
	shift      int64 // added to the offsets of a legacy wrapper's inner messages
	isSkipped  bool  // it advances the position, but has no records to deliver
}

// chunkBuilder accumulates the batches of one chunk.
type chunkBuilder struct {
	pool     *Pool
	scratch  *Buffer // where batches are decompressed to; nil if the records stay in the fetched buffer
	size     int     // bytes used in scratch, or else in the run
	records  int
	capacity int
}

// Decode decodes one chunk from the front of run, using at most capacity bytes. If the first batch requires more, the error
// is [CapacityError]. If it is invalid, the error is an [*Error]. A later invalid batch only ends the chunk, so valid records
// always precede the error.
func (d *Decoder) Decode(run *Run, capacity int) (*Chunk, error) {
	builder := chunkBuilder{pool: run.buffer.pool, capacity: min(capacity, d.limit())}
	defer func() {
		clear(d.batches)
		d.batches = d.batches[:0]
	}()
	batchCount := 0
	var err error
	for rest := run.data; len(rest) > 0 && builder.size < maxChunkBytes && batchCount < maxChunkBatches; batchCount++ {
		d.batches = append(d.batches, pendingBatch{})
		p := &d.batches[batchCount]
		p.read(nextFrame(rest))
		if batchCount > 0 && !builder.canAppend(&d.batches[0].header, &p.header) {
			break
		}
		err = d.appendBatch(&builder, run, p)
		if err != nil {
			break
		}
		rest = rest[len(p.frame):]
	}
	if batchCount > 0 {
		return builder.build(d.batches[:batchCount], run)
	}
	if builder.scratch != nil {
		builder.scratch.Release()
	}
	return nil, d.diagnoseError(&d.batches[0].header, run.from, builder.capacity, err)
}

// canAppend reports whether h can be in a chunk that starts with baseBatch.
func (b *chunkBuilder) canAppend(baseBatch, h *header) bool {
	return h.leaderEpoch == baseBatch.leaderEpoch &&
		(h.has(flagAppendTime) == baseBatch.has(flagAppendTime) || h.has(flagControl)) &&
		h.first >= baseBatch.first && h.last-baseBatch.first <= math.MaxUint32 &&
		(b.scratch != nil || h.codec() == codecNone)
}

func (d *Decoder) validate(h *header) error {
	if !d.SkipCRC {
		if err := h.checkCRC(); err != nil {
			return err
		}
	}
	if h.isLegacy() {
		return h.checkLegacy()
	}
	if h.count < 0 {
		return newCorruptError("record count %d is negative", h.count)
	}
	return nil
}

func (d *Decoder) appendBatch(builder *chunkBuilder, run *Run, p *pendingBatch) (err error) {
	if err := d.validate(&p.header); err != nil {
		return err
	}
	p.isSkipped = p.count == 0 || p.has(flagControl) || p.last < run.from || p.has(flagTransactional) && run.isAborted(p.first)
	records := p.count
	if p.isSkipped {
		records = 0
	}
	p.start, p.end, err = d.loadRecords(builder, p, builder.capacity-computeIndexSize(builder.records)-computeIndexSize(records))
	if err != nil {
		return err
	}
	if p.isWrapper() && !p.isSkipped {
		records, p.shift, err = d.validateWrapper(&p.header, builder.scratch.Bytes[p.start:p.end])
		if err != nil {
			return err
		}
		if required := p.end + computeIndexSize(builder.records+records); required > builder.capacity {
			return CapacityError(required)
		}
	}
	if records > (p.end-p.start)/minRecordSize {
		return newCorruptError("record count %d is too large for %d bytes", records, p.end-p.start)
	}
	builder.size = p.end
	builder.records += records
	return nil
}

// loadRecords returns the range of p's records in the chunk's data, and decompresses them if necessary. Decompressed data
// must end within capacity.
func (d *Decoder) loadRecords(builder *chunkBuilder, p *pendingBatch, capacity int) (start, end int, err error) {
	if builder.scratch == nil && p.codec() == codecNone {
		if capacity < 0 {
			return 0, 0, errShortBuffer
		}
		return builder.size + p.bodyIndex, builder.size + len(p.frame), nil
	}
	if capacity < builder.size {
		return 0, 0, errShortBuffer
	}
	if builder.scratch == nil {
		builder.scratch = builder.pool.NewBuffer(builder.capacity)
	}
	if p.isSkipped {
		return builder.size, builder.size, nil
	}
	n, err := d.codecs.decompress(p.codec(), builder.scratch.Bytes[builder.size:capacity:capacity], p.body())
	return builder.size, builder.size + n, err
}

// build indexes batches into a chunk, and removes them from run.
func (b *chunkBuilder) build(batches []pendingBatch, run *Run) (*Chunk, error) {
	chunk := b.allocateChunk(run)
	baseBatch := &batches[0]
	chunk.BaseOffset = baseBatch.first
	chunk.LeaderEpoch = baseBatch.leaderEpoch
	chunk.AppendTime = baseBatch.has(flagAppendTime)
	for i := range batches {
		p := &batches[i]
		if !p.isSkipped {
			chunk.setProducer(max(p.first, run.from), p.producer())
		}
		switch {
		case p.isSkipped:
		case p.isLegacy():
			chunk.Entries = indexLegacy(chunk.Entries, p, chunk.Data, chunk.BaseOffset, run.from)
		default:
			entries, err := indexRecords(chunk.Entries, &p.header, chunk.Data[:p.end], p.start, chunk.BaseOffset, run.from)
			if err != nil && i == 0 {
				chunk.Release()
				return nil, p.newError(run.from, err)
			} else if err != nil {
				return b.addProducerSize(chunk), nil
			}
			chunk.Entries = entries
		}
		run.data = run.data[len(p.frame):]
		run.from = max(run.from, p.last+1)
		chunk.Next = run.from
	}
	return b.addProducerSize(chunk), nil
}

func (b *chunkBuilder) addProducerSize(chunk *Chunk) *Chunk {
	chunk.Size = min(chunk.Size+len(chunk.laterProducers)*producerRangeSize, b.capacity)
	return chunk
}

func (b *chunkBuilder) allocateChunk(run *Run) *Chunk {
	if b.scratch == nil {
		run.buffer.refs.Add(1)
		chunk := newChunk(run.buffer, b.records)
		chunk.Data = run.data[:b.size]
		return chunk
	}
	buffer := b.scratch
	if b.size < b.capacity-b.records*entrySize-b.capacity/4 {
		// A record that the caller keeps would pin the whole scratch buffer.
		buffer = b.pool.NewBuffer(b.size)
		copy(buffer.Bytes, b.scratch.Bytes)
		b.scratch.Release()
	}
	chunk := newChunk(buffer, b.records)
	chunk.Data = buffer.Bytes[:b.size]
	chunk.Size = min(chunk.Size+len(buffer.Bytes), b.capacity)
	return chunk
}

// diagnoseError converts the error of a run's first batch into the error that Decode returns.
func (d *Decoder) diagnoseError(h *header, from int64, capacity int, err error) error {
	if errors.Is(err, errShortBuffer) {
		err = d.measureSize(h, capacity)
	}
	if required, ok := errors.AsType[CapacityError](err); ok {
		if int(required) <= d.limit() {
			return required
		}
		err = fmt.Errorf("%w: the decoded batch exceeds MaxResponseBytes (%d)", ErrTooLarge, d.limit())
	}
	return h.newError(from, err)
}

// measureSize returns the [CapacityError] of a batch that did not fit in capacity, or its corruption error. It discards the
// output, so a batch that exceeds the limit is never allocated.
func (d *Decoder) measureSize(h *header, capacity int) (err error) {
	size := len(h.body())
	required := computeIndexSize(h.count)
	if h.codec() != codecNone {
		size, err = d.codecs.measureSize(h.codec(), h.body(), d.limit())
		if err != nil {
			return err
		}
		required += size
	}
	switch {
	case h.count > size/minRecordSize && size <= d.limit():
		return newCorruptError("record count %d is too large for %d bytes", h.count, size)
	case required <= capacity:
		return newCorruptError("invalid %v data", h.codec())
	}
	return CapacityError(required)
}
