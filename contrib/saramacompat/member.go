package saramacompat

import (
	"cmp"
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// member is one kconsumer.Consumer in a group. It keeps its partitions between sessions. Its callbacks run inside Consume or
// closeMember, so the group's lock guards it.
type member struct {
	group         *consumerGroup
	consumer      *kconsumer.Consumer
	isCooperative bool

	session *session // nil outside Consume
	// positions has the assigned partitions that a session has moved, which the next one must seek.
	positions map[kconsumer.TopicPartition]*positionHistory
}

// positionHistory is what a partition's next claim needs besides the committed offset. An offset is -1 if there is none.
type positionHistory struct {
	firstPolled int64
	rewoundTo   int64 // the log was truncated or replaced here, so a higher commit is invalid
}

func newMember(g *consumerGroup) (m *member, err error) {
	m = &member{group: g, isCooperative: isCooperative(g.config), positions: map[kconsumer.TopicPartition]*positionHistory{}}
	settings := g.memberSettings
	settings.Assignors = translateStrategies(g.config, func() int32 { return m.consumer.GroupMetadata().Generation })
	settings.OnAssigned, settings.OnRevoked, settings.OnLost, settings.OnJump = m.handleAssigned, m.handleRevoked, m.handleLost, m.handleJump
	if m.consumer, err = newNativeConsumer(settings); err != nil {
		return nil, err
	}
	return m, nil
}

func (m *member) isFenced() bool { return errors.Is(m.consumer.Health(), kerr.FencedInstanceID) }

// runSession polls until s has ended, and returns the result of Consume.
func (m *member) runSession(s *session, topics []string) error {
	if err := m.consumer.Subscribe(topics...); err != nil {
		return translateError(err)
	}
	m.session = s
	defer func() { m.session = nil }()
	if m.consumer.Stats().Group.State == kconsumer.MemberStable { // otherwise OnAssigned follows
		s.start()
	}
	for s.ctx.Err() == nil {
		records, err := m.consumer.Poll(s.ctx)
		for tp, partitionRecords := range records.Partitions() {
			m.dispatch(tp, partitionRecords)
		}
		if err != nil && s.ctx.Err() == nil {
			m.handlePollError(err)
		}
	}
	s.end()
	if !s.isStarted {
		return cmp.Or(s.err, s.ctx.Err())
	}
	if err := m.consumer.Health(); kconsumer.IsFatal(err) {
		m.group.errors.send(translateError(err))
	}
	return s.err
}

// markMoved records that the position of tp may differ from its committed offset.
func (m *member) markMoved(tp kconsumer.TopicPartition) *positionHistory {
	history := m.positions[tp]
	if history == nil {
		history = &positionHistory{firstPolled: -1, rewoundTo: -1}
		m.positions[tp] = history
	}
	return history
}

func (m *member) dispatch(tp kconsumer.TopicPartition, records kconsumer.Records) {
	if history := m.markMoved(tp); history.firstPolled < 0 {
		history.firstPolled = records.At(0).Offset
	}
	switch c := m.session.findClaim(tp.Topic, tp.Partition); {
	case c == nil: // kept from the last session, while a rebalance delays this one; its claim will seek back
		_ = m.consumer.SetBackpressure(true, tp) // it fails only if the partition is no longer assigned
	case c.trackRecords(records):
		c.enqueue(records, len(m.positions))
	default: // the partition is now in another cluster
		m.handleRewind(tp, records.At(0).Offset)
	}
}

func (m *member) handlePollError(err error) {
	s, translated := m.session, translateError(err)
	partitionErr, isPartitionErr := errors.AsType[*kconsumer.PartitionError](err)
	switch {
	case !s.isStarted && errors.Is(err, kconsumer.ErrNoOffset): // its claim will seek
	case !s.isStarted:
		s.fail(translated)
	case kconsumer.IsFatal(err):
		s.cancel(translated)
	case !isPartitionErr:
		m.group.errors.send(translated)
	default:
		tp := partitionErr.TopicPartition()
		m.group.errors.send(newConsumerError(tp, translated))
		if isOutOfRange(err) {
			m.markMoved(tp) // another commit may resolve it
			s.cancel(sarama.ErrSessionConsumeClaimExited)
		} else if c := s.findClaim(tp.Topic, tp.Partition); c != nil && c.countError(m.group.config) {
			m.group.errors.send(newConsumerError(tp, sarama.ErrConsumerRetriesExhausted))
			s.cancel(sarama.ErrSessionConsumeClaimExited)
		}
	}
}

func (m *member) handleAssigned(_ context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	switch s := m.session; {
	case s == nil || s.ctx.Err() != nil:
	case !s.isStarted:
		s.start()
	case m.isCooperative:
		s.addClaims(partitions)
	case len(partitions) > 0 || m.consumer.GroupMetadata().Generation != s.GenerationID(): // it had no partition to revoke
		s.cancel(sarama.ErrRebalanceInProgress)
	}
	return nil
}

func (m *member) handleRevoked(_ context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	switch s := m.session; {
	case s == nil || !s.isStarted:
	case m.isCooperative && s.ctx.Err() == nil:
		s.removeClaims(partitions)
	default:
		s.cancel(sarama.ErrRebalanceInProgress)
		s.end()
	}
	m.forgetPositions(partitions)
	return nil
}

func (m *member) handleLost(_ context.Context, _ *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	if s := m.session; s != nil && s.isStarted {
		s.cancel(m.findLossCause())
		s.end()
	}
	m.forgetPositions(partitions)
	return nil
}

// findLossCause returns the cause with which a loss ends a session. Any goroutine may call it.
func (m *member) findLossCause() error {
	if m.isFenced() {
		return sarama.ErrFencedInstancedId
	}
	return sarama.ErrUnknownMemberId
}

func (m *member) forgetPositions(partitions []kconsumer.TopicPartition) {
	for _, tp := range partitions {
		delete(m.positions, tp)
	}
}

// handleJump reports an automatic offset reset, unless it precedes the claim's first message, where sarama reports none.
func (m *member) handleJump(jump kconsumer.Jump) {
	tp := kconsumer.TopicPartition{Topic: jump.Topic, Partition: jump.Partition}
	if m.session == nil {
		return
	}
	if jump.To < jump.From || errors.Is(jump.Cause, kconsumer.ErrTopicRecreated) {
		m.handleRewind(tp, jump.To)
	} else if c := m.session.findClaim(tp.Topic, tp.Partition); c != nil && c.hasRecords() {
		m.group.errors.send(newConsumerError(tp, sarama.ErrOffsetOutOfRange))
	}
}

// handleRewind handles a log that was truncated or replaced at offset. Marks only increase, so one for a message of the old log
// would skip records of the new. If the handler may have such messages, the session ends without committing them.
func (m *member) handleRewind(tp kconsumer.TopicPartition, offset int64) {
	c := m.session.findClaim(tp.Topic, tp.Partition)
	history := m.markMoved(tp)
	if c != nil && !c.hasRecords() {
		c.lowerMark(offset)
		return
	}
	history.rewoundTo = offset
	if c != nil {
		c.discardMarks()
		m.group.errors.send(newConsumerError(tp, sarama.ErrOffsetOutOfRange))
		m.session.cancel(sarama.ErrOffsetOutOfRange)
	}
}
