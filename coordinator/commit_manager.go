package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/commitmeta"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// maxQueuedCommits bounds what a loop of asynchronous commits can queue while the coordinator is unavailable.
const maxQueuedCommits = 10_000

var errTooManyCommits = fmt.Errorf("%d commits are waiting for the coordinator already", maxQueuedCommits)

// closeTimeoutError is the ErrClosed of a commit that was still pending when the consumer closed.
type closeTimeoutError struct{}

func (closeTimeoutError) Error() string {
	return "the coordinator had not responded to OffsetCommit when Close stopped waiting"
}

func (closeTimeoutError) Unwrap() error { return kafka.ErrClosed }

// groupMember is what a CommitManager needs of the membership.
type groupMember interface {
	IsMember() bool
	// commitIdentity returns the identity to commit with, and false if commits must wait.
	commitIdentity() (memberIdentity, bool)
	// handleCommitError handles an OffsetCommit error that may concern the membership, and reports whether to retry.
	handleCommitError(now time.Time, sentAs memberIdentity, err error) (shouldRetry bool)
	reportError(err error)
	logRetriableError(err error)
	requestMetadataUpdate()
	getOutage() error
}

// CommitManager keeps a consumer's commits in one queue. It does no I/O.
//
// This file queues the application's commits, auto_commit.go the consumer's own, and commit_request.go turns the queue into
// OffsetCommit requests and retries them.
type CommitManager struct {
	config Config
	state  *subscription.State
	member groupMember

	queue    []*Commit // in call order
	inFlight *commitRequest
	isClosed bool

	retry     backoff.Retry
	refusedAs memberIdentity // of the last failed request; another identity is tried at once
	wait      commitWait

	nextAutoCommit    time.Time
	renewalsCheckedAt time.Time
	subscribed        commitmeta.Subscription
	metadataLimit     metadataLimit
}

func newCommitManager(config Config, state *subscription.State, member groupMember) *CommitManager {
	return &CommitManager{config: config, state: state, member: member, metadataLimit: metadataLimit{maxBytes: maxStringBytes}}
}

// CommitDone queues a commit of each partition's done position, where that has changed.
func (m *CommitManager) CommitDone(kind subscription.CommitKind, options CommitOptions, now time.Time) *Commit {
	commit := m.newDoneCommit(m.state.All(), kind)
	m.renewWithApplicationCommit(false, now)
	m.enqueue(commit, options, now)
	return commit
}

func (m *CommitManager) newDoneCommit(partitions []*subscription.Partition, kind subscription.CommitKind) *Commit {
	commit, pending := &Commit{}, m.findPendingDoneOffsets()
	for _, p := range partitions {
		if p.NeedsCommit(kind) && p.Done().Offset >= pending[p.TopicPartition] {
			commit.entries = append(commit.entries, m.newEntry(p, p.Done(), p.CommitMetadata()))
		}
	}
	return commit
}

// findPendingDoneOffsets returns the newest queued offset of each partition that counts as done once CommitFunc has stored it.
// A commit of a lower done position would move that commit back.
func (m *CommitManager) findPendingDoneOffsets() map[kafka.TopicPartition]int64 {
	if m.config.CommitFunc == nil {
		return nil
	}
	offsets := map[kafka.TopicPartition]int64{}
	for _, commit := range m.queue {
		for i := range commit.entries {
			if e := &commit.entries[i]; e.isDoneOnceStored && !e.hasResult {
				offsets[e.TopicPartition()] = e.Offset.Offset
			}
		}
	}
	return offsets
}

// CommitOffsets queues a commit of the application's offsets, and counts the records before them as done. Of several offsets
// for one partition, the highest is committed.
func (m *CommitManager) CommitOffsets(offsets []kafka.Offset, options CommitOptions, now time.Time) *Commit {
	commit := &Commit{entries: make([]commitEntry, 0, len(offsets))}
	indexes := map[kafka.TopicPartition]int{}
	for _, o := range offsets {
		e := m.newExplicitEntry(o)
		switch i, isRepeat := indexes[o.TopicPartition()]; {
		case e.hasResult:
			commit.entries = append(commit.entries, e)
		case !isRepeat:
			indexes[o.TopicPartition()] = len(commit.entries)
			commit.entries = append(commit.entries, e)
		case e.Offset.Offset >= commit.entries[i].Offset.Offset:
			commit.entries[i] = e
		}
	}
	m.renewWithApplicationCommit(true, now)
	m.enqueue(commit, options, now)
	return commit
}

