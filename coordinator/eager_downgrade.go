package coordinator

import (
	"cmp"
	"errors"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// A member that lists a cooperative assignor first and an eager one too uses the cooperative protocol until the group
// selects the eager assignor. It learns of that only after it has joined with its partitions. So the leader moves no
// partition in that rebalance, and every member revokes its partitions before the next.

const reasonEagerDowngrade = "the group selected an eager assignor"

var errReassignedBeforeRevocation = errors.New(reasonEagerDowngrade + ", and its leader reassigned the partitions before they were revoked")

func isEager(a assignors.Assignor) bool { return !a.Cooperative() }

func ownsPartitions(member assignors.Member) bool { return len(member.Owned) > 0 }

func (m *classicProtocol) isIncremental() bool { return m.isCooperative }

func (m *classicProtocol) selectedProtocol() (string, kafka.RebalanceProtocol) {
	if m.isCooperative {
		return m.assignorName, kafka.RebalanceCooperative
	}
	return m.assignorName, kafka.RebalanceEager
}

// updateRebalanceProtocol switches to the rebalance protocol, eager or cooperative, of the assignor that the group selected.
func (m *classicProtocol) updateRebalanceProtocol() {
	configured, wasCooperative := m.config.Assignors, m.isCooperative
	isSelectedEager := slices.ContainsFunc(configured, func(a assignors.Assignor) bool { return a.Name() == m.assignorName && isEager(a) })
	m.isCooperative = !isEager(configured[0]) && !isSelectedEager
	m.isDowngradingToEager = wasCooperative && !m.isCooperative
}

// assignToCurrentOwners assigns each partition to the member that owned it in the highest generation.
func assignToCurrentOwners(members []assignors.Member) assignors.Plan {
	plan, isAssigned := assignors.Plan{}, map[kafka.TopicPartition]bool{}
	newestFirst := func(a, b assignors.Member) int { return cmp.Compare(b.Generation, a.Generation) }
	for _, member := range slices.SortedFunc(slices.Values(members), newestFirst) {
		retained := assignors.Partitions{}
		for topic, indexes := range member.Owned {
			for _, index := range indexes {
				if tp := (kafka.TopicPartition{Topic: topic, Partition: index}); !isAssigned[tp] {
					isAssigned[tp], retained[topic] = true, append(retained[topic], index)
				}
			}
		}
		plan[member.ID] = assignors.Assignment{Partitions: retained}
	}
	return plan
}
