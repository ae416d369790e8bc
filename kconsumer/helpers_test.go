package kconsumer_test

import (
	"context"
	"slices"
	"strings"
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

const (
	topic = kafkatest.FakeTopic
	group = kafkatest.FakeGroup

	// rebalanceWait is long enough for a rebalance and an automatic commit, and much shorter than the session timeout.
	rebalanceWait = 15 * time.Second
	// nonBlockingTimeout is the fake time allowed for a call that must not block.
	nonBlockingTimeout = 100 * time.Millisecond
)

type (
	config    = kconsumer.Config
	commits   = map[int32]int64
	offsets   = map[int32][]int64
	partition = kconsumer.TopicPartition
)

func tp(index int32) partition { return partition{Topic: topic, Partition: index} }

// runOnFake is kafkatest.RunOnFake, followed by a check for leaked goroutines and connections.
func runOnFake(t *testing.T, partitionCount int, test func(*testing.T, *kafkatest.Fixture), options ...kfake.Opt) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		test(t, f)
		f.RequireNoLeaks()
	}, options...)
}

// forEachProtocol is like runOnFake, with a subtest for each rebalance protocol.
func forEachProtocol(t *testing.T, partitionCount int, test func(*testing.T, *kafkatest.Fixture)) {
	kafkatest.Matrix{Fake: true, PartitionCount: partitionCount}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		if f.Protocol == kafkatest.Eager {
			f.Protocol = "" // tests the default Assignors, which select the eager protocol
		}
		test(t, f)
		f.RequireNoLeaks()
	})
}

// startPeer starts another member, which bypasses the proxy.
func startPeer(f *kafkatest.Fixture) *pollLoop {
	return startPollLoop(f.T, f.NewMember(config{Dialer: f.Dial}))
}

func countMembers(f *kafkatest.Fixture) int {
	if info := f.Fake.GroupInfo(group); info != nil {
		return len(info.Members)
	}
	return 0
}

func logContains(f *kafkatest.Fixture, text string) bool {
	synctest.Wait() // lines are written asynchronously
	return f.Logs.Contains(text)
}

// injectError makes the brokers fail every request with the given API key, until the fault is removed.
func injectError(f *kafkatest.Fixture, key kmsg.Key, err *kerr.Error) *kfake.FaultHandle {
	return f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: -1})
}

// delayResponses forwards requests with the given API keys, and withholds their responses until release is called.
func delayResponses(f *kafkatest.Fixture, keys ...kmsg.Key) (release func()) {
	synctest.Wait() // otherwise an in-flight request could miss the handler
	released := make(chan struct{})
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		x.Forward()
		select {
		case <-released:
		case <-x.Disconnected:
		}
	}, keys...)
	return func() { close(released) }
}

// produceTransaction produces three records in a transaction, and commits or aborts it.
func produceTransaction(f *kafkatest.Fixture, index int32, end kgo.TransactionEndTry) {
	producer := f.NewProducer(kgo.TransactionalID(kafkatest.UniqueName("transaction")))
	require.NoError(f.T, producer.BeginTransaction())
	for range 3 {
		require.NoError(f.T, producer.ProduceSync(f.T.Context(), &kgo.Record{Topic: topic, Partition: index}).FirstErr())
	}
	require.NoError(f.T, producer.EndTransaction(f.T.Context(), end))
}

// produceWithAges produces one record to partition 0 for each age, with a timestamp that far in the past.
func produceWithAges(f *kafkatest.Fixture, ages ...time.Duration) {
	for _, age := range ages {
		f.Produce(&kgo.Record{Topic: topic, Timestamp: time.Now().Add(-age)})
	}
}

// requireEmptyPoll checks that a Poll with a timeout of rebalanceWait times out.
func requireEmptyPoll(t *testing.T, c *kconsumer.Consumer) {
	t.Helper()
	require.Equal(t, context.DeadlineExceeded, pollForError(t, c))
}

// pollForError returns the error of a Poll with a timeout of rebalanceWait, and checks that it returns no record.
func pollForError(t *testing.T, c *kconsumer.Consumer) error {
	t.Helper()
	records, err := kafkatest.PollFor(t, c, rebalanceWait)
	require.Empty(t, kafkatest.Offsets(slices.Collect(records.All())))
	return err
}

func newTimeoutContext(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func newCancelledContext(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

// runAsync runs call on a new goroutine, and returns once it has returned or is blocked.
func runAsync(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func waitForResult(t *testing.T, timeout time.Duration, result <-chan error) error {
	t.Helper()
	select {
	case err := <-result:
		return err
	case <-time.After(timeout):
		require.FailNow(t, "the call did not return", "within %v", timeout)
		return nil
	}
}

// pollLoop calls Poll on its own goroutine until a fatal error, such as ErrClosed.
type pollLoop struct {
	*kconsumer.Consumer
	records kafkatest.Recorder[kconsumer.Record]
	errors  kafkatest.Recorder[error]
	result  <-chan error
}

// startPollLoop returns once the loop is blocked, so it needs a synctest bubble.
func startPollLoop(t *testing.T, c *kconsumer.Consumer) *pollLoop {
	defer synctest.Wait()
	return startPolling(t, c)
}

func startPolling(t *testing.T, c *kconsumer.Consumer) *pollLoop {
	result := make(chan error, 1)
	l := &pollLoop{Consumer: c, result: result}
	go func() {
		for {
			records, err := c.Poll(t.Context())
			if kconsumer.IsFatal(err) || t.Context().Err() != nil {
				result <- err
				return
			} else if err != nil {
				l.errors.Add(err)
			}
			l.records.Add(slices.Collect(records.All())...)
		}
	}()
	return l
}

func (l *pollLoop) offsets() offsets { return kafkatest.Offsets(l.records.All()) }

// recordPartitions returns a callback that adds its partitions to recorder.
func recordPartitions(recorder *kafkatest.Recorder[partition]) kconsumer.RebalanceFunc {
	return func(_ context.Context, _ *kconsumer.Consumer, partitions []partition) error {
		recorder.Add(partitions...)
		return nil
	}
}

// runOnCluster runs test on kfake, or on real Kafka if the test's name ends in OnRealKafka.
func runOnCluster(t *testing.T, partitionCount int, test func(*testing.T, *kafkatest.Fixture)) {
	if !strings.HasSuffix(t.Name(), "OnRealKafka") {
		runOnFake(t, partitionCount, test)
		return
	}
	t.Parallel()
	test(t, kafkatest.NewFixture(kafkatest.ConnectReal(t), partitionCount))
}
