package listener_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// recordingSink writes retries to Kafka, and keeps dead letters in memory.
type recordingSink struct {
	*kafkasink.Sink
	letters kafkatest.Recorder[listener.Failure]
}

func (s *recordingSink) Put(ctx context.Context, f listener.Failure) error {
	return s.letters.Handle(ctx, f)
}

func formatRetryTopic(f *kafkatest.Fixture, groupID string, delay time.Duration) string {
	name, err := retrytopic.FormatName(groupID, delay)
	require.NoError(f.T, err)
	return name
}

// newRetryConfig creates the group's retry topics and its dead-letter topic, and returns a config that uses them.
func newRetryConfig(f *kafkatest.Fixture, groupID string, delays ...time.Duration) (listener.Config, *recordingSink) {
	for _, delay := range delays {
		f.CreateTopic(formatRetryTopic(f, groupID, delay), 1)
	}
	f.CreateTopic(groupID+".dlt", 1)
	sink, err := kafkasink.New(f.NewProducer(), groupID+".dlt")
	require.NoError(f.T, err)
	recording := &recordingSink{Sink: sink}
	config := listener.Config{Order: listener.Unordered, RetryDelays: delays, MaxAttempts: 1, DeadLetters: recording, OnError: ignoreError}
	config.Consumer.GroupID = groupID
	return config, recording
}

// newRetryRecord returns the record that retries the source offset in the fixture's retry topic for delay.
func newRetryRecord(f *kafkatest.Fixture, delay time.Duration, offset int64, retry retrytopic.Retry) *kgo.Record {
	retry.Record = kconsumer.Record{Topic: topic, Offset: offset}
	record := &kgo.Record{Topic: formatRetryTopic(f, group, delay), Value: []byte("v")}
	for _, header := range retry.EncodeHeaders() {
		record.Headers = append(record.Headers, kgo.RecordHeader(header))
	}
	return record
}

func failBeforeAttempt(attempt int) func(handlerCall) error {
	return func(call handlerCall) error {
		if call.attempt < attempt {
			return errBusy
		}
		return nil
	}
}

func TestRetryTopics_RecordPassesEachDelayAndThenIsDeadLettered(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		config, sink := newRetryConfig(f, group, 10*time.Second, 2*time.Minute)
		config.MaxAttempts = 2
		config.Order = listener.ByKey
		config.AllowRetryReordering = true
		var stalls kafkatest.Recorder[listener.Stall]
		config.OnStall = addTo(&stalls)
		produceRecords(f, 3, 1, 1)
		var calls callRecorder
		l := startListener(f, config, recordCalls(&calls, func(call handlerCall) error {
			if call.record.Offset == 1 {
				return errBusy
			}
			return nil
		}))
		time.Sleep(2 * time.Minute)
		stats := l.Stats()
		assert.Equal(t, [3]int64{1, 0, 0}, [3]int64{stats.WaitingInRetryTopics, stats.Lag, int64(stats.QueuedBytes)})
		require.NoError(t, l.Health())
		assert.EqualValues(t, 3, f.CommittedOffsets()[1])

		time.Sleep(time.Minute)
		failed := listCallsAt(&calls, 1)
		require.Len(t, failed, 4)
		for i, delay := range []time.Duration{0, 10 * time.Second, 2 * time.Minute} {
			assert.Equal(t, i+2, failed[i+1].attempt)
			assert.WithinRange(t, failed[i+1].at, failed[i].at.Add(delay), failed[i].at.Add(delay+200*time.Millisecond))
			assert.Equal(t, f.Partition(1), failed[i+1].record.TopicPartition())
			assert.Equal(t, failed[0].record.Timestamp, failed[i+1].record.Timestamp)
		}
		require.Len(t, sink.letters.All(), 1)
		letter := sink.letters.All()[0]
		assert.Equal(t, "handling orders-1 at offset 1: the database is busy", letter.Error())
		assert.Equal(t, 4, letter.Attempts)
		assert.Equal(t, listener.Totals{Finished: 3, Failures: 4, DeadLetters: 1, RetryTopicWrites: 2}, l.Stats().Totals)
		assert.Empty(t, stalls.All())
	})
}

func TestRetryTopics_RetryAfterUsesShortestSufficientDelayOrRepeatsLongest(t *testing.T) {
	for requested, expected := range map[time.Duration]struct {
		wait       time.Duration
		writeCount int64
	}{
		time.Second:       {time.Second, 0},
		10 * time.Second:  {10 * time.Second, 1},
		11 * time.Second:  {time.Minute, 1},
		125 * time.Second: {125 * time.Second, 3},
	} {
		kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			config, _ := newRetryConfig(f, group, 10*time.Second, time.Minute)
			produceRecords(f, 1, 1, 0)
			var calls callRecorder
			l := startListener(f, config, recordCalls(&calls, func(handlerCall) error {
				if calls.Len() == 1 {
					return listener.RetryAfter(requested, nil)
				}
				return nil
			}))
			time.Sleep(3 * time.Minute)
			require.Equal(t, 2, calls.Len())
			assert.WithinDuration(t, calls.All()[0].at.Add(expected.wait+time.Second), calls.All()[1].at, time.Second)
			assert.Equal(t, listener.Totals{Finished: 1, RetryTopicWrites: expected.writeCount}, l.Stats().Totals)
		})
	}
}

