package kconsumer

import (
	"context"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// ShareStats is the part of [Stats] that only a [ShareConsumer] has. Counts are of records, over the consumer's whole life.
type ShareStats struct {
	// Acquired includes offsets that have no record. Redelivered counts those of them with a delivery count above 1.
	Acquired, Redelivered int64
	// These count the acknowledgements that a broker has confirmed. Released includes those of Close.
	Accepted, Released, Rejected int64
	// Renewed counts each record at each renewal of its lock.
	Renewed int64
	// Failed counts the acknowledgements that failed.
	Failed int64
	// LocksLost counts the records whose lock ended before they had an acknowledgement.
	LocksLost int64
	// ThrottledFetches counts the ShareFetch requests that a quota has throttled. Each may have cost records a delivery attempt.
	ThrottledFetches int64

	// Buffered is the records that Poll has yet to return, and Unacknowledged those that it has returned.
	Buffered, Unacknowledged int
	// AcquireLimit is how many records the measured processing rate allowed at the last ShareFetch, over all brokers.
	AcquireLimit int
	// LockDuration is 0 until the first ShareFetch response.
	LockDuration time.Duration
}

// Stats returns a snapshot, with no I/O. It may be called after Close.
//
// A member knows no offsets or lag, so those are -1 in Partitions, and Lag is 0: see [ShareConsumer.Lag]. Commits counts the
// requests whose acknowledgements all succeeded, and Errors.Commit the others.
func (c *ShareConsumer) Stats() (stats Stats) {
	c.update(func(now time.Time) {
		share, fetch, bufferedBytes := c.fetcher.Stats()
		stats = c.collectCommonStats(now, fetch.ReceivedBytes)
		stats.Share, stats.Fetch, stats.BufferedBytes = new(ShareStats(share)), FetchStats(fetch), bufferedBytes
		for _, p := range c.state.Filter(subscription.Active) {
			recordCount, _ := c.fetcher.DescribePartition(p.TopicPartition)
			stats.Partitions = append(stats.Partitions, PartitionStats{
				Topic: p.Topic, Partition: p.Partition, Position: -1, Done: -1, Committed: -1, End: -1, Lag: -1, Records: recordCount,
			})
		}
	})
	return stats
}

func (c *counters) countAcknowledgements(results []AcknowledgeResult) {
	failures := slices.DeleteFunc(slices.Clone(results), func(r AcknowledgeResult) bool { return r.Err == nil })
	if err := newAcknowledgeError(failures); err != nil {
		c.errors.add(err.Error(), func(s *ErrorStats) { s.Commit++ })
	} else if results[0].Type != AcknowledgeRenew {
		c.commits.Add(1)
	}
}

// Health is as [Consumer.Health].
func (c *ShareConsumer) Health() error {
	return c.query(func() error {
		var partitionErr error
		for _, p := range c.state.Filter(subscription.Active) {
			if _, err := c.fetcher.DescribePartition(p.TopicPartition); err != nil {
				partitionErr = err
				break
			}
		}
		return c.checkHealth(c.membership.Err(), partitionErr)
	})
}

// SharePartitionLag is a share group's progress in one partition. A value that the broker does not know is -1.
type SharePartitionLag struct {
	Topic     string
	Partition int32

	// StartOffset is the group's oldest unfinished offset, as last stored. It may trail the real one.
	StartOffset int64
	// Lag is the number of offsets that are not accepted, rejected or discarded. It needs Kafka 4.2.
	Lag int64
}

// Lag requests the group's lag in each partition of topics that it has started to read, sorted. With no topics, it covers all
// that the group has read. It needs no subscription, and does not join the group.
func (c *ShareConsumer) Lag(ctx context.Context, topics ...string) (lags []SharePartitionLag, err error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	described, err := c.group.DescribeOffsets(ctx, topics)
	for _, lag := range described {
		lags = append(lags, SharePartitionLag(lag))
	}
	return lags, err
}

// DeliveryLimit requests the group's share.delivery.count.limit. A record with that DeliveryCount is discarded unless it is
// accepted. It needs the DescribeConfigs ACL on the group, or before Kafka 4.3 on the cluster, and does not join the group.
func (c *ShareConsumer) DeliveryLimit(ctx context.Context) (int, error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	return c.group.DescribeDeliveryLimit(ctx)
}
