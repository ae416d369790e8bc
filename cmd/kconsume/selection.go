package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var (
	topicName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

	// internalTopics are Kafka's internal topics, which a pattern excludes.
	internalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state"}
)

// selection is what to read: topics, perhaps only some of their partitions, or
// else a pattern.
type selection struct {
	topics     []string
	partitions []partitionRange
	pattern    *pattern
}

// partitionRange includes both its ends.
type partitionRange struct{ first, last int32 }

// pattern matches whole topic names, as a consumer's SubscribePattern does.
type pattern struct {
	include  string
	excludes []string
	compiled []*regexp.Regexp // include, and then excludes
}

func (o *options) selection() (s selection, err error) {
	switch {
	case o.pattern != "":
		s.pattern, err = newPattern(o.pattern, o.excludes)
		return s, err
	case len(o.topics) == 0:
		return s, errors.New("no topic was given: add -t TOPIC or --pattern REGEXP")
	case len(o.excludes) > 0:
		return s, errors.New("--exclude: requires --pattern")
	}
	return parseSelection(o.topics, o.partitions)
}

func parseSelection(topics, partitionRanges []string) (s selection, err error) {
	s.topics, err = parseTopics(topics)
	for _, text := range partitionRanges {
		partitions, parseErr := parseRange(text)
		s.partitions, err = append(s.partitions, partitions), errors.Join(err, parseErr)
	}
	return s, err
}

func parseTopics(args []string) (topics []string, err error) {
	for _, text := range args {
		topic := strings.TrimSpace(text)
		err = errors.Join(err, checkTopicName("--topic", topic))
		topics = append(topics, topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics), err
}

func checkTopicName(flag, topic string) error {
	if !topicName.MatchString(topic) || topic == "." || topic == ".." {
		return fmt.Errorf("%s: %q is not 1 to 249 letters, digits, dots, underscores or hyphens", flag, topic)
	}
	return nil
}

func parseRange(text string) (partitionRange, error) {
	from, to, isRange := strings.Cut(strings.TrimSpace(text), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 31)
	last, lastErr := strconv.ParseUint(to, 10, 31)
	if firstErr != nil || lastErr != nil || first > last {
		return partitionRange{}, fmt.Errorf("--partition: %q is not a number, or a range such as 4-7", text)
	}
	return partitionRange{int32(first), int32(last)}, nil
}

// filterAllPartitions calls filterPartitions for each of the topics, whose partitions are in found.
func (s selection) filterAllPartitions(topics []string, found map[string][]kconsumer.PartitionInfo) ([]kconsumer.TopicPartition, error) {
	var partitions []kconsumer.TopicPartition
	for _, topic := range topics {
		selected, err := s.filterPartitions(topic, found[topic])
		if err != nil {
			return nil, err
		}
		partitions = append(partitions, selected...)
	}
	return partitions, nil
}

// filterPartitions returns those of a topic's partitions that are selected, and an
// error if a selected one does not exist.
func (s selection) filterPartitions(topic string, all []kconsumer.PartitionInfo) (selected []kconsumer.TopicPartition, err error) {
	for _, requested := range s.partitions {
		if int(requested.last) >= len(all) {
			return nil, fmt.Errorf("topic %q has no partition %d: the highest partition is %d", topic, requested.last, len(all)-1)
		}
	}
	for _, info := range all {
		contains := func(r partitionRange) bool { return r.first <= info.Partition && info.Partition <= r.last }
		if len(s.partitions) == 0 || slices.ContainsFunc(s.partitions, contains) {
			selected = append(selected, info.TopicPartition())
		}
	}
	return selected, nil
}

func newPattern(include string, excludes []string) (*pattern, error) {
	p := &pattern{include: include, excludes: excludes}
	flag := "--pattern"
	for _, expression := range append([]string{include}, excludes...) {
		_, err := regexp.Compile(expression) // alone, so that an error quotes what was typed
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		anchored, err := regexp.Compile(`^(?:` + expression + `)$`)
		if err != nil || expression == "" {
			return nil, fmt.Errorf("%s: %q cannot match a whole name", flag, expression)
		}
		p.compiled, flag = append(p.compiled, anchored), "--exclude"
	}
	return p, nil
}

// filterTopics returns the names of the topics that match, sorted.
func (p *pattern) filterTopics(topics map[string][]kconsumer.PartitionInfo) (matching []string) {
	for topic := range topics {
		matches := func(r *regexp.Regexp) bool { return r.MatchString(topic) }
		if matches(p.compiled[0]) && !slices.ContainsFunc(p.compiled[1:], matches) && !slices.Contains(internalTopics, topic) {
			matching = append(matching, topic)
		}
	}
	slices.Sort(matching)
	return matching
}
