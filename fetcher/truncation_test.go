package fetcher_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// uncleanElection is a partition with offsets 0 to 99, whose next leader can have a shorter log.
type uncleanElection struct {
	*kafkatest.Fixture
	log             atomic.Pointer[[]encodedBatch]
	epochEnd        atomic.Pointer[kmsg.OffsetForLeaderEpochResponseTopicPartition]
	fault           atomic.Pointer[kafkatest.Handler] // injected into OffsetForLeaderEpoch requests
	validationCount atomic.Int64
	jumps           []kconsumer.Jump
}

const divergenceOffset = 80

func newUncleanElection(t *testing.T) *uncleanElection {
	e := &uncleanElection{Fixture: newFixture(t, 2, 1)}
	e.log.Store(new(e.newBatches(0, 100)))
	stubFetch(e.Fixture, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
		log := *e.log.Load()
		switch {
		case request.CurrentLeaderEpoch >= 0 && request.CurrentLeaderEpoch < e.leaderEpoch():
			response.ErrorCode = kerr.FencedLeaderEpoch.Code
		case request.FetchOffset > log[len(log)-1].lastOffset+1:
			response.ErrorCode = kerr.OffsetOutOfRange.Code
		default:
			appendBatches(log, request.FetchOffset, maxBytes, response)
		}
	})
	e.Proxy.Handle(func(x *kafkatest.Exchange) {
		e.validationCount.Add(1)
		if fault := e.fault.Load(); fault != nil {
			(*fault)(x)
		} else {
			x.Reply(newEpochResponse(e.Topic, *e.epochEnd.Load()))
		}
	}, kmsg.OffsetForLeaderEpoch)
	return e
}

func newEpochResponse(topic string, partitions ...kmsg.OffsetForLeaderEpochResponseTopicPartition) kmsg.Response {
	return &kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: topic, Partitions: partitions}}}
}

func (e *uncleanElection) leaderEpoch() int32 { return e.Fake.PartitionInfo(e.Topic, 0).Epoch }

// newBatches returns batches of ten records for the offsets [from, to), with the current leader epoch.
func (e *uncleanElection) newBatches(from, to int64) (log []encodedBatch) {
	for first := from; first < to; first += 10 {
		b := batchtest.Dense(batchtest.None, first, 10)
		b.LeaderEpoch = e.leaderEpoch()
		log = append(log, encodeLog(b)...)
	}
	return log
}

// electLeader moves the partition to a leader that retains the log up to retainedEnd, and then appends up to end.
func (e *uncleanElection) electLeader(retainedEnd, end int64) {
	e.epochEnd.Store(&kmsg.OffsetForLeaderEpochResponseTopicPartition{LeaderEpoch: e.leaderEpoch(), EndOffset: retainedEnd})
	moveLeader(e.Fixture, 0, 1)
	e.log.Store(new(append((*e.log.Load())[:retainedEnd/10:retainedEnd/10], e.newBatches(retainedEnd, end)...)))
}

func (e *uncleanElection) newConfig(reset kconsumer.OffsetReset) kconsumer.Config {
	return kconsumer.Config{GroupID: "billing", AutoOffsetReset: reset, OnJump: func(j kconsumer.Jump) { e.jumps = append(e.jumps, j) }}
}

func (e *uncleanElection) readAll(config kconsumer.Config) *kconsumer.Consumer {
	consumer := startConsumer(e.Fixture, config)
	require.NoError(e.T, consumer.Seek(e.Partition(0), 0))
	requireOffsets(e.T, consumer, offsets{0: kafkatest.OffsetRange(0, 100)})
	return consumer
}

func TestTruncation_IsReportedAndResumesAtDivergence(t *testing.T) {
	for name, test := range map[string]struct {
		end       int64
		restarted bool
	}{
		"running":                        {end: 90},
		"running, with writes past it":   {end: 120},
		"restarted":                      {end: 90, restarted: true},
		"restarted, with writes past it": {end: 120, restarted: true},
	} {
		runInBubble(t, name, func(t *testing.T) {
			e := newUncleanElection(t)
			consumer := e.readAll(e.newConfig(kconsumer.ResetLatest))
			if test.restarted {
				require.NoError(t, consumer.Close())
			}
			e.electLeader(divergenceOffset, test.end)
			if test.restarted {
				consumer = startConsumer(e.Fixture, e.newConfig(kconsumer.ResetLatest))
			}

			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(divergenceOffset, test.end)})
			require.Equal(t, []kconsumer.Jump{{Topic: e.Topic, From: 100, To: divergenceOffset, Cause: kconsumer.ErrTruncated}}, e.jumps)
			require.EqualValues(t, 1, consumer.Stats().Jumps)
			require.EqualValues(t, 1, consumer.Stats().Partitions[0].Jumps)
			require.NoError(t, consumer.Close())
			require.Equal(t, map[int32]int64{0: test.end}, e.Committed("billing", e.Topic))
		})
	}
}

