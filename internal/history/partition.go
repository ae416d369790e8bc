package history

import (
	"iter"
	"maps"
	"math"
	"slices"
	"time"
)

// noOffset is greater than every offset.
const noOffset = math.MaxInt64

// partition is the checker's state for one partition's log.
type partition struct {
	// These fields are set before the replay.
	writes           map[int64]Event // of the readable records, by offset
	readable         sequence
	byKey            map[string]*sequence
	commits          History
	isDynamic        bool      // its topic has a TopicCreated event, so it may replace one of the same name
	deletionTime     time.Time // of the topic; zero if it is never deleted
	minInitialOffset int64     // ResetLatest must skip every record below it

	finishedBy        map[int64][]*ownership // by offset
	skipped           map[int64]bool         // the offsets that ResetLatest was allowed to skip, and did
	groupStart        *groupStart            // the last one for which an initial offset was chosen
	commit            commit
	lastCommitTime    time.Time
	commitRemovalTime time.Time
	ownerships        map[string]*ownership // the latest of each member
	lastOwnership     *ownership
	lastActiveNumber  int                   // of the newest ownership that has delivered a record or stored a commit
	calls             map[orderingKey]*call // the latest of each ordering key
}

// sequence is a subset of a partition's readable records.
type sequence struct {
	offsets       []int64 // sorted
	finishedCount int     // the length of the prefix of offsets that is known to be finished or skipped
}

func newPartition(isDynamic bool, deletionTime time.Time) *partition {
	return &partition{
		writes:           map[int64]Event{},
		byKey:            map[string]*sequence{},
		isDynamic:        isDynamic,
		deletionTime:     deletionTime,
		minInitialOffset: noOffset,
		finishedBy:       map[int64][]*ownership{},
		skipped:          map[int64]bool{},
		ownerships:       map[string]*ownership{},
		calls:            map[orderingKey]*call{},
	}
}

func (p *partition) removeCommit(at time.Time) {
	p.commit = commit{}
	p.commitRemovalTime = at
}

func (p *partition) isDeletedAt(at time.Time) bool {
	return !p.deletionTime.IsZero() && !at.Before(p.deletionTime)
}

// index builds readable and byKey from writes.
func (p *partition) index() {
	p.readable.offsets = slices.Sorted(maps.Keys(p.writes))
	for _, offset := range p.readable.offsets {
		key := p.writes[offset].Key
		if p.byKey[key] == nil {
			p.byKey[key] = new(sequence)
		}
		p.byKey[key].offsets = append(p.byKey[key].offsets, offset)
	}
}

// ownership is one member's assignment of one partition.
type ownership struct {
	member             string
	number             int // the index among the partition's ownerships
	startTime, endTime time.Time
	settings           ListenerSettings
	resetLatest        bool
	autoCommit         bool
	wasRevoked         bool   // it ended with Revoked
	initialCommit      commit // the commit at startTime
	lastOffset         int64  // the offset delivered last, or -1
}

func (p *partition) beginOwnership(assigned Event) {
	o := &ownership{
		member:        assigned.Member,
		startTime:     assigned.At,
		settings:      assigned.ListenerSettings,
		resetLatest:   assigned.ResetLatest,
		autoCommit:    assigned.AutoCommit,
		initialCommit: p.commit,
		lastOffset:    -1,
	}
	if p.lastOwnership != nil {
		o.number = p.lastOwnership.number + 1
	}
	p.ownerships[o.member], p.lastOwnership = o, o
}

// findOwnership returns the current ownership of member, or nil.
func (p *partition) findOwnership(member string) *ownership {
	if o := p.ownerships[member]; o != nil && o.endTime.IsZero() {
		return o
	}
	return nil
}

// findCommitter returns the ownership under which member may commit, or nil. That is the last one. In a dynamic topic, the
// later ones count only once they are active: OnAssigned may be called late, for the deleted topic of that name.
func (p *partition) findCommitter(member string) *ownership {
	if o := p.ownerships[member]; o != nil && (o == p.lastOwnership || p.isDynamic && o.number >= p.lastActiveNumber) {
		return o
	}
	return nil
}

// nextReadable returns the first readable offset at or after offset, or noOffset.
func (p *partition) nextReadable(offset int64) int64 {
	if i, _ := slices.BinarySearch(p.readable.offsets, offset); i < len(p.readable.offsets) {
		return p.readable.offsets[i]
	}
	return noOffset
}

// nextRequired returns the highest offset at which a new owner may start, or noOffset. That is the first readable one that
// the commit does not cover. If ResetLatest has skipped records or the commit was removed, it is the first unfinished one.
func (p *partition) nextRequired() int64 {
	if p.commit.offset > 0 || len(p.skipped) == 0 && p.commitRemovalTime.IsZero() {
		return p.nextReadable(p.commit.offset)
	}
	for offset := range p.unfinished(&p.readable, noOffset) {
		return offset
	}
	return noOffset
}

func (p *partition) isFinishedOrSkipped(offset int64) bool {
	return len(p.finishedBy[offset]) > 0 || p.skipped[offset]
}

// unfinished yields the offsets of s below end that are neither finished nor skipped.
func (p *partition) unfinished(s *sequence, end int64) iter.Seq[int64] {
	for s.finishedCount < len(s.offsets) && p.isFinishedOrSkipped(s.offsets[s.finishedCount]) {
		s.finishedCount++
	}
	return func(yield func(int64) bool) {
		for _, offset := range s.offsets[s.finishedCount:] {
			if offset >= end || !p.isFinishedOrSkipped(offset) && !yield(offset) {
				return
			}
		}
	}
}

// handoverInterval returns o's end time and next's start time in ascending order: a disconnected member detects its loss after
// the next owner has started. If o has not ended, now is used as its end time.
func (o *ownership) handoverInterval(next *ownership, now time.Time) (from, to time.Time) {
	if !o.endTime.IsZero() {
		now = o.endTime
	}
	if now.Before(next.startTime) {
		return now, next.startTime
	}
	return next.startTime, now
}
