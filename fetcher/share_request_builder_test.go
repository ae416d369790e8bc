package fetcher

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
)

// buildNext returns the broker's next request at now, or nil.
func (f shareFetcherFixture) buildNext(now time.Time) *shareRequest {
	request, _ := f.scheduler.buildRequest(f.scheduler.brokers[shareTestBroker], now)
	return request
}

func (f shareFetcherFixture) receiveRecords(count int) {
	require.NoError(f.t, f.receive(encodeShareFetch(batchtest.Dense(batchtest.None, 0, count).Encode(), offsetBounds{0, int64(count - 1)})))
}

func TestShareScheduler_FetchesOnlyOncePollFindsNothing(t *testing.T) {
	f := newShareFetcherFixture(t, 64<<20)
	require.Nil(t, f.buildNext(time.Now()))
	f.receiveRecords(2)
	require.Equal(t, 2, f.Collect(2, true).Len())
	require.Nil(t, f.buildNext(time.Now()))

	require.Zero(t, f.Collect(2, false).Len())
	require.Nil(t, f.buildNext(time.Now()))
	require.Zero(t, f.Collect(2, true).Len())
	require.Positive(t, f.buildNext(time.Now()).maxRecords)
}

func TestShareScheduler_LongPollIsShortWhileRecordsAreHeld(t *testing.T) {
	for isAccepted, expected := range map[bool]time.Duration{true: time.Second, false: acknowledgeLinger} {
		f := newShareFetcherFixture(t, 64<<20)
		f.scheduler.config.MaxWait = time.Second
		f.receiveRecords(1)
		f.Collect(1, true)
		if isAccepted {
			f.AcceptDelivered()
		}
		f.Collect(1, true)
		require.Equal(t, expected, f.buildNext(time.Now().Add(time.Second)).call.ServerWait)
	}
}

func TestShareScheduler_AcknowledgesFirstAtTheLockLimit(t *testing.T) {
	for recordCount, expectedKey := range map[int]kmsg.Key{10: kmsg.ShareFetch, 2000: kmsg.ShareAcknowledge} {
		f := newShareFetcherFixture(t, 64<<20)
		f.SetAssignment([]string{"orders"}, []SharePartition{
			{Topic: "orders", Partition: 0, Leader: shareTestBroker}, {Topic: "orders", Partition: 1, Leader: shareTestBroker},
		})
		f.receiveRecords(recordCount)
		f.collectAll(500)

		request := f.buildNext(time.Now())
		require.Equal(t, expectedKey.Int16(), request.call.Request.Key())
		require.Len(t, request.acks[0].segments, 1, "the polls are acknowledged as one range")
	}
}

func TestShareScheduler_NoFetchStartsAfterPollHasEnded(t *testing.T) {
	f := newShareFetcherFixture(t, 64<<20)
	f.Collect(1, true)
	f.EndPoll()
	require.Nil(t, f.buildNext(f.scheduler.emptyAt.Add(demandTimeout)))
	require.NotNil(t, f.buildNext(f.scheduler.emptyAt))
}

func TestShareFetcher_OversizedResponseDoesNotWaitForMemory(t *testing.T) {
	f := newShareFetcherFixture(t, 256<<10)
	f.receiveRecords(1)
	require.NoError(t, f.receive(encodeShareFetch(batchtest.Zeros(batchtest.None, 1, 512<<10).Encode(), offsetBounds{1, 1})))
	require.Equal(t, [][]int64{{0, 1}}, f.collectAll(500))
	require.Zero(t, f.scheduler.limiter.usedBytes)
}
