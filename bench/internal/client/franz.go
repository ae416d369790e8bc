package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct{ pools bool }

func (f franz) consume(ctx context.Context, j Job, m *collector) error {
	client, err := f.open(j)
	for counts := m.newCounter(); err == nil; counts.flush() {
		fetches := client.PollRecords(ctx, j.PollRecords)
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			for _, r := range partition.Records {
				counts.add(r.Partition, r.Offset, r.Key, r.Value)
				for _, h := range r.Headers {
					counts.AddHeader(h.Key, h.Value)
				}
				if j.Commit == Marked {
					client.MarkCommitRecords(r)
				}
				if f.pools {
					r.Recycle()
				}
			}
		})
		j.simulateWork(counts.Records)
		err = fetches.Err()
		switch {
		case err != nil:
		case j.Commit == Sync:
			err = client.CommitUncommittedOffsets(ctx)
		case j.Commit == Async:
			client.CommitOffsets(ctx, client.UncommittedOffsets(), nil)
		}
	}
	return err
}

func (f franz) open(j Job) (*kgo.Client, error) {
	tls, err := j.tlsConfig()
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{kgo.SeedBrokers(j.Brokers...), kgo.DialTLSConfig(tls), kgo.ConsumeTopics(j.Topics...)}
	addIf := func(enabled bool, option kgo.Opt) {
		if enabled {
			options = append(options, option)
		}
	}
	addIf(f.pools, kgo.WithPools(new(franzPools)))
	addIf(j.startsAtEnd(), kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
	addIf(j.ReadCommitted, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	addIf(j.Commit != NoGroup, kgo.ConsumerGroup(j.Group))
	addIf(j.Commit == Marked, kgo.AutoCommitMarks())
	addIf(j.Commit == Sync || j.Commit == Async, kgo.DisableAutoCommit())
	addIf(j.dialer != nil, kgo.Dialer(j.dialer.dial))
	return kgo.NewClient(options...)
}
