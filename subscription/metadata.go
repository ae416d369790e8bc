package subscription

import (
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// metadataState is the cluster metadata that the State has applied.
type metadataState struct {
	snapshot        *metadata.Snapshot
	matchedSnapshot *metadata.Snapshot // the last that the pattern was applied to; nil if none
}

// partitionMetadata is a partition's part of that.
type partitionMetadata struct {
	topic       metadata.TopicIdentity // of the topic that its offsets belong to
	leader      string                 // the address; empty if unknown
	leaderEpoch int32                  // the last known, or -1
	isOrphaned  bool                   // its topic was deleted from under a pattern, so it may not be committed
}

// Metadata returns the snapshot that was last applied.
func (s *State) Metadata() *metadata.Snapshot { return s.metadata.snapshot }

// HasKnownTopics reports whether Topics is complete, which under a pattern needs a list of all topics.
func (s *State) HasKnownTopics() bool { return s.pattern == nil || s.metadata.matchedSnapshot != nil }

// ApplyMetadata updates everything that depends on the cluster: each partition's topic identity and leader, the topics of a
// pattern, and the assignment under ModeWholeTopics. It is cheap if neither snapshot nor the subscription has changed.
func (s *State) ApplyMetadata(snapshot *metadata.Snapshot, revocation Revocation) {
	isNew := snapshot != s.metadata.snapshot
	if isNew {
		s.metadata.snapshot = snapshot
		s.markChanged()
		for _, p := range s.All() {
			p.applyMetadata(snapshot)
		}
	}
	if s.pattern != nil && snapshot.Complete && snapshot != s.metadata.matchedSnapshot {
		s.applyPattern(snapshot, revocation)
	}
	if s.mode == ModeWholeTopics && (isNew || !s.assignment.isSettled) {
		s.assignWholeTopics(snapshot, revocation)
	}
}

func (s *State) applyPattern(snapshot *metadata.Snapshot, revocation Revocation) {
	s.metadata.matchedSnapshot = snapshot
	for _, p := range s.All() {
		if _, isListed := snapshot.Topics[p.Topic]; !isListed { // a list of all topics omits a deleted one
			p.metadata.isOrphaned = true
		}
	}
	s.setTopics(s.mode, s.pattern.selectTopics(snapshot, s.config.IncludeInternalTopics), revocation)
}

func (s *State) assignWholeTopics(snapshot *metadata.Snapshot, revocation Revocation) {
	var target []kafka.TopicPartition
	isComplete := s.HasKnownTopics()
	for _, name := range s.topics {
		topic, isListed := snapshot.Topics[name]
		isComplete = isComplete && isListed
		for index := range topic.Partitions {
			target = append(target, kafka.TopicPartition{Topic: name, Partition: int32(index)})
		}
	}
	revocation.WaitForHolds = false // no other consumer gets the partitions
	s.SetAssignment(target, revocation)
	s.SetSettled(isComplete)
}

// applyMetadata is the one place that detects that an assigned partition's topic was re-created, or is in another cluster.
func (p *Partition) applyMetadata(snapshot *metadata.Snapshot) {
	previous := p.metadata
	topic, isListed := snapshot.Topics[p.Topic]
	if isListed {
		if previous.topic.IsReplacedBy(topic.Identity()) {
			p.metadata.leaderEpoch = -1 // the new topic's epochs restart
			if previous.topic.IsInOtherCluster(topic.Identity()) {
				p.handleClusterChange()
			} else {
				p.handleTopicRecreation()
			}
		}
		p.metadata.topic = topic.Identity()
	}
	leader, leaderEpoch := snapshot.Leader(p.Topic, p.Partition)
	if topic.IsMissing() { // a fetch by name could reach its successor
		leader = ""
	}
	p.metadata.leader = leader
	if leader != "" {
		p.setLeaderEpoch(leaderEpoch)
	}
	if p.metadata != previous {
		p.markChanged()
	}
}

// TopicIdentity returns the identity of the topic that p's offsets belong to.
func (p *Partition) TopicIdentity() metadata.TopicIdentity { return p.metadata.topic }

// Leader returns the address of p's leader, which is empty if it has none, and the last known leader epoch.
func (p *Partition) Leader() (address string, epoch int32) {
	return p.metadata.leader, p.metadata.leaderEpoch
}

// IsTopicDeleted reports whether the topic that p was read from is known to be deleted.
func (p *Partition) IsTopicDeleted() bool {
	topic := p.state.metadata.snapshot.Topics[p.Topic]
	return topic.IsMissing() || p.metadata.topic.IsReplacedBy(topic.Identity())
}
