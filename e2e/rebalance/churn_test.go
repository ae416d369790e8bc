package rebalance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var seeds = flag.Uint64("seeds", defaultSeedCount, "number of random seeds for each churn test")

// commitMode starts a member that commits in one particular way.
type commitMode func(g *group, config kconsumer.Config) *member

var commitModes = map[string]commitMode{
	"auto": func(g *group, config kconsumer.Config) *member {
		m := g.newMember(config)
		m.handle = simulateProcessing
		return m.start()
	},
	"sync":  newManualCommitMode(func(m *member, _ kconsumer.Records) error { return m.CommitSync(context.Background()) }),
	"async": newManualCommitMode(func(m *member, _ kconsumer.Records) error { return m.CommitAsync(nil) }),
	"offsets": newManualCommitMode(func(m *member, r kconsumer.Records) error {
		return m.CommitOffsets(context.Background(), r.NextOffsets()...)
	}),
	"marked": startWithWorkers,
}

func simulateProcessing(records kconsumer.Records) {
	time.Sleep(time.Duration(records.Len()) * 10 * time.Millisecond)
}

func newManualCommitMode(commit func(*member, kconsumer.Records) error) commitMode {
	return func(g *group, config kconsumer.Config) *member {
		config.DisableAutoCommit = true
		m := g.newMember(config)
		m.handle = func(records kconsumer.Records) {
			simulateProcessing(records)
			m.recordError(commit(m, records))
		}
		return m.start()
	}
}

// startWithWorkers processes each partition's records on a goroutine, which keeps a Hold until it has called MarkDone.
func startWithWorkers(g *group, config kconsumer.Config) *member {
	var workers sync.WaitGroup
	config.CommitMarkedOnly = true
	if g.protocol == eager { // an eager rebalance does not wait for a Hold
		config.OnRevoked = func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
			workers.Wait()
			return nil
		}
	}
	m := g.newMember(config)
	m.handle = func(records kconsumer.Records) {
		for tp, partitionRecords := range records.Partitions() {
			_, release, err := m.Hold(tp)
			m.recordError(err)
			if err != nil {
				continue
			}
			workers.Go(func() {
				defer release()
				time.Sleep(2 * heartbeatInterval) // a constant delay, so workers finish in order
				m.recordError(m.MarkDone(partitionRecords.NextOffsets()...))
			})
		}
		simulateProcessing(records)
	}
	m.drain = workers.Wait
	return m.start()
}

// churn is a group under load whose members join, leave and stop polling at random.
type churn struct {
	*group
	mode    commitMode
	random  *rand.Rand
	live    []*member
	stalled []*member
}

func runChurn(t *testing.T, test func(*testing.T, *churn)) {
	for name, mode := range commitModes {
		for seed := range *seeds {
			t.Run(fmt.Sprintf("%s/seed %d", name, seed), func(t *testing.T) {
				onFake.run(t, func(t *testing.T, g *group) {
					g.installKfakeWorkarounds()
					test(t, &churn{group: g, mode: mode, random: rand.New(rand.NewPCG(seed, 0))})
				})
			})
		}
	}
}

// runSteps runs 25 random steps, and then waits until the group is balanced.
func (c *churn) runSteps(steps ...func()) {
	c.addMember()
	for range 25 {
		c.produce(c.random.IntN(8) + 1)
		steps[c.random.IntN(len(steps))]()
		time.Sleep(time.Duration(c.random.Int64N(int64(2*heartbeatInterval))) << c.random.IntN(3) >> c.random.IntN(8))
	}
	for len(c.stalled) > 0 {
		c.resume()
	}
	c.addMember()
	c.waitForBalance(c.live...)
}

func (c *churn) addMember() {
	if len(c.live)+len(c.stalled) == 5 {
		return
	}
	c.live = append(c.live, c.mode(c.group, kconsumer.Config{MaxPollRecords: 5, AutoCommitInterval: time.Second}))
}

// withRandomMember removes a random member from a list, and calls action with it.
func (c *churn) withRandomMember(from *[]*member, action func(*member)) {
	if len(*from) > 0 {
		i := c.random.IntN(len(*from))
		m := (*from)[i]
		*from = slices.Delete(*from, i, i+1)
		action(m)
	}
}

func (c *churn) stopPolling() {
	c.withRandomMember(&c.live, func(m *member) {
		m.stopPolling()
		c.stalled = append(c.stalled, m)
	})
}

func (c *churn) resume() {
	c.withRandomMember(&c.stalled, func(m *member) { c.live = append(c.live, m.start()) })
}

func (c *churn) leave() { c.withRandomMember(&c.live, (*member).leave) }

// delayRequests delays a random member's next 50 group requests.
func (c *churn) delayRequests() {
	c.withRandomMember(&c.live, func(m *member) {
		delay := time.Duration(c.random.Int64N(int64(heartbeatInterval / 2)))
		m.intercept(50, func(*kafkatest.Exchange) { time.Sleep(delay) }, groupKeys...)
		c.live = append(c.live, m)
	})
}

// isolateMember blocks a random member's requests for up to two session timeouts.
func (c *churn) isolateMember() {
	c.withRandomMember(&c.live, func(m *member) {
		time.AfterFunc(time.Duration(c.random.Int64N(int64(2*shortSessionTimeout))), m.blockRequests())
		c.live = append(c.live, m)
	})
}

func (c *churn) dropResponses() {
	c.withRandomMember(&c.live, func(m *member) {
		m.intercept(c.random.Int64N(3)+1, dropResponse, groupKeys[c.random.IntN(len(groupKeys))])
		c.live = append(c.live, m)
	})
}

func TestChurn_GracefulDeliversEachRecordOnce(t *testing.T) {
	runChurn(t, func(t *testing.T, c *churn) {
		c.runSteps(c.addMember, c.addMember, c.leave, c.stopPolling, c.resume, c.delayRequests)
		c.waitForAllReadOnce()
		c.waitForAllCommitted()
		for _, m := range c.listMembers() {
			assert.Empty(t, m.callsOf(lost), m.name)
		}
	})
}

func TestChurn_WithFaultsLosesNoRecordsAndKeepsSingleOwner(t *testing.T) {
	runChurn(t, func(t *testing.T, c *churn) {
		c.setSessionTimeout(shortSessionTimeout)
		crash := func() {
			c.withRandomMember(&c.live, func(m *member) {
				m.blockRequests()
				m.stopPolling()
			})
		}
		c.runSteps(c.addMember, c.addMember, c.addMember, crash, c.stopPolling, c.resume, c.isolateMember,
			c.dropResponses, func() { c.MoveCoordinator(c.Group) })
		c.waitForAllRead()
		c.waitForAllCommitted()
		for _, m := range c.listMembers() {
			m.stopPolling()
			m.drain()
			_ = m.Close() // a crashed member cannot commit
			for _, err := range m.drainErrors() {
				assert.True(t, errors.Is(err, kconsumer.ErrStale) || errors.Is(err, kconsumer.ErrNotAssigned), "%s: %v", m.name, err)
			}
		}
	})
}
