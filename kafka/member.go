package kafka

// MemberState is a consumer's group membership state, under either group protocol.
type MemberState string

// The states of a member.
const (
	// MemberAbsent means that the consumer has not subscribed and polled, or has left the group.
	MemberAbsent MemberState = "absent"
	// MemberJoining means that the member is waiting for its first assignment since it joined or lost its partitions.
	MemberJoining MemberState = "joining"
	// MemberStable means that the member has its assignment, which may be empty.
	MemberStable MemberState = "stable"
	// MemberRebalancing means that the member is waiting for a new assignment, or is revoking or adding partitions.
	MemberRebalancing MemberState = "rebalancing"
	// MemberLeaving means that the member is leaving the group.
	MemberLeaving MemberState = "leaving"
)

// RebalanceProtocol is how a member's partitions change owner.
type RebalanceProtocol string

// The rebalance protocols.
const (
	// RebalanceEager is the classic protocol, in which each rebalance revokes all of the member's partitions.
	RebalanceEager RebalanceProtocol = "eager"
	// RebalanceCooperative is the classic protocol, in which a rebalance revokes only the partitions that move (KIP-429).
	RebalanceCooperative RebalanceProtocol = "cooperative"
	// RebalanceConsumer is the consumer protocol, in which the broker moves partitions one member at a time (KIP-848).
	RebalanceConsumer RebalanceProtocol = "consumer"
	// RebalanceShare is the protocol of share groups, in which several members may have one partition (KIP-932).
	RebalanceShare RebalanceProtocol = "share"
)

// MembershipOperation is what a member does about its group membership when it closes (KIP-1092).
type MembershipOperation int

const (
	// MembershipDefault is LeaveGroup for a dynamic member, and RemainInGroup for a static one.
	MembershipDefault MembershipOperation = iota
	// LeaveGroup removes the member from the group, so its partitions are reassigned at once.
	LeaveGroup
	// RemainInGroup starts no rebalance. The member's partitions wait until its session expires, or it returns as a static member.
	RemainInGroup
)
