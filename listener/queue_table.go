package listener

const minBucketCount = 4

// queueTable is an intrusive hash table of ordered queues, by their keyHash. The zero value is empty. Under ByKey, a map
// would add about 15% to the CPU time per record in BenchmarkListener; BenchmarkQueueTable compares the two alone.
type queueTable struct {
	buckets []*orderedQueue // the length is 0 or a power of two
	length  int
}

func (t *queueTable) findBucket(keyHash uint64) **orderedQueue {
	return &t.buckets[keyHash&uint64(len(t.buckets)-1)]
}

// find returns the queue of keyHash, or nil.
func (t *queueTable) find(keyHash uint64) *orderedQueue {
	if t.length == 0 {
		return nil
	}
	q := *t.findBucket(keyHash)
	for q != nil && q.keyHash != keyHash {
		q = q.nextInBucket
	}
	return q
}

// insert adds a queue whose keyHash is not in the table.
func (t *queueTable) insert(q *orderedQueue) {
	if 2*t.length >= len(t.buckets) {
		previous := *t
		*t = queueTable{buckets: make([]*orderedQueue, max(2*len(t.buckets), minBucketCount))}
		for moved := range previous.all {
			t.insert(moved)
		}
	}
	bucket := t.findBucket(q.keyHash)
	q.nextInBucket = *bucket
	*bucket = q
	t.length++
}

// remove removes a queue that is in the table.
func (t *queueTable) remove(q *orderedQueue) {
	link := t.findBucket(q.keyHash)
	for *link != q {
		link = &(*link).nextInBucket
	}
	*link = q.nextInBucket
	q.nextInBucket = nil
	t.length--
}

// releaseIfEmpty frees the buckets of an empty table, which would otherwise keep the size of the largest burst.
func (t *queueTable) releaseIfEmpty() {
	if t.length == 0 {
		t.buckets = nil
	}
}

// all yields the queues in no particular order.
func (t *queueTable) all(yield func(*orderedQueue) bool) {
	for _, q := range t.buckets {
		for q != nil {
			next := q.nextInBucket
			if !yield(q) {
				return
			}
			q = next
		}
	}
}
