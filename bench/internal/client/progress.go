package client

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

const (
	// A slow client delivers each large response at once, so stopping at the first record past the time limit would count the
	// response's time but not its bytes. A timed drain therefore continues from that record until none has arrived for
	// responseGapTime, or for at most maxExtensionTime. Consume.java has the same times.
	responseGapTime  = 100 * time.Millisecond
	maxExtensionTime = time.Second
	// progressInterval is the resolution of the last record's time. Reading the clock for each record would cost more.
	progressInterval = 5 * time.Millisecond
)

// progress holds each partition's totals, so that a drain can be verified wherever it stops. It is safe for concurrent use.
type progress struct {
	partitions       []partitionProgress
	remainingRecords atomic.Int64
	finish           func(error) // called at the last record, or at one that is out of order
}

type partitionProgress struct {
	mu         sync.Mutex
	totals     load.Totals
	byteCount  int64 // of keys and values
	nextOffset int64
}

func newProgress(j Job, finish func(error)) *progress {
	p := &progress{partitions: make([]partitionProgress, j.Partitions), finish: finish}
	p.remainingRecords.Store(j.Expected.Records)
	return p
}

func (p *progress) addRecord(partition int32, offset int64, key, value []byte) {
	state := &p.partitions[partition]
	state.mu.Lock()
	defer state.mu.Unlock()
	if offset < state.nextOffset {
		p.finish(fmt.Errorf("partition %d delivered offset %d after %d", partition, offset, state.nextOffset-1))
	}
	state.nextOffset = offset + 1
	state.totals.AddRecord(offset, key, value)
	state.byteCount += int64(len(key) + len(value))
	if p.remainingRecords.Add(-1) == 0 {
		p.finish(nil)
	}
}

// getTotals returns the totals of each partition, and the bytes of all keys and values.
func (p *progress) getTotals() (totals []load.Totals, byteCount int64) {
	for i := range p.partitions {
		state := &p.partitions[i]
		state.mu.Lock()
		totals = append(totals, state.totals)
		byteCount += state.byteCount
		state.mu.Unlock()
	}
	return totals, byteCount
}

// waitForLastRecord returns the time of the drain's last record. The drain ends when done receives, or with the first
// response past deadline. So a stall across the deadline counts in full.
func (p *progress) waitForLastRecord(deadline time.Time, done <-chan error) (lastRecordAt time.Time, err error) {
	var stopAt time.Time // zero until a record arrives past deadline
	remainingRecords := p.remainingRecords.Load()
	for ticks := time.Tick(progressInterval); stopAt.IsZero() || time.Now().Before(stopAt) && time.Since(lastRecordAt) < responseGapTime; {
		select {
		case err := <-done:
			return time.Now(), err
		case <-ticks:
		}
		if current := p.remainingRecords.Load(); current != remainingRecords {
			remainingRecords, lastRecordAt = current, time.Now()
		}
		if stopAt.IsZero() && lastRecordAt.After(deadline) {
			stopAt = lastRecordAt.Add(maxExtensionTime)
		}
	}
	return lastRecordAt, nil
}
