package client

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// DefaultShareFetchRecords is the max_records of Java's and franz-go's ShareFetch requests.
const DefaultShareFetchRecords = 500

// shareFetchRecordCounts start at the broker's default limit of 2,000 locks on each of 12 partitions.
var shareFetchRecordCounts = []int{24_000, 6000, 2000, DefaultShareFetchRecords}

// listSharePeers returns franz-go's and Java's share consumers, once for each fetch size.
func listSharePeers() (peers []Client) {
	for _, library := range []Client{{Name: "franz-go", consume: consumeShareWithFranz}, {Name: javaClient}} {
		for _, count := range shareFetchRecordCounts {
			peers = append(peers, Client{
				Name: fmt.Sprint(library.Name, "-share-", count), Optional: true, IsShare: true, ShareFetchRecords: count, consume: library.consume,
			})
		}
	}
	return peers
}

// consumeShareWithFranz accepts each poll's records by the next.
func consumeShareWithFranz(ctx context.Context, j Job, m *collector) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(j.Brokers...), kgo.ConsumeTopics(j.Topics...),
		kgo.ShareGroup(j.Group), kgo.ShareMaxRecords(int32(j.PollRecords)))
	for counts := m.newCounter(); err == nil; counts.flush() {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { counts.add(r.Partition, r.Offset, r.Key, r.Value) })
		err = fetches.Err()
	}
	return err
}

// measureShareDrain measures from the first record to the last.
func (m *measurement) measureShareDrain() (Sample, error) {
	var first usage
	m.expected = m.job.Expected
	m.onRecord = func([]byte) { first, m.onRecord = readUsage(), nil }
	m.startClient()
	if err := <-m.done; err != nil {
		return nil, err
	}
	last, records := readUsage(), float64(m.expected.Records)
	return Sample{Rate: records / last.at.Sub(first.at).Seconds(), CPU: float64(last.cpu-first.cpu) / records}, nil
}
