package link

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var startTime = time.Unix(1, 0)

func countDue(q *delayQueue, elapsed time.Duration) int {
	return len(slices.Collect(q.popDue(startTime.Add(elapsed))))
}

func TestDelayQueue_AddsTransmissionTimeAndHalfTheRoundTrip(t *testing.T) {
	q := newDelayQueue(Config{RoundTrip: 20 * time.Millisecond, BytesPerSecond: 1000}, 0)
	q.push([]byte("a"), startTime)
	q.push([]byte("bc"), startTime)

	assert.Zero(t, countDue(q, 11*time.Millisecond-1))
	assert.Equal(t, [][]byte{[]byte("a")}, slices.Collect(q.popDue(startTime.Add(11*time.Millisecond))))
	deadline, _ := q.nextDeadline()
	assert.Equal(t, startTime.Add(13*time.Millisecond), deadline)
}

func TestDelayQueue_IdleTimeAllowsNoBurst(t *testing.T) {
	q := newDelayQueue(Config{BytesPerSecond: 1000}, 0)
	q.push([]byte("a"), startTime)
	q.push([]byte("b"), startTime.Add(time.Second))

	assert.Equal(t, 1, countDue(q, time.Second))
}

func TestDelayQueue_DropsPacketsWhenFull(t *testing.T) {
	q := newDelayQueue(Config{BytesPerSecond: 1000}, 0)
	for range 1000 {
		q.push([]byte("a"), startTime)
	}
	assert.EqualValues(t, maxQueueingDelay.Milliseconds()+1, countDue(q, time.Hour))
}

func TestDelayQueue_DropsPacketsAtLossRate(t *testing.T) {
	q := newDelayQueue(Config{BytesPerSecond: 1e9, LossRate: 0.01}, 0)
	for range 100_000 {
		q.push([]byte("a"), startTime)
	}
	assert.InDelta(t, 99_000, countDue(q, time.Hour), 100)
}
