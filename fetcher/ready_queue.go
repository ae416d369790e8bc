package fetcher

import "time"

// A partition stays at the front of the readyQueue for up to timeSliceRecords records and timeSliceDuration, even across polls.
// Changing partition for each tiny poll would miss the processor's cache each time: with a 128 MiB live heap, that takes 14% more
// CPU time in bench's poll-of-1 scenario.
const (
	timeSliceRecords  = 128
	timeSliceDuration = 100 * time.Microsecond
)

// readyQueue is a first-in, first-out list of the partitions that have records or an error for Poll.
type readyQueue struct {
	first, last *partitionFetch

	// The time slice of first.
	sliceDeadline    time.Time // zero until the slice begins
	sliceRecordCount int
}

func (q *readyQueue) push(p *partitionFetch) {
	p.isReady = true
	if q.first == nil {
		q.first = p
	} else {
		q.last.nextReady = p
	}
	q.last = p
}

func (q *readyQueue) pop() {
	p := q.first
	q.first = p.nextReady
	if q.first == nil {
		q.last = nil
	}
	p.isReady, p.nextReady = false, nil
	q.sliceDeadline, q.sliceRecordCount = time.Time{}, 0
}

// isWithinTimeSlice begins the first partition's time slice if need be, and reports whether it has not expired.
func (q *readyQueue) isWithinTimeSlice(now time.Time) bool {
	if q.sliceDeadline.IsZero() {
		q.sliceDeadline = now.Add(timeSliceDuration)
	}
	return now.Before(q.sliceDeadline)
}

// countRecords adds to the first partition's time slice, and reports whether that allows more records.
func (q *readyQueue) countRecords(count int) bool {
	q.sliceRecordCount += count
	return q.sliceRecordCount < timeSliceRecords
}
