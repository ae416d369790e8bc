package fetcher

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newSessionPartitions(indexes ...int32) sessionPartitions {
	partitions := sessionPartitions{}
	for _, index := range indexes {
		partitions[topicIDPartition{index: index}] = shareTestPartition
	}
	return partitions
}

func TestShareSession_ListsOnlyChangesAndAcknowledgements(t *testing.T) {
	var session shareSession
	opening := session.buildFetch(newSessionPartitions(0, 1, 2), nil)
	require.Zero(t, opening.ShareSessionEpoch)
	require.Len(t, opening.Topics[0].Partitions, 3)

	acks := []*partitionAcknowledgements{{segments: []offsetSegment{{offsetBounds: offsetBounds{5, 9}, acknowledgement: acceptAck}}}}
	next := session.buildFetch(newSessionPartitions(0, 1, 3), acks)
	require.EqualValues(t, 1, next.ShareSessionEpoch)
	require.ElementsMatch(t, []kmsg.ShareFetchRequestTopicPartition{
		{Partition: 3},
		{AcknowledgementBatches: []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{{FirstOffset: 5, LastOffset: 9, AcknowledgeTypes: []int8{1}}}},
	}, next.Topics[0].Partitions)
	require.Equal(t, []kmsg.ShareFetchRequestForgottenTopicsData{{Partitions: []int32{2}}}, next.ForgottenTopicsData)

	require.EqualValues(t, 2, session.buildAcknowledge(acks).ShareSessionEpoch)
	require.EqualValues(t, -1, session.buildClose().ShareSessionEpoch)
	require.False(t, session.isOpen())
}

func TestShareSession_EpochWrapsToOne(t *testing.T) {
	session := shareSession{nextEpoch: math.MaxInt32}
	require.EqualValues(t, math.MaxInt32, session.buildAcknowledge(nil).ShareSessionEpoch)
	require.EqualValues(t, 1, session.buildFetch(nil, nil).ShareSessionEpoch)
}

func TestShareSession_EveryPartitionIsServedFirst(t *testing.T) {
	for partitionCount := int32(2); partitionCount <= 12; partitionCount++ {
		for acknowledgeCount := range 4 {
			var session shareSession
			partitions := sessionPartitions{}
			for index := range partitionCount {
				partitions[topicIDPartition{index: index}] = shareTestPartition
			}
			wasFirst, rotationCount := map[int32]bool{}, 0
			for range 5 * partitionCount {
				if session.buildRotation() != nil {
					rotationCount++
				}
				wasFirst[session.buildFetch(partitions, nil).ShareSessionEpoch%partitionCount] = true
				session.fullFetchCount++
				for range acknowledgeCount {
					session.buildAcknowledge(nil)
				}
			}
			require.Len(t, wasFirst, int(partitionCount), "%d ShareAcknowledge requests for each ShareFetch", acknowledgeCount)
			require.Equal(t, acknowledgeCount > 0, rotationCount > 0)
		}
	}
}
