package listener

import (
	"container/heap"
	"time"
)

// backoffEntry is an ordered queue that is backing off. It has copies of the fields that the heap reads, which would
// otherwise each be a cache miss.
type backoffEntry struct {
	dueAt     time.Duration
	sequence  uint32 // of the queue's first task
	queue     *orderedQueue
	partition *partitionQueues
}

// backoffHeap is a min-heap by due time, and then by poll order.
type backoffHeap []backoffEntry

var _ heap.Interface = (*backoffHeap)(nil)

func (h *backoffHeap) Len() int { return len(*h) }

func (h *backoffHeap) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	return a.dueAt < b.dueAt || a.dueAt == b.dueAt && int32(a.sequence-b.sequence) < 0
}

func (h *backoffHeap) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *backoffHeap) Push(entry any) { *h = append(*h, entry.(backoffEntry)) }

func (h *backoffHeap) Pop() any {
	last := len(*h) - 1
	q := (*h)[last].queue
	(*h)[last] = backoffEntry{}
	*h = (*h)[:last]
	return q
}
