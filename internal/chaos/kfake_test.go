package chaos

// This file corrects kfake where it differs from Kafka.

import (
	"context"
	"math"
	"net"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// groupStatePollInterval is the time between calls of GroupInfo.
const groupStatePollInterval = 50 * time.Millisecond

// The epochs with which a KIP-848 member joins and leaves.
const joinEpoch, leaveEpoch, staticLeaveEpoch = 0, -1, -2

// keepConnectionsOpen keeps the broker's side of each connection open until testCtx ends. Kafka starts a member's session when
// it responds to JoinGroup or SyncGroup. kfake does so only if the connection is open, and otherwise never removes the member.
// An open connection also lets the proxy read every OffsetCommit response.
func keepConnectionsOpen(testCtx context.Context, dial kafkatest.Dialer) kafkatest.Dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(testCtx, func() { _ = conn.Close() })
		return unclosableConn{conn}, nil
	}
}

type unclosableConn struct{ net.Conn }

func (unclosableConn) Close() error { return nil }

// raiseFetchMaxBytes leaves only the partitions' limits on a Fetch. When a response reaches max_bytes, kfake omits the aborted
// transactions of its last partition.
func raiseFetchMaxBytes(fake *kfake.Cluster) {
	fake.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		request.(*kmsg.FetchRequest).MaxBytes = math.MaxInt32
		return nil, nil, false
	})
}

// serve forwards x to kfake, and returns the response that Kafka would send. That is nil after the test has ended.
func (s *simulation) serve(x *kafkatest.Exchange) kmsg.Response {
	switch request := x.Request.(type) {
	case *kmsg.JoinGroupRequest:
		return s.serveJoin(x, *request)
	case *kmsg.SyncGroupRequest:
		s.delaySync(request)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return s.serveHeartbeat(x, *request)
	case *kmsg.OffsetForLeaderEpochRequest:
		response, hasResponse := x.Forward().(*kmsg.OffsetForLeaderEpochResponse)
		if hasResponse {
			s.correctEpochEnds(request, response)
			return response
		}
	}
	return x.Forward()
}

// serveJoin repeats a JoinGroup request whose response makes the member the leader. After the leader has left, kfake tells
// every member that it is the new leader. The second response is correct. Other requests are not repeated, because that would
// start a rebalance in a stable group.
func (s *simulation) serveJoin(x *kafkatest.Exchange, request kmsg.JoinGroupRequest) kmsg.Response {
	waiting, hasResponse := context.WithCancel(s.t.Context())
	defer hasResponse()
	go s.sendHeartbeats(waiting, request.MemberID, "PreparingRebalance")
	first, ok := x.Forward().(*kmsg.JoinGroupResponse)
	if !ok {
		return nil
	}
	if s.generations.LoadOrStore(first.Generation, time.Now()); len(first.Members) < 2 || first.SkipAssignment {
		return first
	}
	request.MemberID = first.MemberID
	// kfake never responds to the JoinGroup of a member that is removed meanwhile, which would block a shared connection.
	own, err := kgo.NewClient(kgo.SeedBrokers(s.cluster.Brokers...), kgo.Dialer(s.direct))
	if !assert.NoError(s.t, err) {
		return nil
	}
	defer own.Close()
	return s.resendRequest(own, x, &request)
}

// serveHeartbeat corrects kfake's handling of static members under KIP-848. kfake never expires the session of one that has
// left, and responds with epoch 0 to one that rejoins with a smaller assignment, as if it still had partitions to revoke.
func (s *simulation) serveHeartbeat(x *kafkatest.Exchange, request kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response, ok := x.Forward().(*kmsg.ConsumerGroupHeartbeatResponse)
	if !ok || response.ErrorCode != 0 {
		return x.Forward()
	}
	if _, known := s.lastHeartbeats.Swap(request.MemberID, x); known && request.InstanceID != nil && request.MemberEpoch == joinEpoch {
		s.forceReassignment(x, request)
	}
	switch response.MemberEpoch {
	case staticLeaveEpoch:
		time.AfterFunc(sessionTimeout, func() {
			if s.lastHeartbeats.CompareAndDelete(request.MemberID, x) {
				request.MemberEpoch = leaveEpoch
				s.resendRequest(s.auxiliaryClient, x, &request)
			}
		})
	case joinEpoch:
		return s.resendRequest(s.auxiliaryClient, x, &request)
	}
	return response
}

