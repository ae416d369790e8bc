package batch_test

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

var testPool = batch.Pool{MaxIdleBytes: 16 * mebibyte}

func TestBuffer_WastesAtMostOneEighth(t *testing.T) {
	for n := 0; n < 4*mebibyte; n += 1 + n/7 {
		buffer := testPool.NewBuffer(n)
		require.Len(t, buffer.Bytes, n)
		require.LessOrEqual(t, cap(buffer.Bytes), n+n/8+1)
		buffer.Release()
	}
}

func TestPool_ReusesAtMostMaxIdleBytes(t *testing.T) {
	pool := batch.Pool{MaxIdleBytes: 4096}
	released := map[*batch.Buffer]bool{} // keeps them from being collected
	for range 10 {
		released[pool.NewBuffer(1024)] = true
	}
	for buffer := range released {
		buffer.Release()
	}
	reusedCount := 0
	for range 10 {
		if released[pool.NewBuffer(1024)] {
			reusedCount++
		}
	}
	require.Equal(t, 4, reusedCount)
}

func TestPool_DoesNotKeepIdleBuffersLive(t *testing.T) {
	buffer := testPool.NewBuffer(mebibyte)
	pointer := weak.Make(buffer)
	buffer.Release()
	runtime.GC()
	require.Nil(t, pointer.Value())
	require.Len(t, testPool.NewBuffer(mebibyte).Bytes, mebibyte)
}
