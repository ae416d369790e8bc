package kconsumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

var (
	// ErrStarting is from [Consumer.Health]: nothing has failed, but the consumer cannot read yet.
	ErrStarting = errors.New("the consumer is starting")
	// ErrStalled is from [Consumer.Health]: the application has not called Poll for longer than MaxPollInterval.
	ErrStalled = errors.New("the poll loop has stalled")
)

// Health returns nil if the consumer is able to deliver records, or else an error that names the cause. It does
// no I/O, so it suits a readiness probe.
//
// Lag, paused partitions, an empty assignment and a graceful rebalance are all healthy. A failure counts from the attempt
// that failed until one succeeds, which after a change of leader is a moment: let a probe fail more than once before it
// acts. Only an error for which [IsFatal] is true, or [ErrStalled], is a reason to restart the process.
func (c *Consumer) Health() error {
	return c.query(func() error { return c.checkHealth(c.checkGroup(), c.checkPartitions()) })
}

// checkHealth returns the most significant error, given those of the group and of the partitions.
func (c *client) checkHealth(groupErr, partitionErr error) error {
	if err := c.checkReading(); err != nil {
		return err
	}
	sincePoll, hasPolled := c.membership.SincePoll(time.Now())
	if sincePoll > c.config.MaxPollInterval {
		return fmt.Errorf("%w: the last poll was %v ago, and MaxPollInterval is %v",
			ErrStalled, sincePoll.Round(time.Millisecond), c.config.MaxPollInterval)
	}
	// A failure takes precedence over the start-up step that it delays.
	if _, outage := c.cluster.Outage(); outage != nil {
		return outage
	}
	if err := cmp.Or(groupErr, c.checkTopicMetadata(), partitionErr); err != nil {
		return err
	}
	if !hasPolled {
		return fmt.Errorf("%w: Poll has not been called", ErrStarting)
	}
	return c.checkStarted()
}

// checkReading returns why the consumer is not trying to read, or nil.
func (c *client) checkReading() error {
	switch {
	case c.isClosing():
		return ErrClosed
	case c.state.FatalError() != nil:
		return c.state.FatalError()
	case c.state.Mode() == subscription.ModeNone:
		return ErrNotSubscribed
	}
	return nil
}

func (c *Consumer) checkGroup() error {
	if c.callbacks.assignRetry.Failures > 0 && c.state.HasPendingAssignment() {
		return c.callbacks.assignErr
	}
	if c.state.Mode() == subscription.ModeGroup {
		return c.membership.Err()
	}
	return nil
}

func (c *client) checkTopicMetadata() error {
	for _, name := range c.state.Topics() {
		if err := c.state.Metadata().Topics[name].Err; err != nil {
			return fmt.Errorf("topic %q: %w", name, err)
		}
	}
	return nil
}

func (c *Consumer) checkPartitions() error {
	for _, p := range c.state.Filter(subscription.Active) {
		if p.IsSuspended() {
			continue
		}
		if err := cmp.Or(p.PositionError(), c.fetcher.PartitionError(p.TopicPartition), p.LastRequestError()); err != nil {
			return err
		}
	}
	return nil
}

// checkStarted returns what the consumer still waits for before it can read, or nil.
func (c *client) checkStarted() error {
	for _, name := range c.state.Topics() {
		if _, isListed := c.state.Metadata().Topics[name]; !isListed {
			return fmt.Errorf("%w: no broker has described topic %q yet", ErrStarting, name)
		}
	}
	state := c.membership.MemberState()
	if c.state.Mode() == subscription.ModeGroup && state != MemberStable && state != MemberRebalancing {
		return fmt.Errorf("%w: it is joining group %q", ErrStarting, c.config.GroupID)
	}
	return nil
}
