package share_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestPoll_AcceptsThePreviousPoll(t *testing.T) {
	setup{partitionCount: 3}.run(t, func(t *testing.T, f *fixture) {
		const recordCount = 3000
		f.ProduceSequence(f.Topic, recordCount/3, 0, 1, 2)
		consumer := f.NewShareMember(kconsumer.Config{})
		require.ErrorIs(t, consumer.Health(), kconsumer.ErrStarting)

		records := kafkatest.PollRecords(t, consumer, recordCount)
		for _, r := range records {
			require.Equal(t, strconv.FormatInt(r.Offset, 10), string(r.Value))
			require.EqualValues(t, 1, r.DeliveryCount)
		}
		expected := kafkatest.OffsetRange(0, recordCount/3)
		require.Equal(t, map[int32][]int64{0: expected, 1: expected, 2: expected}, kafkatest.Offsets(records))
		require.Positive(t, consumer.Stats().Share.Unacknowledged, "the last poll is not accepted yet")
		require.NoError(t, consumer.CommitSync(t.Context()))

		stats := consumer.Stats()
		require.Equal(t, kconsumer.ShareStats{
			Acquired: recordCount, Accepted: recordCount, AcquireLimit: stats.Share.AcquireLimit, LockDuration: 30 * time.Second,
		}, *stats.Share)
		require.EqualValues(t, recordCount, stats.Records)
		require.Equal(t, kconsumer.RebalanceShare, stats.Group.RebalanceProtocol)
		require.Equal(t, f.Partitions(), consumer.Assignment())
		require.EqualValues(t, recordCount/3, stats.Partitions[2].Records)
		require.NoError(t, consumer.Health())
		f.waitForLag(consumer, 0)
		require.NoError(t, consumer.Close())
		require.Zero(t, consumer.Stats().BufferedBytes)
	})
}

func TestPoll_DrainsABacklogAboveTheLockLimit(t *testing.T) {
	setup{partitionCount: 2}.runOnReal(t, func(t *testing.T, f *fixture) {
		const backlog = 20_000
		f.ProduceSequence(f.Topic, backlog, 0, 1)
		consumer := f.NewShareMember(kconsumer.Config{})
		for receivedCount := 0; receivedCount < 2*backlog; {
			records, err := consumer.Poll(kafkatest.Context(t))
			require.NoError(t, err)
			receivedCount += records.Len()
		}
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Zero(t, consumer.Stats().Share.Redelivered)
		f.waitForLag(consumer, 0)
	})
}

func TestAcknowledge_EachType(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 3)
		require.NoError(t, consumer.Acknowledge(records[0], kconsumer.AcknowledgeAccept))
		require.NoError(t, consumer.Acknowledge(records[1], kconsumer.AcknowledgeRelease))
		require.NoError(t, consumer.Acknowledge(records[2], kconsumer.AcknowledgeRenew))
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.NoError(t, consumer.Acknowledge(records[2], kconsumer.AcknowledgeReject))
		require.ErrorIs(t, consumer.Acknowledge(records[2], kconsumer.AcknowledgeAccept), kconsumer.ErrNotAcquired)
		require.ErrorContains(t, consumer.Acknowledge(records[2], 0), "AcknowledgeType(0) is not")

		redelivered := kafkatest.PollRecords(t, consumer, 1)
		require.Equal(t, map[int64]int16{1: 2}, listDeliveries(t, redelivered))
		require.ErrorIs(t, consumer.Acknowledge(records[1], kconsumer.AcknowledgeReject), kconsumer.ErrNotAcquired, "it is of the first delivery")
		acknowledgeEach(t, consumer, redelivered, kconsumer.AcknowledgeAccept)
		f.waitForLag(consumer, 0) // with no Poll or commit
		require.NoError(t, consumer.CommitSync(t.Context()))
		stats := consumer.Stats().Share
		require.Equal(t, []int64{2, 1, 1, 1, 1}, []int64{stats.Accepted, stats.Released, stats.Rejected, stats.Renewed, stats.Redelivered})
	})
}

func TestClose_ReleasesTheLastPoll(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		first := f.NewShareMember(kconsumer.Config{})
		kafkatest.PollRecords(t, first, 1)
		require.NoError(t, first.Close())
		_, err := first.Poll(t.Context())
		require.ErrorIs(t, err, kconsumer.ErrClosed)

		require.Equal(t, map[int64]int16{0: 2}, listDeliveries(t, kafkatest.PollRecords(t, f.NewShareMember(kconsumer.Config{}), 1)))
	})
}

