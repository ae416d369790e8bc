package fetcher

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/recordspan"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// ShareConfig is what a ShareFetcher needs.
type ShareConfig struct {
	Config
	GroupID, MemberID string
	MaxPollRecords    int
	MaxPollInterval   time.Duration
	MaxIdle           time.Duration
	IsRecordLimit     bool // acquire no more than one poll returns

	// OnResults is called under the ShareFetcher's lock with each request's final results, before a commit sees them.
	OnResults func([]kafka.AcknowledgeResult)

	// The following are called with no lock held.
	OnAcknowledged func(kafka.AcknowledgeInfo) // may be nil
	OnIdle         func()                      // follows the end of the last session
}

// ShareFetcher is a share consumer's data path: it acquires records, and sends their acknowledgements and lock renewals. It is
// safe for concurrent use, except that calls of Collect must not overlap. Its lock is taken inside that of the control state.
//
// A method that the control state calls under its lock does not flush logs or run hooks. Run does that.
type ShareFetcher struct {
	config     ShareConfig
	cluster    *metadata.Cluster
	goroutines sync.WaitGroup
	eventsDue  async.Notifier
	buffers    batch.Pool
	decoder    batch.Decoder // used only by Collect

	mu        sync.Mutex
	scheduler *shareScheduler
}

// NewShareFetcher returns a fetcher that sends nothing until it is run.
func NewShareFetcher(config ShareConfig, cluster *metadata.Cluster) *ShareFetcher {
	f := &ShareFetcher{
		config: config, cluster: cluster, eventsDue: async.NewNotifier(), scheduler: newShareScheduler(config),
		decoder: batch.Decoder{SkipCRC: config.SkipCRC, Limit: config.MaxResponseBytes},
	}
	f.buffers.MaxIdleBytes = f.scheduler.limiter.maxPooledBytes()
	if config.OnDecoded != nil { // inside Collect, a panic that the application recovers from would lose the chunk's records
		f.config.OnDecoded = func(info kafka.BatchInfo) {
			f.update(func(s *shareScheduler, _ time.Time) {
				s.events.hooks = append(s.events.hooks, func() { config.OnDecoded(info) })
			})
		}
	}
	return f
}

// update runs change under the lock, and then acts on the scheduler's events.
func (f *ShareFetcher) update(change func(s *shareScheduler, now time.Time)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s, now := f.scheduler, time.Now()
	change(s, now)
	s.reportResults("", now, now)
	events := &s.events
	if events.needsMetadata {
		f.cluster.Refresh()
	}
	if events.hasProgress {
		f.config.OnProgress()
	}
	events.needsMetadata, events.hasProgress = false, false
	if events.hasBrokerChanges || len(events.errs) > 0 || len(events.hooks) > 0 {
		f.eventsDue.Notify()
	}
}

// Run runs a loop for each broker, and calls the hooks, until ctx ends. Each acknowledgement that has no result by then fails
// with ctx's cause.
func (f *ShareFetcher) Run(ctx context.Context) {
	for ctx.Err() == nil {
		async.Wait(ctx, f.eventsDue, time.Time{})
		f.dispatchEvents(ctx)
	}
	f.goroutines.Wait()
	f.update(func(s *shareScheduler, _ time.Time) {
		s.tracker.loseLocks(context.Cause(ctx), func(*acquisition) bool { return true })
		s.removeSettled()
		clear(s.brokers)
	})
	f.dispatchEvents(ctx)
}

func (f *ShareFetcher) dispatchEvents(ctx context.Context) {
	var events shareEvents
	var isIdle bool
	f.update(func(s *shareScheduler, _ time.Time) {
		events, s.events = s.events, shareEvents{}
		isIdle = len(s.brokers) == 0
		for _, b := range s.brokers {
			if !b.hasLoop && ctx.Err() == nil {
				b.hasLoop = true
				f.goroutines.Go(func() { f.runBroker(ctx, b) })
			}
		}
	})
	f.config.FlushLogs()
	for _, err := range events.errs {
		f.config.OnError(err)
	}
	for _, hook := range events.hooks {
		hook()
	}
	if events.hasBrokerChanges && isIdle {
		f.config.OnIdle()
	}
}

