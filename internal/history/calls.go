package history

import (
	"slices"
	"sort"
	"time"
)

// commitTimeResolution is the maximum error of a Stored event's time, which a broker reports in whole milliseconds.
const commitTimeResolution = time.Millisecond

// orderingKey identifies the records of a partition that one member must process sequentially.
type orderingKey struct {
	member string
	key    string // under ByKey
	offset int64  // under Unordered
}

// call is the records of one handler or sink call that have the same ordering key.
type call struct {
	number            int64
	ownership         *ownership
	running, finished []int64 // offsets
}

// findOrderingKey returns the ordering key of the record at offset under owner's settings, and the readable records with that key.
func (p *partition) findOrderingKey(owner *ownership, offset int64) (orderingKey, *sequence) {
	switch write, readable := p.writes[offset]; {
	case readable && owner.settings.Order == ByPartition:
		return orderingKey{member: owner.member}, &p.readable
	case readable && owner.settings.Order == ByKey:
		return orderingKey{member: owner.member, key: write.Key}, p.byKey[write.Key]
	default:
		return orderingKey{member: owner.member, offset: offset}, new(sequence)
	}
}

func (c *checker) onStarted(e Event) {
	p := c.findPartition(e)
	owner := p.findOwnership(e.Member)
	if owner == nil {
		c.addViolation(OnlyWhileOwned, e, "the member does not own the partition")
		return
	}
	c.applyInitialOffset(p, owner, e)
	c.checkStartsAtEnd(p, owner, e)
	key, records := p.findOrderingKey(owner, e.Offset)
	if previous := p.calls[key]; previous == nil || previous.number != e.Call {
		c.checkPreviousCall(p, owner, previous, e)
		p.calls[key] = &call{number: e.Call, ownership: owner}
	}
	current := p.calls[key]
	for offset := range p.unfinished(records, e.Offset) {
		if !slices.Contains(current.running, offset) {
			c.addViolation(KeyOrder, e, "offset %d is not finished", offset)
			break
		}
	}
	current.running = append(current.running, e.Offset)

	switch {
	case owner.initialCommit.covers(e.Offset, p.writes[e.Offset].Key):
		c.addViolation(NoUnforcedDuplicate, e, "the commit covered the record before the member was assigned the partition")
	case slices.Contains(p.finishedBy[e.Offset], owner):
		c.addViolation(NoUnforcedDuplicate, e, "the member already finished the record in this ownership")
	}
	c.collectDuplicates(p, owner, e)
}

// checkPreviousCall checks that previous had ended, and under CommitEach was committed, when next started.
func (c *checker) checkPreviousCall(p *partition, owner *ownership, previous *call, next Event) {
	if previous == nil {
		return
	}
	if len(previous.running) > 0 {
		c.addViolation(NoOverlap, next, "offset %d is running", previous.running[0])
	}
	if !owner.settings.CommitEach || previous.ownership != owner || len(previous.finished) == 0 {
		return
	}
	if p.isDeletedAt(next.At) { // no commit can be stored for it
		return
	}
	if lastOffset := slices.Max(previous.finished); !p.commitAt(next.At.Add(commitTimeResolution)).Covers(lastOffset, p.writes[lastOffset].Key) {
		if _, exceedsTolerance := c.faults.measureImpairment(owner.member, next.At, next.At); !exceedsTolerance {
			c.addViolation(CommittedEach, next, "offset %d is not committed", lastOffset)
		}
	}
}

// commitAt returns the last Stored event at or before at, or the zero event.
func (p *partition) commitAt(at time.Time) Event {
	later := sort.Search(len(p.commits), func(i int) bool { return p.commits[i].At.After(at) })
	if later == 0 {
		return Event{}
	}
	return p.commits[later-1]
}

// endRecord removes the record of a Finished or Dropped event from its call. It returns the ownership in which the call
// started, or nil.
func (p *partition) endRecord(e Event) *ownership {
	latest := p.ownerships[e.Member]
	if latest == nil {
		return nil
	}
	key, _ := p.findOrderingKey(latest, e.Offset)
	current := p.calls[key]
	if current == nil || current.number != e.Call {
		return nil
	}
	current.running = slices.DeleteFunc(current.running, func(offset int64) bool { return offset == e.Offset })
	if e.Kind == Finished {
		current.finished = append(current.finished, e.Offset)
	}
	return current.ownership
}
