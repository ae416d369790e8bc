package share_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const acknowledgeGap kconsumer.AcknowledgeType = 0

var explicit = kconsumer.Config{ShareAcknowledgeMode: kconsumer.AcknowledgeExplicit}

// fixture is a share group whose members connect through the proxy, and a record of what they send.
type fixture struct {
	*kafkatest.Fixture
	requests kafkatest.Recorder[sentRequest]
	results  kafkatest.Recorder[kconsumer.AcknowledgeResult]
}

// sentRequest is a ShareFetch or ShareAcknowledge request.
type sentRequest struct {
	address string
	fetch   *kmsg.ShareFetchRequest // nil for ShareAcknowledge
	epoch   int32
	batches []sentBatch
}

type sentBatch struct {
	partition   int32
	first, last int64
	ackType     kconsumer.AcknowledgeType
}

// setup describes a test's topic and group.
type setup struct {
	partitionCount int           // 0 means 1
	lockDuration   time.Duration // 0 means Kafka's default of 30 s
	groupConfigs   []string
}

// run runs test on kfake and then on real Kafka.
func (s setup) run(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("kfake", func(t *testing.T) { s.runOnFake(t, test) })
	t.Parallel()
	t.Run("real", func(t *testing.T) { test(t, s.newFixture(kafkatest.ConnectReal(t))) })
}

func (s setup) runOnReal(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	test(t, s.newFixture(kafkatest.ConnectReal(t)))
}

func (s setup) runOnFake(t *testing.T, test func(*testing.T, *fixture)) {
	brokerConfigs := map[string]string{"share.record.lock.sweep.interval.ms": "100"}
	if s.lockDuration > 0 { // kfake ignores the group config
		brokerConfigs["group.share.record.lock.duration.ms"] = strconv.FormatInt(s.lockDuration.Milliseconds(), 10)
	}
	synctest.Test(t, func(t *testing.T) {
		f := s.newFixture(kafkatest.NewFakeCluster(t, 2, kfake.BrokerConfigs(brokerConfigs)))
		test(t, f)
		f.RequireNoLeaks()
	})
}

func (s setup) newFixture(cluster *kafkatest.Cluster) *fixture {
	f := &fixture{Fixture: kafkatest.NewFixture(cluster, max(s.partitionCount, 1))}
	if s.lockDuration > 0 {
		s.groupConfigs = append(slices.Clone(s.groupConfigs), "share.record.lock.duration.ms="+strconv.FormatInt(s.lockDuration.Milliseconds(), 10))
	}
	f.CreateShareGroup(s.groupConfigs...)
	f.Configure = func(config *kconsumer.Config) {
		if config.Dialer == nil {
			config.Dialer = f.Proxy.Dial
		}
		if config.FetchMaxWait == 0 { // Close waits for a long poll
			config.FetchMaxWait = 100 * time.Millisecond
		}
		config.Trace.AcknowledgeDone = func(info kconsumer.AcknowledgeInfo) { f.results.Add(info.Results...) }
	}
	f.Proxy.Handle(func(x *kafkatest.Exchange) { f.requests.Add(parseRequest(x)) }, kmsg.ShareFetch, kmsg.ShareAcknowledge)
	return f
}

func parseRequest(x *kafkatest.Exchange) sentRequest {
	sent := sentRequest{address: x.Address}
	switch request := x.Request.(type) {
	case *kmsg.ShareFetchRequest:
		sent.fetch, sent.epoch = request, request.ShareSessionEpoch
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					sent.batches = append(sent.batches, sentBatch{p.Partition, b.FirstOffset, b.LastOffset, kconsumer.AcknowledgeType(b.AcknowledgeTypes[0])})
				}
			}
		}
	case *kmsg.ShareAcknowledgeRequest:
		sent.epoch = request.ShareSessionEpoch
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					sent.batches = append(sent.batches, sentBatch{p.Partition, b.FirstOffset, b.LastOffset, kconsumer.AcknowledgeType(b.AcknowledgeTypes[0])})
				}
			}
		}
	}
	return sent
}

// listSentOffsets returns the offsets that were sent with ackType, sorted, with any repeats.
func (f *fixture) listSentOffsets(ackType kconsumer.AcknowledgeType) (offsets []int64) {
	for _, request := range f.requests.All() {
		for _, b := range request.batches {
			if b.ackType == ackType {
				offsets = append(offsets, kafkatest.OffsetRange(b.first, b.last+1)...)
			}
		}
	}
	slices.Sort(offsets)
	return offsets
}

// listOffsets returns the offsets of results, sorted, with any repeats.
func listOffsets(results []kconsumer.AcknowledgeResult) (offsets []int64) {
	for _, r := range results {
		offsets = append(offsets, kafkatest.OffsetRange(r.FirstOffset, r.LastOffset+1)...)
	}
	slices.Sort(offsets)
	return offsets
}

// requireFailed checks that err is an AcknowledgeError for exactly these offsets, with that cause.
func requireFailed(t *testing.T, err, cause error, offsets ...int64) {
	t.Helper()
	acknowledgeErr, ok := errors.AsType[*kconsumer.AcknowledgeError](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, offsets, listOffsets(acknowledgeErr.Failed))
	for _, failure := range acknowledgeErr.Failed {
		require.ErrorIs(t, failure.Err, cause)
	}
}

