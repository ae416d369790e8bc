package listener

import (
	"hash/crc32"
	"math"
	"slices"
)

// maxSkippedCount bounds finishedSet.skippedOffsets, for which a commit reserves space.
const maxSkippedCount = 32

// finishedSet is a partition's progress beyond its committed offset. It contains skippedOffsets, and every record in
// [start, end) except incompleteOffsets and the records of blockedKeys. Because it describes the unfinished records, its
// maximum size grows only when a record is tracked, never when a handler returns.
type finishedSet struct {
	start, end        int64
	incompleteOffsets []int64 // ascending
	epochs            []epochStart

	blockedKeys        []blockedKey // ascending by offset
	blockedRecordCount int64        // records of blockedKeys that are not in incompleteOffsets

	skippedOffsets []int64              // ascending; they may be beyond end
	retries        map[int64]savedRetry // by offset, for some of incompleteOffsets
}

// epochStart is the first offset of a leader epoch. An offset and an epoch together identify a record, even after a log
// truncation.
type epochStart struct {
	offset int64
	epoch  int32
}

// blockedKey states that all records of a key are unfinished from offset on, however many they are.
type blockedKey struct {
	offset       int64
	checksum     uint32 // of the key; a collision only makes finished records run again
	isVerifiable bool   // the record at offset has this key
}

// savedRetry is the part of a record's retryState that its partition's next owner inherits.
type savedRetry struct {
	attempts     int
	maxBatchSize int   // 0 means no limit
	dueMillis    int64 // Unix time
}

func computeKeyChecksum(key []byte) uint32 {
	if key == nil {
		return math.MaxUint32 // the checksum of the empty key is 0
	}
	return crc32.ChecksumIEEE(key)
}

func containsOffset(ascending []int64, offset int64) bool {
	_, found := slices.BinarySearch(ascending, offset)
	return found
}

// sliceOffsets returns the part of ascending that is in [start, end).
func sliceOffsets(ascending []int64, start, end int64) []int64 {
	first, _ := slices.BinarySearch(ascending, start)
	limit, _ := slices.BinarySearch(ascending, max(start, end))
	return ascending[first:limit:limit]
}

func (s *finishedSet) isEmpty() bool { return s.end <= s.start && len(s.skippedOffsets) == 0 }

// recordStatus is what a finishedSet states about a record in [start, end), apart from skippedOffsets.
type recordStatus uint8

const (
	statusFinished   recordStatus = iota
	statusIncomplete              // in incompleteOffsets
	statusBlocked                 // covered by blockedKeys alone
	statusMismatch                // the set describes another record at that offset, as after a log truncation
)

// lookUp returns the status of the record at offset, which is below s.end.
func (s *finishedSet) lookUp(offset int64, epoch int32, key []byte) recordStatus {
	if listed, found := findEpoch(s.epochs, offset); !found || listed != epoch {
		return statusMismatch
	}
	status := statusFinished
	if len(s.blockedKeys) > 0 {
		checksum := computeKeyChecksum(key)
		for _, blocked := range s.blockedKeys {
			if blocked.offset > offset {
				break
			}
			if blocked.checksum == checksum {
				status = statusBlocked
			} else if blocked.offset == offset && blocked.isVerifiable { // an interceptor now rewrites keys differently
				return statusMismatch
			}
		}
	}
	if containsOffset(s.incompleteOffsets, offset) {
		return statusIncomplete
	}
	return status
}

// findEpoch returns the leader epoch at offset, or -1 if offset precedes epochs.
func findEpoch(epochs []epochStart, offset int64) (epoch int32, found bool) {
	for _, start := range slices.Backward(epochs) {
		if start.offset <= offset {
			return start.epoch, true
		}
	}
	return -1, false
}

// truncate lowers s.end to end. It does not write to the slices' elements.
func (s *finishedSet) truncate(end int64) {
	s.end = end
	s.incompleteOffsets = sliceOffsets(s.incompleteOffsets, s.start, end)
	for len(s.epochs) > 1 && s.epochs[len(s.epochs)-1].offset >= end {
		s.epochs = s.epochs[:len(s.epochs)-1]
	}
	for len(s.blockedKeys) > 0 && s.blockedKeys[len(s.blockedKeys)-1].offset >= end {
		s.blockedKeys = s.blockedKeys[:len(s.blockedKeys)-1]
	}
	s.blockedRecordCount = min(s.blockedRecordCount, end-s.start)
}
