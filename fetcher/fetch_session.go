package fetcher

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

const (
	lastVersionWithTopicNames = 12
	finalEpoch                = -1 // closes a session; with session ID 0, it fetches without one
)

// partitionRequest is one partition of a Fetch request.
type partitionRequest struct {
	kafka.TopicPartition
	topicID     [16]byte
	offset      int64
	leaderEpoch int32
	maxBytes    int32
}

// fetchSession is the client's side of an incremental fetch session (KIP-227), like Java's FetchSessionHandler. It does no I/O.
//
// The broker caches the partitions and their offsets, so a request lists only what has changed. Epoch 0 is a full request,
// which replaces the session.
type fetchSession struct {
	isSessionless  bool // each request is full, and takes none of the broker's session slots
	id, epoch      int32
	cached         map[kafka.TopicPartition]*cachedPartition
	ordered        []*cachedPartition // in the order of the last request's partitions
	usesTopicNames bool               // some topic has no ID, so the version is capped
	requestCount   uint64
}

// cachedPartition is what the broker's session has of one partition.
type cachedPartition struct {
	partitionRequest
	index                     int                     // in fetchSession.ordered
	lastRequest, lastResponse uint64                  // values of requestCount
	ends                      subscription.EndOffsets // as last reported: the broker repeats them only when they change
}

// isFull reports whether the next request lists every partition.
func (s *fetchSession) isFull() bool { return s.epoch == 0 }

// fill completes request so that the broker fetches exactly partitions.
func (s *fetchSession) fill(request *kmsg.FetchRequest, partitions []partitionRequest) {
	usesTopicNames, isRecreated := false, false
	for i := range partitions {
		cached := s.find(i, partitions[i].TopicPartition)
		usesTopicNames = usesTopicNames || partitions[i].topicID == [16]byte{}
		// By name, a broker could not distinguish the topic to forget from the one to add.
		isRecreated = isRecreated || cached != nil && cached.topicID != partitions[i].topicID
	}
	if usesTopicNames != s.usesTopicNames || isRecreated {
		s.usesTopicNames, s.epoch = usesTopicNames, 0
	}
	if s.isFull() {
		s.cached, s.ordered = make(map[kafka.TopicPartition]*cachedPartition, len(partitions)), nil
	}
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	if s.isSessionless {
		request.SessionEpoch = finalEpoch
	}
	s.requestCount++
	ordered := s.ordered[:0] // each element is read before it is overwritten
	for i, p := range partitions {
		cached := s.find(i, p.TopicPartition)
		if cached == nil {
			cached = &cachedPartition{ends: subscription.UnknownEndOffsets}
			s.cached[p.TopicPartition] = cached
		}
		if cached.partitionRequest != p {
			appendPartition(request, p)
		}
		cached.partitionRequest, cached.index, cached.lastRequest = p, i, s.requestCount
		ordered = append(ordered, cached)
	}
	s.ordered = ordered
	if len(s.cached) == len(partitions) {
		return
	}
	for tp, cached := range s.cached {
		if cached.lastRequest != s.requestCount {
			appendForgottenPartition(request, cached.partitionRequest)
			delete(s.cached, tp)
		}
	}
}

// find returns the cached state of tp, or nil. If tp had that index in the last request too, it needs no map access.
func (s *fetchSession) find(index int, tp kafka.TopicPartition) *cachedPartition {
	if index < len(s.ordered) && s.ordered[index].TopicPartition == tp {
		return s.ordered[index]
	}
	return s.cached[tp]
}

func appendPartition(request *kmsg.FetchRequest, p partitionRequest) {
	if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: p.topicID})
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset = p.Partition, p.offset
	partition.CurrentLeaderEpoch, partition.PartitionMaxBytes = p.leaderEpoch, p.maxBytes
	topic := &request.Topics[len(request.Topics)-1]
	topic.Partitions = append(topic.Partitions, partition)
}

func appendForgottenPartition(request *kmsg.FetchRequest, p partitionRequest) {
	for i := range request.ForgottenTopics {
		if topic := &request.ForgottenTopics[i]; topic.Topic == p.Topic && topic.TopicID == p.topicID {
			topic.Partitions = append(topic.Partitions, p.Partition)
			return
		}
	}
	request.ForgottenTopics = append(request.ForgottenTopics,
		kmsg.FetchRequestForgottenTopic{Topic: p.Topic, TopicID: p.topicID, Partitions: []int32{p.Partition}})
}

// handlePartition returns the index that a partition of the response has among those that fill was given. It returns false if
// the partition was not requested, or has come already.
func (s *fetchSession) handlePartition(response *partitionResponse) (index int, isExpected bool) {
	cached := s.cached[response.TopicPartition]
	if cached == nil || cached.lastResponse == s.requestCount {
		return 0, false
	}
	cached.lastResponse = s.requestCount
	cached.ends = subscription.UnknownEndOffsets
	if response.errorCode == 0 {
		cached.ends = response.ends
	}
	return cached.index, true
}

// handleResponse advances after a response with that error code and session ID. A response matches its request if it has only
// requested partitions, and all of them if the request was full.
func (s *fetchSession) handleResponse(errorCode int16, id int32, matchesRequest bool) {
	switch {
	case s.isSessionless, errorCode == kerr.FetchSessionIDNotFound.Code, errorCode == 0 && id == 0:
		s.id, s.epoch = 0, 0
	case errorCode != 0:
		s.epoch = 0
	case !matchesRequest:
		s.id, s.epoch = id, 0
	default:
		s.id, s.epoch = id, s.epoch%math.MaxInt32+1
	}
}

// handleFailure makes the next request full, after one that the broker may or may not have received.
func (s *fetchSession) handleFailure() { s.epoch = 0 }