// newExplicitEntry returns the entry for an offset that the application has named. It has a result if o is invalid.
func (m *CommitManager) newExplicitEntry(o kafka.Offset) commitEntry {
	p, err := m.state.FindOwner(o)
	switch {
	case o.Offset < 0:
		err = errors.New("the offset is negative")
	case len(o.Topic) > maxStringBytes:
		err = kerr.InvalidTopicException
	case err == nil:
		e := m.newEntry(p, p.PositionOf(o), o.Metadata)
		e.isDoneOnceStored = m.config.CommitFunc != nil
		if !e.isDoneOnceStored {
			o.Metadata = "" // which is for this commit only
			p.MarkDone(o)
		}
		return e
	case !errors.Is(err, kafka.ErrStale) && !m.member.IsMember() && m.state.Mode() != subscription.ModeGroup:
		return commitEntry{Offset: o} // only a member could overwrite another member's commit
	}
	return commitEntry{Offset: o, hasResult: true, err: err}
}

func (m *CommitManager) newEntry(p *subscription.Partition, at subscription.Position, metadata string) commitEntry {
	start := p.RecordGroupStart()
	if resumed := p.ResumedFrom(); resumed != nil && p.Done().Offset > p.EndOffsets().HighWatermark {
		// The loaded commit may be past the log end, and would then be reset to a time that is recorded now.
		start.Time = commitmeta.DecodeGroupStart(resumed.Metadata).Time
	}
	fingerprint := commitmeta.Fingerprint(m.state.Metadata().ClusterID, p.Topic, p.TopicIdentity().ID)
	return commitEntry{
		Offset: kafka.Offset{
			Topic: p.Topic, Partition: p.Partition, Offset: at.Offset, LeaderEpoch: kafka.EpochOf(at.Epoch),
			Metadata: m.subscribed.Encode(p.TopicPartition, commitmeta.Encode(metadata, start, fingerprint)),
		},
		owner: p, ownership: p.Ownership(), applicationMetadata: metadata,
	}
}

func (m *CommitManager) enqueue(commit *Commit, options CommitOptions, now time.Time) {
	if options.Deadline.IsZero() {
		options.Deadline = now.Add(m.config.CommitTimeout)
	}
	commit.options = options
	for i := range commit.entries {
		e := &commit.entries[i]
		if e.hasResult {
			continue
		}
		commit.pendingCount++
		if e.owner != nil {
			e.owner.BeginCommit(e.Offset.Offset, e.applicationMetadata, now)
		}
	}
	if len(m.queue) >= maxQueuedCommits && !options.IsAwaited {
		commit.failPending(errTooManyCommits)
		m.complete(commit, now)
		return
	}
	m.queue = append(m.queue, commit)
	if m.isClosed {
		commit.failPending(kafka.ErrClosed)
	}
	m.completeInOrder(now)
}

// afterQueuedCommits calls f once every commit that is queued now is done.
func (m *CommitManager) afterQueuedCommits(now time.Time, f func(now time.Time)) {
	m.enqueue(&Commit{isBackground: true, onDone: f}, CommitOptions{IsAwaited: true}, now)
}

func (m *CommitManager) completeInOrder(now time.Time) {
	for len(m.queue) > 0 && m.queue[0].pendingCount == 0 {
		commit := m.queue[0]
		m.queue[0] = nil
		m.queue = m.queue[1:]
		m.complete(commit, now)
	}
}

func (m *CommitManager) complete(commit *Commit, now time.Time) {
	commit.isDone = true
	if commit.onDone != nil {
		commit.onDone(now)
	}
	if !commit.isBackground {
		m.config.OnCommitDone(commit)
	} else if err := commit.Err(nil); err != nil && !errclass.IsAny(err, errRenewalDeferred, kafka.ErrStale, kafka.ErrClosed) {
		m.config.Logger.Warn("renewing committed offsets failed; they expire after the broker's offsets.retention.minutes", "error", err)
	}
	m.state.MarkProgress()
}

// IsIdle reports whether every commit is done.
func (m *CommitManager) IsIdle() bool { return len(m.queue) == 0 }

// HasUncommittedWork reports whether any commit other than a renewal is not done.
func (m *CommitManager) HasUncommittedWork() bool {
	return slices.ContainsFunc(m.queue, func(commit *Commit) bool { return !commit.isBackground })
}

// Close fails every queued and later commit with ErrClosed.
func (m *CommitManager) Close(now time.Time) {
	m.isClosed, m.inFlight = true, nil
	for _, commit := range m.queue {
		commit.failPending(closeTimeoutError{})
	}
	m.completeInOrder(now)
}
