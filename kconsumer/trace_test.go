package kconsumer_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// traceEvents records the calls of every Trace hook.
type traceEvents struct {
	consumer  atomic.Pointer[kconsumer.Consumer]
	connects  kafkatest.Recorder[kconsumer.ConnectInfo]
	closes    kafkatest.Recorder[string]
	requests  kafkatest.Recorder[kconsumer.RequestInfo]
	throttles kafkatest.Recorder[kconsumer.ThrottleInfo]
	batches   kafkatest.Recorder[kconsumer.BatchInfo]
	polls     kafkatest.Recorder[kconsumer.PollInfo]
	commits   kafkatest.Recorder[kconsumer.CommitInfo]
}

// newHook returns a hook that acquires the consumer's locks, and so deadlocks if it is called with one held.
func newHook[T any](events *traceEvents, recorder *kafkatest.Recorder[T]) func(T) {
	return func(info T) {
		c := events.consumer.Load()
		_, _ = c.Stats(), c.Health()
		recorder.Add(info)
	}
}

func newTracedMember(f *kafkatest.Fixture, c config) (*kconsumer.Consumer, *traceEvents) {
	events := &traceEvents{}
	c.GroupID, c.Trace = group, kconsumer.Trace{
		ConnectDone: newHook(events, &events.connects), ConnectionClosed: newHook(events, &events.closes), RequestDone: newHook(events, &events.requests),
		Throttled: newHook(events, &events.throttles), BatchesDecoded: newHook(events, &events.batches), CommitDone: newHook(events, &events.commits),
		PollDone: func(_ context.Context, info kconsumer.PollInfo) { newHook(events, &events.polls)(info) },
	}
	consumer := f.NewConsumer(c)
	events.consumer.Store(consumer)
	require.NoError(f.T, consumer.Subscribe(topic))
	return consumer, events
}

// meteredConn counts the bytes that are read from and written to a connection.
type meteredConn struct {
	net.Conn
	sent, received *atomic.Int64
}

func (m meteredConn) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	m.received.Add(int64(n))
	return n, err
}

func (m meteredConn) Write(p []byte) (int, error) {
	n, err := m.Conn.Write(p)
	m.sent.Add(int64(n))
	return n, err
}

func TestTrace_AndStatsCountEveryConnectionAndByte(t *testing.T) {
	forEachProtocol(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		var dialCount, sent, received atomic.Int64
		errRefused := errors.New("connection refused")
		f.ProduceSequence(topic, 1000, 0, 1)
		c, events := newTracedMember(f, config{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dialCount.Add(1) == 1 {
				return nil, errRefused
			}
			conn, err := f.Proxy.Dial(ctx, network, address)
			return meteredConn{conn, &sent, &received}, err
		}})
		kafkatest.PollOffsets(t, c, 2000)
		requireEmptyPoll(t, c)
		require.Equal(t, f.Proxy.ConnectionCount(), c.Stats().Network.Connections)
		require.NoError(t, c.Close())

		expected := kconsumer.NetworkStats{ConnectErrors: 1}
		var opened, apis []string
		for _, info := range events.connects.All() {
			if info.Err == nil {
				expected.Connects++
				opened = append(opened, info.Broker)
			} else if !errors.Is(info.Err, context.Canceled) { // by Close
				require.ErrorIs(t, info.Err, errRefused)
			}
		}
		for _, info := range events.requests.All() {
			require.Contains(t, []error{nil, context.Canceled}, info.Err)
			expected.Requests++
			expected.BytesSent += int64(info.BytesSent)
			expected.BytesReceived += int64(info.BytesReceived)
			apis = append(apis, info.API)
		}
		require.Equal(t, expected, c.Stats().Network)
		require.Equal(t, []int64{sent.Load(), received.Load()}, []int64{expected.BytesSent, expected.BytesReceived})
		require.Len(t, events.connects.All(), int(dialCount.Load()))
		require.ElementsMatch(t, opened, events.closes.All())
		require.Subset(t, apis, []string{"ApiVersions", "Metadata", "FindCoordinator", "OffsetFetch", "Fetch", "OffsetCommit"})
	})
}

func TestTrace_ReportsRequestDurationAndError(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var version atomic.Int32
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			time.Sleep(time.Second)
			if version.Swap(int32(x.Request.GetVersion())) == 0 {
				x.Disconnect()
			}
		}, kmsg.OffsetFetch)
		c, events := newTracedMember(f, config{})
		requireEmptyPoll(t, c)
		offsetFetches := slices.DeleteFunc(events.requests.All(), func(info kconsumer.RequestInfo) bool { return info.API != "OffsetFetch" })
		require.Len(t, offsetFetches, 2)
		require.ErrorContains(t, offsetFetches[0].Err, "the broker closed the connection")
		require.NoError(t, offsetFetches[1].Err)
		require.Equal(t, time.Second, offsetFetches[1].Duration)
		require.True(t, offsetFetches[1].Start.After(offsetFetches[0].Start))
		require.EqualValues(t, version.Load(), offsetFetches[1].Version)
		require.Contains(t, f.Brokers, offsetFetches[1].Broker)
		require.EqualValues(t, 1, c.Stats().Network.RequestErrors)
	})
}

