package kafkagocompat_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// The tests of this file cover what the adapter guarantees beyond kafka-go, and faults.

var commitIntervals = map[string]time.Duration{"synchronous": 0, "periodic": time.Second}

func runWithEachCommitMode(t *testing.T, partitionCount int, test func(*testing.T, fixture, kafka.ReaderConfig)) {
	for name, interval := range commitIntervals {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, partitionCount, func(t *testing.T, f fixture) { test(t, f, kafka.ReaderConfig{CommitInterval: interval}) })
		})
	}
}

// rejectCommits makes the proxy respond to each OffsetCommit with code.
func rejectCommits(f fixture, code *kerr.Error) (remove func()) {
	return f.Proxy.Handle(func(x *kafkatest.Exchange) {
		request := x.Request.(*kmsg.OffsetCommitRequest)
		response := request.ResponseKind().(*kmsg.OffsetCommitResponse)
		for _, topic := range request.Topics {
			rejected := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
			for _, p := range topic.Partitions {
				rejected.Partitions = append(rejected.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code.Code})
			}
			response.Topics = append(response.Topics, rejected)
		}
		x.Reply(response)
	}, kmsg.OffsetCommit)
}

func TestReader_GracefulRebalancesRedeliverNothing(t *testing.T) {
	runWithEachCommitMode(t, 4, func(t *testing.T, f fixture, config kafka.ReaderConfig) {
		f.ProduceSequence(f.Topic, 600, 0, 1, 2, 3)
		var deliveries deliveryLog
		var stops []func() error
		for range 3 {
			stops = append(stops, startLoop(t, f.openMember(config), func(message kafka.Message) {
				time.Sleep(70 * time.Millisecond)
				deliveries.add(message)
			}))
			time.Sleep(10 * time.Second)
		}
		for _, stop := range stops {
			require.NoError(t, stop())
			time.Sleep(2 * time.Minute)
		}
		distinctCount, duplicateCount := deliveries.count()
		assert.Equal(t, []int{2400, 0}, []int{distinctCount, duplicateCount})
		assert.Equal(t, map[int32]int64{0: 600, 1: 600, 2: 600, 3: 600}, f.CommittedOffsets())
	})
}

func TestReader_StaysInGroupWhileApplicationIsBlocked(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 3000, 0, 1)
		r := f.openMember(kafka.ReaderConfig{})
		fetchMessages(t, r, 1)
		time.Sleep(10 * time.Minute)
		start := time.Now()
		other := f.openMember(kafka.ReaderConfig{})
		fetchMessages(t, other, 1)
		assert.Less(t, time.Since(start), 7*time.Second, "one heartbeat interval to detect the rebalance, and one to wait for a commit")
		assert.Len(t, f.waitForMembers(2)[kafka.DefaultClientID], 2)
		for i, message := range fetchMessages(t, r, 3000) {
			require.EqualValues(t, i, message.Offset)
		}
	})
}

func TestCommitMessages_StaleMessageDoesNotOverwriteNextOwner(t *testing.T) {
	runWithEachCommitMode(t, 2, func(t *testing.T, f fixture, config kafka.ReaderConfig) {
		f.ProduceSequence(f.Topic, 2, 0, 1)
		r := f.openMember(config)
		messages := fetchMessages(t, r, 4)
		f.ProduceSequence(f.Topic, 3, 0, 1)
		other := f.openMember(config)
		processed := fetchMessages(t, other, 5)
		require.NoError(t, other.CommitMessages(t.Context(), processed...))
		moved := int32(processed[0].Partition)
		for _, phase := range []string{"while the other member has the partition", "after the partition has returned"} {
			require.NoError(t, r.CommitMessages(t.Context(), messages...), phase)
			require.NoError(t, other.Close())
			time.Sleep(10 * time.Second)
			assert.Equal(t, map[int32]int64{moved: 5, 1 - moved: 2}, f.CommittedOffsets(), phase)
		}
	})
}

func TestCommitMessages_DuringRebalanceIsStoredAfterIt(t *testing.T) {
	runWithEachCommitMode(t, 2, func(t *testing.T, f fixture, config kafka.ReaderConfig) {
		f.ProduceSequence(f.Topic, 2, 0, 1)
		r := f.openMember(config)
		messages := fetchMessages(t, r, 4)
		f.Proxy.Handle(func(*kafkatest.Exchange) { time.Sleep(5 * time.Second) }, kmsg.SyncGroup)
		f.openMember(kafka.ReaderConfig{Dialer: &kafka.Dialer{DialFunc: f.Dial, ClientID: "other"}})
		time.Sleep(8 * time.Second)
		require.NoError(t, r.CommitMessages(t.Context(), messages...))
		time.Sleep(10 * time.Second)
		assert.Equal(t, map[int32]int64{f.waitForMembers(2)[kafka.DefaultClientID][0]: 2}, f.CommittedOffsets())
	})
}