// holdRecords produces count records to partition 0, and returns a member that has polled and not acknowledged them. It has no
// ShareFetch in flight.
func (f *fixture) holdRecords(config kconsumer.Config, count int) (*kconsumer.ShareConsumer, []kconsumer.Record) {
	f.T.Helper()
	f.ProduceSequence(f.Topic, count, 0)
	config.ShareAcknowledgeMode = kconsumer.AcknowledgeExplicit
	consumer := f.NewShareMember(config)
	records := kafkatest.PollRecords(f.T, consumer, count)
	remaining, err := consumer.PollBuffered(kafkatest.Context(f.T))
	require.NoError(f.T, err)
	require.Zero(f.T, remaining.Len())
	return consumer, records
}

func acknowledgeEach(t *testing.T, consumer *kconsumer.ShareConsumer, records []kconsumer.Record, ackType kconsumer.AcknowledgeType) {
	t.Helper()
	for _, r := range records {
		require.NoError(t, consumer.Acknowledge(r, ackType))
	}
}

// pollUntil polls until condition is true, fails the test on an error, and returns the records.
func pollUntil(t *testing.T, consumer *kconsumer.ShareConsumer, description string, condition func() bool) (received []kconsumer.Record) {
	t.Helper()
	kafkatest.WaitUntil(t, description, func() bool {
		records, err := kafkatest.PollFor(t, consumer, 50*time.Millisecond)
		if !errors.Is(err, context.DeadlineExceeded) {
			require.NoError(t, err)
		}
		received = slices.AppendSeq(received, records.All())
		return condition()
	})
	return received
}

// getLag returns the group's lag in Topic, or -1 if it is not known.
func (f *fixture) getLag(consumer *kconsumer.ShareConsumer) (sum int64) {
	f.T.Helper()
	lags, err := consumer.Lag(kafkatest.Context(f.T), f.Topic)
	require.NoError(f.T, err)
	for _, partition := range lags {
		if partition.Lag < 0 {
			return -1
		}
		sum += partition.Lag
	}
	if len(lags) == 0 {
		return -1
	}
	return sum
}

func (f *fixture) waitForLag(consumer *kconsumer.ShareConsumer, expected int64) {
	f.T.Helper()
	kafkatest.WaitUntil(f.T, "the lag is "+strconv.FormatInt(expected, 10), func() bool { return f.getLag(consumer) == expected })
}

// handleFirstAcknowledgement calls handle for the first request that carries an acknowledgement.
func (f *fixture) handleFirstAcknowledgement(handle kafkatest.Handler) {
	var isHandled atomic.Bool
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		if len(parseRequest(x).batches) > 0 && !isHandled.Swap(true) {
			handle(x)
		}
	}, kmsg.ShareFetch, kmsg.ShareAcknowledge)
}

// replyWithError returns a handler that responds with a top-level error, and forwards nothing.
func replyWithError(err *kerr.Error) kafkatest.Handler {
	return func(x *kafkatest.Exchange) {
		if x.Request.Key() == kmsg.ShareFetch.Int16() {
			x.Reply(&kmsg.ShareFetchResponse{ErrorCode: err.Code})
		} else {
			x.Reply(&kmsg.ShareAcknowledgeResponse{ErrorCode: err.Code})
		}
	}
}

// rewriteFetches calls rewrite for each partition of each ShareFetch response, until remove is called.
func (f *fixture) rewriteFetches(rewrite func(*kmsg.ShareFetchResponseTopicPartition)) (remove func()) {
	return f.Proxy.Handle(func(x *kafkatest.Exchange) {
		response, ok := x.Forward().(*kmsg.ShareFetchResponse)
		if !ok {
			return
		}
		for _, topic := range response.Topics {
			for i := range topic.Partitions {
				rewrite(&topic.Partitions[i])
			}
		}
		x.Reply(response)
	}, kmsg.ShareFetch)
}

// failFetches gives partition 0 err in each ShareFetch response, with leader as its CurrentLeader. The broker is sent a request
// as usual, so the partition must have no record to acquire.
func (f *fixture) failFetches(err *kerr.Error, leader kmsg.ShareFetchResponseTopicPartitionCurrentLeader) (remove func()) {
	topics, listErr := f.Admin.ListTopics(kafkatest.Context(f.T), f.Topic)
	require.NoError(f.T, listErr)
	return f.Proxy.Handle(func(x *kafkatest.Exchange) {
		response, ok := x.Forward().(*kmsg.ShareFetchResponse)
		if !ok {
			return
		}
		response.Topics = append(response.Topics, kmsg.ShareFetchResponseTopic{
			TopicID:    topics[f.Topic].ID,
			Partitions: []kmsg.ShareFetchResponseTopicPartition{{ErrorCode: err.Code, CurrentLeader: leader}},
		})
		x.Reply(response)
	}, kmsg.ShareFetch)
}

// overrideAssignment replaces the assignment in each heartbeat response with these partitions of Topic.
func (f *fixture) overrideAssignment(partitions ...int32) {
	topics, err := f.Admin.ListTopics(kafkatest.Context(f.T), f.Topic)
	require.NoError(f.T, err)
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		if response, ok := x.Forward().(*kmsg.ShareGroupHeartbeatResponse); ok {
			response.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{
				TopicPartitions: []kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{{TopicID: topics[f.Topic].ID, Partitions: partitions}},
			}
			x.Reply(response)
		}
	}, kmsg.ShareGroupHeartbeat)
}

// listDeliveries returns each record's delivery count, by offset. It fails the test if an offset repeats.
func listDeliveries(t *testing.T, records []kconsumer.Record) map[int64]int16 {
	t.Helper()
	counts := map[int64]int16{}
	for _, r := range records {
		require.Zero(t, counts[r.Offset], "offset %d repeats", r.Offset)
		counts[r.Offset] = r.DeliveryCount
	}
	return counts
}
