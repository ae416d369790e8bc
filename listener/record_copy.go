package listener

import "github.com/kafkaconsumer/kafka-consumer/kconsumer"

// slabBytes is the size of a slab, and so the most memory that a handler keeps reachable by retaining one small record.
const slabBytes = 2048

// slab is the unused part of an allocation that several small records share. It is never reused, since a handler may
// retain them. It saves about half of the allocator's time in a directDispatch. The zero value is ready to use.
type slab []byte

// detachRecord is like the function of that name, but copies a small record into the slab. Such a record must not be queued.
func (s *slab) detachRecord(r *kconsumer.Record) {
	size := r.Size()
	if size > slabBytes/8 {
		detachRecord(r)
		return
	}
	if size >= len(*s) {
		*s = make([]byte, slabBytes)
	}
	copyRecordFields(r, (*s)[:0:size])
	*s = (*s)[size:]
}

// detachRecord copies r's key, value and headers into one new allocation. A polled record references
// its fetch buffer, which may have a megabyte of other records, so a queue of them would keep an unknown amount reachable.
func detachRecord(r *kconsumer.Record) { copyRecordFields(r, make([]byte, 0, r.Size())) }

// copyRecordFields appends r's key, value and headers to buffer, and makes r reference those copies.
func copyRecordFields(r *kconsumer.Record, buffer []byte) {
	r.Key, buffer = appendField(buffer, r.Key)
	r.Value, buffer = appendField(buffer, r.Value)
	r.Headers, _ = r.Headers.AppendClone(buffer)
}

// appendField returns a copy of field that has no spare capacity. It is nil if field is nil.
func appendField(buffer, field []byte) (clone, extended []byte) {
	if field == nil {
		return nil, buffer
	}
	extended = append(buffer, field...)
	return extended[len(buffer):len(extended):len(extended)], extended
}
