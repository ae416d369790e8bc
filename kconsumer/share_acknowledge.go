package kconsumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// shareCommit is a commit that no caller waits for.
type shareCommit struct {
	*fetcher.ShareCommit
	callback func(error) // may be nil
}

// Acknowledge accepts, releases or rejects a record that Poll returned, or renews its lock. It does no I/O: the acknowledgement
// is sent in the background, within about 100 ms. It reads only r's Topic, Partition, Offset and Ownership, so it may follow
// [kafka.Records.Release].
//
// The error wraps ErrNotAcquired if r awaits no acknowledgement. Any later failure is reported as an [*AcknowledgeError].
//
// Locks are renewed automatically for MaxPollInterval, so only longer work needs AcknowledgeRenew, which restarts that time. It
// fails at once if the lock is lost or cannot be renewed.
func (c *ShareConsumer) Acknowledge(r Record, ackType AcknowledgeType) error {
	if err := c.beginAcknowledge(ackType); err != nil {
		return err
	}
	return c.fetcher.Acknowledge(getRange(r), ackType)
}

func getRange(r Record) recordspan.Range {
	return recordspan.Range{Topic: r.Topic, Partition: r.Partition, Ownership: uint64(r.Ownership), First: r.Offset, Last: r.Offset}
}

// AcknowledgeOffset is Acknowledge for the latest unacknowledged delivery of the record at that offset.
func (c *ShareConsumer) AcknowledgeOffset(tp TopicPartition, offset int64, ackType AcknowledgeType) error {
	return c.Acknowledge(Record{Topic: tp.Topic, Partition: tp.Partition, Offset: offset}, ackType)
}

// AcknowledgeAll is Acknowledge for each of records that has no acknowledgement yet. Its time does not depend on their number.
func (c *ShareConsumer) AcknowledgeAll(records Records, ackType AcknowledgeType) error {
	if err := c.beginAcknowledge(ackType); err != nil {
		return err
	}
	return c.fetcher.AcknowledgeRanges(kafka.DeliveredRanges(records), ackType)
}

func (c *ShareConsumer) beginAcknowledge(ackType AcknowledgeType) error {
	switch {
	case ackType < AcknowledgeAccept || ackType > AcknowledgeRenew:
		return fmt.Errorf("%v is not AcknowledgeAccept, AcknowledgeRelease, AcknowledgeReject or AcknowledgeRenew", ackType)
	case c.isClosing():
		return ErrClosed
	case ackType == AcknowledgeRenew: // shows that the application has not stalled
		c.withLock(func() {
			if !c.isPolling.Load() {
				c.membership.OnPoll(time.Now())
			}
		})
	}
	return nil
}

// acceptImplicitly accepts the last poll's records under AcknowledgeImplicit. It needs the lock.
func (c *ShareConsumer) acceptImplicitly() {
	if c.config.ShareAcknowledgeMode == AcknowledgeImplicit {
		c.fetcher.AcceptDelivered()
	}
}

// LockDuration returns the group's share.record.lock.duration.ms, which is known after the first ShareFetch response.
func (c *ShareConsumer) LockDuration() (duration time.Duration, isKnown bool) {
	stats, _, _ := c.fetcher.Stats()
	return stats.LockDuration, stats.LockDuration > 0
}

// LockDeadline returns when r's lock ends unless it is renewed. The broker's own deadline is no earlier. isHeld is false once
// r is acknowledged, or its lock is lost.
func (c *ShareConsumer) LockDeadline(r Record) (deadline time.Time, isHeld bool) {
	return c.fetcher.LockDeadline(getRange(r))
}

