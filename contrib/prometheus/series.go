package kafkaprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

type snapshot struct {
	kconsumer.Stats
	healthy bool
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

var memberStates = []kconsumer.MemberState{
	kconsumer.MemberAbsent, kconsumer.MemberJoining, kconsumer.MemberStable, kconsumer.MemberRebalancing, kconsumer.MemberLeaving,
}

var stateSeries = []series[bool]{{gauge, "member_state", "Whether the member is in this state.", boolToFloat}}

var consumerSeries = []series[*snapshot]{
	{gauge, "healthy", "Whether the consumer is able to deliver records.",
		func(s *snapshot) float64 { return boolToFloat(s.healthy) }},
	{gauge, "assigned_partitions", "Partitions that the consumer holds.",
		func(s *snapshot) float64 { return float64(len(s.Partitions)) }},
	{gauge, "since_poll_seconds", "Time since the last Poll returned.",
		func(s *snapshot) float64 { return s.SincePoll.Seconds() }},
	{gauge, "buffered_bytes", "Memory that is fetched or decoded, and not yet returned by Poll.",
		func(s *snapshot) float64 { return float64(s.BufferedBytes) }},
	{gauge, "max_buffered_bytes", "The budget for that memory.",
		func(s *snapshot) float64 { return float64(s.MaxBufferedBytes) }},
	{counter, "records_total", "Records that Poll has consumed.",
		func(s *snapshot) float64 { return float64(s.Records) }},
	{counter, "fetched_bytes_total", "Size of the fetched batches, as the brokers store them.",
		func(s *snapshot) float64 { return float64(s.FetchedBytes) }},
	{gauge, "fetch_connections", "Open fetch connections, including extra ones.",
		func(s *snapshot) float64 { return float64(s.Fetch.Connections) }},
	{gauge, "fetch_extra_connections", "Open fetch connections that count against MaxExtraFetchConnections.",
		func(s *snapshot) float64 { return float64(s.Fetch.ExtraConnections) }},
	{counter, "fetch_received_bytes_total", "Record batch bytes in Fetch responses.",
		func(s *snapshot) float64 { return float64(s.Fetch.ReceivedBytes) }},
	{counter, "fetch_delivered_bytes_total", "Received record batch bytes that Poll has consumed.",
		func(s *snapshot) float64 { return float64(s.Fetch.DeliveredBytes) }},
	{counter, "fetch_discarded_bytes_total", "Received record batch bytes that were dropped before Poll consumed them.",
		func(s *snapshot) float64 { return float64(s.Fetch.DiscardedBytes) }},
	{counter, "polls_total", "Calls of Poll.",
		func(s *snapshot) float64 { return float64(s.Polls) }},
	{counter, "poll_errors_total", "Errors that Poll returned.",
		func(s *snapshot) float64 { return float64(s.Errors.Poll) }},
	{counter, "commits_total", "Commits that stored all of their offsets.",
		func(s *snapshot) float64 { return float64(s.Commits) }},
	{counter, "commit_errors_total", "Commits that did not store all of their offsets.",
		func(s *snapshot) float64 { return float64(s.Errors.Commit) }},
	{counter, "warnings_total", "Errors that the consumer retried or recovered from.",
		func(s *snapshot) float64 { return float64(s.Errors.Warnings) }},
	{counter, "rebalances_total", "Assignments received.",
		func(s *snapshot) float64 { return float64(s.Group.Rebalances) }},
	{counter, "rebalance_seconds_total", "Time spent joining and rebalancing.",
		func(s *snapshot) float64 { return s.Group.RebalanceTime.Seconds() }},
	{counter, "losses_total", "Times that the partitions were lost instead of revoked.",
		func(s *snapshot) float64 { return float64(s.Group.Losses) }},
	{gauge, "connections", "Open connections.",
		func(s *snapshot) float64 { return float64(s.Network.Connections) }},
	{counter, "connects_total", "Connections that were set up.",
		func(s *snapshot) float64 { return float64(s.Network.Connects) }},
	{counter, "connect_errors_total", "Attempts to connect that failed.",
		func(s *snapshot) float64 { return float64(s.Network.ConnectErrors) }},
	{counter, "requests_total", "Requests to brokers.",
		func(s *snapshot) float64 { return float64(s.Network.Requests) }},
	{counter, "request_errors_total", "Requests that got no usable response.",
		func(s *snapshot) float64 { return float64(s.Network.RequestErrors) }},
	{counter, "sent_bytes_total", "Size of the requests.",
		func(s *snapshot) float64 { return float64(s.Network.BytesSent) }},
	{counter, "received_bytes_total", "Size of the responses.",
		func(s *snapshot) float64 { return float64(s.Network.BytesReceived) }},
	{counter, "throttled_seconds_total", "Delays that brokers imposed for quotas.",
		func(s *snapshot) float64 { return s.Network.Throttled.Seconds() }},
}

// positionSeries are those that a share consumer lacks, as it has no positions.
var positionSeries = []series[*snapshot]{
	{gauge, "caught_up", "Whether everything in the assigned partitions is done.",
		func(s *snapshot) float64 { return boolToFloat(s.CaughtUp) }},
	{gauge, "lag_records", "Offsets from the positions to the high watermarks.",
		func(s *snapshot) float64 { return float64(s.Lag) }},
	{counter, "jumps_total", "Offset resets after a position became invalid.",
		func(s *snapshot) float64 { return float64(s.Jumps) }},
	{counter, "latest_resets_total", "Partitions that started at the log end because the group had no committed offset.",
		func(s *snapshot) float64 { return float64(s.LatestResets) }},
}

var partitionPositionSeries = []series[*kconsumer.PartitionStats]{
	{gauge, "position_offset", "The next offset that Poll returns.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Position) }},
	{gauge, "done_offset", "The offset before which the work is finished.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Done) }},
	{gauge, "committed_offset", "The commit, as last read or stored by this consumer.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Committed) }},
	{gauge, "end_offset", "The high watermark.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.End) }},
	{gauge, "lag_records", "Offsets from the position to the end.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Lag) }},
	{gauge, "last_stable_offset_lag_records", "Offsets before the end that wait for an open transaction.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.LastStableOffsetLag) }},
	{gauge, "caught_up", "Whether everything up to the end is done.",
		func(p *kconsumer.PartitionStats) float64 { return boolToFloat(p.CaughtUp) }},
	{gauge, "paused", "Whether the partition is paused.",
		func(p *kconsumer.PartitionStats) float64 { return boolToFloat(p.Paused) }},
	{gauge, "buffered_bytes", "Memory that is buffered for the partition.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.BufferedBytes) }},
}

var partitionSeries = []series[*kconsumer.PartitionStats]{
	{counter, "records_total", "Records that Poll has consumed since the partition was assigned.",
		func(p *kconsumer.PartitionStats) float64 { return float64(p.Records) }},
}

var listenerHealthSeries = []series[bool]{{gauge, "healthy", "Whether the listener's Health returns nil.", boolToFloat}}

var listenerSeries = []series[*listener.Stats]{
	{gauge, "oldest_unfinished_age_seconds", "Age of the oldest unfinished record: since its timestamp, or in a retry topic since it was due.",
		func(s *listener.Stats) float64 { return s.OldestUnfinishedAge.Seconds() }},
	{gauge, "stalled_partitions", "Partitions that have lag and have not advanced for StallTimeout.",
		func(s *listener.Stats) float64 { return float64(s.Stalled) }},
	{gauge, "retrying", "Keys or records that are waiting in place for their next attempt.",
		func(s *listener.Stats) float64 { return float64(s.Retrying) }},
	{gauge, "retry_topic_waiting_records", "Records in retry topics that are not queued yet.",
		func(s *listener.Stats) float64 { return float64(s.WaitingInRetryTopics) }},
	{counter, "retry_topic_writes_total", "Records that were written to a retry topic.",
		func(s *listener.Stats) float64 { return float64(s.RetryTopicWrites) }},
	{counter, "released_records_total", "Failing records that were released to a share group.",
		func(s *listener.Stats) float64 { return float64(s.Released) }},
	{counter, "manual_skips_total", "Records that the application skipped.",
		func(s *listener.Stats) float64 { return float64(s.ManualSkips) }},
	{counter, "evicted_records_total", "Queued records that were dropped from memory, to be fetched again.",
		func(s *listener.Stats) float64 { return float64(s.Evicted) }},
	{counter, "finished_records_total", "Records that were handled, or that went from the handler to the dead letters.",
		func(s *listener.Stats) float64 { return float64(s.Finished) }},
	{counter, "failures_total", "Handler calls that failed.",
		func(s *listener.Stats) float64 { return float64(s.Failures) }},
	{counter, "dead_letters_total", "Records that the dead-letter sink accepted.",
		func(s *listener.Stats) float64 { return float64(s.DeadLetters) }},
	{counter, "skipped_records_total", "Records that an earlier owner had finished.",
		func(s *listener.Stats) float64 { return float64(s.Skipped) }},
	{gauge, "busy_workers", "Workers that are in a call.",
		func(s *listener.Stats) float64 { return float64(s.Running) }},
	{gauge, "lag_records", "Records that are not finished, whether polled or not.",
		func(s *listener.Stats) float64 { return float64(s.Lag) }},
	{gauge, "queued_records", "Records that are polled and not finished.",
		func(s *listener.Stats) float64 { return float64(s.Queued) }},
	{gauge, "queued_bytes", "Memory that the queued records keep reachable.",
		func(s *listener.Stats) float64 { return float64(s.QueuedBytes) }},
}

var listenerPartitionSeries = []series[*listener.PartitionStats]{
	{gauge, "oldest_unfinished_age_seconds", "Age of the oldest unfinished record: since its timestamp, or in a retry topic since it was due.",
		func(p *listener.PartitionStats) float64 { return p.OldestUnfinishedAge.Seconds() }},
	{gauge, "stalled", "Whether the partition has lag and has not advanced for StallTimeout.",
		func(p *listener.PartitionStats) float64 { return boolToFloat(p.Stalled) }},
	{gauge, "retry_topic_waiting_records", "Records that are waiting for their next attempt, if the topic is a retry topic.",
		func(p *listener.PartitionStats) float64 { return float64(p.WaitingInRetryTopic) }},
	{gauge, "unfinished_offset", "The first offset that is not finished.",
		func(p *listener.PartitionStats) float64 { return float64(p.Unfinished) }},
	{gauge, "queued_records", "Records that are polled and not finished.",
		func(p *listener.PartitionStats) float64 { return float64(p.Queued) }},
	{gauge, "retrying", "Keys or records that are waiting for their next attempt.",
		func(p *listener.PartitionStats) float64 { return float64(p.Retrying) }},
	{gauge, "throttled", "Whether fetching has stopped because too much is queued.",
		func(p *listener.PartitionStats) float64 { return boolToFloat(p.Throttled) }},
}
