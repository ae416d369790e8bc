package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const protocolType = "consumer"

func (mm *MembershipManager) sendJoinGroup(m *classicProtocol, params joinParams) {
	mm.config.Logger.Debug("joining the group", "reason", params.reason)
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		request := kmsg.NewPtrJoinGroupRequest()
		request.Group, request.MemberID, request.InstanceID = mm.config.GroupID, params.memberID, toNullableString(mm.config.InstanceID)
		request.SessionTimeoutMillis = toMillis(mm.config.SessionTimeout)
		request.RebalanceTimeoutMillis = toMillis(mm.config.RebalanceTimeout)
		request.ProtocolType, request.Protocols, request.Reason = protocolType, mm.buildJoinProtocols(params), toNullableString(params.reason)
		call := transport.Call{
			Class: transport.ClassJoin, Request: request,
			ServerWait: mm.config.RebalanceTimeout, MinVersion: selectMinJoinVersion(request),
		}
		response, err := mm.client.sendRequest(ctx, call, func(r *kmsg.JoinGroupResponse) error {
			return kerr.ErrorForCode(r.ErrorCode)
		})
		if request.InstanceID != nil && isUnsupportedByCoordinator(err) {
			err = kafka.Fatal(fmt.Errorf("GroupInstanceID needs Kafka 2.3 or later: %w", err))
		}
		return func(now time.Time) { m.handleJoinGroupResponse(now, response, err) }
	})
}

// selectMinJoinVersion excludes, for a static member, the JoinGroup versions that have no instance ID. The coordinator would
// treat it as a dynamic member that never sends LeaveGroup.
func selectMinJoinVersion(request *kmsg.JoinGroupRequest) int16 {
	const firstVersionWithInstanceID = 5
	if request.InstanceID != nil {
		return firstVersionWithInstanceID
	}
	return 0
}

// buildJoinProtocols calls the application's assignors, so it must be called without the lock.
func (mm *MembershipManager) buildJoinProtocols(params joinParams) (protocols []kmsg.JoinGroupRequestProtocol) {
	for _, assignor := range mm.config.Assignors {
		subscription := assignors.Subscription{
			Topics: params.subscriber.Topics, Owned: params.owned, Generation: params.generation, Rack: mm.config.Rack,
		}
		if source, ok := assignor.(assignors.UserDataSource); ok {
			subscription.UserData = source.UserData(params.subscriber)
		}
		protocols = append(protocols, kmsg.JoinGroupRequestProtocol{Name: assignor.Name(), Metadata: subscription.EncodeFor(assignor)})
	}
	// A follower's JoinGroup starts a rebalance only if its protocols have changed. So it appends a protocol that cannot be
	// selected, because no other member lists it.
	if params.forcesRebalance {
		name := fmt.Sprintf("rebalance-%s-%d", params.memberID, params.subscriber.Generation)
		protocols = append(protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: protocols[0].Metadata})
	}
	return protocols
}

func (mm *MembershipManager) startAssignment(m *classicProtocol, response *kmsg.JoinGroupResponse) {
	mayDefer := !m.hasDeferredAssignment // members revoke their partitions after one deferral
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		assignments, topicMetadata, err := mm.computeAssignment(ctx, response, mayDefer)
		return func(now time.Time) { m.handleAssignmentResult(now, assignments, topicMetadata, err) }
	})
}

func (mm *MembershipManager) sendSyncGroup(m *classicProtocol, identity memberIdentity, assignor string, assignments groupAssignment) {
	// The coordinator holds a follower's SyncGroup until the leader's arrives, and responds to the leader's immediately.
	serverWait := mm.config.RebalanceTimeout
	if len(assignments) > 0 {
		serverWait = 0
	}
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		request := kmsg.NewPtrSyncGroupRequest()
		request.Group, request.MemberID, request.Generation = mm.config.GroupID, identity.memberID, identity.generation
		request.InstanceID, request.ProtocolType, request.Protocol = toNullableString(mm.config.InstanceID), new(protocolType), &assignor
		request.GroupAssignment = assignments
		var assignment assignors.Assignment
		call := transport.Call{Class: transport.ClassJoin, Request: request, ServerWait: serverWait}
		_, err := mm.client.sendRequest(ctx, call, func(r *kmsg.SyncGroupResponse) (err error) {
			if r.ErrorCode != 0 {
				return kerr.ErrorForCode(r.ErrorCode)
			}
			assignment, err = assignors.DecodeAssignment(r.MemberAssignment)
			if err != nil {
				return errclass.NonRetriable(fmt.Errorf("decoding the leader's assignment: %w", err))
			}
			return nil
		})
		if err == nil {
			mm.notifyAssignor(assignor, assignment, identity.generation)
		}
		return func(now time.Time) { m.handleSyncGroupResponse(now, assignment, err) }
	})
}

// notifyAssignor calls the application's assignor, so it must be called without the lock.
func (mm *MembershipManager) notifyAssignor(name string, assignment assignors.Assignment, generation int32) {
	for _, assignor := range mm.config.Assignors {
		if observer, ok := assignor.(assignors.AssignmentObserver); ok && assignor.Name() == name {
			observer.OnAssignment(assignment, generation)
		}
	}
}

func (mm *MembershipManager) sendHeartbeat(m *classicProtocol, identity memberIdentity) {
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		request := kmsg.NewPtrHeartbeatRequest()
		request.Group, request.MemberID, request.Generation = mm.config.GroupID, identity.memberID, identity.generation
		request.InstanceID = toNullableString(mm.config.InstanceID)
		sentAt := time.Now()
		ctx, cancel := mm.withHeartbeatTimeout(ctx)
		defer cancel()
		call := transport.Call{Class: transport.ClassHeartbeat, Request: request}
		_, err := mm.client.sendRequest(ctx, call, func(r *kmsg.HeartbeatResponse) error { return kerr.ErrorForCode(r.ErrorCode) })
		return func(now time.Time) { m.handleHeartbeatResponse(now, identity, sentAt, err) }
	})
}

// withHeartbeatTimeout times a heartbeat out early enough for a retry on a new connection within SessionTimeout.
func (mm *MembershipManager) withHeartbeatTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, mm.config.SessionTimeout/2)
}

func (mm *MembershipManager) sendLeaveGroup(m *classicProtocol, memberID string) {
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		request := kmsg.NewPtrLeaveGroupRequest()
		request.Group, request.MemberID = mm.config.GroupID, memberID
		request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: memberID, InstanceID: toNullableString(mm.config.InstanceID)}}
		call := transport.Call{Class: transport.ClassHeartbeat, Request: request}
		_, err := mm.client.sendRequest(ctx, call, func(r *kmsg.LeaveGroupResponse) error { return kerr.ErrorForCode(r.ErrorCode) })
		return func(time.Time) {
			mm.logLeaveError(err)
			m.handleLeaveGroupResponse()
		}
	})
}

func (mm *MembershipManager) logLeaveError(err error) {
	if err != nil && !errclass.IsAny(err, kerr.UnknownMemberID) {
		mm.config.Logger.Warn("leaving the group failed; the member remains until its session expires", "error", err)
	}
}

func (mm *MembershipManager) watchGroupTopics(topics []string) {
	mm.cluster.Watch(metadata.WatcherGroupLeader, topics)
}

func toMillis(d time.Duration) int32 { return int32(d.Milliseconds()) }

// toNullableString returns nil for the empty string, which brokers do not treat as unset.
func toNullableString(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func fromNullableString(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
