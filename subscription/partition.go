package subscription

import (
	"sync/atomic"

	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Position is the next offset to read, with the leader epoch of the record before it, or else of the leader that listed it.
type Position struct {
	Offset int64
	Epoch  int32
}

// NoPosition is the position of a partition that has none yet.
var NoPosition = Position{Offset: -1, Epoch: -1}

// Partition is one assignment of a partition. If it is revoked and assigned again, that is a new Partition.
type Partition struct {
	kafka.TopicPartition

	state     *State
	mode      Mode
	ownership kafka.Ownership
	isChanged bool // it is in changes.partitions

	isPaused        bool
	hasBackpressure bool

	assignment assignmentProgress
	holds      holds
	metadata   partitionMetadata
	fetch      fetchProgress
	start      startHistory
	consumed   consumedOffsets
	commits    commitProgress
	ends       endOffsetsCache
}

// lastOwnership is shared by all consumers, so that one consumer's offsets are never current for another.
var lastOwnership atomic.Uint64

func (s *State) newPartition(tp kafka.TopicPartition) *Partition {
	p := &Partition{TopicPartition: tp, state: s, mode: s.mode, isPaused: s.pauses.includes(tp.Topic)}
	p.assignment.isAnnounced = s.mode == ModeManual
	p.start.groupStart = offsetreset.UnknownGroupStart
	p.metadata.leaderEpoch = -1
	p.clearOffsets()
	if s.config.HasGroupID {
		p.fetch.needsCommittedOffset = true
	} else {
		p.fetch.reset.Kind = offsetreset.Undecided
	}
	p.updateFetchState()
	p.applyMetadata(s.metadata.snapshot)
	return p
}

// clearOffsets starts a new ownership, which makes every offset that was read so far stale.
func (p *Partition) clearOffsets() {
	p.ownership = kafka.Ownership(lastOwnership.Add(1))
	p.consumed = newConsumedOffsets(p.consumed.recordCount)
	p.commits.clear()
	p.ends.offsets, p.ends.isFetched = UnknownEndOffsets, false
	p.start.clear()
	p.fetch.needsValidation = false
}

// Ownership returns the fencing token of the offsets that are read from p.
func (p *Partition) Ownership() kafka.Ownership { return p.ownership }

// IsFetchable reports whether p may be fetched, and Poll may return its records.
func (p *Partition) IsFetchable() bool {
	return p.assignment.state == Active && p.fetch.state == Fetching && !p.IsSuspended()
}

// WrapError returns err with p's name and position, and the broker's address, which may be empty.
func (p *Partition) WrapError(broker string, err error) *kafka.PartitionError {
	return &kafka.PartitionError{Topic: p.Topic, Partition: p.Partition, Offset: p.consumed.position.Offset, Broker: broker, Err: err}
}

// Names returns the names of the partitions for which keep is true, or of all if keep is nil. The result is never nil.
func Names(partitions []*Partition, keep func(*Partition) bool) []kafka.TopicPartition {
	names := []kafka.TopicPartition{}
	for _, p := range partitions {
		if keep == nil || keep(p) {
			names = append(names, p.TopicPartition)
		}
	}
	return names
}
