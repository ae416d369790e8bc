//go:build unix

package listener_test

import (
	"context"
	"flag"
	"log"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// TestMain runs a listener instead of the tests if workload.Start started this process.
func TestMain(m *testing.M) {
	workload.Serve(runChildListener)
	if err := flag.Set("test.parallel", "12"); err != nil { // the tests mostly wait; a command-line flag overrides this
		log.Fatal(err)
	}
	m.Run()
}

// childParams holds the parameters of a listener in a child process.
type childParams struct {
	Name           string
	Order          history.Order
	SessionTimeout time.Duration
	BatchSize      int
	CommitEach     bool
	RetryMode      retryMode // if set, the process calls runRetryingListener
	IsShareGroup   bool      // if set, the process calls runShareListener
	// Records with FailingKey or BlockingKey never finish.
	FailingKey, BlockingKey string

	// recordedRun.start sets these.
	Brokers      []string
	Topic, Group string
	Protocol     workload.Protocol
}

func runChildListener(ctx context.Context, p childParams, record func(history.Event)) {
	if p.RetryMode != "" || p.IsShareGroup {
		run := runRetryingListener
		if p.IsShareGroup {
			run = runShareListener
		}
		if err := run(ctx, p, record); err != nil {
			log.Fatal(err)
		}
		return
	}
	handler := workload.Handler{Random: workload.NewRandom(1), MaxDuration: 10 * time.Millisecond, FailureOneIn: 20}
	l := workload.Listener{
		Name: p.Name, Protocol: p.Protocol, Record: record, Order: p.Order,
		Config: listener.Config{
			Consumer: kconsumer.Config{
				Brokers: p.Brokers, GroupID: p.Group, SessionTimeout: p.SessionTimeout,
				HeartbeatInterval: shortInterval, AutoCommitInterval: 2 * shortInterval, FetchMaxWait: shortInterval,
			},
			Topics: []string{p.Topic}, Workers: 16, Batch: listener.Batching{Size: p.BatchSize}, CommitEach: p.CommitEach,
			Backoff: 10 * time.Millisecond,
		},
		Work: func(ctx context.Context, records []kconsumer.Record) (int, error) {
			if indexOfKey(records, p.BlockingKey) >= 0 {
				<-ctx.Done()
				return 0, ctx.Err()
			}
			if i := indexOfKey(records, p.FailingKey); i >= 0 {
				return i, listener.Partial(i, listener.RetryAfter(time.Second, nil))
			}
			return handler.Work(ctx, records)
		},
	}
	if err := l.Open(); err != nil {
		log.Fatal(err)
	}
	l.Run(ctx)
}

func indexOfKey(records []kconsumer.Record, key string) int {
	return slices.IndexFunc(records, func(r kconsumer.Record) bool { return key != "" && string(r.Key) == key })
}

// start returns once the process has finished a record.
func (run *recordedRun) start(p childParams) *workload.Process {
	run.T.Helper()
	p.Brokers = run.Brokers
	p.Topic = run.Topic
	p.Group = run.Group
	p.Protocol = workload.Protocol(run.Protocol)
	started, err := workload.Start(p.Name, p, &run.events)
	require.NoError(run.T, err)
	run.T.Cleanup(func() { started.End(syscall.SIGKILL) })
	run.waitForEvent(p.Name+" has finished a record", func(e history.Event) bool { return e.Kind == history.Finished && e.Member == p.Name })
	return started
}
