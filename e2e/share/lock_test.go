package share_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// shortLock leaves a renewal 2 s, which is enough on a busy machine.
const shortLock = 4 * time.Second

func TestLock_IsRenewedForThreeLockDurations(t *testing.T) {
	setup{lockDuration: shortLock}.run(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		consumer := f.NewShareMember(kconsumer.Config{})
		r := kafkatest.PollRecords(t, consumer, 1)[0]
		start := time.Now()
		duration, _ := consumer.LockDuration()
		require.Equal(t, shortLock, duration)

		other := f.NewShareMember(kconsumer.Config{})
		require.Empty(t, pollUntil(t, other, "three lock durations have passed", func() bool { return time.Since(start) > 3*shortLock }))
		deadline, isHeld := consumer.LockDeadline(r)
		require.True(t, isHeld)
		require.True(t, deadline.After(start.Add(3*shortLock)))
		require.NoError(t, consumer.CommitSync(t.Context()))
		f.waitForLag(consumer, 0)
	})
}

func TestLock_RenewalEndsAfterMaxPollInterval(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		consumer := f.NewShareMember(kconsumer.Config{})
		r := kafkatest.PollRecords(t, consumer, 1)[0]
		for range 3 {
			time.Sleep(4 * time.Minute)
			require.NoError(t, consumer.Acknowledge(r, kconsumer.AcknowledgeRenew))
			require.NoError(t, consumer.Health())
		}

		time.Sleep(6 * time.Minute)
		require.ErrorIs(t, consumer.Health(), kconsumer.ErrStalled)
		require.EqualValues(t, 1, consumer.Stats().Share.LocksLost)
		require.Equal(t, map[int64]int16{0: 2}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
		require.True(t, f.Logs.Contains("not acknowledged: accept of orders-0 at offsets 0 to 0: the acquisition lock was lost"))
	})
}

func TestLock_RenewalIsDisabled(t *testing.T) {
	setup{lockDuration: shortLock, groupConfigs: []string{"share.renew.acknowledge.enable=false"}}.runOnReal(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 1)
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeRenew)
		requireFailed(t, consumer.CommitSync(t.Context()), kerr.InvalidRecordState, 0)
		kafkatest.WaitUntil(t, "the lock has expired", func() bool { return consumer.Stats().Share.LocksLost == 1 })

		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		requireFailed(t, consumer.CommitSync(t.Context()), kconsumer.ErrLockLost, 0)
		require.Equal(t, map[int64]int16{0: 2}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
	})
}

func TestLock_ExpiredRecordsAreNotDelivered(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 9, 0)
		consumer := f.NewShareMember(kconsumer.Config{ // version 1 cannot renew
			MaxPollRecords: 1, MaxVersions: map[int16]int16{kmsg.ShareFetch.Int16(): 1, kmsg.ShareAcknowledge.Int16(): 1},
		})
		r := kafkatest.PollRecords(t, consumer, 2)[1]
		require.Equal(t, 7, consumer.Stats().Share.Buffered)
		require.ErrorIs(t, consumer.Acknowledge(r, kconsumer.AcknowledgeRenew), kconsumer.ErrUnsupportedBroker)

		time.Sleep(31 * time.Second)
		require.Zero(t, consumer.Stats().BufferedBytes)
		requireFailed(t, consumer.CommitSync(t.Context()), kconsumer.ErrLockLost, 1)
		for _, r := range kafkatest.PollRecords(t, consumer, 8) {
			require.EqualValues(t, 2, r.DeliveryCount)
		}
	})
}

// TestSizer_SlowHandlerSeesOnlyFirstDeliveries disables renewal, so that only the size of an acquisition protects the locks. The
// backlog is one batch, and takes twice the lock duration.
func TestSizer_SlowHandlerSeesOnlyFirstDeliveries(t *testing.T) {
	setup{lockDuration: shortLock, groupConfigs: []string{"share.renew.acknowledge.enable=false"}}.runOnReal(t, func(t *testing.T, f *fixture) {
		const recordCount, handlerTime = 80, 100 * time.Millisecond
		f.ProduceSequence(f.Topic, recordCount, 0)
		consumer := f.NewShareMember(kconsumer.Config{})
		for handledCount := 0; handledCount < recordCount; {
			for _, r := range kafkatest.PollRecords(t, consumer, 1) {
				require.EqualValues(t, 1, r.DeliveryCount)
				time.Sleep(handlerTime)
				handledCount++
			}
		}
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.EqualValues(t, recordCount, consumer.Stats().Share.Accepted)
	})
}
