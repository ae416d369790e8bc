package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDataset_CheckPrefixes(t *testing.T) {
	g := newGenerator(sampleWorkload)
	sumRecords := func(indexes ...int64) (totals Totals) {
		for _, n := range indexes {
			r := g.record(1, n)
			totals.AddRecord(n, r.Key, r.Value)
			for _, h := range r.Headers {
				totals.AddHeader(h.Key, h.Value)
			}
		}
		return totals
	}
	dataset := Dataset{generator: g}

	assert.NoError(t, dataset.CheckPrefixes([]Totals{{}, sumRecords(0, 1, 2)}))
	assert.ErrorContains(t, dataset.CheckPrefixes([]Totals{{}, sumRecords(0, 1, 3)}), "partition 1: checksum mismatch")
	assert.ErrorContains(t, dataset.CheckPrefixes([]Totals{{}, g.computePrefixTotals(1, g.RecordsIn(1)+1)}), "checksum mismatch")
}
