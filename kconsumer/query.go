package kconsumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
)

// Ping checks that a broker can be reached and accepts the consumer's TLS and SASL settings, with one Metadata request.
// Unlike other calls it does not retry: once each broker has failed, it returns an error that wraps ErrUnreachable, or
// ErrAuthentication if that is the cause. It needs no subscription.
func (c *Consumer) Ping(ctx context.Context) error {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	_, err := c.cluster.Describe(ctx, []string{})
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return c.cluster.WrapContextError(ctx, nil)
	}
	if _, outage := c.cluster.Outage(); outage != nil && !errclass.IsPermanent(err) {
		return outage
	}
	return err
}

// BeginningOffsets returns the offset of each partition's oldest record. The partitions need not be assigned.
func (c *Consumer) BeginningOffsets(ctx context.Context, partitions ...TopicPartition) (map[TopicPartition]int64, error) {
	return c.listOffsets(ctx, fetcher.StartTime, partitions)
}

// EndOffsets returns the offset that follows each partition's newest record. Under ReadCommitted, that stops at the
// first open transaction: see [Consumer.HighWatermarks]. The partitions need not be assigned.
func (c *Consumer) EndOffsets(ctx context.Context, partitions ...TopicPartition) (map[TopicPartition]int64, error) {
	return c.listOffsets(ctx, fetcher.EndTime, partitions)
}

// HighWatermarks returns the offset that follows each partition's newest replicated record, under either isolation level.
// Unlike EndOffsets, it does not stop at an open transaction. The partitions need not be assigned.
func (c *Consumer) HighWatermarks(ctx context.Context, partitions ...TopicPartition) (map[TopicPartition]int64, error) {
	return c.listOffsets(ctx, fetcher.HighWatermarkTime, partitions)
}

func (c *Consumer) listOffsets(ctx context.Context, timestamp int64, partitions []TopicPartition) (map[TopicPartition]int64, error) {
	offsets := make(map[TopicPartition]int64, len(partitions))
	for _, tp := range partitions {
		offsets[tp] = timestamp
	}
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	found, err := c.offsetFetcher.ListOffsets(ctx, offsets)
	if err != nil {
		return nil, err
	}
	for tp, listed := range found {
		offsets[tp] = listed.Offset
	}
	return offsets, nil
}

// OffsetAndTime is a record's offset and timestamp.
type OffsetAndTime struct {
	Offset int64
	Time   time.Time
}

// OffsetsForTimes returns each partition's first record at or after its time. A partition that has none is omitted.
// The search includes the records of open transactions and those after them.
func (c *Consumer) OffsetsForTimes(ctx context.Context, times map[TopicPartition]time.Time) (map[TopicPartition]OffsetAndTime, error) {
	timestamps := make(map[TopicPartition]int64, len(times))
	for tp, t := range times {
		timestamps[tp] = max(t.UnixMilli(), 0)
	}
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	found, err := c.offsetFetcher.ListOffsets(ctx, timestamps)
	if err != nil {
		return nil, err
	}
	offsets := map[TopicPartition]OffsetAndTime{}
	for tp, listed := range found {
		if listed.Offset >= 0 {
			offsets[tp] = OffsetAndTime{Offset: listed.Offset, Time: time.UnixMilli(listed.Timestamp)}
		}
	}
	return offsets, nil
}

// PartitionInfo says where a partition is stored. Brokers are given by node id.
type PartitionInfo struct {
	Topic          string
	TopicID        [16]byte // zero before Kafka 2.8
	Partition      int32
	Leader         int32 // -1 if there is none
	Replicas       []int32
	InSyncReplicas []int32
}

// PartitionsFor requests a topic's partitions. A topic that does not exist gives ErrUnknownTopic.
func (c *Consumer) PartitionsFor(ctx context.Context, topic string) ([]PartitionInfo, error) {
	snapshot, err := c.describeTopics(ctx, []string{topic})
	if err != nil {
		return nil, err
	}
	if err := snapshot.Topics[topic].Err; err != nil {
		return nil, fmt.Errorf("topic %q: %w", topic, err)
	}
	return listPartitions(snapshot, topic), nil
}

// DescribeTopics is PartitionsFor for any number of topics, with one Metadata request. A topic that does not exist is
// omitted from the result.
func (c *Consumer) DescribeTopics(ctx context.Context, topics ...string) (map[string][]PartitionInfo, error) {
	described := make(map[string][]PartitionInfo, len(topics))
	if len(topics) == 0 { // a Metadata request without topics would list them all
		return described, nil
	}
	snapshot, err := c.describeTopics(ctx, topics)
	if err != nil {
		return nil, err
	}
	for _, name := range topics {
		switch topic := snapshot.Topics[name]; {
		case topic.IsMissing():
		case topic.Err != nil:
			return nil, fmt.Errorf("topic %q: %w", name, topic.Err)
		default:
			described[name] = listPartitions(snapshot, name)
		}
	}
	return described, nil
}

// ListTopics requests the partitions of every topic that the consumer may see.
func (c *Consumer) ListTopics(ctx context.Context) (map[string][]PartitionInfo, error) {
	snapshot, err := c.describeTopics(ctx, nil)
	if err != nil {
		return nil, err
	}
	topics := make(map[string][]PartitionInfo, len(snapshot.Topics))
	for name := range snapshot.Topics {
		topics[name] = listPartitions(snapshot, name)
	}
	return topics, nil
}

func (c *Consumer) describeTopics(ctx context.Context, topics []string) (snapshot *metadata.Snapshot, err error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	err = c.cluster.RetryRequest(ctx, func() (retry bool, err error) {
		snapshot, err = c.cluster.Describe(ctx, topics)
		if err != nil {
			return true, err
		}
		for _, name := range topics {
			if topic := snapshot.Topics[name]; topic.Err != nil && errclass.IsRetriable(topic.Err) && !topic.IsMissing() {
				return true, fmt.Errorf("topic %q: %w", name, topic.Err)
			}
		}
		return false, nil
	})
	return snapshot, err
}

func listPartitions(snapshot *metadata.Snapshot, topic string) (infos []PartitionInfo) {
	for i, p := range snapshot.Topics[topic].Partitions {
		infos = append(infos, PartitionInfo{
			Topic: topic, TopicID: snapshot.Topics[topic].ID, Partition: int32(i),
			Leader: p.Leader, Replicas: slices.Clone(p.Replicas), InSyncReplicas: slices.Clone(p.InSync),
		})
	}
	return infos
}

// TopicPartition returns the partition's name.
func (p PartitionInfo) TopicPartition() TopicPartition {
	return TopicPartition{Topic: p.Topic, Partition: p.Partition}
}
