package fetcher

import (
	"math"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
)

const (
	// An acquisition is sized to last this many round trips, so that the application waits for about 5% of its time.
	roundTripsPerAcquisition = 20
	minAcquisitionTime       = 50 * time.Millisecond
	maxAcquisitionTime       = time.Second

	// acquisitionGrowth limits an acquisition to a multiple of the records that the rate was measured from.
	acquisitionGrowth = 8

	maxAcquisitionRecords = 1 << 17

	minSharePartitionBytes = 64 << 10

	// minLockLimitedOffsets is half of the default of share.partition.max.record.locks. A client is not told the limit, and assumes
	// that a partition which returns this many offsets has reached it.
	minLockLimitedOffsets = 1000
)

// acquisitionSizer chooses a ShareFetch's max_records from the application's processing rate. Each acquisition uses a
// delivery attempt, and counts against the partition's lock limit, which the whole group shares. So it takes only as many
// records as hide the round trip. The zero value starts with one record.
//
// The rate is records acknowledged per second of busy time, in which the application has an unacknowledged record. The owner
// calls observe after each delivery and acknowledgement, and computeLimit for each ShareFetch.
type acquisitionSizer struct {
	// Both decay with busy time, so a handler that slows down is noticed within one acquisition.
	recordCount, busySeconds float64

	// What computeLimit has yet to add to those.
	newRecordCount int64
	newBusyTime    time.Duration
	busySince      time.Time // zero while the application is idle

	roundTrip time.Duration // moving average
}

// observe counts acknowledgedCount more records, after which the application is busy or not.
func (s *acquisitionSizer) observe(acknowledgedCount int64, isBusy bool, now time.Time) {
	s.newRecordCount += acknowledgedCount
	if !s.busySince.IsZero() {
		s.newBusyTime += max(now.Sub(s.busySince), 0)
	}
	s.busySince = time.Time{}
	if isBusy {
		s.busySince = now
	}
}

// observeRoundTrip takes the duration of a ShareFetch that did not wait for records.
func (s *acquisitionSizer) observeRoundTrip(duration time.Duration) {
	if s.roundTrip == 0 || duration < s.roundTrip {
		s.roundTrip = duration
	} else {
		s.roundTrip += (duration - s.roundTrip) / 8
	}
}

// computeLimit returns how many records to acquire, at least 1. Together with the heldCount records that have no
// acknowledgement yet, they take at most half of lockDuration.
func (s *acquisitionSizer) computeLimit(heldCount int64, lockDuration time.Duration, now time.Time) int {
	s.observe(0, !s.busySince.IsZero(), now)
	target := min(max(roundTripsPerAcquisition*s.roundTrip, minAcquisitionTime), maxAcquisitionTime).Seconds()
	decay := math.Exp(-s.newBusyTime.Seconds() / target)
	s.recordCount = s.recordCount*decay + float64(s.newRecordCount)
	s.busySeconds = s.busySeconds*decay + s.newBusyTime.Seconds()
	s.newRecordCount, s.newBusyTime = 0, 0
	if s.recordCount > maxAcquisitionRecords {
		s.recordCount, s.busySeconds = maxAcquisitionRecords, s.busySeconds*maxAcquisitionRecords/s.recordCount
	}
	rate := s.recordCount / max(s.busySeconds, time.Nanosecond.Seconds())
	limit := min(rate*target, rate*lockDuration.Seconds()/2-float64(heldCount), s.recordCount*acquisitionGrowth, maxAcquisitionRecords)
	return int(max(limit, 1))
}

// measureLargestPartition returns the most bytes, the largest batch and the most acquired offsets that a partition of response has.
func measureLargestPartition(response *shareResponse) (largest batch.Sizes) {
	for _, p := range response.partitions {
		offsetCount := int64(0)
		for _, r := range p.acquired {
			offsetCount += r.count()
		}
		largest.Offsets = max(largest.Offsets, offsetCount)
		if len(p.pieces) > 0 {
			sizes := p.pieces[len(p.pieces)-1].sizes
			largest.Bytes, largest.MaxBatchBytes = max(largest.Bytes, sizes.Bytes), max(largest.MaxBatchBytes, sizes.MaxBatchBytes)
		}
	}
	return largest
}

// computeSharePartitionBytes returns the bytes to request of each partition, after a ShareFetch of requestedBytes for each. A
// broker reads the header of every batch within max_bytes, however few it acquires, so that is kept close to what is needed.
func computeSharePartitionBytes(requestedBytes int, largest batch.Sizes) int {
	byteCount := int64(largest.Bytes) + int64(largest.MaxBatchBytes)
	if byteCount > int64(requestedBytes) { // another batch might not have fitted
		byteCount *= 4
	} else {
		byteCount += int64(largest.Bytes)/4 + int64(largest.MaxBatchBytes)
	}
	return int(min(byteCount, batch.MaxSize))
}
