package client

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/load"
)

func newTestProgress(recordCount int64) (*progress, <-chan error) {
	m := &collector{done: make(chan error, 1)}
	return newProgress(Job{Partitions: 1, Expected: load.Totals{Records: recordCount}}, m.finish), m.done
}

func TestProgress_WaitsForLastRecord(t *testing.T) {
	const timeLimit = time.Second
	arrivalTimes := []time.Duration{100 * time.Millisecond, 3 * time.Second, 3050 * time.Millisecond, 3500 * time.Millisecond}
	for name, test := range map[string]struct {
		recordCount  int64
		expectedTime time.Duration
	}{
		"the log ends before the limit":              {1, arrivalTimes[0]},
		"a response arrives after a stall across it": {4, arrivalTimes[2]},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, done := newTestProgress(test.recordCount)
			start := time.Now()
			for offset := range test.recordCount {
				defer time.AfterFunc(arrivalTimes[offset], func() { p.addRecord(0, offset, nil, nil) }).Stop()
			}

			lastRecordAt, err := p.waitForLastRecord(start.Add(timeLimit), done)

			require.NoError(t, err, name)
			assert.InDelta(t, test.expectedTime, lastRecordAt.Sub(start), float64(progressInterval), name)
		})
	}
}

func TestProgress_RejectsRepeatedOffset(t *testing.T) {
	p, done := newTestProgress(2)
	p.addRecord(0, 5, nil, nil)
	p.addRecord(0, 5, nil, nil)
	assert.EqualError(t, <-done, "partition 0 delivered offset 5 after 5")
}
