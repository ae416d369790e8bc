package fetcher_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// With this window, one connection carries 1.6 MB/s.
	smallWindowBytes = 32 * kibibyte
	smallBatchBytes  = 16 * kibibyte
)

// drainResult describes the reading of a backlog.
type drainResult struct {
	bytesPerSecond float64
	peakExtraCount int
	keptExtraCount int // the fewest during the third quarter of the records, which excludes probes
}

// drainBacklog reads that many records of each partition, in order, with processingTime after each poll.
func drainBacklog(f *kafkatest.Fixture, consumer *kconsumer.Consumer, recordCount int64, processingTime time.Duration) (result drainResult) {
	next, start, totalBytes := make([]int64, f.PartitionCount), time.Now(), 0
	total := recordCount * int64(f.PartitionCount)
	for remaining := total; remaining > 0; {
		records, err := kafkatest.PollFor(f.T, consumer, time.Minute)
		require.NoError(f.T, err)
		for r := range records.All() {
			require.Equal(f.T, next[r.Partition], r.Offset)
			next[r.Partition]++
			remaining--
			totalBytes += len(r.Value)
		}
		records.Release()
		extraCount := consumer.Stats().Fetch.ExtraConnections
		result.peakExtraCount = max(result.peakExtraCount, extraCount)
		if remaining > total/2 || remaining > total/4 && extraCount < result.keptExtraCount {
			result.keptExtraCount = extraCount
		}
		time.Sleep(processingTime)
	}
	result.bytesPerSecond = float64(totalBytes) / time.Since(start).Seconds()
	return result
}

func requireLittleWaste(t *testing.T, consumer *kconsumer.Consumer) {
	t.Helper()
	waitForPrefetch()
	stats := consumer.Stats()
	require.Equal(t, stats.Fetch.ReceivedBytes, stats.Fetch.DeliveredBytes+stats.Fetch.DiscardedBytes)
	require.Less(t, float64(stats.Network.BytesReceived), 1.1*float64(stats.Fetch.DeliveredBytes))
}

func TestExtraConnections_MultiplyThroughputAndCloseOnceCaughtUp(t *testing.T) {
	for _, shape := range []struct{ brokerCount, partitionCount int32 }{{1, 1}, {1, 12}, {3, 3}} {
		runInBubble(t, fmt.Sprintf("%+v", shape), func(t *testing.T) {
			f := newFixture(t, shape.brokerCount, shape.partitionCount)
			recorder := recordFetches(f)
			recordCount := int64(4800 / shape.partitionCount)
			(&simulatedLink{windowBytes: smallWindowBytes}).serve(f, newRepeatedLog(smallBatchBytes, recordCount))
			consumer := startConsumer(f, kconsumer.Config{})

			result := drainBacklog(f, consumer, recordCount, 0)

			assert.Greater(t, result.bytesPerSecond, 10*smallWindowBytes/roundTripTime.Seconds())
			assert.Equal(t, 24, result.peakExtraCount)
			requireLittleWaste(t, consumer)
			waitForPrefetch()
			assert.Equal(t, int(shape.brokerCount), consumer.Stats().Fetch.Connections)
			assert.LessOrEqual(t, f.Proxy.ConnectionCount(), int(shape.brokerCount)+2)
			sessionlessCount, fetches := 0, recorder.drain()
			for _, fetch := range fetches {
				if fetch.SessionEpoch == -1 {
					sessionlessCount++
				}
			}
			assert.Greater(t, sessionlessCount, len(fetches)/2)
		})
	}
}

func TestExtraConnections_AreNotKeptWithoutGain(t *testing.T) {
	for name, test := range map[string]struct {
		link                  *simulatedLink
		config                kconsumer.Config
		processingTime        time.Duration
		maxPeak, maxKeptCount int
	}{
		"one connection fills the link": {link: &simulatedLink{windowBytes: smallWindowBytes, bytesPerSecond: mebibyte}, maxPeak: 9, maxKeptCount: 1},
		"three fill the link":           {link: &simulatedLink{windowBytes: smallWindowBytes, bytesPerSecond: 4 * mebibyte}, maxPeak: 15, maxKeptCount: 7},
		"the application is slow":       {link: &simulatedLink{windowBytes: mebibyte}, config: kconsumer.Config{MaxPollRecords: 1}, processingTime: 20 * time.Millisecond},
		"a quota throttles":             {link: &simulatedLink{windowBytes: smallWindowBytes, throttle: time.Millisecond}},
		"the setting is off":            {link: &simulatedLink{windowBytes: smallWindowBytes}, config: kconsumer.Config{MaxExtraFetchConnections: kconsumer.NoExtraConnections}},
		"the setting is 3":              {link: &simulatedLink{windowBytes: smallWindowBytes}, config: kconsumer.Config{MaxExtraFetchConnections: 3}, maxPeak: 3, maxKeptCount: 3},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			test.link.serve(f, newRepeatedLog(smallBatchBytes, 1200))
			result := drainBacklog(f, startConsumer(f, test.config), 1200, test.processingTime)
			assert.LessOrEqual(t, result.peakExtraCount, test.maxPeak)
			assert.LessOrEqual(t, result.keptExtraCount, test.maxKeptCount)
		})
	}
}

// connectionLimiter is a Dialer to a broker that refuses connections beyond a limit.
type connectionLimiter struct {
	proxy        *kafkatest.Proxy
	limit        int
	refusalCount atomic.Int32
}

func (l *connectionLimiter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := l.proxy.Dial(ctx, network, address)
	if err == nil && l.proxy.ConnectionCount() > l.limit {
		l.refusalCount.Add(1)
		_ = conn.Close()
		return nil, syscall.ECONNREFUSED
	}
	return conn, err
}

