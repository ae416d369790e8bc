package kafkatest

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// newDefaultVersions omits client telemetry, as a broker with no plugin does. To offer it, pass kfake.MaxVersions(nil).
func newDefaultVersions() *kversion.Versions {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.GetTelemetrySubscriptions.Int16(), -1)
	versions.SetMaxKeyVersion(kmsg.PushTelemetry.Int16(), -1)
	return versions
}

// rejectUnknownTopicIDs fails an OffsetFetch request that has an unknown topic ID, for which kfake would report no commit. Kafka
// fails only that topic's partitions.
func rejectUnknownTopicIDs(fake *kfake.Cluster) {
	isUnknown := func(topic kmsg.OffsetFetchRequestGroupTopic) bool {
		return topic.TopicID != [16]byte{} && fake.TopicIDInfo(topic.TopicID) == nil
	}
	fake.ControlKey(kmsg.OffsetFetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		request := r.(*kmsg.OffsetFetchRequest)
		if len(request.Groups) != 1 || !slices.ContainsFunc(request.Groups[0].Topics, isUnknown) {
			return nil, nil, false
		}
		group := kmsg.OffsetFetchResponseGroup{Group: request.Groups[0].Group}
		for _, requested := range request.Groups[0].Topics {
			topic := kmsg.OffsetFetchResponseGroupTopic{TopicID: requested.TopicID}
			for _, index := range requested.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
					Partition: index, Offset: -1, LeaderEpoch: -1, ErrorCode: kerr.UnknownTopicID.Code,
				})
			}
			group.Topics = append(group.Topics, topic)
		}
		return &kmsg.OffsetFetchResponse{Version: request.Version, Groups: []kmsg.OffsetFetchResponseGroup{group}}, nil, true
	})
}
