package kconsumer

import (
	"context"
	"errors"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// pollCall is the state of one call of Poll.
type pollCall struct {
	ctx        context.Context
	start      time.Time
	hasStarted bool // it has set isPolling

	// The result of the last attempt, of which at most one is set.
	records  Records
	err      error
	callback *callback

	deadline time.Time // if none is, the latest time for the next attempt
}

// Poll waits for records, and returns up to MaxPollRecords of them or an error, never both. Calling it with a live
// context counts the last poll's records as done. It also runs any callbacks that are due.
//
// When ctx ends, the error is ctx.Err() itself, except that a deadline gives ErrUnreachable if no broker can be reached.
// Any other error is for the application to act on or log. Unless [IsFatal] is true of it, polling can continue.
func (c *Consumer) Poll(ctx context.Context) (Records, error) {
	if err := c.checkAllowed(OpPoll); err != nil {
		return Records{}, err
	}
	call := pollCall{ctx: ctx, start: time.Now()}
	defer func() {
		if call.hasStarted {
			c.telemetry.RecordPollEnd()
			c.isPolling.Store(false)
		}
	}()
	records, err := c.poll(&call)
	if !call.hasStarted {
		return Records{}, err
	}
	c.counters.countPoll(ctx, err)
	if hook := c.config.Trace.PollDone; hook != nil {
		info := PollInfo{Start: call.start, Duration: time.Since(call.start), Records: records, Err: err}
		c.undoPollOnPanic(func() { hook(ctx, info) })
	}
	return records, err
}

// poll alternates between attempts, each one critical section, and the callback or wait that an attempt calls for.
func (c *Consumer) poll(call *pollCall) (Records, error) {
	for now := call.start; ; now = time.Now() {
		version := c.progress.Version()
		c.withLock(func() { c.attemptPoll(call, now) })
		switch {
		case call.err != nil:
			return Records{}, call.err
		case call.callback != nil:
			if err := c.runCallback(call.callback); err != nil {
				return Records{}, err
			}
		case call.records.Len() > 0:
			if records := c.intercept(call.ctx, call.records); records.Len() > 0 {
				return records, nil
			}
		default:
			c.progress.Wait(call.ctx, version, call.deadline)
			continue
		}
		if call.ctx.Err() != nil && !c.isClosing() {
			return Records{}, c.explainPollTimeout(call.ctx.Err())
		}
	}
}

// attemptPoll sets call's result. It needs the lock.
func (c *Consumer) attemptPoll(call *pollCall, now time.Time) {
	call.records, call.callback = Records{}, nil
	if !call.hasStarted {
		call.err = c.beginPoll(call.ctx)
		if call.err != nil {
			return
		}
		call.hasStarted = true
	}
	c.group.Membership.OnPoll(now)
	if c.isClosing() {
		call.err = ErrClosed
		return
	}
	call.callback, call.deadline = c.claimCallback(call.ctx, context.WithoutCancel, now)
	if call.callback != nil {
		return
	}
	if !c.callbacks.isRunning {
		call.records, call.err = c.takeRecordsOrError(now)
	}
	switch {
	case call.err != nil:
	case call.records.Len() > 0:
		c.activity.recordCount += int64(call.records.Len())
		c.updateRates(now)
		c.callbacks.isRunning = len(c.config.Interceptors) > 0 // until intercept has returned
	default:
		call.err = c.prepareToWait(call, now)
	}
}

func (c *Consumer) beginPoll(ctx context.Context) error {
	err := c.claimPoll(ctx)
	if err == nil {
		c.state.FinishPoll()
	}
	return err
}

// claimPoll sets isPolling, or returns why Poll may not start. It needs the lock.
func (c *client) claimPoll(ctx context.Context) error {
	switch {
	case c.isClosing():
		return ErrClosed
	case c.isPolling.Load():
		return ErrConcurrentPoll
	case ctx.Err() != nil:
		return ctx.Err()
	}
	c.isPolling.Store(true)
	c.telemetry.RecordPollStart()
	return nil
}

// takeRecordsOrError returns buffered records or a queued error. The two alternate, so that neither can starve the other.
func (c *Consumer) takeRecordsOrError(now time.Time) (records Records, err error) {
	if err := c.state.FatalError(); err != nil {
		return Records{}, err
	}
	if c.state.Mode() == subscription.ModeNone {
		return Records{}, ErrNotSubscribed
	}
	if !c.activity.hasReturnedError {
		err = c.state.TakeError()
	}
	if err == nil {
		records, err = c.collector.Collect(c.config.MaxPollRecords, now)
	}
	if err == nil && records.Len() == 0 {
		err = c.state.TakeError()
	}
	c.activity.hasReturnedError = err != nil
	return records, err
}

// prepareToWait sets call's deadline, or returns why Poll must stop waiting.
func (c *client) prepareToWait(call *pollCall, now time.Time) error {
	if err := call.ctx.Err(); err != nil {
		return c.explainPollTimeout(err)
	}
	outageDeadline := now.Add(c.config.DefaultAPITimeout)
	if since, outage := c.cluster.Outage(); outage != nil {
		if since.Before(call.start) {
			since = call.start
		}
		outageDeadline = since.Add(c.config.DefaultAPITimeout)
		if !now.Before(outageDeadline) {
			return outage
		}
	}
	call.deadline = backoff.Earliest(call.deadline, outageDeadline)
	c.membership.OnPollBlocked()
	return nil
}

// explainPollTimeout replaces the error of a context whose deadline has passed with the cluster's outage, if there is one.
func (c *client) explainPollTimeout(ctxErr error) error {
	if _, outage := c.cluster.Outage(); outage != nil && errors.Is(ctxErr, context.DeadlineExceeded) {
		return outage
	}
	return ctxErr
}

// intercept returns the records that the interceptors keep, or none if the consumer was closed meanwhile.
func (c *Consumer) intercept(ctx context.Context, records Records) (kept Records) {
	if len(c.config.Interceptors) == 0 {
		return records
	}
	chain, recordCount := interceptors.Chain(c.config.Interceptors), records.Len()
	_ = c.runCallback(&callback{run: func() error { // it returns no error
		c.undoPollOnPanic(func() {
			kept = records.Rewrite(func(r Record) (Record, bool) { return chain.OnConsume(ctx, r) })
		})
		if kept.Len() < recordCount {
			c.withLock(func() { c.excludeDropped(kept) })
		}
		return nil
	}})
	if c.isClosing() {
		return Records{}
	}
	return kept
}

func (c *Consumer) excludeDropped(kept Records) {
	c.state.ExcludeDropped(kept)
	if kept.Len() == 0 {
		c.state.FinishPoll() // the memory is not released, as an interceptor may have kept a record
	}
}

// undoPollOnPanic takes the poll's records back if f panics. The application may recover and poll again without having seen them.
func (c *Consumer) undoPollOnPanic(f func()) {
	hasReturned := false
	defer func() {
		if !hasReturned {
			c.withLock(c.state.UndoPoll)
		}
	}()
	f()
	hasReturned = true
}
