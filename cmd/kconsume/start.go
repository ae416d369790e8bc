package main

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// start is the initial position of a partition without a committed offset.
type start struct {
	kind   startKind
	offset int64     // for atOffset; for beforeEnd, it is negative
	time   time.Time // for atTime
}

type startKind int

const (
	asConfigured startKind = iota // by auto.offset.reset
	atBeginning
	atEnd
	atOffset
	beforeEnd
	atTime
)

// offsets maps partitions to offsets.
type offsets = map[kconsumer.TopicPartition]int64

// timeLayouts are read in the local time zone, unless they have one.
var timeLayouts = []string{
	"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
}

// rangeOptions holds the flags that select a range of each partition.
type rangeOptions struct {
	fromBeginning        bool
	offset, since, until string
}

// parseUntil returns the time of --until, or zero if it was not given.
func (o *rangeOptions) parseUntil(from start, now time.Time) (time.Time, error) {
	if o.until == "" {
		return time.Time{}, nil
	}
	until, err := parseTime("--until", o.until, now)
	if err == nil && from.kind == atTime && !from.time.Before(until) {
		err = fmt.Errorf("--until: %s is not after --since (%s)", until.Format(time.RFC3339), from.time.Format(time.RFC3339))
	}
	return until, err
}

func (o *rangeOptions) start(now time.Time) (start, error) {
	switch {
	case o.since != "":
		t, err := parseTime("--since", o.since, now)
		return start{kind: atTime, time: t}, err
	case o.fromBeginning, o.offset == "beginning", o.offset == "earliest":
		return start{kind: atBeginning}, nil
	case o.offset == "end", o.offset == "latest":
		return start{kind: atEnd}, nil
	case o.offset == "":
		return start{}, nil
	}
	offset, err := strconv.ParseInt(o.offset, 10, 64)
	if err != nil {
		return start{}, fmt.Errorf(`--offset: %q is not a number, "beginning" or "end"`, o.offset)
	}
	if strings.HasPrefix(o.offset, "-") { // "-0" too
		return start{kind: beforeEnd, offset: offset}, nil
	}
	return start{kind: atOffset, offset: offset}, nil
}

// parseTime parses the value of a flag, which its error names.
func parseTime(flag, text string, now time.Time) (time.Time, error) {
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.Add(-time.Duration(days) * 24 * time.Hour), nil
		}
	}
	const millisecondDigits = 13 // fewer are more likely seconds, or an age with no unit
	if milliseconds, err := strconv.ParseUint(text, 10, 63); err == nil && len(text) == millisecondDigits {
		return time.UnixMilli(int64(milliseconds)), nil
	}
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	const forms = "an age (90m, 7d), a time (2026-03-01, 2026-03-01T09:30:00Z) or a timestamp in milliseconds"
	return time.Time{}, fmt.Errorf("%s: %q is not %s", flag, text, forms)
}

// resolveResetPolicy returns the effective start, and the reset policy for
// partitions without a start offset. Those are created later, and must be read
// from their log start; in a group, ResetLatest already does that.
func (s start) resolveResetPolicy(config kconsumer.Config) (start, kconsumer.OffsetReset) {
	if s.kind == asConfigured && (config.AutoOffsetReset == 0 || config.AutoOffsetReset == kconsumer.ResetLatest) {
		s.kind = atEnd
	}
	switch {
	case s.kind == asConfigured:
		return s, config.AutoOffsetReset
	case s.kind == atEnd && config.GroupID != "":
		return start{}, kconsumer.ResetLatest
	}
	return s, kconsumer.ResetEarliest
}

// needsListOffsets reports whether the start requires a ListOffsets request.
func (s start) needsListOffsets() bool {
	return s.kind == atOffset || s.kind == beforeEnd || s.kind == atTime
}

// listOffsets returns the offset of a start that requires ListOffsets, in each
// partition.
func (s start) listOffsets(
	ctx context.Context, c *kconsumer.Consumer, log *slog.Logger, partitions []kconsumer.TopicPartition,
) (offsets, error) {
	ends, err := c.HighWatermarks(ctx, partitions...) // first, so that a record produced concurrently is not skipped
	if err != nil {
		return nil, err
	}
	if s.kind == atTime {
		if s.time.After(time.Now()) {
			log.Warn("--since is in the future", "time", s.time.Format(time.RFC3339))
		}
		return s.listOffsetsForTime(ctx, c, ends)
	}
	if maxEnd := slices.Max(slices.Collect(maps.Values(ends))); s.offset > maxEnd {
		return nil, fmt.Errorf("offset %d exceeds the highest end offset %d", s.offset, maxEnd)
	}
	starts, err := c.BeginningOffsets(ctx, partitions...)
	if err != nil {
		return nil, err
	}
	for _, tp := range partitions {
		requested := s.offset
		if s.kind == beforeEnd {
			requested += ends[tp]
		}
		starts[tp] = max(starts[tp], min(requested, ends[tp]))
		if s.kind == atOffset && starts[tp] != requested {
			log.Warn(fmt.Sprintf("offset %d is out of range", requested), "partition", tp, "starting at", starts[tp])
		}
	}
	return starts, nil
}

func (s start) listOffsetsForTime(ctx context.Context, c *kconsumer.Consumer, ends offsets) (offsets, error) {
	found, err := c.OffsetsForTimes(ctx, mapToTime(maps.Keys(ends), s.time))
	starts := maps.Clone(ends)
	for tp, first := range found {
		starts[tp] = first.Offset
	}
	return starts, err
}

// mapToTime returns the argument of OffsetsForTimes for one time in all the partitions.
func mapToTime(partitions iter.Seq[kconsumer.TopicPartition], t time.Time) map[kconsumer.TopicPartition]time.Time {
	times := map[kconsumer.TopicPartition]time.Time{}
	for tp := range partitions {
		times[tp] = t
	}
	return times
}
