package fetcher

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

// sizerFixture simulates a poll loop on a backlog.
type sizerFixture struct {
	acquisitionSizer
	now time.Time
}

// run returns the limits of fetchCount acquisitions, each of which is processed before the next.
func (f *sizerFixture) run(fetchCount int, roundTrip, timePerRecord time.Duration) (limits []int) {
	for range fetchCount {
		limit := f.computeLimit(0, defaultLockDuration, f.now)
		limits = append(limits, limit)
		f.observeRoundTrip(roundTrip)
		f.now = f.now.Add(roundTrip)
		f.observe(0, true, f.now)
		f.now = f.now.Add(time.Duration(limit) * timePerRecord)
		f.observe(int64(limit), false, f.now)
	}
	return limits
}

func TestAcquisitionSizer_Converges(t *testing.T) {
	for name, test := range map[string]struct {
		roundTrip, timePerRecord time.Duration
		expected                 int
	}{
		"slow handler":                   {time.Millisecond, 100 * time.Millisecond, 1},
		"slow handler, distant broker":   {100 * time.Millisecond, 100 * time.Millisecond, 10},
		"medium handler":                 {time.Millisecond, time.Millisecond, 50},
		"medium handler, 10 ms distance": {10 * time.Millisecond, time.Millisecond, 200},
		"fast handler":                   {time.Millisecond, 50 * time.Nanosecond, maxAcquisitionRecords},
		"handler below the clock's unit": {time.Millisecond, 0, maxAcquisitionRecords},
	} {
		t.Run(name, func(t *testing.T) {
			limits := new(sizerFixture).run(8, test.roundTrip, test.timePerRecord)
			require.Equal(t, 1, limits[0])
			require.InDelta(t, test.expected, limits[7], 1)
			require.LessOrEqual(t, slices.Max(limits), test.expected)
		})
	}
}

func TestAcquisitionSizer_OneFastRecordProvesLittle(t *testing.T) {
	require.Equal(t, []int{1, 8}, new(sizerFixture).run(2, time.Millisecond, 0))
}

func TestAcquisitionSizer_NoticesASlowdownWithinOneAcquisition(t *testing.T) {
	var f sizerFixture
	f.run(20, time.Millisecond, time.Microsecond)
	require.Equal(t, 1, f.run(2, time.Millisecond, 100*time.Millisecond)[1])
}

func TestAcquisitionSizer_IdleTimeDoesNotCount(t *testing.T) {
	var f sizerFixture
	f.run(8, time.Millisecond, time.Millisecond)
	require.InDelta(t, 50, f.computeLimit(0, defaultLockDuration, f.now.Add(time.Hour)), 1)
}

func TestAcquisitionSizer_HeldRecordsCount(t *testing.T) {
	var f sizerFixture
	f.run(8, time.Millisecond, time.Millisecond)
	require.InDelta(t, 20, f.computeLimit(14_980, defaultLockDuration, f.now), 1)
	require.Equal(t, 1, f.computeLimit(20_000, defaultLockDuration, f.now))
}

func TestComputeSharePartitionBytes_FollowsTheResponses(t *testing.T) {
	for _, batchBytes := range []int{100, 16 << 10, 1 << 20} {
		requestedBytes, receivedBytes := minSharePartitionBytes, 0
		for _, neededBytes := range []int{4 << 20, 1 << 20} {
			for range 5 {
				receivedBytes = max(min(requestedBytes, neededBytes)/batchBytes, 1) * batchBytes
				requestedBytes = computeSharePartitionBytes(requestedBytes, batch.Sizes{Bytes: receivedBytes, MaxBatchBytes: batchBytes})
			}
			require.InDelta(t, neededBytes, receivedBytes, 100, "batches of %d bytes", batchBytes)
			require.LessOrEqual(t, requestedBytes, neededBytes*5/4+2*batchBytes)
		}
	}
}