func TestAcknowledgeOffset_RejectsOneRecordOfAPollAfterRelease(t *testing.T) { // KAFKA-19471
	setup{}.run(t, func(t *testing.T, f *fixture) {
		const recordCount, undecodableOffset = 40, 20
		f.ProduceSequence(f.Topic, recordCount, 0)
		consumer := f.NewShareMember(explicit)
		for receivedCount := 0; receivedCount < recordCount; {
			records, err := consumer.Poll(kafkatest.Context(t))
			require.NoError(t, err)
			receivedCount += records.Len()
			first, last := records.At(0), records.At(records.Len()-1)
			records.Release() // the next ShareFetch reuses the buffer
			if first.Offset <= undecodableOffset && undecodableOffset <= last.Offset {
				require.NoError(t, consumer.AcknowledgeOffset(f.Partition(0), undecodableOffset, kconsumer.AcknowledgeReject))
			}
			require.NoError(t, consumer.AcknowledgeAll(records, kconsumer.AcknowledgeAccept))
		}
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Equal(t, []int64{undecodableOffset}, f.listSentOffsets(kconsumer.AcknowledgeReject))
		require.Equal(t, append(kafkatest.OffsetRange(0, undecodableOffset), kafkatest.OffsetRange(undecodableOffset+1, recordCount)...),
			f.listSentOffsets(kconsumer.AcknowledgeAccept))
		f.waitForLag(consumer, 0)
	})
}

func TestCommitSync_InvalidSessionEpoch(t *testing.T) { // KAFKA-18198
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 3)
		f.handleFirstAcknowledgement(replyWithError(kerr.InvalidShareSessionEpoch))
		f.requests.Drain()
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitSync(t.Context()), "the locks belong to the member, and outlive the session")

		reopen := f.requests.All()[1]
		require.Zero(t, reopen.epoch)
		require.Empty(t, reopen.batches)
		require.Zero(t, reopen.fetch.MaxRecords)
		f.waitForLag(consumer, 0)
	})
}

func TestCommitSync_SessionNotFound(t *testing.T) { // KAFKA-19485
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 3)
		f.handleFirstAcknowledgement(replyWithError(kerr.ShareSessionNotFound))
		acknowledgeEach(t, consumer, records[:2], kconsumer.AcknowledgeAccept)
		requireFailed(t, consumer.CommitSync(t.Context()), kconsumer.ErrLockLost, 0, 1)

		_, isHeld := consumer.LockDeadline(records[2])
		require.False(t, isHeld)
		require.ErrorIs(t, consumer.Acknowledge(records[2], kconsumer.AcknowledgeRenew), kconsumer.ErrLockLost)
		acknowledgeEach(t, consumer, records[2:], kconsumer.AcknowledgeAccept)
		requireFailed(t, consumer.Close(), kerr.ShareSessionNotFound, 2)
		require.EqualValues(t, 3, consumer.Stats().Share.Failed)
	})
}

func TestPoll_FetchWithAcknowledgementsGetsTopLevelError(t *testing.T) { // KAFKA-19485
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		var commitErrs []error
		consumer := f.NewShareMember(kconsumer.Config{OnCommitError: func(err error) { commitErrs = append(commitErrs, err) }})
		kafkatest.PollRecords(t, consumer, 1)
		f.handleFirstAcknowledgement(replyWithError(kerr.GroupAuthorizationFailed))

		_, err := consumer.Poll(kafkatest.Context(t))
		require.ErrorIs(t, err, kconsumer.ErrGroupAuthorization)
		pollUntil(t, consumer, "OnCommitError is called", func() bool { return len(commitErrs) > 0 })
		require.NoError(t, consumer.Close())
		require.Len(t, commitErrs, 1)
		requireFailed(t, commitErrs[0], kconsumer.ErrGroupAuthorization, 0)
		require.Equal(t, []int64{0}, listOffsets(f.results.All()))
	})
}

func TestPoll_FetchResponseOmitsAcknowledgedPartition(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		consumer := f.NewShareMember(kconsumer.Config{})
		kafkatest.PollRecords(t, consumer, 1)
		f.handleFirstAcknowledgement(func(x *kafkatest.Exchange) {
			x.Forward()
			x.Reply(x.Request.ResponseKind())
		})

		pollUntil(t, consumer, "the acknowledgement has a result", func() bool { return f.results.Len() > 0 })
		require.NoError(t, consumer.Close())
		require.Equal(t, []int64{0, 0}, f.listSentOffsets(kconsumer.AcknowledgeAccept))
		require.Equal(t, []int64{0}, listOffsets(f.results.All()))
	})
}

