package fetcher

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const shareTestBroker = "broker:9092"

var (
	shareTestPartition = kafka.TopicPartition{Topic: "orders"}
	acceptAck          = acknowledgement{ackType: kafka.AcknowledgeAccept}
)

// trackerFixture is a tracker with a clock, whose locks last 30 s.
type trackerFixture struct {
	acknowledgementTracker
	now time.Time
}

func newTrackerFixture() *trackerFixture {
	return &trackerFixture{maxHoldTime: 5 * time.Minute, retry: backoff.Policy{Min: time.Second, Max: time.Second}, now: time.Unix(1000, 0)}
}

func (f *trackerFixture) acquire(first, last int64) *acquisition {
	a := &acquisition{
		offsetBounds: offsetBounds{first, last}, name: shareTestPartition, broker: shareTestBroker, deliveryCount: 1,
		lock: acquisitionLock{startedAt: f.now, duration: 30 * time.Second},
	}
	f.add([]*acquisition{a}, f.now)
	return a
}

func (f *trackerFixture) acquireAndDeliver(first, last int64) *acquisition {
	a := f.acquire(first, last)
	f.deliver(a, a.offsetBounds, f.now)
	return a
}

func (f *trackerFixture) accept(a *acquisition, first, last int64) int64 {
	return f.acknowledge(a, offsetBounds{first, last}, offsetDelivered, acceptAck, f.now)
}

// send completes the acknowledgements that are due with err, and returns their offsets.
func (f *trackerFixture) send(err error) (sent []offsetBounds) {
	for _, p := range f.takeAcknowledgements(shareTestBroker, f.now, nil) {
		for _, segment := range p.segments {
			sent = append(sent, segment.offsetBounds)
		}
		f.complete(p, err, f.now)
	}
	f.removeSettled()
	return sent
}

func TestAcknowledgementTracker_PartOfAnAcquisitionLingers(t *testing.T) {
	f := newTrackerFixture()
	partial, whole := f.acquireAndDeliver(10, 19), f.acquireAndDeliver(0, 9)
	f.accept(partial, 10, 12)
	f.accept(whole, 0, 9)
	require.Equal(t, f.now.Add(acknowledgeLinger), f.expireAndSchedule(shareTestBroker, f.now).acknowledgeAt)
	require.Equal(t, []offsetBounds{{0, 9}}, f.send(nil))

	f.now = f.now.Add(acknowledgeLinger)
	require.Equal(t, []offsetBounds{{10, 12}}, f.send(nil))
	require.Equal(t, []*acquisition{partial}, f.acquisitions)
}

func TestAcknowledgementTracker_CommitWaitsOnlyForEarlierAcknowledgements(t *testing.T) {
	f := newTrackerFixture()
	earlier, later := f.acquireAndDeliver(10, 19), f.acquireAndDeliver(0, 9)
	f.accept(earlier, 10, 10)
	commit := f.commits.add()
	f.accept(later, 0, 0)
	require.Equal(t, []offsetBounds{{10, 10}}, f.send(kerr.KafkaStorageError))
	require.False(t, commit.IsDone())
	require.Empty(t, f.send(nil), "the retry backs off")

	f.now = f.now.Add(2 * time.Second)
	require.Equal(t, []offsetBounds{{0, 0}, {10, 10}}, f.send(nil), "batches ascend")
	require.True(t, commit.IsDone())
	require.Empty(t, commit.Failures())
}

func TestAcknowledgementTracker_OneExpiredLockFailsOnlyItsOwnRecords(t *testing.T) {
	f := newTrackerFixture()
	f.accept(f.acquireAndDeliver(0, 4), 0, 4)
	f.accept(f.acquireAndDeliver(5, 9), 5, 9)
	commit := f.commits.add()
	require.Equal(t, []offsetBounds{{0, 4}, {5, 9}}, f.send(kerr.InvalidRecordState))
	require.Equal(t, []offsetBounds{{0, 4}}, f.send(kerr.InvalidRecordState))
	require.Equal(t, []offsetBounds{{5, 9}}, f.send(nil))

	require.True(t, commit.IsDone())
	require.Len(t, commit.Failures(), 1)
	require.EqualValues(t, 4, commit.Failures()[0].LastOffset)
	require.ErrorIs(t, commit.Failures()[0].Err, kafka.ErrLockLost)
}

func TestAcknowledgementTracker_RenewsOnlyUnacknowledgedOffsets(t *testing.T) {
	f := newTrackerFixture()
	a := f.acquire(0, 9)
	f.deliver(a, offsetBounds{0, 5}, f.now)
	f.accept(a, 2, 3)
	require.Empty(t, f.takeRenewals(shareTestBroker, f.now))

	f.now = f.expireAndSchedule(shareTestBroker, f.now).renewAt
	require.Equal(t, 15*time.Second, f.now.Sub(a.lock.startedAt))
	renewal := f.takeRenewals(shareTestBroker, f.now)[0]
	require.Len(t, renewal.segments, 2)
	require.Equal(t, []offsetBounds{{0, 1}, {4, 9}}, []offsetBounds{renewal.segments[0].offsetBounds, renewal.segments[1].offsetBounds})
	f.complete(renewal, nil, f.now.Add(time.Second))
	require.Equal(t, f.now.Add(30*time.Second), a.lock.getDeadline(), "the lock is counted from the request")
}

