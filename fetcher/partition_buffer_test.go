package fetcher

import (
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
)

const recordsPerBatch = 4

// newRange returns what a fetch from start gets of a log whose batches have recordsPerBatch records each.
func newRange(t *testing.T, start int64, batchCount int) offsetRange {
	var data []byte
	for i := range int64(batchCount) {
		data = append(data, batchtest.Dense(batchtest.None, (start/recordsPerBatch+i)*recordsPerBatch, recordsPerBatch).Encode()...)
	}
	buffer := new(batch.Pool).NewBuffer(len(data))
	defer buffer.Release()
	copy(buffer.Bytes, data)
	splitter := batch.NewSplitter(start, nil)
	run, _, err := splitter.Split(buffer)
	require.NoError(t, err)
	return offsetRange{start: start, end: splitter.Next, run: run, size: len(data)}
}

func decodeAll(b *partitionBuffer, fetches []*completedFetch) {
	decoder := batch.Decoder{Limit: 1 << 20}
	for _, fetch := range fetches {
		for fetch.needsDecoding {
			chunk, err := decoder.Decode(&fetch.run, 1<<20)
			b.completeDecoding(fetch, chunk, err)
		}
	}
}

func takeOffsets(b *partitionBuffer, limit int) (offsets []int64) {
	b.take(limit, func(chunk *batch.Chunk, entries []batch.Entry, _ int64) bool {
		for i := range entries {
			offsets = append(offsets, chunk.Offset(&entries[i]))
		}
		return true
	})
	return offsets
}

func TestPartitionBuffer_YieldsRangesInOrderWhateverTheirOrderAndOverlap(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var limiter memoryLimiter
		b := newPartitionBuffer(&limiter, new(byteCounters))
		first := random.Int64N(10)
		b.reset(first)
		var ranges []offsetRange
		end := first
		for range 1 + random.IntN(8) {
			r := newRange(t, max(end-random.Int64N(10), 0), 1+random.IntN(4))
			ranges, end = append(ranges, r), max(end, r.end)
		}
		var actual []int64
		for _, i := range random.Perm(len(ranges)) {
			decodeAll(&b, b.add(ranges[i]))
			actual = append(actual, takeOffsets(&b, random.IntN(10))...)
			require.Equal(t, b.size(), limiter.usedBytes, "seed %d", seed)
		}
		actual = append(actual, takeOffsets(&b, 1000)...)

		require.Len(t, actual, int(end-first), "seed %d", seed)
		for i, offset := range actual {
			require.Equal(t, first+int64(i), offset, "seed %d", seed)
		}
		require.Equal(t, end, b.position, "seed %d", seed)
		require.Zero(t, limiter.usedBytes, "seed %d", seed)
		require.Zero(t, b.counters.buffered, "seed %d", seed)
		batchCount := int(end/recordsPerBatch - first/recordsPerBatch)
		require.EqualValues(t, newRange(t, first, batchCount).size, b.counters.delivered, "seed %d: each batch counts once", seed)
	}
}

func TestPartitionBuffer_ErrorFollowsTheRecordsBeforeIt(t *testing.T) {
	b := newPartitionBuffer(&memoryLimiter{}, new(byteCounters))
	b.reset(0)
	decodeAll(&b, b.add(newRange(t, 0, 1)))
	b.enqueueError("broker:9092", io.ErrUnexpectedEOF)
	require.Empty(t, b.add(newRange(t, 4, 1)))

	_, err := b.peekError()
	require.NoError(t, err)
	require.Equal(t, []int64{0, 1, 2, 3}, takeOffsets(&b, 100))
	_, err = b.peekError()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestPartitionBuffer_ResetReleasesEverythingAndIncrementsTheEpoch(t *testing.T) {
	var limiter memoryLimiter
	b := newPartitionBuffer(&limiter, new(byteCounters))
	b.reset(0)
	epoch := b.epoch
	decodeAll(&b, b.add(newRange(t, 0, 1)))
	b.add(newRange(t, 4, 1))
	b.add(newRange(t, 20, 1))
	require.Positive(t, limiter.decodedBytes)

	b.reset(50)
	require.Equal(t, memoryLimiter{}, limiter)
	require.Greater(t, b.epoch, epoch)
	require.EqualValues(t, 50, b.fetchOffset)
}
