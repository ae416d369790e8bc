package kconsumertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Committed returns a group's committed offsets for a topic, by partition. A partition that has none is omitted.
func (c *Cluster) Committed(group, topic string) map[int32]int64 {
	c.t.Helper()
	ctx, cancel := c.newTimeoutContext()
	defer cancel()
	stored, err := c.fetchCommits(ctx, group)
	c.requireNoError(fmt.Sprintf("fetching the committed offsets of group %q", group), err)
	commits := map[int32]int64{}
	for partition, commit := range stored[topic] {
		commits[partition] = commit.At
	}
	return commits
}

func (c *Cluster) fetchCommits(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	stored, err := c.admin.FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return stored, cmp.Or(err, stored.Error())
}

// WaitCommitted waits until a group has committed each of a topic's partitions up to its current last stable offset. A commit
// past the log end does not count.
//
// A poll's records are committed only after the next Poll, so a test that polls by itself should call CommitSync instead.
func (c *Cluster) WaitCommitted(group, topic string) {
	c.t.Helper()
	c.waitForCommits(group, c.listNonEmptyEnds(topic))
}

// listNonEmptyEnds returns the last stable offset of each of topic's partitions that has a record before it.
func (c *Cluster) listNonEmptyEnds(topic string) map[kconsumer.TopicPartition]int64 {
	c.t.Helper()
	ctx, cancel := c.newTimeoutContext()
	defer cancel()
	starts, startsErr := c.admin.ListStartOffsets(ctx, topic)
	ends, endsErr := c.admin.ListCommittedOffsets(ctx, topic)
	c.requireNoError(fmt.Sprintf("listing the offsets of topic %q", topic), cmp.Or(startsErr, endsErr, starts.Error(), ends.Error()))
	endOffsets := map[kconsumer.TopicPartition]int64{}
	for partition, end := range ends[topic] {
		if end.Offset > starts[topic][partition].Offset {
			endOffsets[kconsumer.TopicPartition{Topic: topic, Partition: partition}] = end.Offset
		}
	}
	return endOffsets
}

// WaitCommittedPast waits until a group's committed offsets are past the records, such as those that [Cluster.Produce] returned.
// A commit past the log end does not count.
func (c *Cluster) WaitCommittedPast(group string, records ...kconsumer.Record) {
	c.t.Helper()
	expectedOffsets := map[kconsumer.TopicPartition]int64{}
	for _, r := range records {
		if r.Topic == "" {
			c.t.Fatal("kconsumertest: WaitCommittedPast requires records with a topic and offset, such as those that Produce returns")
		}
		expectedOffsets[r.TopicPartition()] = max(expectedOffsets[r.TopicPartition()], r.Next().Offset)
	}
	c.waitForCommits(group, expectedOffsets)
}

func (c *Cluster) waitForCommits(group string, expectedOffsets map[kconsumer.TopicPartition]int64) {
	c.t.Helper()
	partitions := slices.SortedFunc(maps.Keys(expectedOffsets), kconsumer.TopicPartition.Compare)
	c.waitUntil(fmt.Sprintf("group %q to commit", group), func(ctx context.Context) error {
		stored, err := c.fetchCommits(ctx, group)
		if err != nil {
			return err
		}
		for _, tp := range partitions {
			commit, found := stored.Lookup(tp.Topic, tp.Partition)
			switch {
			case !found:
				return fmt.Errorf("%v has no committed offset, expected at least %d", tp, expectedOffsets[tp])
			case commit.At < expectedOffsets[tp]:
				return fmt.Errorf("%v has committed offset %d, expected at least %d", tp, commit.At, expectedOffsets[tp])
			case commit.At > expectedOffsets[tp]:
				if err := c.checkNotPastLogEnd(ctx, tp, commit.At); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// checkNotPastLogEnd returns an error if committedOffset is past tp's high watermark. Such a commit is no evidence that any
// record was read.
func (c *Cluster) checkNotPastLogEnd(ctx context.Context, tp kconsumer.TopicPartition, committedOffset int64) error {
	ends, err := c.admin.ListEndOffsets(ctx, tp.Topic)
	if err != nil {
		return err
	}
	end, _ := ends.Lookup(tp.Topic, tp.Partition)
	if end.Err == nil && committedOffset > end.Offset {
		return fmt.Errorf("%v has committed offset %d, which is past its high watermark %d", tp, committedOffset, end.Offset)
	}
	return end.Err
}
