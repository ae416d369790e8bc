package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	group       = "group"
	brokerCount = 3
	maxMembers  = 4

	heartbeatInterval = 500 * time.Millisecond
	sessionTimeout    = 4 * time.Second
	maxPollInterval   = 2 * sessionTimeout
	requestTimeout    = 1500 * time.Millisecond
	maxBackoff        = 100 * time.Millisecond

	faultDuration = 25 * time.Second
	// drainTimeout leaves time for a crashed member's session, a rebalance that waits for it, and the backlog.
	drainTimeout         = 30 * time.Second
	drainProgressTimeout = 3 * time.Second
)

// The session timer starts when the last successful heartbeat was sent, so two heartbeat intervals of it can elapse with no
// fault.
var tolerance = history.Tolerance{
	Total:            sessionTimeout - 2*heartbeatInterval,
	Lookback:         maxPollInterval,
	ListOffsetsDelay: time.Second,
	OffsetRetention:  offsetRetention,
	RenewalInterval:  40 * time.Second, // 30 s, the longest AutoCommitInterval, and Total
}

// The static topics exist throughout. The dynamic ones are used only under ResetLatest.
var (
	staticPartitionCounts = map[string]int32{"a": 4, "b": 2}
	staticTopicNames      = slices.Sorted(maps.Keys(staticPartitionCounts))
	dynamicTopicNames     = []string{"c", "d"}
)

// topicPattern matches every topic.
const topicPattern = "[a-d]"

// simulation is one run of a scenario: a cluster, its producers and a group. Only the test's goroutine injects faults.
type simulation struct {
	scenario
	history.Recorder
	t               *testing.T
	random          *rand.Rand
	cluster         *kafkatest.Cluster
	direct          kafkatest.Dialer // bypasses the members' proxies
	auxiliaryClient *kgo.Client      // sends the requests that correct kfake's behaviour
	database        *database
	partitions      []kconsumer.TopicPartition
	load            *workload.Load
	dynamicTopics   []*workload.DynamicTopic
	commits         commitTracker
	maxLatency      time.Duration // the maximum delay of a request
	static          bool          // members have a GroupInstanceID
	faultsEndTime   time.Time     // the listeners' handlers do not fail after it

	generations     sync.Map    // the start time of each classic generation
	lastHeartbeats  sync.Map    // by member ID
	freeInstanceIDs chan string // instance IDs of members that have stopped

	members      []*member // excludes members that are closing or have crashed
	startedCount int
	running      sync.WaitGroup
}

// simulate runs the scenario p, and must be called in a synctest bubble.
func simulate(t *testing.T, p scenario) history.History {
	s := newSimulation(t, p)
	defer s.stopMembers()
	if s.resetLatest {
		ctx, cancel := context.WithCancel(t.Context())
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer cancel()
		watcher.Go(func() { s.watchExpiry(ctx) })
		s.runResetLatest()
	} else {
		s.runResetEarliest()
	}
	s.writeToEachPartition()
	s.waitForDrain()
	s.Record(history.Event{Kind: history.Ended})
	s.stopMembers()
	return s.History()
}

func (s *simulation) runResetEarliest() {
	s.faultsEndTime = time.Now().Add(faultDuration)
	s.runFaultPhase(faultDuration, func(context.Context) {
		s.writeFlood()
		s.startMembers()
	})
}

func (s *simulation) writeFlood() {
	if s.flooded {
		tp := pickRandom(s.random, s.partitions...)
		require.NoError(s.t, s.load.Flood(tp, floodRecords, failingKey, succeedingKey, failingKey, failingKey))
	}
}

// runFaultPhase starts the producers, calls setUp, and injects faults. It stops both after duration.
func (s *simulation) runFaultPhase(duration time.Duration, setUp func(context.Context)) {
	var producers sync.WaitGroup
	defer producers.Wait()
	ctx, cancel := context.WithTimeout(s.t.Context(), duration)
	defer cancel()
	for _, transactionalID := range []string{"", "first", "second"} {
		random := s.newRandom()
		producers.Go(func() { assert.NoError(s.t, s.load.Write(ctx, random, transactionalID)) })
	}
	setUp(ctx)
	for workload.Sleep(ctx, workload.RandomDuration(s.random, 2*time.Second)) {
		s.injectFault(ctx)
	}
	s.clearFaults()
}

// waitForDrain waits until the backlog is 0. It exceeds drainTimeout only while the backlog keeps shrinking, because one slow
// member may own every partition.
func (s *simulation) waitForDrain() {
	deadline := time.Now().Add(drainTimeout)
	for backlog := s.countBacklog(); backlog > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
		before := backlog
		backlog = s.countBacklog()
		if backlog < before && time.Until(deadline) < drainProgressTimeout {
			deadline = time.Now().Add(drainProgressTimeout)
		}
	}
}

func (s *simulation) countBacklog() int {
	events := s.History()
	if s.retries != nil {
		return events.Backlog() + len(s.retries.listUnfinished(events))
	}
	return events.Backlog()
}

