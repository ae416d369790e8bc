package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

var errPollIntervalExceeded = errors.New("the time between polls exceeded MaxPollInterval")

// MembershipManager keeps a consumer in its group. It gives a group protocol the time and the subscription, applies that
// protocol's effects to the subscription, and enforces MaxPollInterval.
type MembershipManager struct {
	config   Config
	state    *subscription.State
	cluster  *metadata.Cluster
	client   *coordinatorClient
	requests *async.Queue

	protocol groupProtocol
	deadline time.Time // when the protocol needs its next step

	rootCtx       context.Context
	requestCtx    context.Context // of the requests in flight
	cancelRequest context.CancelFunc

	pollTimer pollTimer
	history   history
}

// pollTimer measures the time between polls.
type pollTimer struct {
	isRunning bool // Poll has been called within MaxPollInterval, under a group subscription
	isWaiting bool // Poll is blocked, which never counts as late
	lastPoll  time.Time
}

func newMembershipManager(
	rootCtx context.Context, config Config, state *subscription.State, client *coordinatorClient, requests *async.Queue,
) *MembershipManager {
	mm := &MembershipManager{config: config, state: state, cluster: client.cluster, client: client, requests: requests, rootCtx: rootCtx}
	mm.requestCtx, mm.cancelRequest = context.WithCancel(rootCtx)
	switch {
	case config.isShareGroup():
		mm.protocol = newConsumerProtocol(config, shareDriver{mm})
	case config.ConsumerProtocol:
		mm.protocol = newConsumerProtocol(config, mm)
	default:
		mm.protocol = newClassicProtocol(config, mm)
	}
	return mm
}

// Step brings the membership up to date with the cluster metadata, the subscription and the time.
func (mm *MembershipManager) Step(now time.Time) {
	s := mm.state
	s.ApplyMetadata(mm.cluster.Snapshot(), mm.Revocation(now))
	pollDeadline := mm.enforcePollInterval(now)
	if err := s.FatalError(); err != nil && mm.IsMember() && s.OwnsPartitions() {
		mm.markPartitionsLost(err)
	}
	isSubscribed := s.Mode() == subscription.ModeGroup
	mayJoin := isSubscribed && mm.pollTimer.isRunning && s.FatalError() == nil
	isFinishing := s.Count(subscription.PendingRevocation)+s.Count(subscription.CommittingFinalOffsets) > 0
	input := stepInput{
		shouldBeMember:  mayJoin && s.HasKnownTopics() || (mayJoin || isFinishing) && mm.IsMember(),
		topics:          s.Topics(),
		regex:           s.Pattern().BrokerRegex(),
		snapshot:        s.Metadata(),
		ownsPartitions:  s.OwnsPartitions(),
		isRevoking:      s.IsRevoking(),
		isOnLostPending: s.Count(subscription.Lost) > 0,
	}
	deadline := backoff.Earliest(mm.protocol.step(now, input), pollDeadline)
	mm.updateRebalanceTime(now)
	s.MarkProgress() // for the calls that wait on the member's state
	if isSubscribed {
		s.SetSettled(s.HasKnownTopics() && mm.protocol.isSettled(now, input))
	}
	if !deadline.IsZero() && (mm.deadline.IsZero() || deadline.Before(mm.deadline)) {
		s.RequestStep()
	}
	mm.deadline = deadline
}

func (mm *MembershipManager) enforcePollInterval(now time.Time) (deadline time.Time) {
	timer := &mm.pollTimer
	if isLeaving := mm.IsMember() && mm.state.IsRevoking(); mm.state.Mode() != subscription.ModeGroup && !isLeaving {
		timer.isRunning = false
	}
	if !timer.isRunning {
		return time.Time{}
	}
	deadline = timer.lastPoll.Add(mm.config.MaxPollInterval)
	if now.Before(deadline) {
		return deadline
	}
	if timer.isWaiting {
		timer.lastPoll = now
		return now.Add(mm.config.MaxPollInterval)
	}
	mm.config.Logger.Warn("leaving the group until the next poll", "error", errPollIntervalExceeded, "MaxPollInterval", mm.config.MaxPollInterval)
	timer.isRunning = false
	mm.markPartitionsLost(errPollIntervalExceeded)
	mm.protocol.leaveGroup()
	return time.Time{}
}

// OnPoll records that the application is in Poll. It first handles any deadline that has passed, so that a process that was
// suspended delivers no record of a partition that it has lost.
func (mm *MembershipManager) OnPoll(now time.Time) {
	if !mm.deadline.IsZero() && !now.Before(mm.deadline) {
		mm.Step(now)
	}
	timer := &mm.pollTimer
	timer.isWaiting, timer.lastPoll = false, now
	if !timer.isRunning && mm.state.Mode() == subscription.ModeGroup {
		timer.isRunning = true
		mm.Step(now)
	}
}

