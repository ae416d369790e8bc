package kconsumer

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// ShareConsumer is a member of a share group (KIP-932), which reads topics as a work queue. Any number of members may read one
// partition, and each record is acknowledged on its own. It needs Kafka 4.1, and 4.2 to renew locks.
//
// Call [ShareConsumer.Subscribe], then [ShareConsumer.Poll] in a loop, and [ShareConsumer.Close] at the end. Every method is
// safe from any goroutine, but only one loop may poll.
//
// # Acknowledgements
//
// By default, a poll's records are accepted when the application next calls Poll, [ShareConsumer.CommitSync] or
// [ShareConsumer.CommitAsync]. So a loop that returns or panics in the middle of a poll, with a deferred Close, loses nothing:
// those records are redelivered. [ShareConsumer.Acknowledge] releases or rejects a record instead. When records go to other
// goroutines, set Config.ShareAcknowledgeMode to [AcknowledgeExplicit], and acknowledge each.
//
// An acknowledgement that fails is reported as an [*AcknowledgeError]: by the next commit or Close, or if Poll comes first, to
// Config.OnCommitError or else the log.
//
// # Locks and delivery attempts
//
// The broker locks each record that a member acquires, and counts that as a delivery. At the group's delivery limit, a record
// that is not accepted is discarded. So records are requested only when Poll has none, and no more than the application processes
// in about a second. Their locks are renewed in the background, for up to MaxPollInterval after Poll has returned them.
type ShareConsumer struct {
	client
	fetcher *fetcher.ShareFetcher // has its own synchronisation

	// These are control state.
	group          coordinator.ShareGroup
	syncedMetadata *metadata.Snapshot // the last that the fetcher's assignment was derived from
	syncedTopics   []string
	commits        []shareCommit // those that no caller waits for, oldest first
	isCallbackBusy bool
}

// NewShareConsumer checks the config and returns a share consumer. It does no I/O. GroupID is required. The error names every
// field that is wrong or does not apply to a share group, each as a [*ConfigError].
func NewShareConsumer(config Config) (*ShareConsumer, error) {
	config, err := config.validateForShareGroup()
	if err != nil {
		return nil, err
	}
	c := &ShareConsumer{}
	c.init(config, c)
	memberID := newShareMemberID()
	c.fetcher = fetcher.NewShareFetcher(fetcher.ShareConfig{
		Config: c.newFetcherConfig(0), GroupID: config.GroupID, MemberID: memberID,
		MaxPollRecords: config.MaxPollRecords, MaxPollInterval: config.MaxPollInterval, MaxIdle: config.ConnectionsMaxIdle,
		IsRecordLimit: config.ShareAcquireMode == AcquireRecordLimit,
		OnResults:     c.counters.countAcknowledgements, OnAcknowledged: config.Trace.AcknowledgeDone,
		OnIdle: func() { c.withLock(c.state.MarkProgress) },
	}, c.cluster)
	c.group = coordinator.NewShareGroup(c.rootCtx, coordinator.Config{
		GroupID: config.GroupID, ShareMemberID: memberID, Rack: config.ClientRack,
		SessionTimeout: config.SessionTimeout, MaxPollInterval: config.MaxPollInterval,
		Retry: config.getRetryPolicy(), Logger: c.logger.With("group", config.GroupID), OnRebalanceDone: c.telemetry.RecordRebalance,
	}, c.state, c.cluster, &c.requests)
	c.start(c.group.Membership, c.fetcher.Run)
	return c, nil
}

// newShareMemberID returns a random ID in the format of Kafka's Uuid, as Java's share consumer does.
func newShareMemberID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Config returns the consumer's settings, with the defaults filled in. Its slices and maps must not be changed.
func (c *ShareConsumer) Config() Config { return c.config.withoutConsumerOnlyFields() }

func (c *ShareConsumer) beginUpdate() {}

// endUpdate completes each assignment and revocation at once, as they have no callbacks. Only the revocation of an Unsubscribe
// waits, so that the member leaves after its last acknowledgement.
func (c *ShareConsumer) endUpdate() {
	s := c.state
	isSubscribed := s.Mode() != subscription.ModeNone
	if s.IsRevoking() && (isSubscribed || c.fetcher.IsIdle()) {
		s.CompleteRevocation(slices.Concat(s.Filter(subscription.PendingRevocation), s.Filter(subscription.Lost)))
	}
	if s.HasPendingAssignment() {
		s.CompleteAssignment(s.BeginAssignCallback())
	}
	s.TakeJumps() // a share group has no positions
	hasChanged := len(s.TakeChangedPartitions()) > 0 || c.syncedMetadata != s.Metadata() || !slices.Equal(c.syncedTopics, s.Topics())
	if !hasChanged || c.rootCtx.Err() != nil {
		return
	}
	c.syncedMetadata, c.syncedTopics = s.Metadata(), s.Topics()
	var partitions []fetcher.SharePartition
	for _, p := range s.Filter(subscription.Active) {
		leader, _ := p.Leader()
		partitions = append(partitions, fetcher.SharePartition{TopicPartition: p.TopicPartition, TopicID: p.TopicIdentity().ID, Leader: leader})
	}
	c.fetcher.SetAssignment(s.Topics(), partitions)
}

