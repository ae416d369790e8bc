package link

import (
	"iter"
	"math/rand/v2"
	"time"
)

const (
	// maxPacketBytes holds the largest IP packet and the TUN device's offload header.
	maxPacketBytes = 1<<16 + 64
	// maxQueueingDelay is the size of the link's buffer, as the time to transmit it. Packets that do not fit are dropped.
	maxQueueingDelay = 250 * time.Millisecond
)

// A delayQueue is one direction of a link. It has no I/O or clock.
type delayQueue struct {
	config      Config
	random      *rand.Rand
	packets     []delayedPacket // in order of deadline
	freeBuffers [][]byte
	busyUntil   time.Time // when the last packet has been transmitted
}

type delayedPacket struct {
	data     []byte
	deadline time.Time
}

func newDelayQueue(config Config, seed uint64) *delayQueue {
	return &delayQueue{config: config, random: rand.New(rand.NewPCG(seed, 0))}
}

// push queues a copy of a packet that arrived at now, unless it is dropped.
func (q *delayQueue) push(packet []byte, now time.Time) {
	if q.random.Float64() < q.config.LossRate || q.busyUntil.Sub(now) > maxQueueingDelay {
		return
	}
	if q.busyUntil.Before(now) {
		q.busyUntil = now
	}
	q.busyUntil = q.busyUntil.Add(time.Duration(float64(len(packet)) * float64(time.Second) / q.config.BytesPerSecond))
	var buffer []byte
	if last := len(q.freeBuffers) - 1; last >= 0 {
		buffer, q.freeBuffers = q.freeBuffers[last], q.freeBuffers[:last]
	}
	q.packets = append(q.packets, delayedPacket{append(buffer[:0], packet...), q.busyUntil.Add(q.config.RoundTrip / 2)})
}

// popDue removes and yields the packets whose deadline is not after now. Each is valid until the next push.
func (q *delayQueue) popDue(now time.Time) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(q.packets) > 0 && !q.packets[0].deadline.After(now) {
			packet := q.packets[0].data
			q.packets = q.packets[1:]
			q.freeBuffers = append(q.freeBuffers, packet)
			if !yield(packet) {
				return
			}
		}
	}
}

// nextDeadline returns when the first packet is due, or false if the queue is empty.
func (q *delayQueue) nextDeadline() (time.Time, bool) {
	if len(q.packets) == 0 {
		return time.Time{}, false
	}
	return q.packets[0].deadline, true
}
