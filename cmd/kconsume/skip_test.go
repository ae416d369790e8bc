package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

func buildSkipArgs(topic, offset string, args ...string) []string {
	return append([]string{"skip", "-g", "g", "-t", topic, "-p", "0", "-o", offset, "--execute"}, args...)
}

func TestSkip_RepeatsAndDropsNoOtherRecord(t *testing.T) {
	for offset, expected := range map[string][]int64{"2": {5, 7, 1000}, "5": {2, 7, 1000}, "1000": {2, 5, 7}} {
		t.Run(offset, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				produceKeyedRecords(f, 1000)
				runListener(f, 2, 5, 7)
				produceKeyedRecords(f, 1)
				assert.Regexp(t, ` 1001 +4 +3\n(?s:.*)\nSkipped 1 record.\n$`, runSubcommand(f, buildSkipArgs(f.Topic, offset)...))
				assert.Contains(t, runSubcommand(f, buildSkipArgs(f.Topic, offset)...), "has already finished")
				assert.Equal(t, expected, runListener(f))
			})
		})
	}
}

func TestSkip_AdvancesCommitOfOtherClient(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 5, 0)
		commitOffset(f, "g", f.Topic, 2, "")
		assert.NotContains(t, runSubcommand(f, buildSkipArgs(f.Topic, "2")...), "only package listener")
		assert.Equal(t, map[int32]int64{0: 3}, f.Committed("g", f.Topic))
		assert.Contains(t, runSubcommand(f, buildSkipArgs(f.Topic, "4")...), "only package listener")
	})
}

func TestSkip_RefusesOffsetWithNoRecord(t *testing.T) {
	kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
		f.OpenTransaction(f.Topic, 0)(kgo.TryCommit)
		commitOffset(f, "g", f.Topic, 0, "")
		assert.Contains(t, runFailingSubcommand(f, buildSkipArgs(f.Topic, "1")...), "orders-0 has no record at offset 1")
		assert.Contains(t, runFailingSubcommand(f, buildSkipArgs(f.Topic, "2")...), "orders-0 has no offset 2")
		assert.Contains(t, runFailingSubcommand(f, buildSkipArgs(f.Topic, "0", "-p1")...), "has no commit in orders-1")
		f.Proxy.Handle(kafkatest.Drop, kmsg.Fetch)
		assert.Contains(t, runFailingSubcommand(f, buildSkipArgs(f.Topic, "0")...), "no record at offset 0 within 15s")
		assert.Equal(t, map[int32]int64{0: 0}, f.Committed("g", f.Topic))
	})
}

func TestSkip_CommitsOnlyAfterDeadLetterIsStored(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f)
		sink, err := kafkasink.New(f.NewProducer(), "")
		require.NoError(t, err)
		retry := retrytopic.Retry{Record: newFailure("g", 70, "ada", "").Record, Group: "g", Attempts: 3, Due: time.Now()}
		require.NoError(t, sink.PutRetry(t.Context(), replayTopic, retry))
		args := buildSkipArgs(replayTopic, "0", "--dead-letter", deadLetterTopic)

		remove := f.Proxy.Handle(rejectProduce(kerr.TopicAuthorizationFailed), kmsg.Produce)
		assert.Contains(t, runFailingSubcommand(f, args...), `writing to topic "orders.dlt": TOPIC_AUTHORIZATION_FAILED`)
		assert.Equal(t, map[int32]int64{0: 0}, f.Committed("g", replayTopic))

		remove()
		runSubcommand(f, args...)
		assert.Equal(t, map[int32]int64{0: 1}, f.Committed("g", replayTopic))
		assert.Equal(t, "ada dlt.topic=orders,dlt.partition=0,dlt.offset=70,dlt.timestamp=0,dlt.error=skipped with kconsume,dlt.attempts=3,dlt.group=g",
			runSubcommand(f, "-t", deadLetterTopic, "--from-beginning", "-e", "-f", "%k %h"))
	})
}
