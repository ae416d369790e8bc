package fetcher

import (
	"math"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

// batchEstimate predicts a partition's next batches from its recent ones. A Fetch starts at an offset but is limited in bytes,
// and a broker cuts off the last batch. What is cut off or overlaps the next range is wasted, so sizes follow the batches.
//
// The zero value knows nothing.
type batchEstimate struct {
	batchCount          int
	meanBytes, maxBytes float64 // of a batch
	meanSpan, maxSpan   float64 // the offsets of a batch
}

const (
	// These are the weights of the earlier batches against those of a new response, for the means and for the maximums.
	meanHistoryCount = 8
	maxHistoryCount  = 64

	// minBatchesPerRange is the fewest batches of unequal sizes for which one cut-off batch is an acceptable waste.
	minBatchesPerRange = 10

	// singleBatchBytes requests exactly one batch: a broker sends the first batch of a response whole, whatever the limit.
	singleBatchBytes = 1
)

func (e *batchEstimate) isKnown() bool { return e.batchCount > 0 }

func (e *batchEstimate) update(sizes batch.Sizes) {
	count := float64(sizes.Count)
	blend := func(value *float64, sample float64, historyCount int) {
		*value += (sample - *value) * count / (count + float64(min(historyCount, e.batchCount)))
	}
	blend(&e.meanBytes, float64(sizes.Bytes)/count, meanHistoryCount)
	blend(&e.meanSpan, float64(sizes.Offsets)/count, meanHistoryCount)
	if e.batchCount >= meanHistoryCount {
		blend(&e.maxBytes, float64(sizes.MaxBatchBytes), maxHistoryCount)
		blend(&e.maxSpan, float64(sizes.MaxBatchSpan), maxHistoryCount)
	}
	e.batchCount = min(e.batchCount+sizes.Count, maxHistoryCount)
	e.maxBytes = max(e.maxBytes, float64(sizes.MaxBatchBytes))
	e.maxSpan = max(e.maxSpan, float64(sizes.MaxBatchSpan))
}

// estimateBytes returns the size of that many offsets.
func (e *batchEstimate) estimateBytes(offsetCount int64) int {
	return int(min(float64(offsetCount)*e.meanBytes/e.meanSpan, maxSizeEstimate))
}

// rangeSize is the size of one partition in a Fetch.
type rangeSize struct {
	maxBytes      int   // partition_max_bytes
	expectedBytes int   // of the response
	offsetCount   int64 // that the response is expected to cover at least
}

// sizeRange returns a range of about targetBytes, or of one batch if that is larger, which wastes little.
func (e *batchEstimate) sizeRange(targetBytes int) rangeSize {
	target := float64(targetBytes)
	batchCount := max(math.Floor(target/e.maxBytes), 1)
	// For the range to reach the next one, it needs one more batch and some tolerance. A small one risks a gap instead.
	margin := min(e.maxBytes+target/100, target/16)
	hasEqualBatches := e.batchCount >= meanHistoryCount && e.maxBytes-e.meanBytes < e.meanBytes/32
	switch {
	case hasEqualBatches:
		size := int(batchCount * e.maxBytes * 1.002)
		return rangeSize{maxBytes: size, expectedBytes: size, offsetCount: toOffsetCount(batchCount * e.meanSpan)}
	case target >= minBatchesPerRange*e.meanBytes:
		return rangeSize{maxBytes: targetBytes, expectedBytes: targetBytes, offsetCount: toOffsetCount((target - margin) / e.meanBytes * e.meanSpan)}
	default: // two ranges must not start in one batch
		return rangeSize{maxBytes: singleBatchBytes, expectedBytes: int(e.maxBytes), offsetCount: e.estimateLongestSpan()}
	}
}

// estimateLongestSpan returns a span that few batches exceed. The fewer there have been, the more it adds to their longest.
func (e *batchEstimate) estimateLongestSpan() int64 {
	return toOffsetCount(e.maxSpan * (1 + 2*meanHistoryCount/float64(max(e.batchCount, 4))))
}

// sizeGap returns a range of at most about targetBytes, for a gap of that many offsets.
func (e *batchEstimate) sizeGap(offsetCount int64, targetBytes int) rangeSize {
	gapBytes := e.estimateBytes(offsetCount)
	if gapBytes >= targetBytes || float64(targetBytes) < minBatchesPerRange*e.meanBytes {
		size := e.sizeRange(min(gapBytes, targetBytes))
		size.offsetCount = min(size.offsetCount, offsetCount)
		return size
	}
	gapBytes += gapBytes/16 + batch.HeaderSize
	return rangeSize{maxBytes: gapBytes, expectedBytes: max(gapBytes, int(e.maxBytes)), offsetCount: offsetCount}
}

func toOffsetCount(offsets float64) int64 { return int64(min(max(math.Round(offsets), 1), 1<<52)) }
