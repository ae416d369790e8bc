package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// retryDelays are the waits before a record's second and third attempts. After the third, it is a dead letter.
var retryDelays = []time.Duration{2 * time.Second, 5 * time.Second}

// retryRun is the state of a scenario that tests durable retries, in place or on retry topics.
type retryRun struct {
	usesTopics bool
	sink       *kafkasink.Sink
	attempts   kafkatest.Recorder[attempt]
}

// attempt is a call of the handler or, if number is past the last attempt, a dead letter.
type attempt struct {
	id       int64
	number   int
	member   string
	at       time.Time
	isFailed bool
}

func TestListeners_RetriesInPlace(t *testing.T) { runRetrySeeds(t, false) }

func TestListeners_RetryTopics(t *testing.T) { runRetrySeeds(t, true) }

func runRetrySeeds(t *testing.T, usesTopics bool) {
	handoverCount := 0
	for seed := cmp.Or(*onlySeed, 1); seed <= cmp.Or(*onlySeed, *seeds, listenerRetrySeeds); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newListenerScenario(seed)
				p.flooded = false
				p.retries = &retryRun{usesTopics: usesTopics}
				handoverCount += p.retries.check(t, simulate(t, p))
			})
		})
	}
	assert.Positive(t, handoverCount, "no retry ran on another member than the attempt before it")
}

// createTopics creates the retry topics and the producer that writes to them.
func (r *retryRun) createTopics(s *simulation) {
	for _, delay := range retryDelays {
		topic, err := retrytopic.FormatName(group, delay)
		require.NoError(s.t, err)
		require.NoError(s.t, s.cluster.Fake.CreateTopic(topic, 2, nil))
		s.commits.addTopic(s.cluster.Fake.TopicInfo(topic).TopicID, topic)
	}
	var err error
	r.sink, err = kafkasink.New(s.cluster.NewProducer(kgo.Dialer(s.direct), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil))), "unused")
	require.NoError(s.t, err)
}

