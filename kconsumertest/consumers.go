package kconsumertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// NewConsumer returns a consumer with the config that [Cluster.Configure] returns, which is closed with the test. If topics
// are given, it subscribes to them, or with no GroupID, is assigned all of their partitions.
func (c *Cluster) NewConsumer(config kconsumer.Config, topics ...string) *kconsumer.Consumer {
	c.t.Helper()
	consumer, err := kconsumer.New(c.Configure(config))
	c.requireNoError("creating a consumer", err)
	c.t.Cleanup(func() { _ = consumer.Close() }) // a test that checks the result calls Close itself
	c.registerConsumer(consumer)
	switch {
	case len(topics) == 0:
	case config.GroupID == "":
		c.requireNoError("assigning topics", consumer.AssignTopics(topics...))
	default:
		c.requireNoError("subscribing", consumer.Subscribe(topics...))
	}
	return consumer
}

// registerConsumer makes the helpers that wait for a group also wait for this consumer's own state.
func (c *Cluster) registerConsumer(consumer *kconsumer.Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.consumers = append(c.consumers, consumer)
}

// findConsumer returns the registered consumer that has memberID, or nil.
func (c *Cluster) findConsumer(memberID string) *kconsumer.Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, consumer := range c.consumers {
		if consumer.GroupMetadata().MemberID == memberID {
			return consumer
		}
	}
	return nil
}

// Poller is a [kconsumer.Consumer] or a [kconsumer.ShareConsumer].
type Poller interface {
	Poll(context.Context) (kconsumer.Records, error)
}

// Take polls until it has at least count records, and returns all of them. The last poll's are not done yet. An error
// from Poll fails the test.
func (c *Cluster) Take(consumer Poller, count int) []kconsumer.Record {
	c.t.Helper()
	return c.pollRecords(consumer, fmt.Sprintf("%d records", count), func(recordCount int) bool { return recordCount >= count })
}

// PollUntil is like [Cluster.Take], but polls until done returns true, as when a callback has run.
func (c *Cluster) PollUntil(consumer Poller, done func() bool) []kconsumer.Record {
	c.t.Helper()
	return c.pollRecords(consumer, "PollUntil's condition", func(int) bool { return done() })
}

func (c *Cluster) pollRecords(
	consumer Poller, description string, done func(recordCount int) bool,
) (polled []kconsumer.Record) {
	c.t.Helper()
	for deadline := time.Now().Add(c.Patience); !done(len(polled)); {
		if time.Now().After(deadline) {
			c.t.Fatalf("kconsumertest: timed out after %v waiting for %s: received %d records", c.Patience, description, len(polled))
		}
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
		records, err := consumer.Poll(ctx)
		cancel()
		if err != context.DeadlineExceeded { //nolint:errorlint // a wrapped context error is a callback's
			c.requireNoError("polling", err)
		}
		polled = slices.AppendSeq(polled, records.All())
	}
	return polled
}

// Listener is a listener that a cluster runs in the background. It is stopped with the test, which fails if Run returned an
// error and the test called neither Stop nor Wait.
type Listener struct {
	*listener.Listener

	cluster     *Cluster
	cancel      context.CancelFunc
	done        chan struct{}
	err         error
	errReturned bool // Stop or Wait has returned err
}

// Listen runs a new listener, whose Consumer config is the one that [Cluster.Configure] returns, or with ShareGroup,
// [Cluster.ConfigureShare].
func (c *Cluster) Listen(config listener.Config, handler listener.Handler) *Listener {
	c.t.Helper()
	l, err := listener.New(c.configureListener(config), handler)
	c.requireNoError("creating a listener", err)
	return c.Start(l)
}

// ListenBatch is like [Cluster.Listen], for a handler that takes batches.
func (c *Cluster) ListenBatch(config listener.Config, handler listener.BatchHandler) *Listener {
	c.t.Helper()
	l, err := listener.NewBatch(c.configureListener(config), handler)
	c.requireNoError("creating a listener", err)
	return c.Start(l)
}

func (c *Cluster) configureListener(config listener.Config) listener.Config {
	c.t.Helper()
	if config.ShareGroup {
		config.Consumer = c.ConfigureShare(config.Consumer)
	} else {
		config.Consumer = c.Configure(config.Consumer)
	}
	return config
}

// Start runs a listener that the code under test has created from [Cluster.Config], [Cluster.Configure] or [Cluster.ConfigureShare].
func (c *Cluster) Start(l *listener.Listener) *Listener {
	c.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	running := &Listener{Listener: l, cluster: c, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(running.done)
		running.err = l.Run(ctx)
	}()
	if l.ConsumerStatus().Stats().Share == nil {
		c.registerConsumer(l.Consumer())
	}
	c.t.Cleanup(func() {
		c.t.Helper()
		if !running.errReturned {
			c.requireNoError("running a listener", running.Stop())
		}
	})
	return running
}

// Stop shuts the listener down gracefully, and returns what Run returned.
func (l *Listener) Stop() error {
	l.cancel()
	<-l.done // bounded by the listener's own timeouts
	l.errReturned = true
	return l.err
}

// Wait waits for Run to return without Stop, as after a permanent error, and returns what it returned.
func (l *Listener) Wait() error {
	l.cluster.t.Helper()
	select {
	case <-l.done:
	case <-time.After(l.cluster.Patience):
		l.cluster.t.Fatalf("kconsumertest: timed out after %v waiting for the listener's Run to return", l.cluster.Patience)
	}
	return l.Stop()
}
