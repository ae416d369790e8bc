package kafka

import (
	"fmt"
	"iter"
	"sort"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
)

// Records is the result of one poll, grouped by partition and in offset order within each. It is cheap to copy, and
// safe for concurrent reads. The zero value is empty.
type Records struct {
	spans []recordspan.Span
	// If materialized is not nil, the spans' Start and End index it instead of their chunks. It is a pointer so
	// that Records has four words, the most that the compiler keeps in registers.
	materialized *[]Record
}

// NewRecords builds Records for a test. It groups records by partition, in the order that partitions first appear.
func NewRecords(records ...Record) Records {
	if len(records) == 0 {
		return Records{}
	}
	var order []TopicPartition
	groups := map[TopicPartition][]Record{}
	for _, r := range records {
		tp := r.TopicPartition()
		if groups[tp] == nil {
			order = append(order, tp)
		}
		groups[tp] = append(groups[tp], r)
	}
	var materialized []Record
	var spans []recordspan.Span
	for _, tp := range order {
		start := len(materialized)
		materialized = append(materialized, groups[tp]...)
		last := materialized[len(materialized)-1]
		spans = append(spans, recordspan.Span{
			Topic: tp.Topic, Partition: tp.Partition, Ownership: uint64(last.Ownership),
			Start: start, End: len(materialized), Next: last.Offset + 1, NextEpoch: last.LeaderEpoch.Int32(),
		})
	}
	return Records{spans: spans, materialized: &materialized}
}

// Fetched returns Records for the spans that the fetcher decoded. Other code uses [NewRecords].
func Fetched(spans []recordspan.Span) Records { return Records{spans: spans} }

// Len returns the number of records.
func (rs Records) Len() int {
	if len(rs.spans) == 0 {
		return 0
	}
	return rs.spans[len(rs.spans)-1].End - rs.spans[0].Start
}

// Size returns about how many bytes the records occupy, without reading each: at least the sum of their [Record.Size], plus the
// framing between them in the fetch buffers. It must not be called after Release.
func (rs Records) Size() (byteCount int) {
	if rs.materialized != nil {
		for r := range rs.All() {
			byteCount += r.Size()
		}
		return byteCount
	}
	for i := range rs.spans {
		span := &rs.spans[i]
		checkNotReleased(span)
		if len(span.Entries) > 0 {
			first, last := &span.Entries[0], &span.Entries[len(span.Entries)-1]
			byteCount += int(last.Value-first.Key) + int(max(last.ValueLen, 0)) + int(last.HeadersLen)
		}
	}
	return byteCount
}

// All yields each record.
func (rs Records) All() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		// Each record is written one iteration before it is yielded, because copying a struct that was just written stalls the CPU.
		var pair [2]Record
		for i := range rs.spans {
			span := &rs.spans[i]
			setSpanFields(&pair[0], span)
			setSpanFields(&pair[1], span)
			count := span.End - span.Start
			for n := range count + 1 {
				if n < count && rs.materialized != nil {
					pair[n&1] = (*rs.materialized)[span.Start+n]
				} else if n < count {
					setEntryFields(&pair[n&1], span.Chunk, &span.Entries[n])
				}
				if n > 0 && !yield(pair[(n-1)&1]) {
					return
				}
			}
		}
	}
}

// At returns the record at index i. It panics if i is out of range.
func (rs Records) At(i int) (r Record) {
	if i < 0 || i >= rs.Len() {
		panic(fmt.Sprintf("kafka: Records.At: index %d out of range with length %d", i, rs.Len()))
	}
	i += rs.spans[0].Start
	span := &rs.spans[sort.Search(len(rs.spans), func(s int) bool { return rs.spans[s].End > i })]
	setSpanFields(&r, span)
	if rs.materialized != nil {
		return (*rs.materialized)[i]
	}
	setEntryFields(&r, span.Chunk, &span.Entries[i-span.Start])
	return r
}

// setSpanFields sets the fields of r that are equal for all records of span.
func setSpanFields(r *Record, span *recordspan.Span) {
	if span.Chunk == nil {
		return
	}
	checkNotReleased(span)
	r.Topic, r.Partition, r.Ownership = span.Topic, span.Partition, Ownership(span.Ownership)
	r.LeaderEpoch, r.LogAppendTime = EpochOf(span.Chunk.LeaderEpoch), span.Chunk.AppendTime
	r.DeliveryCount = span.DeliveryCount
}

func checkNotReleased(span *recordspan.Span) {
	if span.Released.Load() {
		panic("kafka: Records read after Release")
	}
}

// setEntryFields sets the fields of r that entry indexes in chunk.
func setEntryFields(r *Record, chunk *batch.Chunk, entry *batch.Entry) {
	r.Offset, r.Timestamp = chunk.Offset(entry), entry.Timestamp
	r.Key = sliceField(chunk.Data, int(entry.Key), int(entry.KeyLen))
	r.Value = sliceField(chunk.Data, int(entry.Value), int(entry.ValueLen))
	r.Headers.encoded = nil
	if entry.HeadersLen > 0 {
		r.Headers.encoded = sliceField(chunk.Data, int(entry.Value)+len(r.Value), int(entry.HeadersLen))
	}
}

// Partitions yields the records of each partition that has any.
func (rs Records) Partitions() iter.Seq2[TopicPartition, Records] {
	return func(yield func(TopicPartition, Records) bool) {
		for spans := range rs.spansByPartition {
			part := Records{spans: spans, materialized: rs.materialized}
			if part.Len() > 0 && !yield(TopicPartition{spans[0].Topic, spans[0].Partition}, part) {
				return
			}
		}
	}
}

// NextOffsets returns, for each partition, the offset to commit after all of rs is processed. It is past any control
// records and dropped records that follow. It may be called after Release.
func (rs Records) NextOffsets() []Offset {
	var offsets []Offset
	for spans := range rs.spansByPartition {
		last := &spans[len(spans)-1]
		offsets = append(offsets, Offset{
			Topic: last.Topic, Partition: last.Partition, Offset: last.Next,
			LeaderEpoch: EpochOf(last.NextEpoch), Ownership: Ownership(last.Ownership),
		})
	}
	return offsets
}

func (rs Records) spansByPartition(yield func([]recordspan.Span) bool) {
	for remaining := rs.spans; len(remaining) > 0; {
		n := 1
		for n < len(remaining) && remaining[n].Partition == remaining[0].Partition && remaining[n].Topic == remaining[0].Topic {
			n++
		}
		if !yield(remaining[:n]) {
			return
		}
		remaining = remaining[n:]
	}
}

// Release returns the records' buffers for reuse, which saves CPU. It is optional and idempotent, and does not affect
// commits. After it, the records' keys, values and header values must not be used, and reading records from rs panics.
// Race builds overwrite released memory to expose misuse.
func (rs Records) Release() {
	for i := range rs.spans {
		span := &rs.spans[i]
		if span.Chunk != nil && !span.Released.Swap(true) {
			span.Chunk.Release()
		}
	}
}
