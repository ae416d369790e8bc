package listener

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func TestBackpressure_PartitionIsThrottledFromLimitUntilBelowHalf(t *testing.T) {
	b := backpressure{maxRecords: 10, maxBytes: 1000}
	var usage partitionUsage
	b.add(&usage, queueSize{records: 9, bytes: 9})
	require.Nil(t, b.watchPartition(&usage))
	b.add(&usage, queueSize{records: 1, bytes: 1})
	require.NotNil(t, b.watchPartition(&usage))
	b.applyPartitionLimit(&usage)
	assert.Nil(t, b.watchPartition(&usage), "it is throttled already")

	b.add(&usage, queueSize{records: -5, bytes: -5})
	assert.False(t, b.liftPartitionLimit(&usage))
	assert.True(t, b.isThrottled(&usage))
	b.add(&usage, queueSize{records: -1, bytes: -1})
	assert.True(t, b.liftPartitionLimit(&usage))
	assert.False(t, b.isThrottled(&usage))
}

func TestBackpressure_PartitionThatDrainsDuringWatchIsNotThrottled(t *testing.T) {
	b := backpressure{maxRecords: 10, maxBytes: 1000}
	var usage partitionUsage
	b.add(&usage, queueSize{records: 10, bytes: 10})
	capacityAvailable := b.watchPartition(&usage)
	b.liftPartitionLimit(&usage)
	assert.False(t, isClosed(capacityAvailable))
	b.add(&usage, queueSize{records: -6, bytes: -6})
	b.liftPartitionLimit(&usage)
	assert.True(t, isClosed(capacityAvailable))
	b.applyPartitionLimit(&usage)
	assert.False(t, b.isThrottled(&usage))
}

func TestBackpressure_ShareAppliesOnceTotalReachesMaxBytes(t *testing.T) {
	b := backpressure{maxRecords: 10, maxBytes: 1000}
	var large, small partitionUsage
	b.add(&large, queueSize{records: 1, bytes: 900})
	b.add(&small, queueSize{records: 1, bytes: 99})
	assert.Nil(t, b.watchPartition(&large))
	b.add(&small, queueSize{records: 1, bytes: 1})
	assert.NotNil(t, b.watchPartition(&large))
	assert.Nil(t, b.watchPartition(&small))
	b.removeAll(&small)
	assert.Nil(t, b.watchPartition(&large))
	assert.Equal(t, queueSize{records: 1, bytes: 900}, b.totalSize())
}

func TestBackpressure_TotalLimitAppliesFromTwiceMaxBytesUntilAQuarterIsFreed(t *testing.T) {
	b := backpressure{maxRecords: 10, maxBytes: 1000}
	var usage, empty partitionUsage
	b.add(&usage, queueSize{records: 3, bytes: 1999})
	assert.False(t, b.applyTotalLimit())
	b.add(&usage, queueSize{records: 1, bytes: 1})
	assert.True(t, b.applyTotalLimit())
	assert.True(t, b.isThrottled(&empty))
	b.add(&usage, queueSize{records: -1, bytes: -500})
	assert.False(t, b.liftTotalLimit())
	b.add(&usage, queueSize{records: -1, bytes: -1})
	assert.True(t, b.liftTotalLimit())
	assert.False(t, b.isThrottled(&empty))
}

func TestBackpressure_PollAheadWatchEndsWhenWorkersCatchUp(t *testing.T) {
	b := backpressure{maxRecords: 5000, maxBytes: 1 << 20, maxPollAheadRecords: 1500}
	var usage partitionUsage
	b.add(&usage, queueSize{records: 2000, bytes: 0})
	assert.Nil(t, b.watchPollAhead(minThrottledPollRecords))
	capacityAvailable := b.watchPollAhead(500)
	b.add(&usage, queueSize{records: -999, bytes: 0})
	b.liftPartitionLimit(&usage)
	assert.False(t, isClosed(capacityAvailable))
	b.add(&usage, queueSize{records: -1, bytes: 0})
	b.liftPartitionLimit(&usage)
	assert.True(t, isClosed(capacityAvailable))
}
