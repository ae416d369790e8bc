// Package fetcher reads records ahead of Poll within one memory limit, and resolves the offsets that partitions start at.
//
// The data path is a [Fetcher], which has its own lock and goroutines:
//
//   - The fetchScheduler routes each partition to a broker, and decides which offset ranges each connection fetches.
//   - The concurrencyController decides how many extra connections raise the throughput.
//   - A fetchLoop for each connection sends them, and streams each response into the partitions' buffers.
//   - The decodePool decompresses and indexes the buffered batches on all cores.
//   - The memoryLimiter accounts for all of that against MaxBufferedBytes.
//
// A [Collector] and an [OffsetFetcher] are control state, which package kconsumer guards with its lock. The Collector is the
// only link between the two sides: it passes the subscription's changes to the Fetcher, and takes the records for Poll.
//
// The package carries no compatibility promise.
package fetcher

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Config is what this package needs. Most fields are those of kconsumer.Config, with defaults filled in.
type Config struct {
	MinBytes            int
	MaxBytes            int
	MaxPartitionBytes   int
	MaxExtraConnections int // over all brokers; 0 means none
	MaxWait             time.Duration
	IdleMaxWait         time.Duration // if not zero, it replaces MaxWait while a connection is idle
	MaxBufferedBytes    int
	MaxResponseBytes    int
	ReadCommitted       bool
	SkipCRC             bool
	Rack                string
	MetadataMaxAge      time.Duration
	RequestTimeout      time.Duration
	Retry               backoff.Policy

	// Logger is used under locks, so it must buffer its records until FlushLogs.
	Logger    *slog.Logger
	FlushLogs func()

	// OnProgress is called when Collect has something to return, or end offsets have changed. It must take no lock of the
	// control state.
	OnProgress func()

	// The following are called with no lock held.
	OnError          func(error)           // gets an error for Poll that concerns a whole connection
	OnMetadataChange func()                // follows a new leader from a Fetch response
	OnDecoded        func(kafka.BatchInfo) // if set, follows each decoding step
}

// Fetcher is a consumer's data path. It is safe for concurrent use.
type Fetcher struct {
	config     Config
	cluster    *metadata.Cluster
	goroutines sync.WaitGroup
	routingDue async.Notifier
	buffers    batch.Pool

	fetchedBytes  atomic.Int64
	hasEndOffsets atomic.Bool // scheduler.endOffsetUpdates is not empty

	mu        sync.Mutex // guards the following, and everything that they point to
	scheduler *fetchScheduler
	loops     map[*fetchConnection]context.CancelFunc
	limiter   memoryLimiter
	pool      decodePool
	ready     readyQueue
}

// New returns a fetcher that does nothing until it is run.
func New(config Config, cluster *metadata.Cluster) *Fetcher {
	f := &Fetcher{
		config: config, cluster: cluster, routingDue: async.NewNotifier(), loops: map[*fetchConnection]context.CancelFunc{},
		limiter: memoryLimiter{limit: config.MaxBufferedBytes}, pool: decodePool{maxWorkers: runtime.GOMAXPROCS(0)},
	}
	f.buffers.MaxIdleBytes = f.limiter.maxPooledBytes()
	f.scheduler = newFetchScheduler(config, &f.limiter)
	return f
}

// Run fetches until ctx ends, and returns once its goroutines have ended and its buffers are free.
func (f *Fetcher) Run(ctx context.Context) {
	for deadline := (time.Time{}); ; {
		async.Wait(ctx, f.routingDue, deadline)
		if ctx.Err() != nil {
			break
		}
		f.update(func() { deadline = f.route(ctx, time.Now()) })
	}
	f.update(f.scheduler.close)
	f.goroutines.Wait()
}

// update runs change under the lock, and then writes what it has logged.
func (f *Fetcher) update(change func()) {
	f.mu.Lock()
	change()
	f.flushEvents()
	f.mu.Unlock()
	f.config.FlushLogs()
}

