package batch_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/memtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const mebibyte = 1 << 20

// fetchedLog is one partition's fetched bytes, and the parameters for decoding them.
type fetchedLog struct {
	log      []byte
	from     int64
	aborted  []batch.Aborted
	capacity int // of each Decode call, unless it requires more
}

// decode splits and decodes the log, as the fetcher does. It returns copies of the records, and the next offset.
func (r fetchedLog) decode(t *testing.T, decoder *batch.Decoder) (records []kafka.Record, next int64, err error) {
	buffer := testPool.NewBuffer(len(r.log))
	copy(buffer.Bytes, r.log)
	runs, end, splitErr := splitBuffer(buffer, r.from, r.aborted)
	buffer.Release()
	next = r.from
	for i := range runs {
		for run := &runs[i]; !run.Done(); {
			capacity := r.capacity
			chunk, err := decodeChunk(t, decoder, run, capacity)
			for required, ok := errors.AsType[batch.CapacityError](err); ok; required, ok = errors.AsType[batch.CapacityError](err) {
				require.Greater(t, int(required), capacity)
				capacity = int(required)
				chunk, err = decodeChunk(t, decoder, run, capacity)
			}
			if err != nil {
				return records, next, err
			}
			require.LessOrEqual(t, chunk.Size, capacity)
			next = chunk.Next
			fetched := kafka.Fetched([]recordspan.Span{{Chunk: chunk, Entries: chunk.Entries, End: len(chunk.Entries)}})
			for record := range fetched.All() {
				records = append(records, record.Clone())
			}
			fetched.Release()
		}
		runs[i].Release()
	}
	require.Equal(t, end, next, "the headers and the records disagree on what to fetch next")
	return records, next, splitErr
}

// decodeChunk decodes one chunk. It may allocate capacity bytes, a copy of them, and a codec's working memory.
func decodeChunk(t *testing.T, decoder *batch.Decoder, run *batch.Run, capacity int) (chunk *batch.Chunk, err error) {
	memtest.AllocatesUnder(t, 3*capacity+8*mebibyte, func() { chunk, err = decoder.Decode(run, capacity) })
	return chunk, err
}

func newDecoder() *batch.Decoder { return &batch.Decoder{Limit: 4 * mebibyte} }

// randomLog is a log with gaps, changes of leader and format, and transactions, and what a reader of committed records
// should see.
type randomLog struct {
	*rand.Rand
	batches []batchtest.Batch
	encoded []byte
	aborted []batch.Aborted
	visible []kafka.Record
	next    int64
	epoch   int32
	commits map[int64]bool // how each open transaction will end, by producer
}

func (l *randomLog) randomField() []byte {
	switch kind := l.IntN(200); {
	case kind < 30:
		return nil
	case kind == 30:
		return bytes.Repeat([]byte{byte(l.Int())}, l.IntN(200_000))
	default:
		randomField := make([]byte, l.IntN(1<<l.IntN(9)))
		for i := range randomField {
			randomField[i] = byte(l.Int())
		}
		return randomField
	}
}

func (l *randomLog) appendBatch() {
	l.next += []int64{0, 0, 0, 3, 1 << 33}[l.IntN(5)]
	l.epoch += int32(l.IntN(8) / 7)
	if l.IntN(3) == 0 {
		l.appendLegacyBatch(int8(l.IntN(2)))
		return
	}
	producer := l.Int64N(4)
	commits, open := l.commits[producer]
	if open && l.IntN(3) == 0 {
		controlBatch := batchtest.ControlBatch(l.next, producer, commits)
		l.store(controlBatch, controlBatch.Encode())
		delete(l.commits, producer)
		return
	}
	b := batchtest.Batch{
		First: l.next, LeaderEpoch: l.epoch, ProducerID: producer, Codec: batchtest.Codecs[l.IntN(len(batchtest.Codecs))],
		Flags: int16(l.IntN(4) / 3 * batchtest.AppendTime), FirstTimestamp: l.Int64N(1 << 42), MaxTimestamp: l.Int64N(1 << 42),
	}
	if producer > 0 {
		b.Flags |= batchtest.Transactional
		if !open {
			commits = l.IntN(2) == 0
			l.commits[producer] = commits
			if !commits {
				l.aborted = append(l.aborted, batch.Aborted{ProducerID: producer, FirstOffset: b.First})
			}
		}
	}
	for range l.IntN(12) {
		if record := l.addRecord(&b); producer == 0 || commits {
			l.visible = append(l.visible, record)
		}
	}
	b.Last = max(l.next-1+l.Int64N(2), b.First)
	l.store(b, b.Encode())
}

