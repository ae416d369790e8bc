package coordinator

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const (
	leaveEpoch       = -1
	staticLeaveEpoch = -2

	// A member that expects partitions sends this many heartbeats per interval. The current owners learn of the change only
	// at their next heartbeat, and the coordinator may take assignmentDelay to compute the assignment.
	fastHeartbeatsPerInterval = 20
	assignmentDelay           = time.Second

	// unknownTopicIntervals is the number of heartbeat intervals in which the broker removes a deleted topic from a target.
	unknownTopicIntervals = 3
)

// consumerDriver adds the consumer protocol's one request, which results in a call of m.handleHeartbeatResponse.
type consumerDriver interface {
	protocolDriver
	sendConsumerGroupHeartbeat(m *consumerProtocol, request *kmsg.ConsumerGroupHeartbeatRequest)
}

// consumerProtocol is the groupProtocol of KIP-848, in which the coordinator assigns the partitions and
// ConsumerGroupHeartbeat is the only request. It corresponds to Java's ConsumerMembershipManager. With a shareDriver, it is
// also the protocol of share groups.
type consumerProtocol struct {
	baseMember
	driver            consumerDriver
	heartbeatInterval time.Duration

	// What the coordinator has been sent. After a failure or a subscription change, a heartbeat has all fields again.
	hasSentAllFields bool
	sentTopics       []string
	sentRegex        string
	mayBeRegistered  bool // the coordinator may list this member, even if the member must rejoin

	hasLeftTemporarily bool // its last leave was with staticLeaveEpoch

	deniedTopics    []string  // the sentTopics that were omitted, because the member may not describe them
	unresolvedSince time.Time // since when the target has had a topic ID that the metadata lacks
	disabledRegex   string    // no longer sent, because the broker matched it to such a topic

	target             targetAssignment
	reportedPartitions partitionsByID // every partition that the member may be reading: the target, and those being revoked
	isReconciling      bool           // reportedPartitions is reduced to the target when revocation ends
	needsAck           bool           // the target is reconciled, and the next heartbeat must acknowledge it
}

func newConsumerProtocol(config Config, driver consumerDriver) *consumerProtocol {
	return &consumerProtocol{
		baseMember: baseMember{config: config, driver: driver, state: stateUnjoined, id: cmp.Or(config.ShareMemberID, rand.Text())},
		driver:     driver,
	}
}

func (m *consumerProtocol) step(now time.Time, input stepInput) (deadline time.Time) {
	if !input.shouldBeMember || m.state == stateLeaving {
		m.leaveGroup()
		return time.Time{}
	}
	if m.state == stateUnjoined {
		m.transitionTo(statePreparingJoin)
	}
	if m.state == stateStable && input.ownsPartitions {
		// The response does not include the coordinator's session timeout.
		deadline = m.sessionRenewedAt.Add(max(m.config.SessionTimeout, 3*m.heartbeatInterval))
		if !now.Before(deadline) {
			m.clearAssignment(errSessionExpired) // keeps the epoch: if that is still valid, the assignment is resent
			return now
		}
	}
	if m.state == stateStable {
		m.reconcile(now, input)
	}
	// A leaving member stays subscribed. An empty subscription would start a rebalance, even for a static member.
	if input.isRevoking && input.regex == "" && len(input.topics) == 0 {
		input.topics, input.regex = m.sentTopics, m.sentRegex
	}
	input.regex = m.selectRegex(now, input.regex)
	hasSubscriptionChanged := input.regex != m.sentRegex || !slices.Equal(input.topics, m.sentTopics) || m.isDeniedTopicAuthorized(input.snapshot)
	switch {
	case m.isHeartbeatInFlight, m.state == statePreparingJoin && input.isOnLostPending:
		return deadline
	case !m.heartbeatRetry.Due(now):
		return backoff.Earliest(deadline, m.heartbeatRetry.At)
	case m.state == stateStable && !hasSubscriptionChanged && !m.needsAck && now.Before(m.nextHeartbeatAt):
		return backoff.Earliest(deadline, m.nextHeartbeatAt)
	}
	m.sendHeartbeat(now, input, hasSubscriptionChanged)
	return deadline
}

// selectRegex returns the regex to send beside the topic names, or "" for none.
//
// The broker resolves a regex once for the group, with the ACLs that one member had at that time. So it may assign a topic
// that this member cannot describe, and whose partitions no member would read. A new or deleted topic is unknown only briefly.
func (m *consumerProtocol) selectRegex(now time.Time, regex string) string {
	switch {
	case !m.target.hasUnresolvedTopics:
		m.unresolvedSince = time.Time{}
	case m.unresolvedSince.IsZero():
		m.unresolvedSince = now
	case now.Sub(m.unresolvedSince) >= unknownTopicIntervals*m.heartbeatInterval+assignmentDelay:
		m.disabledRegex = regex
	}
	if regex == m.disabledRegex {
		return ""
	}
	return regex
}

