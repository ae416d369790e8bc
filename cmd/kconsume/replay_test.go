package main

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/cmd/kconsume/internal/admin"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

const (
	deadLetterTopic = "orders.dlt"
	replayTopic     = "g.retry.10s"
)

func newFailure(group string, offset int64, key, cause string) listener.Failure {
	record := kconsumer.Record{Topic: kafkatest.FakeTopic, Offset: offset, Key: []byte(key)}
	return listener.Failure{Record: record, Group: group, Attempts: 5, Err: errors.New(cause)}
}

// createDeadLetters creates group g with two retry topics, and a dead-letter topic. It writes one failure each hour, and ends
// an hour after the last.
func createDeadLetters(f *kafkatest.Fixture, failures ...listener.Failure) {
	f.CreateTopic(deadLetterTopic, 1, "max.message.bytes=2048")
	commitOffset(f, "g", f.Topic, 0, "")
	for _, topic := range []string{"g.retry.1m", replayTopic} {
		f.CreateTopic(topic, 1)
		commitOffset(f, "g", topic, 0, "")
	}
	for _, failure := range failures {
		putDeadLetter(f, failure)
		time.Sleep(time.Hour)
	}
}

func putDeadLetter(f *kafkatest.Fixture, failures ...listener.Failure) {
	producer := f.NewProducer()
	defer producer.Close()
	sink, err := kafkasink.New(producer, deadLetterTopic)
	require.NoError(f.T, err)
	for _, failure := range failures {
		require.NoError(f.T, sink.Put(f.T.Context(), failure))
	}
}

func buildReplayArgs(args ...string) []string {
	return append([]string{"replay", "-g", "g", "-t", deadLetterTopic, "--execute"}, args...)
}

func readReplayedOffsets(f *kafkatest.Fixture) []string {
	return strings.Fields(runSubcommand(f, "-t", replayTopic, "--from-beginning", "-e", "-f", "%{retry.offset}h "))
}

// rejectProduce returns a handler that fails each Produce request of one partition.
func rejectProduce(cause *kerr.Error) kafkatest.Handler {
	return func(x *kafkatest.Exchange) {
		request := x.Request.(*kmsg.ProduceRequest)
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: request.Topics[0].Topic, TopicID: request.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: cause.Code}},
		}}
		x.Reply(response)
	}
}

func TestReplay_SelectsByRangeAndFilter(t *testing.T) {
	for flags, expected := range map[string]string{
		"":                         "10 11 12 13",
		"-o1 --until-offset=3":     "11 12",
		"-o-1":                     "13",
		"-oend":                    "",
		"--since=210m --until=90m": "11 12",
		"--key=ada":                "10 12",
		"--error=time|503":         "10 11 13",
		"--source-topic=refunds":   "13",
		"--error=time -c1":         "10",
	} {
		t.Run(flags, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				refund := newFailure("g", 13, "cy", "timeout")
				refund.Record.Topic = "refunds"
				createDeadLetters(f, newFailure("g", 10, "ada", "timeout"), newFailure("g", 11, "bob", "status 503"),
					newFailure("g", 12, "ada", "invalid"), refund)
				runSubcommand(f, buildReplayArgs(strings.Fields(flags)...)...)
				assert.ElementsMatch(t, strings.Fields(expected), readReplayedOffsets(f))
			})
		})
	}
}

func TestReplay_SelectsEachOwnFailureOnce(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		otherTopic, invalidRetry := newFailure("", 4, "", ""), newFailure("g", 5, "", "")
		otherTopic.Record.Topic, invalidRetry.Record.Topic = "shipments", replayTopic
		createDeadLetters(f, newFailure("g", 1, "a\x1b", "x\ny"), newFailure("g", 1, "a\x1b", ""), newFailure("h", 2, "", ""),
			newFailure("", 3, "b", "z"), otherTopic, invalidRetry)
		f.ProduceSequence(deadLetterTopic, 1, 0)
		assert.Equal(t, `Replay 2 dead letters from orders.dlt to g.retry.10s, for group "g"

PARTITION  OFFSET  WRITTEN               SOURCE    SOURCE-OFFSET  KEY    ERROR
0          0       2000-01-01T00:00:00Z  orders-0  1              a\x1b  x\ny
0          3       2000-01-01T03:00:00Z  orders-0  3              b      z

Omitted: 1 as a duplicate
Omitted: 2 of another group
Omitted: 1 that is not a dead letter
Omitted: 1 whose retry headers were invalid
First invalid record: orders.dlt-0 at offset 6 is not a valid dead letter: header dlt.topic is missing
Included: 1 with no dlt.group header, from topics that the group has commits in

Replayed 2 dead letters.
`, runSubcommand(f, buildReplayArgs()...))
		assert.ElementsMatch(t, []string{"1", "3"}, readReplayedOffsets(f))
	})
}