func TestCommitMessages_AfterEvictionDoesNotEndLoop(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress} {
		t.Run(code.Message, func(t *testing.T) {
			runOnFake(t, 1, func(t *testing.T, f fixture) {
				f.ProduceSequence(f.Topic, 5, 0)
				remove := rejectCommits(f, code)
				var deliveries deliveryLog
				stop := startLoop(t, f.openMember(kafka.ReaderConfig{}), deliveries.add)
				kafkatest.WaitUntil(t, "a message is delivered", func() bool {
					distinctCount, _ := deliveries.count()
					return distinctCount > 0
				})
				remove()
				time.Sleep(time.Minute)
				require.NoError(t, stop())
				assert.Equal(t, map[int32]int64{0: 5}, f.CommittedOffsets())
			})
		})
	}
}

func TestCommitMessages_OfDeletedTopicIsNotStoredForNewOne(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		r := f.openMember(kafka.ReaderConfig{WatchPartitionChanges: true})
		messages := fetchMessages(t, r, 5)
		_, err := f.Admin.DeleteTopic(t.Context(), f.Topic)
		require.NoError(t, err)
		f.CreateTopic(f.Topic, 1)
		f.ProduceSequence(f.Topic, 20, 0)
		time.Sleep(time.Minute)
		require.NoError(t, r.CommitMessages(t.Context(), messages...))
		assert.Zero(t, f.CommittedOffsets()[0])
		for message := fetchMessages(t, r, 1)[0]; message.Offset != 0; message = fetchMessages(t, r, 1)[0] {
			require.NoError(t, r.CommitMessages(t.Context(), message)) // queued before the deletion
			assert.Zero(t, f.CommittedOffsets()[0])
		}
		require.NoError(t, r.CommitMessages(t.Context(), fetchMessages(t, r, 2)...))
		assert.EqualValues(t, 3, f.CommittedOffsets()[0])
	})
}

func TestCommitMessages_InvalidCalls(t *testing.T) {
	runWithEachCommitMode(t, 1, func(t *testing.T, f fixture, config kafka.ReaderConfig) {
		r := f.openMember(config)
		require.ErrorIs(t, r.CommitMessages(t.Context(), kafka.Message{Topic: "other"}), kconsumer.ErrNotAssigned)
		require.ErrorContains(t, r.CommitMessages(t.Context(), kafka.Message{Topic: f.Topic, Offset: -5}), "offset -5")
		require.NoError(t, r.Close())
		assert.Equal(t, io.ErrClosedPipe, r.CommitMessages(t.Context(), kafka.Message{Topic: f.Topic}))
		assert.Empty(t, f.CommittedOffsets())
	})
}

func TestReadMessage_FailedCommitLosesNoMessage(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 2, 0)
		r := f.openMember(kafka.ReaderConfig{})
		remove := rejectCommits(f, kerr.GroupAuthorizationFailed)
		_, err := r.ReadMessage(t.Context())
		require.ErrorIs(t, err, kafka.GroupAuthorizationFailed)
		remove()
		message, err := r.ReadMessage(t.Context())
		require.NoError(t, err)
		assert.Zero(t, message.Offset)
	})
}

func TestClose_ReturnsFailureOfFinalCommit(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 2, 0)
		var errorLines kafkatest.Recorder[string]
		r := f.openMember(kafka.ReaderConfig{CommitInterval: time.Second, ErrorLogger: newRecordingLogger(&errorLines)})
		rejectCommits(f, kerr.GroupAuthorizationFailed)
		require.NoError(t, r.CommitMessages(t.Context(), fetchMessages(t, r, 2)...))
		time.Sleep(1500 * time.Millisecond)
		assert.Contains(t, strings.Join(errorLines.All(), "\n"), "GROUP_AUTHORIZATION_FAILED")
		require.ErrorIs(t, r.Close(), kafka.GroupAuthorizationFailed)
		f.RequireNoLeaks()
	})
}

func newRecordingLogger(lines *kafkatest.Recorder[string]) kafka.Logger {
	return kafka.LoggerFunc(func(format string, args ...any) { lines.Add(fmt.Sprintf(format, args...)) })
}

