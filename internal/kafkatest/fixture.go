package kafkatest

import (
	"cmp"
	"io"
	"log/slog"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// The names of a fixture's topic and group on kfake. On real Kafka, which tests share, the names are unique.
const (
	FakeTopic = "orders"
	FakeGroup = "billing"
)

// Fixture is one test's topic and group on a cluster, and the defaults of its consumers.
type Fixture struct {
	*Cluster
	T              *testing.T
	Topic, Group   string
	PartitionCount int32 // of Topic, when it was created

	// Proxy is the default Dialer on kfake. On real Kafka, a consumer uses it only if its config says so.
	Proxy *Proxy
	// Logs is the debug log of all consumers that have no Logger of their own.
	Logs LogRecorder
	// Protocol is the consumers' group protocol. If it is empty, each config decides.
	Protocol Protocol
	// DefaultReset is the default AutoOffsetReset, initially ResetEarliest. The zero value selects the library's default.
	DefaultReset kconsumer.OffsetReset
	// Configure, if not nil, edits each config before the fixture's defaults are applied.
	Configure func(*kconsumer.Config)

	consumers Recorder[io.Closer]
}

// NewFixture creates a topic on cluster, with topic configs of the form "key=value".
func NewFixture(cluster *Cluster, partitionCount int, topicConfigs ...string) *Fixture {
	cluster.t.Helper()
	f := &Fixture{
		Cluster: cluster, T: cluster.t, Topic: FakeTopic, Group: FakeGroup, PartitionCount: int32(partitionCount),
		Proxy: cluster.NewProxy(), DefaultReset: kconsumer.ResetEarliest,
	}
	if cluster.Fake == nil {
		f.Topic = UniqueName("topic")
		f.Group = UniqueName("group")
	}
	f.CreateTopic(f.Topic, partitionCount, topicConfigs...)
	return f
}

// RunOnFake runs test in a synctest bubble, with a fixture on a kfake cluster of two brokers.
func RunOnFake(t *testing.T, partitionCount int, test func(*testing.T, *Fixture), options ...kfake.Opt) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, NewFixture(NewFakeCluster(t, defaultBrokerCount, options...), partitionCount))
	})
}

// Partition returns the partition of Topic with the given index.
func (f *Fixture) Partition(index int32) kconsumer.TopicPartition {
	return kconsumer.TopicPartition{Topic: f.Topic, Partition: index}
}

// Partitions returns the first PartitionCount partitions of Topic.
func (f *Fixture) Partitions() (partitions []kconsumer.TopicPartition) {
	for index := range f.PartitionCount {
		partitions = append(partitions, f.Partition(index))
	}
	return partitions
}

// WithDefaults returns config with the fixture's brokers, dialer, logger and reset policy where it has none, and with the
// fixture's protocol. It does not set GroupID.
func (f *Fixture) WithDefaults(config kconsumer.Config) kconsumer.Config {
	if f.Configure != nil {
		f.Configure(&config)
	}
	if config.Brokers == nil {
		config.Brokers = f.Brokers
	}
	if config.Dialer == nil && f.Fake != nil {
		config.Dialer = f.Proxy.Dial
	}
	if config.Logger == nil {
		output := io.MultiWriter(f.T.Output(), &f.Logs)
		config.Logger = slog.New(slog.NewTextHandler(output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	config.AutoOffsetReset = cmp.Or(config.AutoOffsetReset, f.DefaultReset)
	return f.Protocol.Apply(config)
}

// NewConsumer returns a consumer with the fixture's defaults, which is closed when the test ends.
func (f *Fixture) NewConsumer(config kconsumer.Config) *kconsumer.Consumer {
	f.T.Helper()
	consumer := f.Cluster.NewConsumer(f.WithDefaults(config))
	f.consumers.Add(consumer)
	return consumer
}

// NewMember returns a consumer that has subscribed to Topic and has not polled. Its default GroupID is Group.
func (f *Fixture) NewMember(config kconsumer.Config) *kconsumer.Consumer {
	f.T.Helper()
	config.GroupID = cmp.Or(config.GroupID, f.Group)
	consumer := f.NewConsumer(config)
	require.NoError(f.T, consumer.Subscribe(f.Topic))
	return consumer
}

// NewAssignedConsumer returns a consumer that has called Assign with partitions and has not polled.
func (f *Fixture) NewAssignedConsumer(config kconsumer.Config, partitions ...kconsumer.TopicPartition) *kconsumer.Consumer {
	f.T.Helper()
	consumer := f.NewConsumer(config)
	require.NoError(f.T, consumer.Assign(partitions...))
	return consumer
}

// CommittedOffsets returns Group's committed offsets for Topic, by partition.
func (f *Fixture) CommittedOffsets() map[int32]int64 {
	f.T.Helper()
	return f.Committed(f.Group, f.Topic)
}

var consumerStackFrame = regexp.MustCompile(`kafka-consumer/(kconsumer|coordinator|fetcher|subscription|internal/\w+)\.`)

// RequireNoLeaks closes the fixture's consumers, and fails the test if a connection through Proxy or a goroutine of any
// consumer remains. It must be called in a synctest bubble, with no other test running.
func (f *Fixture) RequireNoLeaks() {
	f.T.Helper()
	for _, consumer := range f.consumers.All() {
		_ = consumer.Close() // a test that checks the result has called Close already
	}
	synctest.Wait()
	require.Zero(f.T, f.Proxy.ConnectionCount(), "connections left open")
	require.Empty(f.T, ConsumerGoroutines())
}

// ConsumerGoroutines returns the stack trace of each goroutine that is in, or was started by, a consumer's code.
func ConsumerGoroutines() []string {
	dump := make([]byte, 1<<20)
	stacks := strings.Split(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	return slices.DeleteFunc(stacks, func(stack string) bool {
		return !consumerStackFrame.MatchString(strings.ReplaceAll(stack, "internal/kafkatest.", ""))
	})
}
