package share_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func (f *fixture) recordHeartbeats() *kafkatest.Recorder[*kmsg.ShareGroupHeartbeatRequest] {
	var heartbeats kafkatest.Recorder[*kmsg.ShareGroupHeartbeatRequest]
	f.Proxy.Handle(func(x *kafkatest.Exchange) { heartbeats.Add(x.Request.(*kmsg.ShareGroupHeartbeatRequest)) }, kmsg.ShareGroupHeartbeat)
	return &heartbeats
}

func TestUnsubscribe_SendsAcknowledgementsAndLeaves(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 2)
		heartbeats := f.recordHeartbeats()
		acknowledgeEach(t, consumer, records[:1], kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.Unsubscribe(t.Context()))

		require.EqualValues(t, -1, heartbeats.All()[heartbeats.Len()-1].MemberEpoch)
		require.Equal(t, []int64{0}, f.listSentOffsets(kconsumer.AcknowledgeAccept))
		require.Equal(t, []int64{1}, f.listSentOffsets(kconsumer.AcknowledgeRelease))
		require.Equal(t, kconsumer.MemberAbsent, consumer.Stats().Group.State)
		_, err := consumer.Poll(t.Context())
		require.ErrorIs(t, err, kconsumer.ErrNotSubscribed)

		require.NoError(t, consumer.Subscribe(f.Topic))
		require.Equal(t, map[int64]int16{1: 2}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
	})
}

func TestSubscribe_RacesWithLeaveResponse(t *testing.T) { // KAFKA-19335
	setup{}.run(t, func(t *testing.T, f *fixture) {
		consumer, records := f.holdRecords(explicit, 1)
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		heartbeats := f.recordHeartbeats()
		remove := f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if x.Request.(*kmsg.ShareGroupHeartbeatRequest).MemberEpoch == -1 {
				x.Forward()
				if err := consumer.Subscribe(f.Topic); err != nil {
					t.Error(err)
				}
			}
		}, kmsg.ShareGroupHeartbeat)
		require.NoError(t, consumer.Unsubscribe(t.Context()))
		remove()

		f.ProduceSequence(f.Topic, 1, 0)
		require.Equal(t, map[int64]int16{1: 1}, listDeliveries(t, kafkatest.PollRecords(t, consumer, 1)))
		sent := heartbeats.All()
		join := sent[slices.IndexFunc(sent, func(r *kmsg.ShareGroupHeartbeatRequest) bool { return r.MemberEpoch == -1 })+1]
		require.Zero(t, join.MemberEpoch)
		require.Equal(t, []string{f.Topic}, join.SubscribedTopicNames)
	})
}

func TestMembership_AssignmentHasUnknownPartitions(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.overrideAssignment(-1, 0, 1)
		consumer := f.NewShareMember(kconsumer.Config{})
		pollUntil(t, consumer, "the partitions are assigned", func() bool { return len(consumer.Assignment()) == 2 })
		require.ErrorContains(t, consumer.Health(), "has no leader")

		f.IncreasePartitions(f.Topic, 2)
		f.ProduceSequence(f.Topic, 1, 1)
		require.Equal(t, map[int32][]int64{1: {0}}, kafkatest.PollOffsets(t, consumer, 1))
	})
}

func TestMembership_LocksSurviveFencing(t *testing.T) {
	setup{}.runOnReal(t, func(t *testing.T, f *fixture) { // kfake releases a fenced member's records
		consumer, records := f.holdRecords(explicit, 1)
		memberID := consumer.Stats().Group.MemberID
		remove := f.Proxy.Handle(func(x *kafkatest.Exchange) {
			x.Reply(&kmsg.ShareGroupHeartbeatResponse{ErrorCode: kerr.FencedMemberEpoch.Code})
		}, kmsg.ShareGroupHeartbeat)
		kafkatest.WaitUntil(t, "the member is fenced", func() bool { return len(consumer.Assignment()) == 0 })
		remove()
		kafkatest.WaitUntil(t, "the member has rejoined", func() bool { return len(consumer.Assignment()) == 1 })

		require.Equal(t, memberID, consumer.Stats().Group.MemberID)
		acknowledgeEach(t, consumer, records, kconsumer.AcknowledgeAccept)
		require.NoError(t, consumer.CommitSync(t.Context()))
	})
}

func TestPoll_GroupOfAnotherType(t *testing.T) {
	setup{}.runOnReal(t, func(t *testing.T, f *fixture) {
		f.ProduceSequence(f.Topic, 1, 0)
		kafkatest.PollRecords(t, f.NewMember(kconsumer.Config{AutoOffsetReset: kconsumer.ResetEarliest}), 1)
		_, err := f.NewShareMember(kconsumer.Config{}).Poll(kafkatest.Context(t))
		require.ErrorContains(t, err, "GroupID names a group that is not a share group")
		require.True(t, kconsumer.IsFatal(err))
	})
}

func TestPoll_BrokerWithoutShareGroups(t *testing.T) {
	for name, handler := range map[string]kafkatest.Handler{
		"feature disabled": func(x *kafkatest.Exchange) {
			if x.Request.Key() == kmsg.ShareGroupHeartbeat.Int16() {
				x.Reply(&kmsg.ShareGroupHeartbeatResponse{ErrorCode: kerr.UnsupportedVersion.Code})
			}
		},
		"API not offered": func(x *kafkatest.Exchange) {
			if x.Request.Key() == kmsg.ApiVersions.Int16() {
				if response, ok := x.Forward().(*kmsg.ApiVersionsResponse); ok && response.ErrorCode == 0 {
					response.ApiKeys = slices.DeleteFunc(response.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
						return k.ApiKey >= kmsg.ShareGroupHeartbeat.Int16()
					})
					x.Reply(response)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			setup{}.runOnFake(t, func(t *testing.T, f *fixture) {
				f.Proxy.Handle(handler)
				start := time.Now()
				_, err := f.NewShareMember(kconsumer.Config{}).Poll(kafkatest.Context(t))
				require.ErrorIs(t, err, kconsumer.ErrUnsupportedBroker)
				require.ErrorContains(t, err, "share groups need Kafka 4.1 or later with the feature share.version")
				require.True(t, kconsumer.IsFatal(err))
				require.Less(t, time.Since(start), time.Second)
			})
		})
	}
}

func TestDeliveryLimit_IsTheGroupsOrElseTheBrokers(t *testing.T) {
	setup{groupConfigs: []string{"share.delivery.count.limit=2"}}.run(t, func(t *testing.T, f *fixture) {
		limit, err := f.NewShareMember(kconsumer.Config{}).DeliveryLimit(t.Context())
		require.NoError(t, err)
		require.Equal(t, 2, limit)

		f.Proxy.Handle(func(x *kafkatest.Exchange) { // as before Kafka 4.3
			if x.Request.(*kmsg.DescribeConfigsRequest).Resources[0].ResourceType == kmsg.ConfigResourceTypeGroupConfig {
				x.Reply(&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{{}}})
			}
		}, kmsg.DescribeConfigs)
		limit, err = f.NewShareMember(kconsumer.Config{}).DeliveryLimit(t.Context())
		require.NoError(t, err)
		require.Equal(t, 5, limit)
	})
}
