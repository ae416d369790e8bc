package kafkatest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Timeout is the maximum time that a helper waits for an expected event.
const Timeout = time.Minute

// UniqueName returns prefix with a random suffix, for a topic or group that no other test uses.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

// Context returns a context that is cancelled when the test ends, or after Timeout.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// WaitUntil polls condition until it is true, and fails the test after Timeout.
func WaitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for !condition() {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", description)
		time.Sleep(5 * time.Millisecond)
	}
}

// Poller is a Consumer or a ShareConsumer.
type Poller interface {
	Poll(context.Context) (kconsumer.Records, error)
}

// PollRecords polls until it has at least count records, and fails the test on any error.
func PollRecords(t *testing.T, consumer Poller, count int) (received []kconsumer.Record) {
	t.Helper()
	ctx := Context(t)
	for len(received) < count {
		records, err := consumer.Poll(ctx)
		require.NoError(t, err, "after %d of %d records", len(received), count)
		received = slices.AppendSeq(received, records.All())
	}
	return received
}

// PollOffsets is like [PollRecords], but returns the records' offsets by partition.
func PollOffsets(t *testing.T, consumer Poller, count int) map[int32][]int64 {
	t.Helper()
	return Offsets(PollRecords(t, consumer, count))
}

// PollFor calls Poll once, with the given timeout.
func PollFor(t *testing.T, consumer Poller, timeout time.Duration) (kconsumer.Records, error) {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	return consumer.Poll(ctx)
}

// Position returns the consumer's position in partition, and fails the test on any error.
func Position(t *testing.T, consumer *kconsumer.Consumer, partition kconsumer.TopicPartition) int64 {
	t.Helper()
	offset, err := consumer.Position(t.Context(), partition)
	require.NoError(t, err)
	return offset
}

// Offsets returns the records' offsets, by partition.
func Offsets(records []kconsumer.Record) map[int32][]int64 {
	offsets := map[int32][]int64{}
	for _, r := range records {
		offsets[r.Partition] = append(offsets[r.Partition], r.Offset)
	}
	return offsets
}

// Range returns the integers in [start, end).
func Range[N int32 | int64](start, end N) (numbers []N) {
	for n := start; n < end; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// OffsetRange returns the offsets in [start, end). Unlike [Range], it accepts untyped constants.
func OffsetRange(start, end int64) []int64 { return Range(start, end) }
