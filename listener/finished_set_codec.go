package listener

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// The listener's fields of the commit metadata, both in unpadded URL-safe base64:
//
//	topic     the topic ID, as Kafka's tools print it
//	finished  "2." and then a finishedSet as a bit stream (see bitWriter)
//
// The stream has, in this order:
//
//	header        varints: start, end-start, the epoch count, and for each epoch its offset delta and its number plus one
//	incomplete    an offset list from start
//	blocked keys  an offset list from start with minDelta 0; for each key a 32-bit checksum and a flag; a varint record count
//	skipped       an offset list from start
//	retries       a varint group count. If that is not 0: for each group, varints of the attempts, the batch size limit and the
//	              due time's delta from the previous group's; then for each incomplete offset a flag and, if set, a group index
//
// The first release wrote no "2.", the same header, and then each incomplete offset's delta as a varint.
const (
	topicField    = "topic"
	finishedField = "finished"
	versionPrefix = "2."

	// maxSetBytes is what remains of a broker's 4,096 bytes of metadata after the other fields and base64.
	maxSetBytes = 2858
	// maxStoredSetBytes is the size of the largest set that any release has written.
	maxStoredSetBytes = 2980
	// maxEpochBytes is the maximum encoded size of an epochStart.
	maxEpochBytes = binary.MaxVarintLen64 + binary.MaxVarintLen32
	// setOverheadBytes covers the header, the counts, the skipped offsets, one retry group and one more epoch.
	setOverheadBytes = 240

	checksumBits = 32
	// maxRetryGroupCount is about how many retry groups fit in an otherwise empty set.
	maxRetryGroupCount = 512
	// maxDueMillis is the end of the year 9999.
	maxDueMillis = 253_402_300_799_999
)

var fieldEncoding = base64.RawURLEncoding

// setShape is what bounds the encoded size of a finishedSet.
type setShape struct {
	span                                         int64 // end-start
	incompleteCount, blockedKeyCount, epochCount int
}

// fitsInCommit reports whether every set of this shape, or of a smaller one, is encoded without truncation.
func (s setShape) fitsInCommit() bool {
	availableBits := 8 * (maxSetBytes - setOverheadBytes - s.epochCount*maxEpochBytes)
	bitCount := measureOffsetBits(s.incompleteCount, max(s.span-int64(s.incompleteCount), 0)) + s.incompleteCount +
		measureOffsetBits(s.blockedKeyCount, s.span) + s.blockedKeyCount*(checksumBits+1)
	return bitCount <= availableBits
}

// encode returns at most maxSetBytes. If s needs more, it first merges retry groups, and then truncates s, which only
// makes more records run again.
func (s finishedSet) encode() []byte {
	for {
		var w bitWriter
		s.writeRecords(&w)
		retries, distinctCount := s.sortRetries()
		groupCount := min(distinctCount, maxRetryGroupCount)
		for groupCount > 1 && w.bitCount+len(s.incompleteOffsets)+len(retries)*bits.Len(uint(groupCount-1)) > 8*maxSetBytes {
			groupCount /= 2 // the group indexes alone would not fit
		}
		for ; len(w.bytes) <= maxSetBytes; groupCount /= 2 {
			complete := bitWriter{slices.Clone(w.bytes), w.bitCount}
			s.writeRetries(&complete, retries, groupCount)
			if len(complete.bytes) <= maxSetBytes {
				return complete.bytes
			}
			if groupCount <= 1 {
				break
			}
		}
		if s.end == s.start {
			s.skippedOffsets = s.skippedOffsets[:len(s.skippedOffsets)/2]
		}
		s.truncate(s.start + (s.end-s.start)/2)
	}
}

func (s finishedSet) writeRecords(w *bitWriter) {
	w.writeVarint(s.start)
	w.writeVarint(s.end - s.start)
	w.writeVarint(int64(len(s.epochs)))
	previous := s.start
	for _, start := range s.epochs {
		offset := min(max(start.offset, s.start), s.end)
		w.writeVarint(offset - previous)
		w.writeVarint(int64(start.epoch) + 1)
		previous = offset
	}
	w.writeOffsets(s.incompleteOffsets, s.start, 1)
	keyOffsets := make([]int64, len(s.blockedKeys))
	for i, key := range s.blockedKeys {
		keyOffsets[i] = key.offset
	}
	w.writeOffsets(keyOffsets, s.start, 0)
	for _, key := range s.blockedKeys {
		w.writeBits(uint64(key.checksum), checksumBits)
		w.writeFlag(key.isVerifiable)
	}
	w.writeVarint(s.blockedRecordCount)
	w.writeOffsets(s.skippedOffsets, s.start, 1)
}

