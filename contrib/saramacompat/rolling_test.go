package saramacompat_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestRollingDeployment_LosesNothingOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t)
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, strategies := range []strategySet{allEager, cooperative} {
		for name, newStrategy := range strategies {
			tests[name] = func(t *testing.T) {
				testRollingDeployment(t, &fixture{kafkatest.NewFixture(kafkatest.ConnectReal(t), 6), original, newStrategy})
			}
		}
	}
	runInParallel(t, len(tests), tests)
}

// testRollingDeployment replaces each of three members of sarama's with the adapter, and then back, while records are produced.
func testRollingDeployment(t *testing.T, f *fixture) {
	type deployedMember struct {
		group   sarama.ConsumerGroup
		handler *trackingHandler
	}
	var handlers []*trackingHandler
	startMember := func(l library) deployedMember {
		f.library = l
		m := deployedMember{f.openGroup(f.newConfig()), new(trackingHandler)}
		handlers = append(handlers, m.handler)
		f.startLoop(m.group, m.handler)
		m.handler.waitForMessages(t, 1)
		return m
	}
	stopProducing := startProducing(f)
	members := []deployedMember{startMember(original), startMember(original), startMember(original)}
	for _, l := range []library{adapter, original} {
		for i := range members {
			_ = members[i].group.Close() // sarama returns the error of a commit that a rebalance has refused
			members[i] = startMember(l)
		}
	}
	producedCount := stopProducing()
	expected := commits{}
	for partition := range f.PartitionCount {
		expected[partition] = producedCount
	}
	f.waitForCommits(expected)

	received := map[int32][]int64{}
	for _, h := range handlers {
		for partition, offsets := range h.listOffsets() {
			received[partition] = append(received[partition], offsets...)
		}
	}
	for partition := range f.PartitionCount {
		unique := slices.Compact(slices.Sorted(slices.Values(received[partition])))
		require.True(t, slices.Equal(kafkatest.OffsetRange(0, producedCount), unique), "partition %d lost records", partition)
	}
}

// startProducing writes to every partition until stop is called, which returns the number of records in each.
func startProducing(f *fixture) (stop func() int64) {
	const batchSize = 20
	producer := f.NewProducer()
	ctx, cancel := context.WithCancel(f.T.Context())
	var producing sync.WaitGroup
	var producedCount int64
	producing.Go(func() {
		for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
			var records []*kgo.Record
			for i := range batchSize * f.PartitionCount {
				records = append(records, &kgo.Record{Topic: f.Topic, Partition: i % f.PartitionCount})
			}
			assert.NoError(f.T, producer.ProduceSync(context.Background(), records...).FirstErr())
			producedCount += batchSize
		}
	})
	stop = func() int64 {
		cancel()
		producing.Wait()
		return producedCount
	}
	f.T.Cleanup(func() { stop() })
	return stop
}