func TestCommitSync_RetriesWithNoFetchDue(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 1)
		f.handleFirstAcknowledgement(func(x *kafkatest.Exchange) {
			request := x.Request.(*kmsg.ShareAcknowledgeRequest)
			failed := kmsg.ShareAcknowledgeResponseTopic{
				TopicID: request.Topics[0].TopicID, Partitions: []kmsg.ShareAcknowledgeResponseTopicPartition{{ErrorCode: kerr.KafkaStorageError.Code}},
			}
			request.Topics = nil // the broker takes the epoch, and applies nothing
			x.ReplaceRequest(request)
			x.Forward()
			x.Reply(&kmsg.ShareAcknowledgeResponse{Topics: []kmsg.ShareAcknowledgeResponseTopic{failed}})
		})
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Equal(t, []int64{0, 0}, f.listSentOffsets(kconsumer.AcknowledgeAccept))
		require.Zero(t, consumer.Stats().Errors.Warnings, "the retry is in the same session")
		f.waitForLag(consumer, 0)
	})
}

func TestCommitSync_TopicDeleted(t *testing.T) { // KAFKA-20052
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(kconsumer.Config{DisableAutoCreateTopics: true}, 1)
		_, err := f.Admin.DeleteTopic(t.Context(), f.Topic)
		require.NoError(t, err)
		kafkatest.WaitUntil(t, "the member sees the deletion", func() bool { return len(consumer.Assignment()) == 0 })

		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		err = consumer.CommitSync(t.Context())
		requireFailed(t, err, kconsumer.ErrLockLost, 0)
		require.True(t, errors.Is(err, kerr.UnknownTopicID) || errors.Is(err, kerr.UnknownTopicOrPartition), "%v", err)
	})
}

func TestPoll_AuthorizationErrorKeepsAcknowledgements(t *testing.T) { // KAFKA-21626
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 2)
		remove := f.failFetches(kerr.TopicAuthorizationFailed, kmsg.ShareFetchResponseTopicPartitionCurrentLeader{})
		acknowledgeEach(t, consumer, records[:1], kconsumer.AcknowledgeAccept)
		_, err := consumer.Poll(kafkatest.Context(t))
		require.ErrorIs(t, err, kconsumer.ErrTopicAuthorization)
		require.False(t, kconsumer.IsFatal(err))
		require.ErrorIs(t, consumer.Health(), kconsumer.ErrTopicAuthorization)

		acknowledgeEach(t, consumer, records[1:], kconsumer.AcknowledgeAccept)
		f.waitForLag(consumer, 0)
		remove()
		require.NoError(t, consumer.Close())
	})
}

func TestCommitAsync_CallbacksRunInOrder(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 2)
		var errs []error
		callback := func(err error) { errs = append(errs, err) }
		acknowledgeEach(t, consumer, records[:1], kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitAsync(callback))
		f.waitForLag(consumer, 1)
		f.handleFirstAcknowledgement((*kafkatest.Exchange).Disconnect)
		acknowledgeEach(t, consumer, records[1:], kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitAsync(callback))
		require.Empty(t, errs)

		require.NoError(t, consumer.Close(), "the callback has the failure")
		require.Len(t, errs, 2)
		require.NoError(t, errs[0])
		requireFailed(t, errs[1], kconsumer.ErrLockLost, 1)
	})
}

func TestCloseContext_ReportsUnconfirmedAcknowledgements(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 1)
		f.Proxy.Handle(kafkatest.Drop, kmsg.ShareAcknowledge)
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, consumer.CommitSync(ctx), context.DeadlineExceeded)
		requireFailed(t, consumer.CloseContext(ctx), kconsumer.ErrClosed, 0)
	})
}

func TestPoll_AcknowledgesControlRecordsAsGaps(t *testing.T) {
	setup{}.runOnReal(t, func(t *testing.T, f *fixture) { // kfake does not acquire control records
		f.ProduceSequence(f.Topic, 1, 0)
		f.OpenTransaction(f.Topic, 0)(kgo.TryCommit)
		kafkatest.WaitUntil(t, "the control record is written", func() bool {
			ends, err := f.Admin.ListCommittedOffsets(t.Context(), f.Topic)
			return err == nil && ends[f.Topic][0].Offset == 3
		})
		f.ProduceSequence(f.Topic, 1, 0)
		consumer := f.NewShareMember(kconsumer.Config{})

		require.Equal(t, map[int32][]int64{0: {0, 1, 3}}, kafkatest.PollOffsets(t, consumer, 3))
		require.NoError(t, consumer.CommitSync(t.Context()), "a broker refuses batches that do not ascend")
		require.Equal(t, []int64{2}, f.listSentOffsets(acknowledgeGap))
		f.waitForLag(consumer, 0)
	})
}

