package kconsumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

const (
	closeTimeout = 30 * time.Second

	// callbackTimeout is how long Close waits for a callback that is running. It cannot wait indefinitely, because that callback
	// may be its own caller.
	callbackTimeout = time.Second

	// renewalTimeout limits the wait for renewals of unchanged commits.
	renewalTimeout = 5 * time.Second

	// closeSessionsTimeout limits the closing of fetch sessions, which brokers also evict by themselves.
	closeSessionsTimeout = 250 * time.Millisecond
)

// shutdown is the progress of Close.
type shutdown struct {
	ctx        context.Context // ends when Close begins; may be read without the lock
	begin      context.CancelCauseFunc
	isComplete bool

	uncommitted map[TopicPartition]*PartitionError
	unnotified  []TopicPartition // revoked without OnRevoked, because another callback was running
}

func (c *client) isClosing() bool { return c.shutdown.ctx.Err() != nil }

// Close is CloseContext with a limit of 30 seconds.
func (c *Consumer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.CloseContext(ctx)
}

// CloseContext takes back the last poll's records if they are not done, runs OnRevoked, finishes commits, leaves the
// group and frees everything. A waiting Poll returns ErrClosed. If ctx ends first, it stops waiting for the cluster, and
// still frees everything.
//
// The error has a [*CommitError] for what was left uncommitted, a callback's error, and any fatal error from before.
// Later calls wait for the first, unless a callback keeps it busy for a second, and return nil.
//
// A callback that is running has its context cancelled. If it does not return within a second, as when it is the caller,
// Close continues without it, and the partitions go to OnLost once it has returned.
func (c *Consumer) CloseContext(ctx context.Context) error {
	return c.CloseWithOptions(ctx, CloseOptions{})
}

// CloseOptions are the options of [Consumer.CloseWithOptions].
type CloseOptions struct {
	// GroupMembership is whether the member leaves its group (KIP-1092). By default only a dynamic member does. Use LeaveGroup
	// when a static member will not return, as in a scale-down.
	GroupMembership MembershipOperation
}

// CloseWithOptions is [Consumer.CloseContext] with options. Only those of the first call apply.
func (c *Consumer) CloseWithOptions(ctx context.Context, options CloseOptions) (err error) {
	if err := c.checkAllowed(OpClose); err != nil {
		return err
	}
	if operation := options.GroupMembership; operation < MembershipDefault || operation > RemainInGroup {
		return fmt.Errorf("CloseOptions.GroupMembership: %d is not MembershipDefault, LeaveGroup or RemainInGroup", operation)
	}
	isFirst := c.query(func() bool {
		if c.isClosing() {
			return false
		}
		c.shutdown.begin(ErrClosed)
		c.shutdown.uncommitted = map[TopicPartition]*PartitionError{}
		c.group.Membership.SetCloseOperation(options.GroupMembership)
		c.beginUnsubscribe(ErrClosed)
		return true
	})
	if !isFirst {
		return c.waitForOtherClose(ctx)
	}
	defer func() { // even if a callback panics
		c.update(c.revokeWithoutCallback)
		if c.waitUntilLeft(ctx) != nil {
			err = errors.Join(err, fmt.Errorf("closed before the coordinator had responded: %w", c.cluster.WrapContextError(ctx, nil)))
		}
		c.releaseResources(ctx)
		err = c.query(func() error { return errors.Join(c.state.FatalError(), err, c.shutdown.newCommitError()) })
	}()
	_, err = c.runRevocationCallbacks(ctx)
	return err
}

// revokeWithoutCallback commits and revokes the partitions that still wait for their callback, if there are any.
func (c *Consumer) revokeWithoutCallback(now time.Time) {
	partitions := slices.Concat(c.state.Filter(subscription.PendingRevocation), c.state.Filter(subscription.Lost))
	isNotified := map[*subscription.Partition]bool{}
	for _, p := range c.callbacks.revoking {
		isNotified[p] = true
	}
	c.shutdown.unnotified = subscription.Names(partitions, func(p *subscription.Partition) bool { return !isNotified[p] })
	c.group.Commits.AutoCommit(partitions, 0, now)
	c.state.CompleteRevocation(partitions)
}

func (c *Consumer) releaseResources(ctx context.Context) {
	c.update(func(now time.Time) {
		c.cancelRoot(ErrClosed) // under the lock, so that no request is being started
		c.group.Commits.Close(now)
		c.state.MarkProgress()
	})
	c.goroutines.Wait()
	c.telemetry.Close(ctx)
	ctx, cancel := context.WithTimeout(ctx, closeSessionsTimeout)
	defer cancel()
	c.fetcher.CloseSessions(ctx)
	c.cluster.Client.Close()
	c.withLock(func() {
		c.shutdown.isComplete = true
		c.state.MarkProgress()
	})
	c.runCallbacksAfterClose()
}

// runCallbacksAfterClose runs the callbacks that are still due once Close is complete. If one is running, they run when that
// returns.
func (c *Consumer) runCallbacksAfterClose() {
	for cb := c.query(c.claimCallbackAfterClose); cb != nil; cb = c.query(c.claimCallbackAfterClose) {
		c.invokeCallback(cb)
		if cb.err != nil {
			c.config.Logger.Error("a callback failed after Close", "error", cb.err)
		}
	}
}

func (c *Consumer) claimCallbackAfterClose() *callback {
	if !c.shutdown.isComplete {
		return nil
	}
	partitions := c.shutdown.unnotified
	if cb := c.claimNotification(); cb != nil || c.callbacks.isRunning || len(partitions) == 0 {
		return cb
	}
	c.shutdown.unnotified = nil
	return c.claimRebalanceFunc(context.Background(), "OnLost", c.config.OnLost, partitions, time.Now().Add(c.config.RebalanceTimeout))
}

func (c *Consumer) waitForOtherClose(ctx context.Context) error {
	for {
		waitCtx, cancel := context.WithTimeout(ctx, callbackTimeout)
		err := c.waitUntil(waitCtx, func() bool { return c.shutdown.isComplete })
		cancel()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || c.query(func() bool { return c.callbacks.isRunning }) { // that callback may be the caller
			return ctx.Err()
		}
	}
}

// recordCommit tracks the partitions whose last commit failed with no caller waiting for it.
func (s *shutdown) recordCommit(commit *coordinator.Commit, err error) {
	for _, o := range commit.StoredOffsets() {
		delete(s.uncommitted, o.TopicPartition())
	}
	if commitErr, isCommitErr := errors.AsType[*CommitError](err); isCommitErr && !commit.Options().IsAwaited {
		for _, failure := range commitErr.Failed {
			s.uncommitted[failure.TopicPartition()] = failure
		}
	}
}

func (s *shutdown) newCommitError() error {
	if len(s.uncommitted) == 0 {
		return nil
	}
	return &CommitError{Failed: slices.SortedFunc(maps.Values(s.uncommitted), func(a, b *PartitionError) int {
		return a.TopicPartition().Compare(b.TopicPartition())
	})}
}