func TestTruncation_IsDetectedForResetPositionWithNoRecordRead(t *testing.T) {
	for name, test := range map[string]struct {
		reset     kconsumer.OffsetReset
		restarted bool
	}{
		"the end":            {reset: kconsumer.ResetLatest},
		"the end, restarted": {reset: kconsumer.ResetLatest, restarted: true},
		"a time":             {reset: kconsumer.ResetByDuration(time.Second)},
		"a time, restarted":  {reset: kconsumer.ResetByDuration(time.Second), restarted: true},
	} {
		runInBubble(t, name, func(t *testing.T) {
			e := newUncleanElection(t)
			e.ProduceSequence(e.Topic, 100, 0) // for ListOffsets, which is not stubbed
			time.Sleep(time.Minute)
			consumer := startConsumer(e.Fixture, e.newConfig(test.reset))
			requireOffsets(t, consumer, offsets{})
			require.Zero(t, e.validationCount.Load(), "an offset from the current leader needs no validation")
			if test.restarted {
				require.NoError(t, consumer.Close())
			}
			e.electLeader(divergenceOffset, 120)
			if test.restarted {
				consumer = startConsumer(e.Fixture, e.newConfig(test.reset))
			}

			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(divergenceOffset, 120)})
			require.Equal(t, []kconsumer.Jump{{Topic: e.Topic, From: 100, To: divergenceOffset, Cause: kconsumer.ErrTruncated}}, e.jumps)
		})
	}
}

func TestTruncation_DiscardsPrefetchedRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newUncleanElection(t)
		config := e.newConfig(kconsumer.ResetEarliest)
		config.MaxPollRecords = 50
		consumer := startConsumer(e.Fixture, config)
		waitForPrefetch()
		kafkatest.PollRecords(t, consumer, 50)
		e.electLeader(divergenceOffset, 120)
		waitForPrefetch()

		records, errs := pollAllFor(t, consumer, time.Second)
		require.Empty(t, errs)
		require.Equal(t, offsets{0: kafkatest.OffsetRange(50, 120)}, kafkatest.Offsets(records))
		require.Equal(t, e.leaderEpoch(), records[divergenceOffset-50].LeaderEpoch.Number)
		require.Empty(t, e.jumps)
	})
}

func TestTruncation_IsErrorUnderResetNoneUntilSeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newUncleanElection(t)
		consumer := e.readAll(e.newConfig(kconsumer.ResetNone))
		e.electLeader(divergenceOffset, 120)

		records, errs := pollAllFor(t, consumer, 5*time.Second)
		require.Empty(t, records)
		require.Greater(t, len(errs), 1)
		require.Less(t, len(errs), 10)
		var truncation *kconsumer.TruncationError
		require.ErrorAs(t, errs[0], &truncation)
		_, err := consumer.Position(t.Context(), e.Partition(0))
		require.ErrorIs(t, err, kconsumer.ErrTruncated)

		require.NoError(t, consumer.Seek(e.Partition(0), truncation.Cut))
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(divergenceOffset, 120)})
		require.Empty(t, e.jumps)
	})
}

func TestTruncation_IsNotReportedForLogWithoutEpochs(t *testing.T) {
	for _, reset := range []kconsumer.OffsetReset{kconsumer.ResetLatest, kconsumer.ResetNone} {
		runInBubble(t, reset.String(), func(t *testing.T) {
			e := newUncleanElection(t)
			consumer := e.readAll(e.newConfig(reset))
			e.electLeader(100, 120)
			e.epochEnd.Store(&kmsg.OffsetForLeaderEpochResponseTopicPartition{LeaderEpoch: -1, EndOffset: -1})

			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(100, 120)})
			require.Empty(t, e.jumps)
		})
	}
}

func TestEpochValidation_AppliesToExternallyStoredOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newUncleanElection(t)
		saved := kconsumer.Offset{Topic: e.Topic, Offset: 100, LeaderEpoch: kconsumer.LeaderEpoch{Number: e.leaderEpoch(), Known: true}}
		e.electLeader(divergenceOffset, 120)
		consumer := startConsumer(e.Fixture, kconsumer.Config{})

		require.NoError(t, consumer.SeekTo(saved))
		require.EqualValues(t, divergenceOffset, kafkatest.Position(t, consumer, e.Partition(0)))
	})
}