// listUnfinished returns the IDs of the acknowledged records that have neither succeeded nor become dead letters.
func (r *retryRun) listUnfinished(events history.History) (ids []int64) {
	isFinished := map[int64]bool{}
	for _, a := range r.attempts.All() {
		isFinished[a.id] = isFinished[a.id] || !a.isFailed
	}
	for _, e := range events {
		if e.Kind == history.Acknowledged && !isFinished[e.ID] {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

// check requires that no record is lost, that no attempt is early or skips a number, and that only a fault of the member
// that made an attempt repeats it. It returns how many retries ran on another member than the attempt before.
func (r *retryRun) check(t *testing.T, events history.History) (handoverCount int) {
	assert.Empty(t, r.listUnfinished(events), "lost records")
	type attemptKey struct {
		id     int64
		number int
	}
	first := map[attemptKey]attempt{}
	faults := slices.DeleteFunc(slices.Clone(events), func(e history.Event) bool {
		return !slices.Contains([]history.Kind{history.Crashed, history.Lost, history.Fenced, history.Impaired}, e.Kind)
	})
	hasDuplicate := map[int64]bool{}
	for _, a := range r.attempts.All() {
		if earlier, isRepeated := first[attemptKey{a.id, a.number}]; isRepeated {
			hasDuplicate[a.id] = hasDuplicate[a.id] || slices.ContainsFunc(faults, func(e history.Event) bool {
				return (e.Member == "" || e.Member == earlier.member) && !e.At.After(a.at.Add(maxPollInterval)) && !e.At.Add(e.For+maxPollInterval).Before(earlier.at)
			})
			assert.True(t, hasDuplicate[a.id], "%+v repeats %+v with no fault", a, earlier)
			continue
		}
		first[attemptKey{a.id, a.number}] = a
		if a.number == 1 {
			continue
		}
		previous := first[attemptKey{a.id, a.number - 1}]
		assert.True(t, previous.isFailed, "%+v follows no failed attempt", a)
		if index := previous.number - 1; index >= 0 && index < len(retryDelays) {
			assert.GreaterOrEqual(t, a.at.Sub(previous.at), retryDelays[index], "%+v is early after %+v", a, previous)
		}
		if previous.member != a.member {
			handoverCount++
		}
	}
	return handoverCount
}

// retryApplication runs a listener whose handler fails one record in twenty once, twice or always. It is its own sink.
type retryApplication struct {
	listenerApplication
	*kafkasink.Sink
}

func (m *member) newRetryApplication() *retryApplication {
	s := m.simulation
	p := &retryApplication{Sink: s.retries.sink}
	p.member = m
	p.Identity = m.Identity
	config := listener.Config{
		Consumer: kafkatest.Protocol(s.protocol).Apply(m.config), Topics: s.listTopics(), DeadLetters: p, OnError: func(error) {},
		Order: pickRandom(s.random, listener.ByKey, listener.Unordered), MaxAttempts: len(retryDelays) + 1,
		CommitEach: s.random.IntN(3) == 0, MaxQueuedBytes: pickRandom(s.random, 0, 0, 5000),
	}
	config.Consumer.AutoOffsetReset = kconsumer.ResetEarliest
	config.Consumer.Logger = slog.New(slog.DiscardHandler)
	config.Consumer.OnLost = func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
		m.recordIfAlive(history.Event{Kind: history.Lost, Member: m.Name})
		return nil
	}
	if s.retries.usesTopics {
		config.MaxAttempts = 1
		config.RetryDelays = retryDelays
		config.AllowRetryReordering = true
	}
	if s.usesStore {
		config.Store = store{m}
	}
	var err error
	p.Listener.Listener, err = listener.New(config, listener.HandlerFunc(p.handleRecord))
	require.NoError(s.t, err)
	return p
}

func (p *retryApplication) Run(ctx context.Context) {
	err := p.Listener.Listener.Run(ctx)
	assert.Error(p.member.simulation.t, ctx.Err(), "Run returned early: %v", err)
}

var errCrashed = errors.New("the member has crashed")

// recordAttempt returns errCrashed, and records nothing, if the member has crashed.
func (p *retryApplication) recordAttempt(r kconsumer.Record, number int, isDeadLetter bool) (isFailed bool, err error) {
	if p.member.currentFaults().crashed {
		return false, errCrashed
	}
	id, err := strconv.ParseInt(string(r.Value), 10, 64)
	isFailed = !isDeadLetter && id%20 == 0 && number <= int(id/20%3)+1
	p.member.simulation.retries.attempts.Add(attempt{id, number, p.Name, time.Now(), isFailed})
	return isFailed, err
}

func (p *retryApplication) handleRecord(ctx context.Context, r kconsumer.Record) error {
	number := listener.Attempt(ctx)
	isFailed, err := p.recordAttempt(r, number, false)
	switch {
	case !isFailed:
		return err
	case p.member.simulation.retries.usesTopics || number > len(retryDelays):
		return workload.ErrInjected
	}
	return listener.RetryAfter(retryDelays[number-1], workload.ErrInjected)
}

func (p *retryApplication) Put(_ context.Context, f listener.Failure) error {
	_, err := p.recordAttempt(f.Record, f.Attempts+1, true)
	assert.True(p.member.simulation.t, err != nil || f.Attempts == len(retryDelays)+1, "a dead letter after %d attempts", f.Attempts)
	return err
}

// PutRetry fails at random before the write.
func (p *retryApplication) PutRetry(ctx context.Context, topic string, retry retrytopic.Retry) error {
	if p.member.currentFaults().crashed || p.member.random.IntN(10) == 0 {
		return workload.ErrInjected
	}
	return p.Sink.PutRetry(ctx, topic, retry)
}

func (p *retryApplication) CheckTopics(context.Context, []string) error { return nil }
