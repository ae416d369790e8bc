package chaos

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var (
	seeds    = flag.Uint64("seeds", 0, "run the seeds from 1 to this value, instead of each test's default count")
	onlySeed = flag.Uint64("seed", 0, "run only this seed")
)

func TestPollLoops_ResetEarliest(t *testing.T) {
	forceRangeFetches(t)
	runSeeds(t, pollLoopEarliestSeeds, newPollLoopScenario)
}

func TestListeners_ResetEarliest(t *testing.T) {
	forceRangeFetches(t)
	runSeeds(t, listenerEarliestSeeds, newListenerScenario)
}

func TestPollLoops_ResetLatest(t *testing.T) {
	runSeeds(t, pollLoopLatestSeeds, func(seed uint64) scenario { return newPollLoopScenario(seed).withResetLatest() })
}

func TestListeners_ResetLatest(t *testing.T) {
	runSeeds(t, listenerLatestSeeds, func(seed uint64) scenario { return newListenerScenario(seed).withResetLatest() })
}

// forceRangeFetches makes the test's consumers read every backlog as concurrent offset ranges.
func forceRangeFetches(t *testing.T) {
	fetcher.ForceRangeFetches.Store(true)
	t.Cleanup(func() { fetcher.ForceRangeFetches.Store(false) })
}

func runSeeds(t *testing.T, defaultSeedCount uint64, newPollLoopScenario func(seed uint64) scenario) {
	for seed := cmp.Or(*onlySeed, 1); seed <= cmp.Or(*onlySeed, *seeds, defaultSeedCount); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			runAndCheck(t, newPollLoopScenario(seed))
		})
	}
}

func runAndCheck(t *testing.T, p scenario) (report history.Report) {
	synctest.Test(t, func(t *testing.T) {
		events := simulate(t, p)
		report = history.Check(events, tolerance)
		if len(report.Violations) > 0 {
			t.Errorf("%v\n%s", p, events.Explain(report.Violations, time.Hour))
		}
	})
	return report
}

// The MetadataFits rule is only tested if some commit's metadata is close to the limit.
func TestListeners_FloodFillsFinishedSet(t *testing.T) {
	maxBytes := 0
	for seed := uint64(1); seed <= 10 && maxBytes < nearlyFullMetadataBytes; seed++ { // faults may keep one seed from filling the set
		p := scenario{seed: seed, protocol: workload.Cooperative, orders: []history.Order{history.Unordered}, flooded: true}
		maxBytes = runAndCheck(t, p).MaxMetadataBytes
	}
	assert.GreaterOrEqual(t, maxBytes, nearlyFullMetadataBytes)
}

func TestCheck_DetectsInjectedBugs(t *testing.T) {
	for name, c := range map[string]struct {
		injectBug     func(*pollLoopApplication)
		expectedRules []history.Rule
	}{
		"aborted records are read": {
			func(m *pollLoopApplication) { m.Config.IsolationLevel = kconsumer.ReadUncommitted },
			[]history.Rule{history.OnlyCommitted},
		},
		"records are dropped":        {dropRecords, []history.Rule{history.NothingLost, history.InOrder, history.NoEarlyCommit}},
		"a commit precedes the work": {commitOnDelivery, []history.Rule{history.NoEarlyCommit}},
		"the commit is ignored": {
			func(m *pollLoopApplication) { m.Config.OnAssigned = seekToZero },
			[]history.Rule{history.NoUnforcedDuplicate, history.NoStaleCommit},
		},
		"commits are discarded": {discardCommits, []history.Rule{history.NoUnforcedDuplicate, history.Drains}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			violatedRules := map[history.Rule]bool{}
			for i, protocol := range workload.Protocols {
				synctest.Test(t, func(t *testing.T) {
					p := scenario{seed: uint64(i), protocol: protocol, commitModes: []workload.CommitMode{workload.Sync}, injectBug: c.injectBug}
					for _, v := range history.Check(simulate(t, p), tolerance).Violations {
						violatedRules[v.Rule] = true
					}
				})
			}
			for _, rule := range c.expectedRules {
				assert.Contains(t, violatedRules, rule)
			}
		})
	}
}

func setFilter(m *pollLoopApplication, keep func(kconsumer.Record) bool) {
	m.Config.Interceptors = []interceptors.Interceptor{
		interceptors.Funcs{Consume: func(_ context.Context, r kconsumer.Record) (kconsumer.Record, bool) { return r, keep(r) }},
	}
}

func dropRecords(m *pollLoopApplication) {
	setFilter(m, func(r kconsumer.Record) bool { return r.Offset%10 != 9 })
}

func commitOnDelivery(m *pollLoopApplication) {
	var consumer *kconsumer.Consumer
	m.Config.OnAssigned = func(_ context.Context, c *kconsumer.Consumer, _ []kconsumer.TopicPartition) error {
		consumer = c
		return nil
	}
	m.Work = func() { time.Sleep(100 * time.Millisecond) }
	setFilter(m, func(r kconsumer.Record) bool { return consumer.CommitOffsetsAsync(nil, r.Next()) == nil })
}

func seekToZero(_ context.Context, c *kconsumer.Consumer, partitions []kconsumer.TopicPartition) error {
	for _, tp := range partitions {
		if err := c.Seek(tp, 0); err != nil {
			return err
		}
	}
	return nil
}

func discardCommits(m *pollLoopApplication) {
	m.member.proxy.Handle(func(x *kafkatest.Exchange) {
		x.Reply(newCommitResponse(x.Request.(*kmsg.OffsetCommitRequest), 0))
	}, kmsg.OffsetCommit)
}