// forceReassignment makes a temporary member join and leave. kfake omits an absent static member from new assignments, and
// computes no new assignment when that member rejoins.
func (s *simulation) forceReassignment(x *kafkatest.Exchange, startMember kmsg.ConsumerGroupHeartbeatRequest) {
	startMember.MemberID, startMember.InstanceID = "temporary", nil
	s.resendRequest(s.auxiliaryClient, x, &startMember)
	startMember.MemberEpoch = leaveEpoch
	s.resendRequest(s.auxiliaryClient, x, &startMember)
}

func (s *simulation) resendRequest(client *kgo.Client, x *kafkatest.Exchange, request kmsg.Request) kmsg.Response {
	response, err := s.sendToCoordinator(s.t.Context(), client, request)
	if err != nil {
		return nil
	}
	response.SetVersion(x.Request.GetVersion())
	return response
}

// delaySync delays a follower's SyncGroup until kfake would respond immediately, or until just before the rebalance timeout.
// If a member is removed while kfake holds its SyncGroup, kfake miscounts the next rebalance's joins, and may never complete
// it.
func (s *simulation) delaySync(request *kmsg.SyncGroupRequest) {
	startTime, known := s.generations.Load(request.Generation)
	if !known || len(request.GroupAssignment) > 0 {
		return
	}
	ctx, cancel := context.WithDeadline(s.t.Context(), startTime.(time.Time).Add(maxPollInterval-time.Microsecond))
	defer cancel()
	s.sendHeartbeats(ctx, request.MemberID, "CompletingRebalance")
}

func (s *simulation) sendToCoordinator(ctx context.Context, client *kgo.Client, request kmsg.Request) (kmsg.Response, error) {
	return client.Broker(int(s.cluster.Fake.CoordinatorFor(group))).Request(ctx, request)
}

// sendHeartbeats sends heartbeats for memberID until the group is no longer in state. Kafka does not expire the session of a
// member that is waiting for the others, but kfake does.
func (s *simulation) sendHeartbeats(ctx context.Context, memberID, state string) {
	first := s.cluster.Fake.GroupInfo(group)
	for lastSent := time.Now().Add(-heartbeatInterval); first != nil && workload.Sleep(ctx, groupStatePollInterval); {
		if info := s.cluster.Fake.GroupInfo(group); info == nil || info.State != state || info.Epoch != first.Epoch {
			return
		}
		if time.Since(lastSent) >= heartbeatInterval {
			lastSent = time.Now()
			heartbeatMessage := &kmsg.HeartbeatRequest{Group: group, MemberID: memberID, Generation: first.Epoch}
			_, _ = s.sendToCoordinator(ctx, s.auxiliaryClient, heartbeatMessage) // the member may have left
		}
	}
}

// correctEpochEnds sets the end offset of an epoch with no later writes to the high watermark, as Kafka does. kfake returns
// -1.
func (s *simulation) correctEpochEnds(request *kmsg.OffsetForLeaderEpochRequest, response *kmsg.OffsetForLeaderEpochResponse) {
	for i, topic := range response.Topics {
		for j := range topic.Partitions {
			if p := &topic.Partitions[j]; p.ErrorCode == 0 && p.EndOffset < 0 {
				p.LeaderEpoch = request.Topics[i].Partitions[j].LeaderEpoch
				p.EndOffset = s.cluster.Fake.PartitionInfo(topic.Topic, p.Partition).HighWatermark
			}
		}
	}
}
