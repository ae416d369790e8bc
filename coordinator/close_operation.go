package coordinator

import "github.com/kafkaconsumer/kafka-consumer/kafka"

// SetCloseOperation sets whether the member leaves its group when its subscription ends (KIP-1092).
func (mm *MembershipManager) SetCloseOperation(operation kafka.MembershipOperation) {
	mm.protocol.setCloseOperation(operation)
}

func (m *baseMember) setCloseOperation(operation kafka.MembershipOperation) {
	m.closeOperation = operation
}

// remainsInGroup reports whether the coordinator is to keep the member, and its partitions, until its session expires.
func (m *baseMember) remainsInGroup() bool {
	if m.closeOperation == kafka.MembershipDefault {
		return m.config.InstanceID != ""
	}
	return m.closeOperation == kafka.RemainInGroup
}
