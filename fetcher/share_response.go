package fetcher

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// The minimum size of each element of a ShareFetch response, which bounds the array lengths that it can claim.
const (
	minShareTopicSize     = 18
	minSharePartitionSize = 22
	acquiredRangeSize     = 19
)

var errInvalidAcquiredRange = errors.New("malformed response: an acquired range has invalid offsets")

// shareResponse is a ShareFetch or ShareAcknowledge response.
type shareResponse struct {
	version      int16
	size         int
	receivedAt   time.Time // when its first bytes arrived
	throttle     time.Duration
	err          error // the top-level error code
	lockDuration time.Duration
	partitions   []*sharePartitionResponse
	brokers      map[int32]metadata.Broker
}

// sharePartitionResponse is one partition of a shareResponse.
type sharePartitionResponse struct {
	id                  topicIDPartition
	fetchErr, ackErr    error
	leader, leaderEpoch int32 // valid only with NOT_LEADER_OR_FOLLOWER and FENCED_LEADER_EPOCH

	pieces      []recordPiece
	isTruncated bool            // bytes follow the last whole batch
	acquired    []acquiredRange // ascending and disjoint
}

type acquiredRange struct {
	offsetBounds
	deliveryCount int16
}

// parseFetch reads a ShareFetch response, with its records in buffers of pool. Even after an error, the caller must buffer or
// release them.
func (r *shareResponse) parseFetch(body *transport.Body, pool *batch.Pool) error {
	throttleMillis := body.Int32()
	body.Throttle(throttleMillis)
	r.version, r.throttle = body.Version, time.Duration(max(throttleMillis, 0))*time.Millisecond
	r.err = parseCodeError(body)
	r.lockDuration = time.Duration(body.Int32()) * time.Millisecond
	for n := body.Len(minShareTopicSize); n > 0 && body.Err() == nil; n-- {
		topicID := body.UUID()
		for n := body.Len(minSharePartitionSize); n > 0 && body.Err() == nil; n-- {
			p := &sharePartitionResponse{id: topicIDPartition{topicID, body.Int32()}}
			r.partitions = append(r.partitions, p)
			if err := p.parse(body, pool); err != nil {
				return err
			}
		}
		body.SkipTags()
	}
	r.brokers = parseBrokers(body)
	return body.Err()
}

func parseCodeError(body *transport.Body) error {
	code, message := body.Int16(), body.Text()
	if code == 0 {
		return nil
	}
	return transport.NewCodeError(code, new(message))
}

func (p *sharePartitionResponse) parse(body *transport.Body, pool *batch.Pool) error {
	p.fetchErr, p.ackErr = parseCodeError(body), parseCodeError(body)
	p.leader, p.leaderEpoch = body.Int32(), body.Int32()
	body.SkipTags()

	size := body.Len(1)
	reader := pieceReader{body: body, pool: pool, splitter: batch.NewSplitter(0, nil), unreadBytes: size}
	for isLast := size == 0; !isLast && body.Err() == nil; {
		piece := reader.readPiece(false)
		p.pieces, isLast = append(p.pieces, piece), piece.isLast
	}
	reader.releaseBuffer()
	p.isTruncated = reader.splitter.Sizes.Bytes < size

	var ranges []acquiredRange
	for n := body.Len(acquiredRangeSize); n > 0 && body.Err() == nil; n-- {
		r := acquiredRange{offsetBounds{body.Int64(), body.Int64()}, body.Int16()}
		if r.first < 0 || r.last < r.first || r.last == math.MaxInt64 {
			return errInvalidAcquiredRange
		}
		ranges = append(ranges, r)
		body.SkipTags()
	}
	p.acquired = makeDisjoint(ranges)
	body.SkipTags()
	return nil
}

// makeDisjoint sorts ranges, and leaves an offset that several have in the first (KAFKA-19789).
func makeDisjoint(ranges []acquiredRange) []acquiredRange {
	slices.SortStableFunc(ranges, func(a, b acquiredRange) int { return cmp.Compare(a.first, b.first) })
	disjoint, next := ranges[:0], int64(0)
	for _, r := range ranges {
		r.first = max(r.first, next)
		if r.count() > 0 {
			disjoint, next = append(disjoint, r), r.last+1
		}
	}
	return disjoint
}

func (r *shareResponse) convertAcknowledge(response *kmsg.ShareAcknowledgeResponse) {
	r.err = transport.NewCodeError(response.ErrorCode, response.ErrorMessage)
	r.lockDuration = time.Duration(response.AcquisitionLockTimeoutMillis) * time.Millisecond
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			r.partitions = append(r.partitions, &sharePartitionResponse{
				id: topicIDPartition{topic.TopicID, p.Partition}, ackErr: transport.NewCodeError(p.ErrorCode, p.ErrorMessage),
			})
		}
	}
}

// releaseRecords frees the records that no buffer has taken.
func (r *shareResponse) releaseRecords() {
	for _, p := range r.partitions {
		for i := range p.pieces {
			p.pieces[i].run.Release()
		}
		p.pieces = nil
	}
}
