package kconsumer

import (
	"context"
	"fmt"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/interceptors"
)

// Poll waits for records, and returns up to MaxPollRecords of them or an error, never both. Under AcknowledgeImplicit, calling
// it with a live context accepts the last poll's records. It also runs any callbacks that are due.
//
// A redelivered record may have a lower offset than one that an earlier poll returned. Errors are as for [Consumer.Poll].
func (c *ShareConsumer) Poll(ctx context.Context) (Records, error) {
	return c.runPoll(ctx, c.config.MaxPollRecords, true)
}

// PollAtMost is like Poll, with MaxPollRecords lowered to maxRecords, which must be positive. Under AcquireRecordLimit it also
// acquires no more, so an application that needs only that many costs no other record a delivery attempt.
func (c *ShareConsumer) PollAtMost(ctx context.Context, maxRecords int) (Records, error) {
	if maxRecords < 1 {
		return Records{}, fmt.Errorf("PollAtMost: maxRecords is %d, and must be at least 1", maxRecords)
	}
	return c.runPoll(ctx, min(maxRecords, c.config.MaxPollRecords), true)
}

// PollBuffered is like Poll, but acquires nothing. If no record is buffered, it waits only for the ShareFetch requests in flight,
// and then returns no records and no error.
//
// Call it in place of Poll to pause and stay in the group. Before Close, calling it until it returns no records saves the
// buffered ones a delivery attempt.
func (c *ShareConsumer) PollBuffered(ctx context.Context) (Records, error) {
	return c.runPoll(ctx, c.config.MaxPollRecords, false)
}

func (c *ShareConsumer) runPoll(ctx context.Context, limit int, mayAcquire bool) (Records, error) {
	call := pollCall{ctx: ctx, start: time.Now()}
	c.withLock(func() {
		call.err = c.claimPoll(ctx)
		if call.err == nil {
			c.acceptImplicitly()
		}
	})
	if call.err != nil {
		return Records{}, call.err
	}
	hasReturned := false
	defer func() {
		// If an interceptor or a hook panics, the application may recover and poll again without having seen the records.
		if !hasReturned {
			_ = c.AcknowledgeAll(call.records, AcknowledgeRelease) // Close releases them too
		}
		c.fetcher.EndPoll()
		c.telemetry.RecordPollEnd()
		c.isPolling.Store(false)
	}()
	c.poll(&call, limit, mayAcquire)
	c.counters.countPoll(ctx, call.err)
	if hook := c.config.Trace.PollDone; hook != nil {
		hook(ctx, PollInfo{Start: call.start, Duration: time.Since(call.start), Records: call.records, Err: call.err})
	}
	hasReturned = true
	return call.records, call.err
}

// poll sets call's result. Records and queued errors alternate, so that neither can starve the other.
func (c *ShareConsumer) poll(call *pollCall, limit int, mayAcquire bool) {
	for {
		version := c.progress.Version()
		c.withLock(func() { c.membership.OnPoll(time.Now()) })
		c.runCallbacks(true)
		c.withLock(func() {
			call.err = c.checkReading()
			if call.err == nil && !c.activity.hasReturnedError {
				call.err = c.state.TakeError()
			}
			c.activity.hasReturnedError = call.err != nil
		})
		if call.err != nil {
			return
		}
		isExhausted := !mayAcquire && !c.fetcher.MayCollect()
		collectedCount := c.collectRecords(call, limit, mayAcquire)
		if call.err != nil || call.records.Len() > 0 {
			return
		}
		needsWait := collectedCount == 0 && !isExhausted && (mayAcquire || c.fetcher.MayCollect())
		c.withLock(func() {
			call.err, call.deadline = c.state.TakeError(), time.Time{}
			c.activity.hasReturnedError = call.err != nil
			if call.err == nil && needsWait {
				call.err = c.prepareToWait(call, time.Now())
			} else if call.err == nil && !isExhausted {
				call.err = call.ctx.Err()
			}
		})
		if call.err != nil || isExhausted {
			return
		}
		if needsWait {
			c.progress.Wait(call.ctx, version, call.deadline)
		}
	}
}

// collectRecords sets call's records to the buffered ones that the interceptors keep. It returns how many it collected.
func (c *ShareConsumer) collectRecords(call *pollCall, limit int, mayAcquire bool) (collectedCount int) {
	call.records = c.fetcher.Collect(limit, mayAcquire)
	collectedCount = call.records.Len()
	if collectedCount > 0 {
		c.withLock(func() {
			c.activity.recordCount += int64(collectedCount)
			c.observeRates(time.Now(), c.fetcher.FetchedBytes())
		})
		c.intercept(call)
	}
	if c.isClosing() { // Close has released the records
		call.records, call.err = Records{}, ErrClosed
	} else if call.records.Len() == 0 {
		call.records = Records{}
	}
	return collectedCount
}

// intercept replaces call's records with those that the interceptors keep, and accepts the others.
func (c *ShareConsumer) intercept(call *pollCall) {
	if len(c.config.Interceptors) == 0 {
		return
	}
	chain := interceptors.Chain(c.config.Interceptors)
	call.records = call.records.Rewrite(func(r Record) (Record, bool) {
		out, keep := chain.OnConsume(call.ctx, r)
		if !keep {
			_ = c.Acknowledge(r, AcknowledgeAccept) // the interceptor may have acknowledged it
		}
		return out, keep
	})
}