func TestRetryTopics_DueTimeHoldsWhenPartitionMoves(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		config, _ := newRetryConfig(f, group, time.Minute)
		produceRecords(f, 1, 1, 0)
		var calls callRecorder
		first := startListener(f, config, recordCalls(&calls, failBeforeAttempt(2)))
		time.Sleep(settleTime)
		startListener(f, config, recordCalls(&calls, failBeforeAttempt(2)))
		time.Sleep(settleTime)
		require.NoError(t, first.stop())
		time.Sleep(time.Minute)
		require.Equal(t, 2, calls.Len())
		assert.WithinDuration(t, calls.All()[0].at.Add(time.Minute+time.Millisecond), calls.All()[1].at, time.Millisecond)
	})
}

func TestRetryTopics_GroupsSeeOnlyTheirOwnRetriesEvenUnderPattern(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceRecords(f, 1, 1, 0)
		var calls [2]callRecorder
		var configs [2]listener.Config
		for i := range configs {
			configs[i], _ = newRetryConfig(f, "group"+strconv.Itoa(i), time.Second)
		}
		configs[0].Pattern = ".*"
		configs[1].Pattern = "orders"
		for i, config := range configs {
			startListener(f, config, recordCalls(&calls[i], failBeforeAttempt(2)))
		}
		time.Sleep(settleTime)
		assert.Equal(t, 2, calls[0].Len())
		assert.Equal(t, 2, calls[1].Len())
	})
}

func TestRetryTopics_StartAtEarliestOffsetUnderResetLatest(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		config, _ := newRetryConfig(f, group, time.Second)
		config.Consumer.AutoOffsetReset = kconsumer.ResetLatest
		produceRecords(f, 1, 1, 0)
		f.Produce(newRetryRecord(f, time.Second, 7, retrytopic.Retry{Group: group, Attempts: 1, Due: time.Now()}))
		time.Sleep(settleTime)
		assert.Equal(t, []int64{7}, consumeRemaining(f, config))
	})
}

func TestRetryTopics_UnusableTopicIsNamedAndKeepsCommit(t *testing.T) {
	for name, create := range map[string]func(*kafkatest.Fixture, string){
		"missing":   func(*kafkatest.Fixture, string) {},
		"too small": func(f *kafkatest.Fixture, name string) { f.CreateTopic(name, 1, "max.message.bytes=100") },
		"unauthorized": func(f *kafkatest.Fixture, name string) {
			f.CreateTopic(name, 1)
			f.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				f.Fake.KeepControl()
				produce := request.(*kmsg.ProduceRequest)
				response := produce.ResponseKind().(*kmsg.ProduceResponse)
				denied := []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}
				response.Topics = []kmsg.ProduceResponseTopic{{Topic: name, TopicID: produce.Topics[0].TopicID, Partitions: denied}}
				return response, nil, true
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				config, _ := newRetryConfig(f, group)
				config.RetryDelays = []time.Duration{time.Second}
				produceRecords(f, 1, 1, 0)
				create(f, "billing.retry.1s")
				var errs kafkatest.Recorder[error]
				config.OnError = addTo(&errs)
				var calls callRecorder
				l := startListener(f, config, recordCalls(&calls, failBeforeAttempt(2)))
				time.Sleep(90 * time.Second)
				require.ErrorContains(t, l.Health(), `"billing.retry.1s"`)
				assert.Regexp(t, `PutRetry failed: .*"billing.retry.1s"`, errors.Join(errs.All()...).Error())
				assert.Equal(t, 1, calls.Len())
				assert.Zero(t, f.CommittedOffsets()[0])
			})
		})
	}
}

func TestRetryTopics_RecordThatWasNotWrittenIsNotEarlyAfterRestart(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		config, _ := newRetryConfig(f, group)
		config.RetryDelays = []time.Duration{time.Minute} // its topic is missing
		produceRecords(f, 1, 1, 0)
		var calls callRecorder
		first := startListener(f, config, recordCalls(&calls, failBeforeAttempt(2)))
		time.Sleep(settleTime)
		require.NoError(t, first.stop())
		startListener(f, config, recordCalls(&calls, failBeforeAttempt(2)))
		time.Sleep(time.Minute)
		require.Equal(t, 2, calls.Len())
		assert.GreaterOrEqual(t, calls.All()[1].at.Sub(calls.All()[0].at), time.Minute)
	})
}

