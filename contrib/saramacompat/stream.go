package saramacompat

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	// A stream is full when its queue reaches either limit. With many partitions, maxTotalQueuedBytes lowers the second.
	maxQueuedRecords    = 2048
	maxQueuedBytes      = 1 << 20
	maxTotalQueuedBytes = 64 << 20

	// maxPollRecords is by how much one poll can take a queue past its limits. It equals sarama's default ChannelBufferSize.
	maxPollRecords = 256

	// maxEnqueueWait is the longest that a full stream delays the other partitions. Waiting is much cheaper than
	// backpressure, which also stops prefetching, so that is only for a handler that takes longer for one batch.
	maxEnqueueWait = 10 * time.Millisecond
)

// partitionStream delivers one partition's records on a Messages channel. The poll loop calls enqueue, and another goroutine
// calls run.
type partitionStream struct {
	tp            kconsumer.TopicPartition
	consumer      *kconsumer.Consumer
	interceptors  []sarama.ConsumerInterceptor
	maxWait       time.Duration
	messages      chan *sarama.ConsumerMessage
	highWatermark atomic.Int64 // -1 until it is known

	// Each of these holds at most one signal.
	hasBatch, hasSpace chan struct{}
	stopped            chan struct{} // closed by stop

	mu              sync.Mutex
	queue           []queuedBatch
	recordCount     int // in queue
	byteCount       int // in queue
	byteLimit       int
	isSlow          bool // the last batch took longer than maxWait
	hasBackpressure bool
	isDetached      bool // it gets no more records, and may have a successor
	isStopped       bool

	errorCount int // consecutive errors from Poll; used only by the poll loop
}

type queuedBatch struct {
	records   kconsumer.Records
	byteCount int
}

func newPartitionStream(consumer *kconsumer.Consumer, config *sarama.Config, tp kconsumer.TopicPartition) *partitionStream {
	s := &partitionStream{
		tp: tp, consumer: consumer, interceptors: config.Consumer.Interceptors, maxWait: min(config.Consumer.MaxProcessingTime, maxEnqueueWait),
		messages: make(chan *sarama.ConsumerMessage, config.ChannelBufferSize),
		hasBatch: make(chan struct{}, 1), hasSpace: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	s.highWatermark.Store(-1)
	return s
}

// Messages implements the method of sarama's claim and partition consumer.
func (s *partitionStream) Messages() <-chan *sarama.ConsumerMessage { return s.messages }

// HighWaterMarkOffset implements the method of sarama's claim and partition consumer. Before the first Fetch response it sends
// ListOffsets, and returns 0 if that fails.
func (s *partitionStream) HighWaterMarkOffset() int64 {
	if s.highWatermark.Load() < 0 {
		s.highWatermark.CompareAndSwap(-1, s.requestHighWatermark())
	}
	return max(s.highWatermark.Load(), 0)
}

func (s *partitionStream) requestHighWatermark() int64 {
	if watermarks, isKnown := s.consumer.CurrentWatermarks(s.tp); isKnown {
		return watermarks.High
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.consumer.Config().RequestTimeout)
	defer cancel()
	offsets, err := s.consumer.HighWatermarks(ctx, s.tp)
	if err != nil {
		sarama.Logger.Printf("requesting the high watermark of %v failed: %v\n", s.tp, err)
		return -1
	}
	return offsets[s.tp]
}

// enqueue adds records to the queue. If that fills it, it waits for space or applies backpressure. streamCount is the number of
// streams that share maxTotalQueuedBytes.
func (s *partitionStream) enqueue(records kconsumer.Records, streamCount int) {
	s.errorCount = 0
	if watermarks, isKnown := s.consumer.CurrentWatermarks(s.tp); isKnown {
		s.highWatermark.Store(watermarks.High)
	}
	isFull, isSlow := s.push(queuedBatch{records, records.Size()}, min(maxQueuedBytes, maxTotalQueuedBytes/streamCount))
	if !isFull || !isSlow && s.waitForSpace() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isFull() {
		s.setBackpressure(true)
	}
}

func (s *partitionStream) push(batch queuedBatch, byteLimit int) (isFull, isSlow bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDetached {
		return false, false
	}
	s.queue = append(s.queue, batch)
	s.recordCount += batch.records.Len()
	s.byteCount += batch.byteCount
	s.byteLimit = byteLimit
	sendSignal(s.hasBatch)
	select {
	case <-s.hasSpace: // an outdated signal
	default:
	}
	return s.isFull(), s.isSlow
}

func (s *partitionStream) waitForSpace() bool {
	select {
	case <-s.hasSpace:
	case <-s.stopped:
	case <-time.After(s.maxWait):
		return false
	}
	return true
}

// isFull needs the lock.
func (s *partitionStream) isFull() bool {
	return len(s.queue) > 0 && (s.recordCount >= maxQueuedRecords || s.byteCount >= s.byteLimit)
}

// setBackpressure needs the lock, so that a stream that is detached cannot affect its successor.
func (s *partitionStream) setBackpressure(isApplied bool) {
	if s.hasBackpressure != isApplied && !s.isDetached {
		s.hasBackpressure = isApplied
		_ = s.consumer.SetBackpressure(isApplied, s.tp) // it fails only if the partition is no longer assigned
	}
}

// suspend applies or releases backpressure, before run is called.
func (s *partitionStream) suspend(isSuspended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setBackpressure(isSuspended)
}

// peek returns the first batch, which stays in the queue while it is sent. If there is none, records is empty.
func (s *partitionStream) peek() (records kconsumer.Records, isFinished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return records, s.isDetached
	}
	return s.queue[0].records, false
}

