package listener

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// manualClock is a clock that only advance moves. Its timers cannot be stopped, like those that have just expired.
type manualClock struct {
	elapsed time.Duration
	timers  []manualTimer
}

type manualTimer struct {
	deadline time.Duration
	callback func()
}

func (c *manualClock) now() time.Duration { return c.elapsed }

func (c *manualClock) afterFunc(delay time.Duration, f func()) func() bool {
	c.timers = append(c.timers, manualTimer{c.elapsed + delay, f})
	return func() bool { return false }
}

func (c *manualClock) advance(d time.Duration) {
	c.elapsed += d
	for {
		index := slices.IndexFunc(c.timers, func(timer manualTimer) bool { return timer.deadline <= c.elapsed })
		if index < 0 {
			return
		}
		callback := c.timers[index].callback
		c.timers = slices.Delete(c.timers, index, index+1)
		callback()
	}
}

// schedulerFixture is a scheduler with two enabled partitions. Its tasks have consecutive offsets across both.
type schedulerFixture struct {
	*scheduler
	t          *testing.T
	clock      manualClock
	partitions [2]*partitionQueues
	nextOffset int64
}

// newSchedulerFixture uses batches if config.Batch.Size is set.
func newSchedulerFixture(t *testing.T, config Config) *schedulerFixture {
	f := &schedulerFixture{t: t}
	isBatching := config.Batch.Size > 0
	config.Batch.Size = max(config.Batch.Size, 1)
	f.scheduler = newScheduler(&config, isBatching, &f.clock)
	for i := range f.partitions {
		f.partitions[i] = f.addPartition(new(partition))
		f.setEnabled(f.partitions[i], true)
	}
	return f
}

func (f *schedulerFixture) pushKeys(partitionIndex int, keyHashes ...uint64) {
	for _, keyHash := range keyHashes {
		f.push(f.partitions[partitionIndex], &task{record: kconsumer.Record{Offset: f.nextOffset}, keyHash: keyHash, polledAt: f.clock.now()})
		f.nextOffset++
	}
}

func (f *schedulerFixture) requireClaim(expectedOffsets ...int64) *claim {
	f.t.Helper()
	c := new(claim)
	require.True(f.t, f.claimNext(c), "expected a claim of offsets %v", expectedOffsets)
	var actual []int64
	for _, t := range c.tasks {
		actual = append(actual, t.record.Offset)
	}
	require.Equal(f.t, expectedOffsets, actual)
	return c
}

func (f *schedulerFixture) requireNoClaim() {
	f.t.Helper()
	require.False(f.t, f.claimNext(new(claim)))
}

// finishTasks finishes the first count tasks of c, and releases it. It returns how many popFinished reported.
func (f *schedulerFixture) finishTasks(c *claim, count int) (poppedCount int) {
	for _, t := range c.tasks[:count] {
		t.done.Store(true)
	}
	f.popFinished(c, func(*partition, *task) { poppedCount++ })
	f.release(c)
	return poppedCount
}

// failTask releases c, with its first task due after one second.
func (f *schedulerFixture) failTask(c *claim) {
	c.tasks[0].retry = &retryState{dueAt: f.clock.now() + time.Second}
	f.release(c)
}

func TestScheduler_SplitLeavesOnlyRunningQueue(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1, 2, 2, 3, 4)
	merged := &claim{mergeLimit: 4}
	require.True(t, f.claimNext(merged))
	require.Len(t, merged.tasks, 4)
	merged.tasks[0].done.Store(true)
	f.pushKeys(0, 1, 2)

	rest := new(claim)
	f.split(merged, rest)
	assert.True(t, f.isPreempted(merged))
	assert.Equal(t, 1, f.finishTasks(rest, 0))
	for _, offset := range []int64{4, 5, 3} {
		f.requireClaim(offset)
	}
	f.requireNoClaim()
	f.finishTasks(merged, 0)
	f.requireClaim(1, 2, 6)
}

func TestScheduler_RemoveTasksFromKeepsEarlierTasksAndBackoffs(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1, 2, 3, 1, 2, 4)
	f.failTask(f.requireClaim(0, 3))
	running := f.requireClaim(1, 4)
	f.finishTasks(running, 0)
	f.failTask(f.requireClaim(2))
	f.removeTasksFrom(f.partitions[0], 2)
	f.setEnabled(f.partitions[0], true)
	assert.Equal(t, keyUsage{keyCount: 2}, f.partitions[0].measureKeys())
	f.requireClaim(1)
	f.requireNoClaim()
	f.clock.advance(time.Second)
	f.requireClaim(0)
	f.requireNoClaim()
}

func TestScheduler_KeyIsClaimedByOneWorkerAtATime(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1, 2, 1)
	first := f.requireClaim(0, 2)
	f.requireClaim(1)
	f.pushKeys(0, 1)
	f.requireNoClaim()
	f.finishTasks(first, 1)
	f.requireClaim(2, 3)
}

