package chaos

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

const (
	// A flood has records of these two keys, whose handler calls take no time. Those of failingKey fail until faultsEndTime.
	failingKey, succeedingKey = "stuck", "quick"
	floodRecords              = 14_000
	// These are coprime with the number of combinations of a protocol and an order.
	floodOneIn, storeOneIn = 13, 5
	// nearlyFullMetadataBytes is the size of commit metadata whose finished set is at its capacity.
	nearlyFullMetadataBytes = 3400

	// One in slowOneIn handler calls takes up to maxCallDuration.
	slowOneIn       = 50
	maxCallDuration = 3 * time.Second
)

// listenerApplication runs a listener. No failure of its handler justifies a lost partition or a duplicate.
type listenerApplication struct {
	workload.Listener
	member  *member
	handler workload.Handler
}

func (m *member) newListenerApplication() *listenerApplication {
	s, p := m.simulation, &listenerApplication{member: m}
	p.Identity, p.Order, p.Work = m.Identity, pickRandom(s.random, s.orders...), p.work
	p.handler = workload.Handler{
		Random: m.random, FailureOneIn: pickRandom(s.random, 4, 20),
		MaxDuration: pickRandom(s.random, time.Millisecond, 30*time.Millisecond, 150*time.Millisecond),
	}
	deadlines := []time.Duration{kconsumer.NoWait, 100 * time.Millisecond, maxCallDuration}
	p.Config = listener.Config{
		Consumer: m.config, Topics: s.listTopics(), Workers: pickRandom(s.random, 3, 8, 64), BackoffMax: time.Second,
		RevokeTimeout: pickRandom(s.random, deadlines...), ShutdownTimeout: pickRandom(s.random, deadlines...),
		HandlerTimeout: pickRandom(s.random, 0, 0, time.Second),
	}
	if s.random.IntN(3) == 0 {
		p.Config.Batch = listener.Batching{
			Size: pickRandom(s.random, 3, 50), Linger: pickRandom(s.random, kconsumer.NoWait, 0, time.Second), AcrossPartitions: s.random.IntN(2) == 0,
		}
	}
	if s.usesPattern {
		p.Config.Topics = nil
		p.Config.Pattern = topicPattern
	}
	if s.usesStore {
		p.Config.Store = store{m}
	}
	if s.flooded {
		p.Config.Consumer.MaxBufferedBytes = 0 // the flood is one batch, which must fit in a fetch
	} else {
		p.applyRandomLimits()
	}
	require.NoError(s.t, p.Open())
	return p
}

// applyRandomLimits picks the settings that are incompatible with a flood, which would not fill a finished set or not drain.
func (p *listenerApplication) applyRandomLimits() {
	random := p.member.simulation.random
	p.Config.CommitEach = random.IntN(3) == 0
	p.Config.RateLimit = pickRandom(random, 0.0, 0, 200)
	p.Config.MaxQueuedRecords, p.Config.MaxQueuedBytes = pickRandom(random, 0, 4, 20), pickRandom(random, 0, 0, 2000)
	if random.IntN(3) == 0 {
		p.DeadLetterWork, p.Config.MaxAttempts = p.handler.Work, 2
		p.handler.Permanent = true
	}
}

func (p *listenerApplication) work(ctx context.Context, records []kconsumer.Record) (finished int, err error) {
	m := p.member
	remaining := time.Until(m.simulation.faultsEndTime)
	if remaining <= 0 {
		return len(records), nil
	}
	if stuck := slices.IndexFunc(records, func(r kconsumer.Record) bool { return string(r.Key) == failingKey }); stuck >= 0 {
		if len(records) > 1 {
			return stuck, listener.Partial(stuck, listener.RetryAfter(remaining, nil))
		}
		return 0, listener.RetryAfter(remaining, nil)
	}
	if string(records[0].Key) == succeedingKey {
		return len(records), nil
	}
	delay := m.updateFaults(func(t *faultState) { t.stall = 0 }).stall
	if m.random.IntN(slowOneIn) == 0 {
		delay += workload.RandomDuration(m.random, maxCallDuration)
	}
	if !workload.Sleep(ctx, min(delay, remaining)) {
		if m.random.IntN(2) == 0 { // the handler ignores the cancellation, and may be abandoned
			time.Sleep(workload.RandomDuration(m.random, maxCallDuration))
		}
		return 0, ctx.Err()
	}
	return p.handler.Work(ctx, records)
}

func (p *listenerApplication) pause(tp kconsumer.TopicPartition, d time.Duration) {
	p.member.simulation.logf("%s pauses %v for %v", p.Name, tp, d.Round(time.Millisecond))
	p.Pause(tp)
	time.AfterFunc(d, func() { p.Resume(tp) })
}

// resubscribe removes one topic from the subscription for a random time. SetTopics fails only if the listener has stopped.
func (p *listenerApplication) resubscribe() {
	s := p.member.simulation
	removedTopic := staticTopicNames[1]
	if s.usesPattern || s.resetLatest && !s.keepsCommits(removedTopic) {
		return
	}
	duration := workload.RandomDuration(s.random, sessionTimeout)
	s.logf("%s unsubscribes from %s for %v", p.Name, removedTopic, duration.Round(time.Millisecond))
	_ = p.SetTopics(slices.DeleteFunc(slices.Clone(s.listTopics()), func(topic string) bool { return topic == removedTopic })...)
	time.AfterFunc(duration, func() { _ = p.SetTopics(s.listTopics()...) })
}

func (p *listenerApplication) enforceRebalance() { _ = p.Consumer().EnforceRebalance("") } // KIP-848 does not allow it

func (p *listenerApplication) waitsForCommits() bool { return false }