func newSimulation(t *testing.T, p scenario) *simulation {
	s := &simulation{scenario: p, t: t, random: rand.New(rand.NewPCG(p.seed, 0))}
	s.commits.topicNames = map[history.TopicID]string{}
	s.commits.committed = map[kconsumer.TopicPartition]bool{}
	s.maxLatency = pickRandom(s.random, time.Millisecond, 5*time.Millisecond, 25*time.Millisecond)
	s.static, s.freeInstanceIDs = s.random.IntN(4) == 0, make(chan string, maxMembers)
	s.cluster = kafkatest.NewFakeCluster(t, brokerCount, kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": strconv.FormatInt(heartbeatInterval.Milliseconds(), 10),
		"group.consumer.session.timeout.ms":    strconv.FormatInt(sessionTimeout.Milliseconds(), 10),
		"offsets.retention.minutes":            fmt.Sprint(offsetRetention.Minutes()),
		"offsets.retention.check.interval.ms":  strconv.FormatInt(retentionCheckInterval.Milliseconds(), 10),
	}))
	raiseFetchMaxBytes(s.cluster.Fake)
	s.auxiliaryClient = s.cluster.NewProducer()
	s.direct, s.cluster.Dial = s.cluster.Dial, keepConnectionsOpen(t.Context(), s.cluster.Dial)
	for topic, count := range staticPartitionCounts {
		require.NoError(t, s.cluster.Fake.CreateTopic(topic, count, nil))
		s.commits.addTopic(s.cluster.Fake.TopicInfo(topic).TopicID, topic)
		for index := range count {
			s.partitions = append(s.partitions, kconsumer.TopicPartition{Topic: topic, Partition: index})
		}
	}
	slices.SortFunc(s.partitions, kconsumer.TopicPartition.Compare)
	if s.retries != nil {
		s.retries.createTopics(s)
	}
	s.database = newDatabase()
	if !s.resetLatest {
		s.database.initializeOffsets(s.partitions)
	}
	s.load = &workload.Load{
		Client:     []kgo.Opt{kgo.SeedBrokers(s.cluster.Brokers...), kgo.Dialer(s.direct)},
		Partitions: s.partitions, BurstInterval: 600 * time.Millisecond, MaxBurstRecords: 12, Record: s.recordLoadEvent,
	}
	return s
}

// newRandom returns a generator that is safe for concurrent use, and is independent of s.random.
func (s *simulation) newRandom() *rand.Rand { return workload.NewRandom(s.random.Uint64()) }

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (s *simulation) logf(format string, args ...any) {
	s.Record(history.Event{Kind: history.Logged, Text: fmt.Sprintf(format, args...)})
}

// injectFault injects one random fault.
func (s *simulation) injectFault(ctx context.Context) {
	if len(s.members) == 0 {
		s.startMember()
		return
	}
	target := pickRandom(s.random, s.members...)
	faults := []func(){
		s.startMember, s.startMember, s.startMember,
		func() { s.remove(target).leave() },
		func() { s.remove(target).crash() },
		func() {
			pickRandom(s.random, target.stall, target.stallCallback)(workload.RandomDuration(s.random, maxPollInterval*3/2))
		},
		func() { target.isolate(workload.RandomDuration(s.random, sessionTimeout*2), s.random.IntN(2) == 0) },
		func() { target.makeFlaky(workload.RandomDuration(s.random, sessionTimeout)) },
		func() {
			target.pause(pickRandom(s.random, s.partitions...), workload.RandomDuration(s.random, sessionTimeout))
		},
		pickRandom(s.random, target.resubscribe, target.enforceRebalance),
		s.makeAllFlaky, s.moveLeader, s.moveLeader, s.moveCoordinator,
	}
	if s.resetLatest {
		faults = append(faults, s.listResetLatestFaults(ctx)...)
	}
	pickRandom(s.random, faults...)()
}

func (s *simulation) startMembers() {
	s.startMember()
	s.startMember()
}

func (s *simulation) startMember() {
	if len(s.members) == maxMembers {
		return
	}
	s.startedCount++
	m := s.newMember(fmt.Sprint("m", s.startedCount))
	s.members = append(s.members, m)
	ctx, leave := context.WithCancel(context.Background())
	m.leave = leave
	s.running.Go(func() {
		m.Run(ctx)
		s.releaseInstanceID(m.config.GroupInstanceID)
	})
}

// instanceID returns the instance ID of a stopped member, or else a new one. It returns "" unless s.static is true.
func (s *simulation) instanceID(name string) string {
	if !s.static {
		return ""
	}
	select {
	case id := <-s.freeInstanceIDs:
		return id
	default:
		return "instance-" + name
	}
}

// releaseInstanceID does nothing under KIP-848, where reusing the ID of a member that did not leave is a fatal error.
func (s *simulation) releaseInstanceID(instanceID string) {
	if s.protocol != workload.KIP848 {
		select {
		case s.freeInstanceIDs <- instanceID:
		default:
		}
	}
}

func (s *simulation) remove(m *member) *member {
	s.members = slices.DeleteFunc(s.members, func(other *member) bool { return other == m })
	return m
}

func (s *simulation) makeAllFlaky() {
	d := workload.RandomDuration(s.random, sessionTimeout)
	for _, m := range s.members {
		m.makeFlaky(d)
	}
}

func (s *simulation) moveLeader() {
	tp, broker := pickRandom(s.random, s.partitions...), s.random.Int32N(brokerCount)
	s.logf("broker %d is elected leader of %v", broker, tp)
	require.NoError(s.t, s.cluster.Fake.MoveTopicPartition(tp.Topic, tp.Partition, broker))
}

func (s *simulation) moveCoordinator() {
	s.Record(history.Event{Kind: history.Impaired, For: retryCost, Text: "the coordinators move"})
	s.cluster.Fake.RehashCoordinators()
}

func (s *simulation) clearFaults() {
	s.logf("the fault phase ends")
	for _, m := range s.members {
		m.clearFaults()
	}
	if len(s.members) == 0 {
		s.startMember()
	}
}

func (s *simulation) stopMembers() {
	for _, m := range s.members {
		m.leave()
	}
	s.running.Wait()
}
