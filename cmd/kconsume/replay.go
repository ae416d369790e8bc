package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

const replayHelp = `Send dead letters back to the group that failed on them.

They go to the group's retry topic with the shortest delay, due at once and with
their attempts reset, so no other group sees them. The group may be running. Its
listener must have Config.Replay or Config.RetryDelays.

The dead letters stay in their topic, so a second run replays them again.
Nothing changes without --execute.`

const replayExamples = `  kconsume replay -b localhost:9092 -g billing -t orders.dlt --since 2h --error 'timeout|503'
  kconsume replay -b localhost:9092 -g billing -t orders.dlt -p 0 -o 17 -c 1 --execute`

// maxListedLetters is the number of dead letters that a plan lists.
const maxListedLetters = 20

// replayOperation is the replay command.
type replayOperation struct {
	rangeOptions
	topic, retryTopic string
	partitions        []string
	untilOffset       int64
	errorPattern      string
	filter            letterFilter

	selection selection
	from      start
	untilTime time.Time
}

func newReplayCommand(env environment) *cobra.Command {
	return newOperationCommand(env, &cobra.Command{
		Use:     "replay -b HOST:PORT -g GROUP -t DEAD_LETTER_TOPIC [flags]",
		Short:   "Send dead letters back to their group",
		Long:    replayHelp,
		Example: replayExamples,
	}, &replayOperation{})
}

func (o *replayOperation) registerFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&o.topic, "topic", "t", "", "the dead-letter `TOPIC`")
	flags.StringSliceVarP(&o.partitions, "partition", "p", nil, "read only these `PARTITIONS` of it, such as 0,4-7")
	flags.StringVarP(&o.offset, "offset", "o", "", "start at `OFFSET`: N, or -N (before the end)")
	flags.Var((*decimalValue)(&o.untilOffset), "until-offset", "stop before `OFFSET`")
	flags.StringVar(&o.since, "since", "", "start at the dead letters written at `TIME`: 90m, 7d or 2026-03-01T09:30:00Z")
	flags.StringVar(&o.until, "until", "", "stop before those written at `TIME`")
	flags.StringVar(&o.filter.sourceTopic, "source-topic", "", "replay only records from `TOPIC`")
	flags.StringVar(&o.filter.key, "key", "", "replay only records with this `KEY`")
	flags.StringVar(&o.errorPattern, "error", "", "replay only records whose error contains a match of `REGEXP`")
	flags.VarP((*decimalValue)(&o.filter.maxCount), "count", "c", "replay at most `N` records")
	flags.StringVar(&o.retryTopic, "retry-topic", "", "write to this retry `TOPIC` of the group")
}

func (o *replayOperation) validate(flags *pflag.FlagSet) ([]string, error) {
	if o.topic == "" {
		return nil, errors.New("no dead-letter topic was given: add -t TOPIC")
	}
	var selectionErr, startErr, untilErr, patternErr, boundErr error
	now := time.Now()
	o.selection, selectionErr = parseSelection([]string{o.topic}, o.partitions)
	o.from, startErr = o.start(now)
	o.untilTime, untilErr = o.parseUntil(o.from, now)
	o.filter.errorPattern, patternErr = regexp.Compile(o.errorPattern)
	if patternErr != nil {
		patternErr = fmt.Errorf("--error: %w", patternErr)
	}
	if flags.Changed("count") && o.filter.maxCount < 1 {
		boundErr = fmt.Errorf("--count: %d must be at least 1", o.filter.maxCount)
	}
	if flags.Changed("until-offset") && o.untilOffset < 1 {
		boundErr = fmt.Errorf("--until-offset: %d must be at least 1", o.untilOffset)
	}
	o.filter.maxCount = cmp.Or(o.filter.maxCount, math.MaxInt64)
	o.untilOffset = cmp.Or(o.untilOffset, math.MaxInt64)
	return o.selection.topics, errors.Join(selectionErr, startErr, untilErr, patternErr, boundErr)
}

