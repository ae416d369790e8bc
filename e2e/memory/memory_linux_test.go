// Package memory_test measures the memory and CPU usage of a consumer process, on real Kafka.
package memory_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var partitionCount = flag.Int("partitions", 1000, "partition count of the topic")

const (
	mebibyte                = 1 << 20
	defaultMaxBufferedBytes = 64 * mebibyte
	jobVariable             = "MEMORY_TEST_JOB"
)

// job holds the parameters of the child process.
type job struct {
	Brokers []string
	Topic   string
	Group   string
	Records int
	Slow    bool
}

// resourceUsage is the measured usage of one child process.
type resourceUsage struct {
	peakMiB      int
	cpu, elapsed time.Duration
}

func TestMain(m *testing.M) {
	encoded := os.Getenv(jobVariable)
	if encoded == "" {
		m.Run()
		return
	}
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		log.Fatal(err)
	}
	if err := j.consume(); err != nil {
		log.Fatal(err)
	}
	// ru_maxrss in the wait status would include the parent's peak RSS.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		log.Fatal(err)
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fmt.Print(strings.Fields(peak)[0])
}

// consume reads the whole topic. With Slow, it sleeps 200 ms after each of the first 10 polls, and then just long enough to
// keep the fetch buffer full.
func (j job) consume() error {
	c, err := kconsumer.New(kconsumer.Config{Brokers: j.Brokers, GroupID: j.Group, AutoOffsetReset: kconsumer.ResetEarliest})
	if err != nil {
		return err
	}
	if err := c.Subscribe(j.Topic); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for pollCount, recordCount := 0, 0; recordCount < j.Records; pollCount++ {
		records, err := c.Poll(ctx)
		if err != nil {
			return fmt.Errorf("after %d of %d records: %w", recordCount, j.Records, err)
		}
		recordCount += records.Len()
		if j.Slow && pollCount < 10 {
			time.Sleep(200 * time.Millisecond)
		} else if j.Slow {
			time.Sleep(time.Duration(records.Len()) * 2 * time.Microsecond)
		}
	}
	if err := c.CommitSync(ctx); err != nil {
		return err
	}
	return c.Close()
}

func (j job) run(t *testing.T) resourceUsage {
	encoded, err := json.Marshal(j)
	require.NoError(t, err)
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), jobVariable+"="+string(encoded)), t.Output()
	start := time.Now()
	out, err := child.Output()
	require.NoError(t, err)
	peakKiB, err := strconv.Atoi(string(out))
	require.NoError(t, err)
	return resourceUsage{peakMiB: peakKiB >> 10, elapsed: time.Since(start), cpu: child.ProcessState.UserTime() + child.ProcessState.SystemTime()}
}

// produceBacklog writes 1,000-byte values to each partition. The first randomBytes bytes of each are incompressible.
func produceBacklog(t *testing.T, cluster *kafkatest.Cluster, topic string, recordsPerPartition, randomBytes int, codec kgo.CompressionCodec) {
	producer := cluster.NewProducer(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing(), kgo.MaxBufferedRecords(1<<20))
	source := rand.NewChaCha8([32]byte{})
	var produceErr atomic.Pointer[error]
	for partition := range int32(*partitionCount) {
		for range recordsPerPartition {
			value := bytes.Repeat([]byte{'x'}, 1000)
			_, _ = source.Read(value[:randomBytes]) // it never fails
			producer.Produce(t.Context(), &kgo.Record{Topic: topic, Partition: partition, Value: value}, func(_ *kgo.Record, err error) {
				if err != nil {
					produceErr.Store(&err)
				}
			})
		}
		if producer.BufferedProduceBytes() > 32*mebibyte {
			require.NoError(t, producer.Flush(t.Context()))
		}
	}
	require.NoError(t, producer.Flush(t.Context()))
	require.Nil(t, produceErr.Load())
}

func getLogSize(t *testing.T, cluster *kafkatest.Cluster, topic string) (size int64) {
	dirs, err := cluster.Admin.DescribeAllLogDirs(t.Context(), nil)
	require.NoError(t, err)
	for _, broker := range dirs {
		for _, dir := range broker {
			for _, partition := range dir.Topics[topic] {
				size += partition.Size
			}
		}
	}
	return size
}

// Creating the partitions takes most of the time, so the cases share a topic and a group. Each resumes at the last one's commit.
// Run "small backlog" with several values of -partitions to measure how usage scales.
func TestPeakRSS_StaysUnderTwiceMaxBufferedBytesPlus32MiB(t *testing.T) {
	cluster, group := kafkatest.ConnectReal(t), kafkatest.UniqueName("group")
	topic := cluster.NewTopic(*partitionCount / 2) // a controller refuses to create 10,000 at once
	cluster.IncreasePartitions(topic, *partitionCount)
	t.Cleanup(func() { _, _ = cluster.Admin.DeleteTopic(context.Background(), topic) })
	for _, test := range []struct {
		name                            string
		records, randomBytes, expansion int
		codec                           kgo.CompressionCodec
		isSlow                          bool
	}{
		{name: "small backlog", records: 10 * *partitionCount, randomBytes: 1000, codec: kgo.NoCompression()},
		{name: "plain", records: 404_000, randomBytes: 1000, codec: kgo.NoCompression(), isSlow: true},
		{name: "expanding twice", records: 404_000, randomBytes: 450, expansion: 2, codec: kgo.Lz4Compression(), isSlow: true},
		{name: "expanding 100 times", records: 1_500_000, randomBytes: 4, expansion: 100, codec: kgo.ZstdCompression(), isSlow: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			recordsPerPartition, initialLogSize := test.records / *partitionCount, getLogSize(t, cluster, topic)
			produceBacklog(t, cluster, topic, recordsPerPartition, test.randomBytes, test.codec)
			j := job{Brokers: cluster.Brokers, Topic: topic, Group: group, Records: recordsPerPartition * *partitionCount, Slow: test.isSlow}
			expansion := int64(j.Records) * 1000 / (getLogSize(t, cluster, topic) - initialLogSize)
			require.GreaterOrEqual(t, expansion, int64(test.expansion))

			usage := j.run(t)

			t.Logf("%d partitions, %d MB that expand %d times: %v, %v of CPU, peak RSS %d MiB",
				*partitionCount, j.Records/1000, max(expansion, 1), usage.elapsed, usage.cpu, usage.peakMiB)
			require.Less(t, usage.peakMiB, 2*defaultMaxBufferedBytes/mebibyte+32)
			if test.isSlow {
				require.Greater(t, usage.peakMiB, defaultMaxBufferedBytes/mebibyte/2, "the backlog did not fill the fetch buffer")
			}
		})
	}
}
