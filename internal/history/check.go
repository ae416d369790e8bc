package history

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Rule is an invariant of a history.
type Rule string

// The rules for every member. An ownership is one member's assignment of one partition, from Assigned to Revoked, Lost or
// Crashed. A record is readable if it was acknowledged, or was indeterminate and then delivered.
const (
	// NothingLost requires that every acknowledged record is finished, and that no ownership starts past a readable record
	// that the commit does not cover. The exceptions are records that ResetLatest may skip, and records that were still unread
	// when their topic was deleted.
	NothingLost Rule = "no committed record is lost"
	// OnlyCommitted requires that each delivered record was written at that partition and offset, and was not aborted.
	OnlyCommitted Rule = "no aborted or unwritten record is delivered"
	// InOrder requires that each delivery of an ownership is the next readable record after the previous delivery.
	InOrder Rule = "each partition is in order"
	// OnlyWhileOwned requires that each delivery is within an ownership, and that a member's assignments and revocations of a
	// partition alternate.
	OnlyWhileOwned Rule = "a member gets only the records of partitions that it owns"
	// NoStaleCommit requires that a partition's committed offset never decreases, and that only its last assignee commits it.
	NoStaleCommit Rule = "no stale commit is stored"
	// NoEarlyCommit requires that every readable record below a commit is finished or skipped before the commit is stored.
	NoEarlyCommit Rule = "no commit passes unfinished work"
	// NoUnforcedDuplicate requires that no ownership processes a record that its initial commit covers. A record that one
	// ownership finished may be delivered to another only if the commit was removed, the topic was deleted, or the older owner
	// crashed, was fenced or was impaired beyond its [Tolerance] before the handover was complete.
	NoUnforcedDuplicate Rule = "no record is duplicated unless a fault forced it"
	// NoUnforcedPartitionLoss requires that OnLost is called only for a member that was fenced, or impaired beyond its
	// [Tolerance].
	NoUnforcedPartitionLoss Rule = "no partition is lost unless a fault forced it"
	// Drains requires that the commits are past every acknowledged record at the Ended event.
	Drains Rule = "the backlog drains after the faults end"
	// NoFailure requires that the history has no Failed event.
	NoFailure Rule = "transient faults cause no error"
)

// The rules for listeners. Records have the same ordering key if the listener's [Order] requires it to process them
// sequentially.
const (
	// KeyOrder requires that a call starts on a record only after each earlier record with its ordering key was finished by
	// any member, or precedes it in the same batch. So each key's first completions are in offset order, across handovers too.
	KeyOrder Rule = "each key's first completions are in order"
	// NoOverlap requires that a member runs one call at a time per ordering key, even across a loss and reassignment of the
	// partition.
	NoOverlap Rule = "equal keys never overlap within a member"
	// ValidFinishedSet requires that the finished set in a commit's metadata is well formed, and covers only finished records.
	ValidFinishedSet Rule = "no finished set covers unfinished work"
	// MetadataFits requires that a commit's metadata is within the default of offset.metadata.max.bytes.
	MetadataFits Rule = "commit metadata fits in 4,096 bytes"
	// CommittedEach requires that, under [ListenerSettings.CommitEach], a call starts only after a commit covers the previous
	// call with its ordering key, unless the member is impaired beyond its [Tolerance].
	CommittedEach Rule = "each call is committed before the next"
)

// The rules for ResetLatest and for commits that expire.
const (
	// StartsAtEnd requires that a member under ResetLatest gets none of the records that a partition had before the group's
	// first assignment.
	StartsAtEnd Rule = "ResetLatest skips the records written before the group's first start"
	// NoPreventableExpiry requires that a commit expires only when it would have, had each owner that was not impaired
	// renewed it once per Tolerance.RenewalInterval, and under auto-commit also at its revocation.
	NoPreventableExpiry Rule = "no commit expires that its owner could have renewed"
	// WarnsOfSkip requires a ResetWarned event if the group skips records after all of its commits were removed.
	WarnsOfSkip Rule = "a skip after all commits expired is logged as a warning"
)

