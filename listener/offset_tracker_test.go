package listener

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// The model is the set of offsets that were ever finished. Each owner starts from the previous owner's commit.
func TestOffsetTracker_SuccessiveOwnersRunEachRecordOnceAndCommitsFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gaps := rapid.SliceOfN(rapid.SampledFrom([]int64{1, 1, 2, 200, 1 << 20, 1 << 40}), 1, 5).Draw(t, "gaps")
		epochLength := rapid.IntRange(5, 2000).Draw(t, "records in an epoch")
		log := make([]kafka.Record, rapid.IntRange(1, 2000).Draw(t, "records"))
		for i := 1; i < len(log); i++ {
			log[i] = kafka.Record{Offset: log[i-1].Offset + gaps[i%len(gaps)], LeaderEpoch: kafka.EpochOf(int32(i/epochLength) - 1)}
		}
		finished := map[int64]bool{}
		var commit kafka.Offset
		for range rapid.IntRange(1, 5).Draw(t, "owners") {
			unread := slices.DeleteFunc(slices.Clone(log), func(r kafka.Record) bool { return r.Offset < commit.Offset })
			tracker := newOffsetTracker(commit.Offset, parseFinishedSet(commit, [16]byte{1}))
			stride := rapid.IntRange(1, 7).Draw(t, "stride of finished records")
			for i, r := range unread[:rapid.IntRange(0, len(unread)).Draw(t, "read")] {
				next := &task{record: r}
				if !tracker.hasCapacity(next, keyUsage{}) {
					break
				}
				if tracker.track(next) == finished[r.Offset] {
					t.Fatalf("offset %d: finished is %v", r.Offset, finished[r.Offset])
				}
				if i%stride == stride-1 {
					finished[r.Offset] = true
					tracker.finish(next)
				}
			}
			set, _ := tracker.takeSnapshot()
			commit = withFinishedSet(kafka.Offset{Offset: set.start}, set, [16]byte{1})
			require.LessOrEqual(t, len(commit.Metadata+" partitions=2147483647 started=281474976710655"), 4096)
			require.False(t, slices.ContainsFunc(log, func(r kafka.Record) bool { return r.Offset < commit.Offset && !finished[r.Offset] }))
		}
	})
}

func trackOffsets(t *testing.T, tracker *offsetTracker, epoch int32, offsets ...int64) (tasks []*task) {
	for _, offset := range offsets {
		next := &task{record: kafka.Record{Offset: offset, LeaderEpoch: kafka.EpochOf(epoch)}}
		require.True(t, tracker.track(next), "offset %d is unfinished", offset)
		tasks = append(tasks, next)
	}
	return tasks
}

func TestOffsetTracker_SnapshotCountsDoneTasksBeforeFinish(t *testing.T) {
	tracker := newOffsetTracker(10, finishedSet{})
	tasks := trackOffsets(t, &tracker, 3, 10, 11, 15, 16)
	tasks[0].done.Store(true)
	tasks[2].done.Store(true)
	set, epoch := tracker.takeSnapshot()
	assert.Equal(t, finishedSet{start: 11, end: 16, incompleteOffsets: []int64{11}, epochs: []epochStart{{10, 3}}}, set)
	assert.EqualValues(t, 3, epoch)
}

func TestOffsetTracker_TruncatedTasksDoNotAdvanceCommit(t *testing.T) {
	tracker := newOffsetTracker(0, finishedSet{})
	tasks := trackOffsets(t, &tracker, 0, 0, 1, 2)
	tracker.truncate(1)
	for _, finished := range tasks {
		tracker.finish(finished)
	}
	set, _ := tracker.takeSnapshot()
	assert.EqualValues(t, 1, set.start)
	assert.EqualValues(t, 1, set.end)
}

func TestOffsetTracker_OtherLeaderEpochDropsInheritedSet(t *testing.T) {
	tracker := newOffsetTracker(0, finishedSet{end: 5, incompleteOffsets: []int64{0}, epochs: []epochStart{{0, 1}}})
	trackOffsets(t, &tracker, 1, 0)
	assert.False(t, tracker.track(&task{record: kafka.Record{Offset: 1, LeaderEpoch: kafka.EpochOf(1)}}))
	trackOffsets(t, &tracker, 2, 2)
	trackOffsets(t, &tracker, 1, 3)
}

// Each owner finishes, skips and evicts records of a few keys. The model is the set of offsets that were finished or skipped.
func TestOffsetTracker_BlockedKeysSurviveEvictionsSkipsAndOwners(t *testing.T) {
	const recordCount, keyCount = 60_000, 4
	keys := [keyCount][]byte{nil, {}, {1}, {2}}
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		isFinished := make([]bool, recordCount)
		var commit kafka.Offset
		for range 4 {
			tracker := newOffsetTracker(commit.Offset, parseFinishedSet(commit, [16]byte{1}))
			for range 3 {
				// Key 0 is always blocked, and any other may be. A key with a queued record stays blocked.
				isBlocked := [keyCount]bool{true, random.IntN(3) == 0, random.IntN(3) == 0}
				for queued := range tracker.allTasks {
					isBlocked[queued.record.Offset%keyCount] = true
				}
				for offset, end := tracker.trackedEnd, min(tracker.trackedEnd+random.Int64N(recordCount), recordCount); offset < end; offset++ {
					next := &task{record: kafka.Record{Offset: offset, Key: keys[offset%keyCount]}, isOrderedByKey: true}
					if tracker.track(next) == isFinished[offset] {
						t.Fatalf("seed %d, offset %d: finished is %v", seed, offset, isFinished[offset])
					}
					if !isFinished[offset] && !isBlocked[offset%keyCount] {
						isFinished[offset] = true
						tracker.finish(next)
					}
				}
				if newest := tracker.newest; newest != tracker.oldest && tracker.skipOutOfOrder(newest) {
					isFinished[newest.record.Offset] = true
				}
				tracker.evictFrom(1 + random.Int64N(max(tracker.trackedEnd, 1)))
			}
			set, _ := tracker.takeSnapshot()
			commit = withFinishedSet(kafka.Offset{Offset: set.start}, set, [16]byte{1})
			unfinishedCount := len(slices.DeleteFunc(slices.Clone(isFinished), func(isFinished bool) bool { return isFinished }))
			require.EqualValues(t, unfinishedCount, ParseProgress(commit, [16]byte{1}).CountUnfinished(recordCount), "seed %d", seed)
		}
	}
}
