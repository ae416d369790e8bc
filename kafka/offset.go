package kafka

import (
	"cmp"
	"iter"
	"strconv"
	"strings"
)

// TopicPartition identifies one partition of a topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name that Kafka's tools use, such as "orders-3".
func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

// Compare orders by topic and then partition, for [slices.SortFunc].
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(strings.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// ByTopic groups partition numbers by topic.
func ByTopic(partitions iter.Seq[TopicPartition]) map[string][]int32 {
	topics := map[string][]int32{}
	for tp := range partitions {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}

// Offset is a position in a partition: the offset of the next record to read. It can be committed, or stored externally
// and passed to SeekTo.
type Offset struct {
	Topic     string
	Partition int32
	Offset    int64

	// LeaderEpoch is the leader epoch of the record before Offset.
	LeaderEpoch LeaderEpoch

	// Metadata is stored with a commit. If it is empty, the consumer stores its own. To add a field to the consumer's
	// metadata instead of replacing it, use [Offset.WithField].
	Metadata string

	// Ownership makes a commit fail with [ErrStale] if the partition was revoked or lost after the record was read.
	Ownership Ownership `json:"-"`
}

// TopicPartition returns o's partition.
func (o Offset) TopicPartition() TopicPartition { return TopicPartition{o.Topic, o.Partition} }

// Ownership is a fencing token that identifies one continuous assignment of a partition to a consumer, or in a share
// group one delivery of a record. It is valid only within the process. Zero matches the current assignment or delivery.
type Ownership uint64

// LeaderEpoch is a partition's leader epoch. The zero value is an unknown epoch, which differs from epoch 0.
type LeaderEpoch struct {
	Number int32
	Known  bool
}

// EpochOf converts number from Kafka's representation, in which -1 is unknown.
func EpochOf(number int32) LeaderEpoch {
	return LeaderEpoch{Number: max(number, 0), Known: number >= 0}
}

// Int32 converts e to Kafka's representation, in which -1 is unknown.
func (e LeaderEpoch) Int32() int32 {
	if !e.Known {
		return -1
	}
	return e.Number
}
