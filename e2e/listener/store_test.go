package listener_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/filestore"
)

func openStore(f *kafkatest.Fixture) *filestore.Store {
	store, err := filestore.Open(filepath.Join(f.T.TempDir(), "offsets.json"))
	require.NoError(f.T, err)
	f.T.Cleanup(func() { assert.NoError(f.T, store.Close()) })
	return store
}

// waitForStoredOffset waits until store has the expected offset for partition 0.
func waitForStoredOffset(f *kafkatest.Fixture, store listener.OffsetStore, expected int64) {
	f.T.Helper()
	waitUntil(f, "the store has the expected offset", func() bool {
		stored, err := store.Load(f.T.Context(), []kconsumer.TopicPartition{f.Partition(0)})
		require.NoError(f.T, err)
		return len(stored) == 1 && stored[0].Offset == expected
	})
}

func TestStore_OffsetPastLogEndResetsToLogStart(t *testing.T) {
	runInParallel(t, []string{"group", "broadcast"}, func(t *testing.T, mode string) {
		f := newFixture(t, 1)
		produceKeyed(f, 5, 0)
		store := openStore(f)
		require.NoError(t, store.Save(t.Context(), []kconsumer.Offset{{Topic: f.Topic, Offset: 100}}))
		var handled recorder
		startListener(f, listener.Config{Broadcast: mode == "broadcast", Store: store}, handled.Handle)
		waitForStoredOffset(f, store, 5)
		assert.Equal(t, kafkatest.OffsetRange(0, 5), sortedOffsets(&handled)[0])
	})
}

func TestStore_TopicCreatedDuringDowntimeStartsAtFirstRecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	f.Topic = kafkatest.UniqueName("missing")
	store := openStore(f)
	config := listener.Config{Broadcast: true, Store: store, Consumer: kconsumer.Config{DisableAutoCreateTopics: true}}
	var handled recorder
	first := startListener(f, config, handled.Handle)
	waitForStoredOffset(f, store, 0)
	first.stop()

	f.CreateTopic(f.Topic, 2)
	produceKeyed(f, 3, 0, 1)
	second := startListener(f, config, handled.Handle)
	require.NoError(t, second.Consumer().WaitCaughtUp(kafkatest.Context(t)))
	assert.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(0, 3), 1: kafkatest.OffsetRange(0, 3)}, sortedOffsets(&handled))
}
