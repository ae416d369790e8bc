package listener_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// shareFixture is a share group with kfake's delivery limit of 5, and a config that records dead letters.
type shareFixture struct {
	*kafkatest.Fixture
	config  listener.Config
	letters kafkatest.Recorder[listener.Failure]
}

func runOnShareGroup(t *testing.T, recordCount int, test func(*testing.T, *shareFixture)) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, fixture *kafkatest.Fixture) {
		f := &shareFixture{Fixture: fixture}
		f.CreateShareGroup()
		f.config = listener.Config{ShareGroup: true, DeliveryLimit: 5, DeadLetters: listener.SinkFunc(f.letters.Handle), OnError: ignoreError}
		produceRecords(fixture, recordCount, 1, 0)
		test(t, f)
	})
}

func (f *shareFixture) start(handler listener.HandlerFunc) *runningListener {
	return startListener(f.Fixture, f.config, handler)
}

func (f *shareFixture) requireNoRedelivery() {
	f.T.Helper()
	letterCount := f.letters.Len()
	require.Empty(f.T, consumeRemaining(f.Fixture, f.config))
	require.Equal(f.T, letterCount, f.letters.Len())
}

func TestShareGroup_SuccessAcceptsAndErrorRetriesReleasesAndDeadLetters(t *testing.T) {
	runOnShareGroup(t, 10, func(t *testing.T, f *shareFixture) {
		var calls callRecorder
		l := f.start(recordCalls(&calls, func(call handlerCall) error {
			return map[int64]error{3: errBusy, 5: listener.Permanent(errBusy)}[call.record.Offset]
		}))
		time.Sleep(3 * time.Minute)
		require.NoError(t, l.Health())
		require.NoError(t, l.stop())

		require.Equal(t, 9+12, calls.Len())
		for i, call := range listCallsAt(&calls, 3) {
			assert.Equal(t, [2]int{i + 1, i/3 + 1}, [2]int{call.attempt, int(call.record.DeliveryCount)})
		}
		require.Equal(t, 2, f.letters.Len())
		for i, expected := range [][2]int{{5, 1}, {3, 12}} {
			letter := f.letters.All()[i]
			assert.Equal(t, expected, [2]int{int(letter.Record.Offset), letter.Attempts})
			require.ErrorIs(t, letter.Err, errBusy)
		}
		assert.Equal(t, listener.Totals{Finished: 10, Failures: 13, DeadLetters: 2, Released: 3}, l.Stats().Totals)
		f.requireNoRedelivery()
	})
}

func TestShareGroup_RetryAfterWaitsInPlace(t *testing.T) {
	runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
		f.config.MaxAttempts = 1
		var calls callRecorder
		f.start(recordCalls(&calls, func(call handlerCall) error {
			if call.attempt == 1 {
				return listener.RetryAfter(time.Minute, errBusy)
			}
			return nil
		}))
		time.Sleep(2 * time.Minute)
		require.Equal(t, 2, calls.Len())
		assert.Equal(t, time.Minute, calls.All()[1].at.Sub(calls.All()[0].at))
		assert.EqualValues(t, 1, calls.All()[1].record.DeliveryCount)
	})
}

// useUpDeliveries stops a listener during each of the record's first four deliveries.
func (f *shareFixture) useUpDeliveries() {
	f.config.ShutdownTimeout = time.Second
	for range 4 {
		l := f.start(blockAt(new(recordRecorder), 0))
		time.Sleep(settleTime)
		require.NoError(f.T, l.stop())
	}
	require.Zero(f.T, f.letters.Len())
}

func TestShareGroup_LastDeliveryGoesToDeadLettersUnhandled(t *testing.T) {
	for name, isPaused := range map[string]bool{"running": false, "at shutdown": true} {
		t.Run(name, func(t *testing.T) {
			runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
				f.useUpDeliveries()
				var l *runningListener
				var started sync.WaitGroup
				started.Add(1)
				if isPaused { // after the record is acquired, and before it is queued
					f.config.Consumer.Trace.PollDone = func(_ context.Context, info kconsumer.PollInfo) {
						started.Wait()
						if info.Records.Len() > 0 {
							l.PauseAll()
						}
					}
				}
				var handled recordRecorder
				l = f.start(handled.Handle)
				started.Done()
				time.Sleep(settleTime)
				assert.Equal(t, isPaused, f.letters.Len() == 0)
				require.NoError(t, l.stop())
				assert.Zero(t, handled.Len())
				require.Equal(t, 1, f.letters.Len())
				require.ErrorIs(t, f.letters.All()[0].Err, listener.ErrLastDelivery)
			})
		})
	}
}

