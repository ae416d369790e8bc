package kafkagocompat

import (
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
)

// balancerAssignor runs a kafka-go balancer, so that a mixed group gets the same assignment whichever client leads it.
type balancerAssignor struct {
	balancer    kafka.GroupBalancer
	reportError func(error)
}

func (a balancerAssignor) Name() string        { return a.balancer.ProtocolName() }
func (balancerAssignor) Cooperative() bool     { return false }
func (balancerAssignor) OmitsGeneration() bool { return true }

func (a balancerAssignor) UserData(assignors.Self) []byte {
	userData, err := a.balancer.UserData()
	if err != nil {
		a.reportError(fmt.Errorf("UserData of group balancer %q: %w", a.Name(), err))
		return nil
	}
	return userData
}

func (a balancerAssignor) Assign(group assignors.Group) (assignors.Plan, error) {
	members := make([]kafka.GroupMember, len(group.Members))
	for i, member := range group.Members {
		members[i] = kafka.GroupMember{ID: member.ID, Topics: slices.Clone(member.Topics), UserData: member.UserData}
	}
	var partitions []kafka.Partition
	for _, topic := range slices.Sorted(maps.Keys(group.Topics)) {
		for index, info := range group.Topics[topic] {
			partition := kafka.Partition{Topic: topic, ID: index, Leader: kafka.Broker{Rack: info.LeaderRack}}
			for _, rack := range info.ReplicaRacks {
				partition.Replicas = append(partition.Replicas, kafka.Broker{Rack: rack})
			}
			partitions = append(partitions, partition)
		}
	}
	plan := assignors.Plan{}
	for memberID, topics := range a.balancer.AssignGroups(members, partitions) {
		assigned := assignors.Partitions{}
		for topic, indexes := range topics {
			for _, index := range indexes {
				assigned[topic] = append(assigned[topic], int32(index))
			}
		}
		plan[memberID] = assignors.Assignment{Partitions: assigned}
	}
	return plan, nil
}
