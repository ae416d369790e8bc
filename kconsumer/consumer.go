package kconsumer

import (
	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/fetcher"
)

// Consumer reads records from a Kafka cluster.
//
// # Choosing partitions
//
// [Consumer.Subscribe] shares topics with the other members of Config.GroupID. [Consumer.Assign] and
// [Consumer.AssignTopics] read without joining a group. Then call [Consumer.Poll] in a loop, and [Consumer.Close] at
// the end.
//
// # What is done, and what is committed
//
// A poll's records count as done when the application next calls Poll, [Consumer.CommitSync] or [Consumer.CommitAsync].
// Only what is done is ever committed. So a loop that returns or panics in the middle of a poll, with a deferred Close,
// loses nothing: those records come again. When records go to other goroutines, set Config.CommitMarkedOnly and say
// what is done with [Consumer.MarkDone].
//
// # Goroutines
//
// Every method is safe from any goroutine, but only one loop may poll. Callbacks run inside Poll, CommitSync,
// Unsubscribe or Close, one at a time, so they never race with that loop's work. Heartbeats, fetching and automatic
// commits continue in the background.
//
// # Errors
//
// Retriable errors are retried and logged. Poll returns an error only when the application must act, and the other
// partitions keep delivering meanwhile. Stop if [IsFatal] is true of it.
//
// # Monitoring
//
// [Consumer.Stats] is a snapshot, [Consumer.Health] serves a readiness probe, and Config.Trace has hooks.
type Consumer struct {
	*consumerState
	restriction restriction
}

// consumerState is what a Consumer shares with its restricted views.
type consumerState struct {
	client
	fetcher *fetcher.Fetcher // has its own synchronisation

	// These are control state.
	group         *coordinator.Coordinator
	offsetFetcher *fetcher.OffsetFetcher
	collector     *fetcher.Collector
	callbacks     callbackQueue
}

// New checks the config and returns a consumer. It does no I/O. The error names every wrong field, each as a
// [*ConfigError].
func New(config Config) (*Consumer, error) {
	idleMaxWait := config.computeIdleMaxWait()
	config, err := config.validateWithDefaults()
	if err != nil {
		return nil, err
	}
	c := &Consumer{consumerState: &consumerState{}}
	c.init(config, c)
	fetcherConfig := c.newFetcherConfig(idleMaxWait)
	c.fetcher = fetcher.New(fetcherConfig, c.cluster)
	c.group = coordinator.New(c.rootCtx, c.newCoordinatorConfig(), c.state, c.cluster, &c.requests)
	c.offsetFetcher = fetcher.NewOffsetFetcher(c.rootCtx, fetcherConfig, c.state, c.cluster, &c.requests)
	c.collector = fetcher.NewCollector(c.state, c.fetcher)
	c.start(c.group.Membership, c.fetcher.Run)
	return c, nil
}

// Config returns the consumer's settings, with the defaults filled in. Its slices and maps must not be changed.
func (c *Consumer) Config() Config { return c.config }
