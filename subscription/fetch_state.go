package subscription

import (
	"fmt"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// FetchState is what a partition needs before it can be fetched.
type FetchState int

// The fetch states, in the order in which a new partition passes through those that it needs.
const (
	AwaitingCommittedOffset FetchState = iota // OffsetFetch
	AwaitingReset                             // ListOffsets
	AwaitingInitialCommit                     // OffsetCommit of the start offset
	AwaitingValidation                        // OffsetForLeaderEpoch (KIP-320)
	Fetching
	fetchStateCount
)

// fetchTransitions lists the legal changes of state. Every state may also restart itself. A seek leads from any state to
// AwaitingReset or a later one, and a re-created topic to one of the first two.
var fetchTransitions = [fetchStateCount][]FetchState{
	AwaitingCommittedOffset: {AwaitingReset, AwaitingInitialCommit, AwaitingValidation, Fetching},
	AwaitingReset:           {AwaitingCommittedOffset, AwaitingInitialCommit, AwaitingValidation, Fetching},
	AwaitingInitialCommit:   {AwaitingCommittedOffset, AwaitingReset, AwaitingValidation, Fetching},
	AwaitingValidation:      {AwaitingCommittedOffset, AwaitingReset, Fetching},
	Fetching:                {AwaitingCommittedOffset, AwaitingReset, AwaitingValidation},
}

// fetchProgress is a partition's FetchState, and the steps that it still needs. The state is the first of those.
type fetchProgress struct {
	state FetchState

	needsCommittedOffset bool
	reset                offsetreset.Request
	needsInitialCommit   bool
	needsValidation      bool

	request requestProgress
}

func (f *fetchProgress) findNextState() FetchState {
	switch {
	case f.needsCommittedOffset:
		return AwaitingCommittedOffset
	case f.reset.IsPending():
		return AwaitingReset
	case f.needsInitialCommit:
		return AwaitingInitialCommit
	case f.needsValidation:
		return AwaitingValidation
	default:
		return Fetching
	}
}

// FetchState returns p's fetch state.
func (p *Partition) FetchState() FetchState { return p.fetch.state }

// updateFetchState enters the state of the first step that p needs, and makes any PositionRequest in flight stale.
func (p *Partition) updateFetchState() {
	current, next := p.fetch.state, p.fetch.findNextState()
	if next != current && !slices.Contains(fetchTransitions[current], next) {
		panic(fmt.Sprintf("subscription: illegal transition of %v from fetch state %d to %d", p.TopicPartition, current, next))
	}
	p.fetch.state = next
	p.fetch.request.invalidate()
	p.markChanged()
}

// Seek moves p to a position that was read from its log, or stored by an earlier reader. If commit is not nil, it is the
// stored offset with its metadata, for ResumedFrom.
func (p *Partition) Seek(to Position, commit *kafka.Offset) {
	p.replaceReset(offsetreset.Request{})
	p.setPosition(to)
	p.start.resumedFrom = commit
	p.updateFetchState()
}

// SeekTo is Seek for an offset that the application has stored. If done lands on it, its metadata is the mark's. Otherwise the
// mark's metadata stays for as long as done does.
func (p *Partition) SeekTo(o kafka.Offset) {
	var commit *kafka.Offset
	if o.HasEnvelope() {
		commit = &o
	}
	c := &p.consumed
	before := *c
	p.Seek(Position{Offset: o.Offset, Epoch: o.LeaderEpoch.Int32()}, commit)
	if c.done.Offset == before.done.Offset {
		c.markMetadata, c.hasUnsentMetadata = before.markMetadata, before.hasUnsentMetadata
	}
	if c.done.Offset == o.Offset && o.Metadata != "" {
		c.setMarkMetadata(o.Metadata)
	}
}

// SkipTo is Seek for an offset that the application chose, so that it needs no record before it.
func (p *Partition) SkipTo(offset int64) {
	p.Seek(Position{Offset: offset, Epoch: -1}, nil)
	p.start.skippedTo = offset
}

// RequestReset moves p to a position that ListOffsets has yet to give.
func (p *Partition) RequestReset(reset offsetreset.Request) {
	p.replaceReset(reset)
	p.updateFetchState()
}

func (p *Partition) replaceReset(reset offsetreset.Request) {
	// The committed offset no longer matters, but an initial commit depends on whether there is one.
	p.fetch.needsCommittedOffset = p.fetch.needsCommittedOffset && p.needsInitialCommit()
	p.fetch.reset = reset
}

// setPosition must be followed by updateFetchState.
func (p *Partition) setPosition(to Position) {
	p.consumed.seek(to)
	p.start.resumedFrom, p.start.skippedTo = nil, -1
	p.fetch.needsValidation = p.isPositionFromEarlierEpoch()
}

// hasPositionOrReset reports whether a seek has chosen p's position.
func (p *Partition) hasPositionOrReset() bool {
	return p.consumed.position != NoPosition || p.fetch.reset.IsPending()
}

// setLeaderEpoch requests validation if the position is from an earlier epoch, whose records the leader may not have.
func (p *Partition) setLeaderEpoch(epoch int32) {
	if epoch == p.metadata.leaderEpoch {
		return
	}
	p.metadata.leaderEpoch = epoch
	p.fetch.needsValidation = p.isPositionFromEarlierEpoch()
	if p.fetch.state == AwaitingValidation || p.fetch.findNextState() == AwaitingValidation {
		p.updateFetchState()
	}
}

func (p *Partition) isPositionFromEarlierEpoch() bool {
	epoch := p.consumed.position.Epoch
	return epoch >= 0 && epoch < p.metadata.leaderEpoch
}
