package kafkagocompat

import "github.com/kafkaconsumer/kafka-consumer/kconsumer"

// groupState is the reader's assignment, and what it has delivered. Outside a group, only the high watermark is used.
type groupState struct {
	partitions map[kconsumer.TopicPartition]*partitionState // includes those of earlier assignments
	lastFound  *partitionState

	memberID        string
	isStable        bool // between OnAssigned and the end of OnRevoked
	assignmentCount int
}

func (g *groupState) findPartition(name kconsumer.TopicPartition) *partitionState {
	if g.lastFound != nil && g.lastFound.TopicPartition == name {
		return g.lastFound
	}
	if g.partitions[name] == nil {
		g.partitions[name] = &partitionState{TopicPartition: name}
	}
	g.lastFound = g.partitions[name]
	return g.lastFound
}

// assign starts a generation. A partition that the member also had in the last one has had no other owner, so the messages
// that were delivered then can still be committed.
func (g *groupState) assign(memberID string, assignment []kconsumer.TopicPartition) {
	isAssigned := make(map[*partitionState]bool, len(assignment))
	for _, name := range assignment {
		isAssigned[g.findPartition(name)] = true
	}
	for _, p := range g.partitions {
		if !isAssigned[p] || memberID != g.memberID {
			p.invalidateDeliveries()
		}
		p.isAssigned, p.lastDelivered = isAssigned[p], kconsumer.Offset{}
	}
	g.memberID, g.isStable = memberID, true
	g.assignmentCount++
}

// hasUncommittedMessages reports whether the application has yet to pass a delivered message to CommitMessages.
func (g *groupState) hasUncommittedMessages() bool {
	for _, p := range g.partitions {
		if p.acceptedOffset < p.lastDelivered.Offset {
			return true
		}
	}
	return false
}

// partitionState decides which commits of a partition are stale. A kafka.Message has no fencing token, so that is judged by
// its offset. Each offset here is one to commit, which follows a message's, so 0 means none.
type partitionState struct {
	kconsumer.TopicPartition
	isAssigned    bool // in the last assignment, even during the rebalance that follows it
	highWatermark int64

	minValidOffset, maxValidOffset int64 // of the messages delivered since another member may last have had the partition
	maxStaleOffset                 int64 // of those delivered before that, or before the log was truncated or re-created
	firstValidSequence             int64 // earlier queue entries precede that truncation or re-creation

	lastDelivered  kconsumer.Offset // in this generation
	acceptedOffset int64            // the last that was committed or became pending
	pendingOffset  int64            // waits for CommitInterval
}

func (p *partitionState) recordDelivery(record *kconsumer.Record, sequence int64) {
	offset := record.Offset + 1
	if sequence < p.firstValidSequence {
		p.maxStaleOffset = max(p.maxStaleOffset, offset)
		return
	}
	if p.minValidOffset == 0 || offset < p.minValidOffset {
		p.minValidOffset = offset
	}
	p.maxValidOffset = max(p.maxValidOffset, offset)
	p.lastDelivered.Offset, p.lastDelivered.LeaderEpoch, p.lastDelivered.Ownership = offset, record.LeaderEpoch, record.Ownership
}

// invalidateDeliveries makes the commits of all messages that were delivered so far stale.
func (p *partitionState) invalidateDeliveries() {
	p.maxStaleOffset = max(p.maxStaleOffset, p.maxValidOffset)
	p.minValidOffset, p.maxValidOffset, p.acceptedOffset, p.pendingOffset = 0, 0, 0, 0
	p.lastDelivered = kconsumer.Offset{}
}

// isStale reports whether a commit of offset could overwrite another member's, or skip records of a new log.
func (p *partitionState) isStale(offset int64) bool {
	isValid := offset >= p.minValidOffset && offset <= p.maxValidOffset
	return p.maxStaleOffset > 0 && (!p.isAssigned || !isValid && offset <= p.maxStaleOffset)
}

// newCommit has the leader epoch and ownership if offset follows the last delivered message. The consumer then also commits
// the control records after that message.
func (p *partitionState) newCommit(offset int64) kconsumer.Offset {
	commit := kconsumer.Offset{Offset: offset}
	if offset == p.lastDelivered.Offset {
		commit = p.lastDelivered
	}
	commit.Topic, commit.Partition = p.Topic, p.Partition
	return commit
}
