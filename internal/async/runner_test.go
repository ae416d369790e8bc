package async

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRunner_RunsFunctionsConcurrentlyAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		var goroutines sync.WaitGroup
		var finishedCount atomic.Int32
		r := NewRunner(ctx, &goroutines)
		for round := range int32(2) {
			for range 3 {
				r.Go(func() {
					time.Sleep(time.Second)
					finishedCount.Add(1)
				})
			}
			synctest.Sleep(time.Second)
			require.Equal(t, 3*(round+1), finishedCount.Load())
			require.True(t, r.hasIdle.Load())
		}
		cancel()
		goroutines.Wait()
	})
}
