package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

const resetHelp = `Move the committed offsets of a stopped group.

Without --topic, it moves those of every topic that the group has commits in,
except its retry topics. Every record from the new offset on is processed, even
if a listener had finished it. Nothing changes without --execute.

For a share group it moves the start offsets, and discards the delivery counts.`

const resetExamples = `  kconsume reset -b localhost:9092 -g billing --to-time 2h
  kconsume reset -b localhost:9092 -g billing -t orders -p 3 --shift-by -100 --execute
  kconsume reset -b localhost:9092 -g workers --share -t jobs --to-start --execute`

// resetTargetFlags are the flags of which a reset needs exactly one.
var resetTargetFlags = []string{"to-start", "to-end", "to-time", "to-offset", "shift-by"}

// groupStartFields are the commit metadata fields that record the group's first start, and so decide where a partition with
// no commit starts. They are the only ones that do not describe the old offset.
var groupStartFields = []string{"partitions", "started", "kc.topics", "kc.all"}

// resetOperation is the reset command.
type resetOperation struct {
	topics, partitions []string
	isShare            bool
	toStart, toEnd     bool
	toTime             string
	toOffset, shiftBy  int64

	selection selection
	time      time.Time // of toTime
	isShift   bool
}

func newResetCommand(env environment) *cobra.Command {
	return newOperationCommand(env, &cobra.Command{
		Use:     "reset -b HOST:PORT -g GROUP --to-start|--to-end|--to-time TIME|--to-offset N|--shift-by N [flags]",
		Short:   "Move a stopped group's offsets",
		Long:    resetHelp,
		Example: resetExamples,
	}, &resetOperation{})
}

func (o *resetOperation) registerFlags(flags *pflag.FlagSet) {
	flags.StringSliceVarP(&o.topics, "topic", "t", nil, "reset only `TOPIC`; for several, repeat or use commas")
	flags.StringSliceVarP(&o.partitions, "partition", "p", nil, "reset only these `PARTITIONS`, such as 0,4-7")
	flags.BoolVar(&o.isShare, "share", false, "require a share group, and create one if the group does not exist")
	flags.BoolVar(&o.toStart, "to-start", false, "move to the log start offset")
	flags.BoolVar(&o.toEnd, "to-end", false, "move to the high watermark")
	flags.StringVar(&o.toTime, "to-time", "", "move to the first record at or after `TIME`: 90m, 7d or 2026-03-01T09:30:00Z")
	flags.Var((*decimalValue)(&o.toOffset), "to-offset", "move to `OFFSET`, which must be in the log")
	flags.Var((*decimalValue)(&o.shiftBy), "shift-by", "move by `N` offsets, back if negative, at most to either end of the log")
}

func (o *resetOperation) validate(flags *pflag.FlagSet) ([]string, error) {
	var selectionErr, targetErr error
	o.selection, selectionErr = parseSelection(o.topics, o.partitions)
	if len(o.partitions) > 0 && len(o.topics) == 0 {
		selectionErr = errors.New("--partition: requires --topic")
	}
	o.isShift = flags.Changed("shift-by")
	switch {
	case o.toTime != "":
		o.time, targetErr = parseTime("--to-time", o.toTime, time.Now())
	case o.toOffset < 0:
		targetErr = fmt.Errorf("--to-offset: %d is negative; to move back, use --shift-by", o.toOffset)
	case !o.toStart && !o.toEnd && !o.isShift && !flags.Changed("to-offset"):
		targetErr = errors.New("no target was given: add --to-start, --to-end, --to-time, --to-offset or --shift-by")
	}
	return o.selection.topics, errors.Join(selectionErr, targetErr)
}

