package fetcher

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const leaderAddress, followerAddress = "leader:9092", "follower:9092"

// schedulerHarness is a fetchScheduler whose partitions are of topic "a", with one leader and one follower.
type schedulerHarness struct {
	*fetchScheduler
	t   *testing.T
	now time.Time
}

func newSchedulerHarness(t *testing.T, partitionCount int32) *schedulerHarness {
	config := Config{
		MaxExtraConnections: 24, MinBytes: 1, MaxBytes: 1 << 20, MaxPartitionBytes: 1 << 20, MaxResponseBytes: 1 << 30, MaxWait: 500 * time.Millisecond,
		MetadataMaxAge: time.Minute, Retry: backoff.Policy{Min: 100 * time.Millisecond, Max: time.Second}, Logger: slog.New(slog.DiscardHandler),
	}
	h := &schedulerHarness{fetchScheduler: newFetchScheduler(config, &memoryLimiter{limit: 64 << 20}), t: t, now: time.Unix(1e9, 0)}
	h.metadata = &metadata.Snapshot{
		Brokers: map[int32]metadata.Broker{0: {Address: leaderAddress}, 1: {Address: followerAddress}}, Topics: map[string]metadata.Topic{"a": {}},
	}
	for index := range partitionCount {
		h.setPosition(index, 0, true)
	}
	return h
}

func (h *schedulerHarness) setPosition(index int32, position int64, isFetchable bool) *partitionFetch {
	defer h.route(h.now, 0)
	return h.updatePartition(partitionSpec{
		TopicPartition: kafka.TopicPartition{Topic: "a", Partition: index}, ownership: 1, leader: leaderAddress, isAssigned: true, isFetchable: isFetchable,
	}, position)
}

// requireFetch builds the next request of a broker's first connection, which must be as formatRequest gives it.
func (h *schedulerHarness) requireFetch(address, expected string) *fetchConnection {
	h.t.Helper()
	c := h.brokers[address].primary
	fetch, _ := h.buildRequest(c, h.now)
	require.NotNil(h.t, fetch)
	require.Equal(h.t, expected, formatRequest(fetch.call.Request.(*kmsg.FetchRequest)))
	return c
}

// partitionResult is one partition of a response, and its records.
type partitionResult struct {
	partitionResponse
	piece recordPiece
}

// respond completes c's Fetch with session ID 7, after change has filled in each partition of the response.
func (h *schedulerHarness) respond(c *fetchConnection, change func(*partitionResult)) {
	c.inFlight.sessionID = 7
	for _, requested := range c.requested {
		result := &partitionResult{
			partitionResponse{TopicPartition: requested.TopicPartition, preferredReplica: -1},
			recordPiece{offsetRange: offsetRange{start: requested.offset, end: requested.offset}, isLast: true},
		}
		change(result)
		index, _ := c.session.handlePartition(&result.partitionResponse)
		c.inFlight.partitionCount++
		h.handlePartition(c, &c.ranges[index], &result.partitionResponse, result.piece, h.now)
	}
	require.NoError(h.t, h.completeFetch(c, nil, false, h.now))
	h.route(h.now, 0)
}

func (h *schedulerHarness) addOneBatch(result *partitionResult) {
	r := newRange(h.t, result.piece.start, 1)
	result.size, result.piece.offsetRange, result.piece.readBytes = r.size, r, r.size
	result.piece.sizes = batch.Sizes{Count: 1, Bytes: r.size, MaxBatchBytes: r.size, Offsets: recordsPerBatch, MaxBatchSpan: recordsPerBatch}
}

func TestFetchScheduler_NextRequestFollowsTheBufferedRecords(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), h.addOneBatch)
	h.setPosition(1, 0, false)
	h.requireFetch(leaderAddress, "(7,1) +a0@4 -a1")
}

func TestFetchScheduler_SeekFencesTheFetchInFlight(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	c := h.requireFetch(leaderAddress, "(0,0) +a0@0")
	h.setPosition(0, 50, true)
	h.setPosition(0, 0, true)
	h.respond(c, h.addOneBatch)
	require.Zero(t, h.limiter.usedBytes)
}

func TestFetchScheduler_RetriableErrorDelaysOnlyItsPartition(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), func(response *partitionResult) {
		if response.Partition == 1 {
			response.errorCode = kerr.NotLeaderForPartition.Code
		}
	})
	require.True(t, h.needsMetadata)
	require.ErrorIs(t, h.findError(kafka.TopicPartition{Topic: "a", Partition: 1}), kerr.NotLeaderForPartition)
	c := h.requireFetch(leaderAddress, "(7,1) -a1")
	require.LessOrEqual(t, c.inFlight.maxWait, 120*time.Millisecond, "the long poll ends with the back-off")
}