// indexedRetry is the retry state of incompleteOffsets[index].
type indexedRetry struct {
	savedRetry
	index int
}

// sortRetries returns the retry states by attempts, batch size limit and due time, and the number of distinct ones.
func (s finishedSet) sortRetries() (retries []indexedRetry, distinctCount int) {
	for index, offset := range s.incompleteOffsets {
		if retry, found := s.retries[offset]; found {
			retries = append(retries, indexedRetry{savedRetry: retry, index: index})
		}
	}
	slices.SortFunc(retries, func(a, b indexedRetry) int {
		if order := cmp.Or(a.attempts-b.attempts, a.maxBatchSize-b.maxBatchSize); order != 0 {
			return order
		}
		return cmp.Compare(a.dueMillis, b.dueMillis)
	})
	for i := range retries {
		if i == 0 || retries[i].savedRetry != retries[i-1].savedRetry {
			distinctCount++
		}
	}
	return retries, distinctCount
}

// findGroupStarts divides retries into at most maxCount runs, and returns the index at which each starts. If states must be
// merged, the due times in a run are as close as maxCount allows, so that one long delay does not postpone other records.
func findGroupStarts(retries []indexedRetry, maxCount int) (starts []int) {
	divide := func(maxSpreadMillis int64, separatesAttempts bool) (count int) {
		starts = starts[:0]
		var first savedRetry
		var earliest, latest int64
		for i, retry := range retries {
			earliest, latest = min(earliest, retry.dueMillis), max(latest, retry.dueMillis)
			hasOtherAttempts := retry.attempts != first.attempts || retry.maxBatchSize != first.maxBatchSize
			if i == 0 || latest-earliest > maxSpreadMillis || separatesAttempts && hasOtherAttempts {
				starts = append(starts, i)
				first, earliest, latest = retry.savedRetry, retry.dueMillis, retry.dueMillis
			}
		}
		return len(starts)
	}
	if divide(0, true) <= maxCount {
		return starts
	}
	separatesAttempts := divide(math.MaxInt64, true) <= maxCount/2
	exponent := sort.Search(62, func(exponent int) bool { return divide(1<<exponent, separatesAttempts) <= maxCount })
	divide(1<<exponent, separatesAttempts)
	return starts
}

// writeRetries divides the retries into at most maxGroupCount groups. A group has the fewest attempts and the latest due time of
// its retries, so no record is retried early, or sent to the dead letters early.
func (s finishedSet) writeRetries(w *bitWriter, retries []indexedRetry, maxGroupCount int) {
	starts := findGroupStarts(retries, maxGroupCount)
	groupCount := len(starts)
	w.writeVarint(int64(groupCount))
	if groupCount == 0 {
		return
	}
	type group struct {
		savedRetry
		writtenIndex int
	}
	groups := make([]*group, 0, groupCount)
	groupOfOffset := make([]*group, len(s.incompleteOffsets))
	for i, retry := range retries {
		if len(groups) < groupCount && i == starts[len(groups)] {
			groups = append(groups, &group{savedRetry: retry.savedRetry})
		}
		last := groups[len(groups)-1]
		last.dueMillis = max(last.dueMillis, retry.dueMillis)
		groupOfOffset[retry.index] = last
	}
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.dueMillis, b.dueMillis) })
	var previousMillis int64
	for i, g := range groups {
		w.writeVarint(int64(g.attempts))
		w.writeVarint(int64(g.maxBatchSize))
		w.writeVarint(g.dueMillis - previousMillis)
		previousMillis = g.dueMillis
		g.writtenIndex = i
	}
	for _, g := range groupOfOffset {
		w.writeFlag(g != nil)
		if g != nil {
			w.writeBits(uint64(g.writtenIndex), bits.Len(uint(groupCount-1)))
		}
	}
}

