package fetcher

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

const maxPartitionsPerLogLine = 100

// OffsetFetcher sends the ListOffsets and OffsetForLeaderEpoch requests that partitions wait for: to reset a position, to
// validate one, and to refresh end offsets. It is control state, except for its methods that take a context.
type OffsetFetcher struct {
	rootCtx  context.Context
	config   Config
	state    *subscription.State
	cluster  *metadata.Cluster
	requests *async.Queue

	nextEndOffsetsCheck time.Time
	refreshingLeaders   map[string]bool // the addresses that have an end offset request in flight
}

// NewOffsetFetcher returns an OffsetFetcher whose requests go to the queue, and are cancelled when rootCtx ends.
func NewOffsetFetcher(rootCtx context.Context, config Config, state *subscription.State, cluster *metadata.Cluster, requests *async.Queue) *OffsetFetcher {
	return &OffsetFetcher{rootCtx: rootCtx, config: config, state: state, cluster: cluster, requests: requests, refreshingLeaders: map[string]bool{}}
}

// Step queues the requests that are due, and returns when to call it again if nothing changes. The zero time means never.
func (o *OffsetFetcher) Step(now time.Time) (deadline time.Time) {
	deadline = backoff.Earliest(o.resetPositions(now), o.validatePositions(now))
	return backoff.Earliest(deadline, o.refreshEndOffsets(now))
}

// beginRequests returns the requests of the partitions that are in state and have a leader, by that leader's address.
func (o *OffsetFetcher) beginRequests(state subscription.FetchState, now time.Time) (map[string][]subscription.PositionRequest, time.Time) {
	getLeader := func(p *subscription.Partition) string {
		address, _ := o.state.Metadata().Leader(p.Topic, p.Partition)
		return address
	}
	requests, retryAt := o.state.BeginRequests(state, now, func(p *subscription.Partition) bool { return getLeader(p) != "" })
	byLeader := map[string][]subscription.PositionRequest{}
	for _, r := range requests {
		address := getLeader(r.Partition)
		byLeader[address] = append(byLeader[address], r)
	}
	return byLeader, retryAt
}

// completeRequests calls complete with the index of each request that is still current, and retries those for which it fails.
func (o *OffsetFetcher) completeRequests(now time.Time, api string, requests []subscription.PositionRequest, complete func(i int) error) {
	var retriableErr error
	for i, r := range requests {
		if !r.IsCurrent() || o.rootCtx.Err() != nil {
			continue
		}
		switch err := complete(i); {
		case err == nil:
		case errclass.IsRetriableListOffsets(err):
			r.Retry(now, err)
			retriableErr = err
		default:
			r.ReportAndRetry(now, err)
		}
	}
	if retriableErr != nil {
		o.config.Logger.Warn(api+" failed; will retry", "error", retriableErr)
		o.cluster.Refresh()
	}
}

func (o *OffsetFetcher) resetPositions(now time.Time) (retryAt time.Time) {
	byLeader, retryAt := o.beginRequests(subscription.AwaitingReset, now)
	for address, begun := range byLeader {
		var requests []subscription.PositionRequest
		var resets []partitionReset
		for _, r := range begun {
			if r.Reset.Kind == offsetreset.Fail {
				r.ReportAndRetry(now, r.Partition.WrapError("", r.Reset.Cause))
				continue
			}
			requests = append(requests, r)
			resets = append(resets, partitionReset{name: r.Partition.TopicPartition, request: r.Reset})
		}
		leader := o.newLeaderClient(o.state.Metadata(), address)
		o.requests.Add(func() async.ResponseHandler {
			leader.resolveResets(o.rootCtx, resets)
			return func(now time.Time) { o.completeResets(now, requests, resets) }
		})
	}
	return retryAt
}

// partitionReset is a reset, with the ListOffsets results that it needs.
type partitionReset struct {
	name        kafka.TopicPartition
	request     offsetreset.Request
	target, end offsetreset.ListedOffset
	err         error
}

// resolveResets sends the ListOffsets requests of resets, in the order that [offsetreset.Request] describes.
func (l leaderClient) resolveResets(ctx context.Context, resets []partitionReset) {
	listWhere := func(getTimestamp func(offsetreset.Request) (int64, bool), apply func(*partitionReset, offsetreset.ListedOffset)) {
		query := timestampQuery{}
		for _, reset := range resets {
			if timestamp, isNeeded := getTimestamp(reset.request); isNeeded {
				query[reset.name] = timestamp
			}
		}
		results := l.listOffsets(ctx, query)
		for i := range resets {
			if result, found := results[resets[i].name]; found && result.err == nil {
				apply(&resets[i], result.ListedOffset)
			} else {
				resets[i].err = cmp.Or(resets[i].err, result.err)
			}
		}
	}
	listWhere(
		func(r offsetreset.Request) (int64, bool) { return HighWatermarkTime, r.Kind == offsetreset.ToPosition },
		func(r *partitionReset, listed offsetreset.ListedOffset) {
			r.request = r.request.WithHighWatermark(listed.Offset)
		})
	listWhere(
		func(r offsetreset.Request) (int64, bool) { return EndTime, r.NeedsEndOffset() },
		func(r *partitionReset, listed offsetreset.ListedOffset) {
			r.end, r.request = listed, r.request.WithEndOffsetAt(time.Now())
		})
	listWhere(getTargetTimestamp, func(r *partitionReset, listed offsetreset.ListedOffset) { r.target = listed })
}

func getTargetTimestamp(r offsetreset.Request) (timestamp int64, isNeeded bool) {
	if r.SearchesByTime() {
		return max(r.Time.UnixMilli(), 0), true
	}
	return StartTime, r.NeedsTargetOffset()
}

func (o *OffsetFetcher) completeResets(now time.Time, requests []subscription.PositionRequest, resets []partitionReset) {
	var startedAtEnd, startedAsNew []kafka.TopicPartition
	o.completeRequests(now, "ListOffsets", requests, func(i int) error {
		reset, position := resets[i], requests[i].Position
		if reset.err != nil {
			return reset.err
		}
		if chosen, keepsPosition := reset.request.Choose(reset.target, reset.end, now); !keepsPosition {
			position = convertToPosition(chosen)
		}
		requests[i].CompleteReset(reset.request, position)
		switch {
		case !reset.request.MaySkipRecords:
		case reset.request.Kind == offsetreset.ToLogStart:
			startedAsNew = append(startedAsNew, reset.name)
		default:
			startedAtEnd = append(startedAtEnd, reset.name)
		}
		return nil
	})
	for partitions := range slices.Chunk(startedAtEnd, maxPartitionsPerLogLine) {
		o.config.Logger.Warn("no committed offset; starting at the end", "partitions", partitions)
	}
	for partitions := range slices.Chunk(startedAsNew, maxPartitionsPerLogLine) {
		o.config.Logger.Warn("no committed offset; starting these new partitions at the log start, and older ones at the end", "partitions", partitions)
	}
}

// convertToPosition uses the leader's epoch for that of the record before the offset, so that a later leader's log can be
// checked for truncation below it. Nothing can be truncated below 0.
func convertToPosition(listed offsetreset.ListedOffset) subscription.Position {
	if listed.Offset == 0 {
		listed.LeaderEpoch = -1
	}
	return subscription.Position{Offset: listed.Offset, Epoch: listed.LeaderEpoch}
}
