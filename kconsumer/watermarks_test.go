package kconsumer_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestCurrentWatermarks_FollowTheLog(t *testing.T) { runOnCluster(t, 2, testCurrentWatermarks) }
func TestCurrentWatermarks_FollowTheLogOnRealKafka(t *testing.T) {
	runOnCluster(t, 2, testCurrentWatermarks)
}

func testCurrentWatermarks(t *testing.T, f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 5, 0)
	f.OpenTransaction(f.Topic, 0)
	c := f.NewAssignedConsumer(config{}, f.Partition(0))
	watermarks, isKnown := c.CurrentWatermarks(f.Partition(1))
	require.False(t, isKnown, "the partition is not assigned")
	require.Equal(t, kconsumer.Watermarks{LogStart: -1, LastStable: -1, High: -1}, watermarks)

	kafkatest.PollRecords(t, c, 5)
	watermarks, isKnown = c.CurrentWatermarks(f.Partition(0))
	require.True(t, isKnown)
	require.Equal(t, kconsumer.Watermarks{LogStart: 0, LastStable: 5, High: 6}, watermarks)
}

func TestCurrentWatermarks_ReportsLogStart(t *testing.T)            { runOnCluster(t, 1, testLogStart) }
func TestCurrentWatermarks_ReportsLogStartOnRealKafka(t *testing.T) { runOnCluster(t, 1, testLogStart) }

func testLogStart(t *testing.T, f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 5, 0)
	_, err := f.Admin.DeleteRecords(t.Context(), kadm.Offsets{f.Topic: {0: {Topic: f.Topic, At: 2}}})
	require.NoError(t, err)
	c := f.NewAssignedConsumer(config{}, f.Partition(0))
	kafkatest.PollRecords(t, c, 3)
	watermarks, _ := c.CurrentWatermarks(f.Partition(0))
	require.Equal(t, kconsumer.Watermarks{LogStart: 2, LastStable: 5, High: 5}, watermarks)
}