// decodeFinishedSet returns the empty set for malformed input.
func decodeFinishedSet(encoded []byte, isFirstVersion bool) finishedSet {
	r := &bitReader{bytes: encoded, isMalformed: len(encoded) > maxStoredSetBytes}
	var s finishedSet
	s.start = r.readDelta(0, math.MaxInt64)
	s.end = r.readDelta(s.start, math.MaxInt64)
	offset := s.start
	for range r.readCount(16) {
		offset = r.readDelta(offset, s.end)
		s.epochs = append(s.epochs, epochStart{offset, int32(r.readDelta(0, math.MaxInt32+1) - 1)})
	}
	if isFirstVersion {
		s.readFirstVersionOffsets(r)
	} else {
		s.readRecords(r)
		s.readRetries(r)
	}
	if !r.require(r.countRemainingBits() < 8) {
		return finishedSet{}
	}
	return s
}

func (s *finishedSet) readFirstVersionOffsets(r *bitReader) {
	for offset := s.start; !r.isMalformed && r.countRemainingBits() > 0; {
		offset = r.readDelta(offset, s.end-1)
		s.incompleteOffsets = append(s.incompleteOffsets, offset)
	}
	s.incompleteOffsets = slices.Compact(s.incompleteOffsets)
}

func (s *finishedSet) readRecords(r *bitReader) {
	s.incompleteOffsets = r.readOffsets(s.start, s.end, 1)
	for _, offset := range r.readOffsets(s.start, s.end, 0) {
		key := blockedKey{offset: offset, checksum: uint32(r.readBits(checksumBits)), isVerifiable: r.readFlag()}
		if !r.isMalformed {
			s.blockedKeys = append(s.blockedKeys, key)
		}
	}
	s.blockedRecordCount = r.readDelta(0, s.end-s.start)
	s.skippedOffsets = r.readOffsets(s.start, math.MaxInt64, 1)
}

func (s *finishedSet) readRetries(r *bitReader) {
	groups := make([]savedRetry, r.readCount(24))
	if len(groups) == 0 {
		return
	}
	var dueMillis int64
	for i := range groups {
		groups[i].attempts = int(r.readDelta(0, math.MaxInt32))
		groups[i].maxBatchSize = int(r.readDelta(0, math.MaxInt32))
		dueMillis = r.readDelta(dueMillis, maxDueMillis)
		groups[i].dueMillis = dueMillis
	}
	s.retries = map[int64]savedRetry{}
	for _, offset := range s.incompleteOffsets {
		if !r.readFlag() {
			continue
		}
		if index := r.readBits(bits.Len(uint(len(groups) - 1))); r.require(index < uint64(len(groups))) {
			s.retries[offset] = groups[index]
		}
	}
}

func withTopicID(o kconsumer.Offset, id [16]byte) kconsumer.Offset {
	if id == [16]byte{} {
		return o
	}
	return o.WithField(topicField, fieldEncoding.EncodeToString(id[:]))
}

// parseTopicID returns the topic ID in o's metadata, or zero if it has none.
func parseTopicID(o kconsumer.Offset) (id [16]byte) {
	text, _ := o.Field(topicField)
	if decoded, err := fieldEncoding.DecodeString(text); err == nil && len(decoded) == len(id) {
		copy(id[:], decoded)
	}
	return id
}

// hasOtherTopicID reports whether id and the topic ID in o's metadata are both known, and differ.
func hasOtherTopicID(o kconsumer.Offset, id [16]byte) bool {
	text, found := o.Field(topicField)
	return found && id != [16]byte{} && text != fieldEncoding.EncodeToString(id[:])
}

func withFinishedSet(o kconsumer.Offset, set finishedSet, topicID [16]byte) kconsumer.Offset {
	if set.isEmpty() {
		return o
	}
	return withTopicID(o, topicID).WithField(finishedField, versionPrefix+fieldEncoding.EncodeToString(set.encode()))
}

// parseFinishedSet returns the set in the commit's metadata. It is empty if the commit was moved back, as for a replay,
// or belongs to another topic ID.
func parseFinishedSet(commit kconsumer.Offset, topicID [16]byte) finishedSet {
	text, _ := commit.Field(finishedField)
	text, hasVersion := strings.CutPrefix(text, versionPrefix)
	encoded, err := fieldEncoding.DecodeString(text)
	if set := decodeFinishedSet(encoded, !hasVersion); err == nil && commit.Offset >= set.start && !hasOtherTopicID(commit, topicID) {
		return set
	}
	return finishedSet{}
}
