package fetcher

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/memtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport/transporttest"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// shareFetcherFixture is a ShareFetcher that is not run. The test passes it responses, and takes its acknowledgements.
type shareFetcherFixture struct {
	*ShareFetcher
	t *testing.T
}

func newShareFetcherFixture(t *testing.T, maxBufferedBytes int) shareFetcherFixture {
	f := NewShareFetcher(ShareConfig{
		MaxBufferedBytes: maxBufferedBytes, MaxResponseBytes: 8 << 20, MaxBytes: 1 << 20, MaxPollRecords: 500, MaxPollInterval: time.Hour, MaxIdle: time.Hour,
		Logger: slog.New(slog.DiscardHandler), OnProgress: func() {}, OnResults: func([]kafka.AcknowledgeResult) {},
	}, nil)
	f.SetAssignment([]string{shareTestPartition.Topic}, []SharePartition{{TopicPartition: shareTestPartition, Leader: shareTestBroker}})
	return shareFetcherFixture{f, t}
}

// encodeShareFetch returns a response body with its header's tags, for one partition.
func encodeShareFetch(records []byte, acquired ...offsetBounds) []byte {
	partition := kmsg.ShareFetchResponseTopicPartition{Records: records}
	for _, bounds := range acquired {
		partition.AcquiredRecords = append(partition.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{
			FirstOffset: bounds.first, LastOffset: bounds.last, DeliveryCount: 1,
		})
	}
	response := kmsg.ShareFetchResponse{Version: 2, Topics: []kmsg.ShareFetchResponseTopic{{Partitions: []kmsg.ShareFetchResponseTopicPartition{partition}}}}
	return response.AppendTo([]byte{0})
}

// receive completes a ShareFetch with the response in data, and returns the error of reading that.
func (f shareFetcherFixture) receive(data []byte) error {
	s := f.scheduler
	b := s.brokers[shareTestBroker]
	request := s.newFetch(b, newSessionPartitions(0), nil, 1, time.Now())
	client := transporttest.NewReplayClient(transporttest.EncodeHandshake(kmsg.ShareFetch, 2), transporttest.EncodeResponse(data))
	defer client.Close()
	var response shareResponse
	err := client.Stream(f.t.Context(), request.call, func(body *transport.Body) error { return f.readFetch(request, body, &response) })
	s.completeRequest(b, request, &response, err, time.Now())
	s.events.needsMetadata = false // the fixture has no cluster
	return err
}

// collectAll returns the offsets of each poll until the buffer is empty, and accepts them.
func (f shareFetcherFixture) collectAll(limit int) (polls [][]int64) {
	for {
		records := f.Collect(limit, true)
		if records.Len() == 0 {
			return polls
		}
		var offsets []int64
		for r := range records.All() {
			offsets = append(offsets, r.Offset)
		}
		polls = append(polls, offsets)
		f.AcceptDelivered()
	}
}

// takeSent returns the acknowledged offsets by type.
func (f shareFetcherFixture) takeSent() map[kafka.AcknowledgeType][]offsetBounds {
	sent := map[kafka.AcknowledgeType][]offsetBounds{}
	for _, p := range f.scheduler.tracker.takeAcknowledgements(shareTestBroker, time.Now(), nil) {
		for _, segment := range p.segments {
			sent[segment.ackType] = append(sent[segment.ackType], segment.offsetBounds)
		}
	}
	return sent
}

func TestShareBuffer_DeliversAcquiredRecordsAndAcknowledgesGaps(t *testing.T) {
	f := newShareFetcherFixture(t, 64<<20)
	compacted := batchtest.Batch{First: 10, Last: 19, Records: []batchtest.Record{{Offset: 11}, {Offset: 12}, {Offset: 15}}}
	log := batchtest.Join(batchtest.Dense(batchtest.None, 0, 10), compacted, batchtest.ControlBatch(20, 1, true), batchtest.Dense(batchtest.Zstd, 25, 5))
	require.NoError(t, f.receive(encodeShareFetch(log, offsetBounds{8, 26}, offsetBounds{2, 3}, offsetBounds{29, 31})))

	require.Equal(t, [][]int64{{2, 3, 8, 9}, {11, 12, 15, 25}, {26, 29}}, f.collectAll(4))
	require.Equal(t, map[kafka.AcknowledgeType][]offsetBounds{
		kafka.AcknowledgeAccept: {{2, 3}, {8, 9}, {11, 12}, {15, 15}, {25, 26}, {29, 29}},
		acknowledgeGap:          {{10, 10}, {13, 14}, {16, 24}, {30, 31}},
	}, f.takeSent())
	require.Zero(t, f.scheduler.limiter.usedBytes)
}

func TestShareBuffer_CutOffBatchKeepsEarlierGaps(t *testing.T) {
	f := newShareFetcherFixture(t, 64<<20)
	log := batchtest.Join(batchtest.ControlBatch(0, 1, true), batchtest.Dense(batchtest.None, 1, 2), batchtest.Dense(batchtest.None, 3, 2))
	require.NoError(t, f.receive(encodeShareFetch(log[:len(log)-1], offsetBounds{0, 2})))
	f.collectAll(500)
	require.Equal(t, map[kafka.AcknowledgeType][]offsetBounds{acknowledgeGap: {{0, 0}}, kafka.AcknowledgeAccept: {{1, 2}}}, f.takeSent())
}

