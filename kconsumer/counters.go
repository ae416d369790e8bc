package kconsumer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/internal/meter"
)

// activity is the part of the control state that Poll and Stats keep for themselves.
type activity struct {
	recordCount, jumpCount int64
	recordRate, byteRate   meter.Meter
	hasReturnedError       bool // by the last poll, so records go first in the next
}

func (c *Consumer) updateRates(now time.Time) { c.observeRates(now, c.fetcher.FetchedBytes()) }

func (c *client) observeRates(now time.Time, fetchedBytes int64) {
	age := now.Sub(c.createdAt)
	c.activity.recordRate.Observe(age, c.activity.recordCount)
	c.activity.byteRate.Observe(age, fetchedBytes)
}

// counters is what Stats reports of events outside the lock. It is safe for concurrent use.
type counters struct {
	polls, commits atomic.Int64
	errors         errorCounter
}

func (c *counters) countPoll(ctx context.Context, err error) {
	c.polls.Add(1)
	if err != nil && !errors.Is(err, ctx.Err()) && !errors.Is(err, ErrClosed) {
		c.errors.add(err.Error(), func(s *ErrorStats) { s.Poll++ })
	}
}

func (c *counters) countCommit(commit *coordinator.Commit, err error) {
	if err != nil {
		c.errors.add(err.Error(), func(s *ErrorStats) { s.Commit++ })
	} else if !commit.IsEmpty() {
		c.commits.Add(1)
	}
}

type errorCounter struct {
	mu    sync.Mutex
	stats ErrorStats
}

func (c *errorCounter) add(text string, increment func(*ErrorStats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	increment(&c.stats)
	c.stats.Last, c.stats.LastAt = text, time.Now()
}

func (c *errorCounter) getStats() ErrorStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// warningCounter counts warnings on their way to the log, so that the count and the log cannot disagree.
type warningCounter struct {
	slog.Handler
	counter *errorCounter
}

func (w warningCounter) Enabled(ctx context.Context, level slog.Level) bool {
	return level == slog.LevelWarn || w.Handler.Enabled(ctx, level)
}

func (w warningCounter) Handle(ctx context.Context, r slog.Record) error {
	if r.Level == slog.LevelWarn {
		text := r.Message
		for attr := range r.Attrs {
			text += " " + attr.String()
		}
		w.counter.add(text, func(s *ErrorStats) { s.Warnings++ })
	}
	if !w.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return w.Handler.Handle(ctx, r)
}

func (w warningCounter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningCounter{w.Handler.WithAttrs(attrs), w.counter}
}

func (w warningCounter) WithGroup(name string) slog.Handler {
	return warningCounter{w.Handler.WithGroup(name), w.counter}
}
