package kafkatest

import (
	"cmp"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const defaultBrokerCount = 2

// Protocol is a rebalance protocol.
type Protocol string

// The rebalance protocols. Classic is the library's default: the classic group protocol with the default assignors, which
// rebalance eagerly. Eager and Cooperative are its variants with a single assignor.
const (
	Classic     Protocol = "classic"
	Eager       Protocol = "eager"
	Cooperative Protocol = "cooperative"
	KIP848      Protocol = "kip848"
)

// Protocols returns all rebalance protocols.
func Protocols() []Protocol { return []Protocol{Eager, Cooperative, KIP848} }

// GroupProtocols returns one Protocol for each value of Config.GroupProtocol.
func GroupProtocols() []Protocol { return []Protocol{Classic, KIP848} }

// RealProtocols returns the rebalance protocols that the cluster of [ConnectReal] supports.
func RealProtocols(t *testing.T) []Protocol {
	t.Helper()
	if RealSupports(t, ConsumerProtocol) {
		return Protocols()
	}
	return []Protocol{Eager, Cooperative}
}

// Apply returns config with the settings that select p. It keeps Assignors that are already set, and the empty
// Protocol changes nothing.
func (p Protocol) Apply(config kconsumer.Config) kconsumer.Config {
	switch {
	case p == KIP848:
		config.GroupProtocol = kconsumer.ProtocolConsumer
	case p == Eager && config.Assignors == nil:
		config.Assignors = []assignors.Assignor{assignors.Range()}
	case p == Cooperative && config.Assignors == nil:
		config.Assignors = []assignors.Assignor{assignors.CooperativeSticky()}
	}
	return config
}

// Matrix is the set of clusters and protocols on which a test runs.
type Matrix struct {
	Fake, Real     bool
	Protocols      []Protocol // nil means [Protocols]
	PartitionCount int        // of the fixture's topic; 0 means 1
	TopicConfigs   []string   // "key=value"

	FakeBrokerCount int // 0 means 2
	FakeOptions     []kfake.Opt
	RealFeatures    []Feature // if the real cluster lacks one, its subtests are omitted
}

// Run runs test with a new fixture for each cluster and protocol.
//
// The kfake subtests run first, one at a time, each in a synctest bubble. If Real is set, Run then calls t.Parallel and runs
// the real subtests in parallel. There, the group's KIP-848 session timeout is [Timeout].
func (m Matrix) Run(t *testing.T, test func(*testing.T, *Fixture)) {
	t.Helper()
	if m.Protocols == nil {
		m.Protocols = Protocols()
	}
	if m.Fake {
		m.runOnFake(t, test)
	}
	if m.Real {
		t.Parallel() // only now, because CPU-bound subtests in fake time would delay those in real time
		m.runOnReal(t, test)
	}
}

func (m Matrix) runOnFake(t *testing.T, test func(*testing.T, *Fixture)) {
	for _, protocol := range m.Protocols {
		t.Run("kfake/"+string(protocol), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := NewFakeCluster(t, cmp.Or(m.FakeBrokerCount, defaultBrokerCount), m.FakeOptions...)
				test(t, m.newFixture(cluster, protocol))
			})
		})
	}
}

func (m Matrix) runOnReal(t *testing.T, test func(*testing.T, *Fixture)) {
	if !RealSupports(t, m.RealFeatures...) {
		return
	}
	for _, protocol := range m.Protocols {
		if protocol == KIP848 && !RealSupports(t, ConsumerProtocol) {
			continue
		}
		t.Run("real/"+string(protocol), func(t *testing.T) {
			t.Parallel()
			f := m.newFixture(ConnectReal(t), protocol)
			if protocol == KIP848 {
				f.SetSessionTimeout(f.Group, Timeout)
			}
			test(t, f)
		})
	}
}

func (m Matrix) newFixture(cluster *Cluster, protocol Protocol) *Fixture {
	f := NewFixture(cluster, cmp.Or(m.PartitionCount, 1), m.TopicConfigs...)
	f.Protocol = protocol
	return f
}
