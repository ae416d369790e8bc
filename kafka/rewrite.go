package kafka

// Rewrite calls f with each record, and returns the records that f returned with true. Changes to Topic, Partition,
// Offset, DeliveryCount, LeaderEpoch and Ownership are ignored. rs must not be used afterward. If f changes and drops
// nothing, Rewrite does not allocate.
func (rs Records) Rewrite(f func(Record) (Record, bool)) Records {
	unchangedCount := 0
	for r := range rs.All() {
		out, keep := f(r)
		if !keep || !hasSameContent(&r, &out) {
			return rs.materializeRecords(func(i int, r Record) (Record, bool) {
				switch {
				case i < unchangedCount:
					return r, true
				case i == unchangedCount:
					return out, keep
				}
				return f(r)
			})
		}
		unchangedCount++
	}
	return rs
}

// materializeRecords calls f with each record and its index, and stores the records that f returns with true.
func (rs Records) materializeRecords(f func(int, Record) (Record, bool)) Records {
	kept := make([]Record, 0, rs.Len())
	index := 0
	for i := range rs.spans {
		start := len(kept)
		for r := range (Records{spans: rs.spans[i : i+1], materialized: rs.materialized}).All() {
			out, keep := f(index, r)
			if keep {
				out.Topic, out.Partition, out.Offset = r.Topic, r.Partition, r.Offset
				out.DeliveryCount, out.LeaderEpoch, out.Ownership = r.DeliveryCount, r.LeaderEpoch, r.Ownership
				kept = append(kept, out)
			}
			index++
		}
		rs.spans[i].Start, rs.spans[i].End = start, len(kept)
	}
	return Records{spans: rs.spans, materialized: &kept}
}

func hasSameContent(a, b *Record) bool {
	return a.Timestamp == b.Timestamp && a.LogAppendTime == b.LogAppendTime &&
		isSameSlice(a.Key, b.Key) && isSameSlice(a.Value, b.Value) && isSameSlice(a.Headers.encoded, b.Headers.encoded)
}

// isSameSlice reports whether a and b have the same address and length. Empty slices are the same if both or neither are nil.
func isSameSlice(a, b []byte) bool {
	if len(a) == 0 {
		return len(b) == 0 && (a == nil) == (b == nil)
	}
	return len(a) == len(b) && &a[0] == &b[0]
}
