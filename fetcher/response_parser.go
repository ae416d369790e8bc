package fetcher

import (
	"iter"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// The minimum size of each element of a Fetch response, which bounds the array lengths that it can claim.
const (
	minTopicSize     = 3
	minPartitionSize = 30
	abortedSize      = 16
	minBrokerSize    = 11
)

const (
	currentLeaderTag = 1 // of a partition
	nodeEndpointsTag = 0 // of the response
)

// partitionResponse is one partition of a Fetch response.
type partitionResponse struct {
	kafka.TopicPartition
	errorCode        int16
	ends             subscription.EndOffsets
	aborted          []batch.Aborted
	preferredReplica int32 // or -1
	size             int   // of its records, in bytes
}

// parsePartitions parses the response to f. It yields each partition when its records are next in body, for the caller to read
// or skip. The value is valid until the next one.
func (f *inFlightFetch) parsePartitions(body *transport.Body, readCommitted bool) iter.Seq[*partitionResponse] {
	return func(yield func(*partitionResponse) bool) {
		throttleMillis := body.Int32()
		body.Throttle(throttleMillis)
		f.throttle = time.Duration(max(throttleMillis, 0)) * time.Millisecond
		f.errorCode, f.sessionID = body.Int16(), body.Int32()
		var response partitionResponse
		for topicCount := body.Len(minTopicSize); topicCount > 0 && body.Err() == nil && f.errorCode == 0; topicCount-- {
			topic := f.parseTopic(body)
			for range body.Len(minPartitionSize) {
				response = parsePartition(topic, body, readCommitted)
				if body.Err() != nil || !yield(&response) {
					return
				}
				f.parseCurrentLeader(&response, body)
			}
			body.SkipTags()
		}
		if len(f.leaderHints) > 0 {
			f.parseNodeEndpoints(body)
		}
	}
}

func (f *inFlightFetch) parseCurrentLeader(response *partitionResponse, body *transport.Body) {
	body.Tags(func(tag, _ int) {
		if tag == currentLeaderTag && response.errorCode != 0 {
			f.leaderHints = append(f.leaderHints, metadata.LeaderUpdate{TopicPartition: response.TopicPartition, Leader: body.Int32(), LeaderEpoch: body.Int32()})
		}
	})
}

func (f *inFlightFetch) parseNodeEndpoints(body *transport.Body) {
	body.Tags(func(tag, _ int) {
		if tag == nodeEndpointsTag {
			f.hintedBrokers = parseBrokers(body)
		}
	})
}

// parseBrokers reads a NodeEndpoints array.
func parseBrokers(body *transport.Body) map[int32]metadata.Broker {
	brokers := map[int32]metadata.Broker{}
	for n := body.Len(minBrokerSize); n > 0 && body.Err() == nil; n-- {
		id := body.Int32()
		brokers[id] = metadata.Broker{Address: metadata.JoinAddress(body.Text(), body.Int32()), Rack: body.Text()}
		body.SkipTags()
	}
	return brokers
}

func (f *inFlightFetch) parseTopic(body *transport.Body) string {
	if body.Version > lastVersionWithTopicNames {
		return f.topicNames[body.UUID()]
	}
	return body.Text()
}

func parsePartition(topic string, body *transport.Body, readCommitted bool) (p partitionResponse) {
	p.Topic, p.Partition, p.errorCode = topic, body.Int32(), body.Int16()
	p.ends.HighWatermark = body.Int64()
	p.ends.Fetchable = p.ends.HighWatermark
	if lastStableOffset := body.Int64(); readCommitted && lastStableOffset >= 0 {
		p.ends.Fetchable = lastStableOffset
	}
	p.ends.LogStart = body.Int64()
	for n := body.Len(abortedSize); n > 0 && body.Err() == nil; n-- {
		if aborted := (batch.Aborted{ProducerID: body.Int64(), FirstOffset: body.Int64()}); readCommitted {
			p.aborted = append(p.aborted, aborted)
		}
		body.SkipTags()
	}
	p.preferredReplica = -1
	if body.Version >= 11 {
		p.preferredReplica = body.Int32()
	}
	p.size = body.Len(1)
	return p
}
