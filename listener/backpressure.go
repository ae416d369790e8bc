package listener

// minThrottledPollRecords is the size of a poll above which watchPollAhead applies.
const minThrottledPollRecords = 150

// backpressure counts the unfinished records and the memory that they keep reachable, and decides which partitions must
// not be fetched. It has two limits:
//
//   - A partition is throttled from when it reaches maxRecords, or has its equal share of a total that has reached
//     maxBytes, until it is below half of that.
//   - That applies only after the poll that filled the partition, so many partitions together can far exceed maxBytes.
//     All are therefore throttled from when the total reaches twice maxBytes until it is below 1.5 times maxBytes.
//     Meanwhile, the caller evicts what blocked partitions hold beyond their share.
//
// The caller reports each change with add. After a poll it calls watchPartition, applyPartitionLimit and
// applyTotalLimit; after records have finished, liftPartitionLimit and liftTotalLimit. It serializes all calls.
type backpressure struct {
	maxRecords          int // for each partition
	maxBytes            int // shared by the partitions that have queued records
	maxPollAheadRecords int

	total            queueSize
	nonEmptyCount    int // partitions that have queued records
	isOverTotalLimit bool

	// The poll loop's current wait: capacityAvailable is closed once hasCapacity returns true.
	hasCapacity       func() bool
	capacityAvailable chan struct{}
}

// queueSize measures unfinished records, including those that are running.
type queueSize struct{ records, bytes int }

func (s *queueSize) add(delta queueSize) {
	s.records += delta.records
	s.bytes += delta.bytes
}

// partitionUsage is the backpressure state of one partition. The zero value is an empty partition.
type partitionUsage struct {
	size        queueSize
	isOverLimit bool
}

func (u *partitionUsage) queuedSize() queueSize { return u.size }

func (b *backpressure) totalSize() queueSize { return b.total }

// add counts records into a partition's queue or, with negative values, out of it.
func (b *backpressure) add(u *partitionUsage, delta queueSize) {
	if u.size.records == 0 {
		b.nonEmptyCount++
	}
	u.size.add(delta)
	b.total.add(delta)
	if u.size.records == 0 {
		b.nonEmptyCount--
	}
}

// remove counts a task out of a partition's queue.
func (b *backpressure) remove(u *partitionUsage, t *task) {
	b.add(u, queueSize{records: -1, bytes: -int(t.size)})
}

// removeAll counts all records out of a partition's queue.
func (b *backpressure) removeAll(u *partitionUsage) {
	b.add(u, queueSize{-u.size.records, -u.size.bytes})
	*u = partitionUsage{}
}

// computeShare returns the bytes that each partition with queued records may have when memory is short.
func (b *backpressure) computeShare() int { return b.maxBytes / max(b.nonEmptyCount, 1) }

// isThrottled reports whether either limit stops the fetching of the partition.
func (b *backpressure) isThrottled(u *partitionUsage) bool {
	return u.isOverLimit || b.isOverTotalLimit
}

// isPartitionFull reports whether the partition's own limit stops its fetching.
func (b *backpressure) isPartitionFull(u *partitionUsage) bool { return u.isOverLimit }

// isTotalFull reports whether the total limit stops all fetching.
func (b *backpressure) isTotalFull() bool { return b.isOverTotalLimit }

// watchPartition returns nil unless the partition has newly reached its limit. The channel is closed once it is below
// half. The caller may wait for that, and must then call applyPartitionLimit.
func (b *backpressure) watchPartition(u *partitionUsage) <-chan struct{} {
	if u.isOverLimit || !b.hasReachedFraction(u, 1) {
		return nil
	}
	return b.watch(func() bool { return !b.hasReachedFraction(u, 2) })
}

// watchPollAhead returns nil unless the poll loop is too far ahead of the workers after a poll of polledCount records.
// The channel is closed once they have finished twice as many, or half of maxPollAheadRecords remain.
func (b *backpressure) watchPollAhead(polledCount int) <-chan struct{} {
	if b.total.records <= b.maxPollAheadRecords || polledCount <= minThrottledPollRecords {
		return nil
	}
	target := max(b.maxPollAheadRecords/2, b.total.records-2*polledCount)
	return b.watch(func() bool { return b.total.records <= target })
}

// applyPartitionLimit throttles a partition that has reached its limit, unless it has since fallen below half.
func (b *backpressure) applyPartitionLimit(u *partitionUsage) {
	u.isOverLimit = b.hasReachedFraction(u, 2)
}

// liftPartitionLimit ends the partition's throttling if it is below half of its limit, and reports whether it did. It
// also closes the channel of a watch whose condition now holds.
func (b *backpressure) liftPartitionLimit(u *partitionUsage) bool {
	if b.hasCapacity != nil && b.hasCapacity() {
		b.hasCapacity = nil
		close(b.capacityAvailable)
	}
	if !u.isOverLimit || b.hasReachedFraction(u, 2) {
		return false
	}
	u.isOverLimit = false
	return true
}

// applyTotalLimit starts to throttle all partitions if the total requires it, and reports whether it did.
func (b *backpressure) applyTotalLimit() bool {
	if b.isOverTotalLimit || b.total.bytes/2 < b.maxBytes {
		return false
	}
	b.isOverTotalLimit = true
	return true
}

// liftTotalLimit ends the throttling of all partitions if the total allows it, and reports whether it did.
func (b *backpressure) liftTotalLimit() bool {
	if !b.isOverTotalLimit || b.total.bytes-b.maxBytes/2 >= b.maxBytes {
		return false
	}
	b.isOverTotalLimit = false
	return true
}

// hasReachedFraction reports whether the partition has reached 1/divisor of its record limit or its byte limit.
func (b *backpressure) hasReachedFraction(u *partitionUsage, divisor int) bool {
	return u.size.records > 0 &&
		(u.size.records*divisor >= b.maxRecords || b.total.bytes*divisor >= b.maxBytes && u.size.bytes*divisor >= b.computeShare())
}

// watch replaces the previous watch.
func (b *backpressure) watch(hasCapacity func() bool) <-chan struct{} {
	b.hasCapacity = hasCapacity
	b.capacityAvailable = make(chan struct{})
	return b.capacityAvailable
}
