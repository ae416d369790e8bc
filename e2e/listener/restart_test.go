//go:build unix

package listener_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// shortSessionTimeout expires soon after a member is killed.
const shortSessionTimeout = 2 * time.Second

func TestRestart_SIGKILLUnderLoadLosesNoRecordsAndKeepsOrder(t *testing.T) {
	forEachOrderAndProtocol(t, shortSessionTimeout, func(run *recordedRun, p childParams) {
		run.restartUnderLoad(p, syscall.SIGKILL, 3)
		run.checkHistory(lenientTolerance)
	})
}

func TestRestart_SIGTERMUnderLoadCausesNoDuplicates(t *testing.T) {
	forEachOrderAndProtocol(t, longSessionTimeout, func(run *recordedRun, p childParams) {
		run.restartUnderLoad(p, syscall.SIGTERM, 6)
		assert.Zero(run.T, run.checkHistory(strictTolerance).Duplicates)
	})
}

func forEachOrderAndProtocol(t *testing.T, sessionTimeout time.Duration, test func(*recordedRun, childParams)) {
	const partitions = 6
	t.Parallel()
	for _, order := range history.Orders {
		t.Run(string(order), func(t *testing.T) {
			kafkatest.Matrix{Real: true, PartitionCount: partitions}.Run(t, func(_ *testing.T, f *kafkatest.Fixture) {
				if f.Protocol == kafkatest.KIP848 {
					f.SetSessionTimeout(f.Group, sessionTimeout)
				}
				test(newRecordedRun(f, partitions), childParams{Order: order, SessionTimeout: sessionTimeout})
			})
		})
	}
}

// restartUnderLoad runs two listeners, and replaces the older one restarts times by sending it signal. The last two catch
// up.
func (run *recordedRun) restartUnderLoad(base childParams, signal syscall.Signal, restarts int) {
	leavesIncomplete := base.Order != history.ByPartition
	start := func(index int) *workload.Process {
		p := base
		p.Name, p.BatchSize, p.CommitEach = fmt.Sprint("listener-", index), index%2*8, index%3 == 2
		if leavesIncomplete && index < restarts { // so that each takeover has finished records past the committed offset
			p.FailingKey = "a"
		}
		return run.start(p)
	}
	stopLoad := run.startLoad()
	older, newer := start(0), start(1)
	run.waitForEvent("work is committed", func(e history.Event) bool {
		return e.Kind == history.Stored && (!leavesIncomplete && e.Offset > 0 || strings.Contains(e.Metadata, " finished="))
	})
	for i := range restarts {
		older.End(signal)
		older, newer = newer, start(i+2)
	}
	stopLoad()
	run.waitForAllCommitted()
	older.End(syscall.SIGTERM)
	newer.End(syscall.SIGTERM)
}

func TestRestart_SIGKILLRedeliversOnlyBlockedRecord(t *testing.T) {
	runInParallel(t, []history.Order{history.ByKey, history.Unordered}, func(t *testing.T, order history.Order) {
		f := newFixture(t, 1)
		f.Protocol = kafkatest.Cooperative
		run := newRecordedRun(f, 1)
		require.NoError(t, run.load.Flood(run.Partition(0), 10, strings.Split("0123456789", "")...))
		crashed := run.start(childParams{Name: "crashed", Order: order, SessionTimeout: shortSessionTimeout, BlockingKey: "4"})
		run.waitForEvent("the others are committed", func(e history.Event) bool {
			return e.Kind == history.Stored && !slices.ContainsFunc(kafkatest.OffsetRange(0, 10), func(o int64) bool { return o != 4 && !e.Covers(o, strconv.Quote(fmt.Sprint(o))) })
		})
		crashed.End(syscall.SIGKILL)
		assert.Equal(t, map[int32]int64{0: 4}, run.CommittedOffsets())

		successor := run.start(childParams{Name: "successor", Order: order, SessionTimeout: longSessionTimeout})
		run.waitForAllCommitted()
		successor.End(syscall.SIGTERM)
		run.checkHistory(lenientTolerance)
		for _, e := range run.events.History() {
			if e.Kind == history.Started && e.Member == "successor" {
				assert.EqualValues(t, 4, e.Offset)
			}
		}
	})
}
