package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	deletionCheckInterval = 5 * time.Second
	patternCheckInterval  = 10 * time.Second
)

// endOffsetSentinel represents the log end in runner.starts. It is resolved
// lazily, so that one leaderless partition does not block the others.
const endOffsetSentinel = -1

// subscribe resolves the selection, and subscribes to or assigns it at the
// requested start.
func (r *runner) subscribe(ctx context.Context) error {
	partitions, err := r.resolvePartitions(ctx)
	if err != nil {
		return err
	}
	if err := r.resolveStartOffsets(ctx, partitions); err != nil {
		return err
	}
	switch pattern := r.selection.pattern; {
	case len(r.selection.partitions) > 0:
		if err := r.consumer.Assign(partitions...); err != nil {
			return err
		}
		return r.seekToStart(ctx, r.consumer, partitions)
	case r.config.GroupID != "" && pattern != nil:
		return r.consumer.SubscribePattern(pattern.include, pattern.excludes...)
	case r.config.GroupID != "":
		return r.consumer.Subscribe(r.topics...)
	case len(r.topics) == 0:
		return r.followPattern(ctx, true)
	}
	return r.consumer.AssignTopics(r.topics...)
}

// resolvePartitions sets r.topics, and returns the selected partitions that exist
// now.
func (r *runner) resolvePartitions(ctx context.Context) (partitions []kconsumer.TopicPartition, err error) {
	found, err := r.resolveTopics(ctx)
	if err != nil {
		return nil, err
	}
	return r.selection.filterAllPartitions(r.topics, found)
}

func (r *runner) resolveTopics(ctx context.Context) (found map[string][]kconsumer.PartitionInfo, err error) {
	pattern := r.selection.pattern
	if pattern == nil {
		r.topics = r.selection.topics
		return describeTopics(ctx, r.config, r.consumer, r.topics)
	}
	found, err = listAllTopics(ctx, r.config, r.consumer)
	if err != nil {
		return nil, err
	}
	r.topics = pattern.filterTopics(found)
	if len(r.topics) == 0 {
		message := fmt.Sprintf("no topic's whole name matches '%s'", pattern.include)
		if r.untilEnd {
			return nil, errors.New(message)
		}
		r.log.Warn(message + ": waiting for one")
	}
	return found, nil
}

func listAllTopics(
	ctx context.Context, config kconsumer.Config, consumer *kconsumer.Consumer,
) (found map[string][]kconsumer.PartitionInfo, err error) {
	err = runStartupRequest(ctx, config, func(ctx context.Context) (err error) {
		found, err = consumer.ListTopics(ctx)
		return err
	})
	return found, err
}

func describeTopics(
	ctx context.Context, config kconsumer.Config, consumer *kconsumer.Consumer, topics []string,
) (map[string][]kconsumer.PartitionInfo, error) {
	found := map[string][]kconsumer.PartitionInfo{}
	for _, topic := range topics {
		err := runStartupRequest(ctx, config, func(ctx context.Context) (err error) {
			found[topic], err = consumer.PartitionsFor(ctx, topic)
			return err
		})
		if errors.Is(err, kconsumer.ErrUnknownTopic) {
			return nil, fmt.Errorf("topic %q does not exist", topic)
		} else if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (r *runner) resolveStartOffsets(ctx context.Context, partitions []kconsumer.TopicPartition) (err error) {
	switch {
	case r.start.kind == atEnd:
		if r.untilEnd && !r.followsUntilLimit {
			r.log.Warn("starting at the end: add --from-beginning to print what is already there")
		}
		r.starts = offsets{}
		for _, tp := range partitions {
			r.starts[tp] = endOffsetSentinel
		}
	case r.start.needsListOffsets() && len(partitions) > 0:
		r.starts, err = r.start.listOffsets(ctx, r.consumer, r.log, partitions)
	}
	return err
}

// seekToStart seeks each partition to its start offset, once. A committed offset
// takes precedence, so that no flag makes a group skip or repeat records.
func (r *runner) seekToStart(ctx context.Context, c *kconsumer.Consumer, partitions []kconsumer.TopicPartition) (err error) {
	var commits map[kconsumer.TopicPartition]kconsumer.Offset
	if r.config.GroupID != "" && len(r.starts) > 0 && len(partitions) > 0 {
		commits, err = c.Committed(ctx, partitions...)
		if err != nil {
			return err
		}
	}
	for _, tp := range partitions {
		offset, hasStart := r.starts[tp]
		delete(r.starts, tp)
		switch _, committed := commits[tp]; {
		case !hasStart:
		case committed:
			r.log.Warn("starting at the group's commits: --offset and --since apply only where it has none")
		case offset == endOffsetSentinel:
			err = errors.Join(err, c.SeekToEnd(tp))
		default:
			err = errors.Join(err, c.Seek(tp, offset))
		}
	}
	return err
}

// followPattern keeps a consumer with no group on the topics that match, until ctx
// ends or, if once is set, some do.
func (r *runner) followPattern(ctx context.Context, once bool) error {
	errMatched := errors.New("a topic matches")
	err := runPeriodically(ctx, r.config.MetadataMaxAge, func() error {
		found, _ := r.consumer.ListTopics(ctx) // the consumer logs request errors
		topics := r.selection.pattern.filterTopics(found)
		if len(topics) == 0 || slices.Equal(topics, r.consumer.Subscription()) {
			return nil
		}
		if err := r.consumer.AssignTopics(topics...); err != nil || !once {
			return err
		}
		return errMatched
	})
	if errors.Is(err, errMatched) {
		return nil
	}
	return err
}

// waitForTopicDeletion returns an error if a topic is deleted, since its end can
// then never be reached.
func (r *runner) waitForTopicDeletion(ctx context.Context) error {
	return runPeriodically(ctx, deletionCheckInterval, func() error {
		for _, topic := range r.topics {
			if _, err := r.consumer.PartitionsFor(ctx, topic); errors.Is(err, kconsumer.ErrUnknownTopic) {
				return fmt.Errorf("topic %q was deleted", topic)
			}
		}
		return nil // Poll reports any other error
	})
}
