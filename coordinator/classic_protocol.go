package coordinator

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
)

const (
	// minHeartbeatInterval is the shortest delay between fast heartbeats; see fastHeartbeatUntil.
	minHeartbeatInterval = 20 * time.Millisecond
	// memberIDTimeout is how long a leaving member waits for the JoinGroup response that has its member ID. Without a
	// LeaveGroup request, the coordinator would delay the rebalance for a session timeout.
	memberIDTimeout = time.Second

	// reasonPartitionsRevoked is the JoinGroup reason of a cooperative rebalance's follow-up rebalance.
	reasonPartitionsRevoked = "partitions were revoked"
)

// classicDriver adds the classic protocol's I/O. Each send or start method results in a call of m's matching handle method.
type classicDriver interface {
	protocolDriver
	ownedPartitions() assignors.Partitions
	revokeAll(now time.Time)
	sendJoinGroup(m *classicProtocol, params joinParams)
	startAssignment(m *classicProtocol, response *kmsg.JoinGroupResponse)
	startAssignmentValidation(m *classicProtocol, response *kmsg.JoinGroupResponse)
	sendSyncGroup(m *classicProtocol, identity memberIdentity, assignor string, assignments groupAssignment)
	sendHeartbeat(m *classicProtocol, identity memberIdentity)
	sendLeaveGroup(m *classicProtocol, memberID string)
	watchGroupTopics(topics []string)
	reportAssignmentError(err error)
}

// joinParams is the content of a JoinGroup request.
type joinParams struct {
	memberID, reason string
	forcesRebalance  bool // the group must rebalance, even if nothing has changed
	subscriber       assignors.Self
	owned            assignors.Partitions
	generation       int32 // the last generation in which owned was valid
}

// classicProtocol is the groupProtocol of JoinGroup, SyncGroup and Heartbeat, in which the group leader assigns the
// partitions. It corresponds to Java's ConsumerCoordinator.
type classicProtocol struct {
	baseMember
	driver                classicDriver
	isCooperative         bool // the member keeps its partitions while it rejoins
	hasDeferredAssignment bool // as the last leader, it moved no partition; see eager_downgrade.go
	isDowngradingToEager  bool // it joined with its partitions, and the group selected an eager assignor

	joinRetry           backoff.Retry
	joinReason          string
	preparedAt          time.Time
	joinSentAt          time.Time
	syncSentAt          time.Time
	isRejoining         bool // JoinGroup has been sent since the last assignment, so generation may be stale
	isFollowUpRebalance bool // this rebalance completes the previous cooperative one
	forcesRebalance     bool // the member started this rebalance, for a reason that the coordinator cannot detect
	assignorName        string

	joinedTopics     []string             // the subscription in the last JoinGroup request
	joinedPartitions assignors.Partitions // the owned partitions in that request
	subscriber       assignors.Self       // the input of an assignor's UserData method
	rejoinReason     string               // why to rejoin when the current revocation ends; empty if there is no need
	leaderMetadata   *assignmentMetadata  // nil for a follower
}

func newClassicProtocol(config Config, driver classicDriver) *classicProtocol {
	return &classicProtocol{
		baseMember:    baseMember{config: config, driver: driver, state: stateUnjoined, generation: -1},
		driver:        driver,
		isCooperative: !slices.ContainsFunc(config.Assignors, isEager), // until the group selects an assignor
		subscriber:    assignors.Self{Generation: assignors.NoGeneration},
	}
}