// CommitSync accepts the last poll's records under AcknowledgeImplicit, sends all acknowledgements so far, and waits for their
// results. It also runs the callbacks of earlier commits. If ctx has ended already, it does nothing.
//
// Retriable errors are retried until the locks expire, and it waits until ctx's deadline or else DefaultAPITimeout. The error
// is an [*AcknowledgeError] if any acknowledgement has failed that Poll or an earlier commit has not reported.
func (c *ShareConsumer) CommitSync(ctx context.Context) error {
	var commit *fetcher.ShareCommit
	err := c.query(func() (err error) {
		if ctx.Err() != nil && !c.isClosing() {
			return ctx.Err()
		}
		commit, err = c.beginCommit()
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	return c.waitForCommit(ctx, commit)
}

// CommitAsync is like CommitSync, but returns at once. The result goes to callback, or if that is nil, a failure goes to
// Config.OnCommitError. Callbacks run in commit order, inside Poll, CommitSync, Unsubscribe or Close. The only error is ErrClosed.
func (c *ShareConsumer) CommitAsync(callback func(error)) error {
	return c.query(func() error {
		commit, err := c.beginCommit()
		if err == nil {
			c.commits = append(c.commits, shareCommit{commit, callback})
		}
		return err
	})
}

// beginCommit needs the lock.
func (c *ShareConsumer) beginCommit() (*fetcher.ShareCommit, error) {
	if c.isClosing() {
		return nil, ErrClosed
	}
	if !c.isPolling.Load() { // a running Poll has accepted the previous one, and its own records have not been returned
		c.acceptImplicitly()
	}
	return c.fetcher.Commit(), nil
}

// waitForCommit returns the result of commit. If ctx ends first, the commit continues as an asynchronous one.
func (c *ShareConsumer) waitForCommit(ctx context.Context, commit *fetcher.ShareCommit) error {
	if c.waitUntil(ctx, commit.IsDone) != nil {
		c.withLock(func() { c.commits = append(c.commits, shareCommit{ShareCommit: commit}) })
		return c.cluster.WrapContextError(ctx, nil)
	}
	c.runCommitCallbacks()
	return newAcknowledgeError(commit.Failures())
}

// runCommitCallbacks runs the callbacks of the commits that are done, unless a running Poll will.
func (c *ShareConsumer) runCommitCallbacks() {
	if !c.isPolling.Load() {
		c.runCallbacks(false)
	}
}

func newAcknowledgeError(failures []AcknowledgeResult) error {
	if len(failures) == 0 {
		return nil
	}
	return &AcknowledgeError{Failed: failures}
}

// runCallbacks reports the results of the asynchronous commits that are done, and if includesUncommitted is set, the failures
// that no commit has. It does nothing while another goroutine runs a callback, which then runs these too.
func (c *ShareConsumer) runCallbacks(includesUncommitted bool) {
	for {
		var run func()
		c.withLock(func() {
			if !c.isCallbackBusy {
				run = c.takeCallback(includesUncommitted)
				c.isCallbackBusy = run != nil
			}
		})
		if run == nil {
			return
		}
		func() {
			defer c.withLock(func() { c.isCallbackBusy = false })
			run()
		}()
	}
}

// takeCallback returns the next callback that is due, or nil. It needs the lock.
func (c *ShareConsumer) takeCallback(includesUncommitted bool) (run func()) {
	if c.isClosing() && !c.shutdown.isComplete { // Close returns the failures that have no callback
		return nil
	}
	var callback func(error)
	var err error
	if len(c.commits) > 0 && c.commits[0].IsDone() {
		callback, err = c.commits[0].callback, newAcknowledgeError(c.commits[0].Failures())
		c.commits = slices.Delete(c.commits, 0, 1)
	} else if !includesUncommitted {
		return nil
	} else if err = newAcknowledgeError(c.fetcher.TakeFailures()); err == nil {
		return nil
	}
	return func() {
		switch {
		case callback != nil:
			callback(err)
		case err == nil:
		case c.config.OnCommitError != nil:
			c.config.OnCommitError(err)
		default:
			c.config.Logger.Error("acknowledgements failed", "group", c.config.GroupID, "error", err)
		}
	}
}

// takeFailuresAtClose removes and returns the failures that no callback will get. It needs the lock, and the fetcher must have ended.
func (c *ShareConsumer) takeFailuresAtClose() (failures []AcknowledgeResult) {
	c.commits = slices.DeleteFunc(c.commits, func(commit shareCommit) bool {
		if commit.callback == nil {
			failures = append(failures, commit.Failures()...)
		}
		return commit.callback == nil
	})
	return append(failures, c.fetcher.TakeFailures()...)
}
