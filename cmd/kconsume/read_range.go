package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// positionCheckInterval is how long one Poll of readRange waits. Control records and compaction gaps advance the position
// without ending a Poll.
const positionCheckInterval = 100 * time.Millisecond

// offsetRange is the offsets [start, end) of a partition.
type offsetRange struct {
	kconsumer.TopicPartition
	start, end int64
}

// readRange yields the records of r, whose end must not exceed the last stable offset. It ends after an error, which
// includes a position that does not advance for the session's timeout.
func (s *session) readRange(ctx context.Context, r offsetRange) iter.Seq2[kconsumer.Record, error] {
	return func(yield func(kconsumer.Record, error) bool) {
		if r.start >= r.end {
			return
		}
		err := errors.Join(s.consumer.Assign(r.TopicPartition), s.consumer.Seek(r.TopicPartition, r.start))
		for position := r.start; err == nil && position < r.end; {
			var records kconsumer.Records
			records, position, err = s.pollPast(ctx, r.TopicPartition, position)
			for record := range records.All() {
				if record.Offset >= r.end || !yield(record, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(kconsumer.Record{}, fmt.Errorf("reading %v: %w", r.TopicPartition, err))
		}
	}
}

// pollPast polls until tp's position exceeds previous, and returns the new position.
func (s *session) pollPast(ctx context.Context, tp kconsumer.TopicPartition, previous int64) (kconsumer.Records, int64, error) {
	deadline := time.Now().Add(s.timeout())
	for {
		pollCtx, cancel := context.WithTimeout(ctx, positionCheckInterval)
		records, pollErr := s.consumer.Poll(pollCtx)
		cancel()
		if pollErr != nil && !errors.Is(pollErr, context.DeadlineExceeded) && !errors.Is(pollErr, kconsumer.ErrUnreachable) {
			return records, previous, pollErr
		}
		position, err := s.consumer.Position(ctx, tp)
		switch {
		case err != nil || position > previous:
			return records, position, err
		case position < previous:
			return kconsumer.Records{}, previous, fmt.Errorf("the log was truncated or re-created below offset %d", previous)
		case time.Now().After(deadline):
			return records, previous, fmt.Errorf("no record at offset %d within %v (default.api.timeout.ms): %w", previous, s.timeout(), pollErr)
		}
	}
}