func (m *classicProtocol) step(now time.Time, input stepInput) (deadline time.Time) {
	if !input.shouldBeMember || m.state == stateLeaving {
		return m.maybeLeaveGroup(now)
	}
	if input.ownsPartitions {
		deadline = m.sessionRenewedAt.Add(m.config.SessionTimeout)
		if !now.Before(deadline) {
			m.resetAndRejoin(now, errSessionExpired)
			return now
		}
	}
	if reason := m.findRejoinReason(input); reason != "" {
		m.prepareJoin(now, reason)
	}
	m.retryUndescribedTopics(input.snapshot)
	if m.state == statePreparingJoin {
		deadline = backoff.Earliest(deadline, m.maybeJoinGroup(now, input))
	}
	// A pending JoinGroup keeps the session alive. A member that owns partitions still heartbeats, to detect a network
	// partition.
	isAwaitingJoin := m.state == statePreparingJoin || m.state == stateJoining
	if !m.isHeartbeatInFlight && m.generation >= 0 && (!isAwaitingJoin || input.ownsPartitions) {
		if now.Before(m.nextHeartbeatAt) {
			return backoff.Earliest(deadline, m.nextHeartbeatAt)
		}
		m.isHeartbeatInFlight = true
		m.driver.sendHeartbeat(m, m.currentIdentity())
	}
	return deadline
}

// resetAndRejoin marks the partitions as lost and rejoins, after the member was fenced or its session expired.
func (m *classicProtocol) resetAndRejoin(now time.Time, cause error) {
	m.resetGeneration()
	if errors.Is(cause, kerr.UnknownMemberID) {
		m.id = ""
	}
	m.driver.markPartitionsLost(cause)
	m.prepareJoin(now, "the partitions were lost")
}

func (m *classicProtocol) resetGeneration() {
	m.cancelInFlightRequests()
	m.isRejoining, m.isFollowUpRebalance, m.forcesRebalance, m.isDowngradingToEager = false, false, false, false
	m.generation, m.subscriber = -1, assignors.Self{Generation: assignors.NoGeneration}
}

func (m *classicProtocol) handleCommitError(now time.Time, sentAs memberIdentity, err error) (shouldRetry bool) {
	switch {
	case sentAs.generation < 0, !errclass.IsAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID):
		return false
	case sentAs != m.currentIdentity():
	case errors.Is(err, kerr.RebalanceInProgress):
		if m.state == stateStable {
			m.prepareJoin(now, "the group is rebalancing")
		}
	case errors.Is(err, kerr.IllegalGeneration) && m.isRejoining:
	default:
		m.joinRetry.At = m.recordFencing(now, err)
		m.resetAndRejoin(now, err)
	}
	return true // the retry fails if the partition has been lost
}

func (m *classicProtocol) currentIdentity() memberIdentity {
	if m.generation < 0 {
		return nonMember
	}
	return memberIdentity{memberID: m.id, generation: m.generation, isRejoining: m.isRejoining}
}

func (m *classicProtocol) commitIdentity() (memberIdentity, bool) {
	return m.currentIdentity(), m.state != stateAssigning && m.state != stateSyncing
}

func (m *classicProtocol) requestRejoin(reason string) error {
	if m.state == stateStable {
		m.rejoinReason = reason
	}
	return nil
}

func (m *classicProtocol) maybeLeaveGroup(now time.Time) (deadline time.Time) {
	deadline = m.joinSentAt.Add(memberIDTimeout)
	if m.state == stateJoining && m.id == "" && now.Before(deadline) {
		return deadline
	}
	m.leaveGroup()
	return time.Time{}
}

func (m *classicProtocol) leaveGroup() {
	// A static member's first JoinGroup registers it before it has a member ID. A member that remains keeps its ID, so that another
	// process with the same instance ID can fence it.
	isRegistered := m.id != "" || m.state == stateJoining && m.config.InstanceID != ""
	sendsLeaveGroup := isRegistered && !m.remainsInGroup()
	if m.state == stateLeaving || m.state == stateUnjoined && !sendsLeaveGroup {
		return
	}
	m.resetGeneration()
	m.driver.watchGroupTopics(nil)
	if !sendsLeaveGroup {
		m.transitionTo(stateUnjoined)
		return
	}
	m.transitionTo(stateLeaving)
	m.driver.sendLeaveGroup(m, m.id)
}

func (m *classicProtocol) handleLeaveGroupResponse() {
	m.id, m.joinRetry = "", backoff.Retry{}
	m.transitionTo(stateUnjoined)
}
