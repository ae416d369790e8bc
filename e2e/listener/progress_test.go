package listener_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/filestore"
)

// progressStorage is where a broadcast listener stores its offsets.
type progressStorage string

const (
	noStorage    progressStorage = "no storage"
	fileStorage  progressStorage = "file"
	groupStorage progressStorage = "group"
)

// instance is the state of a broadcast application that persists across restarts.
type instance struct {
	storage     progressStorage
	file, group string
}

func newInstance(f *kafkatest.Fixture, p progressStorage) instance {
	return instance{p, filepath.Join(f.T.TempDir(), "offsets"), kafkatest.UniqueName("instance")}
}

// startBroadcast runs an instance with the default start offset, and returns once it has caught up.
func startBroadcast(f *kafkatest.Fixture, i instance) (done *recorder, stop func()) {
	config := listener.Config{Broadcast: true, Consumer: kconsumer.Config{MetadataMaxAge: shortInterval}}
	closeFile := func() {}
	switch i.storage {
	case fileStorage:
		file, err := filestore.Open(i.file)
		require.NoError(f.T, err)
		config.Store, closeFile = file, sync.OnceFunc(func() { assert.NoError(f.T, file.Close()) })
		f.T.Cleanup(closeFile)
	case groupStorage:
		config.Consumer.GroupID = i.group
	}
	done = new(recorder)
	l := startListener(f, config, done.Handle)
	require.NoError(f.T, l.Consumer().WaitCaughtUp(kafkatest.Context(f.T)))
	return done, func() {
		l.stop()
		closeFile()
	}
}

func TestBroadcast_EveryInstanceReadsAllPartitionsIncludingAdded(t *testing.T) {
	runInParallel(t, []progressStorage{noStorage, fileStorage, groupStorage}, func(t *testing.T, p progressStorage) {
		f := newFixture(t, 2)
		produceKeyed(f, 2, 0) // only a listener with no storage reads these; the others start at the log end
		restarted := newInstance(f, p)
		continuous, _ := startBroadcast(f, newInstance(f, p))
		firstRun, stop := startBroadcast(f, restarted)
		start := int64(2)
		if p == noStorage {
			start = 0
		}

		f.IncreasePartitions(f.Topic, 3)
		produceKeyed(f, 3, 0, 2)
		waitForRecordCount(f, firstRun, int(8-start))
		stop()
		assert.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(start, 5), 2: kafkatest.OffsetRange(0, 3)}, sortedOffsets(firstRun))

		f.IncreasePartitions(f.Topic, 4)
		produceKeyed(f, 3, 0, 1, 2, 3) // partition 1 has had no record so far
		allOffsets := map[int32][]int64{
			0: kafkatest.OffsetRange(start, 8), 1: kafkatest.OffsetRange(0, 3), 2: kafkatest.OffsetRange(0, 6), 3: kafkatest.OffsetRange(0, 3),
		}
		waitForRecordCount(f, continuous, int(20-start))
		assert.Equal(t, allOffsets, sortedOffsets(continuous))

		secondRun, stop := startBroadcast(f, restarted)
		stop()
		if p == noStorage {
			assert.Equal(t, allOffsets, sortedOffsets(secondRun))
		} else {
			assert.Equal(t, map[int32][]int64{
				0: kafkatest.OffsetRange(5, 8), 1: kafkatest.OffsetRange(0, 3), 2: kafkatest.OffsetRange(3, 6), 3: kafkatest.OffsetRange(0, 3),
			}, sortedOffsets(secondRun))
		}
	})
}

// memoryStore is an OffsetStore that members share.
type memoryStore struct{ offsets sync.Map }

func (d *memoryStore) Load(_ context.Context, partitions []kconsumer.TopicPartition) (offsets []kconsumer.Offset, err error) {
	for _, tp := range partitions {
		if o, found := d.offsets.Load(tp); found {
			offsets = append(offsets, o.(kconsumer.Offset))
		}
	}
	return offsets, nil
}

func (d *memoryStore) Save(_ context.Context, offsets []kconsumer.Offset) error {
	for _, o := range offsets {
		d.offsets.Store(o.TopicPartition(), o)
	}
	return nil
}

func TestStore_GroupResumesFromStoreAcrossRebalances(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, 2), kafkatest.Context(t)
	commit := func(offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset(f.Topic, 0, offset, -1)
		offsets.AddOffset(f.Topic, 1, offset, -1)
		require.NoError(t, f.Admin.CommitAllOffsets(ctx, f.Group, offsets))
	}
	produceKeyed(f, 10, 0, 1)
	store := new(memoryStore)
	require.NoError(t, store.Save(ctx, []kconsumer.Offset{{Topic: f.Topic, Offset: 1}}))
	commit(3) // used only for partition 1, which has no stored offset
	config := listener.Config{Order: listener.ByKey, Store: store}

	var done recorder
	first := startListener(f, config, recordExcept(&done, hasOffset(5)))
	waitForRecordCount(f, &done, 8+6)
	second := startListener(f, config, recordExcept(&done, hasOffset(5)))
	waitForPartitionCount(f, second, 1)
	produceKeyed(f, 2, 0, 1)
	waitForRecordCount(f, &done, 8+6+4)
	first.stop()
	second.stop()

	commit(12) // resuming from here would skip the incomplete records
	third := startListener(f, config, done.Handle)
	waitForRecordCount(f, &done, 11+9)
	require.NoError(t, third.Consumer().WaitCaughtUp(ctx))
	third.stop()
	assert.Equal(t, map[int32][]int64{0: kafkatest.OffsetRange(1, 12), 1: kafkatest.OffsetRange(3, 12)}, sortedOffsets(&done))
	stored, err := store.Load(ctx, []kconsumer.TopicPartition{f.Partition(0), f.Partition(1)})
	require.NoError(t, err)
	assert.Equal(t, []int64{12, 12}, []int64{stored[0].Offset, stored[1].Offset})
}
