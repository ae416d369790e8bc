package metadata

import (
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstReliableEpochVersion is the first version of Metadata whose leader epochs cannot be stale during a reassignment.
const firstReliableEpochVersion = 9

// Snapshot is the cluster's metadata at one point in time. It is immutable.
type Snapshot struct {
	ClusterID string // empty if the brokers report none
	Brokers   map[int32]Broker
	Topics    map[string]Topic

	// Complete means that Topics has every topic, and not only the watched ones.
	Complete bool
}

// Broker is one node of the cluster.
type Broker struct {
	Address string
	Rack    string
}

// Topic is one topic's metadata. If Err is set, the other fields have their last known values.
type Topic struct {
	ID         [16]byte // zero before Kafka 2.8
	ClusterID  string   // of the cluster that ID and Partitions are from
	Partitions []Partition
	Internal   bool
	Err        error

	// InitialPartitionCount is the partition count when the topic was first requested, or 0 if it did not exist. A partition
	// with this index or a higher one was created while the topic was watched.
	InitialPartitionCount int

	// RecreationCount counts the observed re-creations of the topic, including changes of ClusterID. Without topic IDs, a
	// re-creation is observed only if a response reported the topic as missing.
	RecreationCount int

	isObserved bool // a response has shown whether the topic exists, so InitialPartitionCount is set
}

// Partition is one partition.
type Partition struct {
	Leader      int32 // -1 for none
	LeaderEpoch int32 // -1 for unknown
	Replicas    []int32
	InSync      []int32
}

// Leader returns the address and epoch of a partition's leader. The address is empty if none is known.
func (s *Snapshot) Leader(topic string, partition int32) (address string, epoch int32) {
	partitions := s.Topics[topic].Partitions
	if partition < 0 || int(partition) >= len(partitions) {
		return "", -1
	}
	return s.Brokers[partitions[partition].Leader].Address, partitions[partition].LeaderEpoch
}

// HasBroker reports whether a broker has this address.
func (s *Snapshot) HasBroker(address string) bool { return slices.Contains(s.addresses(), address) }

func (s *Snapshot) addresses() []string {
	addresses := make([]string, 0, len(s.Brokers))
	for broker := range maps.Values(s.Brokers) {
		addresses = append(addresses, broker.Address)
	}
	return addresses
}

// dropTopics returns a snapshot with only the cluster ID and brokers of s.
func (s *Snapshot) dropTopics() *Snapshot {
	return &Snapshot{ClusterID: s.ClusterID, Brokers: s.Brokers}
}

// JoinAddress joins a host and port from a response.
func JoinAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// applyResponse returns the successor of s, with the topics of response. It ignores a lower partition count or leader epoch,
// which a broker with stale metadata may report.
func (s *Snapshot) applyResponse(response *kmsg.MetadataResponse) *Snapshot {
	next := &Snapshot{ClusterID: s.ClusterID, Brokers: map[int32]Broker{}, Topics: map[string]Topic{}}
	if response.ClusterID != nil && *response.ClusterID != "" {
		next.ClusterID = *response.ClusterID
	}
	for _, b := range response.Brokers {
		broker := Broker{Address: JoinAddress(b.Host, b.Port)}
		if b.Rack != nil {
			broker.Rack = *b.Rack
		}
		next.Brokers[b.NodeID] = broker
	}
	for _, t := range response.Topics {
		if t.Topic != nil {
			known := s.Topics[*t.Topic]
			known.isObserved = known.isObserved || s.Complete
			next.Topics[*t.Topic] = known.applyResponse(t, response.Version, next.ClusterID)
		}
	}
	return next
}

var errTopicOmitted = errors.New("the Metadata response omits the requested topic")

// listOmittedTopics gives a retriable error to each requested topic that s lacks, so that nothing waits for it to be listed.
func (s *Snapshot) listOmittedTopics(requested []string, previous *Snapshot) {
	for _, name := range requested {
		if _, isListed := s.Topics[name]; !isListed {
			topic := previous.Topics[name]
			topic.Err = errTopicOmitted
			s.Topics[name] = topic
		}
	}
}

func (t Topic) applyResponse(response kmsg.MetadataResponseTopic, version int16, clusterID string) Topic {
	if response.ErrorCode != 0 {
		t.Err = kerr.ErrorForCode(response.ErrorCode)
		// These are the error codes of a missing topic, and of one that is being created.
		t.isObserved = t.isObserved || response.ErrorCode == kerr.UnknownTopicOrPartition.Code ||
			response.ErrorCode == kerr.LeaderNotAvailable.Code
		return t
	}
	topic := Topic{
		ID: response.TopicID, ClusterID: clusterID, Internal: response.IsInternal,
		InitialPartitionCount: t.InitialPartitionCount, RecreationCount: t.RecreationCount, isObserved: true,
	}
	switch {
	case !t.isObserved:
		topic.InitialPartitionCount = len(response.Partitions)
	case AreDifferentClusters(t.ClusterID, clusterID), t.IsReplacedBy(response.TopicID), t.ID == [16]byte{} && t.IsMissing():
		topic.InitialPartitionCount = 0
		if len(t.Partitions) > 0 {
			topic.RecreationCount++
		}
	default:
		topic.Partitions = slices.Clone(t.Partitions)
	}
	for len(topic.Partitions) < len(response.Partitions) {
		topic.Partitions = append(topic.Partitions, Partition{Leader: -1, LeaderEpoch: -1})
	}
	for _, p := range response.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Partitions) {
			continue
		}
		if version < firstReliableEpochVersion {
			p.LeaderEpoch = -1
		}
		// Without a topic ID, a lower epoch may belong to a re-created topic.
		if known := &topic.Partitions[p.Partition]; p.LeaderEpoch < 0 || p.LeaderEpoch >= known.LeaderEpoch || topic.ID == [16]byte{} {
			*known = Partition{Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, InSync: p.ISR}
		}
	}
	return topic
}

// IsReplacedBy reports whether id is that of another topic of the same name.
func (t Topic) IsReplacedBy(id [16]byte) bool {
	return t.ID != id && t.ID != [16]byte{} && id != [16]byte{}
}

// IsMissing reports whether the topic's error is UNKNOWN_TOPIC_OR_PARTITION.
func (t Topic) IsMissing() bool { return errors.Is(t.Err, kerr.UnknownTopicOrPartition) }
