package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// closeGracePeriod is the documented time that Close waits for a callback that it has cancelled.
const closeGracePeriod = time.Second

// member simulates one consumer process, which connects to the cluster through its own proxy.
type member struct {
	workload.Identity
	application
	config     kconsumer.Config
	simulation *simulation
	random     *rand.Rand
	proxy      *kafkatest.Proxy
	leave      context.CancelFunc

	lostEpochResponses atomic.Int32 // consecutive lost responses that had the member's generation or epoch

	firstDeliveryTimes sync.Map // by topic name

	mu         sync.Mutex
	faultState faultState
}

// application is a poll loop or a listener, with the faults whose implementation differs between them.
type application interface {
	Run(context.Context)
	pause(kconsumer.TopicPartition, time.Duration)
	resubscribe()
	enforceRebalance()
	// waitsForCommits reports whether a blocked commit delays the next poll.
	waitsForCommits() bool
}

// faultState has a member's active and pending faults.
type faultState struct {
	crashed       bool
	stall         time.Duration             // applies after the next poll, or in the next handler call
	callbackStall time.Duration             // applies in the next OnAssigned or OnRevoked
	pendingAction func(*kconsumer.Consumer) // runs after the next poll
	flakyUntil    time.Time
	isolatedUntil time.Time
	canFetch      bool // the isolation is only from the coordinator
}

func (s *simulation) newMember(name string) *member {
	m := &member{simulation: s, random: s.newRandom(), proxy: s.cluster.NewProxy()}
	m.Identity = workload.Identity{Name: name, Protocol: s.protocol, Record: m.recordIfAlive, ResetLatest: s.resetLatest}
	type bytes struct{ buffered, partition int }
	limits := pickRandom(s.random, bytes{24 << 10, 200}, bytes{64 << 20, 200}, bytes{64 << 20, 1 << 20})
	m.config = kconsumer.Config{
		Brokers: s.cluster.Brokers, Dialer: m.dial, GroupID: group, GroupInstanceID: s.instanceID(name),
		OnAssigned: m.stallInCallback, OnRevoked: m.stallInCallback,
		SessionTimeout: sessionTimeout, MaxPollInterval: maxPollInterval, RequestTimeout: requestTimeout,
		ConnectionSetupTimeout: requestTimeout, FetchMaxWait: 2 * time.Second,
		RetryBackoff: maxBackoff / 4, RetryBackoffMax: maxBackoff,
		ReconnectBackoff: maxBackoff / 4, ReconnectBackoffMax: maxBackoff,
		HeartbeatInterval:      heartbeatInterval,
		AutoCommitInterval:     pickRandom(s.random, 200*time.Millisecond, time.Second, 5*time.Second),
		MaxPollRecords:         pickRandom(s.random, 2, 10, 500),
		MaxBufferedBytes:       limits.buffered,
		MaxPartitionFetchBytes: limits.partition,

		MaxExtraFetchConnections: 4,
	}
	if s.resetLatest {
		m.config.MetadataMaxAge = pickRandom(s.random, 2*time.Second, 10*time.Second)
	}
	if s.commitsByName {
		m.config.MaxVersions = map[int16]int16{kmsg.OffsetCommit.Int16(): 9}
	}
	switch {
	case s.retries != nil:
		m.application = m.newRetryApplication()
	case s.orders != nil:
		m.application = m.newListenerApplication()
	default:
		m.application = m.newPollLoopApplication()
	}
	m.proxy.Handle(m.checkAutoCreation, kmsg.Metadata)
	m.proxy.Handle(m.proxyRequest)
	return m
}

// updateFaults applies change to the member's faultState, and returns the previous value.
func (m *member) updateFaults(change func(*faultState)) faultState {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.faultState
	change(&m.faultState)
	return before
}

func (m *member) currentFaults() faultState { return m.updateFaults(func(*faultState) {}) }

// crash simulates SIGKILL. The member's goroutines keep running, but their events and requests are discarded.
func (m *member) crash() {
	m.updateFaults(func(faults *faultState) {
		faults.crashed = true
		m.simulation.Record(history.Event{Kind: history.Crashed, Member: m.Name})
	})
	m.leave()
}

func (m *member) recordIfAlive(e history.Event) {
	if e.Kind == history.Delivered || e.Kind == history.Started {
		m.firstDeliveryTimes.LoadOrStore(e.Partition.Topic, time.Now())
	}
	m.updateFaults(func(faults *faultState) {
		if !faults.crashed {
			m.simulation.Record(e)
		}
	})
}

func (m *member) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if m.currentFaults().crashed {
		<-ctx.Done()
		return nil, errors.New("the member has crashed")
	}
	return m.proxy.Dial(ctx, network, address)
}

func (m *member) stall(d time.Duration) {
	m.updateFaults(func(faults *faultState) { faults.stall = d })
}

func (m *member) stallCallback(d time.Duration) {
	m.updateFaults(func(faults *faultState) { faults.callbackStall = d })
}

func (m *member) stallInCallback(ctx context.Context, _ *kconsumer.Consumer, _ []kconsumer.TopicPartition) error {
	stall := m.updateFaults(func(faults *faultState) { faults.callbackStall = 0 }).callbackStall
	until := time.Now().Add(stall)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), kconsumer.ErrClosed) && time.Until(until) >= closeGracePeriod {
			m.recordIfAlive(history.Event{Kind: history.Fenced, Member: m.Name, Text: "because Close abandoned its callback"})
		}
	})()
	m.block(stall, "a callback stalls")
	return nil
}

func (m *member) block(d time.Duration, reason string) {
	if d > 0 {
		m.recordImpairment(time.Now(), d, reason)
		time.Sleep(d)
	}
}

// isolate drops all of the member's requests, or only those for the coordinator.
func (m *member) isolate(d time.Duration, canFetch bool) {
	m.simulation.logf("%s is isolated for %v (can fetch: %t)", m.Name, d.Round(time.Millisecond), canFetch)
	m.updateFaults(func(faults *faultState) { faults.isolatedUntil, faults.canFetch = time.Now().Add(d), canFetch })
}

// makeFlaky injects faults into some of the member's requests for the duration d.
func (m *member) makeFlaky(d time.Duration) {
	m.updateFaults(func(faults *faultState) { faults.flakyUntil = time.Now().Add(d) })
}

func (m *member) clearFaults() { m.updateFaults(func(faults *faultState) { *faults = faultState{} }) }

func (m *member) recordImpairment(since time.Time, d time.Duration, reason string) {
	m.recordIfAlive(history.Event{At: since, Kind: history.Impaired, Member: m.Name, For: d, Text: reason})
}
