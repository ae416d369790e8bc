package coordinator

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// groupProtocol is a member's state machine: the classic protocol or the consumer protocol (KIP-848). It does no I/O.
type groupProtocol interface {
	// step does the work that is due, and returns when to call it again if no event occurs. The zero time means never.
	step(now time.Time, input stepInput) (deadline time.Time)
	// isSettled reports whether no more changes to the assignment are expected.
	isSettled(now time.Time, input stepInput) bool
	// isMember reports whether the member is in the group, or is joining or leaving it.
	isMember() bool
	currentState() memberState
	// commitIdentity returns the identity to commit with, and false if commits must wait.
	commitIdentity() (memberIdentity, bool)
	// handleCommitError handles an OffsetCommit error that may concern the membership, and reports whether to retry.
	handleCommitError(now time.Time, sentAs memberIdentity, err error) (shouldRetry bool)
	// isIncremental reports whether a rebalance revokes only the partitions that change owner.
	isIncremental() bool
	// selectedProtocol returns the assignor and the rebalance protocol of the member's generation.
	selectedProtocol() (assignor string, protocol kafka.RebalanceProtocol)
	// requestRejoin starts a rebalance.
	requestRejoin(reason string) error
	// checkAssignment returns why the assignment that this member computes for the group may be incomplete, or nil.
	checkAssignment() error
	// leaveGroup leaves the group immediately, without revoking partitions first.
	leaveGroup()
	// setCloseOperation sets whether later calls of leaveGroup remove the member from the group.
	setCloseOperation(operation kafka.MembershipOperation)
}

// stepInput is the state of the rest of the consumer that a groupProtocol step reads.
type stepInput struct {
	shouldBeMember bool
	topics         []string
	regex          string // the subscription's pattern, if the broker can evaluate it
	snapshot       *metadata.Snapshot

	ownsPartitions  bool
	isRevoking      bool // a revocation is in progress
	isOnLostPending bool
}

// protocolDriver performs the side effects of either groupProtocol. MembershipManager implements it.
type protocolDriver interface {
	applyAssignment(now time.Time, partitions assignors.Partitions) (isRevoking bool)
	markPartitionsLost(cause error)
	// reportError logs err if it is retriable, and otherwise queues it for Poll.
	reportError(err error)
	// logRetriableError logs an error that is expected unless it persists.
	logRetriableError(err error)
	// requestMetadataUpdate requests new metadata. Repeated calls back off.
	requestMetadataUpdate()
	// cancelRequests cancels the requests in flight. Their response handlers never run.
	cancelRequests()
}

// memberIdentity identifies the sender of a request. An error response applies to the identity that the request was sent
// with, so it must not reset a member whose identity has changed since.
type memberIdentity struct {
	memberID    string
	generation  int32
	isRejoining bool
}

var (
	// nonMember is the identity of a consumer that has no generation.
	nonMember = memberIdentity{generation: -1}

	errSessionExpired = errors.New("no heartbeat succeeded within the session timeout")
)

// baseMember is the state and logic that both protocols share.
type baseMember struct {
	config Config
	driver protocolDriver

	state      memberState
	id         string
	generation int32 // or the member epoch

	closeOperation kafka.MembershipOperation

	isHeartbeatInFlight bool
	heartbeatRetry      backoff.Retry
	nextHeartbeatAt     time.Time
	sessionRenewedAt    time.Time     // send time of the last request that renewed the session
	fencedRetry         backoff.Retry // counts the fencing errors that occur in quick succession
	fastHeartbeatUntil  time.Time     // assignment changes are expected until then, so heartbeats are more frequent
}

func (m *baseMember) currentState() memberState { return m.state }

func (m *baseMember) isMember() bool { return m.state != stateUnjoined }

func (m *baseMember) isSettled(now time.Time, input stepInput) bool {
	return m.state == stateStable && (input.ownsPartitions || !now.Before(m.fastHeartbeatUntil))
}

func (m *baseMember) checkAssignment() error { return nil }

func (m *baseMember) cancelInFlightRequests() {
	m.driver.cancelRequests()
	m.isHeartbeatInFlight = false
}

// maxExpectedFailures is the number of consecutive failures that a normal rebalance can cause. More are logged.
const maxExpectedFailures = 3

// recordFencing records that the coordinator fenced the member, and returns when to rejoin: now, or after a backoff if the
// fencing repeats.
func (m *baseMember) recordFencing(now time.Time, cause error) time.Time {
	if now.Sub(m.fencedRetry.At) > m.config.Retry.Max {
		m.fencedRetry = backoff.Retry{}
	}
	m.fencedRetry.Fail(m.config.Retry, now)
	if m.fencedRetry.Failures == 1 {
		return now
	}
	if m.fencedRetry.Failures > maxExpectedFailures {
		m.driver.logRetriableError(cause)
	}
	return m.fencedRetry.At
}

// retryHeartbeat reports a heartbeat error that does not affect the membership, and schedules the retry.
func (m *baseMember) retryHeartbeat(now time.Time, err error) {
	m.driver.reportError(err)
	m.heartbeatRetry.Fail(m.config.Retry, now)
	m.nextHeartbeatAt = m.heartbeatRetry.At
}

// isDenied reports whether the consumer may not describe topic.
func isDenied(topic metadata.Topic) bool { return errors.Is(topic.Err, kerr.TopicAuthorizationFailed) }