// pop removes the first batch, which took duration to send.
func (s *partitionStream) pop(duration time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped {
		return
	}
	s.isSlow = duration > s.maxWait
	s.recordCount -= s.queue[0].records.Len()
	s.byteCount -= s.queue[0].byteCount
	s.queue = slices.Delete(s.queue, 0, 1)
	if !s.isFull() {
		s.setBackpressure(false)
		sendSignal(s.hasSpace)
	}
}

// run sends messages until the stream is detached and its queue is empty, and then closes the channel.
func (s *partitionStream) run() {
	defer close(s.messages)
	var converter messageConverter
	for {
		records, isFinished := s.peek()
		if isFinished {
			return
		}
		if records.Len() == 0 {
			<-s.hasBatch
			continue
		}
		start := time.Now()
		if !s.sendAll(records, &converter) {
			return
		}
		s.pop(time.Since(start))
	}
}

// sendAll returns false if the stream was stopped first.
func (s *partitionStream) sendAll(records kconsumer.Records, converter *messageConverter) bool {
	remainingCount := records.Len()
	for r := range records.All() {
		message := converter.convert(&r, remainingCount)
		remainingCount--
		for _, interceptor := range s.interceptors {
			applyInterceptor(interceptor, message)
		}
		if !s.send(message) {
			return false
		}
	}
	return true
}

func (s *partitionStream) send(message *sarama.ConsumerMessage) bool {
	select { // a select with one channel and a default costs a fraction of one with two
	case s.messages <- message:
		return true
	default:
	}
	select {
	case s.messages <- message:
		return true
	case <-s.stopped:
		return false
	}
}

// detach makes run return once it has sent the queued records.
func (s *partitionStream) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDetached = true
	sendSignal(s.hasBatch)
}

// stop discards the queue, and makes run return. Messages that are in the channel can still be received.
func (s *partitionStream) stop() {
	s.detach()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isStopped {
		s.isStopped, s.queue = true, nil
		close(s.stopped)
	}
}

// countError counts an error from Poll, and reports whether the consecutive ones exceed Consumer.Retry.Max.
func (s *partitionStream) countError(config *sarama.Config) (isExhausted bool) {
	s.errorCount++
	return config.Consumer.Retry.Max > 0 && s.errorCount > config.Consumer.Retry.Max
}

func sendSignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