func TestShareGroup_RunReportsLastDeliveryThatSinkRefuses(t *testing.T) {
	runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
		f.useUpDeliveries()
		f.config.DeadLetters = listener.SinkFunc(func(context.Context, listener.Failure) error { return errBusy })
		l := f.start(acceptRecord)
		time.Sleep(settleTime)
		require.ErrorContains(t, l.stop(), "the broker discards it")
	})
}

func TestShareGroup_HandlerSlowerThanMaxPollIntervalRunsOnce(t *testing.T) {
	runOnShareGroup(t, 3, func(t *testing.T, f *shareFixture) {
		f.config.Workers = 1
		f.config.Consumer.MaxPollInterval = time.Minute
		var handled recordRecorder
		l := f.start(delayBy(&handled, 3*time.Minute))
		time.Sleep(9*time.Minute + settleTime)
		require.NoError(t, l.stop())
		require.Equal(t, kafkatest.OffsetRange(0, 3), listSortedOffsets(&handled, 0))
		assert.False(t, slices.ContainsFunc(handled.All(), func(r kconsumer.Record) bool { return r.DeliveryCount > 1 }))
	})
}

func TestShareGroup_LostLockCancelsHandler(t *testing.T) {
	runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
		var causes kafkatest.Recorder[error]
		l := f.start(func(ctx context.Context, r kconsumer.Record) error {
			if r.DeliveryCount == 1 {
				<-ctx.Done()
				causes.Add(context.Cause(ctx))
			}
			return ctx.Err()
		})
		time.Sleep(settleTime)
		restore := f.Proxy.Handle(kafkatest.Drop, kmsg.ShareFetch, kmsg.ShareAcknowledge)
		time.Sleep(time.Minute)
		require.Equal(t, []error{kconsumer.ErrLockLost}, causes.All())
		restore()
		time.Sleep(2 * time.Minute)
		assert.Equal(t, listener.Totals{Finished: 1}, l.Stats().Totals)
	})
}

func TestShareGroup_PauseAllAcquiresNothingAndStaysHealthy(t *testing.T) {
	runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
		f.config.Consumer.MaxPollInterval = time.Minute
		var handled recordRecorder
		l, err := listener.New(withDefaults(f.Fixture, f.config), listener.HandlerFunc(handled.Handle))
		require.NoError(t, err)
		l.PauseAll()
		runListener(f.Fixture, l)
		time.Sleep(3 * time.Minute)
		require.NoError(t, l.Health())
		assert.Zero(t, l.ConsumerStatus().Stats().Share.Acquired)
		l.ResumeAll()
		time.Sleep(settleTime)
		assert.Equal(t, 1, handled.Len())
	})
}

func TestShareGroup_StuckRecordStallsUntilSkippedOrDeadLettered(t *testing.T) {
	runOnShareGroup(t, 3, func(t *testing.T, f *shareFixture) {
		l := f.start(blockAt(new(recordRecorder), 0, 1))
		time.Sleep(2 * time.Minute)
		require.ErrorIs(t, l.Health(), listener.ErrPartitionStalled)
		require.ErrorIs(t, l.Skip(f.Partition(0), 2), listener.ErrNotQueued)
		require.NoError(t, l.Skip(f.Partition(0), 0))
		require.NoError(t, l.DeadLetter(t.Context(), f.Partition(0), 1))
		time.Sleep(settleTime)
		require.NoError(t, l.Health())
		require.NoError(t, l.stop())
		assert.Equal(t, listener.Totals{Finished: 1, DeadLetters: 1, ManualSkips: 2}, l.Stats().Totals)
		f.requireNoRedelivery()
	})
}

func TestShareGroup_BatchHandlerIsolatesFailingRecord(t *testing.T) {
	runOnShareGroup(t, 100, func(t *testing.T, f *shareFixture) {
		f.config.CommitEach = true
		var handled recordRecorder
		l := startBatchListener(f.Fixture, f.config, func(_ context.Context, records []kconsumer.Record) error {
			if slices.ContainsFunc(records, func(r kconsumer.Record) bool { return r.Offset == 99 }) {
				return errBusy
			}
			handled.Add(records...)
			return nil
		})
		time.Sleep(3 * time.Minute)
		require.NoError(t, l.stop())
		assert.Equal(t, kafkatest.OffsetRange(0, 99), listSortedOffsets(&handled, 0))
		assert.Equal(t, 1, f.letters.Len())
		f.requireNoRedelivery()
	})
}

