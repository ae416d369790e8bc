//go:build unix

package listener

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"math"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	benchmarkRecordCount    = 2_000_000
	benchmarkPartitionCount = 12
)

// heapNode is a 64-byte object with pointers.
type heapNode struct {
	children [2]*heapNode
	_        [48]byte
}

func allocateHeapTree(depth int) *heapNode {
	if depth == 0 {
		return nil
	}
	return &heapNode{children: [2]*heapNode{allocateHeapTree(depth - 1), allocateHeapTree(depth - 1)}}
}

func readProcessCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// produceBacklog writes records with unique keys and 100-byte values to a new topic, which it returns with its brokers. They
// are those of KAFKA_BROKERS, or else a fake one.
func produceBacklog(b *testing.B) (brokers []string, topic string) {
	brokers = strings.Split(os.Getenv("KAFKA_BROKERS"), ",")
	if brokers[0] == "" {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
		require.NoError(b, err)
		b.Cleanup(cluster.Close)
		brokers = cluster.ListenAddrs()
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ProducerBatchCompression(kgo.NoCompression()))
	require.NoError(b, err)
	b.Cleanup(producer.Close)
	topic = "backlog-" + rand.Text()
	_, err = kadm.NewClient(producer).CreateTopic(b.Context(), benchmarkPartitionCount, 1, nil, topic)
	require.NoError(b, err)
	b.Cleanup(func() {
		_, err := kadm.NewClient(producer).DeleteTopic(context.Background(), topic)
		require.NoError(b, err)
	})
	value := make([]byte, 100)
	for i := range uint64(benchmarkRecordCount) {
		producer.Produce(b.Context(), &kgo.Record{Topic: topic, Key: binary.BigEndian.AppendUint64(nil, i), Value: value}, nil)
	}
	require.NoError(b, producer.Flush(b.Context()))
	return brokers, topic
}

// BenchmarkListener consumes a backlog with a handler that only counts, beside 128 MiB of live heap. Run it under
// tools/withkafka: a fake broker's CPU time would be included, and is more than the listener's.
func BenchmarkListener(b *testing.B) {
	brokers, topic := produceBacklog(b)
	config := Config{Topics: []string{topic}, Broadcast: true}
	config.Consumer = kconsumer.Config{Brokers: brokers, Logger: slog.New(slog.DiscardHandler)}
	defer runtime.KeepAlive(allocateHeapTree(21))
	for _, test := range []struct {
		name    string
		order   Order
		disable func(*optimizations)
	}{
		{"ByPartition", ByPartition, nil},
		{"Unordered", Unordered, nil},
		{"ByKey", ByKey, nil},
		{"ByKey-tasks", ByKey, func(*optimizations) {}},
		{"ByKey-tasks-no-reuse", ByKey, func(o *optimizations) { o.maxFreeListLength = 0 }},
		{"ByKey-tasks-no-merged-claims", ByKey, func(o *optimizations) { o.maxMergedTasks = 1 }},
		{"ByPartition-tasks", ByPartition, func(*optimizations) {}},
		{"ByPartition-tasks-no-poll-ahead-limit", ByPartition, func(o *optimizations) { o.maxPollAheadRecords = math.MaxInt }},
	} {
		b.Run(test.name, func(b *testing.B) {
			config.Order = test.order
			enabled := defaultOptimizations
			if test.disable != nil {
				enabled.dispatchesDirectly = false // the others apply only to tasks
				test.disable(&enabled)
			}
			runtime.GC()
			start := readProcessCPUTime(b)
			for b.Loop() {
				consumeBacklog(b, config, enabled)
			}
			recordCount := float64(b.N) * benchmarkRecordCount
			b.ReportMetric(recordCount/b.Elapsed().Seconds(), "records/s")
			b.ReportMetric(float64(readProcessCPUTime(b)-start)/recordCount, "cpu-ns/record")
		})
	}
}

func consumeBacklog(b *testing.B, config Config, enabled optimizations) {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var handledCount atomic.Int64
	l, err := newListener(config, HandlerFunc(func(context.Context, kconsumer.Record) error {
		if handledCount.Add(1) == benchmarkRecordCount {
			cancel()
		}
		return nil
	}), nil, enabled)
	require.NoError(b, err)
	require.NoError(b, l.Run(ctx))
}

// BenchmarkQueueTable compares the table with a map, for the operations that a record with a new key causes.
func BenchmarkQueueTable(b *testing.B) {
	queues := make([]orderedQueue, 1024)
	run := func(b *testing.B, insertIfAbsent, remove func(*orderedQueue)) {
		for i := 0; b.Loop(); i++ {
			q := &queues[i%len(queues)]
			if i >= len(queues) {
				remove(q)
			}
			q.keyHash = uint64(i) * 0x9e3779b97f4a7c15
			q.keyHash ^= q.keyHash >> 32
			insertIfAbsent(q)
		}
	}
	b.Run("queueTable", func(b *testing.B) {
		var table queueTable
		run(b, func(q *orderedQueue) {
			if table.find(q.keyHash) == nil {
				table.insert(q)
			}
		}, table.remove)
	})
	b.Run("map", func(b *testing.B) {
		table := map[uint64]*orderedQueue{}
		run(b, func(q *orderedQueue) {
			if table[q.keyHash] == nil {
				table[q.keyHash] = q
			}
		}, func(q *orderedQueue) { delete(table, q.keyHash) })
	})
}
