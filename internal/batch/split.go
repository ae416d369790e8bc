package batch

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Aborted is an entry of a fetch response's list of aborted transactions.
type Aborted struct {
	ProducerID  int64
	FirstOffset int64
}

// Run is a series of whole batches that are yet to be decoded. It holds a reference to their buffer.
type Run struct {
	buffer  *Buffer
	data    []byte
	from    int64   // records below this offset are skipped
	aborted []int64 // the first offsets of the aborted batches, ascending
}

// Done reports whether every batch has been decoded.
func (r *Run) Done() bool { return len(r.data) == 0 }

// Size returns the fetched bytes of the batches that are yet to be decoded.
func (r *Run) Size() int { return len(r.data) }

// SkipBelow excludes the records below offset, which an overlapping fetch has supplied, and drops the batches that have no others.
func (r *Run) SkipBelow(offset int64) {
	if offset <= r.from {
		return
	}
	r.from = offset
	for h := (header{}); len(r.data) > 0; r.data = r.data[len(h.frame):] {
		h.read(nextFrame(r.data))
		if h.last >= offset {
			return
		}
	}
}

func (r *Run) isAborted(first int64) bool {
	_, found := slices.BinarySearch(r.aborted, first)
	return found
}

// Release drops the run's reference to its buffer.
func (r *Run) Release() {
	if r.buffer != nil {
		r.buffer.Release()
	}
	*r = Run{}
}

// Splitter divides one partition's bytes of a Fetch response into runs, one for each of the consecutive buffers that
// they come in.
type Splitter struct {
	Start int64 // the runs have the records from this offset on
	Next  int64 // the next fetch offset
	Sizes Sizes // of the batches so far

	// KeepsFirstBatch lowers Start to the beginning of the batch that contains it.
	KeepsFirstBatch bool

	transactions transactions
}

// Sizes summarizes consecutive batches. A batch's span is its offsets and those of the gap before it.
type Sizes struct {
	Count                 int
	Bytes, MaxBatchBytes  int
	Offsets, MaxBatchSpan int64
}

// add counts a batch that was fetched for offset next.
func (s *Sizes) add(h *header, next int64) {
	if !h.isWrapper() {
		next = min(next, h.first)
	}
	span := max(h.last+1-next, 1)
	s.Count++
	s.Bytes += len(h.frame)
	s.Offsets += span
	s.MaxBatchBytes = max(s.MaxBatchBytes, len(h.frame))
	s.MaxBatchSpan = max(s.MaxBatchSpan, span)
}

// NewSplitter returns a Splitter for the records from that offset on.
func NewSplitter(from int64, aborted []Aborted) Splitter {
	return Splitter{Start: from, Next: from, transactions: newTransactions(aborted)}
}

// Split returns the run of buffer's whole batches, which may be empty, and the bytes after it, with which the next buffer must
// start. If a header is invalid or out of order, it returns the run before it and an [*Error], and must not be called again.
func (s *Splitter) Split(buffer *Buffer) (run Run, rest []byte, err error) {
	var h header
	previousLast, previousSize, previousNext := int64(-1), 0, s.Next
	run.from = s.Next
	size := 0
	for ; ; size += len(h.frame) {
		var isComplete bool
		isComplete, err = h.readFirst(buffer.Bytes[size:])
		if !isComplete {
			break
		}
		if h.overlaps(previousLast) {
			// No CRC covers a batch's base offset, so either batch may be the corrupt one, and continuing would silently skip records.
			size, s.Next = size-previousSize, previousNext
			err = newOverlapError(s.Next, previousLast, h.last)
			break
		}
		if s.KeepsFirstBatch && s.Sizes.Count == 0 && !h.isWrapper() && h.first < s.Start && s.Start <= h.last {
			s.Start, s.Next, run.from = h.first, h.first, h.first
		}
		if s.transactions.isAborted(&h) {
			run.aborted = append(run.aborted, h.first)
		}
		s.Sizes.add(&h, s.Next)
		previousLast, previousSize, previousNext = h.last, len(h.frame), s.Next
		s.Next = max(s.Next, h.last+1)
	}
	if size > 0 {
		buffer.refs.Add(1)
		run.buffer, run.data = buffer, buffer.Bytes[:size]
	}
	return run, buffer.Bytes[size:], err
}

func (h *header) overlaps(previousLast int64) bool {
	return h.first <= previousLast && (!h.isWrapper() || h.last <= previousLast)
}

// newOverlapError returns the error of two batches that end at the offsets firstLast and secondLast, and should start at next.
func newOverlapError(next, firstLast, secondLast int64) error {
	// Unless the second batch's offset is clearly too low, the first's may be too high by any amount, so it is no safe seek
	// target.
	last := secondLast
	if secondLast < next {
		last = firstLast
	}
	return &Error{First: next, Last: max(next, last), Err: newCorruptError("the offsets of two batches overlap")}
}

// transactions tracks which producers are in an aborted transaction, batch by batch.
type transactions struct {
	pending          []Aborted
	abortedProducers map[int64]bool
}

func newTransactions(aborted []Aborted) transactions {
	if len(aborted) == 0 {
		return transactions{}
	}
	slices.SortFunc(aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return transactions{pending: aborted, abortedProducers: map[int64]bool{}}
}

func (t *transactions) isAborted(h *header) bool {
	if t.abortedProducers == nil {
		return false
	}
	for len(t.pending) > 0 && t.pending[0].FirstOffset <= h.last {
		t.abortedProducers[t.pending[0].ProducerID] = true
		t.pending = t.pending[1:]
	}
	if h.has(flagControl) {
		if h.isAbortControlBatch() {
			delete(t.abortedProducers, h.producerID())
		}
		return false
	}
	return h.has(flagTransactional) && t.abortedProducers[h.producerID()]
}

// isAbortControlBatch reads the key of a control batch's record, which brokers write uncompressed: a version, then a type.
func (h *header) isAbortControlBatch() bool {
	var entries [1]Entry
	if _, err := indexRecords(entries[:0], h, h.frame, HeaderSize, 0, 0); err != nil || entries[0].KeyLen < 4 {
		return false
	}
	return binary.BigEndian.Uint16(h.frame[entries[0].Key+2:]) == 0
}
