package subscription

import (
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// requestProgress tracks the attempts to get a partition out of its current FetchState.
type requestProgress struct {
	epoch      uint64 // incremented by each seek and state change, which fences the request in flight
	isInFlight bool
	isUrgent   bool // the application waits for the position, so requests do not wait for OnAssigned
	failures   int
	retryAt    time.Time
	err        error // of the last attempt
	isReported bool  // the application must act on err
	isQueued   bool  // it is in errorQueue.partitions
}

func (r *requestProgress) invalidate() {
	*r = requestProgress{epoch: r.epoch + 1, isUrgent: r.isUrgent, isQueued: r.isQueued}
}

// PositionRequest is one attempt to get a partition out of a FetchState. After a seek, a revocation or another change of
// state, it is stale, and its methods do nothing.
type PositionRequest struct {
	Partition *Partition
	Position  Position            // when the attempt began
	Reset     offsetreset.Request // for AwaitingReset

	epoch uint64
}

// BeginRequests returns a request for each partition that is in state, has none in flight, and satisfies canSend. If some are
// backing off, retryAt is when to call again. A partition gets no request before OnAssigned has had its chance to seek.
func (s *State) BeginRequests(state FetchState, now time.Time, canSend func(*Partition) bool) (requests []PositionRequest, retryAt time.Time) {
	for _, p := range s.All() {
		progress := &p.fetch.request
		isReady := p.assignment.state == Active || progress.isUrgent && p.IsAssigned() && state != AwaitingInitialCommit
		if p.fetch.state != state || progress.isInFlight || !isReady {
			continue
		}
		p.recordConsumerStart(now) // even if it has no leader yet
		switch {
		case !canSend(p):
		case now.Before(progress.retryAt):
			retryAt = backoff.Earliest(retryAt, progress.retryAt)
		default:
			progress.isInFlight = true
			request := PositionRequest{Partition: p, Position: p.consumed.position, Reset: p.fetch.reset, epoch: progress.epoch}
			if request.Reset.Kind == offsetreset.Undecided {
				request.Reset = p.decideReset(offsetreset.NoCommit, -1, now)
			}
			requests = append(requests, request)
		}
	}
	return requests, retryAt
}

// RequirePosition lets p's requests begin although it is not Active yet.
func (p *Partition) RequirePosition() {
	if !p.fetch.request.isUrgent {
		p.fetch.request.isUrgent = true
		p.state.RequestStep()
	}
}

// RequireAllPositions calls RequirePosition for p and every other assigned partition, so that one request serves them all.
func (s *State) RequireAllPositions(p *Partition) {
	if p.fetch.request.isUrgent {
		return
	}
	for _, other := range s.All() {
		if other.IsAssigned() {
			other.RequirePosition()
		}
	}
}

// PositionError returns the error that keeps p from getting a position, if the application must act on it.
func (p *Partition) PositionError() error {
	if !p.fetch.request.isReported {
		return nil
	}
	return p.fetch.request.err
}

// LastRequestError returns the error of the last attempt to get p out of its FetchState, even if it is retriable.
func (p *Partition) LastRequestError() error { return p.fetch.request.err }

// IsCurrent reports whether the partition still waits for r.
func (r PositionRequest) IsCurrent() bool {
	return r.epoch == r.Partition.fetch.request.epoch && r.Partition.assignment.state <= PendingRevocation
}

// LoadedCommit is the result of OffsetFetch for one partition.
type LoadedCommit struct {
	Commit             kafka.Offset // its offset is -1 if there is none
	IsFromDeletedTopic bool
	// IsOutdated is true if the commit must be stored again, with current metadata, before any record is delivered.
	IsOutdated bool

	OwnGroupStart   offsetreset.GroupStart // as this commit records it
	TopicGroupStart offsetreset.GroupStart // as all of the group's commits record it
}

// CompleteOffsetFetch ends AwaitingCommittedOffset. A seek takes precedence over the committed offset.
func (r PositionRequest) CompleteOffsetFetch(loaded LoadedCommit) {
	if !r.IsCurrent() {
		return
	}
	p, commit := r.Partition, loaded.Commit
	wasSought := p.hasPositionOrReset()
	p.start.groupStart = p.start.groupStart.Merge(loaded.TopicGroupStart)
	p.fetch.needsCommittedOffset = false
	switch {
	case loaded.IsFromDeletedTopic && wasSought:
		p.fetch.needsInitialCommit = p.mayCommitUnrequested()
	case loaded.IsFromDeletedTopic, commit.Offset < 0 && !wasSought && p.start.isRecreated:
		p.restartOnNewTopic(commit.Offset)
	case commit.Offset < 0:
		p.fetch.needsInitialCommit = p.needsInitialCommit()
		if !wasSought {
			p.fetch.reset = offsetreset.Request{Kind: offsetreset.Undecided}
		}
	case wasSought:
		p.commits.load(commit.Offset, commit.Metadata)
	default:
		p.commits.load(commit.Offset, commit.Metadata)
		p.setPosition(Position{Offset: commit.Offset, Epoch: commit.LeaderEpoch.Int32()})
		p.start.resumedFrom = &commit
		p.start.skipBefore = loaded.OwnGroupStart.SkipBefore(p.Partition)
		p.fetch.needsInitialCommit = p.fetch.needsInitialCommit || loaded.IsOutdated && p.mayCommitUnrequested()
	}
	p.updateFetchState()
}

// CompleteReset ends AwaitingReset at a position. reset is r.Reset as the ListOffsets responses have narrowed it.
func (r PositionRequest) CompleteReset(reset offsetreset.Request, at Position) {
	if !r.IsCurrent() {
		return
	}
	p := r.Partition
	p.fetch.reset = offsetreset.Request{}
	p.setPosition(at)
	switch {
	case reset.Cause == nil && reset.Kind == offsetreset.ToLogEnd:
		p.start.skipBefore = p.start.consumerStart
	case reset.Cause == nil:
		p.start.skipBefore = reset.Time
	case reset.Kind != offsetreset.ToPosition || at.Offset != reset.From:
		p.recordJump(reset.From, reset.Cause)
	}
	if reset.IsPastEnd && p.commits.committed.offset > at.Offset { // it would look valid once the log has grown past it
		p.fetch.needsInitialCommit = p.mayCommitUnrequested()
	}
	if reset.MaySkipRecords {
		p.state.latestResets++
	}
	p.updateFetchState()
}

// CompleteInitialCommit ends AwaitingInitialCommit.
func (r PositionRequest) CompleteInitialCommit() {
	if r.IsCurrent() {
		r.Partition.fetch.needsInitialCommit = false
		r.Partition.updateFetchState()
	}
}

// CompleteValidation ends AwaitingValidation with the end of the position's epoch in the log of the leader at broker. If the
// log has no epochs, that is NoPosition and the position stays: a fetch shows if it is out of range.
func (r PositionRequest) CompleteValidation(epochEnd Position, broker string, now time.Time) {
	if !r.IsCurrent() {
		return
	}
	p := r.Partition
	if from := p.consumed.position.Offset; epochEnd != NoPosition && epochEnd.Offset < from {
		if p.resetPolicy().Strategy == offsetreset.None {
			r.ReportAndRetry(now, p.WrapError(broker, &kafka.TruncationError{Cut: epochEnd.Offset}))
			return
		}
		p.setPosition(epochEnd)
		p.recordJump(from, kafka.ErrTruncated)
	}
	p.fetch.needsValidation = false
	p.updateFetchState()
}

// Retry ends an attempt that failed with a retriable error, so that BeginRequests returns another after a back-off.
func (r PositionRequest) Retry(now time.Time, err error) {
	if !r.IsCurrent() {
		return
	}
	s, progress := r.Partition.state, &r.Partition.fetch.request
	progress.failures++
	progress.isInFlight = false
	progress.retryAt = s.scheduleRetry(now, progress.failures)
	progress.err, progress.isReported = err, false
	s.markChanged()
}

// ReportAndRetry is Retry for an error that the application must act on, which Poll returns.
func (r PositionRequest) ReportAndRetry(now time.Time, err error) {
	if !r.IsCurrent() {
		return
	}
	r.Retry(now, err)
	s, progress := r.Partition.state, &r.Partition.fetch.request
	progress.isReported = true
	if !progress.isQueued {
		progress.isQueued = true
		s.errors.partitions = append(s.errors.partitions, r.Partition)
	}
}

// scheduleRetry returns when a back-off ends. Back-offs that differ only by jitter end together, so that the partitions that
// failed in one request are retried in one.
func (s *State) scheduleRetry(now time.Time, failures int) time.Time {
	delay := s.config.RetryDelay(failures)
	if s.lastRetryAt.Sub(now.Add(delay)).Abs() > delay/2 {
		s.lastRetryAt = now.Add(delay)
	}
	return s.lastRetryAt
}
