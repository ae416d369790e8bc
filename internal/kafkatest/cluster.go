package kafkatest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Dialer opens a connection.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Cluster is a Kafka cluster for one test. Its clients are closed when the test ends.
type Cluster struct {
	Brokers []string
	Dial    Dialer
	Fake    *kfake.Cluster // nil for a real cluster
	Admin   *kadm.Client

	t        *testing.T
	producer *kgo.Client
}

// NewFakeCluster starts kfake on a virtual network, so it works inside a synctest bubble. Broker IDs start at 0.
func NewFakeCluster(t *testing.T, brokerCount int, options ...kfake.Opt) *Cluster {
	t.Helper()
	network := new(kfake.VirtualNetwork)
	ports := make([]int, brokerCount)
	for i := range ports {
		ports[i] = 9092 + i
	}
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.Ports(ports...), kfake.ListenFn(network.Listen), kfake.GroupMinSessionTimeout(500 * time.Millisecond),
		kfake.MaxVersions(newDefaultVersions()),
	}, options...)...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	rejectUnknownTopicIDs(fake)
	return connect(t, &Cluster{Brokers: fake.ListenAddrs(), Dial: network.DialContext, Fake: fake})
}

// ConnectReal connects to the cluster in KAFKA_BROKERS, which tools/withkafka sets, and skips the test if there is none.
func ConnectReal(t *testing.T) *Cluster {
	t.Helper()
	brokers := os.Getenv("KAFKA_BROKERS")
	if brokers == "" {
		t.Skip("needs real Kafka: go run ./tools/withkafka go test ./e2e/...")
	}
	return Connect(t, strings.Split(brokers, ","))
}

// Connect connects to a real cluster that the test has started.
func Connect(t *testing.T, brokers []string) *Cluster {
	t.Helper()
	return connect(t, &Cluster{Brokers: brokers, Dial: new(net.Dialer).DialContext})
}

func connect(t *testing.T, c *Cluster) *Cluster {
	c.t = t
	c.producer = c.NewProducer(
		kgo.DisableIdempotentWrite(),  // purging a topic from the client resets its sequence numbers
		kgo.MetadataMaxAge(time.Hour), // once a refresh finds a deleted topic, the client repeats it every MetadataMinAge
	)
	c.Admin = kadm.NewClient(c.producer)
	c.Admin.SetTimeoutMillis(int32(Timeout.Milliseconds())) // CreateTopics can exceed the default of 15 s on a busy machine
	return c
}

// NewProducer returns a client that writes each record to Record.Partition, uncompressed by default.
func (c *Cluster) NewProducer(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.Dialer(c.Dial), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond),
	}, options...)...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// NewTopic creates a topic with a unique name, and topic configs of the form "key=value".
func (c *Cluster) NewTopic(partitionCount int, topicConfigs ...string) string {
	c.t.Helper()
	topic := UniqueName("topic")
	c.CreateTopic(topic, partitionCount, topicConfigs...)
	return topic
}

// CreateTopic creates a topic, and waits until ListOffsets succeeds for all of its partitions.
func (c *Cluster) CreateTopic(topic string, partitionCount int, topicConfigs ...string) {
	c.t.Helper()
	configs := map[string]*string{}
	for _, setting := range topicConfigs {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := c.Admin.CreateTopic(Context(c.t), int32(partitionCount), c.ReplicationFactor(), configs, topic)
	require.NoError(c.t, err)
	c.waitForPartitions(topic, partitionCount)
}

// IncreasePartitions adds partitions up to a total of partitionCount, and waits until ListOffsets succeeds for all of them.
func (c *Cluster) IncreasePartitions(topic string, partitionCount int) {
	c.t.Helper()
	responses, err := c.Admin.UpdatePartitions(Context(c.t), partitionCount, topic)
	require.NoError(c.t, cmp.Or(err, responses.Error()))
	c.waitForPartitions(topic, partitionCount)
}

// MoveCoordinator moves the group coordinator to another broker. It does nothing on a real cluster.
func (c *Cluster) MoveCoordinator(group string) {
	if c.Fake == nil {
		return
	}
	for old := c.Fake.CoordinatorFor(group); c.Fake.CoordinatorFor(group) == old; {
		c.Fake.RehashCoordinators()
	}
}

func (c *Cluster) waitForPartitions(topic string, partitionCount int) {
	c.t.Helper()
	WaitUntil(c.t, "ListOffsets succeeds for every partition of "+topic, func() bool {
		ends, err := c.Admin.ListEndOffsets(Context(c.t), topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == partitionCount
	})
	c.producer.PurgeTopicsFromClient(topic)
}

// Produce writes the records, and waits until they are acknowledged.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.t.Helper()
	require.NoError(c.t, c.producer.ProduceSync(Context(c.t), records...).FirstErr())
}

// ProduceSequence writes count records to each of the partitions. In each call, their values are "0", "1" and so on.
func (c *Cluster) ProduceSequence(topic string, count int, partitions ...int32) {
	c.t.Helper()
	var records []*kgo.Record
	for _, partition := range partitions {
		for i := range count {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(strconv.Itoa(i))})
		}
	}
	c.Produce(records...)
}

// Committed returns a group's committed offsets for a topic, by partition.
func (c *Cluster) Committed(group, topic string) map[int32]int64 {
	c.t.Helper()
	stored, err := c.Admin.FetchOffsetsForTopics(Context(c.t), group, topic)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		require.NoError(c.t, err)
	}
	commits := map[int32]int64{}
	for partition, commit := range stored[topic] {
		if commit.At >= 0 {
			commits[partition] = commit.At
		}
	}
	return commits
}

// NewConsumer returns a consumer of this cluster that logs to the test's output, and is closed when the test ends.
func (c *Cluster) NewConsumer(config kconsumer.Config) *kconsumer.Consumer {
	c.t.Helper()
	if config.Brokers == nil {
		config.Brokers = c.Brokers
	}
	if config.Dialer == nil {
		config.Dialer = c.Dial
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})))
	consumer, err := kconsumer.New(config)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = consumer.Close() }) // a test that checks the result calls Close itself
	return consumer
}
