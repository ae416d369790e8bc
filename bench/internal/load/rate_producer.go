package load

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ProduceAtRate produces perSecond records a second to w's partitions round-robin, until
// stop is called, which returns any error. Records are sent each millisecond, with
// the send time as their key: see [SentAt].
func (s *Seeder) ProduceAtRate(w Workload, perSecond int) (stop func() error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		producer, err := s.newProducer(w, kgo.ProducerLinger(0), kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
		if err != nil {
			cancel(err)
			return
		}
		defer producer.Close()
		check := func(_ *kgo.Record, err error) {
			if err != nil {
				cancel(err)
			}
		}
		value, start, ticks := make([]byte, w.ValueBytes), time.Now(), time.Tick(time.Millisecond)
		for sent := 0; ctx.Err() == nil; <-ticks {
			key := binary.BigEndian.AppendUint64(nil, uint64(time.Now().UnixNano()))
			for due := int(time.Since(start).Seconds() * float64(perSecond)); sent < due; sent++ {
				producer.Produce(ctx, &kgo.Record{Partition: int32(sent) % w.Partitions, Key: key, Value: value}, check)
			}
		}
	}()
	return func() error {
		defer cancel(nil)
		return context.Cause(ctx)
	}
}

// SentAt returns when [Seeder.ProduceAtRate] passed the record with key to its producer.
func SentAt(key []byte) time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(key))) }
