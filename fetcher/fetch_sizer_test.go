package fetcher

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFetchSizer_FollowsTheDurationOfAFetch(t *testing.T) {
	for name, test := range map[string]struct {
		responseBytes int
		transferTime  time.Duration
		isSingleBatch bool
		expectedSize  int
	}{
		"very short":            {4 << 20, 10 * time.Millisecond, false, 16 << 20},
		"short":                 {4 << 20, 100 * time.Millisecond, false, 8 << 20},
		"short but small":       {1 << 10, 0, false, 4 << 20},
		"short with one batch":  {300 << 10, 0, true, 16 << 20},
		"eight round trips":     {4 << 20, 200 * time.Millisecond, false, 4 << 20},
		"long":                  {4 << 20, time.Second, false, 2 << 20},
		"long and not so large": {300 << 10, time.Second, false, minFetchBytes},
	} {
		z := fetchSizer{size: 4 << 20}
		z.recordLatency(20 * time.Millisecond)
		z.recordTransfer(test.responseBytes, test.transferTime, test.isSingleBatch)
		require.Equal(t, test.expectedSize, z.size, name)
	}
}
