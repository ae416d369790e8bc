package subscription

import "github.com/kafkaconsumer/kafka-consumer/kafka"

// consumedOffsets is how far the application is in a partition:
//
//	done <= returned <= position
//
// Its unfinished work lies between done and returned. Only control records, compaction gaps or a seek lie between returned and
// position, so when done reaches returned, it advances to position.
type consumedOffsets struct {
	pollCursor
	done Position // the only offset that is committed without being named by the application

	markMetadata      string // of the MarkDone offset that set done
	hasUnsentMetadata bool   // markMetadata has changed since the last commit

	isInLastPoll bool
	beforePoll   pollCursor // to undo the last poll
	recordCount  int64      // returned since the partition was assigned
}

type pollCursor struct {
	position  Position
	returned  int64 // the offset after the last record that the application received
	hasSought bool  // a seek lies between returned and position
	isRewound bool  // the records that are not done have been taken back
}

func newConsumedOffsets(recordCount int64) consumedOffsets {
	return consumedOffsets{pollCursor: pollCursor{position: NoPosition, returned: -1, hasSought: true}, done: NoPosition, recordCount: recordCount}
}

func (c *consumedOffsets) seek(to Position) {
	c.pollCursor = pollCursor{position: to, returned: min(c.returned, to.Offset), hasSought: true}
	c.setMarkMetadata("")
	if c.done.Offset > to.Offset {
		c.done = to
	}
	c.skipGap()
}

// skipGap advances done to position if no unfinished record lies between them, and reports whether it did.
func (c *consumedOffsets) skipGap() bool {
	if c.done.Offset < c.returned || c.done.Offset >= c.position.Offset {
		return false
	}
	c.done = c.position
	return true
}

func (c *consumedOffsets) setMarkMetadata(metadata string) {
	c.hasUnsentMetadata = c.hasUnsentMetadata || metadata != c.markMetadata
	c.markMetadata = metadata
}

// Position returns the next offset that Poll will return, if that is known.
func (p *Partition) Position() (position Position, known bool) {
	position = p.consumed.position
	if p.consumed.isRewound {
		position = p.consumed.done
	}
	return position, position != NoPosition && !p.fetch.reset.IsPending()
}

// Done returns the position before which the application's work is finished.
func (p *Partition) Done() Position { return p.consumed.done }

// MarkMetadata returns the metadata that was marked with Done.
func (p *Partition) MarkMetadata() string { return p.consumed.markMetadata }

// RecordCount returns the number of p's records that Poll has taken.
func (p *Partition) RecordCount() int64 { return p.consumed.recordCount }

// Advance moves the position over recordCount records that Poll is about to return, the last of which is at lastOffset. With no
// records, it skips control records or a gap.
func (p *Partition) Advance(to Position, recordCount int, lastOffset int64) {
	c := &p.consumed
	if recordCount > 0 {
		if !c.isInLastPoll {
			c.isInLastPoll, c.beforePoll = true, c.pollCursor
			p.state.lastPoll = append(p.state.lastPoll, p)
		}
		c.returned, c.hasSought = lastOffset+1, false
		c.recordCount += int64(recordCount)
	}
	c.position = to
	if c.skipGap() {
		p.state.MarkProgress()
	}
}

// PositionOf returns the position to commit for o, which is past any control records that follow it.
func (p *Partition) PositionOf(o kafka.Offset) Position {
	if c := &p.consumed; o.Ownership != 0 && !c.hasSought && o.Offset >= c.returned && o.Offset < c.position.Offset {
		return c.position
	}
	return Position{Offset: o.Offset, Epoch: o.LeaderEpoch.Int32()}
}

// MarkDone counts every record before o as done, and keeps o's metadata for the next commit. It returns false, and does
// nothing, if o exceeds the position.
func (p *Partition) MarkDone(o kafka.Offset) bool {
	c, at := &p.consumed, p.PositionOf(o)
	if at.Offset > c.position.Offset {
		return false
	}
	if at.Offset >= c.done.Offset {
		c.setMarkMetadata(o.Metadata)
	}
	if at.Offset > c.done.Offset {
		c.done = at
		c.skipGap()
		p.state.MarkProgress()
	}
	return true
}

// RewindDone lowers done to o, and keeps o's metadata for the next commit. It does nothing if o exceeds done.
func (p *Partition) RewindDone(o kafka.Offset) {
	c := &p.consumed
	if o.Offset > c.done.Offset {
		return
	}
	c.setMarkMetadata(o.Metadata)
	if o.Offset < c.done.Offset {
		// The records up to done are unfinished work again, not a gap to skip.
		c.returned, c.beforePoll.returned = max(c.returned, c.done.Offset), max(c.beforePoll.returned, c.done.Offset)
		c.done = Position{Offset: o.Offset, Epoch: o.LeaderEpoch.Int32()}
	}
}

// FinishPoll counts the last poll's records as done, unless only marked records count.
func (s *State) FinishPoll() {
	for _, p := range s.lastPoll {
		c := &p.consumed
		c.isInLastPoll = false
		if !s.config.CommitMarkedOnly && !c.isRewound && c.position.Offset > c.done.Offset {
			c.done, c.markMetadata = c.position, ""
			s.MarkProgress()
		}
	}
	clear(s.lastPoll)
	s.lastPoll = s.lastPoll[:0]
}

// UndoPoll takes back the last poll's records, which never reached the application.
func (s *State) UndoPoll() {
	for _, p := range s.lastPoll {
		c := &p.consumed
		c.isInLastPoll = false
		if !c.hasSought {
			c.pollCursor = c.beforePoll
		}
		p.markChanged()
	}
	s.lastPoll = nil
}

// ExcludeDropped records that interceptors have dropped records of the last poll. Nothing will mark those, so the
// application's work on each partition ends with its last record in kept.
func (s *State) ExcludeDropped(kept kafka.Records) {
	ends := map[kafka.TopicPartition]int64{}
	for tp, records := range kept.Partitions() {
		ends[tp] = records.At(records.Len()-1).Offset + 1
	}
	for _, p := range s.lastPoll {
		c := &p.consumed
		if c.hasSought {
			continue
		}
		if end, found := ends[p.TopicPartition]; found {
			c.returned = end
		} else {
			c.returned, c.hasSought = c.beforePoll.returned, c.beforePoll.hasSought
		}
		if c.skipGap() {
			s.MarkProgress()
		}
	}
}

// RewindAll moves every position back to what is done, before the partitions are revoked. Work in progress may still be marked.
func (s *State) RewindAll() {
	for _, p := range s.All() {
		p.consumed.isRewound = true
		p.markChanged()
	}
}
