package kconsumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Subscribe shares the topics with the other members of the group, in place of any earlier subscription. The consumer
// joins at the next Poll. A topic that does not exist yet is waited for.
func (c *Consumer) Subscribe(topics ...string) error {
	if err := checkTopics(topics); err != nil {
		return err
	}
	return c.changeSubscription(func(r subscription.Revocation) error { return c.state.Subscribe(subscription.ModeGroup, topics, r) })
}

// SubscribePattern is like Subscribe, for every topic whose whole name matches the RE2 expression include and none of
// exclude. Kafka's internal topics match only with IncludeInternalTopics. A new topic is noticed within MetadataMaxAge.
func (c *Consumer) SubscribePattern(include string, exclude ...string) error {
	return c.setPattern(subscription.ModeGroup, include, exclude)
}

// AssignPattern is like AssignTopics, for the topics that SubscribePattern would select.
func (c *Consumer) AssignPattern(include string, exclude ...string) error {
	return c.setPattern(subscription.ModeWholeTopics, include, exclude)
}

func (c *Consumer) setPattern(mode subscription.Mode, include string, exclude []string) error {
	pattern, err := subscription.NewPattern(include, exclude)
	if err != nil {
		return err
	}
	return c.changeSubscription(func(r subscription.Revocation) error { return c.state.SubscribePattern(mode, pattern, r) })
}

// AssignTopics reads every partition of the topics, including ones that are added later, without joining a group.
// OnAssigned is called as partitions are found.
func (c *Consumer) AssignTopics(topics ...string) error {
	if err := checkTopics(topics); err != nil {
		return err
	}
	return c.changeSubscription(func(r subscription.Revocation) error {
		return c.state.Subscribe(subscription.ModeWholeTopics, topics, r)
	})
}

// Assign reads exactly these partitions, without joining a group. Those that were assigned already keep their
// positions. With a GroupID, partitions start from the group's commits and can be committed, as long as the group has
// no members.
func (c *Consumer) Assign(partitions ...TopicPartition) error {
	topics := slices.Collect(maps.Keys(kafka.ByTopic(slices.Values(partitions))))
	if err := checkTopics(topics); err != nil {
		return err
	}
	if i := slices.IndexFunc(partitions, func(tp TopicPartition) bool { return tp.Partition < 0 }); i >= 0 {
		return fmt.Errorf("topic %q: partition %d is negative", partitions[i].Topic, partitions[i].Partition)
	}
	return c.changeSubscription(func(r subscription.Revocation) error {
		if c.state.Mode() == subscription.ModeManual { // partitions that are dropped get no OnRevoked, and so no other commit
			c.group.Commits.AutoCommit(c.state.All(), coordinator.RenewalInterval, r.At)
		}
		return c.state.Assign(partitions, r)
	})
}

// AddTopics adds topics to those that were given to Subscribe or AssignTopics. Unlike a second call of those, it cannot undo
// another goroutine's change.
func (c *Consumer) AddTopics(topics ...string) error {
	if err := checkTopicNames(topics); err != nil {
		return err
	}
	return c.editTopics(func(current []string) []string { return append(current, topics...) })
}

// RemoveTopics is the reverse of AddTopics: the topics' partitions are revoked, as in a rebalance. It ignores a topic that is
// not subscribed to. With no topic left, a member stays in its group, and Poll waits.
func (c *Consumer) RemoveTopics(topics ...string) error {
	return c.editTopics(func(current []string) []string {
		return slices.DeleteFunc(current, func(topic string) bool { return slices.Contains(topics, topic) })
	})
}

func (c *Consumer) editTopics(edit func(current []string) []string) error {
	return c.changeSubscription(func(r subscription.Revocation) error {
		switch mode := c.state.Mode(); {
		case mode == subscription.ModeNone:
			return ErrNotSubscribed
		case mode == subscription.ModeManual, c.state.Pattern() != nil:
			return errors.New("AddTopics and RemoveTopics require Subscribe or AssignTopics, not a pattern or Assign")
		default:
			return c.state.Subscribe(mode, edit(slices.Clone(c.state.Topics())), r)
		}
	})
}

func checkTopics(topics []string) error {
	if len(topics) == 0 {
		return errors.New("no topics were given: to stop reading, call Unsubscribe")
	}
	return checkTopicNames(topics)
}

func checkTopicNames(topics []string) error {
	for _, topic := range topics {
		if !isLegalName(topic) {
			return fmt.Errorf("the topic name %q is not %s", topic, legalName)
		}
	}
	return nil
}

