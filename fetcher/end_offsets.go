package fetcher

import (
	"cmp"
	"context"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// The sum of these two stays below the documented limit of 10 s on the age of a partition's end offsets. endOffsetsMaxAge
// exceeds an idle fetch's long poll of 5 s, so a partition that is being fetched causes no ListOffsets request.
const (
	endOffsetsMaxAge        = 6 * time.Second
	endOffsetsCheckInterval = 3 * time.Second
)

// refreshEndOffsets sends ListOffsets for the partitions that no Fetch response has covered for endOffsetsMaxAge, as when they
// are paused or the buffers are full, so that their lag keeps growing. It returns when to check again.
func (o *OffsetFetcher) refreshEndOffsets(now time.Time) (deadline time.Time) {
	switch {
	case o.state.Count(subscription.Active) == 0:
		o.nextEndOffsetsCheck = time.Time{}
	case o.nextEndOffsetsCheck.IsZero():
		o.nextEndOffsetsCheck = now.Add(endOffsetsMaxAge)
	case !now.Before(o.nextEndOffsetsCheck):
		o.nextEndOffsetsCheck = now.Add(endOffsetsCheckInterval)
		byLeader := map[string][]*subscription.Partition{}
		for _, p := range o.state.Filter(subscription.Active) {
			if address, _ := p.Leader(); address != "" && !o.refreshingLeaders[address] && p.EndOffsetsAge(now) >= endOffsetsMaxAge {
				byLeader[address] = append(byLeader[address], p)
			}
		}
		for address, partitions := range byLeader {
			o.requestEndOffsets(address, partitions, now)
		}
	}
	return o.nextEndOffsetsCheck
}

func (o *OffsetFetcher) requestEndOffsets(address string, partitions []*subscription.Partition, sentAt time.Time) {
	names, ownerships := subscription.Names(partitions, nil), make([]kafka.Ownership, len(partitions))
	for i, p := range partitions {
		ownerships[i] = p.Ownership()
	}
	leader := o.newLeaderClient(o.state.Metadata(), address)
	o.refreshingLeaders[address] = true
	o.requests.Add(func() async.ResponseHandler {
		ends, err := leader.listEndOffsets(o.rootCtx, names)
		return func(now time.Time) {
			delete(o.refreshingLeaders, address)
			if err != nil && o.rootCtx.Err() == nil {
				o.config.Logger.Debug("ListOffsets for the lag failed; will retry", "broker", address, "error", err)
				o.cluster.Refresh()
			}
			for i, p := range partitions {
				if end, found := ends[p.TopicPartition]; found && p.Ownership() == ownerships[i] {
					p.UpdateEndOffsets(subscription.EndOffsetsUpdate{EndOffsets: end, SentAt: sentAt, ReceivedAt: now, AsOf: sentAt, IsListed: true})
				}
			}
		}
	})
}

// listEndOffsets returns the end offsets that it got, and the error of one partition for which it got none.
func (l leaderClient) listEndOffsets(ctx context.Context, partitions []kafka.TopicPartition) (ends map[kafka.TopicPartition]subscription.EndOffsets, err error) {
	listAt := func(timestamp int64) listResults {
		query := make(timestampQuery, len(partitions))
		for _, tp := range partitions {
			query[tp] = timestamp
		}
		return l.listOffsets(ctx, query)
	}
	fetchable := listAt(EndTime) // first, so that it does not exceed the high watermark
	highWatermarks := fetchable
	if l.config.ReadCommitted {
		highWatermarks = listAt(HighWatermarkTime)
	}
	ends = make(map[kafka.TopicPartition]subscription.EndOffsets, len(partitions))
	for _, tp := range partitions {
		if partitionErr := cmp.Or(fetchable[tp].err, highWatermarks[tp].err); partitionErr != nil {
			err = partitionErr
			continue
		}
		ends[tp] = subscription.EndOffsets{LogStart: -1, HighWatermark: highWatermarks[tp].Offset, Fetchable: fetchable[tp].Offset}
	}
	return ends, err
}
