package kconsumer

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Pause stops Poll from returning the partitions' records, with no rebalance. A partition that is revoked comes back
// unpaused, and under the eager protocol every rebalance revokes them all.
func (c *Consumer) Pause(partitions ...TopicPartition) error {
	if err := c.checkAllowed(OpPause); err != nil {
		return err
	}
	return c.forEachAssigned(partitions, func(_ int, p *subscription.Partition) { p.SetPaused(true) })
}

// Resume undoes Pause, PauseTopics or PauseAll for the partitions.
func (c *Consumer) Resume(partitions ...TopicPartition) error {
	if err := c.checkAllowed(OpPause); err != nil {
		return err
	}
	return c.forEachAssigned(partitions, func(_ int, p *subscription.Partition) { p.SetPaused(false) })
}

// PauseAll pauses every partition, including any that is assigned before ResumeAll. Keep polling meanwhile, to stay in
// the group.
func (c *Consumer) PauseAll() { c.setAllPaused(true) }

// ResumeAll resumes every partition, however it was paused. It does not affect SetBackpressure.
func (c *Consumer) ResumeAll() { c.setAllPaused(false) }

func (c *Consumer) setAllPaused(paused bool) {
	if err := c.checkAllowed(OpPause); err != nil {
		c.config.Logger.Error("PauseAll or ResumeAll was refused", "error", err)
		return
	}
	c.withLock(func() { c.state.PauseAll(paused) })
}

// Paused returns the partitions that are paused, sorted.
func (c *Consumer) Paused() []TopicPartition {
	isPaused := func(p *subscription.Partition) bool { return p.IsAssigned() && p.IsPaused() }
	return c.query(func() []TopicPartition { return subscription.Names(c.state.All(), isPaused) })
}

// PauseTopics pauses every partition of the topics, including any that is assigned before ResumeTopics or ResumeAll. The
// topics need not be subscribed to yet.
func (c *Consumer) PauseTopics(topics ...string) error { return c.setTopicsPaused(topics, true) }

// ResumeTopics resumes every partition of the topics, however it was paused.
func (c *Consumer) ResumeTopics(topics ...string) error { return c.setTopicsPaused(topics, false) }

func (c *Consumer) setTopicsPaused(topics []string, isPaused bool) error {
	if err := c.checkAllowed(OpPause); err != nil {
		return err
	}
	if err := checkTopicNames(topics); err != nil {
		return err
	}
	return c.updateIfOpen(func(time.Time) error {
		c.state.PauseTopics(topics, isPaused)
		return nil
	})
}

// PausedTopics returns the topics for which PauseTopics is in effect, sorted.
func (c *Consumer) PausedTopics() []string { return c.query(c.state.PausedTopics) }

// SetBackpressure applies or releases a second pause, for code that queues records for its callers and lets them pause too.
// A partition delivers only when it has neither, and each is unaffected by the other's methods. Paused does not list it.
// Like a pause, it ends when the partition is revoked.
func (c *Consumer) SetBackpressure(isApplied bool, partitions ...TopicPartition) error {
	if err := c.checkAllowed(OpPause); err != nil {
		return err
	}
	return c.forEachAssigned(partitions, func(_ int, p *subscription.Partition) { p.SetBackpressure(isApplied) })
}
