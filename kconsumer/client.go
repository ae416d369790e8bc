package kconsumer

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/logbuffer"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/telemetry"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// client is the part that Consumer and ShareConsumer have in common: connections, metadata, the subscription, the membership
// and the control loop. The embedding consumer calls init, creates its own parts, and calls start.
type client struct {
	config    Config
	logger    *slog.Logger // buffers its records in logs, so it may be used under a lock
	logs      logbuffer.Buffer
	createdAt time.Time

	rootCtx    context.Context // ends when Close frees the consumer
	cancelRoot context.CancelCauseFunc
	goroutines sync.WaitGroup

	// These have their own synchronisation.
	cluster       *metadata.Cluster
	telemetry     *telemetry.Reporter
	requestRunner *async.Runner
	stepDue       async.Notifier
	progress      async.Broadcaster // wakes the calls that wait for the control state or for records
	isPolling     atomic.Bool       // set under mu
	counters      counters

	// mu guards the control state, which is everything below, and the embedding consumer's. Only the functions of control.go take it.
	mu         sync.Mutex
	controller controller
	state      *subscription.State
	membership *coordinator.MembershipManager
	requests   async.Queue
	activity   activity
	shutdown   shutdown
}

// init takes a config that has been checked.
func (c *client) init(config Config, controller controller) {
	c.config, c.controller, c.createdAt, c.stepDue = config, controller, time.Now(), async.NewNotifier()
	countingLogger := slog.New(warningCounter{config.Logger.Handler(), &c.counters.errors})
	c.logger = c.logs.NewLogger(countingLogger)
	c.rootCtx, c.cancelRoot = context.WithCancelCause(context.Background())
	c.requestRunner = async.NewRunner(c.rootCtx, &c.goroutines)
	c.shutdown.ctx, c.shutdown.begin = context.WithCancelCause(c.rootCtx)

	c.cluster = metadata.New(transport.NewClient(config.newNetworkConfig(countingLogger)), c.newClusterConfig(countingLogger))
	c.telemetry = telemetry.NewReporter(config.newTelemetryConfig(countingLogger, c.sampleTelemetry), c.cluster.Client)
	c.state = subscription.New(config.newSubscriptionConfig())
}

// start starts the background goroutines, one of which calls runFetcher.
func (c *client) start(membership *coordinator.MembershipManager, runFetcher func(context.Context)) {
	c.membership = membership
	c.goroutines.Go(func() { c.cluster.Run(c.rootCtx) })
	c.goroutines.Go(func() { runFetcher(c.rootCtx) })
	c.goroutines.Go(func() { c.telemetry.Run(c.rootCtx) })
	c.goroutines.Go(c.runControlLoop)
}

// withAPITimeout returns the context for a blocking call: it ends on Close, and after DefaultAPITimeout if ctx has no deadline.
func (c *client) withAPITimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		deadline = time.Now().Add(c.config.DefaultAPITimeout)
	}
	return mergeContexts(ctx, deadline, c.rootCtx)
}

// mergeContexts returns a context that ends with parent, at the deadline, or with any of the others and for its cause.
func mergeContexts(parent context.Context, deadline time.Time, others ...context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	stops := make([]func() bool, len(others))
	for i, other := range others {
		if other.Err() != nil {
			cancel(context.Cause(other))
		}
		stops[i] = context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	}
	ctx, stopTimer := context.WithDeadline(ctx, deadline)
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		stopTimer()
		cancel(nil)
	}
}
