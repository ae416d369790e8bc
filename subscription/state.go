// Package subscription is the consumer's SubscriptionState: which topics it reads, which partitions it owns, and each
// partition's offsets. It is plain data, with no lock, I/O, logger or clock.
//
// A [State] turns each kind of subscription into an assignment (assignment.go, metadata.go). A [Partition] has an
// [AssignmentState], a [FetchState], its consumed offsets and its commit progress, each in a file of that name.
//
// Package kconsumer owns the State, and guards it with its lock. After each critical section it calls the Take methods of
// changes.go to learn what to do. The package carries no compatibility promise.
package subscription

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Mode is how partitions are chosen.
type Mode int

// The modes.
const (
	ModeNone        Mode = iota
	ModeGroup            // the group assigns the partitions of the topics
	ModeManual           // the application names the partitions
	ModeWholeTopics      // every partition of the topics
)

// Config is the part of the consumer's configuration that the state depends on.
type Config struct {
	HasGroupID         bool
	AutoCommit         bool
	CommitMarkedOnly   bool
	ResetPolicy        offsetreset.Policy
	TopicResetPolicies map[string]offsetreset.Policy // each overrides ResetPolicy
	RebalanceTimeout   time.Duration

	IncludeInternalTopics bool // in the topics of a pattern

	// RetryDelay returns the back-off after that many consecutive failures of a PositionRequest.
	RetryDelay func(failures int) time.Duration
}

// State is a consumer's subscription and assignment. It is not safe for concurrent use.
type State struct {
	config Config

	mode       Mode
	topics     []string
	pattern    *Pattern             // if set, topics follows it
	startTimes map[string]time.Time // under ModeGroup, when the consumer first tried to position a partition of each topic
	pauses     pausePolicy

	metadata   metadataState
	assignment assignment
	lastPoll   []*Partition // the partitions of the last poll's records, until those count as done

	lastRetryAt  time.Time
	latestResets int64
	errors       errorQueue
	changes      changes
}

// New returns a state with no subscription.
func New(config Config) *State {
	s := &State{config: config, startTimes: map[string]time.Time{}}
	s.pauses.topics = map[string]bool{}
	s.metadata.snapshot = &metadata.Snapshot{}
	s.assignment.partitions = map[kafka.TopicPartition]*Partition{}
	s.assignment.ownedCtx, s.assignment.cancelOwned = context.WithCancelCause(context.Background())
	return s
}

// Mode returns how partitions are being chosen.
func (s *State) Mode() Mode { return s.mode }

// Topics returns the subscribed topics, sorted. The caller must not modify the slice.
func (s *State) Topics() []string { return s.topics }

// Pattern returns the pattern that the topics follow, or nil.
func (s *State) Pattern() *Pattern { return s.pattern }

// IsSubscribed reports whether topic is one of Topics.
func (s *State) IsSubscribed(topic string) bool {
	_, found := slices.BinarySearch(s.topics, topic)
	return found
}

// Subscribe replaces the subscription with topics under mode, and revokes the partitions of any other topic.
func (s *State) Subscribe(mode Mode, topics []string, revocation Revocation) error {
	if err := s.checkMode(mode); err != nil {
		return err
	}
	s.pattern = nil
	s.setTopics(mode, topics, revocation)
	return nil
}

// SubscribePattern replaces the subscription with the topics that match pattern. The current topics stay until
// [State.ApplyMetadata] gets a list of all topics.
func (s *State) SubscribePattern(mode Mode, pattern *Pattern, revocation Revocation) error {
	if err := s.Subscribe(mode, s.topics, revocation); err != nil {
		return err
	}
	s.pattern = pattern
	s.metadata.matchedSnapshot = nil
	s.markChanged()
	return nil
}

// Assign replaces the subscription with exactly these partitions. Those that were assigned already keep their offsets.
func (s *State) Assign(partitions []kafka.TopicPartition, revocation Revocation) error {
	topics := slices.Collect(maps.Keys(kafka.ByTopic(slices.Values(partitions))))
	if err := s.Subscribe(ModeManual, topics, revocation); err != nil {
		return err
	}
	s.SetAssignment(partitions, revocation)
	s.SetSettled(true)
	return nil
}

// Unsubscribe ends the subscription, and revokes every partition.
func (s *State) Unsubscribe(revocation Revocation) {
	s.mode, s.topics, s.pattern = ModeNone, nil, nil
	s.assignment.isSettled, s.assignment.hasNewGeneration = true, false
	clear(s.startTimes)
	s.errors.general = nil
	s.SetAssignment(nil, revocation)
	s.markChanged()
}

func (s *State) checkMode(mode Mode) error {
	if mode == ModeGroup && !s.config.HasGroupID {
		return kafka.ErrNoGroup
	}
	// After an Unsubscribe from a callback, partitions of the previous mode are still being revoked.
	hasOtherPartitions := len(s.All()) > 0 && s.All()[0].mode != mode
	if mode != s.mode && (s.mode != ModeNone || hasOtherPartitions) {
		return kafka.ErrMixedModes
	}
	return nil
}

func (s *State) setTopics(mode Mode, topics []string, revocation Revocation) {
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	if s.mode == ModeNone { // nothing has kept the topics' metadata current
		s.metadata.snapshot = &metadata.Snapshot{ClusterID: s.metadata.snapshot.ClusterID}
	}
	if mode != s.mode || !slices.Equal(topics, s.topics) {
		s.mode, s.topics = mode, topics
		s.assignment.isSettled = false
		s.errors.general = nil
		maps.DeleteFunc(s.startTimes, func(topic string, _ time.Time) bool { return !s.IsSubscribed(topic) })
		s.markChanged()
	}
	isUnsubscribed := func(tp kafka.TopicPartition) bool { return !s.IsSubscribed(tp.Topic) }
	s.SetAssignment(slices.DeleteFunc(s.assignment.target, isUnsubscribed), revocation)
}
