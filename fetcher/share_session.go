package fetcher

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// minRotationFetches is the least number of ShareFetch requests between two requests that only advance the epoch.
const minRotationFetches = 4

// sessionPartitions is a set of partitions, with their topics' names.
type sessionPartitions map[topicIDPartition]kafka.TopicPartition

func (s sessionPartitions) contains(id topicIDPartition) bool {
	_, found := s[id]
	return found
}

// shareSession is the client's side of a share session with one broker: its epoch and its partitions. It builds the parts of
// ShareFetch and ShareAcknowledge that depend on them, and does no I/O. The zero value has no session.
type shareSession struct {
	nextEpoch  int32 // 0 opens a session
	partitions sessionPartitions

	// Since the last rotation:
	fullFetchCount int  // ShareFetch responses that reached max_records
	hasSkipped     bool // a ShareAcknowledge took an epoch
}

func (s *shareSession) isOpen() bool { return s.nextEpoch != 0 }

// reset makes the next ShareFetch open a new session. That releases no lock.
func (s *shareSession) reset() { *s = shareSession{} }

func (s *shareSession) takeEpoch() int32 {
	epoch := s.nextEpoch
	s.nextEpoch = epoch%math.MaxInt32 + 1
	return epoch
}

// buildFetch returns a ShareFetch after which the session has exactly partitions. acks must be for those partitions, and must
// be empty if the session is not open.
func (s *shareSession) buildFetch(partitions sessionPartitions, acks []*partitionAcknowledgements) *kmsg.ShareFetchRequest {
	request := &kmsg.ShareFetchRequest{ShareSessionEpoch: s.takeEpoch()}
	batches := map[topicIDPartition][]kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{}
	for _, p := range acks {
		batches[p.partition] = encodeBatches[kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch](p.segments)
	}
	listed := map[[16]byte][]kmsg.ShareFetchRequestTopicPartition{}
	for id := range partitions {
		if !s.partitions.contains(id) || batches[id] != nil {
			listed[id.topicID] = append(listed[id.topicID], kmsg.ShareFetchRequestTopicPartition{Partition: id.index, AcknowledgementBatches: batches[id]})
		}
	}
	for topicID, topicPartitions := range listed {
		request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: topicID, Partitions: topicPartitions})
	}
	forgotten := map[[16]byte][]int32{}
	for id := range s.partitions {
		if !partitions.contains(id) {
			forgotten[id.topicID] = append(forgotten[id.topicID], id.index)
		}
	}
	for topicID, indexes := range forgotten {
		request.ForgottenTopicsData = append(request.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: topicID, Partitions: indexes})
	}
	s.partitions = partitions
	return request
}

// buildAcknowledge returns a ShareAcknowledge for the open session. Unlike ShareFetch, it adds no partition to the session.
func (s *shareSession) buildAcknowledge(acks []*partitionAcknowledgements) *kmsg.ShareAcknowledgeRequest {
	request := &kmsg.ShareAcknowledgeRequest{ShareSessionEpoch: s.takeEpoch()}
	s.hasSkipped = true
	for _, p := range acks {
		request.IsRenewAck = p.isRenewal
		i := slices.IndexFunc(request.Topics, func(t kmsg.ShareAcknowledgeRequestTopic) bool { return t.TopicID == p.partition.topicID })
		if i < 0 {
			i = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: p.partition.topicID})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, kmsg.ShareAcknowledgeRequestTopicPartition{
			Partition:              p.partition.index,
			AcknowledgementBatches: encodeBatches[kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch](p.segments),
		})
	}
	return request
}

// buildClose returns the request that closes the session, and releases the locks on its partitions.
func (s *shareSession) buildClose() *kmsg.ShareAcknowledgeRequest {
	s.reset()
	return &kmsg.ShareAcknowledgeRequest{ShareSessionEpoch: finalEpoch}
}

// buildRotation returns an empty ShareAcknowledge if the epoch must advance for fairness, or else nil.
//
// A broker serves first the partition at the epoch modulo their number, and that one may take all of max_records
// (KAFKA-21344). If each ShareFetch is followed by a ShareAcknowledge, only every other partition is ever first.
func (s *shareSession) buildRotation() (request *kmsg.ShareAcknowledgeRequest) {
	if s.fullFetchCount < max(len(s.partitions), minRotationFetches) {
		return nil
	}
	if s.hasSkipped && len(s.partitions) > 1 {
		request = s.buildAcknowledge(nil)
	}
	s.fullFetchCount, s.hasSkipped = 0, false
	return request
}

// encodeBatches converts segments to the acknowledgement batches of either request, whose types have the same fields.
func encodeBatches[B kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch | kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch](
	segments []offsetSegment,
) []B {
	batches := make([]B, len(segments))
	for i, segment := range segments {
		batches[i] = B(kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{
			FirstOffset: segment.first, LastOffset: segment.last, AcknowledgeTypes: []int8{int8(segment.ackType)},
		})
	}
	return batches
}