func TestEpochValidation_RunsOncePerLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newUncleanElection(t)
		consumer := e.readAll(e.newConfig(kconsumer.ResetLatest))
		require.Zero(t, e.validationCount.Load())
		e.electLeader(100, 120)

		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(100, 120)})
		require.EqualValues(t, 1, e.validationCount.Load())
		require.Empty(t, e.jumps)
	})
}

func TestEpochValidation_FailureKeepsPosition(t *testing.T) {
	replyWith := func(p kmsg.OffsetForLeaderEpochResponseTopicPartition) kafkatest.Handler {
		return func(x *kafkatest.Exchange) { x.Reply(newEpochResponse("orders", p)) }
	}
	for name, fault := range map[string]kafkatest.Handler{
		"an error":          replyWith(kmsg.OffsetForLeaderEpochResponseTopicPartition{ErrorCode: kerr.UnknownLeaderEpoch.Code}),
		"another partition": replyWith(kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: 7}),
		"a disconnect":      (*kafkatest.Exchange).Disconnect,
		"a timeout":         kafkatest.Drop,
	} {
		runInBubble(t, name, func(t *testing.T) {
			e := newUncleanElection(t)
			config := e.newConfig(kconsumer.ResetLatest)
			config.RequestTimeout = time.Second
			require.NoError(t, e.readAll(config).Close())
			e.electLeader(100, 120)
			e.fault.Store(&fault)
			consumer := startConsumer(e.Fixture, config)

			records, _ := pollAllFor(t, consumer, time.Minute)
			require.Empty(t, records)
			require.Greater(t, e.validationCount.Load(), int64(10))
			e.fault.Store(nil)
			requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(100, 120)})
			require.Empty(t, e.jumps)
		})
	}
}

func TestEpochValidation_CanBeDisabled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newUncleanElection(t)
		recorder := recordFetches(e.Fixture)
		config := e.newConfig(kconsumer.ResetLatest)
		config.DisableEpochValidation, config.MetadataMaxAge = true, time.Second
		consumer := e.readAll(config)
		e.electLeader(divergenceOffset, 120)

		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(100, 120)})
		require.Zero(t, e.validationCount.Load())
		for _, fetch := range recorder.drain() {
			require.EqualValues(t, -1, fetch.Topics[0].Partitions[0].CurrentLeaderEpoch)
		}
	})
}

func TestEpochValidation_TwoLeaderChangesAndLateResponseKeepOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 3, 1)
		f.ProduceSequence(f.Topic, 10, 0)
		consumer := startConsumer(f, kconsumer.Config{MetadataMaxAge: time.Second})
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 10)})

		releaseFetch, releaseValidation := make(chan struct{}), make(chan struct{})
		var validationCount atomic.Int64
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if x.Address == f.Brokers[0] && x.Forward() != nil {
				<-releaseFetch
			}
		}, kmsg.Fetch)
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			x.Forward()
			if validationCount.Add(1) == 1 {
				<-releaseValidation
			}
		}, kmsg.OffsetForLeaderEpoch)
		time.Sleep(600 * time.Millisecond) // so that the proxy delays the next fetch
		f.ProduceSequence(f.Topic, 10, 0)
		moveLeader(f, 0, 1)
		kafkatest.WaitUntil(t, "the position is being validated", func() bool { return validationCount.Load() == 1 })
		moveLeader(f, 0, 2)
		f.ProduceSequence(f.Topic, 10, 0)
		close(releaseFetch)
		waitForPrefetch()
		close(releaseValidation)

		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(10, 30)})
		require.EqualValues(t, 2, validationCount.Load())
	})
}

func TestFetch_FollowsLeaderHintWithoutMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 2, 1)
		f.ProduceSequence(f.Topic, 5, 0)
		consumer := startConsumer(f, kconsumer.Config{})
		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(0, 5)})

		f.Proxy.Handle(kafkatest.Drop, kmsg.Metadata)
		node, _, err := f.Fake.AddNode(-1, 9100) // absent from the consumer's metadata
		require.NoError(t, err)
		moveLeader(f, 0, node)
		f.ProduceSequence(f.Topic, 5, 0)

		requireOffsets(t, consumer, offsets{0: kafkatest.OffsetRange(5, 10)})
	})
}