func TestAcknowledgementTracker_RedeliveryFencesTheEarlierDelivery(t *testing.T) {
	f := newTrackerFixture()
	earlier, later := f.acquireAndDeliver(0, 0), f.acquireAndDeliver(0, 0)
	require.Same(t, later, f.findDelivered(recordspan.Range{Topic: "orders"}))
	require.Same(t, earlier, f.findDelivered(recordspan.Range{Topic: "orders", Ownership: earlier.id}))

	f.accept(earlier, 0, 0)
	require.Empty(t, f.send(nil), "it would accept the later delivery")
	require.ErrorIs(t, f.commits.takeUnreported()[0].Err, errReacquired)
}

func TestAcknowledgementTracker_ForgetsRecordsThatAreNeverAcknowledged(t *testing.T) {
	f := newTrackerFixture()
	f.acquireAndDeliver(0, 0)
	f.now = f.now.Add(time.Hour)
	f.expireAndSchedule(shareTestBroker, f.now)
	f.removeSettled()
	require.Len(t, f.acquisitions, 1, "the next poll must report its implicit acceptance as failed")

	f.lastPollAt = f.now
	f.removeSettled()
	require.Empty(t, f.acquisitions)
	require.Zero(t, f.deliveredCount)
}

func TestAcknowledgementTracker_EachAcknowledgementHasOneResult(t *testing.T) {
	responseErrs := rapid.SampledFrom([]error{
		nil, nil, kerr.KafkaStorageError, kerr.InvalidRecordState, kerr.NotLeaderForPartition, kerr.TopicAuthorizationFailed,
	})
	rapid.Check(t, func(t *rapid.T) {
		f := newTrackerFixture()
		var inFlight []*partitionAcknowledgements
		var commits []*ShareCommit
		acceptedCount := int64(0)
		receive := func(err error) {
			for _, p := range inFlight {
				f.complete(p, err, f.now)
			}
			inFlight = nil
		}
		t.Repeat(map[string]func(*rapid.T){
			"acquire": func(t *rapid.T) {
				first := rapid.Int64Range(0, 30).Draw(t, "first")
				f.acquireAndDeliver(first, first+3)
			},
			"acknowledge": func(t *rapid.T) {
				offset := rapid.Int64Range(0, 33).Draw(t, "offset")
				a := f.findDelivered(recordspan.Range{Topic: "orders", First: offset, Last: offset})
				if a != nil && rapid.Bool().Draw(t, "isRenewal") {
					_ = f.requestRenewal(a, f.now) // it fails if the lock is lost
				} else if a != nil {
					acceptedCount += f.accept(a, offset, offset+1)
				}
			},
			"commit": func(*rapid.T) { commits = append(commits, f.commits.add()) },
			"send": func(t *rapid.T) {
				receive(responseErrs.Draw(t, "err"))
				f.now = f.now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, 16 * time.Second}).Draw(t, "delay"))
				if isDue(f.expireAndSchedule(shareTestBroker, f.now).renewAt, f.now) {
					inFlight = f.takeRenewals(shareTestBroker, f.now)
				} else {
					inFlight = f.takeAcknowledgements(shareTestBroker, f.now, nil)
				}
				for _, p := range inFlight {
					require.NotEmpty(t, p.segments)
					for i := 1; i < len(p.segments); i++ {
						require.Less(t, p.segments[i-1].last, p.segments[i].first)
					}
				}
			},
			"": func(*rapid.T) { f.removeSettled() },
		})
		receive(nil)
		f.expireAndSchedule(shareTestBroker, f.now.Add(time.Minute))
		f.removeSettled()

		resultCount := int64(0)
		for _, result := range f.takeResults() {
			if result.Type == kafka.AcknowledgeAccept {
				resultCount += result.LastOffset - result.FirstOffset + 1
			}
		}
		require.Equal(t, acceptedCount, resultCount)
		require.Equal(t, f.countOffsets(offsetDelivered), f.deliveredCount)
		reportedCount := int64(0)
		failures := f.commits.takeUnreported()
		for _, commit := range commits {
			require.True(t, commit.IsDone())
			failures = append(failures, commit.Failures()...)
		}
		for _, failure := range failures {
			reportedCount += failure.LastOffset - failure.FirstOffset + 1
		}
		require.GreaterOrEqual(t, reportedCount, f.stats.Failed, "each failure reaches a commit or Poll")
	})
}
