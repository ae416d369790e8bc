package load

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a record batch's header.
const (
	lengthEnd        = 12 // the length counts what follows it
	crcStart         = 17
	crcEnd           = 21 // the CRC covers what follows it
	batchHeaderBytes = 61
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A batcher splits a workload's records into batches. A producer would split them
// by timing as well as by size, and so differently on each run.
type batcher struct {
	generator
	compressor kgo.Compressor
	cursors    []cursor // by partition
}

// A cursor is the next offset to write in a partition, and the index of the workload's record at or after that offset.
type cursor struct{ offset, index int64 }

func newBatcher(g generator) (*batcher, error) {
	if g.JavaSnappy {
		g.Codec = kgo.CodecNone
	}
	codecs := map[kgo.CompressionCodecType]kgo.CompressionCodec{
		kgo.CodecNone:   kgo.NoCompression(),
		kgo.CodecGzip:   kgo.GzipCompression(),
		kgo.CodecSnappy: kgo.SnappyCompression(),
		kgo.CodecLz4:    kgo.Lz4Compression(),
		kgo.CodecZstd:   kgo.ZstdCompression(),
	}
	compressor, err := kgo.DefaultCompressor(codecs[g.Codec])
	return &batcher{generator: g, compressor: compressor, cursors: make([]cursor, g.Partitions)}, err
}

// nextRound returns the next batch of each partition that has records left: as
// much as one produce request may carry.
func (b *batcher) nextRound() []kmsg.ProduceRequestTopicPartition {
	var round []kmsg.ProduceRequestTopicPartition
	for partition := range b.Partitions {
		if records, count := b.encodeRecords(partition); count > 0 {
			timestamp := time.Now()
			if b.Compacted && b.cursors[partition].index == b.RecordsIn(partition) {
				timestamp = timestamp.Add(2 * segmentTime)
			}
			round = append(round, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: b.encodeBatch(records, count, timestamp)})
		}
	}
	return round
}

// encodeRecords encodes as many of a partition's next records as fit in a batch. The
// first always fits.
func (b *batcher) encodeRecords(partition int32) (records []byte, count int32) {
	records = make([]byte, 0, b.BatchBytes)
	for next := &b.cursors[partition]; next.index < b.RecordsIn(partition); next.offset++ {
		r := b.record(partition, next.index)
		isSuperseded := b.Compacted && next.offset < b.offset(next.index)
		if isSuperseded {
			r = newSupersededRecord(r)
		}
		r.OffsetDelta = count
		grown := appendRecord(records, r)
		rollsSegment := b.Compacted && next.index == b.RecordsIn(partition)-1
		if count > 0 && (batchHeaderBytes+len(grown) > b.BatchBytes || rollsSegment) {
			break
		}
		records = grown
		count++
		if !isSuperseded {
			next.index++
		}
	}
	return records, count
}

// appendRecord encodes r twice: first to learn its length.
func appendRecord(dst []byte, r kmsg.Record) []byte {
	const zeroLengthBytes = 1
	measured := r.AppendTo(dst)
	r.Length = int32(len(measured) - len(dst) - zeroLengthBytes)
	return r.AppendTo(measured[:len(dst)])
}

// encodeBatch compresses records and puts a batch header before them.
func (b *batcher) encodeBatch(records []byte, count int32, timestamp time.Time) []byte {
	if b.Codec != kgo.CodecNone {
		records, _ = b.compressor.Compress(new(bytes.Buffer), records) // it has one codec to choose from
	}
	batch := kmsg.RecordBatch{
		Length:          int32(batchHeaderBytes - lengthEnd + len(records)),
		Magic:           2,
		Attributes:      int16(b.Codec),
		LastOffsetDelta: count - 1,
		FirstTimestamp:  timestamp.UnixMilli(),
		MaxTimestamp:    timestamp.UnixMilli(),
		ProducerID:      -1,
		ProducerEpoch:   -1,
		FirstSequence:   -1,
		NumRecords:      count,
		Records:         records,
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[crcStart:], crc32.Checksum(encoded[crcEnd:], castagnoli))
	return encoded
}
