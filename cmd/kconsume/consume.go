package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// The timeouts of a request during a run, and of Close.
const (
	defaultAPITimeout = 30 * time.Second
	closeTimeout      = 10 * time.Second
)

// defaultMaxPollRecords is large because each poll ends with a flush. A poll never
// waits to be full, so it adds no delay.
const defaultMaxPollRecords = 4096

// pauseDelay is how long a group member waits for the output before it pauses its
// partitions and calls Poll again.
const pauseDelay = 50 * time.Millisecond

var errReachedEnd = errors.New("reached the end")

// runner is one run of a consumer into a printer.
type runner struct {
	consumeSpec
	consumer *kconsumer.Consumer
	printer  *printer
	marker   *offsetMarker
	printJob *printJob // in progress, or nil; used only on the goroutine that calls Poll
	log      *slog.Logger
	topics   []string // those selected at the start
	starts   offsets  // start offsets that have not been applied yet
}

// consume prints records until ctx ends, the output is closed, or --count, --until or
// --until-end is satisfied.
func consume(ctx context.Context, env environment, spec consumeSpec) (err error) {
	r := &runner{consumeSpec: spec, log: spec.config.Logger, printer: newPrinter(newOutput(ctx, env.stdout), spec)}
	r.consumer, err = r.newConsumer()
	if err != nil {
		return err
	}
	r.marker = newOffsetMarker(r.consumer, r.printer.output, r.config)
	err = r.run(ctx, env.stderr)
	return r.finishRun(ctx, cmp.Or(r.marker.syncAndMark(), err), r.consumer.CloseContext)
}

// finishRun calls closeConsumer, and returns the result of a run that ended with err.
func (spec *consumeSpec) finishRun(ctx context.Context, err error, closeConsumer func(context.Context) error) error {
	switch {
	case errors.Is(err, errReachedEnd), errors.Is(err, errOutputClosed):
		err = nil
	case isInterrupt(ctx, err):
		err = nil
		if spec.untilEnd {
			spec.config.Logger.Warn("interrupted before the end")
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	closeErr := closeConsumer(ctx)
	if closeErr != nil && err != nil && (errors.Is(err, closeErr) || closeErr.Error() == err.Error()) {
		return err
	}
	return errors.Join(err, closeErr)
}

func isInterrupt(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled))
}

func (r *runner) newConsumer() (*kconsumer.Consumer, error) {
	r.start, r.config.AutoOffsetReset = r.start.resolveResetPolicy(r.config)
	if r.selection.pattern != nil {
		r.config.MetadataMaxAge = cmp.Or(r.config.MetadataMaxAge, patternCheckInterval)
	}
	config := r.config // which keeps DefaultAPITimeout as it was given, for runStartupRequest
	config.DefaultAPITimeout = cmp.Or(config.DefaultAPITimeout, defaultAPITimeout)
	config.MaxPollRecords = cmp.Or(config.MaxPollRecords, defaultMaxPollRecords)
	config.CommitMarkedOnly, config.OnAssigned = true, r.seekToStart
	config.OnRevoked = r.stopPrinting
	config.OnLost = r.stopPrinting
	return newConsumer(config)
}

// stopPrinting is the OnRevoked and OnLost callback. It makes a revocation commit
// exactly the records that were written.
func (r *runner) stopPrinting(ctx context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	if r.printJob != nil {
		r.printJob.skipPartitions(ctx, partitions)
	}
	_ = r.marker.syncAndMark() // its error is permanent, and consume reports it
	return nil
}

// run returns the reason that consuming ended.
func (r *runner) run(ctx context.Context, stderr *console) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	background.Go(func() { stop(r.printer.output.waitForClosedPipe(ctx)) })
	err := r.subscribe(ctx)
	if err == nil {
		background.Go(func() { stop(r.marker.runSyncLoop(ctx)) })
		background.Go(func() { stop(r.reportOpenTransactions(ctx)) })
		if r.untilEnd {
			background.Go(func() { stop(r.waitForEnd(ctx)) })
			background.Go(func() { stop(r.waitForTopicDeletion(ctx)) })
		} else if r.selection.pattern != nil && r.config.GroupID == "" {
			background.Go(func() { stop(r.followPattern(ctx, false)) })
		}
		if r.withProgress {
			background.Go(func() { r.showProgress(ctx, stderr) })
		}
		err = r.printAll(ctx)
	}
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// waitForEnd returns errReachedEnd once the records up to the current end offsets
// are printed.
func (r *runner) waitForEnd(ctx context.Context) error {
	if r.timeLimit != nil {
		return r.waitForTimeLimit(ctx)
	}
	if err := r.consumer.WaitCaughtUp(ctx); err != nil {
		return fmt.Errorf("waiting for the end: %w", err)
	}
	return errReachedEnd
}

// runPeriodically calls check after each interval, until it fails or ctx ends.
func runPeriodically(ctx context.Context, interval time.Duration, check func() error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
		if err := check(); err != nil {
			return err
		}
	}
}

func (r *runner) printAll(ctx context.Context) error {
	for remaining := r.count; remaining > 0; {
		records, err := r.pollRecords(ctx)
		if err != nil {
			return err
		}
		r.timeLimit.pauseStopped(r.consumer, records)
		written, err := r.printRecords(ctx, records, int(min(remaining, int64(records.Len()))))
		records.Release()
		if err != nil {
			return err
		}
		remaining -= int64(written)
	}
	return errReachedEnd
}

func (r *runner) pollRecords(ctx context.Context) (kconsumer.Records, error) {
	return r.pollThroughOutage(func() (kconsumer.Records, error) { return r.consumer.Poll(ctx) })
}

// pollThroughOutage calls poll. Without --until-end, it retries for as long as the
// cluster is unreachable.
func (spec *consumeSpec) pollThroughOutage(poll func() (kconsumer.Records, error)) (kconsumer.Records, error) {
	for {
		records, err := poll()
		if !errors.Is(err, kconsumer.ErrUnreachable) || spec.untilEnd {
			return records, err
		}
		spec.config.Logger.Warn("request failed; retrying", "error", err)
	}
}

// printRecords prints at most limit records, and marks those that were written.
func (r *runner) printRecords(ctx context.Context, records kconsumer.Records, limit int) (written int, err error) {
	if r.config.GroupID == "" && r.timeLimit == nil {
		written, err = r.printer.print(records, limit, func(int) bool { return true })
		r.marker.markWritten(offsetsAfter(records, written))
		return written, err
	}
	active := startPrintJob(r.printer, r.marker, records, limit, r.timeLimit)
	r.printJob = active
	pollErr := r.pollUntilDone(ctx, active.done)
	active.cancelAndWait()
	r.printJob = nil
	return active.written, cmp.Or(active.err, pollErr)
}

// pollUntilDone waits until done is canceled. After pauseDelay it waits inside
// Poll, with all partitions paused, so that a slow reader neither exceeds
// max.poll.interval.ms nor blocks a rebalance.
func (r *runner) pollUntilDone(ctx, done context.Context) error {
	select {
	case <-done.Done():
		return nil
	case <-time.After(pauseDelay):
	}
	r.consumer.PauseAll()
	defer r.consumer.ResumeAll()
	pollCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(done, cancel)()
	_, err := r.pollRecords(pollCtx)
	if errors.Is(err, context.Canceled) && done.Err() != nil {
		return nil
	}
	return err
}
