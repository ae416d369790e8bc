package command

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

func TestOperations_MoveOffsetsOnlyOfStoppedGroup(t *testing.T) {
	runPerGroupProtocol(t, 1, func(t *testing.T, runner commandRunner, topic, group, protocol string) {
		for hours := range time.Duration(6) {
			runner.Produce(&kgo.Record{Topic: topic, Value: []byte("order"), Timestamp: time.Now().Add((hours - 6) * time.Hour)})
		}
		member := []string{"-t", topic, "-g", group, "--from-beginning", "-Xgroup.protocol=" + protocol}
		assert.Len(t, runner.runForLines(append(member, "--until", "270m")...), 2)
		assert.EqualValues(t, 2, runner.Committed(group, topic)[0])
		assert.Regexp(t, `\n`+group+` +Empty +0 +4 +4 +0 +0\n$`, runner.runForOutput("lag", "--all-groups", "-t", topic))

		lines, leave := runner.start(append(member, "-Xauto.commit.interval.ms=3600000")...)
		defer leave()
		require.True(t, lines.Scan())
		assert.Regexp(t, `\n`+group+` .* consumer\n`, runner.runForOutput("groups"))
		for _, args := range [][]string{{"reset", "--to-start"}, {"skip", "-t", topic, "-p0", "-o2"}} {
			args = append(args, "-g", group)
			assert.Contains(t, runner.runForOutput(args...), "--execute would fail now")
			assert.Contains(t, runner.runExpectingFailure(runner.newCommand(append(args, "--execute")...)), "has 1 member")
		}
		assert.EqualValues(t, 2, runner.Committed(group, topic)[0])
		leave()

		for _, step := range []struct {
			args           []string
			expectedOffset int64
		}{
			{[]string{"reset", "--to-start"}, 0}, {[]string{"reset", "--to-end"}, 6}, {[]string{"reset", "--to-time=150m"}, 4},
			{[]string{"reset", "--shift-by=-3"}, 1}, {[]string{"reset", "--to-offset=3"}, 3}, {[]string{"skip", "-t", topic, "-p0", "-o3"}, 4},
		} {
			runner.runForOutput(append(step.args, "-g", group, "--execute")...)
			assert.Equal(t, step.expectedOffset, runner.Committed(group, topic)[0], step.args)
		}
		assert.Equal(t, []string{"4", "5"}, runner.runForLines(append(member, "-e", "-f", "%o ")...))
	})
}

func TestReplay_WritesOnlyOwnDeadLetters(t *testing.T) {
	runner := newCommandRunner(t)
	deadLetters, group := runner.NewTopic(1), kafkatest.UniqueName("group")
	retryTopic := group + ".retry.0s"
	runner.CreateTopic(retryTopic, 1)
	runner.runForOutput("reset", "-g", group, "-t", retryTopic, "--to-start", "--execute")
	sink, err := kafkasink.New(runner.NewProducer(), deadLetters)
	require.NoError(t, err)
	for offset, owner := range []string{"other", group} {
		record := kconsumer.Record{Topic: "orders", Offset: int64(offset), Key: []byte("ada")}
		require.NoError(t, sink.Put(t.Context(), listener.Failure{Record: record, Group: owner, Attempts: 3, Err: errors.New("timeout")}))
	}

	assert.Contains(t, runner.runForOutput("replay", "-g", group, "-t", deadLetters, "--since=1h", "--execute"), "Replayed 1 dead letter.")
	assert.Equal(t, "ada -1 orders 1 0\n",
		runner.runForOutput("-t", retryTopic, "--from-beginning", "-e", "-f", `%k %S %{retry.topic}h %{retry.offset}h %{retry.attempts}h\n`))
	assert.Regexp(t, `\n`+retryTopic+` +1 +\d +1\n`, runner.runForOutput("topics"))
}
