package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// The limits of the dead letters that a replayWriter writes concurrently.
const (
	maxPendingLetters = 256
	maxPendingBytes   = 4 << 20
)

// replayWriter writes dead letters to a retry topic. Those with equal keys are written in order, and others concurrently.
// A null key selects no partition, so it has no order to keep.
type replayWriter struct {
	sink           *kafkasink.Sink
	topic, groupID string
	plannedCount   int

	pending      []storedLetter
	pendingBytes int
	writtenCount int
	lastFlushed  *storedLetter // it and all that were added before it are written
}

// add buffers a dead letter, after a flush if that is needed. The caller must end with flush.
func (w *replayWriter) add(ctx context.Context, letter storedLetter) error {
	hasKey := func(other storedLetter) bool {
		return letter.Record.Key != nil && bytes.Equal(other.Record.Key, letter.Record.Key)
	}
	if len(w.pending) == maxPendingLetters || w.pendingBytes >= maxPendingBytes || slices.ContainsFunc(w.pending, hasKey) {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	letter.Record = letter.Record.Clone()
	w.pending = append(w.pending, letter)
	w.pendingBytes += letter.Record.Size()
	return nil
}

func (w *replayWriter) flush(ctx context.Context) error {
	errs := make([]error, len(w.pending))
	var writes sync.WaitGroup
	for i, letter := range w.pending {
		retry := retrytopic.Retry{Record: letter.Record, Group: w.groupID, Due: time.Now(), LastError: letter.Error}
		writes.Go(func() { errs[i] = w.sink.PutRetry(ctx, w.topic, retry) })
	}
	writes.Wait()
	for _, err := range errs {
		if err == nil {
			w.writtenCount++
		}
	}
	if err := cmp.Or(errs...); err != nil || len(w.pending) == 0 {
		return err
	}
	w.lastFlushed = new(w.pending[len(w.pending)-1])
	w.pending, w.pendingBytes = nil, 0
	return nil
}

// formatProgress tells where to continue after an error.
func (w *replayWriter) formatProgress() string {
	progress := fmt.Sprintf("replayed %d of %s", w.writtenCount, admin.Pluralize(w.plannedCount, "dead letter"))
	if last := w.lastFlushed; last != nil {
		progress += fmt.Sprintf(", including all up to offset %d of partition %d and all of lower partitions", last.offset, last.partition)
	}
	return progress + "; a second run would repeat those"
}
