package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// newFakeSeeder starts an empty cluster, and returns a seeder for it.
func newFakeSeeder(t *testing.T) *Seeder {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	s, err := NewSeeder(cluster.ListenAddrs())
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestSeeder_StoresConfiguredBatches(t *testing.T) {
	for name, change := range map[string]func(*Workload){
		"plain":       func(*Workload) {},
		"one record":  func(w *Workload) { w.BatchBytes = OneRecord },
		"gzip":        func(w *Workload) { w.Codec = kgo.CodecGzip },
		"snappy":      func(w *Workload) { w.Codec = kgo.CodecSnappy },
		"lz4":         func(w *Workload) { w.Codec = kgo.CodecLz4 },
		"zstd":        func(w *Workload) { w.Codec = kgo.CodecZstd },
		"many topics": func(w *Workload) { w.TopicCount = 3 },
		"mixed sizes": func(w *Workload) { w.MinValueBytes = w.ValueBytes / 2 },
		"aborts":      func(w *Workload) { w.Aborts, w.HasHeaders, w.Records = true, false, 4000 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, w := newFakeSeeder(t), sampleWorkload
			change(&w)
			expected, err := s.EnsureSeeded(t.Context(), w)
			require.NoError(t, err)
			stored, err := s.verify(t.Context(), w, expected.Totals)
			require.NoError(t, err)
			assert.Equal(t, w.Records*int64(len(w.Topics())), expected.Totals.Records)
			assert.Equal(t, w.BatchBytes == OneRecord, stored.batches == stored.records, "one record a batch")
			assert.Equal(t, w.Codec != kgo.CodecNone, stored.storedBytes < stored.uncompressedBytes, "compressed")
		})
	}
}

func TestSeeder_RejectsMismatchedBatches(t *testing.T) {
	s := newFakeSeeder(t)
	_, err := s.EnsureSeeded(t.Context(), sampleWorkload)
	require.NoError(t, err)
	for expected, change := range map[string]func(*Workload){
		"codec":                 func(w *Workload) { w.Codec = kgo.CodecZstd },
		"not full":              func(w *Workload) { w.BatchBytes += 200 },
		"too large":             func(w *Workload) { w.BatchBytes -= 200 },
		"records is too large,": func(w *Workload) { w.BatchBytes = OneRecord },
		"checksum mismatch":     func(w *Workload) { w.ValueBytes++ },
	} {
		w := sampleWorkload
		change(&w)
		_, err := s.EnsureSeeded(t.Context(), w)
		assert.ErrorContains(t, err, expected)
	}
}

func TestSeeder_ReplacesPartiallySeededTopic(t *testing.T) {
	s := newFakeSeeder(t)
	topics, err := s.create(t.Context(), sampleWorkload)
	require.NoError(t, err)
	batches, err := newBatcher(newGenerator(sampleWorkload))
	require.NoError(t, err)
	require.NoError(t, s.produce(t.Context(), topics.Sorted()[0], batches.nextRound()))
	require.False(t, s.isSeeded(t.Context(), sampleWorkload))

	_, err = s.EnsureSeeded(t.Context(), sampleWorkload)

	require.NoError(t, err)
	assert.True(t, s.isSeeded(t.Context(), sampleWorkload))
}
