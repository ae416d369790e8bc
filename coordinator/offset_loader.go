package coordinator

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/commitmeta"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// offsetLoader loads the committed offsets of the partitions in AwaitingCommittedOffset.
type offsetLoader struct {
	rootCtx    context.Context
	config     Config
	state      *subscription.State
	client     *coordinatorClient
	requests   *async.Queue
	membership *MembershipManager
	commits    *CommitManager
}

// step queues an OffsetFetch for the partitions that wait for one, and returns when the next retry is due.
func (l *offsetLoader) step(now time.Time) (retryAt time.Time) {
	// Commit metadata records which subscribed topics are missing, so that must be known before a partition starts.
	isWaitingForMetadata := l.config.UsesGroupStart && slices.ContainsFunc(l.state.Topics(), func(topic string) bool {
		_, isListed := l.state.Metadata().Topics[topic]
		return !isListed
	})
	requests, retryAt := l.state.BeginRequests(subscription.AwaitingCommittedOffset, now, func(p *subscription.Partition) bool {
		topic := l.state.Metadata().Topics[p.Topic]
		return !isWaitingForMetadata && len(topic.Partitions) > int(p.Partition) && !topic.IsMissing()
	})
	if len(requests) == 0 {
		return retryAt
	}
	partitions := make([]kafka.TopicPartition, len(requests))
	for i, r := range requests {
		partitions[i] = r.Partition.TopicPartition
	}
	// A partition that was removed and assigned again must start from the commit that was queued in between.
	l.commits.afterQueuedCommits(now, func(time.Time) {
		l.requests.Add(func() async.ResponseHandler {
			requested, related, err := l.fetch(partitions)
			return func(now time.Time) {
				if err != nil {
					l.handleError(now, requests, err)
				} else {
					l.handleResponse(now, requests, requested, related)
				}
			}
		})
	})
	return retryAt
}

// fetch returns the commits of the partitions. If one has none, related has all of the group's commits, because their metadata
// then decides where it starts. It accesses no control state.
func (l *offsetLoader) fetch(partitions []kafka.TopicPartition) (requested, related fetchedCommits, err error) {
	requested, err = l.client.fetchVerifiedCommits(l.rootCtx, partitions, true)
	uncommittedTopics := map[string]bool{}
	for tp, commit := range requested {
		if l.config.UsesGroupStart && commit.err == nil && commit.Offset.Offset < 0 {
			uncommittedTopics[tp.Topic] = true
		}
	}
	if len(uncommittedTopics) == 0 {
		return requested, nil, err
	}
	// Starting without the commit of another partition of the topic could skip records.
	for tp, commit := range requested {
		if uncommittedTopics[tp.Topic] && errors.Is(commit.err, transport.ErrPartitionOmitted) {
			return nil, nil, wrapPartitionError(tp, commit.err)
		}
	}
	related, err = l.client.fetchVerifiedCommits(l.rootCtx, allPartitions, false)
	for tp, commit := range related {
		isRetriable := commit.err != nil && errclass.IsRetriable(commit.err) && !errors.Is(commit.err, kerr.UnknownTopicOrPartition)
		if uncommittedTopics[tp.Topic] && isRetriable {
			return nil, nil, wrapPartitionError(tp, commit.err)
		}
	}
	return requested, related, err
}

func (l *offsetLoader) handleError(now time.Time, requests []subscription.PositionRequest, err error) {
	isRetriable := errclass.IsRetriable(err)
	for _, r := range requests {
		if partitionErr := r.Partition.WrapError("", l.config.wrapGroupError(err)); isRetriable {
			r.Retry(now, partitionErr)
		} else {
			r.ReportAndRetry(now, partitionErr)
		}
	}
	if l.rootCtx.Err() == nil && (isRetriable || kafka.IsFatal(err)) {
		l.membership.reportError(err)
	}
}

func (l *offsetLoader) handleResponse(now time.Time, requests []subscription.PositionRequest, requested, related fetchedCommits) {
	groupStarts := l.readGroupStarts(requested, related)
	var retriableErr error
	for _, r := range requests {
		switch commit := requested[r.Partition.TopicPartition]; {
		case commit.err == nil:
			r.CompleteOffsetFetch(subscription.LoadedCommit{
				Commit:             commit.Offset,
				IsFromDeletedTopic: commit.IsFromDeletedTopic,
				IsOutdated:         l.commits.subscribed.IsOutdated(commit.Offset),
				OwnGroupStart:      commitmeta.DecodeGroupStart(commit.Metadata),
				TopicGroupStart:    groupStarts.Get(commit.Topic),
			})
		case errclass.IsRetriable(commit.err):
			retriableErr = r.Partition.WrapError("", commit.err)
			r.Retry(now, l.config.wrapGroupError(retriableErr))
		default:
			r.ReportAndRetry(now, r.Partition.WrapError("", commit.err))
		}
	}
	if retriableErr != nil {
		l.membership.logRetriableError(retriableErr)
	}
}

func (l *offsetLoader) readGroupStarts(responses ...fetchedCommits) commitmeta.GroupStarts {
	var commits []commitmeta.Commit
	for _, response := range responses {
		for _, commit := range response {
			if commit.err == nil {
				commits = append(commits, commit.Commit)
			}
		}
	}
	var patternTopics []string
	if l.state.Pattern() != nil {
		patternTopics = l.state.Topics()
	}
	return commitmeta.ReadGroupStarts(commits, &l.commits.subscribed, patternTopics)
}
