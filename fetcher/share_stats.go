package fetcher

import (
	"cmp"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// ShareStats has the fields of kconsumer.ShareStats.
type ShareStats struct {
	Acquired, Redelivered        int64
	Accepted, Released, Rejected int64
	Renewed                      int64
	Failed                       int64
	LocksLost                    int64
	ThrottledFetches             int64
	Buffered, Unacknowledged     int
	AcquireLimit                 int
	LockDuration                 time.Duration
}

func (s *ShareStats) countResult(result kafka.AcknowledgeResult) {
	count := offsetBounds{result.FirstOffset, result.LastOffset}.count()
	switch {
	case result.Err != nil:
		s.Failed += count
	case result.Type == kafka.AcknowledgeAccept:
		s.Accepted += count
	case result.Type == kafka.AcknowledgeRelease:
		s.Released += count
	case result.Type == kafka.AcknowledgeReject:
		s.Rejected += count
	default:
		s.Renewed += count
	}
}

// Stats returns the current counters, and the bytes that count against MaxBufferedBytes.
func (f *ShareFetcher) Stats() (share ShareStats, fetch Stats, bufferedBytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.scheduler
	share = s.tracker.stats
	share.Buffered, share.Unacknowledged = int(s.tracker.countOffsets(offsetBuffered)), int(s.tracker.deliveredCount)
	share.AcquireLimit, share.LockDuration = s.acquireLimit, s.lockDuration
	fetch = Stats{ReceivedBytes: s.buffer.receivedBytes, DeliveredBytes: s.buffer.deliveredBytes, DiscardedBytes: s.buffer.discardedBytes}
	for _, b := range s.brokers {
		if b.session.isOpen() {
			fetch.Connections++
		}
	}
	return share, fetch, s.limiter.usedBytes
}

// FetchedBytes returns the size of all the batches that have been fetched, as the brokers store them.
func (f *ShareFetcher) FetchedBytes() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.scheduler.buffer.receivedBytes
}

// DescribePartition returns the records that Collect has returned of an assigned partition, and the error that keeps it from
// being fetched, which is nil if the last attempt had none.
func (f *ShareFetcher) DescribePartition(tp kafka.TopicPartition) (recordCount int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.scheduler.partitions[tp]
	if p == nil {
		return 0, nil
	}
	if b := f.scheduler.brokers[p.Leader]; b != nil {
		return p.recordCount, cmp.Or(p.lastErr, b.lastErr)
	}
	return p.recordCount, &kafka.PartitionError{Topic: tp.Topic, Partition: tp.Partition, Offset: -1, Err: errNoLeader}
}