func TestScheduler_PartitionsAreServedRoundRobin(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: Unordered})
	f.pushKeys(0, 0, 0)
	f.pushKeys(1, 0, 0)
	for _, offset := range []int64{0, 2, 1, 3} {
		f.requireClaim(offset)
	}
}

func TestScheduler_BackoffBlocksOnlyFailedKey(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1)
	failed := f.requireClaim(0)
	f.failTask(failed)
	f.pushKeys(0, 1, 2)
	f.requireClaim(2)
	claimedCount, backoffCount := f.partitions[0].countQueues()
	assert.Equal(t, 1, claimedCount)
	assert.Equal(t, 1, backoffCount)
	f.clock.advance(time.Second - 1)
	f.requireNoClaim()
	f.clock.advance(1)
	f.requireClaim(0, 1)
}

func TestScheduler_DisablingPartitionPreemptsAndSuspends(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1, 1, 2)
	running := f.requireClaim(0, 1)
	assert.False(t, f.isPreempted(running))
	f.setEnabled(f.partitions[0], false)
	assert.True(t, f.isPreempted(running))
	f.finishTasks(running, 1)
	assert.True(t, f.partitions[0].isIdle())
	f.requireNoClaim()
	f.setEnabled(f.partitions[0], true)
	f.requireClaim(2)
	f.requireClaim(1)
}

func TestScheduler_DiscardedTasksAreNeitherFinishedNorRetried(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByKey})
	f.pushKeys(0, 1, 2, 3)
	running := f.requireClaim(0)
	failed := f.requireClaim(1)
	f.failTask(failed)
	f.discardTasks(f.partitions[0])
	f.setEnabled(f.partitions[0], true)
	assert.True(t, running.tasks[0].isDiscarded())
	assert.Zero(t, f.finishTasks(running, 1))
	f.clock.advance(time.Second)
	f.requireNoClaim()
	assert.True(t, f.partitions[0].isIdle())
}

func TestScheduler_BatchStartsWhenFullOrAfterLinger(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByPartition, Batch: Batching{Size: 2, Linger: 10 * time.Second}})
	f.pushKeys(0, 0)
	f.requireNoClaim()
	f.clock.advance(5 * time.Second)
	f.pushKeys(0, 0, 0)
	f.finishTasks(f.requireClaim(0, 1), 2)
	f.clock.advance(10*time.Second - 1)
	f.requireNoClaim()
	f.clock.advance(1)
	f.requireClaim(2)
}

func TestScheduler_TaskLingersOnlyBeforeFirstClaim(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: ByPartition, Batch: Batching{Size: 3, Linger: time.Hour}})
	f.pushKeys(0, 0, 0)
	f.flush(f.partitions[0])
	f.finishTasks(f.requireClaim(0, 1), 1)
	f.requireClaim(1)
}

func TestScheduler_BatchAcrossPartitionsOmitsDisabledPartition(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: Unordered, Batch: Batching{Size: 2, Linger: kconsumer.NoWait, AcrossPartitions: true}})
	for range 2 {
		f.pushKeys(0, 0)
		f.pushKeys(1, 0)
	}
	assert.Len(t, f.requireClaim(0, 1).partitions, 2)
	f.setEnabled(f.partitions[0], false)
	f.requireClaim(3)
	f.requireNoClaim()
}

func TestScheduler_BatchRespectsSizeLimitOfRetriedTask(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: Unordered, Batch: Batching{Size: 4}})
	f.pushKeys(0, 0, 0, 0, 0)
	c := f.requireClaim(0, 1, 2, 3)
	c.tasks[1].retry = &retryState{maxBatchSize: 1}
	f.finishTasks(c, 0)
	f.requireClaim(0)
	f.requireClaim(1)
	f.requireClaim(2, 3)
}

func TestScheduler_RateLimitDelayIsProportionalToClaimSize(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: Unordered, RateLimit: 4, Batch: Batching{Size: 4}})
	f.pushKeys(0, 0, 0)
	f.requireClaim(0, 1)
	f.pushKeys(0, 0, 0, 0, 0, 0)
	f.clock.advance(499 * time.Millisecond)
	f.requireNoClaim()
	f.clock.advance(time.Millisecond)
	f.requireClaim(2, 3, 4, 5)
	f.clock.advance(999 * time.Millisecond)
	f.requireNoClaim()
	f.clock.advance(time.Millisecond)
	f.requireClaim(6)
}

func TestScheduler_LateTimersDoNotLowerRate(t *testing.T) {
	f := newSchedulerFixture(t, Config{Order: Unordered, RateLimit: 10_000})
	f.pushKeys(0, make([]uint64, 20_000)...)
	claimCount := 0
	for range 200 {
		f.clock.advance(5 * time.Millisecond)
		for f.claimNext(new(claim)) {
			claimCount++
		}
	}
	assert.InDelta(t, 10_000, claimCount, 100)
}
