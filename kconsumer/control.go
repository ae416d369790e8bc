package kconsumer

import (
	"context"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
)

// This file owns the lock of the control state. The lock is never held across I/O, decoding, a wait or the application's code.

// controller is the part of the control state that differs between Consumer and ShareConsumer. Its unexported methods need the lock.
type controller interface {
	Stats() Stats
	// beginUpdate applies the data path's changes to the subscription.
	beginUpdate()
	// endUpdate ends each critical section. It passes the subscription's changes to the data path, and may queue requests.
	endUpdate()
	// stepManagers does the work that is due, and returns when to call it again if nothing changes.
	stepManagers(now time.Time) (deadline time.Time)
}

func (c *Consumer) beginUpdate() { c.collector.SyncEndOffsets() }

func (c *Consumer) endUpdate() {
	if !c.group.Commits.IsIdle() {
		c.group.SendNextCommit(time.Now())
	}
	c.queueJumps()
	if c.rootCtx.Err() == nil {
		c.collector.SyncPartitions()
	}
}

func (c *Consumer) stepManagers(now time.Time) (deadline time.Time) {
	return backoff.Earliest(c.group.Step(now), c.offsetFetcher.Step(now))
}

// update runs change as one critical section, with the subscription's end offsets up to date.
func (c *client) update(change func(now time.Time)) {
	c.withLock(func() {
		c.controller.beginUpdate()
		change(time.Now())
	})
}

// withLock runs change as one critical section, and then writes what it has logged.
func (c *client) withLock(change func()) {
	defer c.logs.Flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.dispatchChanges()
}

// dispatchChanges ends each critical section. It starts the managers' requests, passes the subscription's changes to the data
// path, and wakes the goroutines that those concern.
func (c *client) dispatchChanges() {
	c.controller.endUpdate()
	if c.rootCtx.Err() == nil {
		for _, request := range c.requests.Take() {
			c.requestRunner.Go(func() { c.update(request()) })
		}
	}
	needsStep, hasProgress := c.state.TakeChanges()
	if needsStep {
		c.stepDue.Notify()
	}
	if hasProgress {
		c.progress.Broadcast()
	}
}

// updateIfOpen is update for a method that fails with ErrClosed after Close.
func (c *client) updateIfOpen(change func(now time.Time) error) (err error) {
	c.update(func(now time.Time) {
		if c.rootCtx.Err() != nil {
			err = ErrClosed
		} else {
			err = change(now)
		}
	})
	return err
}

// query returns what get reads from the control state.
func (c *client) query[T any](get func() T) (result T) {
	c.update(func(time.Time) { result = get() })
	return result
}

// waitUntil evaluates condition under the lock after each change, until it is true or ctx ends.
func (c *client) waitUntil(ctx context.Context, condition func() bool) error {
	for {
		version := c.progress.Version()
		if c.query(condition) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		c.progress.Wait(ctx, version, time.Time{})
	}
}

// runControlLoop steps the managers after each change of the control state, and at the deadlines that they return. Each step
// compares the state with what it should be, so changes that come together cost one step, and none can be missed.
func (c *client) runControlLoop() {
	for deadline := (time.Time{}); c.rootCtx.Err() == nil; {
		async.Wait(c.rootCtx, c.stepDue, deadline)
		_ = c.updateIfOpen(func(now time.Time) error { // ErrClosed ends the loop
			deadline = c.controller.stepManagers(now)
			return nil
		})
	}
}

// applyMetadata applies a new snapshot of the cluster before anything else can act on it.
func (c *client) applyMetadata() {
	c.update(func(now time.Time) { c.state.ApplyMetadata(c.cluster.Snapshot(), c.membership.Revocation(now)) })
}

// reportError gives an error of a background goroutine to Poll.
func (c *client) reportError(err error) { c.withLock(func() { c.state.ReportError(err) }) }
