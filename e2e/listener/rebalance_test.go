package listener_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestRebalance_HandlerExceedingMaxPollIntervalRunsOnce(t *testing.T) {
	const pollInterval = 3 * time.Second
	kafkatest.Matrix{Real: true, PartitionCount: 4}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		all := []int32{0, 1, 2, 3}
		config := listener.Config{
			Order: listener.Unordered, RevokeTimeout: time.Hour,
			Consumer: kconsumer.Config{MaxPollInterval: pollInterval, RebalanceTimeout: 2 * kafkatest.Timeout},
		}
		var done recorder
		var slowCalls atomic.Int64
		slow, release := context.WithCancel(t.Context())
		defer release()
		handle := func(ctx context.Context, r kconsumer.Record) error {
			if r.Offset == 0 {
				slowCalls.Add(1)
				<-slow.Done()
				assert.NoError(t, context.Cause(ctx))
			}
			return done.Handle(ctx, r)
		}
		produceKeyed(f, 1, all...)
		first := startListener(f, config, handle)
		waitUntil(f, "each partition has a slow call", func() bool { return slowCalls.Load() == 4 })

		var second runningListener
		retained := findRetainedPartitions(f, first, func() { second = startListener(f, config, handle) })
		ends := map[int32]int64{0: 1, 1: 1, 2: 1, 3: 1}
		for until := time.Now().Add(pollInterval * 3 / 2); time.Now().Before(until); time.Sleep(shortInterval) {
			before := done.Len()
			for _, partition := range retained {
				produceKeyed(f, 1, partition)
				ends[partition]++
			}
			waitForRecordCount(f, &done, before+len(retained))
		}
		assert.Empty(t, second.Stats().Partitions, "a partition moved while its handler was running")

		release()
		waitForPartitionCount(f, second, 2)
		produceKeyed(f, 1, all...)
		expected := map[int32][]int64{}
		for partition := range ends {
			ends[partition]++
			expected[partition] = kafkatest.OffsetRange(0, ends[partition])
		}
		waitForCommits(f, ends)
		assert.Equal(t, expected, sortedOffsets(&done))
		assert.EqualValues(t, 4, slowCalls.Load())
	})
}

// findRetainedPartitions calls join, and waits until half of l's partitions are pending revocation, or all of them under the
// eager protocol. It returns the others.
func findRetainedPartitions(f *kafkatest.Fixture, l runningListener, join func()) []int32 {
	holds := map[int32]context.Context{}
	for _, tp := range l.Consumer().Assignment() {
		held, release, err := l.Consumer().Hold(tp)
		require.NoError(f.T, err)
		defer release()
		holds[tp.Partition] = held
	}
	retained := len(holds) / 2
	if f.Protocol == kafkatest.Eager {
		retained = 0
	}
	join()
	waitUntil(f, "partitions are pending revocation", func() bool {
		maps.DeleteFunc(holds, func(_ int32, held context.Context) bool { return held.Err() != nil })
		return len(holds) == retained
	})
	return slices.Collect(maps.Keys(holds))
}

// At each rebalance every worker is busy, the queues are full, and commits are in progress.
func TestRebalance_FullQueuesRecoverAndCommitNoUnstartedRecords(t *testing.T) {
	const partitions = 2
	kafkatest.Matrix{Real: true, PartitionCount: partitions}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		joinCount := 50 // each causes two rebalances
		if f.Protocol == kafkatest.KIP848 {
			joinCount = 8 // the broker sets the heartbeat interval
		}
		run := newRecordedRun(f, partitions)
		for _, tp := range run.load.Partitions {
			require.NoError(t, run.load.Flood(tp, 1000, "a", "b", "c"))
		}
		permanent := run.joinGated("permanent", history.ByKey)
		for index := range joinCount {
			run.grantPermits(permanent, partitions)
			transient := run.joinGated(fmt.Sprint("transient-", index), history.Orders[index%len(history.Orders)])
			run.grantPermits(transient, 1)
			run.grantPermits(permanent, 1)
			transient.stop()
		}
		close(permanent.permits)
		run.waitForAllCommitted()
		waitUntil(run.Fixture, "nothing is queued or running", func() bool {
			stats := permanent.Stats()
			return stats.Queued == 0 && stats.QueuedBytes == 0 && stats.Running == 0
		})
		permanent.stop()
		assert.Zero(t, run.checkHistory(strictTolerance).Duplicates)
	})
}

// gatedListener is a listener whose handler finishes a record only when it gets a permit.
type gatedListener struct {
	*workload.Listener
	permits chan struct{}
	stop    func()
}

func (run *recordedRun) joinGated(name string, order history.Order) gatedListener {
	const minimalInterval = 10 * time.Millisecond
	permits := make(chan struct{})
	l := &workload.Listener{
		Name: name, Protocol: workload.Protocol(run.Protocol), Record: run.events.Record, Order: order,
		Config: listener.Config{
			Consumer: kconsumer.Config{
				Brokers: run.Brokers, GroupID: run.Group, MaxPollRecords: 10,
				HeartbeatInterval: minimalInterval, AutoCommitInterval: minimalInterval, FetchMaxWait: minimalInterval,
			},
			Topics: []string{run.Topic}, Workers: 2, MaxQueuedRecords: 20, RevokeTimeout: kconsumer.NoWait, ShutdownTimeout: kconsumer.NoWait,
		},
		Work: func(ctx context.Context, _ []kconsumer.Record) (int, error) {
			select {
			case <-permits:
				return 1, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		},
	}
	require.NoError(run.T, l.Open())
	return gatedListener{l, permits, runInBackground(run.Fixture, l.Run)}
}

// grantPermits waits until l has partitionCount partitions with full queues, and lets it finish three records.
func (run *recordedRun) grantPermits(l gatedListener, partitionCount int) {
	run.T.Helper()
	waitUntil(run.Fixture, l.Name+" has full queues", func() bool {
		held := l.Stats().Partitions
		return len(held) == partitionCount && !slices.ContainsFunc(held, func(p listener.PartitionStats) bool { return !p.Throttled })
	})
	for range 3 {
		select {
		case l.permits <- struct{}{}:
		case <-time.After(kafkatest.Timeout):
			run.T.Fatal(l.Name, "did not start another record before the timeout")
		}
	}
}