func (l *randomLog) appendLegacyBatch(format int8) {
	b := batchtest.Batch{
		First: l.next, LeaderEpoch: -1, Codec: batchtest.LegacyCodecs[max(l.IntN(len(batchtest.LegacyCodecs)+3)-3, 0)],
		Flags: int16(l.IntN(2) * int(format) * batchtest.AppendTime), MaxTimestamp: l.Int64N(1 << 42),
	}
	for range 1 + l.IntN(12) {
		record := l.addRecord(&b)
		record.Headers = (kafka.Headers{})
		if format == 0 {
			record.Timestamp = -1
		}
		l.visible = append(l.visible, record)
	}
	b.Last = l.next - 1
	l.store(b, b.EncodeLegacy(format))
}

func (l *randomLog) store(b batchtest.Batch, encoded []byte) {
	l.batches = append(l.batches, b)
	l.encoded = append(l.encoded, encoded...)
	l.next = b.Last + 1
}

// addRecord returns the new record as a reader would see it.
func (l *randomLog) addRecord(b *batchtest.Batch) kafka.Record {
	r := batchtest.Record{Offset: l.next + l.Int64N(2), Timestamp: l.Int64N(1 << 42), Key: l.randomField(), Value: l.randomField()}
	var headers []kafka.Header
	for range max(l.IntN(6)-2, 0) {
		header := kafka.Header{Key: string(l.randomField()), Value: l.randomField()}
		headers = append(headers, header)
		r.Headers = append(r.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	b.Records = append(b.Records, r)
	l.next = r.Offset + 1
	record := kafka.Record{
		Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: kafka.NewHeaders(headers...),
		LeaderEpoch: kafka.EpochOf(b.LeaderEpoch),
	}
	if b.Flags&batchtest.AppendTime != 0 {
		record.LogAppendTime, record.Timestamp = true, b.MaxTimestamp
	}
	return record
}

func TestDecoder_RoundTripsRandomLogs(t *testing.T) {
	decoder := newDecoder()
	for seed := range uint64(250) {
		l := &randomLog{Rand: rand.New(rand.NewPCG(seed, 0)), commits: map[int64]bool{}}
		for range 1 + l.IntN(20) {
			l.appendBatch()
		}
		l.Shuffle(len(l.aborted), func(i, j int) { l.aborted[i], l.aborted[j] = l.aborted[j], l.aborted[i] })
		start := l.batches[l.IntN(1+len(l.batches)/3)]
		from := start.First + l.Int64N(start.Last-start.First+1)

		records, next, err := fetchedLog{l.encoded, from, l.aborted, 1 << l.IntN(22)}.decode(t, decoder)

		require.NoError(t, err, "seed %d", seed)
		expected := slices.DeleteFunc(l.visible, func(r kafka.Record) bool { return r.Offset < from })
		require.Len(t, records, len(expected), "seed %d", seed)
		for i := range expected {
			require.Equal(t, expected[i], records[i], "seed %d", seed)
		}
		require.Equal(t, l.next, next, "seed %d", seed)
	}
}

func TestDecoder_DecodesMinimalRecordsAtAnyCapacity(t *testing.T) {
	decoder := newDecoder()
	for _, codec := range batchtest.Codecs {
		b := batchtest.Dense(codec, 0, 200)
		for i := range b.Records {
			b.Records[i].Value = nil
		}
		for capacity := 1; capacity < mebibyte; capacity *= 3 {
			records, _, err := fetchedLog{log: b.Encode(), capacity: capacity}.decode(t, decoder)
			require.NoError(t, err, "%s in %d bytes", codec.Name, capacity)
			require.Len(t, records, 200)
		}
	}
}

func TestSplitter_CarriesAbortedTransactionsAcrossBuffers(t *testing.T) {
	var batches []batchtest.Batch
	for _, first := range []int64{0, 2, 5} {
		b := batchtest.Dense(batchtest.None, first, 2)
		b.ProducerID, b.Flags = 7, batchtest.Transactional
		batches = append(batches, b)
	}
	log := batchtest.Join(batches[0], batches[1], batchtest.ControlBatch(4, 7, false), batches[2])
	for boundary := range len(log) {
		splitter := batch.NewSplitter(0, []batch.Aborted{{ProducerID: 7}})
		var offsets []int64
		var rest []byte
		for _, part := range [][]byte{log[:boundary], log[boundary:]} {
			buffer := testPool.NewBuffer(len(rest) + len(part))
			copy(buffer.Bytes[copy(buffer.Bytes, rest):], part)
			run, unsplit, err := splitter.Split(buffer)
			require.NoError(t, err)
			for rest = unsplit; !run.Done(); {
				chunk, err := newDecoder().Decode(&run, mebibyte)
				require.NoError(t, err)
				for i := range chunk.Entries {
					offsets = append(offsets, chunk.Offset(&chunk.Entries[i]))
				}
			}
		}
		require.Equal(t, []int64{5, 6}, offsets, "boundary %d", boundary)
	}
}

func TestSplit_IgnoresTruncatedBatch(t *testing.T) {
	complete := batchtest.Dense(batchtest.None, 0, 3).Encode()
	decoder := newDecoder()
	for _, codec := range batchtest.Codecs {
		last := batchtest.Dense(codec, 3, 3).Encode()
		for length := range last {
			records, next, err := fetchedLog{log: slices.Concat(complete, last[:length]), capacity: mebibyte}.decode(t, decoder)
			require.NoError(t, err, "%s truncated at %d", codec.Name, length)
			require.Len(t, records, 3)
			require.EqualValues(t, 3, next)
		}
	}
}

func TestDecoder_ReportsCorruptBatchAfterValidRecords(t *testing.T) {
	decoder := newDecoder()
	for name, corrupt := range batchtest.Corruptions {
		for _, codec := range batchtest.Codecs {
			log := slices.Concat(
				batchtest.Dense(codec, 0, 10).Encode(), corrupt(batchtest.Dense(codec, 10, 10).Encode()), batchtest.Dense(codec, 20, 10).Encode())
			for _, capacity := range []int{1, mebibyte} {
				records, next, err := fetchedLog{log: log, capacity: capacity}.decode(t, decoder)

				require.ErrorIs(t, err, batch.ErrCorrupt, "%s, %s", name, codec.Name)
				batchErr, _ := errors.AsType[*batch.Error](err)
				assert.Equal(t, [2]int64{10, 19}, [2]int64{batchErr.First, batchErr.Last}, "%s, %s", name, codec.Name)
				assert.Len(t, records, 10)
				assert.EqualValues(t, 10, next)
			}
		}
	}
}

func TestSplit_RejectsInvalidHeader(t *testing.T) {
	for name, corrupt := range map[string]struct {
		at    int
		value byte
	}{
		"a negative offset": {0, 0x80}, "a negative length": {8, 0x80}, "a length below a header's": {11, 20},
		"an unknown format": {16, 3}, "a last offset before the first": {23, 0x80},
	} {
		invalid := batchtest.Dense(batchtest.None, 3, 3).Encode()
		invalid[corrupt.at] = corrupt.value
		records, _, err := fetchedLog{log: append(batchtest.Dense(batchtest.None, 0, 3).Encode(), invalid...)}.decode(t, newDecoder())
		assert.ErrorIs(t, err, batch.ErrCorrupt, name)
		assert.Len(t, records, 3, name)
	}
}

func TestDecoder_SkipCRC(t *testing.T) {
	log := batchtest.Corruptions["wrong checksum"](batchtest.Dense(batchtest.None, 0, 3).Encode())
	records, _, err := fetchedLog{log: log}.decode(t, &batch.Decoder{SkipCRC: true, Limit: mebibyte})
	require.NoError(t, err)
	assert.Len(t, records, 3)
}

func TestDecoder_DoesNotAllocateOversizedBatch(t *testing.T) {
	const expanded = 24 * mebibyte
	logs := map[string][]byte{}
	for _, codec := range batchtest.Compressing {
		logs[codec.Name] = batchtest.Zeros(codec, 7, expanded).Encode()
	}
	for _, codec := range []batchtest.Codec{batchtest.Gzip, batchtest.Xerial, batchtest.LZ4} {
		logs[codec.Name+" in format 1"] = batchtest.Zeros(codec, 7, expanded).EncodeLegacy(1)
	}
	for name, log := range logs {
		t.Run(name, func(t *testing.T) {
			memtest.AllocatesUnder(t, expanded/3, func() {
				_, _, err := fetchedLog{log: log, from: 7, capacity: 64 << 10}.decode(t, &batch.Decoder{Limit: mebibyte})
				assert.ErrorIs(t, err, batch.ErrTooLarge)
			})
		})
	}
}

func TestChunk_DoesNotRetainScratchBuffer(t *testing.T) {
	log := batchtest.Zeros(batchtest.Zstd, 0, 10_000).Encode()
	buffer := testPool.NewBuffer(len(log))
	copy(buffer.Bytes, log)
	runs, _, _ := splitBuffer(buffer, 0, nil)

	chunk, err := newDecoder().Decode(&runs[0], 2*mebibyte)

	require.NoError(t, err)
	assert.Less(t, cap(chunk.Data), 12_000)
}

func splitBuffer(buffer *batch.Buffer, from int64, aborted []batch.Aborted) (runs []batch.Run, next int64, err error) {
	splitter := batch.NewSplitter(from, aborted)
	run, _, err := splitter.Split(buffer)
	if !run.Done() {
		runs = append(runs, run)
	}
	return runs, splitter.Next, err
}
