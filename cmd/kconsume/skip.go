package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

const skipHelp = `Mark one record as finished for a stopped group.

No other record is repeated or dropped: the records that a listener has finished
past its committed offset stay finished. Nothing changes without --execute.`

const skipExamples = `  kconsume skip -b localhost:9092 -g billing -t orders -p 3 -o 1200
  kconsume skip -b localhost:9092 -g billing -t orders -p 3 -o 1200 --dead-letter orders.dlt --execute`

var errSkipped = errors.New("skipped with kconsume")

// skipOperation is the skip command.
type skipOperation struct {
	topic, deadLetterTopic string
	partition, offset      int64
}

func newSkipCommand(env environment) *cobra.Command {
	return newOperationCommand(env, &cobra.Command{
		Use:     "skip -b HOST:PORT -g GROUP -t TOPIC -p PARTITION -o OFFSET [flags]",
		Short:   "Skip one record of a stopped group",
		Long:    skipHelp,
		Example: skipExamples,
	}, &skipOperation{})
}

func (o *skipOperation) registerFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&o.topic, "topic", "t", "", "the record's `TOPIC`")
	flags.VarP((*decimalValue)(&o.partition), "partition", "p", "the record's `PARTITION`")
	flags.VarP((*decimalValue)(&o.offset), "offset", "o", "the record's `OFFSET`")
	flags.StringVar(&o.deadLetterTopic, "dead-letter", "", "first write the record to `TOPIC`, so that it can be replayed")
}

func (o *skipOperation) validate(flags *pflag.FlagSet) ([]string, error) {
	switch {
	case o.topic == "" || !flags.Changed("partition") || !flags.Changed("offset"):
		return nil, errors.New("no record was given: add -t TOPIC -p PARTITION -o OFFSET")
	case o.partition < 0 || o.partition > math.MaxInt32:
		return nil, fmt.Errorf("--partition: %d is not from 0 to %d", o.partition, math.MaxInt32)
	case o.offset < 0:
		return nil, fmt.Errorf("--offset: %d is negative", o.offset)
	case o.deadLetterTopic == o.topic:
		return nil, errors.New("--dead-letter: it must differ from --topic")
	}
	topics := []string{o.topic}
	err := checkTopicName("--topic", o.topic)
	if o.deadLetterTopic != "" {
		topics = append(topics, o.deadLetterTopic)
		err = errors.Join(err, checkTopicName("--dead-letter", o.deadLetterTopic))
	}
	return topics, err
}

func (o *skipOperation) buildPlan(ctx context.Context, s *session, groupID string) (plan, error) {
	group, err := s.loadExistingGroup(ctx, groupID)
	if err != nil {
		return plan{}, err
	}
	if group.IsShare() {
		return plan{}, fmt.Errorf("group %q is a share group, in which the broker skips a record after share.delivery.count.limit deliveries", groupID)
	}
	tp := kconsumer.TopicPartition{Topic: o.topic, Partition: int32(o.partition)}
	current, hasCommit := group.Commits[tp]
	if !hasCommit {
		return plan{}, fmt.Errorf("group %q has no commit in %v: to set its start, use 'kconsume reset'", groupID, tp)
	}
	record, end, err := o.readRecord(ctx, s, tp)
	if err != nil {
		return plan{}, err
	}
	topicID := s.topics[tp.Topic][0].TopicID
	progress := listener.ParseProgress(current, topicID)
	commit, err := progress.Skip(record)
	if errors.Is(err, listener.ErrFinished) {
		return plan{description: fmt.Sprintf("Group %q has already finished %v at offset %d.\n", groupID, tp, o.offset)}, nil
	}
	if err != nil {
		return plan{}, err
	}
	table := admin.Table{{"COMMITTED", "NEW", "END", "UNFINISHED", "NEW-UNFINISHED"}}
	table.AddRow(admin.FormatInt(current.Offset), admin.FormatInt(commit.Offset), admin.FormatInt(end),
		admin.FormatInt(progress.CountUnfinished(end)), admin.FormatInt(listener.ParseProgress(commit, topicID).CountUnfinished(end)))
	description := fmt.Sprintf("Skip %v at offset %d for group %q: key %.100q, %s, timestamp %s\n\n%s", tp, o.offset, groupID,
		record.Key, admin.Pluralize(len(record.Value), "value byte"), record.Time().UTC().Format(time.RFC3339), table)
	if commit.Offset <= o.offset {
		description += "\nAn earlier record is unfinished, so the skip is stored in the commit metadata, which only package listener reads.\n"
	}
	if o.deadLetterTopic != "" {
		description += fmt.Sprintf("\nThe record is first written to %s.\n", o.deadLetterTopic)
	}
	return plan{description: description, refusal: group.CheckStopped(), execute: func(ctx context.Context) (string, error) {
		if err := o.writeDeadLetter(ctx, s, groupID, record); err != nil {
			return "", err
		}
		err := s.commitOffsets(ctx, group, commit)
		if err != nil && o.deadLetterTopic != "" {
			err = fmt.Errorf("the record was written to %s, but the commit that skips it failed: %w", o.deadLetterTopic, err)
		}
		return "Skipped 1 record.", err
	}}, nil
}

// readRecord returns the record to skip, and its partition's high watermark.
func (o *skipOperation) readRecord(ctx context.Context, s *session, tp kconsumer.TopicPartition) (_ kconsumer.Record, end int64, _ error) {
	starts, startErr := s.consumer.BeginningOffsets(ctx, tp)
	ends, endErr := s.consumer.HighWatermarks(ctx, tp)
	if err := errors.Join(startErr, endErr); err != nil {
		return kconsumer.Record{}, 0, err
	}
	if o.offset < starts[tp] || o.offset >= ends[tp] {
		return kconsumer.Record{}, 0, fmt.Errorf("%v has no offset %d: its log is from %d to before %d", tp, o.offset, starts[tp], ends[tp])
	}
	for record, err := range s.readRange(ctx, offsetRange{tp, o.offset, o.offset + 1}) {
		return record, ends[tp], err
	}
	return kconsumer.Record{}, 0, fmt.Errorf("%v has no record at offset %d: it is a control record, aborted or compacted", tp, o.offset)
}

// writeDeadLetter does nothing without --dead-letter. For a record of a retry topic, it names the origin, as a listener does.
func (o *skipOperation) writeDeadLetter(ctx context.Context, s *session, groupID string, record kconsumer.Record) error {
	if o.deadLetterTopic == "" {
		return nil
	}
	sink, err := kafkasink.New(s.admin.Producer(), o.deadLetterTopic)
	if err != nil {
		return err
	}
	failure := listener.Failure{Record: record, Group: groupID, Err: errSkipped}
	if _, isRetryTopic := retrytopic.ParseName(groupID, record.Topic); isRetryTopic {
		if retry, err := retrytopic.Decode(record, groupID); err == nil {
			failure.Record = retry.Record
			failure.Attempts = retry.Attempts
		}
	}
	return sink.Put(ctx, failure)
}
