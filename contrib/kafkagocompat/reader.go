// Package kafkagocompat runs programs that were written for the Reader of github.com/segmentio/kafka-go on kconsumer. Replace
// kafka.NewReader with [NewReader]: the configuration, messages, statistics and error codes are kafka-go's own types.
//
// docs/migration.md lists the differences.
package kafkagocompat

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// closeTimeout limits the final commit and LeaveGroup request.
const closeTimeout = 10 * time.Second

// Reader reads a consumer group's partitions, or one partition. It has the methods of [kafka.Reader], which are safe for
// concurrent use.
type Reader struct {
	config         kafka.ReaderConfig
	consumerConfig kconsumer.Config
	consumer       atomic.Pointer[kconsumer.Consumer] // replaced after a fatal error
	requestStats   requestStats

	ctx        context.Context // ends when Close begins
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	closeOnce  sync.Once

	flushMu sync.Mutex // keeps periodic commits in order; taken before mu

	mu                sync.Mutex
	changed           chan struct{} // closed by notify; nil while nothing waits
	queue             pollQueue
	allocator         copyAllocator
	unread            []kafka.Message // fetched by ReadMessage calls whose commits failed
	waiterCount       int             // of FetchMessage calls
	cancelPoll        context.CancelFunc
	isPaused          bool // the queue is full, and the running Poll only serves the group
	isRevoking        bool // handleRevoked is running, and may be waiting for commits
	needsSubscription bool // the consumer is new, or SetOffset was called
	group             groupState
	position          partitionPosition
	messageStats      messageStats
	flushErr          error // of the commit that Close made
}

// NewReader returns a reader for config. With a GroupID, it joins the group at once. Call Close when it is no longer needed.
//
// Like kafka.NewReader, it panics if config is invalid. [Validate] returns that error instead.
func NewReader(config kafka.ReaderConfig) *Reader {
	r, err := newReader(config)
	if err != nil {
		panic(err)
	}
	r.goroutines.Go(r.runPollLoop)
	if r.isInGroup() && config.CommitInterval > 0 {
		r.goroutines.Go(r.runCommitLoop)
	}
	return r
}

