package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// varintGrowth is how many bytes longer than its batch's average a record can be,
// as its offset delta and its length take more bytes.
const varintGrowth = 3

// batchStats sums up a topic's batches, headers included.
type batchStats struct {
	batches           int
	records           int
	uncompressedBytes int
	storedBytes       int
}

// String describes the average batch, and the size of them all.
func (s batchStats) String() string {
	if s.batches == 0 {
		return "no batches"
	}
	return fmt.Sprintf("%d batches, on average of %d records and %d bytes, stored in %d; %d MiB in all",
		s.batches, s.records/s.batches, s.uncompressedBytes/s.batches, s.storedBytes/s.batches, s.storedBytes>>20)
}

// verify reads w back, and fails unless the broker serves exactly the records,
// batch sizes and codec that it describes.
func (s *Seeder) verify(ctx context.Context, w Workload, expected Totals) (batchStats, error) {
	a := &batchValidator{expected: w, read: make(map[topicPartition]int64)}
	client, err := s.newClient(kgo.ConsumeTopics(w.Topics()...), kgo.WithHooks(a), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return batchStats{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	var read Totals
	for err == nil && read.Records < expected.Records {
		fetches := client.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			read.AddRecord(r.Offset, r.Key, r.Value)
			for _, h := range r.Headers {
				read.AddHeader(h.Key, h.Value)
			}
		}
		err = fetches.Err()
	}
	client.Close()

	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats, cmp.Or(a.firstErr, err, read.Check(expected))
}

// batchValidator checks each batch that franz-go reads.
type batchValidator struct {
	expected Workload

	mu       sync.Mutex
	stats    batchStats
	read     map[topicPartition]int64 // records
	firstErr error
}

type topicPartition struct {
	topic     string
	partition int32
}

// OnFetchBatchRead implements [kgo.HookFetchBatchRead].
func (a *batchValidator) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, partition int32, batch kgo.FetchBatchMetrics) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stats.batches++
	a.stats.records += batch.NumRecords
	a.stats.uncompressedBytes += batchHeaderBytes + batch.UncompressedBytes
	a.stats.storedBytes += batchHeaderBytes + batch.CompressedBytes
	key := topicPartition{topic, partition}
	a.read[key] += int64(batch.NumRecords)
	if !a.expected.Aborts && !a.expected.Compacted {
		a.firstErr = cmp.Or(a.firstErr, checkBatch(a.expected, batch, a.read[key] == a.expected.RecordsIn(partition)))
	}
}

// checkBatch returns an error if batch does not match w. Only a partition's last
// batch may have space for another record.
func checkBatch(w Workload, batch kgo.FetchBatchMetrics, isLast bool) error {
	size := batchHeaderBytes + batch.UncompressedBytes
	switch {
	case kgo.CompressionCodecType(batch.CompressionType) != w.Codec:
		return fmt.Errorf("a batch has codec %d, not %d", batch.CompressionType, w.Codec)
	case batch.NumRecords == 0:
		return errors.New("a batch is empty or unreadable")
	case batch.NumRecords > 1 && size > w.BatchBytes:
		return fmt.Errorf("a batch of %d records is too large, at %d bytes", batch.NumRecords, size)
	case !isLast && w.MinValueBytes == 0 && size+batch.UncompressedBytes/batch.NumRecords+varintGrowth <= w.BatchBytes:
		return fmt.Errorf("a batch of %d bytes is not full", size)
	}
	return nil
}
