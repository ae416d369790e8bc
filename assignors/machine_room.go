package assignors

import "slices"

// MachineRoom assigns each partition to a subscriber in the rack of its leader, so
// that no read crosses racks even without follower fetching. A partition whose
// leader has no rack, or no subscriber in it, is shared by all subscribers. It is
// RocketMQ's "machine room nearby".
//
// Locality takes priority over balance: a member in a rack without partition
// leaders may be idle. After a leader change, a partition moves at the next
// rebalance.
//
// The inner assignor chooses among the eligible members, and decides whether
// rebalances are cooperative. The name is "machine-room-" and then the inner
// one's.
//
// The inner assignor sees each rack's part of a topic as a topic of its own,
// named "topic/rack" and numbered from 0. Subscriptions, owned partitions and the
// user data of [Sticky] are translated to match. Other user data is passed on
// as it is.
func MachineRoom(inner Assignor) Assignor { return machineRoom{inner} }

type machineRoom struct{ inner Assignor }

func (m machineRoom) Name() string      { return "machine-room-" + m.inner.Name() }
func (m machineRoom) Cooperative() bool { return m.inner.Cooperative() }

func (m machineRoom) UserData(self Self) []byte {
	if source, ok := m.inner.(UserDataSource); ok {
		return source.UserData(self)
	}
	return nil
}

func (m machineRoom) Assign(group Group) (Plan, error) {
	g := newIndexedGroup(group)
	virtual := newVirtualTopics(g)
	inner := Group{Members: slices.Clone(g.members), Topics: virtual.topics}
	for i := range inner.Members {
		s := &inner.Members[i].Subscription
		s.Topics, s.Owned = virtual.subscriptions[i], virtual.toVirtual.mapPartitions(s.Owned)
		if _, claimsInUserData := m.inner.(eagerSticky); claimsInUserData {
			last := decodeEagerClaim(*s)
			s.UserData = claim{virtual.toVirtual.mapPartitions(last.partitions), last.generation}.encode()
		}
	}
	plan, err := Run(m.inner, inner)
	if err != nil {
		return nil, err
	}
	for id, assignment := range plan {
		plan[id] = Assignment{virtual.toReal.mapPartitions(assignment.Partitions), assignment.UserData}
	}
	return plan, nil
}

// virtualTopics splits each topic into one virtual topic per rack that has both
// leaders and subscribers, and one, under the original name, for all subscribers.
type virtualTopics struct {
	topics            map[string][]PartitionInfo // by virtual topic name
	subscriptions     [][]string                 // virtual topic names, by member index
	toVirtual, toReal partitionMapping
}

func newVirtualTopics(g *indexedGroup) *virtualTopics {
	v := &virtualTopics{
		topics:        make(map[string][]PartitionInfo),
		subscriptions: make([][]string, len(g.members)),
		toVirtual:     make(partitionMapping),
		toReal:        make(partitionMapping),
	}
	for _, t := range g.topics {
		byRack := make(map[string][]int)
		for _, d := range groupByRack(g, t.subscribers) {
			byRack[d.rack] = d.members
		}
		for number, p := range t.partitions {
			virtualTopic, eligible := t.name+"/"+p.LeaderRack, byRack[p.LeaderRack]
			if p.LeaderRack == "" || len(eligible) == 0 {
				virtualTopic, eligible = t.name, t.subscribers
			}
			v.add(topicPartition{t.name, int32(number)}, p, virtualTopic, eligible)
		}
	}
	return v
}

func (v *virtualTopics) add(partition topicPartition, info PartitionInfo, virtualTopic string, eligible []int) {
	if len(v.topics[virtualTopic]) == 0 {
		for _, m := range eligible {
			v.subscriptions[m] = append(v.subscriptions[m], virtualTopic)
		}
	}
	alias := topicPartition{virtualTopic, int32(len(v.topics[virtualTopic]))}
	v.topics[virtualTopic] = append(v.topics[virtualTopic], info)
	v.toVirtual[partition], v.toReal[alias] = alias, partition
}

type topicPartition struct {
	topic  string
	number int32
}

type partitionMapping map[topicPartition]topicPartition

// mapPartitions omits partitions that are not in m.
func (m partitionMapping) mapPartitions(partitions Partitions) Partitions {
	if len(partitions) == 0 {
		return nil
	}
	renamed := make(Partitions, len(partitions))
	for topic, numbers := range partitions {
		for _, number := range numbers {
			if to, known := m[topicPartition{topic, number}]; known {
				renamed[to.topic] = append(renamed[to.topic], to.number)
			}
		}
	}
	for _, numbers := range renamed {
		slices.Sort(numbers)
	}
	return renamed
}
