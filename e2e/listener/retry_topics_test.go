package listener_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// handlerCall is one call of a handler.
type handlerCall struct {
	record  kconsumer.Record
	attempt int
	at      time.Time
}

type callRecorder = kafkatest.Recorder[handlerCall]

// failBeforeAttempt returns a handler that records each call, and succeeds from the given attempt on.
func failBeforeAttempt(calls *callRecorder, attempt int) listener.HandlerFunc {
	return func(ctx context.Context, r kconsumer.Record) error {
		calls.Add(handlerCall{r, listener.Attempt(ctx), time.Now()})
		if listener.Attempt(ctx) < attempt {
			return errHandler
		}
		return nil
	}
}

func formatRetryTopic(f *kafkatest.Fixture, group string, delay time.Duration) string {
	name, err := retrytopic.FormatName(group, delay)
	require.NoError(f.T, err)
	return name
}

// newRetryConfig creates the group's dead-letter topic, and returns a config with one retry, in a topic that the caller creates.
func newRetryConfig(f *kafkatest.Fixture, group string, delay time.Duration) (config listener.Config, retryTopic string) {
	f.CreateTopic(group+".dlt", 1)
	config = listener.Config{
		Order: listener.Unordered, MaxAttempts: 1, RetryDelays: []time.Duration{delay},
		DeadLetters: newSink(f, group+".dlt"), OnError: func(error) {},
	}
	config.Consumer.GroupID = group
	return config, formatRetryTopic(f, group, delay)
}

func waitForRetryCommit(f *kafkatest.Fixture, group, retryTopic string, offset int64) {
	f.T.Helper()
	waitUntil(f, "the retries are committed", func() bool { return f.Committed(group, retryTopic)[0] == offset })
}

func TestRetryTopics_DueTimeHoldsWhenPartitionMoves(t *testing.T) {
	const delay = 3 * time.Second
	t.Parallel()
	f := newFixture(t, 1)
	config, retryTopic := newRetryConfig(f, f.Group, delay)
	f.CreateTopic(retryTopic, 1)
	produceKeyed(f, 1, 0)
	var calls callRecorder
	first := startListener(f, config, failBeforeAttempt(&calls, 2))
	waitForCommits(f, map[int32]int64{0: 1})
	startListener(f, config, failBeforeAttempt(&calls, 2))
	first.stop()
	waitForRetryCommit(f, f.Group, retryTopic, 1)
	require.Equal(t, 2, calls.Len())
	assert.GreaterOrEqual(t, calls.All()[1].at.Sub(calls.All()[0].at), delay)
}

func TestRetryTopics_GroupsSeeOnlyTheirOwnRetriesEvenUnderPattern(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	produceKeyed(f, 1, 0)
	var calls [2]callRecorder
	var configs [2]listener.Config
	var retryTopics [2]string
	for i := range configs {
		configs[i], retryTopics[i] = newRetryConfig(f, fmt.Sprint(f.Group, "-", i), shortInterval)
		f.CreateTopic(retryTopics[i], 1)
	}
	for i, config := range configs {
		config = completeConfig(f, config)
		config.Topics = nil
		config.Pattern = f.Topic + "|" + strings.Join(retryTopics[:], "|")
		runListener(f, config, failBeforeAttempt(&calls[i], 2))
	}
	for i, config := range configs {
		for _, retryTopic := range retryTopics {
			waitForRetryCommit(f, config.Consumer.GroupID, retryTopic, 1)
		}
		assert.Equal(t, 2, calls[i].Len())
	}
}

func TestRetryTopics_StartAtEarliestOffsetUnderResetLatest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 1)
	config, retryTopic := newRetryConfig(f, f.Group, shortInterval)
	f.CreateTopic(retryTopic, 1)
	retry := retrytopic.Retry{Record: kconsumer.Record{Topic: f.Topic, Offset: 7}, Group: f.Group, Attempts: 1, Due: time.Now()}
	require.NoError(t, newSink(f, "").PutRetry(t.Context(), retryTopic, retry))
	config = completeConfig(f, config)
	config.Consumer.AutoOffsetReset = kconsumer.ResetLatest
	var handled recorder
	runListener(f, config, handled.Handle)
	waitForRecordCount(f, &handled, 1)
	assert.Equal(t, map[int32][]int64{0: {7}}, sortedOffsets(&handled))
}

func TestRetryTopics_UnusableTopicIsNamedAndKeepsCommit(t *testing.T) {
	problems := []string{"missing", "too small"}
	if *isLong {
		problems = append(problems, "unauthorized")
	}
	runInParallel(t, problems, func(t *testing.T, problem string) {
		f := newFixture(t, 1)
		if problem == "unauthorized" {
			f, _ = startDedicatedBroker(t, "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "allow.everyone.if.no.acl.found=true")
		}
		config, retryTopic := newRetryConfig(f, f.Group, shortInterval)
		switch problem {
		case "too small":
			f.CreateTopic(retryTopic, 1, "max.message.bytes=100")
		case "unauthorized":
			f.CreateTopic(retryTopic, 1)
			readOnly := kadm.NewACLs().Topics(retryTopic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead).Allow("User:ANONYMOUS")
			_, err := f.Admin.CreateACLs(t.Context(), readOnly)
			require.NoError(t, err)
			producer := f.NewProducer()
			waitUntil(f, "the ACL applies", func() bool {
				return producer.ProduceSync(t.Context(), &kgo.Record{Topic: retryTopic}).FirstErr() != nil
			})
		}
		var err error
		config.DeadLetters, err = kafkasink.New(f.NewProducer(kgo.UnknownTopicRetries(0)), f.Group+".dlt")
		require.NoError(t, err)
		var errs kafkatest.Recorder[error]
		config.OnError = func(err error) { errs.Add(err) }
		produceKeyed(f, 1, 0)
		var calls callRecorder
		l := startListener(f, config, failBeforeAttempt(&calls, 2))
		waitUntil(f, "the failed write is reported", func() bool {
			return slices.ContainsFunc(errs.All(), func(err error) bool {
				failure, isFailure := errors.AsType[*listener.Failure](err)
				return isFailure && failure.Record.Topic == f.Topic && strings.Contains(err.Error(), `PutRetry failed`) && strings.Contains(err.Error(), retryTopic)
			})
		})
		l.stop()
		assert.Equal(t, 1, calls.Len())
		assert.Zero(t, f.CommittedOffsets()[0])
	})
}

func TestRetryTopics_TombstoneDoesNotGrowWithEachHop(t *testing.T) {
	const delay = time.Millisecond
	hopCount := 9
	if *isLong {
		hopCount = 100
	}
	t.Parallel()
	f := newFixture(t, 1)
	config, retryTopic := newRetryConfig(f, f.Group, delay)
	config.RetryDelays = slices.Repeat(config.RetryDelays, hopCount)
	f.CreateTopic(retryTopic, 1)
	f.Produce(&kgo.Record{Topic: f.Topic, Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "null"}}})
	var calls callRecorder
	startListener(f, config, failBeforeAttempt(&calls, hopCount+1))
	waitForRetryCommit(f, f.Group, retryTopic, int64(hopCount))

	require.Equal(t, hopCount+1, calls.Len())
	first, last := calls.All()[0].record, calls.All()[hopCount].record
	assert.Equal(t, first.Headers, last.Headers)
	assert.Equal(t, [][]byte{{}, nil}, [][]byte{last.Key, last.Value})
	stored := readPartition(f, retryTopic)
	assert.Equal(t, stored[0].Size()+len(strconv.Itoa(hopCount))-1, stored[hopCount-1].Size(), "only the attempt count has more digits")
}
