package interop

import (
	"context"
	"fmt"
	"log"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// A group is one consumer group and its topics, for one test.
type group struct {
	t          *testing.T
	cluster    *kafkatest.Cluster
	producer   *kgo.Client
	name       string
	mode       mode
	topics     []string
	partitions []partition
	deliveries deliveryLog

	joinCount int
	members   []string // by client id
}

// partitionCounts differ, so that the assignors produce different plans. The first is large enough for range to assign every
// client a partition.
var partitionCounts = []int{7, 2}

func newGroup(t *testing.T, m mode) *group { return newGroupWithTopics(t, m, partitionCounts...) }

func newGroupWithTopics(t *testing.T, m mode, partitionCounts ...int) *group {
	cluster := kafkatest.ConnectReal(t)
	g := &group{
		t: t, cluster: cluster, producer: cluster.NewProducer(), name: kafkatest.UniqueName("group"), mode: m,
		deliveries: deliveryLog{consumers: map[record][]string{}},
	}
	for _, size := range partitionCounts {
		topic := cluster.NewTopic(size)
		g.topics = append(g.topics, topic)
		for index := range int32(size) {
			g.partitions = append(g.partitions, partition{Topic: topic, Partition: index})
		}
	}
	if m.kip848 {
		cluster.SetSessionTimeout(g.name, sessionTimeout)
	}
	return g
}

// A member is a running client.
type member struct {
	client   client
	clientID string
	leave    func() // returns once it has left
}

// join starts a member, which leaves at test cleanup at the latest.
func (g *group) join(c client) member {
	g.joinCount++
	clientID := fmt.Sprint(c, "-", g.joinCount)
	g.members = append(g.members, clientID)
	m := memberConfig{
		brokers: g.cluster.Brokers, group: g.name, clientID: clientID, topics: g.topics, mode: g.mode,
		log: log.New(g.t.Output(), clientID+": ", log.Lmicroseconds),
		deliver: func(topic string, index int32, offset int64) {
			g.deliveries.add(record{partition{Topic: topic, Partition: index}, offset}, clientID)
		},
	}
	ctx, stop := context.WithCancel(g.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(g.t, c.consume(ctx, m), clientID) })
	g.t.Cleanup(running.Wait)
	return member{c, clientID, func() {
		stop()
		running.Wait()
		g.members = slices.DeleteFunc(g.members, func(id string) bool { return id == clientID })
	}}
}

// produce adds count records to every partition.
func (g *group) produce(ctx context.Context, count int) (written []record, err error) {
	var batch []*kgo.Record
	for _, p := range g.partitions {
		for range count {
			batch = append(batch, &kgo.Record{Topic: p.Topic, Partition: p.Partition, Value: []byte("value")})
		}
	}
	err = g.producer.ProduceSync(ctx, batch...).FirstErr()
	for _, r := range batch {
		written = append(written, record{partition{Topic: r.Topic, Partition: r.Partition}, r.Offset})
	}
	return written, err
}

func (g *group) mustProduce(count int) []record {
	g.t.Helper()
	written, err := g.produce(kafkatest.Context(g.t), count)
	require.NoError(g.t, err)
	return written
}

func (g *group) waitForDelivery(records []record) {
	g.t.Helper()
	g.waitUntil(func() error {
		if missing := g.deliveries.filterUndelivered(records); len(missing) > 0 {
			return fmt.Errorf("%d of %d records were not delivered, such as %s", len(missing), len(records), missing[0])
		}
		return nil
	})
}

// waitUntil waits until check returns nil. On timeout, it fails the test with the last error.
func (g *group) waitUntil(check func() error) {
	g.t.Helper()
	deadline := time.Now().Add(kafkatest.Timeout)
	for err := check(); err != nil; err = check() {
		if g.t.Failed() || time.Now().After(deadline) {
			g.t.Fatal(err)
		}
		time.Sleep(25 * time.Millisecond)
	}
}