func TestShareGroup_DeniedDeliveryLimitEndsRunBeforeAnyRecord(t *testing.T) {
	runOnShareGroup(t, 1, func(t *testing.T, f *shareFixture) {
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward().(*kmsg.DescribeConfigsResponse)
			response.Resources[0].ErrorCode = kerr.GroupAuthorizationFailed.Code
			x.Reply(response)
		}, kmsg.DescribeConfigs)
		f.config.DeliveryLimit = 0
		l := f.start(acceptRecord)
		err := l.waitForResult()
		require.ErrorIs(t, err, kerr.GroupAuthorizationFailed)
		require.ErrorContains(t, err, "Config.DeliveryLimit")
		assert.Zero(t, l.ConsumerStatus().Stats().Share.Acquired)
	})
}

func TestShareGroup_ShutdownEndsWithin25SecondsWithFrozenBroker(t *testing.T) {
	runOnShareGroup(t, 2, func(t *testing.T, f *shareFixture) {
		l := f.start(blockAt(new(recordRecorder), 1))
		time.Sleep(settleTime)
		f.Proxy.Handle(kafkatest.Drop)
		start := time.Now()
		require.Error(t, l.stop())
		assert.LessOrEqual(t, time.Since(start), 25*time.Second)
	})
}

func TestShareGroup_SettingOrMethodThatCannotApplyIsNamed(t *testing.T) {
	var errs kafkatest.Recorder[error]
	valid := listener.Config{
		Consumer: kconsumer.Config{Brokers: []string{"localhost:1"}, GroupID: group}, Topics: []string{topic},
		ShareGroup: true, DeadLetters: listener.SinkFunc(new(kafkatest.Recorder[listener.Failure]).Handle), OnError: addTo(&errs),
	}
	for field, change := range map[string]func(*listener.Config){
		"DeadLetters":                   func(c *listener.Config) { c.DeadLetters = nil },
		"Order":                         func(c *listener.Config) { c.Order = listener.ByKey },
		"Pattern":                       func(c *listener.Config) { c.Topics, c.Pattern = nil, ".*" },
		"RetryDelays":                   func(c *listener.Config) { c.RetryDelays = []time.Duration{time.Second} },
		"Replay":                        func(c *listener.Config) { c.Replay = true },
		"MaxQueuedRecords":              func(c *listener.Config) { c.MaxQueuedRecords = 1 },
		"RevokeTimeout":                 func(c *listener.Config) { c.RevokeTimeout = time.Second },
		"Broadcast":                     func(c *listener.Config) { c.Broadcast = true },
		"Store":                         func(c *listener.Config) { c.Store = frozenStore{} },
		"DeliveryLimit":                 func(c *listener.Config) { c.ShareGroup, c.DeliveryLimit = false, 5 },
		"AutoOffsetReset":               func(c *listener.Config) { c.Consumer.AutoOffsetReset = kconsumer.ResetEarliest },
		"Consumer.ShareAcknowledgeMode": func(c *listener.Config) { c.Consumer.ShareAcknowledgeMode = kconsumer.AcknowledgeImplicit },
	} {
		config := valid
		change(&config)
		_, err := listener.New(config, listener.HandlerFunc(acceptRecord))
		configErr, isConfigErr := errors.AsType[*kconsumer.ConfigError](err)
		require.True(t, isConfigErr, field)
		assert.Equal(t, field, configErr.Field)
	}

	l, err := listener.New(valid, listener.HandlerFunc(acceptRecord))
	require.NoError(t, err)
	tp := kconsumer.TopicPartition{Topic: topic}
	l.Pause(tp)
	l.Resume(tp)
	errs.Add(l.Seek(tp, 0))
	for i, method := range []string{"Pause", "Resume", "Seek"} {
		require.ErrorIs(t, errs.All()[i], errors.ErrUnsupported)
		require.ErrorContains(t, errs.All()[i], "Listener."+method+" cannot be used with Config.ShareGroup")
	}
	assert.Panics(t, func() { l.Consumer() })
}