func newReader(config kafka.ReaderConfig) (*Reader, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	r := &Reader{config: applyDefaults(config), cancelPoll: func() {}, needsSubscription: true}
	r.position.offset = kafka.FirstOffset
	r.group.partitions = map[kconsumer.TopicPartition]*partitionState{}
	var err error
	if r.consumerConfig, err = translateConfig(r.config, r.reportError); err != nil {
		return nil, err
	}
	r.consumerConfig.Trace = r.requestStats.newTrace()
	r.consumerConfig.OnJump = r.handleJump
	r.consumerConfig.OnAssigned, r.consumerConfig.OnRevoked, r.consumerConfig.OnLost = r.handleAssigned, r.handleRevoked, r.handleLost
	if err := r.openConsumer(); err != nil {
		return nil, fmt.Errorf("translating the ReaderConfig: %w", err)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r, nil
}

// openConsumer creates a consumer with no subscription.
func (r *Reader) openConsumer() error {
	consumer, err := kconsumer.New(r.consumerConfig)
	if err == nil {
		r.consumer.Store(consumer)
	}
	return err
}

func (r *Reader) isInGroup() bool { return r.config.GroupID != "" }
func (r *Reader) isClosed() bool  { return r.ctx.Err() != nil }

// Config returns the reader's configuration, with kafka-go's defaults.
func (r *Reader) Config() kafka.ReaderConfig { return r.config }

// FetchMessage waits for the next message, and does not commit it. After Close, it returns [io.EOF]. After any other error it
// may be called again.
func (r *Reader) FetchMessage(ctx context.Context) (kafka.Message, error) {
	var message kafka.Message
	for hasWaited := false; ; hasWaited = true {
		changed, err := r.tryFetchMessage(ctx, &message, hasWaited)
		if changed == nil {
			return message, err
		}
		waitForChange(ctx, changed)
	}
}

// tryFetchMessage sets message or fails. If the queue is empty it returns a channel instead, and the caller counts as waiting
// until it calls again with hasWaited.
func (r *Reader) tryFetchMessage(ctx context.Context, message *kafka.Message, hasWaited bool) (changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if hasWaited {
		r.waiterCount--
	}
	if !r.position.isStarted {
		r.position.isStarted = true
		r.notify()
	}
	for {
		switch {
		case r.isClosed():
			return nil, io.EOF
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case len(r.unread) > 0:
			*message, r.unread = r.unread[0], r.unread[1:]
			return nil, nil
		case r.queue.isEmpty():
			r.waiterCount++
			return r.watchChanges(), nil
		default:
			if isFilled, err := r.takeMessage(message); isFilled || err != nil {
				return nil, err
			}
		}
	}
}

// takeMessage removes the first record or error from the queue. It skips a record below the offset that SetOffset requested.
func (r *Reader) takeMessage(message *kafka.Message) (isFilled bool, err error) {
	var record kconsumer.Record
	err = r.queue.peek(&record)
	if isFilled = err == nil && record.Offset >= r.position.minOffset; isFilled {
		partition := r.group.findPartition(record.TopicPartition())
		partition.recordDelivery(&record, r.queue.firstSequence())
		fillMessage(message, &record, &r.allocator)
		message.HighWaterMark = max(partition.highWatermark, record.Offset+1)
		r.position.offset, r.position.lag = record.Offset+1, message.HighWaterMark-record.Offset-1
		r.messageStats.messageCount++
		r.messageStats.byteCount += int64(len(record.Key) + len(record.Value))
	}
	if r.queue.advance() {
		r.notify()
	}
	return isFilled, err
}

// ReadMessage is FetchMessage followed, in a group, by CommitMessages. The message is thus committed before it is processed.
// If the commit fails, the next call returns the same message.
func (r *Reader) ReadMessage(ctx context.Context) (kafka.Message, error) {
	message, err := r.FetchMessage(ctx)
	if err != nil {
		return kafka.Message{}, fmt.Errorf("fetching message: %w", err)
	}
	if !r.isInGroup() {
		return message, nil
	}
	if err := r.CommitMessages(ctx, message); err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.unread = append(r.unread, message)
		r.notify()
		return kafka.Message{}, fmt.Errorf("committing message: %w", err)
	}
	return message, nil
}

// Close commits the offsets that wait for CommitInterval, leaves the group and frees the reader's resources. It returns an
// error only if that commit failed. Later calls wait for the first, and return nil.
func (r *Reader) Close() (err error) {
	r.closeOnce.Do(func() {
		r.cancel()
		r.mu.Lock()
		r.notify()
		r.mu.Unlock()
		r.goroutines.Wait()
		r.closeConsumer()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.queue.clear()
		err = translateError(r.flushErr)
	})
	return err
}

func (r *Reader) closeConsumer() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := r.consumer.Load().CloseContext(ctx); err != nil && !kconsumer.IsFatal(err) { // the poll loop logs a fatal error
		r.consumerConfig.Logger.Error("closing the consumer failed", "error", err)
	}
}

// notify closes the channel of watchChanges, and ends a paused Poll if the queue has capacity. It needs mu.
func (r *Reader) notify() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
	if r.isPaused && !r.queue.isFull() {
		r.cancelPoll()
	}
}

// watchChanges returns a channel that the next notify closes. It needs mu.
func (r *Reader) watchChanges() <-chan struct{} {
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

func waitForChange(ctx context.Context, changed <-chan struct{}) {
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

// waitUntil calls attempt under mu, at once and after each notify, until it returns true. It fails if ctx ends or the reader is
// closed first. The caller must not hold mu.
func (r *Reader) waitUntil(ctx context.Context, attempt func() bool) error {
	for {
		changed, err := r.runAttempt(ctx, attempt)
		if changed == nil {
			return err
		}
		waitForChange(ctx, changed)
	}
}

// runAttempt returns a channel if waitUntil must wait, and otherwise its result.
func (r *Reader) runAttempt(ctx context.Context, attempt func() bool) (changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isClosed():
		return nil, io.ErrClosedPipe
	case attempt():
		return nil, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return r.watchChanges(), nil
	}
}

// translateCallError returns the error of a call that made a request under ctx.
func (r *Reader) translateCallError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case r.isClosed():
		return io.ErrClosedPipe
	default:
		return cmp.Or(ctx.Err(), translateError(err))
	}
}