// flushEvents acts on what the scheduler has requested. It ends each critical section.
func (f *Fetcher) flushEvents() {
	s := f.scheduler
	if s.needsRouting {
		s.needsRouting = false
		f.routingDue.Notify()
	}
	if s.needsMetadata {
		s.needsMetadata = false
		f.cluster.Refresh()
	}
	if len(s.endOffsetUpdates) > 0 && !f.hasEndOffsets.Load() {
		f.hasEndOffsets.Store(true)
	}
	if s.hasNewHighWatermark {
		s.hasNewHighWatermark = false
		f.config.OnProgress()
	}
}

// route gives each connection of the scheduler a running fetchLoop, and returns when to route again if nothing changes.
func (f *Fetcher) route(ctx context.Context, now time.Time) (deadline time.Time) {
	deadline = f.scheduler.route(now, f.cluster.Client.ReadBytes())
	for _, broker := range f.scheduler.brokers {
		for c := range broker.connections {
			if f.loops[c] == nil {
				f.loops[c] = f.startFetchLoop(ctx, c)
			}
		}
	}
	for c, stop := range f.loops {
		if f.scheduler.brokers[c.broker.address] != c.broker {
			stop()
		}
	}
	f.allocateMemory()
	return deadline
}

// allocateMemory starts the decoding, admits the responses and resumes the fetching that there is memory for.
func (f *Fetcher) allocateMemory() {
	f.startWorkers()
	for r := f.limiter.peekWaiting(); r != nil; r = f.limiter.peekWaiting() {
		f.scheduler.evictUntil(func() bool { return f.limiter.fits(r.size) })
		// If nothing else can get records to Poll, one response is admitted whatever its size.
		mustAdmit := f.limiter.overLimit == nil && f.isPollBlocked() && !f.pool.hasPending() && f.scheduler.fetchableCount > 0
		if !f.limiter.fitsResponse(r.size) && !mustAdmit {
			return
		}
		f.limiter.admitFirst()
	}
	f.scheduler.wakeMemoryWaiters()
}

// isPollBlocked reports whether Poll has nothing to take, and nothing is being decoded for it.
func (f *Fetcher) isPollBlocked() bool { return f.ready.first == nil && f.pool.busyWorkers == 0 }

// offer queues p for Collect, if it has records or an error to take.
func (f *Fetcher) offer(p *partitionFetch) {
	if !p.isReady && p.isFetchable && p.buffer.isCollectable() {
		f.ready.push(p)
		f.config.OnProgress()
	}
}

// FetchedBytes returns the size of all the batches that have been fetched, as the brokers store them.
func (f *Fetcher) FetchedBytes() int64 { return f.fetchedBytes.Load() }

// Stats has the fields of kconsumer.FetchStats.
type Stats struct {
	Connections, ExtraConnections                 int
	ReceivedBytes, DeliveredBytes, DiscardedBytes int64
}

// Stats returns the current counters.
func (f *Fetcher) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	counters := &f.scheduler.counters
	stats := Stats{ReceivedBytes: counters.received, DeliveredBytes: counters.delivered, DiscardedBytes: counters.getDiscarded()}
	for c := range f.loops {
		if c.isOpen {
			stats.Connections++
		}
		if c.isOpen && c.role != rolePrimary {
			stats.ExtraConnections++
		}
	}
	return stats
}

// BufferedBytes returns the bytes that count against MaxBufferedBytes.
func (f *Fetcher) BufferedBytes() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.limiter.usedBytes
}

// SetRetainedBytes sets the bytes that the application holds of earlier polls, by which prefetching shrinks.
func (f *Fetcher) SetRetainedBytes(byteCount int) {
	f.update(func() {
		f.limiter.retainedBytes = byteCount
		f.allocateMemory()
	})
}

// PartitionBufferedBytes returns the bytes that are buffered for one partition.
func (f *Fetcher) PartitionBufferedBytes(tp kafka.TopicPartition) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.scheduler.partitions[tp]; p != nil {
		return p.buffer.size()
	}
	return 0
}

// PartitionError returns the error that keeps a partition from being fetched, or nil if the last attempt had none.
func (f *Fetcher) PartitionError(tp kafka.TopicPartition) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.scheduler.findError(tp)
}
