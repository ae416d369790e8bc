package listener

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kafkaconsumer/kafka-consumer/internal/memtest"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const exampleDueMillis = 1_800_000_000_000

func newExampleSet() finishedSet {
	return finishedSet{
		start: 100, end: 400, incompleteOffsets: []int64{100, 102, 301}, epochs: []epochStart{{100, 3}, {150, 4}},
		blockedKeys: []blockedKey{{102, 0xdeadbeef, true}}, blockedRecordCount: 7, skippedOffsets: []int64{500},
		retries: map[int64]savedRetry{100: {attempts: 2, dueMillis: exampleDueMillis}, 301: {maxBatchSize: 8, dueMillis: exampleDueMillis - 5}},
	}
}

func TestFinishedSet_FormatIsStable(t *testing.T) {
	const metadata = "kconsumer/1 topic=AQAAAAAAAAAAAAAAAAAAAA finished=2.ZKwCAgAEMgUDRmCARkCgd99W7wcBiJACAAj7n_HCsTQCAAUL"
	require.Equal(t, metadata, withFinishedSet(kafka.Offset{}, newExampleSet(), [16]byte{1}).Metadata)
	require.Equal(t, newExampleSet(), parseFinishedSet(kafka.Offset{Offset: 100, Metadata: metadata}, [16]byte{1}))
}

func TestFinishedSet_FirstVersionIsReadable(t *testing.T) {
	const metadata = "kconsumer/1 topic=AQAAAAAAAAAAAAAAAAAAAA finished=ZKwCAgAEMgUAAscB"
	expected := finishedSet{start: 100, end: 400, incompleteOffsets: []int64{100, 102, 301}, epochs: []epochStart{{100, 3}, {150, 4}}}
	require.Equal(t, expected, parseFinishedSet(kafka.Offset{Offset: 100, Metadata: metadata}, [16]byte{1}))
}

func newStridedSet(count int, stride int64) finishedSet {
	set := finishedSet{end: int64(count) * stride, epochs: []epochStart{{0, 0}}}
	for offset := int64(0); offset < set.end; offset += stride {
		set.incompleteOffsets = append(set.incompleteOffsets, offset)
	}
	return set
}

func TestFinishedSet_OversizedSetIsTruncated(t *testing.T) {
	set := newStridedSet(20_000, 2)
	truncated := decodeFinishedSet(set.encode(), false)
	require.EqualValues(t, 20_000, truncated.end)
	require.Equal(t, set.incompleteOffsets[:10_000], truncated.incompleteOffsets)
}

// docs/listener.md states these bounds.
func TestSetShape_DocumentedBoundsFit(t *testing.T) {
	for _, shape := range []setShape{
		{span: 10_000, incompleteCount: 10_000},
		{span: 100 * 2000, incompleteCount: 2000},
		{span: 100_000 * 1000, incompleteCount: 1000},
		{span: 1_000_000, incompleteCount: 300, blockedKeyCount: 300},
	} {
		shape.epochCount = 1
		assert.True(t, shape.fitsInCommit(), "%+v", shape)
	}
}

func TestFinishedSet_MergedRetriesAreNeverEarlyAndNeverGainAttempts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stride := rapid.SampledFrom([]int64{1, 2, 100, 1 << 30}).Draw(t, "stride")
		count := rapid.IntRange(1, 11_000).Draw(t, "count")
		for !(setShape{span: int64(count) * stride, incompleteCount: count, epochCount: 1}).fitsInCommit() {
			count--
		}
		set := newStridedSet(count, stride)
		set.retries = map[int64]savedRetry{}
		retryStride := rapid.IntRange(1, 50).Draw(t, "stride of failing records")
		for i := 0; i < count; i += retryStride {
			set.retries[set.incompleteOffsets[i]] = savedRetry{attempts: 1 + i%7, dueMillis: exampleDueMillis + int64(i*7919%30_000)}
		}
		decoded := decodeFinishedSet(set.encode(), false)
		require.True(t, slices.Equal(set.incompleteOffsets, decoded.incompleteOffsets))
		require.Len(t, decoded.retries, len(set.retries))
		for offset, expected := range set.retries {
			actual := decoded.retries[offset]
			isSafe := actual.dueMillis >= expected.dueMillis && actual.attempts <= expected.attempts && actual.attempts > 0
			if !isSafe || len(set.retries) <= 400 && count <= 400 && stride == 1 && actual != expected {
				t.Fatalf("offset %d: expected %+v, actual %+v", offset, expected, actual)
			}
		}
	})
}

func FuzzFinishedSet(f *testing.F) {
	f.Add(newExampleSet().encode(), false)
	f.Add(finishedSet{start: 5, end: math.MaxInt64, incompleteOffsets: []int64{5, 9}, epochs: []epochStart{{5, -1}, {7, math.MaxInt32}}}.encode(), false)
	f.Add([]byte{0, 1, 0xff, 0xff, 0xff, 0x7f}, true)
	f.Add([]byte{0, 9, 1, 0, 1, 2, 0, 3}, true)
	f.Fuzz(func(t *testing.T, encoded []byte, isFirstVersion bool) {
		var set finishedSet
		memtest.AllocatesUnder(t, 4<<20, func() { set = decodeFinishedSet(encoded, isFirstVersion) })
		require.True(t, 0 <= set.start && set.start <= set.end && slices.IsSorted(set.incompleteOffsets) && slices.IsSorted(set.skippedOffsets))
		again := decodeFinishedSet(set.encode(), false)
		require.Equal(t, set.start, again.start)
		require.True(t, slices.Equal(sliceOffsets(set.incompleteOffsets, 0, again.end), again.incompleteOffsets))
	})
}
