package fetcher

import (
	"cmp"
	"errors"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

// partitionBuffer holds what has been fetched of one partition. It accepts offset ranges in any order, also overlapping ones,
// and yields each record from position to fetchOffset once, in order.
//
// It is valid for as long as position is the partition's position. So a partition that comes straight back from an eager
// rebalance keeps its buffer.
type partitionBuffer struct {
	limiter  *memoryLimiter
	counters *byteCounters

	position    int64  // the next offset for Poll, or -1
	fetchOffset int64  // the end of the contiguous part, or -1
	epoch       uint64 // incremented when the contents are discarded, which fences the fetches in flight
	hasError    bool   // the contiguous part ends with an error, so nothing more is fetched

	fetchedBytes   int   // its part of the limiter's bytes, without those that decoding added
	deliveredBytes int64 // since it was last reset

	fetches []*completedFetch // the contiguous part
	ahead   []offsetRange     // ranges that start after fetchOffset, by start
}

// byteCounters follows the bytes of record batches, as the brokers store them, from the socket to Poll.
type byteCounters struct {
	received  int64
	buffered  int64 // in runs that Poll has yet to pass
	delivered int64
}

func (c *byteCounters) getDiscarded() int64 { return c.received - c.buffered - c.delivered }

// offsetRange is one partition's batches from one piece of a Fetch response. They cover every offset from start up to end.
type offsetRange struct {
	start, end int64
	broker     string
	run        batch.Run
	size       int // of its allocation, in bytes
}

// completedFetch is a run of batches in a buffer. It is decoded into chunks, and any error comes after them.
type completedFetch struct {
	broker        string
	run           batch.Run
	chunks        []*batch.Chunk
	takenCount    int // records of chunks[0] that Poll has taken
	err           error
	reservedBytes int // of fetched data, released when it is consumed
	runBytes      int // the size of run before decoding

	needsDecoding bool // part of run is not decoded yet
	isDecoding    bool // a worker has run
	isDiscarded   bool
	requiredBytes int // for decoding its next batch, if that is known to exceed a normal step
}

// rangeOverheadBytes is about the size of a completedFetch and its chunk, which matters when fetches are tiny.
const rangeOverheadBytes = 512

func newPartitionBuffer(limiter *memoryLimiter, counters *byteCounters) partitionBuffer {
	return partitionBuffer{limiter: limiter, counters: counters, position: -1, fetchOffset: -1, epoch: 1}
}

// add stores r, and returns the fetches that have become contiguous, which need decoding.
func (b *partitionBuffer) add(r offsetRange) []*completedFetch {
	r.size += rangeOverheadBytes
	b.account(r.size, r.run.Size())
	i, _ := slices.BinarySearchFunc(b.ahead, r, func(a, b offsetRange) int { return cmp.Compare(a.start, b.start) })
	b.ahead = slices.Insert(b.ahead, i, r)

	previousCount, contiguousCount := len(b.fetches), 0
	for ; contiguousCount < len(b.ahead) && b.ahead[contiguousCount].start <= b.fetchOffset; contiguousCount++ {
		b.appendRange(b.ahead[contiguousCount])
	}
	b.ahead = slices.Delete(b.ahead, 0, contiguousCount)
	return b.fetches[previousCount:]
}

func (b *partitionBuffer) appendRange(r offsetRange) {
	if r.end <= b.fetchOffset || b.hasError {
		b.releaseRange(r)
		return
	}
	sizeBefore := r.run.Size()
	r.run.SkipBelow(b.fetchOffset)
	b.account(0, r.run.Size()-sizeBefore)
	b.fetches = append(b.fetches, &completedFetch{broker: r.broker, run: r.run, reservedBytes: r.size, runBytes: r.run.Size(), needsDecoding: true})
	b.fetchOffset = r.end
}

// account adds the memory of allocations and the sizes of runs, or removes them if they are negative.
func (b *partitionBuffer) account(memoryBytes, runBytes int) {
	b.fetchedBytes += memoryBytes
	b.limiter.addBuffered(memoryBytes)
	b.counters.buffered += int64(runBytes)
}

func (b *partitionBuffer) releaseRange(r offsetRange) {
	b.account(-r.size, -r.run.Size())
	r.run.Release()
}

// discardAhead discards the ranges that are not contiguous yet.
func (b *partitionBuffer) discardAhead() {
	for _, r := range b.ahead {
		b.releaseRange(r)
	}
	b.ahead = nil
}

// getContiguousBytes returns the part of fetchedBytes that Poll can release without another Fetch.
func (b *partitionBuffer) getContiguousBytes() int {
	size := b.fetchedBytes
	for _, r := range b.ahead {
		size -= r.size
	}
	return size
}

// enqueueError ends the contiguous part with err, which Poll returns after the records before it.
func (b *partitionBuffer) enqueueError(broker string, err error) {
	b.fetches = append(b.fetches, &completedFetch{broker: broker, err: err})
	b.hasError = true
}

// completeDecoding stores the result of a decoding step of fetch.
func (b *partitionBuffer) completeDecoding(fetch *completedFetch, chunk *batch.Chunk, err error) {
	fetch.isDecoding, fetch.requiredBytes = false, 0
	requiredBytes, needsMoreMemory := errors.AsType[batch.CapacityError](err)
	switch {
	case fetch.isDiscarded && chunk != nil:
		chunk.Release()
	case fetch.isDiscarded:
	case needsMoreMemory:
		fetch.requiredBytes = int(requiredBytes)
	case err != nil:
		fetch.err, b.hasError = err, true
	default:
		fetch.chunks = append(fetch.chunks, chunk)
		b.limiter.addDecoded(chunk.Size)
	}
	if fetch.isDiscarded || fetch.err != nil || fetch.run.Done() {
		fetch.needsDecoding = false
		fetch.run.Release()
	}
}

// isCollectable reports whether records or an error are next.
func (b *partitionBuffer) isCollectable() bool {
	return len(b.fetches) > 0 && (len(b.fetches[0].chunks) > 0 || b.fetches[0].err != nil)
}

// isNext reports whether Poll can get nothing of this partition until fetch is decoded.
func (b *partitionBuffer) isNext(fetch *completedFetch) bool {
	return fetch == b.fetches[0] && len(fetch.chunks) == 0
}

// peekError returns the error that is next, and its broker, or nil.
func (b *partitionBuffer) peekError() (broker string, err error) {
	if len(b.fetches) == 0 || len(b.fetches[0].chunks) > 0 {
		return "", nil
	}
	return b.fetches[0].broker, b.fetches[0].err
}

// take passes up to limit decoded records to consume, chunk by chunk, with the offset that follows them. A chunk may have no
// records, and stays valid only if consume retains it. take stops if consume returns false, and reports whether it has
// stopped before the end of a chunk.
func (b *partitionBuffer) take(limit int, consume func(chunk *batch.Chunk, entries []batch.Entry, nextOffset int64) bool) (hasMore bool) {
	for needsMore := true; needsMore && len(b.fetches) > 0 && len(b.fetches[0].chunks) > 0; {
		fetch := b.fetches[0]
		chunk := fetch.chunks[0]
		entries := chunk.Entries[fetch.takenCount:]
		if len(entries) > limit {
			if limit > 0 {
				fetch.takenCount += limit
				b.position = chunk.Offset(&entries[limit-1]) + 1
				consume(chunk, entries[:limit], b.position)
			}
			return true
		}
		limit -= len(entries)
		if chunk.Next > b.position {
			b.position = chunk.Next
			needsMore = consume(chunk, entries, b.position)
		}
		b.removeFirstChunk()
	}
	return false
}

func (b *partitionBuffer) removeFirstChunk() {
	fetch := b.fetches[0]
	b.limiter.addDecoded(-fetch.chunks[0].Size)
	fetch.chunks[0].Release()
	fetch.chunks[0] = nil
	fetch.chunks, fetch.takenCount = fetch.chunks[1:], 0
	if len(fetch.chunks) == 0 && !fetch.needsDecoding && fetch.err == nil {
		b.account(-fetch.reservedBytes, -fetch.runBytes)
		b.deliveredBytes += int64(fetch.runBytes)
		b.counters.delivered += int64(fetch.runBytes)
		b.fetches[0] = nil
		b.fetches = b.fetches[1:]
	}
}

// reset discards the contents, and continues from position.
func (b *partitionBuffer) reset(position int64) {
	for _, fetch := range b.fetches {
		b.account(-fetch.reservedBytes, -fetch.runBytes)
		for _, chunk := range fetch.chunks {
			b.limiter.addDecoded(-chunk.Size)
			chunk.Release()
		}
		fetch.chunks, fetch.isDiscarded = nil, true
		if !fetch.isDecoding {
			fetch.run.Release()
		}
	}
	b.discardAhead()
	*b = partitionBuffer{limiter: b.limiter, counters: b.counters, position: position, fetchOffset: position, epoch: b.epoch + 1}
}

func (b *partitionBuffer) isEmpty() bool { return len(b.fetches)+len(b.ahead) == 0 }

// size returns the bytes that b has in the memoryLimiter.
func (b *partitionBuffer) size() int {
	bytes := b.fetchedBytes
	for _, fetch := range b.fetches {
		for _, chunk := range fetch.chunks {
			bytes += chunk.Size
		}
	}
	return bytes
}
