package realkafka

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
)

// Listener names. A node's listeners determine its roles.
const (
	plaintext  = "PLAINTEXT"
	controller = "CONTROLLER"
	zooKeeper  = "ZOOKEEPER"
)

// offsetsPartitions is the number of partitions of __consumer_offsets.
const offsetsPartitions = 4

// commonProperties are valid for every release, because brokers ignore unknown keys.
const commonProperties = `log.dirs=data
auto.create.topics.enable=false
transaction.state.log.num.partitions=2

# Short rebalance delays and session timeouts.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
group.consumer.heartbeat.interval.ms=200
group.consumer.min.heartbeat.interval.ms=200
group.consumer.session.timeout.ms=2000
group.consumer.min.session.timeout.ms=1000
group.consumer.assignment.interval.ms=0
group.share.heartbeat.interval.ms=200
group.share.min.heartbeat.interval.ms=200
group.share.min.session.timeout.ms=1000
group.share.assignment.interval.ms=0

# The bounds of share groups' configs allow short locks, and the most locks and deliveries.
group.share.min.record.lock.duration.ms=1000
group.share.max.partition.max.record.locks=10000
group.share.max.delivery.count.limit=25
share.coordinator.state.topic.num.partitions=2

# Compaction and the removal of deleted segments start within seconds.
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=8388608
log.initial.task.delay.ms=1000
log.segment.delete.delay.ms=2000
`

// failoverProperties are for clusters of several brokers.
const failoverProperties = `replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector

# Leaders fail over within seconds.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
`

// properties returns the lines of the node's configuration, in which a later line overrides an earlier one.
func (n *Node) properties() []string {
	if n.hasListener(zooKeeper) {
		host, port, _ := net.SplitHostPort(n.Listeners[zooKeeper])
		return []string{"dataDir=data", "clientPortAddress=" + host, "clientPort=" + port, "admin.enableServer=false", "forceSync=no"}
	}
	return slices.Concat(
		[]string{commonProperties}, n.listenerProperties(), n.metadataProperties(), n.replicationProperties(),
		n.cluster.config.Properties,
	)
}

func (n *Node) listenerProperties() []string {
	var listeners []string
	for _, name := range slices.Sorted(maps.Keys(n.Listeners)) {
		listeners = append(listeners, name+"://"+n.Listeners[name])
	}
	protocols := []string{controller + ":" + plaintext, plaintext + ":" + plaintext}
	for _, protocol := range n.cluster.config.Listeners {
		protocols = append(protocols, protocol+":"+protocol)
	}
	return []string{"listeners=" + strings.Join(listeners, ","), "listener.security.protocol.map=" + strings.Join(protocols, ",")}
}

// metadataProperties returns the node's ID and roles, and the controller quorum or ZooKeeper address.
func (n *Node) metadataProperties() []string {
	if first := n.cluster.nodes[0]; first.hasListener(zooKeeper) {
		return []string{
			fmt.Sprint("broker.id=", n.ID),
			"zookeeper.connect=" + first.Listeners[zooKeeper],
			fmt.Sprint("zookeeper.connection.timeout.ms=", startTimeout.Milliseconds()), // both start at once
		}
	}
	var roles, voters []string
	if n.hasListener(plaintext) {
		roles = append(roles, "broker")
	}
	if n.hasListener(controller) {
		roles = append(roles, "controller")
	}
	for _, node := range n.cluster.nodes {
		if node.hasListener(controller) {
			voters = append(voters, fmt.Sprintf("%d@%s", node.ID, node.Listeners[controller]))
		}
	}
	return []string{
		fmt.Sprint("node.id=", n.ID),
		"process.roles=" + strings.Join(roles, ","),
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"controller.listener.names=" + controller,
	}
}

func (n *Node) replicationProperties() []string {
	replicas := min(len(n.cluster.Brokers), 3)
	majority := replicas/2 + 1
	lines := []string{
		fmt.Sprint("broker.rack=r", n.ID),
		fmt.Sprint("default.replication.factor=", replicas),
		fmt.Sprint("min.insync.replicas=", majority),
		fmt.Sprint("offsets.topic.num.partitions=", offsetsPartitions),
		fmt.Sprint("offsets.topic.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.min.isr=", majority),
		fmt.Sprint("share.coordinator.state.topic.replication.factor=", replicas),
		fmt.Sprint("share.coordinator.state.topic.min.isr=", majority),
	}
	if replicas > 1 {
		lines = append(lines, failoverProperties)
	}
	return lines
}
