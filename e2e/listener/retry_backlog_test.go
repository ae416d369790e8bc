//go:build unix

package listener_test

import (
	"context"
	"encoding/binary"
	"log/slog"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// drainCost is what a listener used to finish the source topic.
type drainCost struct {
	cpuPerRecord                 time.Duration // after the first quarter, which includes the one fetch of each retry partition
	liveHeapBytes, receivedBytes int64
}

// With -long, a million records wait, the limits are the defaults, and the CPU time is compared too. The test is not
// parallel, because it measures the process.
func TestRetryTopics_WaitingRecordsCostBoundedMemoryAndDoNotSlowSource(t *testing.T) {
	const partitionCount, delay = 4, time.Hour
	waitingCount, sourceCount, roundCount, maxBufferedBytes := 60_000, 10_000, 1, 2<<20
	if *isLong {
		waitingCount, sourceCount, roundCount, maxBufferedBytes = 1_000_000, 2_000_000, 15, 64<<20
		// With an empty heap, the number of collections depends on how much is prefetched. A service has a live heap.
		defer runtime.KeepAlive(make([]byte, 128<<20))
	}
	f := newFixture(t, partitionCount)
	produceBacklog(f, f.Topic, sourceCount, nil)

	// The first group has no waiting record.
	var configs [2]listener.Config
	var retryTopic string
	for i, group := range []string{f.Group + "-empty", f.Group} {
		configs[i], retryTopic = newRetryConfig(f, group, delay)
		configs[i].Topics = []string{f.Topic}
		configs[i].MaxQueuedBytes = maxBufferedBytes / 4
		configs[i].Consumer = kconsumer.Config{
			Brokers: f.Brokers, GroupID: group, AutoOffsetReset: kconsumer.ResetEarliest,
			MaxBufferedBytes: maxBufferedBytes, Logger: slog.New(slog.DiscardHandler),
		}
		f.CreateTopic(retryTopic, partitionCount)
	}
	var headers []kgo.RecordHeader
	retry := retrytopic.Retry{Record: kconsumer.Record{Topic: f.Topic}, Group: f.Group, Attempts: 1, Due: time.Now().Add(delay)}
	for _, header := range retry.EncodeHeaders() {
		headers = append(headers, kgo.RecordHeader(header))
	}
	produceBacklog(f, retryTopic, waitingCount, headers)

	var cpuRatios []float64
	for round := range roundCount {
		var costs [2]drainCost
		for _, i := range []int{round % 2, 1 - round%2} { // each runs first in turn
			costs[i] = measureDrain(f, configs[i], sourceCount, i*waitingCount)
		}
		empty, waiting := costs[0], costs[1]
		t.Logf("with no waiting record: %+v; with %d: %+v", empty, waitingCount, waiting)
		assert.Less(t, waiting.liveHeapBytes-empty.liveHeapBytes, int64(2*maxBufferedBytes))
		assert.Less(t, waiting.receivedBytes-empty.receivedBytes, int64(4*maxBufferedBytes), "the waiting records stay in Kafka")
		cpuRatios = append(cpuRatios, float64(waiting.cpuPerRecord)/float64(empty.cpuPerRecord))
	}
	slices.Sort(cpuRatios)
	if *isLong {
		t.Logf("CPU time per source record, relative to no waiting record: %.2f", cpuRatios)
		assert.Less(t, cpuRatios[roundCount/2], 1.1)
	}
}

// produceBacklog writes records with unique keys and 100-byte values, uncompressed.
func produceBacklog(f *kafkatest.Fixture, topic string, recordCount int, headers []kgo.RecordHeader) {
	producer := f.NewProducer(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<10))
	value := make([]byte, 100)
	for i := range recordCount {
		record := &kgo.Record{Topic: topic, Partition: int32(i) % f.PartitionCount, Value: value, Headers: headers}
		record.Key = binary.BigEndian.AppendUint64(nil, uint64(i))
		producer.Produce(f.T.Context(), record, func(_ *kgo.Record, err error) { assert.NoError(f.T, err) })
	}
	require.NoError(f.T, producer.Flush(f.T.Context()))
	producer.Close()
}

// measureDrain runs a listener until it has finished the source topic, and then deletes its group.
func measureDrain(f *kafkatest.Fixture, config listener.Config, sourceCount, waitingCount int) (cost drainCost) {
	readCPUTime := func() time.Duration {
		var usage syscall.Rusage
		assert.NoError(f.T, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	var handledCount atomic.Int64
	drained, signalDrained := context.WithCancel(f.T.Context())
	defer signalDrained()
	runtime.GC()
	var startCPUTime atomic.Int64
	measuredCount := sourceCount * 3 / 4
	l := runListener(f, config, func(context.Context, kconsumer.Record) error {
		switch sourceCount - int(handledCount.Add(1)) {
		case measuredCount:
			startCPUTime.Store(int64(readCPUTime()))
		case 0:
			cost.cpuPerRecord = (readCPUTime() - time.Duration(startCPUTime.Load())) / time.Duration(measuredCount)
			signalDrained()
		}
		return nil
	})
	waitUntil(f, "the source topic is finished", func() bool { return drained.Err() != nil })
	waitUntil(f, "the waiting records are counted, and none is buffered", func() bool {
		stats := l.Stats()
		isBuffered := slices.ContainsFunc(l.Consumer().Stats().Partitions, func(p kconsumer.PartitionStats) bool { return p.BufferedBytes > 0 })
		return stats.WaitingInRetryTopics == int64(waitingCount) && stats.Lag == 0 && !isBuffered
	})
	runtime.GC()
	runtime.GC() // which empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	cost.liveHeapBytes = int64(memory.HeapAlloc)
	cost.receivedBytes = l.Consumer().Stats().Fetch.ReceivedBytes
	l.stop()
	assert.EqualValues(f.T, sourceCount, handledCount.Load())
	_, err := f.Admin.DeleteGroup(f.T.Context(), config.Consumer.GroupID)
	require.NoError(f.T, err)
	return cost
}
