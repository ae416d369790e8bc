package e2e_test

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	longSessionTimeout  = 45 * time.Second // does not expire on a slow machine
	shortSessionTimeout = 3 * time.Second  // expires soon after a member is killed
)

// group is a consumer group whose topic is under load.
type group struct {
	*kafkatest.Fixture
	app       app
	load      *load
	processed processedLog
	stopFuncs map[string]func()

	revokedWithBacklog atomic.Int64 // partitions that were revoked while they had unconsumed records
}

func newGroup(f *kafkatest.Fixture, commit commitMode, sessionTimeout time.Duration) *group {
	a := app{Commit: commit, Protocol: f.Protocol, Brokers: f.Brokers, Topic: f.Topic, Group: f.Group, SessionTimeout: sessionTimeout}
	g := &group{Fixture: f, app: a, load: startLoad(f.T, f.Cluster, f.Topic), stopFuncs: map[string]func(){}}
	if f.Protocol == kafkatest.KIP848 {
		f.SetSessionTimeout(f.Group, sessionTimeout)
	}
	return g
}

// join starts a member in this process.
func (g *group) join(name string) {
	config := g.app.newConfig()
	config.Logger = slog.New(slog.NewTextHandler(g.T.Output(), nil)).With("member", name)
	config.OnRevoked = g.countRevokedWithBacklog
	config.OnCommitError = func(err error) {
		// On a slow machine a short session can expire, and commits then fail correctly.
		assert.Equal(g.T, shortSessionTimeout, g.app.SessionTimeout, "a commit of %s failed: %v", name, err)
	}
	ctx, cancel := context.WithCancel(g.T.Context())
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(g.T, g.app.run(ctx, config, func(records kconsumer.Records) error {
			for r := range records.All() {
				g.load.waitForBacklog(r.Offset)
				g.processed.add(newEntry(name, r))
			}
			return nil
		}), name)
	})
	g.stopFuncs[name] = func() {
		cancel()
		running.Wait()
	}
	g.T.Cleanup(g.stopFuncs[name])
}

func (g *group) countRevokedWithBacklog(_ context.Context, consumer *kconsumer.Consumer, revoked []kconsumer.TopicPartition) error {
	for _, p := range consumer.Stats().Partitions {
		isRevoked := slices.Contains(revoked, kconsumer.TopicPartition{Topic: p.Topic, Partition: p.Partition})
		if isRevoked && p.Records > 0 && p.Position < g.load.written.Load() {
			g.revokedWithBacklog.Add(1)
		}
	}
	return nil
}

// leave waits until the member has processed its current poll and closed its consumer.
func (g *group) leave(name string) { g.stopFuncs[name]() }

// waitForBalance waits until each of members is processing an equal number of partitions.
func (g *group) waitForBalance(members ...string) {
	g.T.Helper()
	g.waitUntil("the partitions are balanced", func() bool {
		return !slices.ContainsFunc(members, func(name string) bool { return len(g.processed.partitionsOf(name)) != partitionCount/len(members) })
	})
}

// waitUntil is like kafkatest.WaitUntil, but stops early if a member has failed the test.
func (g *group) waitUntil(description string, condition func() bool) {
	g.T.Helper()
	kafkatest.WaitUntil(g.T, description, func() bool { return g.T.Failed() || condition() })
	if g.T.Failed() {
		g.T.FailNow()
	}
}

// finish stops the load, waits until all records are committed, stops the members, and returns the records that were
// processed never or more than once.
func (g *group) finish() (missing, duplicates []recordID) {
	g.T.Helper()
	endOffset := g.load.stop()
	ends := slices.Repeat([]int64{endOffset}, partitionCount)
	g.waitUntil("everything is committed", func() bool { return slices.Equal(ends, slices.Collect(maps.Values(g.CommittedOffsets()))) })
	for name := range g.stopFuncs {
		g.leave(name)
	}
	return g.processed.findMissingAndDuplicates(g.T, endOffset)
}
