package kafkagocompat_test

import (
	"context"
	"flag"
	"log"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/contrib/kafkagocompat"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "16"); err != nil { // the tests mostly wait for a broker
		log.Fatal(err)
	}
	m.Run()
}

// reader has the methods that both readers must have.
type reader interface {
	Close() error
	CommitMessages(context.Context, ...kafka.Message) error
	Config() kafka.ReaderConfig
	FetchMessage(context.Context) (kafka.Message, error)
	Lag() int64
	Offset() int64
	ReadLag(context.Context) (int64, error)
	ReadMessage(context.Context) (kafka.Message, error)
	SetOffset(int64) error
	SetOffsetAt(context.Context, time.Time) error
	Stats() kafka.ReaderStats
}

type constructor func(kafka.ReaderConfig) reader

func newOriginal(config kafka.ReaderConfig) reader { return kafka.NewReader(config) }
func newAdapter(config kafka.ReaderConfig) reader  { return kafkagocompat.NewReader(config) }

// fixture creates readers of one implementation.
type fixture struct {
	*kafkatest.Fixture
	construct constructor
}

// runOnBoth runs test in parallel with kafka-go's reader and with the adapter, each on a topic of its own on real Kafka.
func runOnBoth(t *testing.T, partitionCount int, test func(*testing.T, fixture)) {
	kafkatest.ConnectReal(t) // skips
	t.Parallel()
	for name, construct := range map[string]constructor{"kafka-go": newOriginal, "adapter": newAdapter} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, fixture{kafkatest.NewFixture(kafkatest.ConnectReal(t), partitionCount), construct})
		})
	}
}

// runOnFake runs test with the adapter on kfake, in a synctest bubble.
func runOnFake(t *testing.T, partitionCount int, test func(*testing.T, fixture)) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) { test(t, fixture{f, newAdapter}) })
}

// openReader returns a reader of the fixture's topic, which is closed when the test ends.
func (f fixture) openReader(config kafka.ReaderConfig) reader {
	if config.Brokers == nil {
		config.Brokers = f.Brokers
	}
	if config.Topic == "" && config.GroupTopics == nil {
		config.Topic = f.Topic
	}
	if f.Fake == nil {
		config.MaxWait = 500 * time.Millisecond // kafka-go's Close and rebalances wait for a pending Fetch
		config.HeartbeatInterval, config.JoinGroupBackoff = 200*time.Millisecond, 200*time.Millisecond
	} else if config.Dialer == nil {
		config.Dialer = &kafka.Dialer{DialFunc: f.Proxy.Dial}
	}
	r := f.construct(config)
	f.T.Cleanup(func() { _ = r.Close() })
	return r
}

func (f fixture) openMember(config kafka.ReaderConfig) reader {
	config.GroupID = f.Group
	return f.openReader(config)
}

// waitForMembers waits until the group is stable with memberCount members, and returns the partitions of each client ID.
func (f fixture) waitForMembers(memberCount int) (assignments map[string][]int32) {
	f.T.Helper()
	kafkatest.WaitUntil(f.T, "the group is stable", func() bool {
		groups, err := f.Admin.DescribeGroups(kafkatest.Context(f.T), f.Group)
		group := groups[f.Group]
		assignments = map[string][]int32{}
		for _, member := range group.Members {
			if assigned, isDecoded := member.Assigned.AsConsumer(); isDecoded {
				for _, topic := range assigned.Topics {
					assignments[member.ClientID] = append(assignments[member.ClientID], topic.Partitions...)
				}
			}
		}
		return err == nil && group.State == "Stable" && len(group.Members) == memberCount
	})
	return assignments
}

func fetchMessages(t *testing.T, r reader, count int) []kafka.Message {
	t.Helper()
	ctx := kafkatest.Context(t)
	messages := make([]kafka.Message, count)
	for i := range messages {
		var err error
		messages[i], err = r.FetchMessage(ctx)
		require.NoError(t, err, "after %d of %d messages", i, count)
	}
	return messages
}

func fetchOffset(t *testing.T, r reader) int64 {
	t.Helper()
	return fetchMessages(t, r, 1)[0].Offset
}

// fetchWithTimeout calls FetchMessage once.
func fetchWithTimeout(t *testing.T, r reader, timeout time.Duration) (kafka.Message, error) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return r.FetchMessage(ctx)
}

// waitForRebalance waits until r has started a generation since the last call of Stats.
func waitForRebalance(t *testing.T, r reader) {
	t.Helper()
	kafkatest.WaitUntil(t, "the reader has rebalanced", func() bool { return r.Stats().Rebalances > 0 })
}