func TestLetterScan_RefusesSelectionPastLimit(t *testing.T) {
	scan := newLetterScan(&admin.Group{ID: "g"}, letterFilter{errorPattern: regexp.MustCompile("timeout")})
	for n := range uint32(maxTrackedLetters - 1) {
		var key originKey
		binary.LittleEndian.PutUint32(key[:], n)
		scan.tracked[key] = true
	}
	selectLetter := func(offset, cause string) (bool, error) {
		var headers []kconsumer.Header
		for key, value := range map[string]string{
			kafkasink.HeaderTopic: "orders", kafkasink.HeaderPartition: "0", kafkasink.HeaderOffset: offset, kafkasink.HeaderTimestamp: "0",
			kafkasink.HeaderAttempts: "1", kafkasink.HeaderGroup: "g", kafkasink.HeaderError: cause,
		} {
			headers = append(headers, kconsumer.Header{Key: key, Value: []byte(value)})
		}
		_, isSelected, err := scan.selectLetter(kconsumer.Record{Topic: deadLetterTopic, Offset: 7, Headers: kconsumer.NewHeaders(headers...)})
		return isSelected, err
	}

	isSelected, err := selectLetter("1", "timeout")
	require.NoError(t, err)
	assert.True(t, isSelected)
	_, err = selectLetter("1", "timeout")
	require.NoError(t, err, "a duplicate does not count")
	_, err = selectLetter("2", "invalid")
	require.NoError(t, err, "a dead letter that the filter omits does not count")
	isSelected, err = selectLetter("3", "timeout")
	require.ErrorContains(t, err, "limited to 1000000 dead letters, and orders.dlt-0 at offset 7 exceeds that")
	assert.False(t, isSelected)
}

func TestReplay_RestoresFragmentedRecord(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		failure := newFailure("g", 7, "ada", "timeout")
		failure.Record.Value = make([]byte, 9000)
		_, _ = rand.Read(failure.Record.Value) // it never fails
		failure.Record.Headers = kconsumer.NewHeaders(kconsumer.Header{Key: "null"})
		createDeadLetters(f, failure)
		assert.Contains(t, runSubcommand(f, buildReplayArgs("-o1")...), "Omitted: 1 with fragments outside the range\n\nThere is nothing to change.")

		runSubcommand(f, buildReplayArgs()...)
		reader := f.NewAssignedConsumer(kconsumer.Config{}, kconsumer.TopicPartition{Topic: replayTopic})
		retry, err := retrytopic.Decode(kafkatest.PollRecords(t, reader, 1)[0], "g")
		require.NoError(t, err)
		assert.Equal(t, failure.Record, retry.Record)
		assert.Zero(t, retry.Attempts)
		assert.False(t, retry.Due.After(time.Now()))
	})
}

func TestReplay_KeepsKeyOrderAndStopsAtInitialEnd(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f)
		var failures []listener.Failure
		var expected []string
		for offset := range 30 {
			failures = append(failures, newFailure("g", int64(offset), "ada", ""))
			expected = append(expected, strconv.Itoa(offset))
		}
		putDeadLetter(f, failures...)
		failAgain := sync.OnceFunc(func() { putDeadLetter(f, newFailure("g", 99, "ada", "")) })
		f.Proxy.Handle(func(*kafkatest.Exchange) { failAgain() }, kmsg.Fetch)
		assert.Contains(t, runSubcommand(f, buildReplayArgs()...), "\nand 10 more\n")
		assert.Equal(t, expected, readReplayedOffsets(f))
	})
}

func TestReplay_ReportsProgressAfterFailedWrite(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f, newFailure("g", 10, "ada", ""), newFailure("g", 11, "ada", ""), newFailure("g", 12, "ada", ""))
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if f.Fake.PartitionInfo(replayTopic, 0).HighWatermark == 2 {
				rejectProduce(kerr.TopicAuthorizationFailed)(x)
			}
		}, kmsg.Produce)
		assert.Regexp(t, `retry topic "g.retry.10s": TOPIC_AUTHORIZATION_FAILED.*\n.*replayed 2 of 3 dead letters, including all up to offset 1 of partition 0`,
			runFailingSubcommand(f, buildReplayArgs()...))
	})
}

func TestReplay_ReportsProgressOfSlowRun(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f)
		for offset := range int64(5) {
			putDeadLetter(f, newFailure("g", offset, "ada", ""))
		}
		f.Proxy.Handle(func(*kafkatest.Exchange) { time.Sleep(4 * time.Second) }, kmsg.Produce)
		i := startSubcommand(f, buildReplayArgs()...)
		assert.Equal(t, exitClean, i.wait())
		assert.Equal(t, "kconsume: replayed 3 of 5 dead letters\n", i.stderr.String())
		runSubcommand(f, buildReplayArgs("--quiet")...)
	})
}

func TestReplay_RequiresRetryTopicOfGroup(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createDeadLetters(f, newFailure("h", 0, "ada", ""))
		commitOffset(f, "h", f.Topic, 0, "")
		assert.Contains(t, runFailingSubcommand(f, buildReplayArgs("-gh")...), `group "h" reads no retry topic: create h.retry.0s`)
		assert.Contains(t, runFailingSubcommand(f, buildReplayArgs("-gh", "--retry-topic=h.retry.0s")...), `topic "h.retry.0s" does not exist`)
		assert.Equal(t, exitUsage, startSubcommand(f, buildReplayArgs("-gh", "--retry-topic", replayTopic)...).wait())
		assert.Empty(t, readReplayedOffsets(f))
	})
}
