package load

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The records that a transaction writes to each partition.
const (
	abortedRecords   = 250
	committedRecords = 1000
)

// offset returns the offset of a partition's nth record. Each transaction ends in
// a control record, which takes an offset too.
func (w Workload) offset(n int64) int64 {
	if w.Compacted {
		return n + w.countSuperseded(n)
	}
	if !w.Aborts {
		return n
	}
	transactionCount := n / committedRecords
	return n + transactionCount + (transactionCount+1)*(abortedRecords+1)
}

// produceTransactions writes g's records in transactions, and aborts one before each.
func (s *Seeder) produceTransactions(ctx context.Context, g generator) error {
	producer, err := s.newProducer(g.Workload, kgo.TransactionalID(g.Name), kgo.ProducerBatchMaxBytes(int32(g.BatchBytes)))
	if err != nil {
		return err
	}
	defer producer.Close()
	write := func(first, count int64, outcome kgo.TransactionEndTry) error {
		var records []*kgo.Record
		for partition := range g.Partitions {
			for n := first; n < first+count && (outcome == kgo.TryAbort || n < g.RecordsIn(partition)); n++ {
				r := g.record(partition, n)
				records = append(records, &kgo.Record{Partition: partition, Key: r.Key, Value: r.Value})
			}
		}
		return errors.Join(
			producer.BeginTransaction(), producer.ProduceSync(ctx, records...).FirstErr(), producer.EndTransaction(ctx, outcome))
	}
	for n := int64(0); n < g.RecordsIn(0) && err == nil; n += committedRecords {
		err = errors.Join(write(n, abortedRecords, kgo.TryAbort), write(n, committedRecords, kgo.TryCommit))
	}
	return err
}

// newProducer writes to the partitions that records name, with no compression.
func (s *Seeder) newProducer(w Workload, options ...kgo.Opt) (*kgo.Client, error) {
	return s.newClient(append(options, kgo.DefaultProduceTopic(w.Topics()[0]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
}