// OnPollBlocked records that Poll is about to block. OnPoll must follow.
func (mm *MembershipManager) OnPollBlocked() { mm.pollTimer.isWaiting = true }

// IsMember reports whether the consumer is in the group, or is joining or leaving it.
func (mm *MembershipManager) IsMember() bool { return mm.protocol.isMember() }

// Member returns the consumer's member ID and its generation or member epoch, which is -1 outside the group.
func (mm *MembershipManager) Member() (id string, generation int32) {
	member, _ := mm.protocol.commitIdentity()
	return member.memberID, member.generation
}

// EnforceRebalance makes the member rejoin.
func (mm *MembershipManager) EnforceRebalance(reason string) error {
	mm.state.RequestStep()
	return mm.protocol.requestRejoin(reason)
}

// Revocation returns how partitions are revoked in a rebalance. Under the eager protocol the whole group waits for them, so
// holds do not delay them.
func (mm *MembershipManager) Revocation(now time.Time) subscription.Revocation {
	return subscription.Revocation{At: now, Cause: kafka.ErrRevoked, WaitForHolds: mm.protocol.isIncremental()}
}

// startRequest queues a request. Unless the protocol has cancelled it by then, its handler runs, and then a step.
func (mm *MembershipManager) startRequest(request func(context.Context) (handler func(now time.Time))) {
	ctx := mm.requestCtx
	mm.requests.Add(func() async.ResponseHandler {
		handler := request(ctx)
		return func(now time.Time) {
			if ctx.Err() == nil {
				mm.history.runHandler(now, handler)
				mm.Step(now)
			}
		}
	})
}

// The methods below implement protocolDriver for the protocols, and groupMember for the CommitManager.

func (mm *MembershipManager) commitIdentity() (memberIdentity, bool) {
	return mm.protocol.commitIdentity()
}

func (mm *MembershipManager) handleCommitError(now time.Time, sentAs memberIdentity, err error) bool {
	mm.state.RequestStep()
	return mm.protocol.handleCommitError(now, sentAs, err)
}

func (mm *MembershipManager) ownedPartitions() assignors.Partitions {
	return kafka.ByTopic(slices.Values(mm.state.OwnedPartitions()))
}

func (mm *MembershipManager) applyAssignment(now time.Time, partitions assignors.Partitions) (isRevoking bool) {
	var target []kafka.TopicPartition
	for topic, indexes := range partitions {
		for _, index := range indexes {
			if mm.state.IsSubscribed(topic) && index >= 0 {
				target = append(target, kafka.TopicPartition{Topic: topic, Partition: index})
			}
		}
	}
	mm.config.Logger.Debug("assigned", "partitions", partitions)
	mm.history.recordAssignment(now)
	mm.state.SetAssignment(target, mm.Revocation(now))
	mm.state.SetNewGeneration(mm.state.Mode() == subscription.ModeGroup)
	return mm.state.IsRevoking()
}

func (mm *MembershipManager) revokeAll(now time.Time) {
	mm.state.SetAssignment(nil, mm.Revocation(now))
	mm.state.SetNewGeneration(false)
}

func (mm *MembershipManager) markPartitionsLost(cause error) {
	mm.history.hasAssignment = false
	if mm.state.OwnsPartitions() {
		mm.history.stats.Losses++
		mm.config.Logger.Warn("partitions lost", "error", cause)
	}
	mm.state.LoseAll(fmt.Errorf("%w: %w", kafka.ErrLost, cause))
}

func (mm *MembershipManager) logRetriableError(err error) {
	mm.history.lastErr = err
	mm.config.Logger.Warn("group request failed; will retry", "error", err)
}

func (mm *MembershipManager) reportError(err error) {
	if errclass.IsRetriable(err) {
		mm.logRetriableError(err)
		return
	}
	if errclass.IsFatalForGroup(err) {
		err = kafka.Fatal(err)
	}
	mm.history.lastErr = err
	mm.state.ReportError(mm.config.wrapGroupError(err))
}

func (mm *MembershipManager) reportAssignmentError(err error) {
	mm.state.ReportError(mm.config.wrapGroupError(err))
}

func (mm *MembershipManager) requestMetadataUpdate() { mm.cluster.Refresh() }

func (mm *MembershipManager) getOutage() error {
	_, err := mm.cluster.Outage()
	return err
}

func (mm *MembershipManager) cancelRequests() {
	mm.cancelRequest()
	mm.requestCtx, mm.cancelRequest = context.WithCancel(mm.rootCtx)
}

func (c *Config) wrapGroupError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("group %q: %w", c.GroupID, err)
}
