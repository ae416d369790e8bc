package kafkagocompat

import "github.com/kafkaconsumer/kafka-consumer/kconsumer"

// maxQueuedPolls lets the next poll's records wait while the application reads those of the last.
const maxQueuedPolls = 2

// pollQueue holds the results of Poll until FetchMessage returns them.
type pollQueue struct {
	entries      []queueEntry
	nextIndex    int // in the first entry's records
	recordCount  int // not returned yet
	nextSequence int64
}

// queueEntry has either records or an error.
type queueEntry struct {
	records  kconsumer.Records
	err      error
	sequence int64 // set by push
}

func (q *pollQueue) isEmpty() bool { return len(q.entries) == 0 }
func (q *pollQueue) isFull() bool  { return len(q.entries) >= maxQueuedPolls }

func (q *pollQueue) push(entry queueEntry) {
	entry.sequence = q.nextSequence
	q.nextSequence++
	q.entries = append(q.entries, entry)
	q.recordCount += entry.records.Len()
}

func (q *pollQueue) firstSequence() int64 { return q.entries[0].sequence }

// peek returns the next error, or sets record, which is valid until advance. The queue must not be empty.
func (q *pollQueue) peek(record *kconsumer.Record) error {
	first := &q.entries[0]
	if first.err == nil {
		*record = first.records.At(q.nextIndex)
	}
	return first.err
}

// advance removes what peek returned, and reports whether that ended an entry.
func (q *pollQueue) advance() bool {
	first := &q.entries[0]
	if first.err == nil {
		q.nextIndex++
		q.recordCount--
		if q.nextIndex < first.records.Len() {
			return false
		}
		first.records.Release()
	}
	*first = queueEntry{}
	q.entries, q.nextIndex = q.entries[1:], 0
	return true
}

// clear discards every entry.
func (q *pollQueue) clear() {
	for _, entry := range q.entries {
		entry.records.Release()
	}
	*q = pollQueue{nextSequence: q.nextSequence}
}

// discardRecords keeps only the errors.
func (q *pollQueue) discardRecords() {
	entries := q.entries
	q.clear()
	for _, entry := range entries {
		if entry.err != nil {
			q.push(entry)
		}
	}
}
