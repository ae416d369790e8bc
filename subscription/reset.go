package subscription

import (
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// startHistory is how a partition got its position. It is the input of the reset policy.
type startHistory struct {
	groupStart    offsetreset.GroupStart // carried from commit to commit
	consumerStart time.Time              // when the consumer first tried to position it or, in a group, any partition of its topic
	skipBefore    time.Time              // see offsetreset.Input
	skippedTo     int64                  // the offset of the last SkipTo until another seek, or -1
	resumedFrom   *kafka.Offset
	isRecreated   bool // its committed offset is loaded again because the topic was re-created
	jumpCount     int64
}

func (h *startHistory) clear() { h.resumedFrom, h.skippedTo, h.skipBefore = nil, -1, time.Time{} }

// ResumedFrom returns the commit that p's position came from, or nil after a seek or reset. The caller must not modify it.
func (p *Partition) ResumedFrom() *kafka.Offset { return p.start.resumedFrom }

// JumpCount returns the number of p's resets that the application did not request.
func (p *Partition) JumpCount() int64 { return p.start.jumpCount }

// LatestResets returns the number of partitions that started at the log end because their group had no record of them.
func (s *State) LatestResets() int64 { return s.latestResets }

func (p *Partition) resetPolicy() offsetreset.Policy {
	if policy, found := p.state.config.TopicResetPolicies[p.Topic]; found {
		return policy
	}
	return p.state.config.ResetPolicy
}

// recordConsumerStart sets consumerStart, once. A rebalance does not advance it.
func (p *Partition) recordConsumerStart(now time.Time) {
	if !p.start.consumerStart.IsZero() {
		return
	}
	start := now.Add(time.Millisecond) // a record with the current millisecond may have been written before
	if p.mode == ModeGroup {
		start = backoff.Earliest(start, p.state.startTimes[p.Topic])
		p.state.startTimes[p.Topic] = start
	}
	p.start.consumerStart = start
}

// RecordGroupStart returns the group's first start, for p's commit metadata. If no commit has recorded one, this is it.
func (p *Partition) RecordGroupStart() offsetreset.GroupStart {
	start := &p.start.groupStart
	if topic := p.state.metadata.snapshot.Topics[p.Topic]; start.PartitionCount < 0 && len(topic.Partitions) > 0 {
		start.PartitionCount = topic.InitialPartitionCount
	}
	if start.Time.IsZero() && p.resetPolicy().Strategy == offsetreset.Latest && p.state.mode == ModeGroup {
		start.Time = p.start.consumerStart
	}
	return *start
}

// needsInitialCommit reports whether p's start offset must be committed if it has no commit.
func (p *Partition) needsInitialCommit() bool {
	return p.resetPolicy().NeedsInitialCommit() && p.mayCommitUnrequested()
}

// mayCommitUnrequested reports whether the consumer may commit an offset that the application did not pass to it.
func (p *Partition) mayCommitUnrequested() bool {
	return p.mode == ModeGroup || p.state.config.AutoCommit
}

// decideReset applies the reset policy to p, whose position or committed offset is from.
func (p *Partition) decideReset(trigger offsetreset.Trigger, from int64, now time.Time) offsetreset.Request {
	// Where there are topic IDs, a refilled log has another ID or leader epoch. Otherwise it is a prefix of what was read.
	hasReadThisLog := !p.consumed.hasSought && p.metadata.topic.ID != [16]byte{}
	return p.resetPolicy().Decide(offsetreset.Input{
		Trigger:               trigger,
		Partition:             p.Partition,
		Position:              from,
		HasGroupID:            p.state.config.HasGroupID,
		OwnsWholeTopic:        p.mode != ModeManual,
		GroupStart:            p.start.groupStart,
		InitialPartitionCount: p.state.metadata.snapshot.Topics[p.Topic].InitialPartitionCount,
		HasInitialPartitions:  trigger == offsetreset.NoCommit && p.state.hasInitialPartitions(),
		ConsumerStart:         p.start.consumerStart,
		IsLogRead:             hasReadThisLog || from == p.start.skippedTo,
		SkipBefore:            p.start.skipBefore,
	}, now)
}

func (s *State) hasInitialPartitions() bool {
	return slices.ContainsFunc(s.topics, func(topic string) bool { return s.metadata.snapshot.Topics[topic].InitialPartitionCount > 0 })
}

// HandleOutOfRange requests a reset after OFFSET_OUT_OF_RANGE. It returns false if the policy leaves that to the application.
func (p *Partition) HandleOutOfRange(now time.Time) bool {
	reset := p.decideReset(offsetreset.OutOfRange, p.consumed.position.Offset, now)
	if reset.Kind == offsetreset.Fail {
		return false
	}
	p.RequestReset(reset)
	return true
}

// handleTopicRecreation restarts p on a new topic of the same name.
//
// If nothing has been fetched, the earlier metadata may have been stale, and the loaded commit may be the new topic's. A
// deleted topic's commits are deleted with it, so loading the commit again shows which.
func (p *Partition) handleTopicRecreation() {
	isUnread := !p.ends.isFetched && p.consumed.recordCount == 0
	position := p.consumed.position.Offset
	if !isUnread || position != p.commits.committed.offset || p.fetch.reset.IsPending() {
		p.restartOnNewTopic(position)
		return
	}
	p.reloadCommittedOffset()
}

// handleClusterChange discards p's offsets, which are meaningless in another cluster. It resumes from the group's commit in the
// new cluster, which a mirroring tool may have translated, or else from the first record.
func (p *Partition) handleClusterChange() {
	if !p.state.config.HasGroupID {
		p.restartOnNewTopic(p.consumed.position.Offset)
		return
	}
	// That commit fails, and so blocks delivery, unless the new cluster knows this member.
	p.fetch.needsInitialCommit = p.mode == ModeGroup
	p.reloadCommittedOffset()
}

func (p *Partition) reloadCommittedOffset() {
	p.clearOffsets()
	p.start.groupStart, p.start.isRecreated = offsetreset.UnknownGroupStart, true
	p.fetch.needsCommittedOffset, p.fetch.reset = true, offsetreset.Request{}
	p.updateFetchState()
}

// restartOnNewTopic resets p from an offset of a deleted topic. Such an offset may have been committed to the new topic, so
// the start offset is committed under every policy.
func (p *Partition) restartOnNewTopic(from int64) {
	p.fetch.reset = p.decideReset(offsetreset.TopicRecreated, from, time.Time{})
	p.clearOffsets()
	p.start.groupStart = offsetreset.GroupStart{}
	p.fetch.needsInitialCommit = p.mayCommitUnrequested()
	p.updateFetchState()
}

func (p *Partition) recordJump(from int64, cause error) {
	p.start.jumpCount++
	jump := kafka.Jump{Topic: p.Topic, Partition: p.Partition, From: from, To: p.consumed.position.Offset, Cause: cause}
	p.state.changes.jumps = append(p.state.changes.jumps, jump)
}