func TestTrace_AndStatsReportThrottling(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var fetches, joins atomic.Int32
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward()
			if fetch, ok := response.(*kmsg.FetchResponse); ok && fetches.Add(1) == 1 {
				fetch.ThrottleMillis = 700
			} else if join, ok := response.(*kmsg.JoinGroupResponse); ok && joins.Add(1) == 1 {
				join.ThrottleMillis = 50
			}
			x.Reply(response)
		}, kmsg.Fetch, kmsg.JoinGroup)
		c, events := newTracedMember(f, config{})
		requireEmptyPoll(t, c)
		delays := map[string]time.Duration{}
		for _, info := range events.throttles.All() {
			delays[info.API] += info.Delay
		}
		require.Equal(t, map[string]time.Duration{"Fetch": 700 * time.Millisecond, "JoinGroup": 50 * time.Millisecond}, delays)
		require.Equal(t, 750*time.Millisecond, c.Stats().Network.Throttled)
	})
}

func TestTrace_ReportsDecodedBatches(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		producer := f.NewProducer(kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		for range 3 {
			require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, 10_000)}).FirstErr())
		}
		c, events := newTracedMember(f, config{})
		kafkatest.PollOffsets(t, c, 3)
		require.Len(t, events.batches.All(), 1)
		actual := events.batches.All()[0]
		require.Equal(t, kconsumer.BatchInfo{
			Broker: f.Brokers[f.Fake.LeaderFor(topic, 0)], Topic: topic, Batches: 3, Records: 3, Codec: "zstd",
			FetchedBytes: int(c.Stats().FetchedBytes), DecodedBytes: actual.DecodedBytes,
		}, actual)
		require.InEpsilon(t, 30_000, actual.DecodedBytes, 0.01)
		require.Less(t, actual.FetchedBytes, 1000)
	})
}

func TestTrace_ReportsEachPollAndCommitAttempt(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(topic, 3, 0, 1)
		c, events := newTracedMember(f, config{DisableAutoCommit: true})
		received := kafkatest.PollRecords(t, c, 6)
		requireEmptyPoll(t, c)
		var traced []kconsumer.Record
		polls := events.polls.All()
		for _, info := range polls {
			traced = slices.AppendSeq(traced, info.Records.All())
		}
		require.Equal(t, received, traced)
		last := kconsumer.PollInfo{Start: time.Now().Add(-rebalanceWait), Duration: rebalanceWait, Err: context.DeadlineExceeded}
		require.Equal(t, last, polls[len(polls)-1])

		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, Err: kerr.CoordinatorLoadInProgress})
		require.NoError(t, c.CommitSync(t.Context()))
		attempts := events.commits.All()
		require.Len(t, attempts, 2)
		require.Len(t, attempts[0].Offsets, 2)
		require.Equal(t, &kconsumer.CommitError{Failed: []*kconsumer.PartitionError{
			{Topic: topic, Partition: 1, Offset: 3, Err: kerr.CoordinatorLoadInProgress},
		}}, attempts[0].Err)
		require.NoError(t, attempts[1].Err)
		require.Equal(t, tp(1), attempts[1].Offsets[0].TopicPartition())
	})
}

func TestTrace_PollDonePanicLosesNoRecord(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(topic, 3, 0)
		var callCount int
		c := f.NewMember(config{Trace: kconsumer.Trace{PollDone: func(context.Context, kconsumer.PollInfo) {
			callCount++
			if callCount == 1 {
				panic("a bug in a hook")
			}
		}}})
		require.Panics(t, func() { _, _ = c.Poll(t.Context()) })
		require.Equal(t, offsets{0: kafkatest.OffsetRange(0, 3)}, kafkatest.PollOffsets(t, c, 3))
	})
}

func TestTrace_AddsNoAllocationToPoll(t *testing.T) {
	for name, trace := range map[string]kconsumer.Trace{
		"unused": {}, "in use": {PollDone: func(context.Context, kconsumer.PollInfo) {}},
	} {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				f.ProduceSequence(topic, 1000, 0)
				c, ctx := f.NewAssignedConsumer(config{MaxPollRecords: 1, Trace: trace}, tp(0)), t.Context()
				kafkatest.PollOffsets(t, c, 1)
				synctest.Wait()
				perPoll := testing.AllocsPerRun(900, func() { _, _ = c.Poll(ctx) })
				require.LessOrEqual(t, perPoll, 1.0, "only the list of its records")
				require.EqualValues(t, 902, c.Stats().Records)
			})
		})
	}
}

func TestConfig_WithTraceCanBeLogged(t *testing.T) {
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("starting", "config", config{Trace: kconsumer.Trace{ConnectionClosed: func(string) {}}})
	require.Contains(t, out.String(), `"Trace":"kafka.Trace"`)
}
