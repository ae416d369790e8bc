package fetcher_test

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

const roundTripTime = 20 * time.Millisecond

// partitionLog is a stub broker's partition.
type partitionLog interface {
	// getBatch returns the first batch that ends at or after offset, or false at the end of the log.
	getBatch(offset int64) (encodedBatch, bool)
	getEndOffset() int64
}

// storedLog is a log of arbitrary batches.
type storedLog []encodedBatch

func (l storedLog) getBatch(offset int64) (encodedBatch, bool) {
	index, _ := slices.BinarySearchFunc(l, offset, func(b encodedBatch, offset int64) int { return int(b.lastOffset - offset) })
	if index == len(l) {
		return encodedBatch{}, false
	}
	return l[index], true
}

func (l storedLog) getEndOffset() int64 { return l[len(l)-1].lastOffset + 1 }

// repeatedLog is a log of equal batches that have one record each.
type repeatedLog struct {
	encoded    []byte
	batchCount int64
}

func newRepeatedLog(batchBytes int, batchCount int64) repeatedLog {
	return repeatedLog{batchtest.Zeros(batchtest.None, 0, batchBytes).Encode(), batchCount}
}

func (l repeatedLog) getBatch(offset int64) (encodedBatch, bool) {
	// The checksum does not cover the base offset.
	return encodedBatch{offset, append(binary.BigEndian.AppendUint64(nil, uint64(offset)), l.encoded[8:]...)}, offset < l.batchCount
}

func (l repeatedLog) getEndOffset() int64 { return l.batchCount }

// simulatedLink is stub brokers behind a network. The zero value has no delay.
type simulatedLink struct {
	windowBytes    int // what one connection carries in each roundTripTime; 0 for no limit
	bytesPerSecond int // of all connections together; 0 for no limit
	throttle       time.Duration
	amend          func(request kmsg.FetchRequestTopicPartition, response *partitionResponse)

	sentBytes atomic.Int64
	mu        sync.Mutex
	freeAt    time.Time
}

// serve makes the brokers serve log as each partition. Like Kafka, they cut off the last batch unless it is the first.
func (l *simulatedLink) serve(f *kafkatest.Fixture, log partitionLog) {
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		isFirst := true
		response := buildFetchResponse(x, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
			response.HighWatermark, response.LastStableOffset = log.getEndOffset(), log.getEndOffset()
			for b, found := log.getBatch(request.FetchOffset); found && len(response.RecordBatches) < maxBytes; b, found = log.getBatch(b.lastOffset + 1) {
				if isFirst {
					maxBytes, isFirst = max(maxBytes, len(b.encoded)), false
				} else if len(response.RecordBatches) == 0 && len(b.encoded) > maxBytes {
					break
				}
				response.RecordBatches = append(response.RecordBatches, b.encoded[:min(len(b.encoded), maxBytes-len(response.RecordBatches))]...)
			}
			if l.amend != nil {
				l.amend(request, response)
			}
		})
		response.ThrottleMillis = int32(l.throttle.Milliseconds())
		response.SetVersion(x.Request.GetVersion())
		l.transmit(x, x.Frame(response.AppendTo(nil)))
	}, kmsg.Fetch)
}

func (l *simulatedLink) transmit(x *kafkatest.Exchange, frame []byte) {
	if l.windowBytes == 0 {
		x.Write(frame)
		l.sentBytes.Add(int64(len(frame)))
		return
	}
	for window := range slices.Chunk(frame, l.windowBytes) {
		time.Sleep(max(roundTripTime, l.reserveBandwidth(len(window))))
		x.Write(window)
		l.sentBytes.Add(int64(len(window)))
	}
}

// reserveBandwidth returns how long it takes until that many more bytes have crossed the link.
func (l *simulatedLink) reserveBandwidth(size int) time.Duration {
	if l.bytesPerSecond == 0 {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.freeAt = time.Now().Add(max(time.Until(l.freeAt), 0) + time.Duration(size)*time.Second/time.Duration(l.bytesPerSecond))
	return time.Until(l.freeAt)
}
