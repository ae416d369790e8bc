// Package offsetreset decides where a partition starts when it has no usable committed offset. It does no I/O.
//
// [Policy.Decide] is the decision table. It returns a [Request], which says what to send in ListOffsets and how to choose
// among the results.
package offsetreset

import (
	"fmt"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Strategy is a value of auto.offset.reset.
type Strategy int

// The strategies.
const (
	Latest Strategy = iota
	Earliest
	ByDuration
	None
)

// Policy is a Strategy with its parameter.
type Policy struct {
	Strategy Strategy
	Duration time.Duration // for ByDuration
}

// NeedsInitialCommit reports whether a start offset must be committed before any record is delivered. One that depends on
// the time would otherwise advance at each restart, past records that were never read.
func (p Policy) NeedsInitialCommit() bool { return p.Strategy == Latest || p.Strategy == ByDuration }

// Trigger is the reason for a reset.
type Trigger int

// The triggers.
const (
	NoCommit       Trigger = iota // the partition has no committed offset
	OutOfRange                    // a fetch returned OFFSET_OUT_OF_RANGE
	TopicRecreated                // the position or the committed offset belongs to a deleted topic of the same name
)

// Input is what is known of a partition that needs a reset.
type Input struct {
	Trigger   Trigger
	Partition int32
	Position  int64 // the offset that the reset replaces, or -1

	// The following apply to NoCommit.
	HasGroupID            bool
	OwnsWholeTopic        bool       // false under Assign, where other consumers may have started the other partitions
	GroupStart            GroupStart // from the group's commit metadata
	InitialPartitionCount int        // when this consumer first requested the topic's metadata; 0 if the topic was missing
	HasInitialPartitions  bool       // InitialPartitionCount is positive for some subscribed topic
	ConsumerStart         time.Time  // when this consumer first tried to position the partition

	// The following apply to OutOfRange.
	IsLogRead  bool      // the records below Position were read from this very log, or the application chose to skip them
	SkipBefore time.Time // Latest excludes the partition's records before this time; zero if that is unknown
}

// Decide returns the reset for a partition. The first row that matches applies:
//
//	Trigger         Strategy    Condition                               Reset to
//	any             None                                                nowhere: Poll returns an error
//	TopicRecreated  any                                                 the log start
//	OutOfRange      any         position <= high watermark              the position or the log start, whichever is higher
//	OutOfRange      any         IsLogRead                               the log end
//	either          ByDuration                                          the first record within Duration
//	OutOfRange      Latest      SkipBefore is known                     the first record at or after SkipBefore
//	OutOfRange      any                                                 the log start
//	NoCommit        Earliest                                            the log start
//	NoCommit        Latest      the partition is newer than the group   the log start
//	NoCommit        Latest      OwnsWholeTopic, with a GroupStart.Time  the first record at or after GroupStart.Time
//	NoCommit        Latest                                              the log end as of ConsumerStart
func (p Policy) Decide(in Input, now time.Time) Request {
	switch in.Trigger {
	case TopicRecreated:
		if p.Strategy == None {
			return Request{Kind: Fail, Cause: fmt.Errorf("%w: %w", kafka.ErrTopicRecreated, kafka.ErrNoOffset)}
		}
		return Request{Kind: ToLogStart, Cause: kafka.ErrTopicRecreated, From: in.Position}
	case OutOfRange:
		if p.Strategy == None {
			return Request{Kind: Fail, Cause: kafka.ErrOffsetOutOfRange}
		}
		pastEnd := p.decidePastEnd(in, now)
		pastEnd.Cause, pastEnd.From, pastEnd.IsPastEnd = kafka.ErrOffsetOutOfRange, in.Position, true
		return Request{Kind: ToPosition, Cause: kafka.ErrOffsetOutOfRange, From: in.Position, ifPastEnd: &pastEnd}
	default:
		return p.decideStart(in, now)
	}
}

// decidePastEnd handles a position above the high watermark, as after a restore from a backup. Such a position does not show
// that any record of the log was read.
func (p Policy) decidePastEnd(in Input, now time.Time) Request {
	switch {
	case in.IsLogRead:
		return Request{Kind: ToLogEnd}
	case p.Strategy == ByDuration:
		return Request{Kind: ToTime, Time: now.Add(-p.Duration)}
	case p.Strategy == Latest && !in.SkipBefore.IsZero():
		return Request{Kind: ToTime, Time: in.SkipBefore}
	default:
		return Request{Kind: ToLogStart}
	}
}

func (p Policy) decideStart(in Input, now time.Time) Request {
	firstCount := in.GroupStart.Merge(GroupStart{PartitionCount: in.InitialPartitionCount}).PartitionCount
	switch {
	case p.Strategy == None:
		return Request{Kind: Fail, Cause: kafka.ErrNoOffset}
	case p.Strategy == ByDuration:
		return Request{Kind: ToTime, Time: now.Add(-p.Duration)}
	case p.Strategy == Earliest:
		return Request{Kind: ToLogStart}
	case int(in.Partition) >= firstCount:
		isFirstCommit := in.HasGroupID && in.OwnsWholeTopic && in.GroupStart == UnknownGroupStart
		return Request{Kind: ToLogStart, MaySkipRecords: isFirstCommit && in.HasInitialPartitions}
	case in.OwnsWholeTopic && !in.GroupStart.Time.IsZero():
		return Request{Kind: ToTime, Time: in.GroupStart.Time}
	default:
		return Request{Kind: ToLogEnd, Time: in.ConsumerStart, MaySkipRecords: in.HasGroupID}
	}
}
