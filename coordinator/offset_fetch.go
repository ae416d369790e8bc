package coordinator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/commitmeta"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const lastOffsetFetchVersionWithNames = 9

var errTopicIDUnconfirmed = errors.New("its commit may belong to a deleted topic, and the brokers disagree on the topic ID")

// fetchedCommit is one partition of an OffsetFetch response.
type fetchedCommit struct {
	commitmeta.Commit
	err error
}

type fetchedCommits map[kafka.TopicPartition]fetchedCommit

// allPartitions makes fetchCommits return every commit of the group.
var allPartitions []kafka.TopicPartition

func wrapPartitionError(tp kafka.TopicPartition, err error) error {
	return &kafka.PartitionError{Topic: tp.Topic, Partition: tp.Partition, Offset: -1, Err: err}
}

func (c *coordinatorClient) listCommittedOffsets(
	ctx context.Context, partitions []kafka.TopicPartition,
) (map[kafka.TopicPartition]kafka.Offset, error) {
	offsets := map[kafka.TopicPartition]kafka.Offset{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	err := c.cluster.RetryRequest(ctx, func() (retry bool, err error) {
		commits, err := c.fetchCommits(ctx, partitions, true)
		for tp, commit := range commits {
			switch {
			case errors.Is(commit.err, kerr.UnknownTopicOrPartition):
			case commit.err != nil:
				err = wrapPartitionError(tp, commit.err)
			case commit.Offset.Offset >= 0:
				offsets[tp] = commit.Offset
			}
		}
		return err != nil && errclass.IsRetriable(err), err
	})
	return offsets, err
}

// fetchCommits sends one OffsetFetch request. With requireStable, a commit that an open transaction may change has a
// retriable error.
func (c *coordinatorClient) fetchCommits(ctx context.Context, partitions []kafka.TopicPartition, requireStable bool) (fetchedCommits, error) {
	call, topicNames := c.newOffsetFetchCall(partitions, requireStable)
	var response kmsg.OffsetFetchResponseGroup
	_, err := c.sendRequest(ctx, call, func(r *kmsg.OffsetFetchResponse) error {
		response = getResponseGroup(r)
		return kerr.ErrorForCode(response.ErrorCode)
	})
	isUnknownGroup := errors.Is(err, kerr.GroupIDNotFound)
	if err != nil && !isUnknownGroup {
		return nil, err
	}
	commits := make(fetchedCommits, len(partitions))
	for _, tp := range partitions {
		var omitted fetchedCommit
		omitted.Offset = kafka.Offset{Topic: tp.Topic, Partition: tp.Partition, Offset: -1}
		if !isUnknownGroup {
			omitted.err = transport.ErrPartitionOmitted // treating an omitted partition as uncommitted would reset it
		}
		commits[tp] = omitted
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			o := kafka.Offset{
				Topic: cmp.Or(topic.Topic, topicNames[topic.TopicID]), Partition: p.Partition, Offset: p.Offset,
				LeaderEpoch: kafka.EpochOf(p.LeaderEpoch), Metadata: fromNullableString(p.Metadata),
			}
			if _, isRequested := commits[o.TopicPartition()]; isRequested || len(partitions) == 0 {
				commits[o.TopicPartition()] = fetchedCommit{commitmeta.Commit{Offset: o}, kerr.ErrorForCode(p.ErrorCode)}
			}
			if p.ErrorCode == kerr.UnknownTopicID.Code { // either the snapshot or the coordinator has stale metadata
				c.cluster.Refresh()
			}
		}
	}
	return commits, nil
}

// newOffsetFetchCall identifies the topics by ID if the snapshot has all of their IDs, so that a coordinator whose metadata differs
// cannot return the commit of another topic with the same name. It also returns the names of those IDs.
func (c *coordinatorClient) newOffsetFetchCall(partitions []kafka.TopicPartition, requireStable bool) (transport.Call, map[[16]byte]string) {
	request := kmsg.NewPtrOffsetFetchRequest()
	group := kmsg.NewOffsetFetchRequestGroup()
	request.Group, group.Group, request.RequireStable = c.group, c.group, requireStable
	snapshot, topicNames := c.cluster.Snapshot(), map[[16]byte]string{}
	for name, indexes := range kafka.ByTopic(slices.Values(partitions)) {
		topic := snapshot.Topics[name]
		if topic.Err == nil && topic.ID != [16]byte{} {
			topicNames[topic.ID] = name
		}
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: indexes})
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, TopicID: topic.ID, Partitions: indexes})
	}
	request.Groups = []kmsg.OffsetFetchRequestGroup{group}
	call := transport.Call{Class: transport.ClassCommit, Request: request}
	if len(partitions) == 0 || len(topicNames) < len(group.Topics) {
		call.MaxVersion = lastOffsetFetchVersionWithNames
	}
	return call, topicNames
}

// getResponseGroup returns the response in the form that it has from version 8 on.
func getResponseGroup(r *kmsg.OffsetFetchResponse) kmsg.OffsetFetchResponseGroup {
	if len(r.Groups) > 0 {
		return r.Groups[0]
	}
	group := kmsg.OffsetFetchResponseGroup{ErrorCode: r.ErrorCode}
	for _, t := range r.Topics {
		topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
		}
		group.Topics = append(group.Topics, topic)
	}
	return group
}

// fetchVerifiedCommits is fetchCommits, and also checks each commit's fingerprint. A commit counts as a deleted topic's only
// after two brokers confirm the current topic ID, because the snapshot may be stale.
func (c *coordinatorClient) fetchVerifiedCommits(ctx context.Context, partitions []kafka.TopicPartition, requireStable bool) (fetchedCommits, error) {
	commits, err := c.fetchCommits(ctx, partitions, requireStable)
	snapshot := c.cluster.Snapshot()
	var mismatched []kafka.TopicPartition
	for tp, commit := range commits {
		if commitmeta.IsFromDeletedTopic(commit.Offset, snapshot.ClusterID, snapshot.Topics[tp.Topic].ID) {
			mismatched = append(mismatched, tp)
		} else if commitmeta.IsCopied(commit.Offset, snapshot.ClusterID) { // its epoch would be false evidence of a truncation
			commit.LeaderEpoch = kafka.LeaderEpoch{}
			commits[tp] = commit
		}
	}
	if len(mismatched) == 0 {
		return commits, err
	}
	c.cluster.Refresh()
	topicIDs, err := c.cluster.FetchConfirmedTopicIDs(ctx, slices.Collect(maps.Keys(kafka.ByTopic(slices.Values(mismatched)))))
	if err != nil {
		return nil, err
	}
	for _, tp := range mismatched {
		commit := commits[tp]
		if topicID, isConfirmed := topicIDs[tp.Topic]; isConfirmed {
			commit.IsFromDeletedTopic = commitmeta.IsFromDeletedTopic(commit.Offset, snapshot.ClusterID, topicID)
		} else {
			commit.err = errTopicIDUnconfirmed
		}
		commits[tp] = commit
	}
	return commits, nil
}