func TestShareBuffer_CorruptLastOffsetIsNoGap(t *testing.T) {
	const lastOffsetDeltaLowByte = 26
	f := newShareFetcherFixture(t, 64<<20)
	log := batchtest.Dense(batchtest.None, 0, 10).Encode()
	log[lastOffsetDeltaLowByte] = 1
	require.NoError(t, f.receive(encodeShareFetch(log, offsetBounds{5, 9})))
	require.Empty(t, f.collectAll(500))
	require.Equal(t, map[kafka.AcknowledgeType][]offsetBounds{kafka.AcknowledgeRelease: {{5, 9}}}, f.takeSent())
	_, err := f.DescribePartition(shareTestPartition)
	require.ErrorIs(t, err, kafka.ErrCorrupt)
}

func TestShareBuffer_TwoResponsesForOnePartition(t *testing.T) { // KAFKA-21106
	f := newShareFetcherFixture(t, 64<<20)
	log := batchtest.Dense(batchtest.None, 0, 6).Encode()
	require.NoError(t, f.receive(encodeShareFetch(log, offsetBounds{3, 5})))
	require.NoError(t, f.receive(encodeShareFetch(log, offsetBounds{0, 2})))

	require.Equal(t, [][]int64{{3, 4, 5}, {0, 1, 2}}, f.collectAll(500), "the offsets of one poll ascend")
	require.Equal(t, map[kafka.AcknowledgeType][]offsetBounds{kafka.AcknowledgeAccept: {{0, 2}, {3, 5}}}, f.takeSent())
	require.Zero(t, f.scheduler.limiter.usedBytes)
}

func TestShareBuffer_NeverAcknowledgesAnUnreadRecordAsAGap(t *testing.T) {
	first, second, third := batchtest.Dense(batchtest.None, 0, 2).Encode(), batchtest.Dense(batchtest.None, 2, 2).Encode(), batchtest.Dense(batchtest.None, 4, 2).Encode()
	corrupt := slices.Clone(second)
	corrupt[len(corrupt)-1]++
	oversized := batchtest.Zeros(batchtest.Zstd, 2, 9<<20).Encode()
	for name, test := range map[string]struct {
		log               []byte
		expectedDelivered []int64
		expectedReleased  offsetBounds
		expectedErr       error
	}{
		"corrupt":   {slices.Concat(first, corrupt, third), []int64{0, 1, 4, 5}, offsetBounds{2, 3}, kafka.ErrCorrupt},
		"oversized": {slices.Concat(first, oversized, third), []int64{0, 1, 4, 5}, offsetBounds{2, 3}, kafka.ErrTooLarge},
		"cut off":   {slices.Concat(first, second[:len(second)-1]), []int64{0, 1}, offsetBounds{2, 5}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newShareFetcherFixture(t, 64<<20)
			require.NoError(t, f.receive(encodeShareFetch(test.log, offsetBounds{0, 5})))
			require.Equal(t, test.expectedDelivered, slices.Concat(f.collectAll(500)...))
			sent := f.takeSent()
			require.Equal(t, []offsetBounds{test.expectedReleased}, sent[kafka.AcknowledgeRelease])
			require.Empty(t, sent[acknowledgeGap])
			_, err := f.DescribePartition(shareTestPartition)
			require.ErrorIs(t, err, test.expectedErr)
		})
	}
}

func TestShareBuffer_DecompressesOnlyWhatPollTakes(t *testing.T) {
	const batchCount, batchBytes, maxBufferedBytes = 40, 1 << 20, 4 << 20
	f := newShareFetcherFixture(t, maxBufferedBytes)
	var log []byte
	for offset := range int64(batchCount) {
		log = append(log, batchtest.Zeros(batchtest.Zstd, offset, batchBytes).Encode()...)
	}
	require.NoError(t, f.receive(encodeShareFetch(log, offsetBounds{0, batchCount - 1})))
	for receivedCount := 0; receivedCount < batchCount; {
		records := f.Collect(500, true)
		require.Positive(t, records.Len())
		require.LessOrEqual(t, records.Size(), f.scheduler.limiter.maxPollBytes()+batchBytes)
		require.LessOrEqual(t, f.scheduler.limiter.usedBytes, maxBufferedBytes)
		receivedCount += records.Len()
		records.Release()
	}
}

func FuzzShareFetchResponse(fuzz *testing.F) {
	fuzz.Add(encodeShareFetch(batchtest.Join(batchtest.Dense(batchtest.None, 0, 3), batchtest.ControlBatch(3, 1, true)), offsetBounds{1, 1 << 60}))
	fuzz.Add(encodeShareFetch(batchtest.Dense(batchtest.Zstd, 5, 3).Encode(), offsetBounds{5, 6}, offsetBounds{6, 7}))
	fuzz.Add(encodeShareFetch(nil, offsetBounds{2, 1}))
	fuzz.Fuzz(func(t *testing.T, data []byte) {
		f := newShareFetcherFixture(t, 64<<20)
		f.decoder.SkipCRC = true
		memtest.AllocatesUnder(t, 64<<20, func() {
			_ = f.receive(data) // most inputs are errors
			for _, offsets := range f.collectAll(2) {
				require.IsIncreasing(t, offsets)
			}
		})
		require.Zero(t, f.scheduler.limiter.usedBytes)
		require.Zero(t, f.scheduler.tracker.countOffsets(offsetBuffered))
	})
}