func TestPoll_ResponseWithOnlyGaps(t *testing.T) { // KAFKA-21106
	setup{groupConfigs: []string{"share.isolation.level=read_committed"}}.runOnReal(t, func(t *testing.T, f *fixture) {
		f.OpenTransaction(f.Topic, 0)(kgo.TryAbort)
		consumer := f.NewShareMember(kconsumer.Config{})
		require.Empty(t, pollUntil(t, consumer, "the gap is sent", func() bool { return len(f.listSentOffsets(acknowledgeGap)) > 0 }))
		f.waitForLag(consumer, 0)
		require.Equal(t, []int64{1}, f.listSentOffsets(acknowledgeGap))
		require.Zero(t, consumer.Stats().BufferedBytes)
	})
}

func TestPoll_OverlappingAcquiredRanges(t *testing.T) { // KAFKA-19789
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 20, 0)
		f.rewriteFetches(func(p *kmsg.ShareFetchResponseTopicPartition) {
			if len(p.AcquiredRecords) > 0 {
				repeated := p.AcquiredRecords[0]
				repeated.FirstOffset = repeated.LastOffset
				p.AcquiredRecords = append(p.AcquiredRecords, repeated)
			}
		})
		consumer := f.NewShareMember(kconsumer.Config{})
		require.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(0, 20)}, kafkatest.PollOffsets(t, consumer, 20))
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Equal(t, kafkatest.OffsetRange(0, 20), f.listSentOffsets(kconsumer.AcknowledgeAccept))
		require.Empty(t, f.listSentOffsets(acknowledgeGap))
	})
}

func TestPoll_InvalidBatchIsReleased(t *testing.T) {
	for name, damage := range map[string]func(records []byte) []byte{
		"wrong checksum": func(records []byte) []byte { records[len(records)-1]++; return records },
		"invalid header": func(records []byte) []byte { records[16] = 9; return records },
	} {
		t.Run(name, func(t *testing.T) {
			setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
				f.ProduceSequence(f.Topic, 1, 0)
				remove := f.rewriteFetches(func(p *kmsg.ShareFetchResponseTopicPartition) {
					if len(p.Records) > 0 {
						p.Records = damage(p.Records)
					}
				})
				consumer := f.NewShareMember(kconsumer.Config{})
				_, err := consumer.Poll(kafkatest.Context(t))
				require.ErrorIs(t, err, kconsumer.ErrCorrupt)
				require.ErrorIs(t, consumer.Health(), kconsumer.ErrCorrupt)
				remove()

				start := time.Now()
				require.Equal(t, map[int64]int16{0: 2}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
				require.GreaterOrEqual(t, time.Since(start), 30*time.Second, "the partition waits for one lock duration")
				require.Empty(t, f.listSentOffsets(acknowledgeGap))
			})
		})
	}
}

func TestPoll_Interceptors(t *testing.T) {
	setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 3, 0)
		consumer := f.NewShareMember(kconsumer.Config{
			ShareAcknowledgeMode: kconsumer.AcknowledgeExplicit,
			Interceptors: []interceptors.Interceptor{interceptors.Funcs{Consume: func(_ context.Context, r kconsumer.Record) (kconsumer.Record, bool) {
				if r.Offset == 0 && r.DeliveryCount == 1 {
					panic("injected")
				}
				r.Value, r.DeliveryCount = []byte("changed"), 0
				return r, r.Offset != 1
			}}},
		})
		require.PanicsWithValue(t, "injected", func() { _, _ = consumer.Poll(t.Context()) })

		records := kafkatest.PollRecords(t, consumer, 2)
		require.Equal(t, map[int64]int16{0: 2, 2: 1}, listDeliveries(t, records))
		require.Equal(t, "changed", string(records[0].Value))
		require.NoError(t, consumer.CommitSync(t.Context()))
		require.Equal(t, []int64{1}, f.listSentOffsets(kconsumer.AcknowledgeAccept))
	})
}
