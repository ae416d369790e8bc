package listener

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

func newFailingRecordsTracker(t *testing.T, recordCount int64) *offsetTracker {
	tracker := newOffsetTracker(0, finishedSet{})
	for offset := range recordCount {
		next := &task{record: kafka.Record{Offset: offset}}
		require.True(t, tracker.track(next))
		tracker.saveRetry(next, savedRetry{attempts: 3, dueMillis: exampleDueMillis + offset})
	}
	return &tracker
}

func measureLiveHeapBytes() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestInheritedSet_RetriesOfRecordsThatAreNotQueuedUseBoundedMemory(t *testing.T) {
	const partitionCount, recordCount = 20, 8000
	var trackers []*offsetTracker
	before := measureLiveHeapBytes()
	for range partitionCount / 2 {
		evicted := newFailingRecordsTracker(t, recordCount)
		evicted.evictFrom(1)
		set, _ := evicted.takeSnapshot()
		successor := newOffsetTracker(0, parseFinishedSet(withFinishedSet(kafka.Offset{}, set, [16]byte{}), [16]byte{}))
		require.True(t, successor.track(new(task)))
		successor.compactInherited()
		trackers = append(trackers, evicted, &successor)
	}
	assert.Less(t, (measureLiveHeapBytes()-before)/partitionCount, 20_000, "a map of the retries takes over 300,000 bytes")

	for _, tracker := range trackers[:2] {
		for offset := int64(1); offset < recordCount; offset++ {
			require.True(t, tracker.track(&task{record: kafka.Record{Offset: offset}}))
			retry, _ := tracker.findRetry(offset)
			require.Equal(t, 3, retry.attempts)
			require.GreaterOrEqual(t, retry.dueMillis, exampleDueMillis+offset)
		}
	}
	runtime.KeepAlive(trackers)
}

func TestInheritedSet_FewEvictedRetriesStayExact(t *testing.T) {
	tracker := newFailingRecordsTracker(t, 400)
	tracker.evictFrom(1)
	for offset := int64(1); offset < 400; offset++ {
		require.True(t, tracker.track(&task{record: kafka.Record{Offset: offset}}))
		tracker.compactInherited()
		retry, _ := tracker.findRetry(offset)
		require.Equal(t, savedRetry{attempts: 3, dueMillis: exampleDueMillis + offset}, retry)
	}
}