func TestExtraConnections_BackOffWhenRefusedAndMemberWorksWithFour(t *testing.T) {
	for _, protocol := range []kconsumer.GroupProtocol{kconsumer.ProtocolClassic, kconsumer.ProtocolConsumer} {
		runInBubble(t, fmt.Sprint(protocol), func(t *testing.T) {
			f := newFixture(t, 1, 2)
			(&simulatedLink{windowBytes: smallWindowBytes}).serve(f, newRepeatedLog(smallBatchBytes, 800))
			limiter := &connectionLimiter{proxy: f.Proxy, limit: 4}
			consumer := f.NewConsumer(kconsumer.Config{GroupID: "g", GroupProtocol: protocol, Dialer: limiter.dial, AutoCommitInterval: time.Second})
			require.NoError(t, consumer.Subscribe(f.Topic))

			drainBacklog(f, consumer, 800, 0)

			require.NoError(t, consumer.CommitSync(t.Context()))
			require.NoError(t, consumer.Health())
			assert.Zero(t, consumer.Stats().Errors.Commit)
			assert.InDelta(t, 6, limiter.refusalCount.Load(), 5)
		})
	}
}

func TestFetchSize_GrowsForABacklogUpToTheSettings(t *testing.T) {
	for name, test := range map[string]struct {
		config                              kconsumer.Config
		expectedMaxBytes, expectedPartition int
	}{
		"defaults":               {kconsumer.Config{}, 8 * mebibyte, 8 * mebibyte},
		"MaxPartitionFetchBytes": {kconsumer.Config{MaxPartitionFetchBytes: 2 * mebibyte}, 2 * mebibyte, 2 * mebibyte},
		"FetchMaxBytes":          {kconsumer.Config{FetchMaxBytes: 3 * mebibyte}, 3 * mebibyte, 3 * mebibyte},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			recorder := recordFetches(f)
			(&simulatedLink{windowBytes: 16 * mebibyte}).serve(f, newRepeatedLog(smallBatchBytes, 1200))
			test.config.MaxExtraFetchConnections = kconsumer.NoExtraConnections
			drainBacklog(f, startConsumer(f, test.config), 1200, 0)
			var maxBytes, partitionBytes int
			for _, fetch := range recorder.drain() {
				if offset := fetch.Topics[0].Partitions[0].FetchOffset; offset < 1200 {
					maxBytes = max(maxBytes, int(fetch.MaxBytes))
					partitionBytes = max(partitionBytes, int(fetch.Topics[0].Partitions[0].PartitionMaxBytes))
				}
			}
			assert.InEpsilon(t, test.expectedMaxBytes, maxBytes, 0.02)
			assert.InEpsilon(t, test.expectedPartition, partitionBytes, 0.02)
			assert.LessOrEqual(t, partitionBytes, test.expectedPartition)
		})
	}
}

func TestFetchConnections_PauseResumeAndSeekOpenAtMostOne(t *testing.T) {
	for name, test := range map[string]struct {
		maxExtraCount, expectedConnects int
		maxDuration                     time.Duration
	}{
		"defaults":           {0, 1, 60 * time.Millisecond},
		"NoExtraConnections": {kconsumer.NoExtraConnections, 0, 500 * time.Millisecond},
	} {
		runInBubble(t, name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			consumer := startConsumer(f, kconsumer.Config{MaxExtraFetchConnections: test.maxExtraCount})
			time.Sleep(20 * time.Second)
			connectsBefore, start := consumer.Stats().Network.Connects, time.Now()
			for cycle := range int64(100) {
				require.NoError(t, consumer.Pause(f.Partition(1)))
				f.ProduceSequence(f.Topic, 1, 1)
				time.Sleep(30 * time.Millisecond)
				resumedAt := time.Now()
				require.NoError(t, consumer.Resume(f.Partition(1)))
				require.NoError(t, consumer.Seek(f.Partition(1), cycle/2))
				require.Equal(t, cycle/2, kafkatest.PollRecords(t, consumer, 1)[0].Offset)
				require.LessOrEqual(t, time.Since(resumedAt), test.maxDuration)
			}
			assert.Less(t, time.Since(start), 10*time.Second)
			assert.LessOrEqual(t, consumer.Stats().Network.Connects-connectsBefore, int64(test.expectedConnects))
			time.Sleep(2 * time.Minute)
			assert.Zero(t, consumer.Stats().Fetch.ExtraConnections)
		})
	}
}

func TestFetchConnections_BacklogDoesNotWaitForIdlePartitionsLongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1, 2)
		(&simulatedLink{}).serve(f, newRepeatedLog(smallBatchBytes, 1000))
		consumer := f.NewConsumer(kconsumer.Config{MaxBufferedBytes: 4 * mebibyte, MaxPollRecords: 10})
		startFetching(f, consumer, f.Partitions()...)
		require.NoError(t, consumer.Seek(f.Partition(1), 1000))
		start := time.Now()
		for remaining := 1000; remaining > 0; {
			remaining -= len(kafkatest.PollRecords(t, consumer, 1))
			time.Sleep(time.Millisecond)
		}
		assert.Less(t, time.Since(start), 200*time.Millisecond)
	})
}

func TestExtraConnections_LargeRecordsKeepEveryPartitionInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitionCount, windowBytes = 12, 128 * kibibyte
		f := newFixture(t, 1, partitionCount)
		(&simulatedLink{windowBytes: windowBytes}).serve(f, newRepeatedLog(1e6, 1000))
		consumer := startConsumer(f, kconsumer.Config{})
		pollAllFor(t, consumer, 500*time.Millisecond)
		records, _ := pollAllFor(t, consumer, time.Second)
		assert.Greater(t, float64(len(records))*1e6, 0.8*partitionCount*windowBytes/roundTripTime.Seconds())
	})
}