// selectTopicNames returns the topics to send, and records the others in deniedTopics. The broker rejects a whole heartbeat
// if the member may not describe one topic in it. It checks only heartbeats that carry names, so a denial alone is no reason
// to send them: the member keeps the topic's partitions and positions if it can.
func (m *consumerProtocol) selectTopicNames(topics []string, snapshot *metadata.Snapshot) []string {
	names := []string{} // nil would mean unchanged
	m.deniedTopics = nil
	for _, name := range topics {
		if isDenied(snapshot.Topics[name]) {
			m.deniedTopics = append(m.deniedTopics, name)
		} else {
			names = append(names, name)
		}
	}
	if len(names) == 0 && m.generation == 0 && m.config.isShareGroup() { // a join with no topic is an invalid request
		return topics
	}
	return names
}

// isDeniedTopicAuthorized reports whether one of deniedTopics can be subscribed to now.
func (m *consumerProtocol) isDeniedTopicAuthorized(snapshot *metadata.Snapshot) bool {
	return slices.ContainsFunc(m.deniedTopics, func(name string) bool { return !isDenied(snapshot.Topics[name]) })
}

// reconcile applies the target assignment, and acknowledges it when the partitions that it omits have been revoked.
func (m *consumerProtocol) reconcile(now time.Time, input stepInput) {
	isRecomputed, isNewAssignment := m.target.resolveTopicNames(input.snapshot, input.topics)
	if isRecomputed && m.target.hasUnresolvedTopics {
		m.driver.requestMetadataUpdate()
	}
	if isNewAssignment {
		m.reportedPartitions, m.isReconciling = m.reportedPartitions.union(m.target.byID), true
		input.isRevoking = m.driver.applyAssignment(now, m.target.byName)
	}
	if m.isReconciling && !input.isRevoking {
		m.reportedPartitions, m.isReconciling, m.needsAck = m.target.byID, false, !m.config.isShareGroup()
	}
}

func (m *consumerProtocol) sendHeartbeat(now time.Time, input stepInput, hasSubscriptionChanged bool) {
	request := m.newRequest(m.generation)
	sendsAllFields := !m.hasSentAllFields || hasSubscriptionChanged
	if sendsAllFields {
		request.RebalanceTimeoutMillis = toMillis(m.config.RebalanceTimeout)
		request.RackID, request.ServerAssignor = toNullableString(m.config.Rack), toNullableString(m.config.RemoteAssignor)
		// Names are sent with a regex too: version 0 has no regex, and the coordinator's match can be stale or use another
		// member's ACLs.
		request.SubscribedTopicNames = m.selectTopicNames(input.topics, input.snapshot)
		request.SubscribedTopicRegex = new(input.regex)
	}
	if sendsAllFields || m.needsAck {
		request.Topics = m.reportedPartitions.encode()
	}
	if m.state == statePreparingJoin {
		m.transitionTo(stateJoining)
	} else if hasSubscriptionChanged {
		m.startFastHeartbeats(now)
	}
	m.isHeartbeatInFlight, m.hasSentAllFields, m.needsAck = true, true, false
	m.sentTopics, m.sentRegex = input.topics, input.regex
	m.driver.sendConsumerGroupHeartbeat(m, request)
}

func (m *consumerProtocol) newRequest(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.MemberID, request.MemberEpoch, request.InstanceID = m.id, epoch, toNullableString(m.config.InstanceID)
	return request
}

func (m *consumerProtocol) startFastHeartbeats(now time.Time) {
	m.fastHeartbeatUntil = now.Add(m.heartbeatInterval*3/2 + assignmentDelay)
}

func (m *consumerProtocol) handleHeartbeatResponse(now, sentAt time.Time, response *kmsg.ConsumerGroupHeartbeatResponse, err error) {
	m.isHeartbeatInFlight = false
	if m.state == stateLeaving {
		m.mayBeRegistered = err != nil && errclass.IsRetriable(err)
		m.transitionTo(stateUnjoined)
		return
	}
	m.mayBeRegistered = m.mayBeRegistered || !errors.Is(err, kerr.UnreleasedInstanceID)
	if err != nil {
		m.handleHeartbeatError(now, err)
		return
	}
	m.generation, m.sessionRenewedAt, m.heartbeatRetry = response.MemberEpoch, sentAt, backoff.Retry{}
	m.heartbeatInterval = max(time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond, minHeartbeatInterval)
	if id := fromNullableString(response.MemberID); id != "" {
		m.id = id
	}
	if m.state == stateJoining {
		m.transitionTo(stateStable)
		m.startFastHeartbeats(now)
	}
	if response.Assignment != nil {
		m.target.update(response.Assignment.Topics)
	}
	m.nextHeartbeatAt = now.Add(m.heartbeatInterval)
	if now.Before(m.fastHeartbeatUntil) {
		m.nextHeartbeatAt = now.Add(max(m.heartbeatInterval/fastHeartbeatsPerInterval, minHeartbeatInterval))
	}
}

