package kafkatest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Feature is a capability of only some Kafka releases. It is detected by a request version from the same release.
type Feature struct {
	name    string
	key     kmsg.Key
	version int16
	removed bool // the release that added version removed the feature
}

// The features that tests depend on, and the releases that have them.
var (
	StaticMembership = Feature{name: "static membership", key: kmsg.JoinGroup, version: 5}               // since 2.3
	StableOffsets    = Feature{name: "stable offsets", key: kmsg.OffsetFetch, version: 7}                // since 2.5
	TopicIDs         = Feature{name: "topic IDs", key: kmsg.Metadata, version: 10}                       // since 2.8
	ConsumerProtocol = Feature{name: "KIP-848", key: kmsg.ConsumerGroupHeartbeat, version: 1}            // since 4.0
	ShareGroups      = Feature{name: "share groups", key: kmsg.ShareFetch, version: 2}                   // since 4.2
	LegacyFormats    = Feature{name: "legacy formats", key: kmsg.ListOffsets, version: 7, removed: true} // before 3.0

	defaultReplication = Feature{name: "a default replication factor", key: kmsg.CreateTopics, version: 4} // since 2.4
)

// Supports reports whether the cluster has a feature.
func (c *Cluster) Supports(feature Feature) bool {
	c.t.Helper()
	response, err := kmsg.NewPtrApiVersionsRequest().RequestWith(Context(c.t), c.producer)
	require.NoError(c.t, err)
	for _, api := range response.ApiKeys {
		if api.ApiKey == feature.key.Int16() && api.MaxVersion >= feature.version {
			return !feature.removed
		}
	}
	return feature.removed
}

// RealSupports reports whether the cluster of [ConnectReal] has all the features. A test omits unsupported
// cases, so that a skip always means a missing broker. With no broker it returns true, and [ConnectReal] then skips.
func RealSupports(t *testing.T, features ...Feature) bool {
	t.Helper()
	if len(features) == 0 || os.Getenv("KAFKA_BROKERS") == "" {
		return true
	}
	cluster := ConnectReal(t)
	for _, feature := range features {
		if !cluster.Supports(feature) {
			t.Logf("omitting cases that require %s", feature.name)
			return false
		}
	}
	return true
}

// ReplicationFactor returns the replication factor for CreateTopics: -1, the cluster's default, if the cluster supports that.
func (c *Cluster) ReplicationFactor() int16 {
	if c.Supports(defaultReplication) {
		return -1
	}
	return int16(min(len(c.Brokers), 3))
}