func (o *resetOperation) buildPlan(ctx context.Context, s *session, groupID string) (plan, error) {
	group, err := s.loadGroup(ctx, groupID)
	if err == nil && o.isShare {
		err = group.RequireShare()
	}
	if err != nil {
		return plan{}, err
	}
	partitions, err := o.selectPartitions(s, group)
	if err != nil {
		return plan{}, err
	}
	ends, err := s.consumer.HighWatermarks(ctx, partitions...)
	if err != nil {
		return plan{}, err
	}
	targets, err := o.resolveTargets(ctx, s.consumer, group, ends)
	if err != nil {
		return plan{}, err
	}
	var commits []kconsumer.Offset
	table := admin.Table{{"TOPIC", "PARTITION", "COMMITTED", "NEW", "END", "UNFINISHED", "NEW-UNFINISHED"}}
	for _, tp := range partitions {
		var committed, unfinished string
		current, hasCommit := group.Commits[tp]
		if hasCommit {
			committed = admin.FormatInt(current.Offset)
		}
		if lag := group.ShareLag(tp); lag != nil {
			unfinished = admin.FormatInt(*lag)
		} else if hasCommit && current.Offset <= ends[tp] && !group.IsShare() {
			unfinished = admin.FormatInt(listener.ParseProgress(current, s.topics[tp.Topic][0].TopicID).CountUnfinished(ends[tp]))
		}
		commits = append(commits, newResetCommit(tp, targets[tp], current))
		table.AddRow(tp.Topic, admin.FormatInt(tp.Partition), committed, admin.FormatInt(targets[tp]), admin.FormatInt(ends[tp]),
			unfinished, admin.FormatInt(ends[tp]-targets[tp]))
	}
	heading := fmt.Sprintf("Reset group %q", groupID)
	if group.CheckExists() != nil {
		heading += ", which does not exist and will be created"
	}
	return plan{
		description: fmt.Sprintf("%s:\n\n%s", heading, table),
		refusal:     group.CheckStopped(),
		execute: func(ctx context.Context) (string, error) {
			return fmt.Sprintf("Committed %s.", admin.Pluralize(len(commits), "offset")), s.commitOffsets(ctx, group, commits...)
		},
	}, nil
}

// selectPartitions returns at least one partition. A shift omits those with no commit.
func (o *resetOperation) selectPartitions(s *session, group *admin.Group) ([]kconsumer.TopicPartition, error) {
	topics := o.selection.topics
	if len(topics) == 0 {
		if err := group.CheckExists(); err != nil {
			return nil, err
		}
		topics = slices.DeleteFunc(group.CommittedTopics(), func(topic string) bool {
			_, isRetryTopic := retrytopic.ParseName(group.ID, topic)
			return isRetryTopic
		})
	}
	partitions, err := o.selection.filterAllPartitions(topics, s.topics)
	if o.isShift {
		partitions = slices.DeleteFunc(partitions, func(tp kconsumer.TopicPartition) bool {
			_, hasCommit := group.Commits[tp]
			return !hasCommit
		})
	}
	if err == nil && len(partitions) == 0 {
		err = fmt.Errorf("group %q has no commit in the selected partitions: give --topic and a target other than --shift-by", group.ID)
	}
	return partitions, err
}

// resolveTargets returns the new offset of each partition in ends, which has their high watermarks.
func (o *resetOperation) resolveTargets(ctx context.Context, c *kconsumer.Consumer, group *admin.Group, ends offsets) (offsets, error) {
	if o.toEnd {
		return ends, nil
	}
	if o.toTime != "" {
		return start{kind: atTime, time: o.time}.listOffsetsForTime(ctx, c, ends)
	}
	partitions := slices.SortedFunc(maps.Keys(ends), kconsumer.TopicPartition.Compare)
	starts, err := c.BeginningOffsets(ctx, partitions...)
	if err != nil || o.toStart {
		return starts, err
	}
	targets := offsets{}
	for _, tp := range partitions {
		if o.isShift {
			committed := group.Commits[tp].Offset
			targets[tp] = committed + max(starts[tp]-committed, min(o.shiftBy, ends[tp]-committed))
			continue
		}
		if o.toOffset < starts[tp] || o.toOffset > ends[tp] {
			return nil, fmt.Errorf("offset %d is outside the log of %v, which is from %d to %d", o.toOffset, tp, starts[tp], ends[tp])
		}
		targets[tp] = o.toOffset
	}
	return targets, nil
}

// newResetCommit returns the commit that replaces current, which is zero if there is none.
func newResetCommit(tp kconsumer.TopicPartition, offset int64, current kconsumer.Offset) kconsumer.Offset {
	commit := kconsumer.Offset{Topic: tp.Topic, Partition: tp.Partition, Offset: offset}
	for _, key := range groupStartFields {
		if value, found := current.Field(key); found {
			commit = commit.WithField(key, value)
		}
	}
	return commit
}

// decimalValue is a flag like pflag's Int64, except that a leading zero does not mean octal.
type decimalValue int64

func (v *decimalValue) String() string { return admin.FormatInt(int64(*v)) }
func (v *decimalValue) Type() string   { return "int" }

func (v *decimalValue) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	*v = decimalValue(n)
	return err
}