func (m *consumerProtocol) handleHeartbeatError(now time.Time, err error) {
	m.hasSentAllFields = false
	if m.state == stateJoining {
		m.transitionTo(statePreparingJoin)
	}
	switch {
	case errclass.IsAny(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch):
		m.onFenced(now, err)
	case errors.Is(err, kerr.GroupIDNotFound) && m.state == stateStable: // the group was deleted while the member was disconnected
		m.onFenced(now, err)
	case errors.Is(err, kerr.UnreleasedInstanceID) && m.mayBeRegistered:
		// The coordinator treats a static member that rejoins as a duplicate instance, unless it leaves first.
		m.heartbeatRetry.Fail(m.config.Retry, now)
		m.leaveGroup()
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		m.handleTopicDenial(now, err)
	case errors.Is(err, kerr.GroupIDNotFound) && m.config.isShareGroup():
		m.driver.reportError(kafka.Fatal(fmt.Errorf("GroupID names a group that is not a share group: %w", err)))
	case isUnsupportedByCoordinator(err) && m.config.isShareGroup():
		m.driver.reportError(kafka.Fatal(newShareUnsupportedError(err)))
	case isUnsupportedByCoordinator(err):
		m.driver.reportError(kafka.Fatal(fmt.Errorf(
			"GroupProtocol is ProtocolConsumer, which needs Kafka 4.0 or later with that protocol enabled: %w", err)))
	default:
		m.retryHeartbeat(now, err)
	}
}

// handleTopicDenial requests the metadata that shows which topic is denied, which the heartbeat's err does not. Poll gets
// that topic's error, and err only if it persists.
func (m *consumerProtocol) handleTopicDenial(now time.Time, err error) {
	m.driver.requestMetadataUpdate()
	if m.heartbeatRetry.Failures >= maxExpectedFailures {
		m.retryHeartbeat(now, err)
		return
	}
	m.driver.logRetriableError(err)
	m.heartbeatRetry.Fail(m.config.Retry, now)
}

func (m *consumerProtocol) onFenced(now time.Time, cause error) {
	m.heartbeatRetry.At = m.recordFencing(now, cause)
	m.clearAssignment(cause)
	m.generation = 0
	m.transitionTo(statePreparingJoin)
}

// clearAssignment discards the assignment. If cause is not nil, it marks the partitions as lost.
func (m *consumerProtocol) clearAssignment(cause error) {
	m.cancelInFlightRequests()
	m.hasSentAllFields, m.isReconciling, m.needsAck, m.nextHeartbeatAt = false, false, false, time.Time{}
	m.target, m.reportedPartitions = targetAssignment{}, nil
	if cause != nil {
		m.driver.markPartitionsLost(cause)
	}
}

func (m *consumerProtocol) isSettled(now time.Time, input stepInput) bool {
	return m.baseMember.isSettled(now, input) && !m.target.hasUnresolvedTopics
}

func (m *consumerProtocol) commitIdentity() (memberIdentity, bool) {
	if m.state != stateStable {
		return nonMember, true
	}
	return memberIdentity{memberID: m.id, generation: m.generation}, true
}

func (m *consumerProtocol) handleCommitError(now time.Time, sentAs memberIdentity, err error) (shouldRetry bool) {
	isFenced := errclass.IsAny(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch)
	if sentAs == nonMember || !isFenced && !errclass.IsAny(err, kerr.StaleMemberEpoch, kerr.RebalanceInProgress) {
		return false
	}
	if current, _ := m.commitIdentity(); isFenced && sentAs == current {
		m.onFenced(now, err)
	}
	return true // the retry fails if the partition has been lost
}

func (m *consumerProtocol) isIncremental() bool { return true }

// selectedProtocol returns the configured assignor, because no heartbeat response names the one in use.
func (m *consumerProtocol) selectedProtocol() (string, kafka.RebalanceProtocol) {
	if m.config.isShareGroup() {
		return "", kafka.RebalanceShare
	}
	return m.config.RemoteAssignor, kafka.RebalanceConsumer
}

func (m *consumerProtocol) requestRejoin(string) error {
	return fmt.Errorf("under ProtocolConsumer only the broker starts a rebalance: %w", errors.ErrUnsupported)
}

func (m *consumerProtocol) leaveGroup() {
	isStillListed := m.hasLeftTemporarily && !m.remainsInGroup()
	if m.state == stateLeaving || m.state == stateUnjoined && !isStillListed {
		return
	}
	m.clearAssignment(nil)
	m.generation = 0
	if m.remainsInGroup() && m.config.InstanceID == "" { // only a static member can leave temporarily
		m.transitionTo(stateUnjoined)
		return
	}
	m.transitionTo(stateLeaving)
	m.isHeartbeatInFlight, m.hasLeftTemporarily = true, m.remainsInGroup()
	request := m.newRequest(leaveEpoch)
	if m.hasLeftTemporarily {
		request.MemberEpoch = staticLeaveEpoch
	}
	m.driver.sendConsumerGroupHeartbeat(m, request)
}
