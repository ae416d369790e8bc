package saramacompat

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// session implements sarama.ConsumerGroupSession, for one call of Consume.
type session struct {
	member   *member
	consumer *kconsumer.Consumer
	config   *sarama.Config
	errors   *errorChannel[error]
	handler  sarama.ConsumerGroupHandler
	ctx      context.Context
	cancel   context.CancelCauseFunc

	claims     atomic.Pointer[claimSet]
	identity   atomic.Pointer[kconsumer.GroupMetadata]
	goroutines sync.WaitGroup

	commitMu ioMutex     // keeps commits in the order in which they read the marks
	hasEnded atomic.Bool // the final commit has been made

	// Only the goroutine of Consume uses these.
	isStarted bool // Setup has been called
	err       error
}

func newSession(ctx context.Context, m *member, handler sarama.ConsumerGroupHandler) *session {
	s := &session{member: m, consumer: m.consumer, config: m.group.config, errors: m.group.errors, handler: handler, commitMu: newIOMutex()}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.claims.Store(&claimSet{})
	return s
}

func (s *session) Context() context.Context { return s.ctx }
func (s *session) MemberID() string         { return s.getIdentity().MemberID }
func (s *session) GenerationID() int32      { return s.getIdentity().Generation }

// getIdentity follows cooperative rebalances at once, because a transactional commit with an old generation is fenced. It never
// returns generation -1, which would disable that fencing.
func (s *session) getIdentity() *kconsumer.GroupMetadata {
	if s.member.isCooperative {
		if current := s.consumer.GroupMetadata(); current.Generation >= 0 && !s.hasEnded.Load() {
			s.identity.Store(&current)
		}
	}
	return s.identity.Load()
}

func (s *session) Claims() map[string][]int32 {
	partitions := map[string][]int32{}
	for _, c := range s.claims.Load().list() {
		partitions[c.tp.Topic] = append(partitions[c.tp.Topic], c.tp.Partition)
	}
	return partitions
}

func (s *session) MarkMessage(message *sarama.ConsumerMessage, metadata string) {
	s.MarkOffset(message.Topic, message.Partition, message.Offset+1, metadata)
}

func (s *session) MarkOffset(topic string, partition int32, offset int64, metadata string) {
	if c := s.findClaim(topic, partition); c != nil {
		c.markOffset(offset, metadata)
	}
}

func (s *session) ResetOffset(topic string, partition int32, offset int64, metadata string) {
	if c := s.findClaim(topic, partition); c != nil {
		c.resetOffset(offset, metadata)
	}
}

func (s *session) findClaim(topic string, partition int32) *claim {
	if list := (*s.claims.Load())[topic]; uint(partition) < uint(len(list)) {
		return list[partition]
	}
	return nil
}

// fail ends the session, and makes Consume return err, unless that has another result already.
func (s *session) fail(err error) {
	if s.err == nil && s.ctx.Err() == nil {
		s.err = err
	}
	s.cancel(err)
}

// start claims the member's partitions, calls Setup, and starts ConsumeClaim for each. It does nothing if the member has lost
// its partitions meanwhile, as another assignment follows.
func (s *session) start() {
	identity, partitions := s.consumer.GroupMetadata(), s.consumer.Assignment()
	if identity.Generation < 0 {
		return
	}
	s.identity.Store(&identity)
	claims := s.createClaims(partitions)
	if s.ctx.Err() != nil {
		return
	}
	s.isStarted = true
	releases := s.holdPartitions(claims)
	if s.config.Consumer.Offsets.AutoCommit.Enable {
		s.goroutines.Go(s.runAutoCommit)
	}
	if s.err = s.handler.Setup(s); s.err != nil {
		s.cancel(nil)
	}
	s.startClaims(claims, releases)
}

// addClaims starts the claims that a cooperative rebalance has added.
func (s *session) addClaims(partitions []kconsumer.TopicPartition) {
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(tp kconsumer.TopicPartition) bool { return s.findClaim(tp.Topic, tp.Partition) != nil })
	claims := s.createClaims(partitions)
	s.startClaims(claims, s.holdPartitions(claims))
}

// createClaims adds claims whose marks are the committed offsets. On an error it ends the session instead.
func (s *session) createClaims(partitions []kconsumer.TopicPartition) (claims []*claim) {
	committed, err := s.consumer.Committed(s.ctx, partitions...)
	if err != nil {
		s.fail(translateError(err))
		return nil
	}
	for _, tp := range partitions {
		c := &claim{partitionStream: newPartitionStream(s.consumer, s.config, tp), done: make(chan struct{}), mark: mark{offset: -1}}
		if commit, found := committed[tp]; found {
			c.loaded, c.mark.offset = commit, commit.Offset
		}
		if history := s.member.positions[tp]; history != nil && history.rewoundTo >= 0 {
			if c.mark.offset < 0 || c.mark.offset > history.rewoundTo {
				c.mark.offset = history.rewoundTo
			}
		}
		claims = append(claims, c)
	}
	s.claims.Store(new(newClaimSet(append(s.claims.Load().list(), claims...))))
	return claims
}

// holdPartitions makes a rebalance reach the claims at once, even while Poll is not running. A cooperative revocation then waits
// until the claim's release function is called.
func (s *session) holdPartitions(claims []*claim) (releases []func()) {
	for _, c := range claims {
		holdCtx, release, err := s.consumer.Hold(c.tp)
		if err != nil {
			s.cancel(s.member.findLossCause())
			releases = append(releases, func() {})
			continue
		}
		stop := context.AfterFunc(holdCtx, func() { s.handleRevocation(c, context.Cause(holdCtx)) })
		releases = append(releases, func() {
			stop()
			release()
		})
	}
	return releases
}