// Tolerance has the time limits of the rules.
type Tolerance struct {
	// A member must neither lose a partition nor cause a duplicate while its impairments cover less than Total of the time
	// from Lookback before a handover until the handover's end.
	Total, Lookback time.Duration
	// ListOffsetsDelay is how long after the group's first start the log end may still be used as an initial offset.
	ListOffsetsDelay time.Duration
	// OffsetRetention is the brokers' offsets.retention.minutes. If it is zero, NoPreventableExpiry is not checked.
	OffsetRetention time.Duration
	// RenewalInterval is the maximum time between two commits of an idle partition.
	RenewalInterval time.Duration
}

// Violation is one failure of a rule.
type Violation struct {
	Rule   Rule
	Event  Event // the event at which it was detected
	Detail string
}

// Report is the result of Check.
type Report struct {
	Violations []Violation // sorted by time

	Acknowledged, Aborted int // records
	Finished              int // records, each counted once
	Duplicates            int // deliveries of a record that was finished already
	Lost                  int // other acknowledged records that no member finished
	Skipped               int // acknowledged records that ResetLatest was allowed to skip, and that no member finished
	Deleted               int // other acknowledged records that were unfinished when their topic was deleted
	TotalExpiries         int // times that the coordinator removed the group's last commit
	MaxMetadataBytes      int
}

// Check applies every rule to h.
func Check(h History, tolerance Tolerance) Report {
	c := checker{
		tolerance:     tolerance,
		faults:        collectFaults(h, tolerance),
		topics:        indexTopics(h),
		writes:        map[int64]Event{},
		partitions:    map[logID]*partition{},
		committedLogs: map[kafka.TopicPartition]*partition{},
		groupStart:    new(groupStart),
	}
	c.indexWrites(h)
	c.indexLogs(h)
	for _, e := range h {
		c.replay(e)
	}
	c.checkDuplicates()
	c.checkSkipWarning()
	c.checkEnd(h)
	slices.SortStableFunc(c.Violations, func(a, b Violation) int { return a.Event.At.Compare(b.Event.At) })
	return c.Report
}

type checker struct {
	Report
	tolerance     Tolerance
	faults        faults
	topics        topicIndex
	writes        map[int64]Event // by record ID
	partitions    map[logID]*partition
	committedLogs map[kafka.TopicPartition]*partition // the log of each commit that the coordinator has
	groupStart    *groupStart
	duplicates    []duplicate
}

// duplicate is a delivery of a record that another ownership had finished. It is checked after the replay, when the end times
// of both ownerships are known.
type duplicate struct {
	delivery     Event
	older, newer *ownership
}

func (c *checker) addViolation(rule Rule, e Event, format string, args ...any) {
	c.Violations = append(c.Violations, Violation{Rule: rule, Event: e, Detail: fmt.Sprintf(format, args...)})
}

// findPartition returns the state of the log that e refers to. A member's event about a record has the topic ID of the
// record's write.
func (c *checker) findPartition(e Event) *partition {
	topicID := e.TopicID
	if e.isAboutRecord() {
		topicID = c.writes[e.ID].TopicID
	}
	id := c.topics.findLog(e.Partition, topicID)
	if c.partitions[id] == nil {
		c.partitions[id] = newPartition(id.topicID != TopicID{}, c.topics[id.topicID])
	}
	return c.partitions[id]
}

// listLogs yields the state of tp in each topic that has had its name. A member owns a partition by name, so one
// ownership applies to all of them.
func (c *checker) listLogs(tp kafka.TopicPartition) iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for id, p := range c.partitions {
			if id.TopicPartition == tp && !yield(p) {
				return
			}
		}
	}
}

// indexWrites collects the outcome of each write before the replay, because a member can get a record before its
// producer gets the acknowledgement.
func (c *checker) indexWrites(h History) {
	for _, e := range h {
		switch e.Kind {
		case Acknowledged:
			c.Acknowledged++
		case Aborted:
			c.Aborted++
		case Indeterminate:
		default:
			continue
		}
		c.writes[e.ID] = e
	}
}

