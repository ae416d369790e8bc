package kafka

import (
	"bytes"
	"time"
)

// Record is one Kafka record. It is valid on any goroutine until [Records.Release] is called on its poll.
//
// Key, Value and Headers reference the fetch buffer, so retaining a record keeps up to 1 MiB alive, or its whole batch.
// To avoid that, retain a [Record.Clone]. Appending to Key or Value is safe.
type Record struct {
	Topic     string
	Partition int32

	// LogAppendTime is true if the broker set Timestamp, and false if the producer did.
	LogAppendTime bool

	// DeliveryCount is 1 when a share group first delivers the record, and grows with each redelivery. It is 0 outside share groups.
	DeliveryCount int16 `json:",omitzero"`

	Offset int64

	// Timestamp is in milliseconds since the Unix epoch. See [Record.Time].
	Timestamp int64

	// Key is nil for a null key.
	Key []byte

	// Value is nil for a tombstone, and empty but not nil for an empty value.
	Value []byte

	Headers     Headers
	LeaderEpoch LeaderEpoch
	Ownership   Ownership `json:"-"`
}

// Time returns the record's timestamp, or the zero time if it has none.
func (r Record) Time() time.Time {
	if r.Timestamp == -1 {
		return time.Time{}
	}
	return time.UnixMilli(r.Timestamp)
}

// TopicPartition returns r's partition.
func (r Record) TopicPartition() TopicPartition { return TopicPartition{r.Topic, r.Partition} }

// Next returns the offset to commit or mark after r and all earlier records of its partition are processed.
func (r Record) Next() Offset {
	return Offset{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset + 1, LeaderEpoch: r.LeaderEpoch, Ownership: r.Ownership}
}

// Size returns the total size in bytes of r's key, value and encoded headers.
func (r Record) Size() int { return len(r.Key) + len(r.Value) + len(r.Headers.encoded) }

// Clone returns a deep copy of r, which stays valid after [Records.Release].
func (r Record) Clone() Record {
	r.Key = bytes.Clone(r.Key)
	r.Value = bytes.Clone(r.Value)
	r.Headers.encoded = bytes.Clone(r.Headers.encoded)
	return r
}

// sliceField returns data[index:index+length], or nil for a null field, whose length is negative. The result has no spare
// capacity, so an append cannot overwrite the next field.
func sliceField(data []byte, index, length int) []byte {
	if length < 0 {
		return nil
	}
	return data[index : index+length : index+length]
}
