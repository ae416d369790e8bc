//go:build !baseline

package client

import (
	"context"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var ourShareClients = []Client{{Name: "ours-share", Ours: true, Optional: true, IsShare: true, consume: consumeShareWithOurs}}

// consumeShareWithOurs has the default configuration, in which each poll accepts the records of the last.
func consumeShareWithOurs(ctx context.Context, j Job, m *collector) error {
	consumer, err := kconsumer.NewShareConsumer(kconsumer.Config{Brokers: j.Brokers, GroupID: j.Group})
	if err == nil {
		err = consumer.Subscribe(j.Topics...)
	}
	for counts := m.newCounter(); err == nil; counts.flush() {
		var records kconsumer.Records
		records, err = consumer.Poll(ctx)
		for r := range records.All() {
			counts.add(r.Partition, r.Offset, r.Key, r.Value)
		}
	}
	return err
}