// indexLogs creates the state of every log, with its readable records and its commits.
func (c *checker) indexLogs(h History) {
	for _, e := range h {
		p := c.findPartition(e)
		write := c.writes[e.ID]
		isDelivery := e.Kind == Delivered || e.Kind == Started
		switch {
		case e.Kind == Acknowledged, isDelivery && write.Kind == Indeterminate:
			p.writes[e.Offset] = write
		case e.Kind == Stored:
			p.commits = append(p.commits, e)
		}
	}
	for _, p := range c.partitions {
		p.index()
	}
	c.findMinInitialOffsets(h)
}

func (c *checker) replay(e Event) {
	switch e.Kind {
	case Assigned:
		c.onAssigned(e)
	case Revoked, Lost:
		c.onReleased(e)
	case Delivered:
		c.checkWritten(e)
		c.onDelivered(e)
	case Started:
		c.checkWritten(e)
		c.onStarted(e)
	case Dropped:
		c.findPartition(e).endRecord(e)
	case Finished:
		c.onFinished(e)
	case Stored:
		c.onStored(e)
	case CommitRemoved:
		c.onCommitRemoved(e)
	case ResetWarned:
		c.groupStart.hasWarning = true
	case Crashed:
		for _, p := range c.partitions {
			if owner := p.findOwnership(e.Member); owner != nil {
				owner.endTime = e.At
			}
		}
	case Failed:
		c.addViolation(NoFailure, e, "the application got an unexpected error")
	}
}

func (c *checker) onAssigned(e Event) {
	if c.findPartition(e).findOwnership(e.Member) != nil {
		c.addViolation(OnlyWhileOwned, e, "the member already owns the partition")
	}
	for p := range c.listLogs(e.Partition) {
		p.beginOwnership(e)
	}
}

func (c *checker) onReleased(e Event) {
	if c.findPartition(e).findOwnership(e.Member) == nil {
		c.addViolation(OnlyWhileOwned, e, "the member does not own the partition")
		return
	}
	for p := range c.listLogs(e.Partition) {
		owner := p.findOwnership(e.Member)
		owner.endTime = e.At
		owner.wasRevoked = e.Kind == Revoked
	}
	if impaired, exceedsTolerance := c.faults.measureImpairment(e.Member, e.At, e.At); e.Kind == Lost && !exceedsTolerance {
		c.addViolation(NoUnforcedPartitionLoss, e, "the member was impaired for only %v", impaired)
	}
}

func (c *checker) checkWritten(e Event) {
	switch write, known := c.writes[e.ID]; {
	case !known:
		c.addViolation(OnlyCommitted, e, "no producer wrote record %d", e.ID)
	case write.Kind == Aborted:
		c.addViolation(OnlyCommitted, e, "the record's transaction was aborted")
	case write.Partition != e.Partition, write.Kind == Acknowledged && write.Offset != e.Offset:
		c.addViolation(OnlyCommitted, e, "record %d was written to %v at %d", e.ID, write.Partition, write.Offset)
	}
}

func (c *checker) onDelivered(e Event) {
	p := c.findPartition(e)
	owner := p.findOwnership(e.Member)
	if owner == nil {
		c.addViolation(OnlyWhileOwned, e, "the member does not own the partition")
		return
	}
	c.applyInitialOffset(p, owner, e)
	c.checkStartsAtEnd(p, owner, e)
	c.checkPosition(p, owner, e)
	owner.lastOffset = e.Offset
	p.lastActiveNumber = max(p.lastActiveNumber, owner.number)
	c.collectDuplicates(p, owner, e)
}

// collectDuplicates appends a duplicate for each other ownership that has finished the record that e delivers to owner.
func (c *checker) collectDuplicates(p *partition, owner *ownership, e Event) {
	if len(p.finishedBy[e.Offset]) > 0 {
		c.Duplicates++
	}
	if p.isDeletedAt(e.At) { // the topic's commits are removed, and new ones fail
		return
	}
	for _, previousOwner := range p.finishedBy[e.Offset] {
		if previousOwner.startTime.Before(p.commitRemovalTime) {
			continue
		}
		if previousOwner.number < owner.number {
			c.duplicates = append(c.duplicates, duplicate{delivery: e, older: previousOwner, newer: owner})
		} else if previousOwner != owner {
			c.duplicates = append(c.duplicates, duplicate{delivery: e, older: owner, newer: previousOwner})
		}
	}
}