func TestFetchMessage_ReportsOutageOnlyWhileItLasts(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		var isReachable atomic.Bool
		var lines, errorLines kafkatest.Recorder[string]
		r := f.openMember(kafka.ReaderConfig{
			MaxAttempts: 4, Logger: newRecordingLogger(&lines), ErrorLogger: newRecordingLogger(&errorLines),
			Dialer: &kafka.Dialer{DialFunc: func(ctx context.Context, network, address string) (net.Conn, error) {
				if !isReachable.Load() {
					return nil, io.EOF
				}
				return f.Dial(ctx, network, address)
			}},
		})
		start := time.Now()
		_, err := r.FetchMessage(t.Context())
		require.ErrorContains(t, err, "no broker can be reached")
		require.NotErrorIs(t, err, io.EOF, "which means that the reader is closed")
		assert.InDelta(t, 20, time.Since(start).Seconds(), 1, "MaxAttempts times JoinGroupBackoff")
		time.Sleep(50 * time.Second)
		isReachable.Store(true)
		assert.Zero(t, fetchOffset(t, r))
		assert.Positive(t, r.Stats().Errors)

		isDebug := func(line string) bool { return strings.HasPrefix(line, "level=DEBUG") }
		assert.True(t, slices.ContainsFunc(lines.All(), isDebug))
		assert.False(t, slices.ContainsFunc(errorLines.All(), isDebug))
		assert.Contains(t, strings.Join(errorLines.All(), "\n"), "no broker can be reached")
	})
}

func TestFetchMessage_RecoversFromRejectedCredentials(t *testing.T) {
	for _, groupID := range []string{"", kafkatest.FakeGroup} {
		synctest.Test(t, func(t *testing.T) {
			cluster := kafkatest.NewFakeCluster(t, 1, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", password), kfake.SeedTopics(1, "orders"))
			f := fixture{&kafkatest.Fixture{Cluster: cluster, T: t, Topic: "orders", Proxy: cluster.NewProxy()}, newAdapter}
			remove := f.Proxy.Handle(func(x *kafkatest.Exchange) { // kfake would close the connection instead
				response := x.Request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
				response.ErrorCode = kerr.SaslAuthenticationFailed.Code
				x.Reply(response)
			}, kmsg.SASLAuthenticate)
			mechanism := plain.Mechanism{Username: "alice", Password: password}
			r := f.openReader(kafka.ReaderConfig{GroupID: groupID, Dialer: &kafka.Dialer{DialFunc: f.Proxy.Dial, SASLMechanism: mechanism}})
			start := time.Now()
			for range 3 {
				_, err := r.FetchMessage(t.Context())
				require.ErrorIs(t, err, kafka.SASLAuthenticationFailed)
			}
			assert.GreaterOrEqual(t, time.Since(start), 2*time.Second, "the errors are ReadBackoffMax apart")
			remove()
			producer := cluster.NewProducer(kgo.SASL(auth.Plain(auth.Password("alice", password))))
			require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: f.Topic}).FirstErr())
			assert.Zero(t, fetchOffset(t, r))
		})
	}
}

func TestFetchMessage_SkipsAbortedAndControlRecords(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.OpenTransaction(f.Topic, 0)(kgo.TryAbort)
		f.OpenTransaction(f.Topic, 0)(kgo.TryCommit)
		r := f.openMember(kafka.ReaderConfig{IsolationLevel: kafka.ReadCommitted})
		message, err := r.ReadMessage(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 2, message.Offset)
		assert.EqualValues(t, 4, f.CommittedOffsets()[0], "the commit covers the control record")
		assert.Zero(t, fetchOffset(t, f.openReader(kafka.ReaderConfig{})), "the default is ReadUncommitted")
	})
}

func TestFetchMessage_ConcurrentCallsGetEachMessageOnce(t *testing.T) {
	runOnFake(t, 3, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 1000, 0, 1, 2)
		r := f.openMember(kafka.ReaderConfig{QueueCapacity: 7, CommitInterval: time.Second})
		var deliveries deliveryLog
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for message, err := r.ReadMessage(t.Context()); err == nil; message, err = r.ReadMessage(t.Context()) {
					assert.Equal(t, fmt.Sprint(message.Offset), string(message.Value))
					deliveries.add(message)
				}
			})
		}
		time.Sleep(time.Minute)
		require.NoError(t, r.Close())
		workers.Wait()
		distinctCount, duplicateCount := deliveries.count()
		assert.Equal(t, []int{3000, 0}, []int{distinctCount, duplicateCount})
	})
}

type faultyBalancer struct {
	kafka.RangeGroupBalancer
	userDataErr error
}

func (b faultyBalancer) UserData() ([]byte, error) { return nil, b.userDataErr }

func (faultyBalancer) AssignGroups([]kafka.GroupMember, []kafka.Partition) kafka.GroupMemberAssignments {
	return nil
}

func TestFetchMessage_ReportsFaultsOfConfiguration(t *testing.T) {
	for expected, config := range map[string]kafka.ReaderConfig{
		"no owner":     {GroupBalancers: []kafka.GroupBalancer{faultyBalancer{}}},
		"unknown zone": {GroupBalancers: []kafka.GroupBalancer{faultyBalancer{userDataErr: errors.New("unknown zone")}}},
		`"two words"`:  {Topic: "two words"},
	} {
		runOnFake(t, 1, func(t *testing.T, f fixture) {
			_, err := fetchWithTimeout(t, f.openMember(config), time.Second)
			require.ErrorContains(t, err, expected)
		})
	}
}