func TestFetchScheduler_StandbyOpensOnlyForAPartitionThatTheLongPollLacks(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0"), func(*partitionResult) {})
	c := h.requireFetch(leaderAddress, "(7,1)")
	require.Zero(t, h.route(h.now, 0))
	h.setPosition(1, 0, true)
	require.Equal(t, h.now.Add(longPollGrace), h.route(h.now, 0))
	require.Empty(t, c.broker.extras)

	h.now = h.now.Add(longPollGrace)
	h.route(h.now, 0)
	fetch, _ := h.buildRequest(c.broker.extras[0], h.now)
	require.Equal(t, "(0,-1) +a1@0", formatRequest(fetch.call.Request.(*kmsg.FetchRequest)))
}

func TestFetchScheduler_FailedReadReplicaReturnsToTheLeader(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	h.config.Rack = "east"
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0"), func(response *partitionResult) { response.preferredReplica = 1 })
	h.respond(h.requireFetch(followerAddress, "(0,0) +a0@0"), func(response *partitionResult) { response.errorCode = kerr.OffsetOutOfRange.Code })
	c := h.requireFetch(leaderAddress, "(7,1)")
	require.Empty(t, c.inFlight.call.Request.(*kmsg.FetchRequest).Rack)
}

func TestFetchScheduler_EvictsOnlyBuffersThatAreNotFetchable(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), h.addOneBatch)
	fetchable, paused := h.setPosition(0, 0, true), h.setPosition(1, 0, false)
	require.False(t, h.evictUntil(func() bool { return h.limiter.usedBytes == 0 }))
	require.False(t, fetchable.buffer.isEmpty())
	require.True(t, paused.buffer.isEmpty())
}

func TestFetchScheduler_PreviousLeaderGetsNoFetchBeforeRouting(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	spec := h.setPosition(0, 0, true).partitionSpec
	spec.leader, spec.leaderEpoch = followerAddress, 1
	h.updatePartition(spec, 0)
	fetch, _ := h.buildRequest(h.brokers[leaderAddress].primary, h.now)
	require.Nil(t, fetch)
}

func TestFetchScheduler_BacklogGoesFirstInTurnWithoutASession(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), func(result *partitionResult) {
		if result.Partition == 0 {
			h.addOneBatch(result)
		} else {
			result.ends.HighWatermark, result.ends.Fetchable = 100, 100
		}
	})
	h.brokers[leaderAddress].primary.session.handleResponse(0, 0, true)
	c := h.requireFetch(leaderAddress, "(0,0) +a0@4 +a1@0")
	require.EqualValues(t, 1, c.requested[0].Partition)
}

func TestFetchScheduler_RangesAheadDoNotBlockTheirGap(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	ahead := newRange(t, 40, 1)
	ahead.size = h.limiter.limit / 2
	h.setPosition(0, 0, true).buffer.add(ahead)
	h.requireFetch(leaderAddress, "(0,0) +a0@0")
}

func TestFetchScheduler_BacklogDoesNotWaitForMinBytes(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.config.MinBytes = 1 << 20
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), func(result *partitionResult) {
		result.ends.Fetchable = 100 * int64(result.Partition)
		h.addOneBatch(result)
	})
	fetch, _ := h.buildRequest(h.brokers[leaderAddress].primary, h.now)
	require.EqualValues(t, 1, fetch.call.Request.(*kmsg.FetchRequest).MinBytes)
}

func TestReadAhead_WindowIsNotFullAfterAnEviction(t *testing.T) {
	h := newSchedulerHarness(t, 1)
	p, r := h.setPosition(0, 0, true), newRange(t, 0, 1)
	r.size = h.limiter.limit / 2
	p.buffer.add(r)
	require.Zero(t, h.computePartitionBytes(p, 1<<20))
	require.True(t, p.isWindowFull())
	h.clearBuffer(p)
	require.False(t, p.isWindowFull())
}

func TestReadAhead_PartitionPausedSinceSeekDoesNotReduceOtherWindows(t *testing.T) {
	h := newSchedulerHarness(t, 2)
	h.respond(h.requireFetch(leaderAddress, "(0,0) +a0@0 +a1@0"), func(result *partitionResult) {
		result.ends.Fetchable = 100
		h.addOneBatch(result)
	})
	active := h.setPosition(0, 0, true)
	h.setPosition(1, 0, false)
	require.Equal(t, h.limiter.maxPrefetchBytes()/2, h.computeWindow(active))
	h.setPosition(1, 50, false)
	require.Equal(t, h.limiter.maxPrefetchBytes(), h.computeWindow(active))
}
