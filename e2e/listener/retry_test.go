//go:build unix

package listener_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/e2e/workload"
	"github.com/kafkaconsumer/kafka-consumer/internal/history"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// retryDelay outlasts shortSessionTimeout, so that a record that runs at its successor's start is early.
const retryDelay = 5 * time.Second

var errUnavailable = errors.New("the dependency is unavailable")

// retryMode is how a child process retries each record's failed first attempt.
type retryMode string

const (
	retryInPlace retryMode = "in place"
	retryOnTopic retryMode = "on a retry topic"
	// retryUncommitted is retryOnTopic, but PutRetry does not return after its write.
	retryUncommitted retryMode = "killed between write and commit"
)

// blockingSink records a Logged event after each retry's write, and then blocks.
type blockingSink struct {
	*kafkasink.Sink
	record func(history.Event)
}

func (s blockingSink) PutRetry(ctx context.Context, topic string, retry retrytopic.Retry) error {
	if err := s.Sink.PutRetry(ctx, topic, retry); err != nil {
		return err
	}
	s.record(history.Event{Kind: history.Logged, Text: string(retryUncommitted)})
	<-ctx.Done()
	return ctx.Err()
}

// runRetryingListener records each call as Dropped or Finished, with its attempt number as Call.
func runRetryingListener(ctx context.Context, p childParams, record func(history.Event)) error {
	config := listener.Config{Topics: []string{p.Topic}, Order: listener.Unordered, OnError: func(error) {}, Consumer: kconsumer.Config{
		Brokers: p.Brokers, GroupID: p.Group, SessionTimeout: p.SessionTimeout, AutoOffsetReset: kconsumer.ResetEarliest,
		HeartbeatInterval: shortInterval, AutoCommitInterval: shortInterval,
	}}
	failure := listener.RetryAfter(retryDelay, errUnavailable)
	if p.RetryMode != retryInPlace {
		producer, err := kgo.NewClient(kgo.SeedBrokers(p.Brokers...))
		if err != nil {
			return err
		}
		defer producer.Close()
		sink, err := kafkasink.New(producer, "")
		if err != nil {
			return err
		}
		config.DeadLetters = sink
		if p.RetryMode == retryUncommitted {
			config.DeadLetters = blockingSink{sink, record}
		}
		config.RetryDelays = []time.Duration{retryDelay}
		config.MaxAttempts = 1
		failure = errUnavailable
	}
	l, err := listener.New(config, listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		e := history.Event{Kind: history.Finished, Member: p.Name, Partition: r.TopicPartition(), Offset: r.Offset, Call: int64(listener.Attempt(ctx))}
		if e.Call > 1 {
			record(e)
			return nil
		}
		e.Kind = history.Dropped
		record(e)
		return failure
	}))
	if err != nil {
		return err
	}
	return l.Run(ctx)
}

func TestRetry_SIGKILLLosesNoRetryAndRunsNoneEarly(t *testing.T) {
	runInParallel(t, []retryMode{retryInPlace, retryOnTopic, retryUncommitted}, func(t *testing.T, mode retryMode) {
		f := newFixture(t, 1)
		retryTopic, err := retrytopic.FormatName(f.Group, retryDelay)
		require.NoError(t, err)
		f.CreateTopic(retryTopic, 2)
		f.CreateTopic(f.Topic+".dlt", 1)
		produceKeyed(f, 1, 0)
		var events history.Recorder
		start := func(name string, mode retryMode, sessionTimeout time.Duration) *workload.Process {
			p := childParams{Name: name, RetryMode: mode, SessionTimeout: sessionTimeout, Brokers: f.Brokers, Topic: f.Topic, Group: f.Group}
			process, err := workload.Start(name, p, &events)
			require.NoError(t, err)
			t.Cleanup(func() { process.End(syscall.SIGKILL) })
			return process
		}
		listEvents := func(kind history.Kind, text string) history.History {
			return slices.DeleteFunc(events.History(), func(e history.Event) bool { return e.Kind != kind || e.Text != text })
		}

		killed := start("killed", mode, shortSessionTimeout)
		waitUntil(f, "the retry is stored", func() bool {
			if mode == retryOnTopic {
				return f.CommittedOffsets()[0] == 1
			}
			isWritten := len(listEvents(history.Logged, string(retryUncommitted))) > 0
			return strings.Contains(fetchCommitMetadata(f), "finished=") && (isWritten || mode == retryInPlace)
		})
		killed.End(syscall.SIGKILL)
		expectedCount := 1
		if mode == retryUncommitted { // both the source record and its copy are retried
			mode = retryOnTopic
			expectedCount = 2
		}
		start("successor", mode, longSessionTimeout)
		waitUntil(f, "the retries have succeeded", func() bool { return len(listEvents(history.Finished, "")) >= expectedCount })

		failures := listEvents(history.Dropped, "")
		require.Len(t, failures, 1)
		for _, success := range listEvents(history.Finished, "") {
			assert.Equal(t, fmt.Sprint(f.Partition(0), 0, 2), fmt.Sprint(success.Partition, success.Offset, success.Call))
			assert.GreaterOrEqual(t, success.At.Sub(failures[0].At), retryDelay)
		}
	})
}

func TestSkip_PoisonRecordBehindManyOfItsKeyRepeatsNoOther(t *testing.T) {
	const recordCount = 30_000
	t.Parallel()
	f := newFixture(t, 1)
	records := make([]*kgo.Record, recordCount)
	for i := range records {
		records[i] = &kgo.Record{Topic: f.Topic, Key: []byte(strconv.Itoa(i % 2))}
	}
	f.Produce(records...)
	var handled recorder
	config := listener.Config{Order: listener.ByKey}
	first := startListener(f, config, recordExcept(&handled, hasOffset(0)))
	waitForRecordCount(f, &handled, recordCount/2)
	first.stop()

	second := startListener(f, config, recordExcept(&handled, hasOffset(0)))
	waitUntil(f, "the record is skipped", func() bool { return second.Skip(f.Partition(0), 0) == nil })
	require.ErrorIs(t, second.Seek(f.Partition(0), recordCount+1), kconsumer.ErrOffsetOutOfRange)
	waitForCommits(f, map[int32]int64{0: recordCount})
	assert.True(t, slices.Equal(kafkatest.OffsetRange(1, recordCount), sortedOffsets(&handled)[0]), "%d records were handled", handled.Len())
}
