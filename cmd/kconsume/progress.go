package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// A drain that is over before the first interval shows no progress at all.
const (
	redrawInterval = time.Second
	reportInterval = 10 * time.Second
)

var errDrained = errors.New("the backlog is printed")

// progress reports how much of the initial backlog is printed.
type progress struct {
	*runner
	stderr    *console
	startedAt time.Time
	ends      map[kconsumer.TopicPartition]int64 // each as first seen, so that the target is fixed
	shown     bool
	last      int64 // the count of records in the last report
}

// showProgress reports until the backlog is printed or ctx ends. It redraws one
// line only if nothing else is likely to write to the terminal, as the reader of a
// pipe may.
func (r *runner) showProgress(ctx context.Context, stderr *console) {
	p := progress{runner: r, stderr: stderr, startedAt: time.Now(), ends: map[kconsumer.TopicPartition]int64{}}
	if r.timeLimit != nil {
		p.limitEnds(ctx)
	}
	interval, show := reportInterval, p.report
	if isTerminal(stderr.writer) && r.printer.output.mode&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		interval, show = redrawInterval, p.redraw
	}
	_ = runPeriodically(ctx, interval, func() error { // either way of ending gets the same summary
		remaining, known := p.estimateRemaining()
		if known && remaining == 0 {
			return errDrained
		}
		if written := r.printer.records.Load(); written > 0 {
			show(written, remaining)
		}
		return nil
	})
	if p.shown {
		printMessage(stderr, fmt.Sprintf("wrote %s in %v", p.formatTotals(), time.Since(p.startedAt).Round(100*time.Millisecond)))
	}
}

// limitEnds sets the ends to the offsets at the time limit. After an error, they are the high watermarks.
func (p *progress) limitEnds(ctx context.Context) {
	partitions, _ := p.listSelectedPartitions(ctx)
	found, _ := p.consumer.OffsetsForTimes(ctx, mapToTime(slices.Values(partitions), p.timeLimit.time))
	for tp, first := range found {
		p.ends[tp] = first.Offset
	}
}

func (p *progress) redraw(written, remaining int64) {
	p.shown = true
	p.stderr.setStatus(p.formatStatus(written, remaining))
}

// report prints nothing while no records are written, as when a pager blocks the
// output.
func (p *progress) report(written, remaining int64) {
	if written > p.last {
		p.shown, p.last = true, written
		printMessage(p.stderr, p.formatStatus(written, remaining))
	}
}

// estimateRemaining estimates the unprinted records from offsets. It is not known
// until every partition has been fetched.
func (p *progress) estimateRemaining() (remaining int64, known bool) {
	partitions := p.consumer.Stats().Partitions
	known = len(partitions) > 0
	for _, s := range partitions {
		tp := kconsumer.TopicPartition{Topic: s.Topic, Partition: s.Partition}
		if s.Lag < 0 {
			known = false
			continue
		}
		if _, seen := p.ends[tp]; !seen {
			p.ends[tp] = s.End
		}
		remaining += max(0, p.ends[tp]-s.Position)
	}
	return min(remaining, p.count-p.printer.records.Load()), known
}

func (p *progress) formatStatus(written, remaining int64) string {
	elapsed := time.Since(p.startedAt).Seconds()
	eta := time.Duration(elapsed * float64(remaining) / float64(written) * float64(time.Second))
	return fmt.Sprintf("%d%%, %s, %.0f records/s, %v left",
		100*written/(written+remaining), p.formatTotals(), float64(written)/elapsed, eta.Round(time.Second))
}

func (p *progress) formatTotals() string {
	return fmt.Sprintf("%d records (%.1f MB)", p.printer.records.Load(), float64(p.printer.bytes.Load())/1e6)
}
