package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWorkload_CompactedOffsetsHaveGapsByRegion(t *testing.T) {
	w := Workload{Records: 5 * regionRecords, Partitions: 1, Compacted: true}
	getGapBefore := func(n int64) int64 { return w.offset(n) - w.offset(n-1) - 1 }

	assert.Zero(t, w.offset(0))
	for n, expected := range map[int64]int64{
		regionRecords - 1: 0, regionRecords: 1, 2 * regionRecords: 8, 3*regionRecords - 1: 8, 3 * regionRecords: 0,
		w.Records - 2: 1, w.Records - 1: 0,
	} {
		assert.Equal(t, expected, getGapBefore(n), "record %d", n)
	}
}
