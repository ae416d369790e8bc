package listener

import (
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// taskOverheadBytes is the size of a task and an orderedQueue, without the record's key, value and headers.
const taskOverheadBytes = 288

// task is a record from when it is polled until it is finished. It contains the scheduler's and the offset tracker's
// per-record state, so that neither allocates for a record.
type task struct {
	record   kconsumer.Record // as it is stored in the polled partition; see handlerRecord
	keyHash  uint64           // 0 unless the order is ByKey
	polledAt time.Duration    // by the scheduler's clock
	next     *task            // in a taskList
	queue    *orderedQueue    // nil until the scheduler has the task
	trackerEntry

	// While the task is claimed, the worker writes these two without Listener.mu.
	retry *retryState // nil until the task has been in a failed call, here or at a previous owner
	done  atomic.Bool

	size     int32  // in bytes, including taskOverheadBytes
	sequence uint32 // increases in poll order, and wraps around

	isOrderedByKey bool
	isTracked      bool
	wasClaimed     bool
	isSkipped      bool // by Listener.Skip or the loss of its lock; it stays in its list until it is the first
}

// handlerRecord returns the record that the handler receives, which for a retry topic is the original.
func (t *task) handlerRecord() *kconsumer.Record {
	if t.retry != nil && t.retry.original != nil {
		return t.retry.original
	}
	return &t.record
}

// taskList is an intrusive queue of tasks. A task is in at most one list.
type taskList struct {
	first, last *task
	length      int
}

func (q *taskList) push(t *task) {
	if q.first == nil {
		q.first = t
	} else {
		q.last.next = t
	}
	q.last = t
	q.length++
}

func (q *taskList) pop() *task {
	t := q.first
	q.first = t.next
	t.next = nil
	if q.first == nil {
		q.last = nil
	}
	q.length--
	return t
}

func (q *taskList) pushAll(other taskList) {
	if other.first != nil {
		q.push(other.first)
		q.last = other.last
		q.length += other.length - 1
	}
}

// all yields the tasks in order.
func (q *taskList) all(yield func(*task) bool) {
	for t := q.first; t != nil; t = t.next {
		if !yield(t) {
			return
		}
	}
}

// cutFrom removes the tasks from the first whose offset is at least offset.
func (q *taskList) cutFrom(offset int64) {
	removed := *q
	*q = taskList{}
	for removed.first != nil && removed.first.record.Offset < offset {
		q.push(removed.pop())
	}
}

// taskFactory copies records into tasks. The poll loop owns it, and lends it to a directDispatch while it waits.
type taskFactory struct {
	hashesKeys bool
	seed       maphash.Seed
	sequence   uint32
	free       []*task
	copies     []kconsumer.Record // for the next directDispatch
	slab       slab               // for those copies
}

// newTasks returns a task for each record, and their total size. The tasks reference no fetch buffer.
func (f *taskFactory) newTasks(records kconsumer.Records, now time.Duration) (tasks taskList, size queueSize) {
	for r := range records.All() {
		f.appendTask(&tasks, &size, r, now)
	}
	return tasks, size
}

// newTasksOfSlice is newTasks for a slice.
func (f *taskFactory) newTasksOfSlice(records []kconsumer.Record, now time.Duration) (tasks taskList, size queueSize) {
	for i := range records {
		f.appendTask(&tasks, &size, records[i], now)
	}
	return tasks, size
}

func (f *taskFactory) appendTask(tasks *taskList, size *queueSize, r kconsumer.Record, now time.Duration) {
	detachRecord(&r)
	t := f.allocateTask()
	recordBytes := r.Size()
	t.size = int32(min(taskOverheadBytes+recordBytes+recordBytes/8, math.MaxInt32/2)) // the allocator rounds up to a size class
	t.record = r
	t.polledAt = now
	f.sequence++
	t.sequence = f.sequence
	t.isOrderedByKey = f.hashesKeys
	if f.hashesKeys && r.Key != nil { // a hash collision only serializes the two keys
		t.keyHash = maphash.Bytes(f.seed, r.Key)
	}
	size.add(queueSize{records: 1, bytes: int(t.size)})
	tasks.push(t)
}

func (f *taskFactory) allocateTask() *task {
	last := len(f.free) - 1
	if last < 0 {
		return new(task)
	}
	t := f.free[last]
	f.free[last] = nil
	f.free = f.free[:last]
	return t
}

// takeFreeTasks moves the tasks of free to the factory, unless it has maxCount, and returns what remains of free.
func (f *taskFactory) takeFreeTasks(free []*task, maxCount int) []*task {
	if len(f.free) >= maxCount {
		return free
	}
	f.free = append(f.free, free...)
	clear(free)
	return free[:0]
}