func (c *Consumer) changeSubscription(change func(subscription.Revocation) error) error {
	if err := c.checkAllowed(OpSubscribe); err != nil {
		return err
	}
	return c.updateIfOpen(func(now time.Time) error {
		if c.isClosing() {
			return ErrClosed
		}
		if err := change(c.group.Membership.Revocation(now)); err != nil {
			return err
		}
		c.applySubscription(now)
		return nil
	})
}

// applySubscription passes a new subscription to the membership and the metadata.
func (c *Consumer) applySubscription(now time.Time) {
	topics, hasPattern := c.state.Topics(), c.state.Pattern() != nil
	if hasPattern {
		topics = nil
	}
	c.cluster.WatchAll(hasPattern)
	c.cluster.Watch(metadata.WatcherConsumer, topics)
	c.group.OnSubscriptionChange(now)
}

// Unsubscribe revokes every partition and, unless the member is static, leaves the group. Like Close, it takes back the
// last poll's records if they are not done, runs OnRevoked, and waits for commits. Afterwards the consumer can subscribe
// or assign afresh.
//
// If a callback is still running after a second, as when it is the caller, Unsubscribe returns, and the next Poll or
// Close does the rest.
func (c *Consumer) Unsubscribe(ctx context.Context) error {
	if err := c.checkAllowed(OpSubscribe); err != nil {
		return err
	}
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	err := c.query(func() error {
		if c.isClosing() {
			return ErrClosed
		}
		c.beginUnsubscribe(ErrRevoked)
		return nil
	})
	if err != nil {
		return err
	}
	isComplete, err := c.runRevocationCallbacks(ctx)
	if isComplete && c.waitUntilLeft(ctx) != nil {
		return errors.Join(err, c.cluster.WrapContextError(ctx, nil))
	}
	return err
}

// beginUnsubscribe ends the subscription, and cancels the holds with cause. It needs the lock.
func (c *Consumer) beginUnsubscribe(cause error) {
	now := time.Now()
	c.state.RewindAll()
	if c.state.Mode() == subscription.ModeManual {
		c.group.Commits.AutoCommit(c.state.All(), 0, now)
	}
	c.state.Unsubscribe(subscription.Revocation{At: now, Cause: cause})
	c.applySubscription(now)
}

// runRevocationCallbacks runs the callbacks that are due after beginUnsubscribe. It reports whether it ran them all, which it
// does not if another callback keeps running.
func (c *Consumer) runRevocationCallbacks(ctx context.Context) (isComplete bool, err error) {
	for {
		cb, isIdle := c.waitToClaimCallback(ctx)
		if cb == nil {
			return isIdle, err
		}
		err = errors.Join(err, c.runCallback(cb))
		if ctx.Err() != nil && c.query(func() bool { return len(c.callbacks.commits) > 0 }) {
			return false, err // a commit callback that commits again could run indefinitely
		}
	}
}

// waitToClaimCallback waits for up to callbackTimeout until no callback is running, and then returns the next, or nil.
func (c *Consumer) waitToClaimCallback(ctx context.Context) (cb *callback, isIdle bool) {
	timeout := callbackTimeout
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		timeout = min(timeout, time.Until(deadline)/2) // the rest is for committing and leaving
	}
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.waitUntil(waitCtx, func() bool {
		if c.callbacks.isRunning {
			return false
		}
		cb, _ = c.claimCallback(ctx, func(ctx context.Context) context.Context { return ctx }, time.Now())
		return true
	})
	return cb, err == nil
}

// waitUntilLeft waits until the commits have ended and the member has left its group, or another goroutine has subscribed again.
func (c *Consumer) waitUntilLeft(ctx context.Context) error {
	c.update(c.group.Membership.Step)
	isSubscribed := func() bool { return c.state.Mode() != subscription.ModeNone }
	err := c.waitUntil(ctx, func() bool {
		return isSubscribed() || !c.group.Commits.HasUncommittedWork() && !c.group.Membership.IsMember()
	})
	ctx, cancel := context.WithTimeout(ctx, renewalTimeout)
	defer cancel()
	_ = c.waitUntil(ctx, func() bool { return isSubscribed() || c.group.Commits.IsIdle() }) // those offsets are stored already
	return err
}

// Subscription returns the topics that were given to Subscribe or AssignTopics, or that the pattern matches, sorted.
func (c *Consumer) Subscription() []string {
	return c.query(func() []string {
		if c.state.Mode() == subscription.ModeManual {
			return nil
		}
		return slices.Clone(c.state.Topics())
	})
}

// Assignment returns the consumer's partitions, sorted.
func (c *Consumer) Assignment() []TopicPartition {
	return c.query(func() []TopicPartition {
		return subscription.Names(c.state.All(), (*subscription.Partition).IsAssigned)
	})
}
