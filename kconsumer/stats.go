package kconsumer

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Stats is a snapshot of the consumer. Counts are over its whole life unless they say otherwise, so they never go down.
// It marshals as JSON.
type Stats struct {
	ClientID string
	Group    GroupStats

	// Lag is the sum of the partitions' lags, as far as they are known.
	Lag int64
	// CaughtUp is true if the assignment is settled, and each of its partitions has caught up.
	CaughtUp bool

	// Records counts what Poll has taken, including any that interceptors dropped.
	Records int64
	// FetchedBytes is the size of the batches fetched, as the brokers store them.
	FetchedBytes int64
	// RecordsPerSecond and BytesPerSecond are the rates of those two over the last ten seconds.
	RecordsPerSecond, BytesPerSecond float64

	// Polls counts the calls of Poll that have returned.
	Polls int64
	// SincePoll is how long the application has been busy since it last polled, which MaxPollInterval limits. It is zero while
	// Poll waits, and before the first.
	SincePoll time.Duration
	// Commits counts the commits that stored all of their offsets, automatic ones included.
	Commits int64

	// BufferedBytes is what counts against MaxBufferedBytes, which is given here with its default filled in.
	BufferedBytes, MaxBufferedBytes int
	// Jumps counts the times that the log no longer had a position. See Config.OnJump.
	Jumps int64
	// LatestResets counts the partitions that started at the log end under ResetLatest because no commit of the group
	// recorded an earlier start. Except at the group's first start on a topic, records may have been skipped.
	LatestResets int64

	Errors  ErrorStats
	Network NetworkStats
	Fetch   FetchStats
	// Share is set only by a [ShareConsumer].
	Share *ShareStats `json:",omitempty"`

	// Partitions are those assigned, sorted.
	Partitions []PartitionStats
}

// GroupStats is the consumer's state in its group.
type GroupStats struct {
	ID         string
	State      MemberState
	MemberID   string // empty outside the group
	Generation int32  // the member epoch under ProtocolConsumer; -1 outside the group

	// Assignor is the name of the assignor that the group has selected, and RebalanceProtocol is how this member rebalances
	// as a result. Both are empty outside the group. Under ProtocolConsumer, Assignor is Config.GroupRemoteAssignor.
	Assignor          string
	RebalanceProtocol RebalanceProtocol

	Rebalances    int64         // assignments received; a cooperative rebalance may take two
	RebalanceTime time.Duration // spent joining and rebalancing, callbacks included
	LastRebalance time.Time     // when the last assignment came
	Losses        int64         // times that the partitions were lost instead of revoked
}

// ErrorStats counts errors and warnings.
type ErrorStats struct {
	Poll     int64 // errors that Poll returned, other than the end of its context and ErrClosed
	Commit   int64 // commits that did not store all of their offsets
	Warnings int64 // errors that the consumer handled and logged as warnings, whatever the logger's level

	Last   string // the text of the latest of any of these
	LastAt time.Time
}

// NetworkStats is the traffic with all brokers. An attempt that the consumer itself cancelled is not an error.
type NetworkStats struct {
	Connections              int   // open now
	Connects, ConnectErrors  int64 // attempts that succeeded, and that failed
	Requests, RequestErrors  int64 // all, and those that got no usable response
	BytesSent, BytesReceived int64
	Throttled                time.Duration // the sum of the delays that brokers have imposed for quotas
}

// FetchStats is the fetch connections, and the bytes of record batches as the brokers store them. What is received and neither
// delivered nor discarded is buffered.
type FetchStats struct {
	Connections      int // open now
	ExtraConnections int // those of them that MaxExtraFetchConnections limits

	ReceivedBytes  int64
	DeliveredBytes int64 // that Poll has passed
	DiscardedBytes int64 // cut-off batches, overlaps of ranges, and what a seek, a revocation or an eviction dropped
}

// PartitionStats is a snapshot of one partition. An offset or lag that is not known yet is -1.
type PartitionStats struct {
	Topic     string
	Partition int32

	Position  int64 // the next offset that Poll returns
	Done      int64 // the work before it is finished
	Committed int64 // as last read or stored by this consumer
	End       int64 // the high watermark, at most 10 seconds old while the leader responds
	Lag       int64 // from Position to End; unknown while Position is past End
	CaughtUp  bool  // Done equals End

	// LastStableOffsetLag is the number of offsets before End that Poll cannot return until an open transaction ends. It is
	// always 0 under ReadUncommitted.
	LastStableOffsetLag int64

	Paused        bool
	Backpressure  bool // see [Consumer.SetBackpressure]
	Jumps         int64
	Records       int64 // fetched by Poll since it was assigned, including any that interceptors dropped
	BufferedBytes int
}

// Stats returns a snapshot, with no I/O. It may be called after Close.
func (c *Consumer) Stats() (stats Stats) {
	c.update(func(now time.Time) { stats = c.collectStats(now) })
	return stats
}

// collectCommonStats returns the fields that both kinds of consumer fill in alike. It needs the lock.
func (c *client) collectCommonStats(now time.Time, fetchedBytes int64) Stats {
	c.observeRates(now, fetchedBytes)
	stats := Stats{
		ClientID:         c.config.ClientID,
		Group:            GroupStats(c.membership.Stats(now)),
		Records:          c.activity.recordCount,
		FetchedBytes:     fetchedBytes,
		RecordsPerSecond: c.activity.recordRate.PerSecond(),
		BytesPerSecond:   c.activity.byteRate.PerSecond(),
		Polls:            c.counters.polls.Load(),
		Commits:          c.counters.commits.Load(),
		MaxBufferedBytes: c.config.MaxBufferedBytes,
		Errors:           c.counters.errors.getStats(),
		Network:          NetworkStats(c.cluster.Client.Stats()),
	}
	stats.SincePoll, _ = c.membership.SincePoll(now)
	return stats
}

func (c *Consumer) collectStats(now time.Time) Stats {
	stats := c.collectCommonStats(now, c.fetcher.FetchedBytes())
	stats.CaughtUp = c.state.Mode() != subscription.ModeNone && c.state.IsSettled()
	stats.BufferedBytes, stats.Fetch = c.fetcher.BufferedBytes(), FetchStats(c.fetcher.Stats())
	stats.Jumps, stats.LatestResets = c.activity.jumpCount, c.state.LatestResets()
	for _, p := range c.state.All() {
		stats.CaughtUp = stats.CaughtUp && p.IsCaughtUp()
		if p.IsAssigned() {
			partition := c.collectPartitionStats(p)
			stats.Lag += max(partition.Lag, 0)
			stats.Partitions = append(stats.Partitions, partition)
		}
	}
	return stats
}

func (c *Consumer) collectPartitionStats(p *subscription.Partition) PartitionStats {
	position, isKnown := p.Position()
	if !isKnown {
		position = subscription.NoPosition
	}
	lag, _ := p.Lag()
	ends := p.EndOffsets()
	return PartitionStats{
		Topic: p.Topic, Partition: p.Partition,
		Position: position.Offset, Done: p.Done().Offset, Committed: p.Committed(),
		End: ends.HighWatermark, Lag: lag, CaughtUp: p.IsCaughtUp(), LastStableOffsetLag: max(ends.HighWatermark-ends.Fetchable, 0),
		Paused: p.IsPaused(), Backpressure: p.HasBackpressure(),
		Records: p.RecordCount(), Jumps: p.JumpCount(), BufferedBytes: c.fetcher.PartitionBufferedBytes(p.TopicPartition),
	}
}