func (o *replayOperation) buildPlan(ctx context.Context, s *session, groupID string) (plan, error) {
	group, err := s.loadExistingGroup(ctx, groupID)
	if err != nil {
		return plan{}, err
	}
	retryTopic, err := o.chooseRetryTopic(ctx, s, group)
	if err != nil {
		return plan{}, err
	}
	ranges, err := o.resolveRanges(ctx, s)
	if err != nil {
		return plan{}, err
	}
	table := admin.Table{{"PARTITION", "OFFSET", "WRITTEN", "SOURCE", "SOURCE-OFFSET", "KEY", "ERROR"}}
	scan := newLetterScan(group, o.filter)
	err = scan.run(ctx, s, ranges, func(l storedLetter) error {
		if len(table) <= maxListedLetters {
			table.AddRow(admin.FormatInt(l.partition), admin.FormatInt(l.offset), l.writtenAt.UTC().Format(time.RFC3339),
				l.Record.TopicPartition().String(), admin.FormatInt(l.Record.Offset), fmt.Sprintf("%.40s", l.Record.Key), fmt.Sprintf("%.80s", l.Error))
		}
		return nil
	})
	if err != nil {
		return plan{}, err
	}
	count := scan.selectedCount
	p := plan{description: fmt.Sprintf("Replay %s from %s to %s, for group %q\n", admin.Pluralize(count, "dead letter"),
		o.selection.topics[0], retryTopic, groupID)}
	if count > 0 {
		p.description += "\n" + table.String()
		p.execute = func(ctx context.Context) (string, error) {
			return o.replay(ctx, s, group, ranges, &replayWriter{topic: retryTopic, groupID: groupID, plannedCount: count})
		}
	}
	if count > maxListedLetters {
		p.description += fmt.Sprintf("and %d more\n", count-maxListedLetters)
	}
	p.description += scan.formatNotes()
	return p, nil
}

// replay reads the ranges of the plan again, so that its memory does not depend on the size of the dead letters.
func (o *replayOperation) replay(ctx context.Context, s *session, group *admin.Group, ranges []offsetRange, writer *replayWriter) (_ string, err error) {
	writer.sink, err = kafkasink.New(s.admin.Producer(), o.selection.topics[0])
	if err != nil {
		return "", err
	}
	reportedAt := time.Now()
	err = newLetterScan(group, o.filter).run(ctx, s, ranges, func(l storedLetter) error {
		if time.Since(reportedAt) >= reportInterval {
			reportedAt = time.Now()
			printMessage(s.progress, fmt.Sprintf("replayed %d of %d dead letters", writer.writtenCount, writer.plannedCount))
		}
		return writer.add(ctx, l)
	})
	if err == nil {
		err = writer.flush(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, writer.formatProgress())
	}
	return fmt.Sprintf("Replayed %s.", admin.Pluralize(writer.writtenCount, "dead letter")), nil
}

// chooseRetryTopic returns --retry-topic, or else the retry topic with the shortest delay that the group reads.
func (o *replayOperation) chooseRetryTopic(ctx context.Context, s *session, group *admin.Group) (string, error) {
	candidates := group.CurrentTopics()
	if o.retryTopic != "" {
		candidates = []string{o.retryTopic}
	}
	var chosen string
	shortest := time.Duration(math.MaxInt64)
	for _, topic := range candidates {
		if delay, isRetryTopic := retrytopic.ParseName(group.ID, topic); isRetryTopic && delay < shortest {
			chosen, shortest = topic, delay
		}
	}
	replayTopic, err := retrytopic.FormatName(group.ID, 0)
	switch {
	case chosen != "":
		_, err = describeTopics(ctx, s.config, s.consumer, []string{chosen})
	case err != nil:
	case o.retryTopic != "":
		err = usageError{fmt.Errorf("--retry-topic: %q is not a retry topic of group %q, such as %s", o.retryTopic, group.ID, replayTopic)}
	default:
		err = fmt.Errorf("group %q reads no retry topic: create %s, and run its listener with Config.Replay", group.ID, replayTopic)
	}
	return chosen, err
}

// resolveRanges returns the range to read in each selected partition. The ends are fixed here, so a record that fails
// again during the replay is not replayed again.
func (o *replayOperation) resolveRanges(ctx context.Context, s *session) (ranges []offsetRange, err error) {
	partitions, err := o.selection.filterAllPartitions(o.selection.topics, s.topics)
	if err != nil {
		return nil, err
	}
	ends, err := s.consumer.EndOffsets(ctx, partitions...)
	if err != nil {
		return nil, err
	}
	starts, limits := ends, ends
	switch {
	case o.from.needsListOffsets():
		starts, err = o.from.listOffsets(ctx, s.consumer, s.config.Logger, partitions)
	case o.from.kind != atEnd:
		starts, err = s.consumer.BeginningOffsets(ctx, partitions...)
	}
	if err == nil && !o.untilTime.IsZero() {
		limits, err = start{kind: atTime, time: o.untilTime}.listOffsetsForTime(ctx, s.consumer, ends)
	}
	for _, tp := range partitions {
		ranges = append(ranges, offsetRange{tp, starts[tp], min(ends[tp], limits[tp], o.untilOffset)})
	}
	return ranges, err
}
