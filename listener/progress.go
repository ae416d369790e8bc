package listener

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// ErrFinished is the error for skipping a record that is already finished.
var ErrFinished = errors.New("the record is already finished")

var errTooManySkips = fmt.Errorf("a commit lists at most %d skipped records behind an unfinished one: skip the earliest records first", maxSkippedCount)

// Progress is what a commit, or an offset in an [OffsetStore], states about the records of its partition. It is for
// tools that inspect a group or edit a stopped one. It does no I/O.
type Progress struct {
	commit  kconsumer.Offset
	topicID [16]byte
	set     finishedSet
}

// ParseProgress reads the finished set in commit.Metadata. topicID is the topic's current ID, or zero if that is unknown.
// If there is no valid set for that topic, the records before commit.Offset are finished and no others.
func ParseProgress(commit kconsumer.Offset, topicID [16]byte) Progress {
	set := parseFinishedSet(commit, topicID)
	if set.isEmpty() {
		set = finishedSet{start: commit.Offset, end: commit.Offset}
	}
	return Progress{commit: commit, topicID: topicID, set: set}
}

// CountUnfinished returns the number of unfinished records before the offset end. Like lag, it counts every offset past
// the finished set as a record.
func (p Progress) CountUnfinished(end int64) int64 {
	start := p.commit.Offset
	setEnd := min(max(p.set.end, start), end)
	listedCount := int64(len(sliceOffsets(p.set.incompleteOffsets, start, setEnd))) + p.set.blockedRecordCount
	laterCount := end - setEnd - int64(len(sliceOffsets(p.set.skippedOffsets, setEnd, end)))
	return max(min(listedCount, setEnd-start), 0) + laterCount
}

// IsFinished reports whether a listener that starts from the commit would not pass r to its handler.
func (p Progress) IsFinished(r kconsumer.Record) bool {
	return r.Offset < p.commit.Offset || containsOffset(p.set.skippedOffsets, r.Offset) || p.lookUp(r) == statusFinished
}

func (p Progress) lookUp(r kconsumer.Record) recordStatus {
	if r.Offset >= p.set.end {
		return statusMismatch
	}
	return p.set.lookUp(r.Offset, r.LeaderEpoch.Int32(), r.Key)
}

// Skip returns the commit with r finished. The status and retry state of every other record, and the other fields of the
// metadata, stay as they are. If r is finished, the error wraps [ErrFinished].
func (p Progress) Skip(r kconsumer.Record) (kconsumer.Offset, error) {
	commit, set := p.commit, p.set
	if p.IsFinished(r) {
		return commit, newRecordError(r.TopicPartition(), r.Offset, ErrFinished)
	}
	if p.lookUp(r) == statusBlocked {
		set.blockedRecordCount = max(set.blockedRecordCount-1, 0)
	}
	set.incompleteOffsets = slices.DeleteFunc(slices.Clone(set.incompleteOffsets), func(offset int64) bool { return offset == r.Offset })
	if r.Offset == commit.Offset {
		commit.Offset++
		commit.LeaderEpoch = r.LeaderEpoch
	}
	set.skippedOffsets = sliceOffsets(set.skippedOffsets, commit.Offset, math.MaxInt64)
	if !(Progress{commit: commit, set: set}).IsFinished(r) {
		if len(set.skippedOffsets) >= maxSkippedCount {
			return p.commit, newRecordError(r.TopicPartition(), r.Offset, errTooManySkips)
		}
		set.skippedOffsets = slices.Sorted(slices.Values(append(set.skippedOffsets, r.Offset)))
	}
	if _, hasSet := commit.Field(finishedField); hasSet && set.isEmpty() { // it was for another topic ID, or is used up
		return commit.WithField(finishedField, ""), nil
	}
	return withFinishedSet(commit, set, p.topicID), nil
}

func newRecordError(tp kconsumer.TopicPartition, offset int64, err error) error {
	return &kconsumer.PartitionError{Topic: tp.Topic, Partition: tp.Partition, Offset: offset, Err: err}
}
