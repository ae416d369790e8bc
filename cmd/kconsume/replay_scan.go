package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// maxTrackedLetters limits the origins that a scan keeps to detect duplicates, and so their memory, to about 50 MB.
const maxTrackedLetters = 1_000_000

// originKey identifies a failed record in any group. It is a hash, because the topic name is a header of any length.
type originKey [16]byte

func hashOrigin(origin kafkasink.Origin) originKey {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %s", origin.Partition, origin.Offset, origin.Timestamp, origin.Topic))
	return originKey(sum[:len(originKey{})])
}

// letterFilter is the flags that select dead letters by their content. An empty string matches all.
type letterFilter struct {
	sourceTopic, key string
	errorPattern     *regexp.Regexp
	maxCount         int64
}

func (f letterFilter) matches(l kafkasink.DeadLetter) bool {
	return (f.sourceTopic == "" || f.sourceTopic == l.Record.Topic) && (f.key == "" || f.key == string(l.Record.Key)) &&
		f.errorPattern.MatchString(l.Error)
}

// storedLetter is a dead letter, and the position of its record or its last fragment in the dead-letter topic.
type storedLetter struct {
	kafkasink.DeadLetter
	partition int32
	offset    int64
	writtenAt time.Time
}

// letterScan is one pass over a dead-letter topic. It selects each failed record of one group once.
type letterScan struct {
	groupID      string
	sourceTopics []string // sorted; those that the group has commits in
	filter       letterFilter
	decoder      kafkasink.Decoder

	tracked        map[originKey]bool // true if it was selected; false if it was only joined from fragments
	selectedCount  int
	ungroupedCount int            // of the selected, those that name no group
	omittedCounts  map[string]int // by reason
	firstInvalid   error
}

func newLetterScan(group *admin.Group, filter letterFilter) *letterScan {
	return &letterScan{
		groupID: group.ID, sourceTopics: group.CommittedTopics(), filter: filter,
		tracked: map[originKey]bool{}, omittedCounts: map[string]int{},
	}
}

// run calls visit with each selected dead letter, one partition after another.
func (sc *letterScan) run(ctx context.Context, s *session, ranges []offsetRange, visit func(storedLetter) error) error {
	for _, r := range ranges {
		for record, err := range s.readRange(ctx, r) {
			if err != nil {
				return err
			}
			letter, isSelected, err := sc.selectLetter(record)
			if isSelected {
				err = visit(storedLetter{letter, record.Partition, record.Offset, record.Time()})
			}
			if err != nil || int64(sc.selectedCount) == sc.filter.maxCount {
				return err
			}
		}
	}
	return nil
}

func (sc *letterScan) selectLetter(record kconsumer.Record) (letter kafkasink.DeadLetter, isSelected bool, err error) {
	letter, isComplete, err := sc.decoder.Decode(record)
	if errors.Is(err, kafkasink.ErrInvalid) {
		sc.omittedCounts["that is not a dead letter"]++
		if sc.firstInvalid == nil {
			sc.firstInvalid = fmt.Errorf("%v at offset %d is %w", record.TopicPartition(), record.Offset, err)
		}
		return letter, false, nil
	}
	if !isComplete {
		return letter, false, err
	}
	if !sc.belongsToGroup(letter.Origin()) {
		sc.omittedCounts["of another group"]++
		return letter, false, nil
	}
	key := hashOrigin(letter.Origin())
	_, isFromRetryTopic := retrytopic.ParseName(sc.groupID, letter.Record.Topic)
	switch {
	case sc.tracked[key]:
		sc.omittedCounts["as a duplicate"]++
		return letter, false, nil
	case isFromRetryTopic:
		sc.omittedCounts["whose retry headers were invalid"]++
	case !sc.filter.matches(letter):
		sc.omittedCounts["by the filters"]++
	default:
		isSelected = true
		sc.selectedCount++
		if letter.Group == "" {
			sc.ungroupedCount++
		}
	}
	if _, isFragment := record.Headers.Get(kafkasink.HeaderFragment); isSelected || isFragment {
		sc.tracked[key] = isSelected
	}
	if len(sc.tracked) > maxTrackedLetters {
		return letter, false, fmt.Errorf("one replay is limited to %d dead letters, and %v at offset %d exceeds that: "+
			"select a smaller range with --partition, --until-offset or --until", maxTrackedLetters, record.TopicPartition(), record.Offset)
	}
	return letter, isSelected, nil
}

// belongsToGroup decides by the source topic if the dead letter names no group.
func (sc *letterScan) belongsToGroup(origin kafkasink.Origin) bool {
	if origin.Group != "" {
		return origin.Group == sc.groupID
	}
	_, isSourceTopic := slices.BinarySearch(sc.sourceTopics, origin.Topic)
	return isSourceTopic
}

// formatNotes returns lines about the records that the scan did not select.
func (sc *letterScan) formatNotes() string {
	omittedCounts := maps.Clone(sc.omittedCounts)
	for _, origin := range sc.decoder.Incomplete() {
		if _, isDecoded := sc.tracked[hashOrigin(origin)]; !isDecoded && sc.belongsToGroup(origin) {
			omittedCounts["with fragments outside the range"]++
		}
	}
	var notes strings.Builder
	for _, reason := range slices.Sorted(maps.Keys(omittedCounts)) {
		fmt.Fprintf(&notes, "Omitted: %d %s\n", omittedCounts[reason], reason)
	}
	if sc.firstInvalid != nil {
		fmt.Fprintf(&notes, "First invalid record: %v\n", sc.firstInvalid)
	}
	if sc.ungroupedCount > 0 {
		fmt.Fprintf(&notes, "Included: %d with no %s header, from topics that the group has commits in\n", sc.ungroupedCount, kafkasink.HeaderGroup)
	}
	if notes.Len() == 0 {
		return ""
	}
	return "\n" + notes.String()
}
