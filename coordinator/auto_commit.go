package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

const (
	// RenewalInterval is the age at which an unchanged commit is sent again. Kafka counts offsets.retention.minutes from a
	// partition's last commit once no member subscribes to its topic, and the lowest value of that setting is one minute.
	RenewalInterval = 30 * time.Second

	// renewalCheckInterval keeps a commit after each record from scanning every partition.
	renewalCheckInterval = 100 * time.Millisecond
)

var errRenewalDeferred = errors.New("the renewal was deferred")

// step queues the commits that the consumer makes by itself, and returns when the next is due.
func (m *CommitManager) step(now time.Time) (deadline time.Time) {
	m.updateSubscription(now)
	return backoff.Earliest(m.commitStartOffsets(now), m.runAutoCommitTimer(now))
}

// updateSubscription requests a renewal of every commit when the subscription that commits record has changed. That record
// outlives Unsubscribe, for the final commits.
func (m *CommitManager) updateSubscription(now time.Time) {
	if !m.config.UsesGroupStart || m.state.Mode() == subscription.ModeNone {
		return
	}
	topics := m.state.Topics()
	if m.state.Pattern() != nil {
		topics = nil
	}
	if m.subscribed.Update(topics, m.state.Metadata(), now) {
		for _, p := range m.state.All() {
			p.RequestRenewal()
		}
	}
}

func (m *CommitManager) runAutoCommitTimer(now time.Time) (deadline time.Time) {
	switch {
	case m.config.AutoCommitInterval == 0 || !m.state.OwnsPartitions():
		m.nextAutoCommit = time.Time{}
	case m.nextAutoCommit.IsZero():
		m.nextAutoCommit = now.Add(m.config.AutoCommitInterval)
	case !now.Before(m.nextAutoCommit):
		m.AutoCommit(m.state.All(), RenewalInterval, now)
		m.nextAutoCommit = now.Add(m.config.AutoCommitInterval)
	}
	return m.nextAutoCommit
}

// AutoCommit commits what is done in the partitions, and renews their other commits that are at least renewalAge old. If
// auto-commit is disabled, it commits only start offsets, which a revocation would otherwise discard before step has queued them.
func (m *CommitManager) AutoCommit(partitions []*subscription.Partition, renewalAge time.Duration, now time.Time) {
	isEnabled := m.config.AutoCommitInterval != 0
	if !isEnabled {
		partitions = slices.DeleteFunc(slices.Clone(partitions), func(p *subscription.Partition) bool {
			return p.FetchState() != subscription.AwaitingInitialCommit
		})
	}
	if commit := m.newDoneCommit(partitions, subscription.AutoCommit); !commit.IsEmpty() {
		m.enqueue(commit, CommitOptions{}, now)
	}
	if isEnabled {
		m.renew(partitions, renewalAge, now)
	}
}

// renew commits the stored offsets and metadata again, for those of the partitions whose commits are at least minAge old.
func (m *CommitManager) renew(partitions []*subscription.Partition, minAge time.Duration, now time.Time) {
	commit := &Commit{isBackground: true}
	for _, p := range partitions {
		if p.NeedsRenewal(now, minAge) {
			commit.entries = append(commit.entries, m.newEntry(p, p.Done(), p.CommitMetadata()))
		}
	}
	if !commit.IsEmpty() {
		m.enqueue(commit, CommitOptions{}, now)
	}
}

// renewWithApplicationCommit queues the renewals that are due ahead of an application's commit, if auto-commit is disabled.
//
// If that commit names its offsets, a partition with returned records past its commit is excluded: the application may have
// committed those in a producer's transaction, and the renewal would move that commit back.
func (m *CommitManager) renewWithApplicationCommit(hasExplicitOffsets bool, now time.Time) {
	if m.config.AutoCommitInterval != 0 || now.Sub(m.renewalsCheckedAt) < renewalCheckInterval {
		return
	}
	m.renewalsCheckedAt = now
	partitions := slices.DeleteFunc(slices.Clone(m.state.All()), func(p *subscription.Partition) bool {
		position, _ := p.Position()
		return hasExplicitOffsets && position.Offset != p.Committed()
	})
	m.renew(partitions, RenewalInterval, now)
}

// commitStartOffsets queues the initial commit of the partitions that wait for one.
func (m *CommitManager) commitStartOffsets(now time.Time) (retryAt time.Time) {
	requests, retryAt := m.state.BeginRequests(subscription.AwaitingInitialCommit, now, func(*subscription.Partition) bool { return true })
	if len(requests) == 0 {
		return retryAt
	}
	commit := &Commit{}
	for _, r := range requests {
		commit.entries = append(commit.entries, m.newEntry(r.Partition, r.Partition.Done(), r.Partition.CommitMetadata()))
	}
	commit.onDone = func(now time.Time) { m.completeInitialCommit(requests, commit, now) }
	m.enqueue(commit, CommitOptions{IsAwaited: true}, now)
	return retryAt
}

// completeInitialCommit lets the partitions deliver. A consumer outside a group may have no right to commit, so a refusal is
// then reported once, and its partitions deliver too.
func (m *CommitManager) completeInitialCommit(requests []subscription.PositionRequest, commit *Commit, now time.Time) {
	var refused []*kafka.PartitionError
	for i, r := range requests {
		e := &commit.entries[i]
		if e.err == nil {
			r.CompleteInitialCommit()
			continue
		}
		switch err := r.Partition.WrapError(e.broker, fmt.Errorf("committing the start offset: %w", e.err)); {
		case errclass.IsAny(err, kafka.ErrStale, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID):
			r.Retry(now, err) // the partition restarts when the topic exists again
		case r.IsCurrent() && m.state.Mode() != subscription.ModeGroup && !errclass.IsRetriable(err):
			refused = append(refused, err)
			r.CompleteInitialCommit()
		default:
			r.ReportAndRetry(now, err)
		}
	}
	if len(refused) > 0 {
		m.state.ReportError(&kafka.CommitError{Failed: refused})
	}
}
