// Package metadata caches the brokers and the partition leaders of the watched topics, and detects topic re-creation and
// cluster changes.
package metadata

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// Config configures a Cluster.
type Config struct {
	Seeds            []string
	MaxAge           time.Duration
	Retry            backoff.Policy
	AutoCreateTopics bool
	IgnoreEpochs     bool
	Logger           *slog.Logger

	// OnChange is called after each new snapshot, and OnError with each non-retriable error.
	OnChange func()
	OnError  func(error)
}

// Watcher identifies a component that needs the metadata of a set of topics.
type Watcher int

// The watchers.
const (
	WatcherConsumer    Watcher = iota // the topics that this consumer reads
	WatcherGroupLeader                // every member's topics, while this consumer leads its group
	watcherCount
)

// Cluster is the consumer's metadata cache. It is safe for concurrent use.
type Cluster struct {
	Client *transport.Client

	config           Config
	snapshot         atomic.Pointer[Snapshot]
	refreshRequested async.Notifier // requests a refresh after the back-off
	watchChanged     async.Notifier // requests an immediate refresh

	mu         sync.Mutex
	watched    [watcherCount][]string
	watchesAll bool
	preferred  string // the address of the last successful hedged request
	secondary  string // the address that alternates with preferred
	history    topicHistory

	creationErrors map[string]int16 // the error codes that requestCreation has logged, by topic; used only by Run
}

// New returns an empty cache. It sends no request until a topic is watched or described.
func New(client *transport.Client, config Config) *Cluster {
	c := &Cluster{Client: client, config: config, refreshRequested: async.NewNotifier(), watchChanged: async.NewNotifier()}
	c.snapshot.Store(&Snapshot{})
	return c
}

// Snapshot returns the current metadata, which covers the watched topics.
func (c *Cluster) Snapshot() *Snapshot { return c.snapshot.Load() }

// Watch sets the topics that w needs.
func (c *Cluster) Watch(w Watcher, topics []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(c.watched[w], topics) {
		c.dropIfUnwatched()
		c.watched[w] = topics
		c.watchChanged.Notify()
	}
}

// WatchAll sets whether every topic is watched, as a pattern needs.
func (c *Cluster) WatchAll(all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchesAll != all {
		c.dropIfUnwatched()
		c.watchesAll = all
		c.watchChanged.Notify()
	}
}

// dropIfUnwatched removes the topics from the snapshot if none is watched, as they have not been refreshed.
func (c *Cluster) dropIfUnwatched() {
	if !c.watchesAll && len(c.watched[WatcherConsumer]) == 0 && len(c.watched[WatcherGroupLeader]) == 0 {
		c.snapshot.Store(c.Snapshot().dropTopics())
	}
}

// Refresh schedules a refresh, after the back-off. It does not block.
func (c *Cluster) Refresh() { c.refreshRequested.Notify() }

// Run refreshes the snapshot until ctx ends. It queries two brokers in each MaxAge, so one with stale metadata delays no
// update for longer.
func (c *Cluster) Run(ctx context.Context) {
	var refreshBackoff backoff.Retry
	for {
		select {
		case <-c.watchChanged:
		case <-time.After(c.config.MaxAge / 2):
			c.RotateBroker()
		case <-c.refreshRequested:
			if !refreshBackoff.Due(time.Now()) {
				async.Wait(ctx, c.watchChanged, refreshBackoff.At)
			}
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		if time.Since(refreshBackoff.At) > c.config.Retry.Max {
			refreshBackoff = backoff.Retry{}
		}
		if refreshBackoff.Failures > 1 {
			c.setPreferred("", nil) // the preferred broker may have stale metadata
		}
		c.refresh(ctx)
		refreshBackoff.Fail(c.config.Retry, time.Now()) // refreshes in quick succession indicate a failure
	}
}

func (c *Cluster) refresh(ctx context.Context) {
	c.mu.Lock()
	consumedTopics := c.watched[WatcherConsumer]
	watchesAll := c.watchesAll
	topics := slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.watched[:]...))))
	c.mu.Unlock()
	if watchesAll {
		topics = nil
	} else if len(topics) == 0 {
		return
	}
	response, err := c.fetchConfirmedMetadata(ctx, metadataRequest{topics: topics})
	if err != nil {
		if errclass.IsPermanent(err) {
			c.config.OnError(err)
		} else if ctx.Err() == nil {
			c.config.Logger.Warn("Metadata request failed; will retry", "error", err)
		}
		c.Refresh()
		return
	}
	c.mu.Lock()
	previous := c.Snapshot()
	next := previous.applyResponse(response)
	next.Complete = watchesAll
	next.listOmittedTopics(topics, previous)
	c.history.recordIDs(next)
	c.storeSnapshot(next)
	c.mu.Unlock()
	c.logClusterChange(previous, next)
	c.Client.Retain(append(next.addresses(), c.config.Seeds...))
	for _, name := range consumedTopics {
		topic := next.Topics[name]
		previousTopic := previous.Topics[name]
		if topic.RecreationCount > previousTopic.RecreationCount && topic.ClusterID == previousTopic.ClusterID {
			c.config.Logger.Warn("the topic was re-created", "topic", name)
		}
		c.handleTopicError(name, previousTopic.Err, topic.Err)
	}
	c.config.OnChange()
	if c.config.AutoCreateTopics {
		c.requestCreation(ctx, consumedTopics)
	}
}

func (c *Cluster) handleTopicError(name string, previousErr, err error) {
	if err == nil {
		return
	}
	c.Refresh()
	if !errclass.IsRetriable(err) {
		c.config.OnError(fmt.Errorf("topic %q: %w", name, err))
	} else if previousErr == nil {
		c.config.Logger.Warn("topic metadata is unavailable; will retry", "topic", name, "error", err)
	}
}

// Describe returns the metadata of topics, or of all topics if that is nil. It does not create or watch them.
func (c *Cluster) Describe(ctx context.Context, topics []string) (*Snapshot, error) {
	response, err := c.fetchConfirmedMetadata(ctx, metadataRequest{topics: topics})
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	current := c.Snapshot()
	described := current.applyResponse(response)
	c.history.recordNames(described) // an unwatched topic's ID is not confirmed by a second broker
	isRefreshed := len(current.Topics) > 0 || current.Complete
	if !isRefreshed { // nothing else keeps the brokers up to date
		c.storeSnapshot(described.dropTopics())
	}
	c.mu.Unlock()
	if !isRefreshed {
		c.logClusterChange(current, described)
	} else if AreDifferentClusters(current.ClusterID, described.ClusterID) {
		c.Refresh() // which switches the watched topics to that cluster
		return nil, fmt.Errorf("%w: it has cluster ID %q, expected %q", transport.ErrWrongCluster, described.ClusterID, current.ClusterID)
	}
	if topics == nil {
		maps.DeleteFunc(described.Topics, func(_ string, t Topic) bool { return t.IsMissing() })
	}
	return described, nil
}

// rebootstrap drops the brokers and their connections, so that the seeds are resolved and queried again (KIP-1102).
func (c *Cluster) rebootstrap() {
	c.mu.Lock()
	next := *c.Snapshot()
	next.Brokers = nil
	c.preferred = ""
	c.snapshot.Store(&next)
	c.mu.Unlock()
	c.Client.Retain(nil)
	c.Refresh()
	c.config.OnChange()
}
