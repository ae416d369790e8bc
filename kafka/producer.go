package kafka

// Producer identifies the writer of a record, as the header of the record's batch gives it.
type Producer struct {
	// ID is the producer ID, or -1 if the producer was neither idempotent nor transactional.
	ID int64
	// Epoch is the producer epoch, or -1 if ID is.
	Epoch int16
	// Transactional is true if the record was written in a transaction.
	Transactional bool
}

// ProducerOf returns the producer of r, which is one of rs. It is kept for each batch, so it costs nothing unless it is
// called. For any other record, and for those of [NewRecords], ID and Epoch are -1. It must not be called after Release.
func (rs Records) ProducerOf(r Record) Producer {
	for i := range rs.spans {
		span := &rs.spans[i]
		if span.Chunk == nil || span.Partition != r.Partition || span.Topic != r.Topic {
			continue
		}
		checkNotReleased(span)
		first, last := &span.Entries[0], &span.Entries[len(span.Entries)-1]
		if span.Chunk.Offset(first) <= r.Offset && r.Offset <= span.Chunk.Offset(last) {
			return Producer(span.Chunk.ProducerAt(r.Offset))
		}
	}
	return Producer{ID: -1, Epoch: -1}
}
