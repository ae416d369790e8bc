package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// shareEndCheckInterval is the time between two requests for the group's lag under --until-end.
	shareEndCheckInterval = 200 * time.Millisecond

	// A broker reports no start offset or lag for a partition before its first acknowledgement. Such a partition counts as
	// finished after maxIdleCheckCount consecutive checks in which this member has had partitions and no records.
	maxIdleCheckCount = 15
)

// checkShareFlags rejects the flags that a share group cannot honour.
func checkShareFlags(flags *pflag.FlagSet, groupID string) error {
	const startAdvice = "the group has one start for all members, which 'kconsume reset --share' sets"
	var errs []error
	for _, conflict := range [][2]string{
		{"from-beginning", startAdvice}, {"offset", startAdvice}, {"since", startAdvice},
		{"until", "a share group has no record order"}, {"pattern", "a share group subscribes to topics by name"},
		{"partition", "the broker assigns the partitions"},
	} {
		if flags.Changed(conflict[0]) {
			errs = append(errs, fmt.Errorf("--%s cannot be used with --share: %s", conflict[0], conflict[1]))
		}
	}
	if groupID == "" {
		errs = append(errs, errors.New("--share: requires --group"))
	}
	return errors.Join(errs...)
}

// shareRunner is one run of a share consumer into a printer.
type shareRunner struct {
	consumeSpec
	session  *session
	consumer *kconsumer.ShareConsumer
	printer  *printer
}

// consumeShare is consume for a share group. It accepts a record once that is written, and Close releases the others.
func consumeShare(ctx context.Context, env environment, spec consumeSpec) (err error) {
	config := spec.config
	config.DefaultAPITimeout = cmp.Or(config.DefaultAPITimeout, defaultAPITimeout)
	config.MaxPollRecords = cmp.Or(config.MaxPollRecords, defaultMaxPollRecords)
	config.ShareAcknowledgeMode = kconsumer.AcknowledgeExplicit
	config.ShareAcquireMode = kconsumer.AcquireRecordLimit // a record that is acquired and not printed loses a delivery attempt
	r := &shareRunner{consumeSpec: spec}
	r.consumer, err = kconsumer.NewShareConsumer(config)
	if err != nil {
		return newConfigUsageError(err)
	}
	err = runSession(ctx, env, withoutMembership(spec.config), spec.selection.topics, func(s *session) error {
		r.session, r.printer = s, newPrinter(s.output, spec)
		return r.run(ctx)
	})
	return spec.finishRun(ctx, err, r.consumer.CloseContext)
}

// run returns the reason that consuming ended.
func (r *shareRunner) run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	background.Go(func() { stop(r.printer.output.waitForClosedPipe(ctx)) })
	if r.untilEnd {
		background.Go(func() { stop(r.waitForEnd(ctx)) })
	}
	err := r.consumer.Subscribe(r.selection.topics...)
	for remaining := r.count; err == nil; {
		var written int
		written, err = r.printPoll(ctx, int(min(remaining, math.MaxInt32)))
		remaining -= int64(written)
		if err == nil && remaining == 0 {
			return errReachedEnd
		}
	}
	if errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// printPoll prints one poll of at most limit records, and accepts those that were written.
func (r *shareRunner) printPoll(ctx context.Context, limit int) (written int, err error) {
	records, err := r.pollThroughOutage(func() (kconsumer.Records, error) { return r.consumer.PollAtMost(ctx, limit) })
	if err != nil {
		return 0, err
	}
	defer records.Release()
	written, err = r.printer.print(records, limit, func(int) bool { return true })
	if written > 0 && r.printer.output.mode.IsRegular() {
		if syncErr := r.printer.output.syncFile(); syncErr != nil {
			return 0, errors.Join(err, syncErr)
		}
	}
	return written, cmp.Or(r.acceptFirst(records, written), err)
}

func (r *shareRunner) acceptFirst(records kconsumer.Records, count int) error {
	if count == records.Len() {
		return r.consumer.AcknowledgeAll(records, kconsumer.AcknowledgeAccept)
	}
	for i := range count {
		if err := r.consumer.Acknowledge(records.At(i), kconsumer.AcknowledgeAccept); err != nil {
			return err
		}
	}
	return nil
}

// waitForEnd returns errReachedEnd once the group, with all its members, has finished the records that exist now.
func (r *shareRunner) waitForEnd(ctx context.Context) error {
	pending, err := r.selection.filterAllPartitions(r.selection.topics, r.session.topics)
	if err != nil {
		return err
	}
	starts, startErr := r.session.consumer.BeginningOffsets(ctx, pending...)
	ends, endErr := r.session.consumer.HighWatermarks(ctx, pending...)
	if err := errors.Join(startErr, endErr); err != nil {
		return fmt.Errorf("waiting for the end: %w", err)
	}
	var idleCheckCount int
	var acquiredCount int64
	return runPeriodically(ctx, shareEndCheckInterval, func() error {
		lags, err := r.consumer.Lag(ctx, r.selection.topics...)
		if err != nil {
			return fmt.Errorf("waiting for the end: %w", err)
		}
		idleCheckCount++
		if stats := r.consumer.Stats().Share; stats.Acquired > acquiredCount || stats.Unacknowledged > 0 || len(r.consumer.Assignment()) == 0 {
			idleCheckCount, acquiredCount = 0, stats.Acquired
		}
		isFinished := map[kconsumer.TopicPartition]bool{}
		for _, p := range lags {
			tp := kconsumer.TopicPartition{Topic: p.Topic, Partition: p.Partition}
			isFinished[tp] = p.Lag == 0 || p.StartOffset >= ends[tp] || p.StartOffset < 0 && idleCheckCount >= maxIdleCheckCount
		}
		pending = slices.DeleteFunc(pending, func(tp kconsumer.TopicPartition) bool { return isFinished[tp] || starts[tp] >= ends[tp] })
		if len(pending) == 0 {
			return errReachedEnd
		}
		return nil
	})
}
