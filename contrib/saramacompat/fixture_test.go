package saramacompat_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// library is one implementation of sarama's interfaces.
type library struct {
	name        string
	newGroup    func(addrs []string, groupID string, config *sarama.Config) (sarama.ConsumerGroup, error)
	newConsumer func(addrs []string, config *sarama.Config) (sarama.Consumer, error)
}

var (
	original = library{"sarama", sarama.NewConsumerGroup, sarama.NewConsumer}
	adapter  = library{"adapter", saramacompat.NewConsumerGroup, saramacompat.NewConsumer}
)

type (
	session  = sarama.ConsumerGroupSession
	claim    = sarama.ConsumerGroupClaim
	messages = <-chan *sarama.ConsumerMessage
	commits  = map[int32]int64
)

// fixture is a topic and a group, with the library under test.
type fixture struct {
	*kafkatest.Fixture
	library
	newStrategy func() sarama.BalanceStrategy
}

// runOnFake runs test with the adapter on kfake, in a synctest bubble.
func runOnFake(t *testing.T, partitionCount int, test func(*testing.T, *fixture), options ...kfake.Opt) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		test(t, &fixture{f, adapter, sarama.NewBalanceStrategyRange})
	}, options...)
}

// runInParallel runs each function as a subtest. Unlike t.Parallel, it is not limited to one for each core, which would leave
// tests that mostly wait to run in sequence.
func runInParallel(t *testing.T, maxCount int, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, maxCount)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, tests[name])
		})
	}
	running.Wait()
}

type contextDialer kafkatest.Dialer

func (d contextDialer) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
}

func (d contextDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return d(ctx, network, address)
}

func (f *fixture) newConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 100 * time.Millisecond
	config.Consumer.Group.Session.Timeout = 30 * time.Second
	config.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 100 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max = 100
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{f.newStrategy()}
	config.Metadata.Full = false // other tests' topics come and go
	if f.Fake != nil {
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, contextDialer(f.Proxy.Dial)
		config.MetricRegistry = nil // its meters have a global ticker, which cannot be shared between synctest bubbles
	}
	return config
}

func (f *fixture) openGroup(config *sarama.Config) sarama.ConsumerGroup {
	group, err := f.newGroup(f.Brokers, f.Group, config)
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = group.Close() }) // a test that checks the result calls Close itself
	return group
}

func (f *fixture) openConsumer(config *sarama.Config) sarama.Consumer {
	consumer, err := f.newConsumer(f.Brokers, config)
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = consumer.Close() }) // as above
	return consumer
}

func (f *fixture) consumePartition(consumer sarama.Consumer, partition int32, offset int64) sarama.PartitionConsumer {
	child, err := consumer.ConsumePartition(f.Topic, partition, offset)
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = child.Close() }) // as above
	return child
}

// runSession calls Consume once.
func (f *fixture) runSession(group sarama.ConsumerGroup, h handler) error {
	return group.Consume(kafkatest.Context(f.T), []string{f.Topic}, h)
}

// startLoop calls Consume until the group is closed, and returns the errors that it has returned.
func (f *fixture) startLoop(group sarama.ConsumerGroup, h sarama.ConsumerGroupHandler) *kafkatest.Recorder[error] {
	errs := new(kafkatest.Recorder[error])
	var loop sync.WaitGroup
	f.T.Cleanup(func() {
		_ = group.Close() // a test that checks the result calls Close itself
		loop.Wait()
	})
	loop.Go(func() {
		for {
			err := group.Consume(context.Background(), []string{f.Topic}, h)
			if errors.Is(err, sarama.ErrClosedConsumerGroup) {
				return
			} else if err != nil {
				errs.Add(err)
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
	return errs
}

func (f *fixture) fetchCommit() kadm.Offset {
	stored, err := f.Admin.FetchOffsets(kafkatest.Context(f.T), f.Group)
	require.NoError(f.T, err)
	return stored[f.Topic][0].Offset
}

func (f *fixture) storeCommit(offset int64) {
	offsets := kadm.Offsets{f.Topic: {0: {Topic: f.Topic, At: offset, LeaderEpoch: -1}}}
	require.NoError(f.T, f.Admin.CommitAllOffsets(kafkatest.Context(f.T), f.Group, offsets))
}

func (f *fixture) deleteRecords(before int64) {
	responses, err := f.Admin.DeleteRecords(kafkatest.Context(f.T), kadm.Offsets{f.Topic: {0: {Topic: f.Topic, At: before}}})
	require.NoError(f.T, errors.Join(err, responses.Error()))
}

func (f *fixture) waitForCommits(expected commits) {
	f.T.Helper()
	kafkatest.WaitUntil(f.T, fmt.Sprint("the commits are ", expected), func() bool { return maps.Equal(expected, f.CommittedOffsets()) })
}

// handler is a sarama.ConsumerGroupHandler of optional functions.
type handler struct {
	setup, cleanup func(session) error
	consume        func(session, claim) error
}

func (h handler) Setup(s session) error {
	if h.setup == nil {
		return nil
	}
	return h.setup(s)
}

func (h handler) Cleanup(s session) error {
	if h.cleanup == nil {
		return nil
	}
	return h.cleanup(s)
}

func (h handler) ConsumeClaim(s session, c claim) error {
	if h.consume == nil {
		return nil
	}
	return h.consume(s, c)
}

// receive returns the next value, or the zero value if the channel is closed. Any goroutine may call it.
func receive[T any](t *testing.T, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(kafkatest.Timeout):
		t.Errorf("received no %T within %v", value, kafkatest.Timeout)
	}
	return value
}

// receiveOffsets returns the offsets of the next count messages, or of fewer if the channel is closed first.
func receiveOffsets(t *testing.T, channel messages, count int) (offsets []int64) {
	t.Helper()
	for range count {
		message := receive(t, channel)
		if message == nil {
			break
		}
		offsets = append(offsets, message.Offset)
	}
	return offsets
}

// trackingHandler marks every message, and records what it sees.
type trackingHandler struct {
	messages                kafkatest.Recorder[*sarama.ConsumerMessage]
	sessions                kafkatest.Recorder[session]
	endCauses               kafkatest.Recorder[error]
	claimCount, activeCount atomic.Int32
}

func (h *trackingHandler) Setup(s session) error {
	h.sessions.Add(s)
	return nil
}

func (h *trackingHandler) Cleanup(s session) error {
	h.endCauses.Add(context.Cause(s.Context()))
	return nil
}

func (h *trackingHandler) ConsumeClaim(s session, c claim) error {
	h.claimCount.Add(1)
	h.activeCount.Add(1)
	defer h.activeCount.Add(-1)
	for message := range c.Messages() {
		h.messages.Add(message)
		s.MarkMessage(message, "")
	}
	return nil
}

func (h *trackingHandler) waitForClaims(t *testing.T, count int32) {
	t.Helper()
	kafkatest.WaitUntil(t, fmt.Sprint(count, " claims are running"), func() bool { return h.activeCount.Load() == count })
}

func (h *trackingHandler) waitForMessages(t *testing.T, count int) {
	t.Helper()
	kafkatest.WaitUntil(t, fmt.Sprint(count, " messages have arrived"), func() bool { return h.messages.Len() >= count })
}

func (h *trackingHandler) listOffsets() map[int32][]int64 {
	offsets := map[int32][]int64{}
	for _, message := range h.messages.All() {
		offsets[message.Partition] = append(offsets[message.Partition], message.Offset)
	}
	return offsets
}
