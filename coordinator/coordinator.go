// Package coordinator is the consumer's side of its group. A [Coordinator] has four parts:
//
//   - coordinatorClient finds the broker that coordinates the group, and sends it requests.
//   - [MembershipManager] runs the classic protocol or KIP-848, each a state machine with no I/O.
//   - [CommitManager] orders, coalesces and retries commits.
//   - offsetLoader loads the committed offsets that new partitions start from.
//
// The last three are control state, which package kconsumer guards with its lock. They take the time as a parameter, and add
// their I/O to an [async.Queue]. They never run the application's callbacks: they change the states of partitions in the
// subscription, and Poll does the rest. A method that takes a context does I/O, and accesses no control state.
//
// The package carries no compatibility promise.
package coordinator

import (
	"context"
	"log/slog"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Config is what a Coordinator needs. Most fields are those of kconsumer.Config, with defaults filled in.
type Config struct {
	GroupID    string
	InstanceID string
	Rack       string

	ShareMemberID    string // set only for a share group
	ConsumerProtocol bool
	Assignors        []assignors.Assignor
	RemoteAssignor   string

	SessionTimeout    time.Duration
	HeartbeatInterval time.Duration
	RebalanceTimeout  time.Duration
	MaxPollInterval   time.Duration

	AutoCommitInterval time.Duration // 0 disables auto-commit
	CommitTimeout      time.Duration
	UsesGroupStart     bool // a reset policy is latest, which depends on the group's first start

	Retry  backoff.Policy
	Logger *slog.Logger

	// CommitFunc, if set, is called in place of each OffsetCommit request, on that request's goroutine.
	CommitFunc func(ctx context.Context, memberID string, generation int32, offsets []kafka.Offset) error
	// OnCommitAttempt, if set, is called on that goroutine after each attempt to store offsets.
	OnCommitAttempt func(kafka.CommitInfo)
	// OnCommitDone is called under the owner's lock as each commit other than a renewal ends, in order.
	OnCommitDone func(*Commit)
	// OnRebalanceDone, if set, is called under that lock as the member becomes stable, with the time since it last was or began to join.
	OnRebalanceDone func(time.Duration)
}

// Coordinator takes part in one group for one consumer.
type Coordinator struct {
	Membership *MembershipManager
	Commits    *CommitManager

	client   *coordinatorClient
	loader   *offsetLoader
	sender   *commitSender
	requests *async.Queue
}

// New returns a coordinator whose requests go to the queue, and are cancelled when rootCtx ends.
func New(rootCtx context.Context, config Config, state *subscription.State, cluster *metadata.Cluster, requests *async.Queue) *Coordinator {
	client := newCoordinatorClient(config.GroupID, cluster, config.Retry)
	membership := newMembershipManager(rootCtx, config, state, client, requests)
	commits := newCommitManager(config, state, membership)
	return &Coordinator{
		Membership: membership,
		Commits:    commits,
		client:     client,
		loader:     &offsetLoader{rootCtx: rootCtx, config: config, state: state, client: client, requests: requests, membership: membership, commits: commits},
		sender:     &commitSender{config: config, client: client},
		requests:   requests,
	}
}

// Step does all the work that is due, and returns when to call it again if nothing changes. The zero time means never.
func (c *Coordinator) Step(now time.Time) (deadline time.Time) {
	c.Membership.Step(now)
	deadline = backoff.Earliest(c.Commits.step(now), c.loader.step(now))
	c.SendNextCommit(now)
	return backoff.Earliest(backoff.Earliest(deadline, c.Commits.wait.until), c.Membership.deadline)
}

// OnSubscriptionChange applies a new subscription at once, so that the next commit records it.
func (c *Coordinator) OnSubscriptionChange(now time.Time) {
	c.Membership.Step(now)
	c.Commits.updateSubscription(now)
}

// SendNextCommit queues the next OffsetCommit request, if one can be sent. It takes constant time if none can. The owner
// also calls it after each critical section, so that a commit does not wait for a Step.
func (c *Coordinator) SendNextCommit(now time.Time) {
	request := c.Commits.nextRequest(now)
	if request == nil {
		return
	}
	// A loss cancels the request, so that it cannot arrive after the next owner's commit.
	membershipCtx := c.Membership.requestCtx
	c.requests.Add(func() async.ResponseHandler {
		ctx, cancel := context.WithDeadline(membershipCtx, request.deadline)
		defer cancel()
		response := c.sender.send(ctx, request)
		return func(now time.Time) { c.Commits.handleResponse(now, request, response) }
	})
}

// Committed returns the group's commits for those of the partitions that have one. It retries until ctx ends.
func (c *Coordinator) Committed(ctx context.Context, partitions []kafka.TopicPartition) (map[kafka.TopicPartition]kafka.Offset, error) {
	return c.client.listCommittedOffsets(ctx, partitions)
}