// checkPosition checks that e delivers the record at the position of owner.
func (c *checker) checkPosition(p *partition, owner *ownership, e Event) {
	if owner.lastOffset >= 0 {
		if e.Offset <= owner.lastOffset || p.nextReadable(owner.lastOffset+1) < e.Offset {
			c.addViolation(InOrder, e, "the previous delivery was offset %d", owner.lastOffset)
		}
		return
	}
	if e.Offset < owner.initialCommit.offset {
		c.addViolation(NoUnforcedDuplicate, e, "%d was committed before the member was assigned the partition", owner.initialCommit.offset)
	}
	if expected := p.nextRequired(); expected < e.Offset {
		c.addViolation(NothingLost, e, "the commit is %d, so offset %d was skipped", p.commit.offset, expected)
	}
}

func (c *checker) onFinished(e Event) {
	p := c.findPartition(e)
	owner := cmp.Or(p.endRecord(e), p.ownerships[e.Member])
	if owner == nil {
		c.addViolation(OnlyWhileOwned, e, "the member never owned the partition")
		return
	}
	if len(p.finishedBy[e.Offset]) == 0 {
		c.Finished++
	}
	p.finishedBy[e.Offset] = append(p.finishedBy[e.Offset], owner)
}

func (c *checker) onStored(e Event) {
	p := c.findPartition(e)
	committer := p.findCommitter(e.Member)
	switch {
	case p.isDeletedAt(e.At): // no later owner resumes from it, and the re-created topic may have another owner already
	case e.Offset < p.commit.offset:
		c.addViolation(NoStaleCommit, e, "the previous commit was offset %d", p.commit.offset)
	case e.Member != "" && committer == nil:
		c.addViolation(NoStaleCommit, e, "the member is not the last to have been assigned the partition")
	case committer != nil:
		p.lastActiveNumber = committer.number
	}
	c.trackCommit(p, e)
	c.applyInitialOffset(p, cmp.Or(committer, p.lastOwnership), e)
	for unfinished := range p.unfinished(&p.readable, e.Offset) {
		c.addViolation(NoEarlyCommit, e, "offset %d is not finished", unfinished)
		break
	}
	c.checkMetadata(p, e)
}

func (c *checker) checkDuplicates() {
	checked := map[[2]*ownership]bool{}
	for _, r := range c.duplicates {
		pair := [2]*ownership{r.older, r.newer}
		if checked[pair] {
			continue
		}
		checked[pair] = true
		from, to := r.older.handoverInterval(r.newer, r.delivery.At)
		impaired, exceedsTolerance := c.faults.measureImpairment(r.older.member, from, to)
		if !exceedsTolerance && !c.faults.hasCrashedBy(r.older.member, to) {
			c.addViolation(NoUnforcedDuplicate, r.delivery, "the record was already finished, and %s, which owned the partition before %s, "+
				"did not crash and was impaired for only %v", r.older.member, r.newer.member, impaired)
		}
	}
}

func (c *checker) checkEnd(h History) {
	reported := map[*partition]bool{}
	for _, e := range h {
		if e.Kind != Acknowledged {
			continue
		}
		switch p := c.findPartition(e); {
		case len(p.finishedBy[e.Offset]) > 0:
		case p.skipped[e.Offset]:
			c.Skipped++
		case c.topics.isDeleted(e.TopicID):
			c.Deleted++
		case reported[p]:
			c.Lost++
		default:
			c.Lost++
			reported[p] = true
			e.At = h[len(h)-1].At
			c.addViolation(NothingLost, e, "no member finished the record")
		}
	}
	if backlog := h.Backlog(); backlog > 0 {
		c.addViolation(Drains, Event{At: h[len(h)-1].At, Kind: Ended}, "%d records were not committed", backlog)
	}
}
