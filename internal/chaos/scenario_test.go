package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
)

// scenario is the settings that a seed determines before the simulation starts.
type scenario struct {
	seed        uint64
	protocol    workload.Protocol
	commitModes []workload.CommitMode // each member picks one
	orders      []history.Order       // if set, the members are listeners, and each picks one of these instead
	flooded     bool                  // one partition gets more failing records than a finished set can hold
	usesStore   bool                  // the listeners keep their offsets in an offset store
	retries     *retryRun             // if set, the members are retryApplications

	resetLatest   bool // enables dynamic topics, group outages, offset expiry and the next three fields
	retentionTest retentionTest
	usesPattern   bool
	commitsByName bool // OffsetCommit has no topic IDs, as before Kafka 4.2

	// injectBug, if set, modifies each member so that it violates a rule.
	injectBug func(*pollLoopApplication)
}

// newPollLoopScenario cycles through every combination of a protocol and a commit mode, or a mix of commit modes.
func newPollLoopScenario(seed uint64) scenario {
	protocol, commitModes := selectCombination(seed, workload.CommitModes)
	return scenario{seed: seed, protocol: protocol, commitModes: commitModes}
}

// newListenerScenario cycles through protocols and orders. Some seeds also have a flood, or an offset store.
func newListenerScenario(seed uint64) scenario {
	protocol, orders := selectCombination(seed, history.Orders)
	isFlooded := seed%floodOneIn == 0
	if isFlooded && len(orders) > 1 { // a finished set that lists a flood by key does not fit in the commit of another order
		orders = []history.Order{history.ByPartition, history.Unordered}
	}
	return scenario{seed: seed, protocol: protocol, orders: orders, flooded: isFlooded, usesStore: seed%storeOneIn == 0}
}

// withResetLatest returns the same scenario under ResetLatest.
func (c scenario) withResetLatest() scenario {
	random := rand.New(rand.NewPCG(c.seed, 1))
	c.resetLatest = true
	c.retentionTest = pickRandom(random, noRetentionTest, noRetentionTest, idleThenOutage, longOutage)
	if c.usesStore && c.retentionTest == longOutage { // the history has the store's offsets, which do not expire
		c.retentionTest = noRetentionTest
	}
	c.usesPattern = random.IntN(4) == 0
	c.commitsByName = random.IntN(4) == 0
	return c
}

func selectCombination[T any](seed uint64, choices []T) (workload.Protocol, []T) {
	protocolCount, choiceCount := uint64(len(workload.Protocols)), uint64(len(choices))
	if i := seed / protocolCount % (choiceCount + 1); i < choiceCount {
		choices = choices[i : i+1]
	}
	return workload.Protocols[seed%protocolCount], choices
}

func (c scenario) String() string {
	text := fmt.Sprintf("seed %d, %s, commit modes %v", c.seed, c.protocol, c.commitModes)
	if c.orders != nil {
		text = fmt.Sprintf("seed %d, %s, listeners %q, flood: %t, store: %t", c.seed, c.protocol, c.orders, c.flooded, c.usesStore)
	}
	if c.resetLatest {
		text += fmt.Sprintf(", retention test: %s, pattern: %t, commits by name: %t", c.retentionTest, c.usesPattern, c.commitsByName)
	}
	return text
}

// listTopics returns the names of the topics that the group subscribes to.
func (c scenario) listTopics() []string {
	if c.resetLatest {
		return slices.Concat(staticTopicNames, dynamicTopicNames)
	}
	return staticTopicNames
}