func TestRetryTopics_InvalidRecordIsDeadLetteredAndDelaysNoOther(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		config, sink := newRetryConfig(f, group, time.Minute)
		now := time.Now()
		f.Produce(
			&kgo.Record{Topic: "billing.retry.1m", Value: []byte("no headers")},
			newRetryRecord(f, time.Minute, 1, retrytopic.Retry{Group: "other", Due: now}),
			newRetryRecord(f, time.Minute, 2, retrytopic.Retry{Group: group, Due: now.AddDate(500, 0, 0)}),
			newRetryRecord(f, time.Minute, 3, retrytopic.Retry{Group: group, Due: now}),
		)
		assert.Equal(t, []int64{3}, consumeRemaining(f, config))
		require.Len(t, sink.letters.All(), 3)
		for _, letter := range sink.letters.All() {
			require.ErrorIs(t, letter.Err, retrytopic.ErrInvalid)
			assert.Equal(t, "billing.retry.1m", letter.Record.Topic)
		}
	})
}

func TestRetryTopics_RecordDoesNotGrowInHundredHops(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		config, _ := newRetryConfig(f, group, 100*time.Millisecond)
		for range 99 {
			config.RetryDelays = append(config.RetryDelays, 100*time.Millisecond)
		}
		f.Produce(&kgo.Record{Topic: topic, Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "retry.due", Value: []byte("own")}}})
		var calls callRecorder
		startListener(f, config, recordCalls(&calls, failBeforeAttempt(101)))
		time.Sleep(time.Minute)
		require.Equal(t, 101, calls.Len())
		first, last := calls.All()[0].record, calls.All()[100].record
		assert.Equal(t, first.Headers, last.Headers)
		assert.Equal(t, []byte{}, last.Key)
		assert.Nil(t, last.Value)
	})
}

func TestRetryTopics_WaitingRecordsBeyondMemoryLimitRunOnceAndOnTime(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		const recordCount = 600
		config, _ := newRetryConfig(f, group, time.Minute)
		config.MaxQueuedBytes = 20_000
		start := time.Now().Add(settleTime)
		computeDue := func(offset int64) time.Time { return start.Add(time.Duration(offset) * 10 * time.Millisecond) }
		var records []*kgo.Record
		for offset := range int64(recordCount) {
			records = append(records, newRetryRecord(f, time.Minute, offset, retrytopic.Retry{Group: group, Attempts: 1, Due: computeDue(offset)}))
		}
		f.Produce(records...)
		var calls callRecorder
		l := startListener(f, config, recordCalls(&calls, failBeforeAttempt(0)))
		time.Sleep(settleTime - time.Second)
		assert.EqualValues(t, recordCount, l.Stats().WaitingInRetryTopics)
		time.Sleep(settleTime + 5*time.Second)
		require.Equal(t, recordCount, calls.Len())
		for _, call := range calls.All() {
			require.WithinRange(t, call.at, computeDue(call.record.Offset), computeDue(call.record.Offset).Add(2*time.Second))
		}
		assert.EqualValues(t, recordCount, f.Committed(group, "billing.retry.1m")[0])
	})
}

func TestReplay_RecordStartsOverUnderKeyOrder(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		_, sink := newRetryConfig(f, group, 0)
		f.Produce(newRetryRecord(f, 0, 7, retrytopic.Retry{Group: group, Due: time.Now()}))
		var calls callRecorder
		config := listener.Config{Order: listener.ByKey, Replay: true, DeadLetters: sink, MaxAttempts: 3, OnError: ignoreError}
		startListener(f, config, recordCalls(&calls, failBeforeAttempt(9)))
		time.Sleep(settleTime)
		assert.Len(t, listCallsAt(&calls, 7), 3)
		require.Len(t, sink.letters.All(), 1)
		assert.Equal(t, topic, sink.letters.All()[0].Record.Topic)
	})
}

func TestNew_RejectsInvalidRetrySettings(t *testing.T) {
	for expected, change := range map[string]func(*listener.Config){
		"set Order to Unordered":      func(c *listener.Config) { c.Order = 0 },
		"to be a RetrySink":           func(c *listener.Config) { c.DeadLetters = listener.SinkFunc(c.DeadLetters.Put) },
		"must be ascending":           func(c *listener.Config) { c.RetryDelays = []time.Duration{time.Hour, time.Second} },
		"[0s] must be":                func(c *listener.Config) { c.RetryDelays = []time.Duration{0} },
		"cannot name a retry topic":   func(c *listener.Config) { c.Consumer.GroupID = strings.Repeat("a", 245) },
		"GroupID, which is empty":     func(c *listener.Config) { *c = listener.Config{Topics: c.Topics, Broadcast: true, Replay: true} },
		"excludes the retry topic":    func(c *listener.Config) { c.Topics, c.Pattern, c.ExcludePatterns = nil, ".*", []string{"bill.*"} },
		"AllowRetryReordering: requi": func(c *listener.Config) { c.RetryDelays, c.AllowRetryReordering = nil, true },
	} {
		config := listener.Config{Topics: []string{topic}, Order: listener.Unordered, RetryDelays: []time.Duration{time.Second}, DeadLetters: &recordingSink{Sink: new(kafkasink.Sink)}}
		config.Consumer = kconsumer.Config{Brokers: []string{"localhost:1"}, GroupID: group}
		change(&config)
		_, err := listener.New(config, listener.HandlerFunc(acceptRecord))
		assert.ErrorContains(t, err, expected)
	}
}
