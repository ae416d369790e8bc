// Package migrationtest runs the programs that docs/migration.md shows.
package migrationtest

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

const partitionCount = 4

// Program consumes as a member of group, passes each record's value to process, and returns nil once ctx has ended.
type Program func(ctx context.Context, brokers []string, group, topic string, process func([]byte)) error

// Run runs two instances of program on real Kafka, under load, while the second joins and the first leaves. They must resume
// from the group's commits, and process and commit every record.
func Run(t *testing.T, program Program) {
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), partitionCount)
	var start kadm.Offsets
	for partition := range int32(partitionCount) {
		start.AddOffset(f.Topic, partition, 0, -1)
	}
	require.NoError(t, f.Admin.CommitAllOffsets(kafkatest.Context(t), f.Group, start))

	producedCount := 0
	produce := func() {
		for partition := range int32(partitionCount) {
			f.Produce(&kgo.Record{Topic: f.Topic, Partition: partition, Value: []byte(strconv.Itoa(producedCount))})
			producedCount++
		}
	}
	var processed sync.Map
	startMember := func() (stop func()) {
		var hasProcessed atomic.Bool
		ctx, cancel := context.WithCancel(t.Context())
		var member sync.WaitGroup
		member.Go(func() {
			assert.NoError(t, program(ctx, f.Brokers, f.Group, f.Topic, func(value []byte) {
				processed.Store(string(value), true)
				hasProcessed.Store(true)
			}))
		})
		stop = func() {
			cancel()
			member.Wait()
		}
		t.Cleanup(stop)
		kafkatest.WaitUntil(t, "the new member has processed a record", func() bool {
			produce()
			time.Sleep(50 * time.Millisecond) // the rate of the load
			return hasProcessed.Load()
		})
		return stop
	}

	produce()
	stopFirst := startMember()
	stopSecond := startMember()
	stopFirst()
	produce()
	kafkatest.WaitUntil(t, "every record is committed", func() bool {
		committedCount := 0
		for _, offset := range f.CommittedOffsets() {
			committedCount += int(offset)
		}
		time.Sleep(50 * time.Millisecond) // the rate of the OffsetFetch requests
		return committedCount == producedCount
	})
	stopSecond()
	for value := range producedCount {
		_, isProcessed := processed.Load(strconv.Itoa(value))
		assert.True(t, isProcessed, "record %d was lost", value)
	}
}
