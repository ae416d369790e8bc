package fetcher

import (
	"errors"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// completedShareFetch is one partition's records of a ShareFetch response. Its batches may include offsets that are not
// acquired, and its acquisitions offsets that have no record.
type completedShareFetch struct {
	name         kafka.TopicPartition
	broker       string
	pieces       []recordPiece
	acquisitions []*acquisition // ascending; those that Poll has passed are removed

	chunk   *batch.Chunk  // the last that was decoded, or nil
	entries []batch.Entry // of chunk, which Poll has not passed

	isDamaged   bool // a batch is invalid, so an offset with no record is not known to be a gap
	isTruncated bool // the same for the offsets after the last whole batch
	isDecoding  bool // Collect uses pieces[0] with no lock
}

// shareBuffer is the queue of fetched records, oldest first. It does no I/O or decoding.
type shareBuffer struct {
	tracker *acknowledgementTracker
	limiter *memoryLimiter
	fetches []*completedShareFetch

	hasNewAcknowledgements bool // it has acknowledged missing offsets since its owner reset this

	receivedBytes, deliveredBytes, discardedBytes int64
}

// add takes over the records of response, which acquisitions were created from. It skips no batch below them, because a batch's
// last offset is reliable only after its CRC check.
func (b *shareBuffer) add(response *sharePartitionResponse, acquisitions []*acquisition) {
	first := acquisitions[0]
	fetch := &completedShareFetch{
		name: first.name, broker: first.broker, pieces: response.pieces, acquisitions: acquisitions, isTruncated: response.isTruncated,
	}
	response.pieces = nil
	for i := range fetch.pieces {
		piece := &fetch.pieces[i]
		b.limiter.addBuffered(piece.size)
		b.receivedBytes += int64(piece.readBytes)
	}
	b.fetches = append(b.fetches, fetch)
}

// collect moves records to result until it has limit of them. If it must stop for decoding, it returns the fetch to decode.
func (b *shareBuffer) collect(result *pollResult, limit int, now time.Time) (undecoded *completedShareFetch) {
	for len(b.fetches) > 0 && result.recordCount < limit && result.remainingBytes > 0 {
		fetch := b.fetches[0]
		b.removePassedAcquisitions(fetch, now)
		switch {
		case len(fetch.acquisitions) == 0:
			b.deliveredBytes += b.releaseFetch(fetch)
			b.fetches = slices.Delete(b.fetches, 0, 1)
		case len(fetch.entries) > 0:
			if result.isOutOfOrder(fetch.name, fetch.chunk.Offset(&fetch.entries[0])) {
				return nil
			}
			b.takeRecords(fetch, result, limit-result.recordCount, now)
		case fetch.chunk != nil:
			b.acknowledgeMissing(fetch, fetch.chunk.Next-1, now)
			b.releaseChunk(fetch)
		case len(fetch.pieces) == 0:
			fetch.isDamaged = fetch.isDamaged || fetch.isTruncated
			b.acknowledgeMissing(fetch, math.MaxInt64-1, now)
		case fetch.pieces[0].run.Done() && fetch.pieces[0].batchErr == nil:
			b.deliveredBytes += b.releasePiece(&fetch.pieces[0])
			fetch.pieces = fetch.pieces[1:]
		default:
			fetch.isDecoding = true
			return fetch
		}
	}
	return nil
}

// isOutOfOrder reports whether appending that record would break the order of [kafka.Records], as a second response for one
// partition can.
func (r *pollResult) isOutOfOrder(name kafka.TopicPartition, offset int64) bool {
	for i := len(r.spans) - 1; i >= 0; i-- {
		if span := &r.spans[i]; span.Partition == name.Partition && span.Topic == name.Topic {
			return i < len(r.spans)-1 || offset < span.Next
		}
	}
	return false
}

func (b *shareBuffer) removePassedAcquisitions(fetch *completedShareFetch, now time.Time) {
	for len(fetch.acquisitions) > 0 {
		b.tracker.expireLock(fetch.acquisitions[0], now)
		if fetch.acquisitions[0].offsets.counts[offsetBuffered] > 0 {
			return
		}
		fetch.acquisitions = fetch.acquisitions[1:]
	}
}

// takeRecords moves up to limit decoded records of fetch's first acquisition to result.
func (b *shareBuffer) takeRecords(fetch *completedShareFetch, result *pollResult, limit int, now time.Time) {
	a, chunk := fetch.acquisitions[0], fetch.chunk
	countBelow := func(offset int64) int {
		return sort.Search(len(fetch.entries), func(i int) bool { return chunk.Offset(&fetch.entries[i]) >= offset })
	}
	fetch.entries = fetch.entries[countBelow(a.first):]
	entries := fetch.entries[:min(countBelow(a.last+1), limit)]
	fetch.entries = fetch.entries[len(entries):]
	if len(entries) > 0 {
		taken := offsetBounds{chunk.Offset(&entries[0]), chunk.Offset(&entries[len(entries)-1])}
		if taken.count() == int64(len(entries)) {
			b.tracker.deliver(a, taken, now)
		} else {
			for i := range entries {
				b.tracker.deliver(a, offsetBounds{chunk.Offset(&entries[i]), chunk.Offset(&entries[i])}, now)
			}
		}
		if len(result.spans) == 0 || result.spans[len(result.spans)-1].Chunk != chunk {
			result.remainingBytes -= len(chunk.Data)
		}
		chunk.Retain()
		result.spans = append(result.spans, recordspan.Span{
			Topic: a.name.Topic, Partition: a.name.Partition, Ownership: a.id, DeliveryCount: a.deliveryCount,
			Chunk: chunk, Entries: entries, Start: result.recordCount, End: result.recordCount + len(entries),
			FirstOffset: taken.first, Next: taken.last + 1, NextEpoch: chunk.LeaderEpoch,
		})
		result.recordCount += len(entries)
	}
	nextOffset := chunk.Next
	if len(fetch.entries) > 0 {
		nextOffset = chunk.Offset(&fetch.entries[0])
	}
	b.acknowledgeMissing(fetch, nextOffset-1, now)
}

// acknowledgeMissing acknowledges the buffered offsets up to last, for which fetch has no record. A broker discards a record that
// is acknowledged as a gap, so those of a damaged fetch are released instead.
func (b *shareBuffer) acknowledgeMissing(fetch *completedShareFetch, last int64, now time.Time) {
	ack := automaticGap
	if fetch.isDamaged {
		ack = automaticRelease
	}
	for _, a := range fetch.acquisitions {
		if a.first > last {
			return
		}
		if b.tracker.acknowledge(a, offsetBounds{a.first, last}, offsetBuffered, ack, now) > 0 {
			b.hasNewAcknowledgements = true
		}
	}
}

// completeDecoding takes the result of decoding fetch's first piece. It returns the error to report, or nil.
func (b *shareBuffer) completeDecoding(fetch *completedShareFetch, chunk *batch.Chunk, err error) *kafka.BatchError {
	fetch.isDecoding = false
	batchErr, isBatchErr := errors.AsType[*batch.Error](err)
	if !isBatchErr {
		fetch.chunk, fetch.entries = chunk, chunk.Entries
		b.limiter.addDecoded(chunk.Size)
		return nil
	}
	fetch.isDamaged = true
	piece := &fetch.pieces[0]
	if piece.run.Done() {
		piece.batchErr = nil
	}
	piece.run.SkipBelow(batchErr.Last + 1)
	return &kafka.BatchError{FirstOffset: batchErr.First, LastOffset: batchErr.Last, Err: batchErr.Err}
}

// removeUndeliverable frees the fetches that have no buffered offset left.
func (b *shareBuffer) removeUndeliverable() {
	b.fetches = slices.DeleteFunc(b.fetches, func(fetch *completedShareFetch) bool {
		hasBuffered := func(a *acquisition) bool { return a.offsets.counts[offsetBuffered] > 0 }
		if fetch.isDecoding || slices.ContainsFunc(fetch.acquisitions, hasBuffered) {
			return false
		}
		if last := len(fetch.acquisitions) - 1; last >= 0 && fetch.acquisitions[last].lock.lostErr != nil {
			b.discardedBytes += b.releaseFetch(fetch)
		} else {
			b.deliveredBytes += b.releaseFetch(fetch)
		}
		return true
	})
}

// releaseFetch returns the number of received bytes that it frees.
func (b *shareBuffer) releaseFetch(fetch *completedShareFetch) (byteCount int64) {
	b.releaseChunk(fetch)
	for i := range fetch.pieces {
		byteCount += b.releasePiece(&fetch.pieces[i])
	}
	return byteCount
}

func (b *shareBuffer) releasePiece(piece *recordPiece) (byteCount int64) {
	piece.run.Release()
	b.limiter.addBuffered(-piece.size)
	return int64(piece.readBytes)
}

func (b *shareBuffer) releaseChunk(fetch *completedShareFetch) {
	if fetch.chunk != nil {
		b.limiter.addDecoded(-fetch.chunk.Size)
		fetch.chunk.Release()
		fetch.chunk, fetch.entries = nil, nil
	}
}
