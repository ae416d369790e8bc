package batch_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/memtest"
)

// measureRequiredBytes returns the capacity that b requires, and checks that measuring it allocates less than
// allocationLimit.
func measureRequiredBytes(t *testing.T, b batchtest.Batch, allocationLimit int) int {
	log := b.Encode()
	buffer := testPool.NewBuffer(len(log))
	copy(buffer.Bytes, log)
	runs, _, err := splitBuffer(buffer, 0, nil)
	require.NoError(t, err)
	memtest.AllocatesUnder(t, allocationLimit, func() { _, err = (&batch.Decoder{Limit: 256 * mebibyte}).Decode(&runs[0], 1) })
	var required batch.CapacityError
	require.ErrorAs(t, err, &required)
	return int(required)
}

func TestZstd_MeasuringDoesNotAllocateDeclaredWindow(t *testing.T) {
	const size = 20 * mebibyte
	require.InDelta(t, size, measureRequiredBytes(t, batchtest.Zeros(batchtest.ZstdLargeWindow, 0, size), 8*mebibyte), 100)
}

func TestZstd_MeasuresFrameWithLargeWindow(t *testing.T) {
	codec := batchtest.Codec{ID: batchtest.Zstd.ID, Compress: func(b []byte) []byte {
		var out bytes.Buffer
		w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(64*mebibyte))
		require.NoError(t, err)
		_, err = w.Write(b)
		require.NoError(t, err)
		require.NoError(t, w.Close())
		return out.Bytes()
	}}
	randomBytes := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes)
	b := batchtest.Zeros(codec, 0, 0)
	b.Records[0].Value = slices.Concat(randomBytes, make([]byte, 5*mebibyte), randomBytes)
	require.Less(t, len(b.Encode()), len(randomBytes)*3/2, "the second copy refers to the first")

	require.InDelta(t, len(b.Records[0].Value), measureRequiredBytes(t, b, 24*mebibyte), 100)
}

func TestZstd_SkippableFramesAddNoSize(t *testing.T) {
	skippable := []byte{0x50, 0x2a, 0x4d, 0x18, 3, 0, 0, 0, 1, 2, 3}
	codec := batchtest.Codec{ID: batchtest.Zstd.ID, Compress: func(b []byte) []byte {
		return slices.Concat(skippable, batchtest.ZstdUnsized.Compress(b), skippable)
	}}
	require.Equal(t, measureRequiredBytes(t, batchtest.Zeros(batchtest.Zstd, 0, 1000), mebibyte), measureRequiredBytes(t, batchtest.Zeros(codec, 0, 1000), 8*mebibyte))
}