func (c *ShareConsumer) stepManagers(now time.Time) (deadline time.Time) { return c.group.Step(now) }

// Subscribe shares the topics with the other members of the group, in place of any earlier subscription. The consumer joins at
// the next Poll. A topic that does not exist yet is waited for. Records that Poll has returned can still be acknowledged.
func (c *ShareConsumer) Subscribe(topics ...string) error {
	if err := checkTopics(topics); err != nil {
		return err
	}
	return c.updateIfOpen(func(now time.Time) error {
		if c.isClosing() {
			return ErrClosed
		}
		err := c.state.Subscribe(subscription.ModeGroup, topics, c.membership.Revocation(now))
		c.applySubscription(now)
		return err
	})
}

func (c *ShareConsumer) applySubscription(now time.Time) {
	c.cluster.Watch(metadata.WatcherConsumer, c.state.Topics())
	c.membership.Step(now)
}

// Subscription returns the topics that were given to Subscribe, sorted.
func (c *ShareConsumer) Subscription() []string {
	return c.query(func() []string { return slices.Clone(c.state.Topics()) })
}

// Assignment returns the partitions that the consumer fetches, sorted. Other members may have them too.
func (c *ShareConsumer) Assignment() []TopicPartition {
	return c.query(func() []TopicPartition { return subscription.Names(c.state.Filter(subscription.Active), nil) })
}

// Unsubscribe sends the acknowledgements, releases every other record and leaves the group, as Close does. Afterwards the
// consumer can subscribe again.
func (c *ShareConsumer) Unsubscribe(ctx context.Context) error {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	err := c.updateIfOpen(func(now time.Time) error {
		if c.isClosing() {
			return ErrClosed
		}
		c.beginUnsubscribe(now)
		return nil
	})
	if err != nil {
		return err
	}
	if c.waitUntilLeft(ctx) != nil {
		err = c.cluster.WrapContextError(ctx, nil)
	}
	c.runCommitCallbacks()
	return errors.Join(err, newAcknowledgeError(c.fetcher.TakeFailures()))
}

// beginUnsubscribe needs the lock.
func (c *ShareConsumer) beginUnsubscribe(now time.Time) {
	c.state.Unsubscribe(c.membership.Revocation(now))
	c.applySubscription(now)
	c.fetcher.SetAssignment(nil, nil)
	c.fetcher.ReleaseDelivered()
}

// waitUntilLeft waits until the sessions are closed and the member has left, or another goroutine has subscribed again.
func (c *ShareConsumer) waitUntilLeft(ctx context.Context) error {
	return c.waitUntil(ctx, func() bool {
		return c.state.Mode() != subscription.ModeNone || c.fetcher.IsIdle() && !c.membership.IsMember()
	})
}

// Close is CloseContext with a limit of 30 seconds.
func (c *ShareConsumer) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.CloseContext(ctx)
}

// CloseContext sends the acknowledgements, releases every other record, leaves the group and frees everything. It accepts
// nothing itself, so call CommitSync first if the last poll's records are finished. A waiting Poll returns ErrClosed.
//
// It waits for a ShareFetch in flight, for up to FetchMaxWait. If ctx ends first, it stops waiting for the cluster, and still
// frees everything. The error has an [*AcknowledgeError] for the failures that were not reported yet, and any fatal error from
// before. Later calls wait for the first, and return nil.
func (c *ShareConsumer) CloseContext(ctx context.Context) (err error) {
	isFirst := c.query(func() bool {
		if c.isClosing() {
			return false
		}
		c.shutdown.begin(ErrClosed)
		c.beginUnsubscribe(time.Now())
		return true
	})
	if !isFirst {
		return c.waitUntil(ctx, func() bool { return c.shutdown.isComplete })
	}
	if c.waitUntilLeft(ctx) != nil {
		err = fmt.Errorf("closed before the brokers had responded: %w", c.cluster.WrapContextError(ctx, nil))
	}
	c.withLock(func() { c.cancelRoot(ErrClosed) }) // under the lock, so that no request is being started
	c.goroutines.Wait()
	c.telemetry.Close(ctx)
	c.cluster.Client.Close()
	c.withLock(func() {
		c.shutdown.isComplete = true
		c.state.MarkProgress()
		err = errors.Join(c.state.FatalError(), err, newAcknowledgeError(c.takeFailuresAtClose()))
	})
	c.runCallbacks(false)
	return err
}
