package client

import (
	"context"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

var orders = map[string]listener.Order{"partition": listener.ByPartition, "key": listener.ByKey, "none": listener.Unordered}

func listen(ctx context.Context, consumer kconsumer.Config, j Job, m *collector) error {
	l, err := newListener(consumer, j, m.newSharedCounter(j))
	if err != nil {
		return err
	}
	return l.Run(ctx)
}

// newListener returns a listener whose handler sleeps for the job's HandlerTime and adds each record to counts.
func newListener(consumer kconsumer.Config, j Job, counts *sharedCounter) (*listener.Listener, error) {
	config := listener.Config{Consumer: consumer, Topics: j.Topics, Order: orders[j.Listener.Order], Workers: j.Listener.Workers}
	if j.Listener.Batched {
		return listener.NewBatch(config, listener.BatchHandlerFunc(func(_ context.Context, records []kconsumer.Record) error {
			time.Sleep(j.Listener.HandlerTime)
			for _, r := range records {
				counts.add(r.Partition, r.Offset, r.Key, r.Value)
			}
			return nil
		}))
	}
	return listener.New(config, listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
		time.Sleep(j.Listener.HandlerTime)
		counts.add(r.Partition, r.Offset, r.Key, r.Value)
		return nil
	}))
}