func (s *session) handleRevocation(c *claim, cause error) {
	switch {
	case errors.Is(cause, kconsumer.ErrLost):
		s.cancel(s.member.findLossCause())
	case s.member.isCooperative:
		c.isRevoked.Store(true)
		c.stop()
	default:
		s.cancel(sarama.ErrRebalanceInProgress)
	}
}

func (s *session) startClaims(claims []*claim, releases []func()) {
	for i, c := range claims {
		awaitsStart := s.ctx.Err() == nil && s.positionClaim(c)
		s.goroutines.Go(func() {
			defer releases[i]()
			defer close(c.done)
			s.runClaim(c, awaitsStart)
			if !c.isRevoked.Load() {
				s.cancel(sarama.ErrSessionConsumeClaimExited)
			}
		})
	}
}

// positionClaim seeks to c's mark, unless the consumer will start there by itself. It reports whether the partition is suspended
// until its start offset is known.
func (s *session) positionClaim(c *claim) (awaitsStart bool) {
	start, initial := c.getMark(), s.config.Consumer.Offsets.Initial
	history, isChanged := s.member.positions[c.tp], start.changeCount > 0
	c.initialOffset = start.offset
	if start.offset < 0 {
		c.initialOffset = initial
	}
	// A call fails only if the partition has been lost, which ends the session.
	switch {
	case history == nil && !isChanged && (start.offset >= 0 || s.config.Consumer.Group.ResetInvalidOffsets):
	case start.offset >= 0:
		target := kconsumer.Offset{Topic: c.tp.Topic, Partition: c.tp.Partition, Offset: start.offset, Metadata: start.metadata}
		if start.offset == c.loaded.Offset {
			target.LeaderEpoch = c.loaded.LeaderEpoch
		}
		_ = s.consumer.SeekTo(target)
	case initial == sarama.OffsetOldest:
		_ = s.consumer.SeekToBeginning(c.tp)
	case !isChanged && history != nil && history.firstPolled >= 0: // the commit has expired or been deleted
		_ = s.consumer.Seek(c.tp, history.firstPolled)
	default:
		_ = s.consumer.SeekToEnd(c.tp)
	}
	if isChanged {
		s.member.markMoved(c.tp)
	}
	if history != nil {
		history.rewoundTo = -1
	}
	_ = s.consumer.SetBackpressure(false, c.tp) // that of an earlier session
	awaitsStart = start.offset < 0 && (isChanged || initial == sarama.OffsetNewest)
	c.suspend(awaitsStart)
	s.member.group.addStream(c.partitionStream)
	return awaitsStart
}

func (s *session) runClaim(c *claim, awaitsStart bool) {
	defer s.member.group.removeStream(c.partitionStream)
	defer c.stop()
	if awaitsStart && !s.waitForStartOffset(c) || s.ctx.Err() != nil || c.isRevoked.Load() {
		return
	}
	defer context.AfterFunc(s.ctx, c.stop)()
	s.goroutines.Go(c.run)
	if err := s.handler.ConsumeClaim(s, c); err != nil {
		if _, isWrapped := errors.AsType[*sarama.ConsumerError](err); !isWrapped {
			err = newConsumerError(c.tp, err)
		}
		s.errors.send(err)
	}
}

// waitForStartOffset resolves OffsetNewest or OffsetOldest before ConsumeClaim is called, so that no record that is produced
// afterwards is skipped. It returns false if the claim ends first.
func (s *session) waitForStartOffset(c *claim) bool {
	offset, err := s.consumer.Position(s.ctx, c.tp)
	for errors.Is(err, context.DeadlineExceeded) && s.ctx.Err() == nil && !c.isRevoked.Load() { // the partition has no leader
		offset, err = s.consumer.Position(s.ctx, c.tp)
	}
	if err == nil && c.initialOffset == sarama.OffsetNewest {
		err = s.commitStartOffset(c, offset)
	}
	if err != nil {
		if s.ctx.Err() == nil && !c.isRevoked.Load() {
			s.errors.send(newConsumerError(c.tp, translateError(err)))
		}
		return false
	}
	c.resolveMark(offset)
	c.suspend(false)
	return true
}

// removeClaims completes a cooperative revocation. That has waited for ConsumeClaim to return, up to the rebalance timeout.
func (s *session) removeClaims(partitions []kconsumer.TopicPartition) {
	revoked := map[*claim]bool{}
	for _, tp := range partitions {
		c := s.findClaim(tp.Topic, tp.Partition)
		if c == nil {
			continue
		}
		select {
		case <-c.done:
			revoked[c] = true
		default:
			s.errors.send(sarama.ErrRebalanceTimedOut)
			s.fail(sarama.ErrRebalanceTimedOut)
			s.end()
			return
		}
	}
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	if s.config.Consumer.Offsets.AutoCommit.Enable {
		s.commitClaims(slices.Collect(maps.Keys(revoked)))
	}
	s.claims.Store(new(newClaimSet(slices.DeleteFunc(s.claims.Load().list(), func(c *claim) bool { return revoked[c] }))))
}

// end waits for the claims of a session that has been canceled, calls Cleanup, and makes the final commit.
func (s *session) end() {
	if !s.isStarted || s.hasEnded.Load() {
		return
	}
	s.goroutines.Wait()
	if err := s.handler.Cleanup(s); err != nil {
		s.errors.send(err)
		s.err = cmp.Or(s.err, err)
	}
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	if s.config.Consumer.Offsets.AutoCommit.Enable {
		s.commitClaims(s.claims.Load().list())
	}
	s.hasEnded.Store(true)
}