// runBroker sends b's requests until the scheduler removes b. It never interrupts a request, because closing the connection
// would release the session's locks.
func (f *ShareFetcher) runBroker(ctx context.Context, b *shareBroker) {
	for isRemoved := false; !isRemoved && ctx.Err() == nil; {
		var request *shareRequest
		var retryAt time.Time
		f.update(func(s *shareScheduler, now time.Time) {
			request, retryAt = s.buildRequest(b, now)
			b.wakeAt, isRemoved = retryAt, s.brokers[b.address] != b
		})
		f.config.FlushLogs()
		if request != nil {
			f.sendRequest(ctx, b, request)
		} else if !isRemoved {
			async.Wait(ctx, b.changed, retryAt)
		}
	}
}

func (f *ShareFetcher) sendRequest(ctx context.Context, b *shareBroker, request *shareRequest) {
	var response shareResponse
	var err error
	if _, isFetch := request.call.Request.(*kmsg.ShareFetchRequest); isFetch {
		err = f.cluster.Client.Stream(ctx, request.call, func(body *transport.Body) error { return f.readFetch(request, body, &response) })
	} else {
		var acknowledged *kmsg.ShareAcknowledgeResponse
		acknowledged, err = f.cluster.Client.Do[*kmsg.ShareAcknowledgeResponse](ctx, request.call)
		if err == nil {
			response.convertAcknowledge(acknowledged)
		}
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	var leaders []metadata.LeaderUpdate
	f.update(func(s *shareScheduler, now time.Time) { leaders = s.completeRequest(b, request, &response, err, now) })
	f.config.FlushLogs()
	if len(leaders) > 0 && f.cluster.ApplyLeaderUpdates(leaders, response.brokers) {
		f.config.OnMetadataChange()
	}
}

// readFetch reads a ShareFetch response at once, even if a batch makes it exceed max_bytes. Waiting for memory would block the
// acknowledgements and renewals on its connection, and a broker is sent no other ShareFetch until the buffer is empty.
func (f *ShareFetcher) readFetch(request *shareRequest, body *transport.Body, response *shareResponse) error {
	if err := body.CheckSize(); err != nil {
		return err
	}
	response.size, response.receivedAt = body.Remaining(), time.Now()
	f.update(func(s *shareScheduler, _ time.Time) { s.limiter.reserve(&request.reservation, response.size) })
	return response.parseFetch(body, &f.buffers)
}

// SetAssignment replaces the subscribed topics and the partitions to fetch. The buffered records of other topics are released.
func (f *ShareFetcher) SetAssignment(topics []string, partitions []SharePartition) {
	f.update(func(s *shareScheduler, now time.Time) {
		s.setAssignment(topics, partitions, now)
		s.removeSettled()
	})
}

// Collect returns up to limit buffered records, which it decodes as it needs them. If there are none and mayAcquire is set,
// the brokers fetch until records arrive or EndPoll is called. It must be called with no lock held.
func (f *ShareFetcher) Collect(limit int, mayAcquire bool) kafka.Records {
	var result pollResult
	var fetch *completedShareFetch
	var capacity int
	f.update(func(s *shareScheduler, now time.Time) {
		result.remainingBytes, capacity = s.limiter.maxPollBytes(), s.limiter.decodeStepBytes()
		fetch = s.collect(&result, limit, mayAcquire, now)
	})
	for fetch != nil {
		chunk, err := f.decode(fetch, capacity)
		f.update(func(s *shareScheduler, now time.Time) {
			if batchErr := s.buffer.completeDecoding(fetch, chunk, err); batchErr != nil {
				s.handleBatchError(fetch, batchErr, now)
			}
			fetch = s.collect(&result, limit, mayAcquire, now)
		})
	}
	return kafka.Fetched(result.spans)
}

// decode returns the next chunk of fetch's first piece, or a [*batch.Error]. One batch may exceed capacity.
func (f *ShareFetcher) decode(fetch *completedShareFetch, capacity int) (*batch.Chunk, error) {
	piece := &fetch.pieces[0]
	if piece.run.Done() {
		return nil, piece.batchErr
	}
	for {
		chunk, err := f.config.decodeChunk(&f.decoder, &piece.run, capacity, fetch.broker, fetch.name)
		required, isTooSmall := errors.AsType[batch.CapacityError](err)
		if !isTooSmall {
			return chunk, err
		}
		capacity = int(required)
	}
}

// EndPoll records that Poll no longer waits for records.
func (f *ShareFetcher) EndPoll() {
	f.update(func(s *shareScheduler, _ time.Time) { s.isPollWaiting = false })
}

// Acknowledge queues an acknowledgement of one delivered record.
func (f *ShareFetcher) Acknowledge(r recordspan.Range, ackType kafka.AcknowledgeType) (err error) {
	f.update(func(s *shareScheduler, now time.Time) {
		err = kafka.ErrNotAcquired
		if a := s.tracker.findDelivered(r); a != nil {
			err = s.acknowledge(a, offsetBounds{r.First, r.Last}, acknowledgement{ackType: ackType}, now)
		}
	})
	return wrapRangeError(r, err)
}

// AcknowledgeRanges is Acknowledge for each record of ranges that has no acknowledgement. It returns the first error.
func (f *ShareFetcher) AcknowledgeRanges(ranges iter.Seq[recordspan.Range], ackType kafka.AcknowledgeType) (err error) {
	f.update(func(s *shareScheduler, now time.Time) {
		for r := range ranges {
			if a := s.tracker.findDelivered(r); a != nil {
				err = cmp.Or(err, wrapRangeError(r, s.acknowledge(a, offsetBounds{r.First, r.Last}, acknowledgement{ackType: ackType}, now)))
			}
		}
	})
	return err
}

func wrapRangeError(r recordspan.Range, err error) error {
	if err == nil {
		return nil
	}
	return &kafka.PartitionError{Topic: r.Topic, Partition: r.Partition, Offset: r.First, Err: err}
}

// AcceptDelivered accepts every delivered record that has no acknowledgement.
func (f *ShareFetcher) AcceptDelivered() {
	f.update(func(s *shareScheduler, now time.Time) {
		s.acknowledgeDelivered(acknowledgement{ackType: kafka.AcknowledgeAccept}, now)
	})
}

// ReleaseDelivered releases every delivered record that has no acknowledgement. A failure of that is not reported.
func (f *ShareFetcher) ReleaseDelivered() {
	f.update(func(s *shareScheduler, now time.Time) { s.acknowledgeDelivered(automaticRelease, now) })
}

// Commit makes the queued acknowledgements due. OnProgress is called once the commit is done.
func (f *ShareFetcher) Commit() (commit *ShareCommit) {
	f.update(func(s *shareScheduler, _ time.Time) {
		commit = s.tracker.commits.add()
		s.removeSettled()
		s.wakeBrokers()
	})
	return commit
}

// TakeFailures removes and returns the failed acknowledgements that no commit has.
func (f *ShareFetcher) TakeFailures() []kafka.AcknowledgeResult {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.scheduler.tracker.commits.takeUnreported()
}

// LockDeadline returns when the lock of a delivered record ends unless it is renewed, and whether it is held.
func (f *ShareFetcher) LockDeadline(r recordspan.Range) (deadline time.Time, isHeld bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a := f.scheduler.tracker.findDelivered(r); a != nil && a.isHeld() && time.Now().Before(a.lock.getDeadline()) {
		return a.lock.getDeadline(), true
	}
	return time.Time{}, false
}

// IsIdle reports whether every acknowledgement has its result and every session is closed.
func (f *ShareFetcher) IsIdle() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.scheduler.brokers) == 0
}

// MayCollect reports whether records are buffered, or a ShareFetch is in flight.
func (f *ShareFetcher) MayCollect() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.scheduler.brokers {
		if b.isFetching {
			return true
		}
	}
	return slices.ContainsFunc(f.scheduler.tracker.acquisitions, func(a *acquisition) bool { return a.offsets.counts[offsetBuffered] > 0 })
}
