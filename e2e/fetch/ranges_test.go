package fetch

import (
	"testing"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
)

// This test is not parallel, so it ends before the others create their consumers.
func TestRangeFetch_KeepsTheGuaranteesOfSequentialFetches(t *testing.T) {
	fetcher.ForceRangeFetches.Store(true)
	t.Cleanup(func() { fetcher.ForceRangeFetches.Store(false) })
	t.Run("transactions", TestIsolationLevel_InterleavedTransactionsAcrossFetches)
	t.Run("compaction", TestSeek_IntoCompactedBatchTail)
	t.Run("large records", TestFetch_DeliversRecordAboveFetchLimitsAmongTruncatedBatches)
}
