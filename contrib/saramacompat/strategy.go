package saramacompat

import (
	"maps"
	"slices"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
)

// strategyAssignor runs a sarama.BalanceStrategy, built in or custom, so that plans and user data are those of sarama.
type strategyAssignor struct {
	strategy       sarama.BalanceStrategy
	isCooperative  bool
	staticUserData []byte
	getGeneration  func() int32
}

func listStrategies(config *sarama.Config) []sarama.BalanceStrategy {
	rebalance := config.Consumer.Group.Rebalance
	if strategy := rebalance.Strategy; strategy != nil { // deprecated, and sarama still gives it precedence
		return []sarama.BalanceStrategy{strategy}
	}
	return rebalance.GroupStrategies
}

// isCooperative reports whether every strategy supports the cooperative protocol, which is when sarama uses it.
func isCooperative(config *sarama.Config) bool {
	return !slices.ContainsFunc(listStrategies(config), func(strategy sarama.BalanceStrategy) bool {
		declaring, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy)
		return !ok || !slices.Contains(declaring.SupportedProtocols(), sarama.RebalanceProtocolCooperative)
	})
}

func translateStrategies(config *sarama.Config, getGeneration func() int32) (list []assignors.Assignor) {
	for _, strategy := range listStrategies(config) {
		list = append(list, strategyAssignor{strategy, isCooperative(config), config.Consumer.Group.Member.UserData, getGeneration})
	}
	return list
}

func (a strategyAssignor) Name() string      { return a.strategy.Name() }
func (a strategyAssignor) Cooperative() bool { return a.isCooperative }

// UserData returns the strategy's own user data, or else that of the last assignment, or else the configured one.
func (a strategyAssignor) UserData(self assignors.Self) []byte {
	if source, ok := a.strategy.(sarama.SubscriptionUserDataBalanceStrategy); ok {
		userData, err := source.SubscriptionUserData(slices.Clone(self.Topics))
		if err == nil {
			return userData
		}
		sarama.Logger.Printf("SubscriptionUserData of strategy %q failed; using the static user data: %v\n", a.Name(), err)
	}
	if self.Last.UserData != nil {
		return self.Last.UserData
	}
	return a.staticUserData
}

func (a strategyAssignor) OnAssignment(assignment assignors.Assignment, generation int32) {
	observer, ok := a.strategy.(sarama.OnAssignmentBalanceStrategy)
	if !ok {
		return
	}
	topics := make(map[string][]int32, len(assignment.Partitions))
	for topic, partitions := range assignment.Partitions {
		topics[topic] = slices.Clone(partitions)
	}
	observer.OnAssignment(&sarama.ConsumerGroupMemberAssignment{Topics: topics, UserData: slices.Clone(assignment.UserData)}, generation)
}

func (a strategyAssignor) Assign(group assignors.Group) (assignors.Plan, error) {
	members := make(map[string]sarama.ConsumerGroupMemberMetadata, len(group.Members))
	for _, member := range group.Members {
		members[member.ID] = convertSubscription(member.Subscription)
	}
	topics := make(map[string][]int32, len(group.Topics))
	for topic, partitions := range group.Topics {
		for index := range partitions {
			topics[topic] = append(topics[topic], int32(index))
		}
	}
	strategyPlan, err := a.strategy.Plan(members, topics)
	if err != nil {
		return nil, err
	}
	plan, generation := assignors.Plan{}, a.getGeneration()
	for memberID, partitions := range strategyPlan {
		userData, err := a.strategy.AssignmentData(memberID, partitions, generation)
		if err != nil {
			return nil, err
		}
		plan[memberID] = assignors.Assignment{Partitions: partitions, UserData: userData}
	}
	return plan, nil
}

// convertSubscription sets Version to the lowest that has the subscription's fields. Below version 2, a strategy reads the
// generation from the user data.
func convertSubscription(s assignors.Subscription) sarama.ConsumerGroupMemberMetadata {
	metadata := sarama.ConsumerGroupMemberMetadata{Topics: slices.Clone(s.Topics), UserData: slices.Clone(s.UserData), GenerationID: s.Generation}
	for _, topic := range slices.Sorted(maps.Keys(s.Owned)) {
		metadata.Version = 1
		metadata.OwnedPartitions = append(metadata.OwnedPartitions, &sarama.OwnedPartition{Topic: topic, Partitions: slices.Clone(s.Owned[topic])})
	}
	if s.Generation != assignors.NoGeneration {
		metadata.Version = 2
	}
	if s.Rack != "" {
		metadata.Version, metadata.RackID = 3, &s.Rack
	}
	return metadata
}
