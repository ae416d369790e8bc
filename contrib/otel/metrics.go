package kafkaotel

import (
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// snapshot is a consumer's Stats and Health.
type snapshot struct {
	kconsumer.Stats
	health error
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

var stateMetrics = []metricSpec[bool]{{upDownCounter, "member.state", "{member}", "Whether the member is in this state.", boolToFloat}}

var consumerMetrics = []metricSpec[*snapshot]{
	{gauge, "healthy", "", "1 if Health returns nil.",
		func(s *snapshot) float64 { return boolToFloat(s.health == nil) }},
	{gauge, "poll.gap", "s", "Time since the last Poll returned.",
		func(s *snapshot) float64 { return s.SincePoll.Seconds() }},
	{upDownCounter, "partition.count", "{partition}", "The size of the assignment.",
		func(s *snapshot) float64 { return float64(len(s.Partitions)) }},
	{upDownCounter, "buffer.usage", "By", "Memory that counts against MaxBufferedBytes.",
		func(s *snapshot) float64 { return float64(s.BufferedBytes) }},
	{upDownCounter, "buffer.limit", "By", "MaxBufferedBytes.",
		func(s *snapshot) float64 { return float64(s.MaxBufferedBytes) }},
	{counter, "fetched", "By", "Batches fetched, as stored.",
		func(s *snapshot) float64 { return float64(s.FetchedBytes) }},
	{upDownCounter, "fetch.connection.count", "{connection}", "Open fetch connections, including extra ones.",
		func(s *snapshot) float64 { return float64(s.Fetch.Connections) }},
	{upDownCounter, "fetch.extra_connection.count", "{connection}", "Open fetch connections that count against MaxExtraFetchConnections.",
		func(s *snapshot) float64 { return float64(s.Fetch.ExtraConnections) }},
	{counter, "fetch.received", "By", "Record batches in Fetch responses.",
		func(s *snapshot) float64 { return float64(s.Fetch.ReceivedBytes) }},
	{counter, "fetch.delivered", "By", "Received record batches that Poll has consumed.",
		func(s *snapshot) float64 { return float64(s.Fetch.DeliveredBytes) }},
	{counter, "fetch.discarded", "By", "Received record batches that were dropped before Poll consumed them.",
		func(s *snapshot) float64 { return float64(s.Fetch.DiscardedBytes) }},
	{counter, "poll.errors", "{error}", "Polls that returned an error.",
		func(s *snapshot) float64 { return float64(s.Errors.Poll) }},
	{counter, "commits", "{commit}", "Commits that stored all of their offsets.",
		func(s *snapshot) float64 { return float64(s.Commits) }},
	{counter, "commit.errors", "{error}", "Commits that did not store all of their offsets.",
		func(s *snapshot) float64 { return float64(s.Errors.Commit) }},
	{counter, "warnings", "{warning}", "Problems that were retried or worked around.",
		func(s *snapshot) float64 { return float64(s.Errors.Warnings) }},
	{counter, "rebalances", "{rebalance}", "Assignments from the group.",
		func(s *snapshot) float64 { return float64(s.Group.Rebalances) }},
	{counter, "rebalance.time", "s", "Joining and rebalancing, callbacks included.",
		func(s *snapshot) float64 { return s.Group.RebalanceTime.Seconds() }},
	{counter, "losses", "{loss}", "Assignments that were lost.",
		func(s *snapshot) float64 { return float64(s.Group.Losses) }},
	{upDownCounter, "connection.count", "{connection}", "Connections that are open.",
		func(s *snapshot) float64 { return float64(s.Network.Connections) }},
	{counter, "connection.errors", "{error}", "Connections that could not be set up.",
		func(s *snapshot) float64 { return float64(s.Network.ConnectErrors) }},
	{counter, "network.sent", "By", "Requests.",
		func(s *snapshot) float64 { return float64(s.Network.BytesSent) }},
	{counter, "network.received", "By", "Responses.",
		func(s *snapshot) float64 { return float64(s.Network.BytesReceived) }},
	{counter, "throttle.time", "s", "Delays for quotas.",
		func(s *snapshot) float64 { return s.Network.Throttled.Seconds() }},
}

// positionMetrics and partitionMetrics are those that a share consumer lacks, as it has no positions.
var positionMetrics = []metricSpec[*snapshot]{
	{gauge, "caught_up", "", "1 if all assigned partitions are processed to their end offsets.",
		func(s *snapshot) float64 { return boolToFloat(s.CaughtUp) }},
	{upDownCounter, "lag", "{message}", "The sum of the known lags.",
		func(s *snapshot) float64 { return float64(s.Lag) }},
	{counter, "jumps", "{jump}", "Offset resets after a position became invalid.",
		func(s *snapshot) float64 { return float64(s.Jumps) }},
	{counter, "latest_resets", "{partition}", "Partitions that started at the log end because the group had no committed offset.",
		func(s *snapshot) float64 { return float64(s.LatestResets) }},
}

var partitionMetrics = []metricSpec[*kconsumer.PartitionStats]{
	{gauge, "position", "{offset}", "The next offset that Poll returns.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Position) }},
	{gauge, "done", "{offset}", "The offset before which all records are processed.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Done) }},
	{gauge, "committed", "{offset}", "The last commit that was read or stored.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Committed) }},
	{gauge, "end", "{offset}", "The high watermark.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.End) }},
	{upDownCounter, "lag", "{message}", "From the position to the end.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Lag) }},
	{upDownCounter, "last_stable_offset_lag", "{message}", "Offsets before the end that wait for an open transaction.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.LastStableOffsetLag) }},
	{gauge, "caught_up", "", "1 if the finished work reaches the end.",
		func(p *kconsumer.PartitionStats) float64 { return boolToFloat(p.CaughtUp) }},
	{gauge, "paused", "", "1 if it is paused.",
		func(p *kconsumer.PartitionStats) float64 { return boolToFloat(p.Paused) }},
}

var listenerHealthMetrics = []metricSpec[bool]{{gauge, "healthy", "", "1 if the listener's Health returns nil.", boolToFloat}}

var listenerMetrics = []metricSpec[*listener.Stats]{
	{gauge, "oldest_unfinished.age", "s", "Since the oldest unfinished record's timestamp, or in a retry topic since it was due.",
		func(s *listener.Stats) float64 { return s.OldestUnfinishedAge.Seconds() }},
	{upDownCounter, "stalled", "{partition}", "Partitions that have lag and have not advanced for StallTimeout.",
		func(s *listener.Stats) float64 { return float64(s.Stalled) }},
	{upDownCounter, "retrying", "{message}", "Keys or records that are backing off in place.",
		func(s *listener.Stats) float64 { return float64(s.Retrying) }},
	{upDownCounter, "retry_topic.waiting", "{message}", "Records in retry topics that are waiting for their next attempt.",
		func(s *listener.Stats) float64 { return float64(s.WaitingInRetryTopics) }},
	{counter, "retry_topic.writes", "{message}", "Records that were written to a retry topic.",
		func(s *listener.Stats) float64 { return float64(s.RetryTopicWrites) }},
	{counter, "released", "{message}", "Failing records that were released to a share group.",
		func(s *listener.Stats) float64 { return float64(s.Released) }},
	{counter, "manual_skips", "{message}", "Records that the application skipped.",
		func(s *listener.Stats) float64 { return float64(s.ManualSkips) }},
	{counter, "evicted", "{message}", "Queued records that were dropped from memory, to be fetched again.",
		func(s *listener.Stats) float64 { return float64(s.Evicted) }},
	{counter, "finished", "{message}", "Records that were handled or dead-lettered.",
		func(s *listener.Stats) float64 { return float64(s.Finished) }},
	{counter, "failures", "{call}", "Failed calls of the handler.",
		func(s *listener.Stats) float64 { return float64(s.Failures) }},
	{counter, "dead_letters", "{message}", "Records that were dead-lettered.",
		func(s *listener.Stats) float64 { return float64(s.DeadLetters) }},
	{counter, "skipped", "{message}", "Records that another owner had finished.",
		func(s *listener.Stats) float64 { return float64(s.Skipped) }},
	{upDownCounter, "lag", "{message}", "Records that are not finished, whether polled or not.",
		func(s *listener.Stats) float64 { return float64(s.Lag) }},
	{upDownCounter, "running", "{worker}", "Handler calls in progress.",
		func(s *listener.Stats) float64 { return float64(s.Running) }},
	{upDownCounter, "queue.count", "{message}", "Unfinished records.",
		func(s *listener.Stats) float64 { return float64(s.Queued) }},
	{upDownCounter, "queue.usage", "By", "Memory that unfinished records keep reachable.",
		func(s *listener.Stats) float64 { return float64(s.QueuedBytes) }},
}

var listenerPartitionMetrics = []metricSpec[*listener.PartitionStats]{
	{gauge, "oldest_unfinished.age", "s", "Since the oldest unfinished record's timestamp, or in a retry topic since it was due.",
		func(p *listener.PartitionStats) float64 { return p.OldestUnfinishedAge.Seconds() }},
	{gauge, "stalled", "", "1 if it has lag and has not advanced for StallTimeout.",
		func(p *listener.PartitionStats) float64 { return boolToFloat(p.Stalled) }},
	{upDownCounter, "retry_topic.waiting", "{message}", "Records that are waiting for their next attempt, if the topic is a retry topic.",
		func(p *listener.PartitionStats) float64 { return float64(p.WaitingInRetryTopic) }},
	{gauge, "unfinished", "{offset}", "The first unfinished record.",
		func(p *listener.PartitionStats) float64 { return float64(p.Unfinished) }},
	{upDownCounter, "queue.count", "{message}", "Unfinished records.",
		func(p *listener.PartitionStats) float64 { return float64(p.Queued) }},
	{upDownCounter, "retrying", "{message}", "Keys or records that are backing off.",
		func(p *listener.PartitionStats) float64 { return float64(p.Retrying) }},
	{gauge, "throttled", "", "1 if too much is queued for it to be fetched.",
		func(p *listener.PartitionStats) float64 { return boolToFloat(p.Throttled) }},
}
