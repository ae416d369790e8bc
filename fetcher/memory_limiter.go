package fetcher

import "slices"

// memoryLimiter accounts for MaxBufferedBytes: the bytes that are fetched or decoded and not yet returned by Poll, and those
// reserved for a response or for a batch that is being decoded. All sizes are in bytes.
//
// It divides the limit by four:
//
//   - Two parts are the response budget. What the application retains and what is buffered for paused partitions reduce it.
//   - Decoding runs ahead by up to one part, so that it always has memory and never blocks responses.
//   - The last part is for the idle buffers in the pool.
//
// A Fetch of a backlog reserves its memory before it is sent. That may take all but an eighth of the response budget. The
// eighth is for the other responses, which reserve their memory when they arrive. So slow brokers cannot block healthy ones.
//
// Fetcher.allocateMemory and Fetcher.claimDecodeStep enforce the limit with it.
//
// The scheduler calls reserve. A fetchLoop calls setResponseSize, waits for admitFirst, and then calls transferToBuffer for
// what it reads, and release. A partitionBuffer calls addBuffered and addDecoded.
type memoryLimiter struct {
	limit        int
	usedBytes    int
	decodedBytes int // the part of usedBytes that is decoded, or reserved for decoding
	pausedBytes  int // the part of usedBytes that is fetched for partitions which are not fetchable

	retainedBytes int // what the application holds of earlier polls; not part of usedBytes

	waiting   []*responseReservation // oldest first
	overLimit *responseReservation   // admitted although it did not fit, and not yet released
}

// responseReservation is the memory of one Fetch response. The zero value has none.
type responseReservation struct {
	size     int
	admitted chan struct{} // not nil if the response had to queue; closed when it may be read
}

const maxDecodeStepBytes = 2 << 20

// maxFetchBytes is the most that one fetch requests.
func (l *memoryLimiter) maxFetchBytes() int { return max(l.limit/4, 1) }

func (l *memoryLimiter) maxPooledBytes() int { return l.limit / 4 }

// maxPollBytes bounds the buffers that one poll returns. They no longer count, so with large records one poll could otherwise
// take all that is buffered, and as much again would be fetched while the application holds it.
func (l *memoryLimiter) maxPollBytes() int { return max(l.limit/8, 8<<20) }

// maxPrefetchBytes is the most that the backlogs of all partitions may take.
func (l *memoryLimiter) maxPrefetchBytes() int { return l.limit/2 - l.limit/16 }

// responseBudget is the memory for responses and the buffers of fetchable partitions. It has a minimum, so that fetching goes
// on without evicting paused partitions, which would be fetched again.
func (l *memoryLimiter) responseBudget() int {
	return max(l.limit/2-l.retainedBytes-l.pausedBytes, l.limit/8)
}

// unreservedBudget is the part of responseBudget that reserve leaves.
func (l *memoryLimiter) unreservedBudget() int { return l.responseBudget() / 8 }

// reservationBudget is the part of responseBudget that reserve may take.
func (l *memoryLimiter) reservationBudget() int { return l.responseBudget() - l.unreservedBudget() }

// decodeStepBytes is what one decoding step reserves, unless its batch needs more.
func (l *memoryLimiter) decodeStepBytes() int { return max(min(l.limit/8, maxDecodeStepBytes), 1) }

// isDecodedFarAhead reports whether enough is decoded to keep that many workers busy. More would only evict records from the
// processor's cache before Poll returns them.
func (l *memoryLimiter) isDecodedFarAhead(workerCount int) bool {
	return l.decodedBytes+l.decodeStepBytes() > min((workerCount+1)*l.decodeStepBytes(), l.maxFetchBytes())
}

// countedBytes excludes the unread part of the response that is over the limit, so that a slow one blocks no other.
func (l *memoryLimiter) countedBytes() int {
	if l.overLimit != nil {
		return l.usedBytes - l.overLimit.size
	}
	return l.usedBytes
}

func (l *memoryLimiter) freeBytes() int { return l.limit - l.maxPooledBytes() - l.countedBytes() }

func (l *memoryLimiter) freeResponseBytes() int {
	return min(l.freeBytes(), l.responseBudget()-(l.countedBytes()-l.decodedBytes-l.pausedBytes))
}

func (l *memoryLimiter) fits(size int) bool { return size <= l.freeBytes() }

func (l *memoryLimiter) fitsResponse(size int) bool { return size <= l.freeResponseBytes() }

// reservableBytes is the most that reserve may be called with. Responses that have arrived go first.
func (l *memoryLimiter) reservableBytes() int {
	if len(l.waiting) > 0 {
		return 0
	}
	return max(l.freeResponseBytes()-l.unreservedBudget(), 0)
}

// reserve adds size to r, or takes it off if it is negative.
func (l *memoryLimiter) reserve(r *responseReservation, size int) {
	r.size += size
	l.usedBytes += size
}

// setResponseSize makes r the size of its response, and reports whether that may be read at once. If not, r is empty.
func (l *memoryLimiter) setResponseSize(r *responseReservation, size int) (isAdmitted bool) {
	isAdmitted = size <= r.size || len(l.waiting) == 0 && l.fitsResponse(size-r.size)
	if !isAdmitted {
		size = 0
	}
	l.reserve(r, size-r.size)
	return isAdmitted
}

// enqueue makes the empty r wait for size bytes.
func (l *memoryLimiter) enqueue(r *responseReservation, size int) {
	r.size, r.admitted = size, make(chan struct{})
	l.waiting = append(l.waiting, r)
}

// peekWaiting returns the oldest response that is not admitted, or nil.
func (l *memoryLimiter) peekWaiting() *responseReservation {
	if len(l.waiting) == 0 {
		return nil
	}
	return l.waiting[0]
}

// admitFirst reserves the memory of the oldest waiting response. If that does not fit, overLimit must be nil.
func (l *memoryLimiter) admitFirst() {
	r := l.waiting[0]
	l.waiting = l.waiting[1:]
	if !l.fitsResponse(r.size) {
		l.overLimit = r
	}
	l.usedBytes += r.size
	close(r.admitted)
}

// transferToBuffer releases size bytes of r, which a partitionBuffer has taken over or which were discarded.
func (l *memoryLimiter) transferToBuffer(r *responseReservation, size int) { l.reserve(r, -size) }

// release ends r, whether it is waiting or admitted.
func (l *memoryLimiter) release(r *responseReservation) {
	if i := slices.Index(l.waiting, r); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	} else {
		l.usedBytes -= r.size
	}
	r.size = 0
	if l.overLimit == r {
		l.overLimit = nil
	}
}

// addBuffered accounts for fetched bytes, or releases them if size is negative.
func (l *memoryLimiter) addBuffered(size int) { l.usedBytes += size }

// addDecoded accounts for decoded bytes, or releases them if size is negative.
func (l *memoryLimiter) addDecoded(size int) {
	l.usedBytes += size
	l.decodedBytes += size
}
