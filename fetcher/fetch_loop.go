package fetcher

import (
	"context"
	"sync"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// fetchLoop is the goroutine that does one connection's I/O.
type fetchLoop struct {
	fetcher    *Fetcher
	connection *fetchConnection
	extra      *transport.ExtraConnection // nil for a primary connection
}

func (f *Fetcher) startFetchLoop(ctx context.Context, connection *fetchConnection) (stop context.CancelFunc) {
	ctx, stop = context.WithCancel(ctx)
	f.goroutines.Go(func() {
		defer stop()
		l := &fetchLoop{fetcher: f, connection: connection}
		l.run(ctx)
		f.update(func() {
			delete(f.loops, connection)
			if connection.role != rolePrimary {
				f.scheduler.handleClosed(connection)
			}
		})
	})
	return stop
}

func (l *fetchLoop) run(ctx context.Context) {
	f, c := l.fetcher, l.connection
	if c.role != rolePrimary {
		var err error
		l.extra, err = f.cluster.Client.OpenExtraConnection(ctx, c.broker.address)
		if ctx.Err() == nil {
			f.update(func() { f.scheduler.handleOpened(c, err, time.Now()) })
		}
		if err != nil {
			return
		}
		defer l.extra.Close()
	}
	for isOpen := true; isOpen && ctx.Err() == nil; {
		isOpen = l.fetchOnce(ctx)
	}
}

// fetchOnce sends one Fetch and handles its response, or waits until there may be something to fetch. It returns false if the
// connection must close instead.
func (l *fetchLoop) fetchOnce(ctx context.Context) (isOpen bool) {
	f, c := l.fetcher, l.connection
	var fetch *inFlightFetch
	var idleAt, retryAt time.Time
	f.update(func() {
		now := time.Now()
		idleAt = c.closeIfIdle(now)
		isOpen = !c.isClosing
		if isOpen {
			fetch, retryAt = f.scheduler.buildRequest(c, now)
		}
	})
	if fetch == nil {
		if isOpen {
			async.Wait(ctx, c.changed, backoff.Earliest(idleAt, retryAt))
		}
		return isOpen
	}
	fetch.call.Extra = l.extra
	err := f.cluster.Client.Stream(ctx, fetch.call, func(body *transport.Body) error { return l.readResponse(ctx, fetch, body) })
	if err == nil && len(fetch.leaderHints) > 0 && f.cluster.ApplyLeaderUpdates(fetch.leaderHints, fetch.hintedBrokers) {
		f.config.OnMetadataChange()
	}
	var pollErr error
	f.update(func() {
		pollErr = f.scheduler.completeFetch(c, err, ctx.Err() != nil, time.Now())
		f.allocateMemory()
	})
	if pollErr != nil {
		f.config.OnError(pollErr)
	}
	return true
}

// CloseSessions frees the brokers' fetch session slots, which would otherwise stay in use until they are evicted. It may be
// called only after Run has returned.
func (f *Fetcher) CloseSessions(ctx context.Context) {
	var requests sync.WaitGroup
	for _, b := range f.scheduler.brokers {
		c := b.primary
		if c.session.id == 0 || c.retry.Failures > 0 {
			continue
		}
		requests.Go(func() {
			request := f.scheduler.newRequest(0, f.scheduler.getMaxFetchBytes())
			request.SessionID, request.SessionEpoch = c.session.id, finalEpoch
			if err := f.cluster.Client.Stream(ctx, c.newCall(request, 0), func(*transport.Body) error { return nil }); err != nil {
				f.config.Logger.Debug("closing a fetch session failed", "broker", b.address, "error", err)
			}
		})
	}
	requests.Wait()
}
