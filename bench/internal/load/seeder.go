package load

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	brokerTimeout = 2 * time.Minute
	retryInterval = 50 * time.Millisecond

	compactionPollInterval = time.Second
	// defaultMaxValueBytes is the largest value of any workload that fits a broker's default message.max.bytes.
	defaultMaxValueBytes = 1e6
)

// A Seeder creates, fills and deletes the topics of workloads.
type Seeder struct {
	options []kgo.Opt // of every client
	client  *kgo.Client
	admin   *kadm.Client
}

// NewSeeder returns a seeder that must be closed. Options apply to each of its clients.
func NewSeeder(brokers []string, options ...kgo.Opt) (_ *Seeder, err error) {
	s := &Seeder{options: append(options, kgo.SeedBrokers(brokers...))}
	// Topics are re-created, so metadata must not be served from a cache.
	s.client, err = s.newClient(kgo.MetadataMinAge(retryInterval))
	if err != nil {
		return nil, err
	}
	s.admin = kadm.NewClient(s.client)
	s.admin.SetTimeoutMillis(int32(brokerTimeout.Milliseconds()))
	return s, nil
}

func (s *Seeder) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, s.options...)...)
}

// Close leaves the topics as they are.
func (s *Seeder) Close() { s.client.Close() }

// EnsureSeeded seeds w unless it is there already, and returns what its topics
// hold. It reads them back to check that, which also warms the broker's compiler
// and the page cache.
func (s *Seeder) EnsureSeeded(ctx context.Context, w Workload) (Dataset, error) {
	records := newGenerator(w)
	if !s.isSeeded(ctx, w) {
		if err := s.seed(ctx, records); err != nil {
			return Dataset{}, fmt.Errorf("seed: %w", err)
		}
	}
	expected := records.computeTotals()
	stored, err := s.verify(ctx, w, expected)
	for deadline := time.Now().Add(brokerTimeout); w.Compacted && errors.Is(err, errChecksumMismatch) && time.Now().Before(deadline); {
		time.Sleep(compactionPollInterval)
		stored, err = s.verify(ctx, w, expected)
	}
	if err != nil {
		return Dataset{}, fmt.Errorf("verify seeded topics: %w", err)
	}
	log.Printf("%s: %s", w.Name, stored)
	return Dataset{Totals: expected, generator: records}, nil
}

// Remove deletes those of w's topics that exist.
func (s *Seeder) Remove(ctx context.Context, w Workload) error {
	deleted, err := s.admin.DeleteTopics(ctx, w.Topics()...)
	for _, topic := range deleted {
		if !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			err = errors.Join(err, topic.Err)
		}
	}
	return err
}

// isSeeded reports whether w's topics are known to be there, with all their records.
func (s *Seeder) isSeeded(ctx context.Context, w Workload) bool {
	ends, err := s.endOffsets(ctx, w)
	whole := err == nil
	ends.Each(func(end kadm.ListedOffset) { whole = whole && w.endsAt(end) })
	return whole
}

// endsAt reports whether a partition has all its records, and no more unless
// markers and aborted ones may follow.
func (w Workload) endsAt(end kadm.ListedOffset) bool {
	afterLast := w.offset(w.RecordsIn(end.Partition)-1) + 1
	return end.Offset == afterLast || w.Aborts && end.Offset > afterLast
}

// seed writes g's records to new topics, which replace any that an interrupted run left.
func (s *Seeder) seed(ctx context.Context, g generator) error {
	topics, err := s.create(ctx, g.Workload)
	if err != nil {
		return err
	}
	if g.Aborts {
		return s.produceTransactions(ctx, g)
	}
	batches, err := newBatcher(g)
	for round := batches.nextRound(); len(round) > 0 && err == nil; round = batches.nextRound() {
		for _, topic := range topics {
			err = errors.Join(err, s.produce(ctx, topic, round))
		}
	}
	if err == nil && g.Compacted {
		return s.startCompaction(ctx, g.Workload)
	}
	return err
}

// create re-creates w's topics, with one replica, and waits for the brokers to
// open their logs.
func (s *Seeder) create(ctx context.Context, w Workload) (kadm.TopicDetails, error) {
	if err := s.Remove(ctx, w); err != nil {
		return nil, err
	}
	configs := map[string]*string{"min.insync.replicas": new("1")}
	if w.JavaSnappy {
		configs["compression.type"] = new("snappy")
	}
	if w.ValueBytes > defaultMaxValueBytes {
		configs["max.message.bytes"] = new(strconv.Itoa(2 * w.ValueBytes))
	}
	if w.Compacted {
		maps.Copy(configs, getCompactionConfigs())
	}
	for _, topic := range w.Topics() { // one at a time, as a request may make only so many partitions
		if _, err := s.admin.CreateTopic(ctx, w.Partitions, 1, configs, topic); err != nil {
			return nil, err
		}
	}
	for deadline := time.Now().Add(brokerTimeout); ; time.Sleep(retryInterval) {
		if _, err := s.endOffsets(ctx, w); err == nil {
			return s.admin.ListTopics(ctx, w.Topics()...)
		} else if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, err
		}
	}
}

// endOffsets fails unless every one of w's partitions returns an offset.
func (s *Seeder) endOffsets(ctx context.Context, w Workload) (kadm.ListedOffsets, error) {
	ends, err := s.admin.ListEndOffsets(ctx, w.Topics()...)
	if err := errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	for _, topic := range w.Topics() {
		if len(ends[topic]) != int(w.Partitions) {
			return nil, fmt.Errorf("%s has %d partitions, not %d", topic, len(ends[topic]), w.Partitions)
		}
	}
	return ends, nil
}

// produce sends each batch of a round to its partition's leader.
func (s *Seeder) produce(ctx context.Context, to kadm.TopicDetail, round []kmsg.ProduceRequestTopicPartition) error {
	byLeader := make(map[int32][]kmsg.ProduceRequestTopicPartition)
	for _, batch := range round {
		leader := to.Partitions[batch.Partition].Leader
		byLeader[leader] = append(byLeader[leader], batch)
	}
	for leader, batches := range byLeader {
		request := kmsg.NewPtrProduceRequest()
		request.Acks = -1
		request.TimeoutMillis = int32(brokerTimeout.Milliseconds())
		request.Topics = []kmsg.ProduceRequestTopic{{Topic: to.Topic, TopicID: to.ID, Partitions: batches}}
		response, err := request.RequestWith(ctx, s.client.Broker(int(leader)))
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
					return fmt.Errorf("produce to partition %d: %w", partition.Partition, err)
				}
			}
		}
	}
	return nil
}
