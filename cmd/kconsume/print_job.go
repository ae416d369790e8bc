package main

import (
	"context"
	"sync"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// printJob prints one poll's records on its own goroutine, so that a group member can keep calling Poll while the output
// blocks. Each write has records of one partition, and is marked as done before the next begins.
type printJob struct {
	done    context.Context // canceled when the goroutine has set written and err
	written int
	err     error

	mu         sync.Mutex
	isCanceled bool
	revoked    map[kconsumer.TopicPartition]bool
	current    kconsumer.TopicPartition // the partition that is being printed, or was last
	currentEnd chan struct{}            // closed when printing of current has ended; nil before the first partition
}

// startPrintJob starts to print at most limit records, and none past timeLimit.
func startPrintJob(printer *printer, marker *offsetMarker, records kconsumer.Records, limit int, timeLimit *timeLimit) *printJob {
	done, finish := context.WithCancel(context.Background())
	j := &printJob{done: done, revoked: map[kconsumer.TopicPartition]bool{}}
	go func() {
		defer finish()
		for tp, partitionRecords := range records.Partitions() {
			count := min(limit-j.written, timeLimit.countPrintable(tp, partitionRecords))
			if count == 0 {
				continue
			}
			end, shouldPrint := j.beginPartition(tp)
			if !shouldPrint {
				continue
			}
			written, err := printer.print(partitionRecords, count, func(written int) bool {
				marker.markWritten(offsetsAfter(partitionRecords, written))
				return !j.isSkipped(tp)
			})
			close(end)
			j.written += written
			j.err = err
			if err != nil || j.written == limit {
				return
			}
		}
	}()
	return j
}

// beginPartition makes tp the current partition unless it is skipped. The caller closes end when it has printed tp.
func (j *printJob) beginPartition(tp kconsumer.TopicPartition) (end chan struct{}, shouldPrint bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.isCanceled || j.revoked[tp] {
		return nil, false
	}
	j.current = tp
	j.currentEnd = make(chan struct{})
	return j.currentEnd, true
}

func (j *printJob) isSkipped(tp kconsumer.TopicPartition) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.isCanceled || j.revoked[tp]
}

// cancelAndWait skips all records after the write in progress, and waits for the goroutine to end.
func (j *printJob) cancelAndWait() {
	j.mu.Lock()
	j.isCanceled = true
	j.mu.Unlock()
	<-j.done.Done()
}

// skipPartitions leaves the partitions' unwritten records to their next owner. If a write of their records is in progress,
// it waits until that has been marked, or ctx ends.
func (j *printJob) skipPartitions(ctx context.Context, partitions []kconsumer.TopicPartition) {
	j.mu.Lock()
	for _, tp := range partitions {
		j.revoked[tp] = true
	}
	end := j.currentEnd
	mustWait := end != nil && j.revoked[j.current]
	j.mu.Unlock()
	if mustWait {
		select {
		case <-end:
		case <-ctx.Done():
		}
	}
}
