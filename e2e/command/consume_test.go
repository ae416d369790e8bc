package command

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestGroup_PrintsEachRecordOnceAcrossRuns(t *testing.T) {
	runner := newCommandRunner(t)
	topic, group := runner.NewTopic(3), kafkatest.UniqueName("group")
	args := []string{"-t", topic, "-g", group, "--from-beginning", "--until-end"}
	runner.ProduceSequence(topic, 3, 0, 2)
	assert.ElementsMatch(t, []string{"0", "1", "2", "0", "1", "2"}, runner.runForLines(args...))
	assert.Empty(t, runner.runForLines(args...))

	runner.ProduceSequence(topic, 2, 1)
	assert.Equal(t, []string{"0", "1"}, runner.runForLines(args...))
	assert.Equal(t, map[int32]int64{0: 3, 1: 2, 2: 3}, runner.Committed(group, topic))
}

func TestUntilEnd_SkipsAbortedAndControlRecords(t *testing.T) {
	runner := newCommandRunner(t)
	ctx, topic := kafkatest.Context(t), runner.NewTopic(2)
	producer := runner.NewProducer(kgo.TransactionalID(kafkatest.UniqueName("writer")), kgo.DefaultProduceTopic(topic))
	produceTransaction := func(value string, outcome kgo.TransactionEndTry) {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
		require.NoError(t, producer.EndTransaction(ctx, outcome))
	}
	produceTransaction("committed", kgo.TryCommit)
	produceTransaction("aborted", kgo.TryAbort)
	kafkatest.WaitUntil(t, "both control records are written", func() bool {
		ends, err := runner.Admin.ListCommittedOffsets(ctx, topic)
		return err == nil && ends[topic][0].Offset == 4
	})

	assert.Equal(t, []string{"committed"}, runner.runForLines("-t", topic, "--from-beginning", "--until-end"))
	assert.Empty(t, runner.runForLines("-t", topic, "--until-end"))
	assert.Equal(t, []string{"committed", "aborted"}, runner.runForLines("-t", topic, "-o", "0", "-e", "-Xisolation.level=read_uncommitted"))
}

func TestGroup_CommitsAndLeavesOnInterrupt(t *testing.T) {
	runner := newCommandRunner(t)
	topic, group := runner.NewTopic(1), kafkatest.UniqueName("group")
	lines, stop := runner.start("-t", topic, "-g", group, "--from-beginning")
	defer stop()
	for _, value := range []string{"first", "second"} {
		runner.Produce(&kgo.Record{Topic: topic, Value: []byte(value)})
		require.True(t, lines.Scan())
		assert.Equal(t, value, lines.Text())
	}

	stop()
	assert.Equal(t, map[int32]int64{0: 2}, runner.Committed(group, topic))
	assert.Contains(t, runner.runForOutput("lag", "-g", group), "Empty, 0 members")
}

func TestConsume_FailsOnMissingTopic(t *testing.T) {
	runner := newCommandRunner(t)
	assert.Equal(t, "kconsume: topic \"no-such-topic\" does not exist\n", runner.runExpectingFailure(runner.newCommand("-t", "no-such-topic")))
}

func TestJSON_PreservesBinaryDataNullsAndRepeatedHeaders(t *testing.T) {
	runner := newCommandRunner(t)
	topic, now := runner.NewTopic(1), time.Now()
	headers := []kgo.RecordHeader{{Key: "h", Value: []byte{}}, {Key: "h"}, {Key: "h", Value: []byte{0x80}}}
	runner.Produce(
		&kgo.Record{Topic: topic, Timestamp: now, Key: []byte{}, Headers: headers},
		&kgo.Record{Topic: topic, Timestamp: now, Value: []byte{}},
		&kgo.Record{Topic: topic, Timestamp: now, Key: []byte("é\n"), Value: []byte{0xff, 0}})
	var expected string
	for offset, fields := range []string{
		`"key":"","value":null,"headers":[{"key":"h","value":""},{"key":"h","value":null},{"key":"h","value":{"base64":"gA=="}}]`,
		`"key":null,"value":"","headers":[]`,
		`"key":"é\n","value":{"base64":"/wA="},"headers":[]`,
	} {
		expected += fmt.Sprintf(`{"topic":%q,"partition":0,"offset":%d,"timestamp":%d,"timestamp_type":"create",%s}`+"\n",
			topic, offset, now.UnixMilli(), fields)
	}
	assert.Equal(t, expected, runner.runForOutput("-t", topic, "--from-beginning", "-e", "--json"))
}

func TestConsume_StartOffsetAndSelectionFlags(t *testing.T) {
	runner := newCommandRunner(t)
	topic := runner.NewTopic(2)
	for _, hours := range []time.Duration{5, 4, 3, 1} {
		for partition := range int32(2) {
			runner.Produce(&kgo.Record{Topic: topic, Partition: partition, Timestamp: time.Now().Add(-hours * time.Hour)})
		}
	}
	readOffsets := func(args ...string) []string { return runner.runForLines(append(args, "-e", "-f", `%p:%o\n`)...) }
	assert.Equal(t, []string{"1:2", "1:3"}, readOffsets("-t", topic, "-p", "1", "-o", "2"))
	assert.ElementsMatch(t, []string{"0:3", "1:3"}, readOffsets("-t", topic, "--since", "2h"))
	assert.ElementsMatch(t, []string{"0:3", "1:3"}, readOffsets("--pattern", topic+".*", "-o", "-1"))
	assert.ElementsMatch(t, []string{"0:3", "1:3"}, readOffsets("--pattern", topic+".*", "-o", "-1", "-g", kafkatest.UniqueName("group")))
}

func TestCount_ConsecutiveRunsPrintEachRecordOnce(t *testing.T) {
	runPerGroupProtocol(t, 2, func(t *testing.T, runner commandRunner, topic, group, protocol string) {
		runner.ProduceSequence(topic, 3, 0, 1)
		args := []string{"-t", topic, "-g", group, "-Xgroup.protocol=" + protocol, "--from-beginning", "-f", `%p:%o\n`}
		var printed []string
		for _, count := range []string{"1", "3", "2"} {
			printed = append(printed, runner.runForLines(append(args, "-c", count)...)...)
			commits := runner.Committed(group, topic)
			assert.EqualValues(t, len(printed), commits[0]+commits[1])
		}
		assert.ElementsMatch(t, []string{"0:0", "0:1", "0:2", "1:0", "1:1", "1:2"}, printed)
	})
}

func TestOutput_ShortWriteCommitsOnlyWrittenRecords(t *testing.T) {
	runner := newCommandRunner(t)
	topic, group := runner.NewTopic(1), kafkatest.UniqueName("group")
	runner.ProduceSequence(topic, 1000, 0)
	var committedOffset int64
	partial, whole := runner.runAcrossShortWrite(func() { committedOffset = runner.Committed(group, topic)[0] },
		"-t", topic, "-g", group, "--from-beginning", "-e", "-f", `record %s\n`)
	assert.EqualValues(t, strings.Count(partial, "\n"), committedOffset)
	assert.Equal(t, listRecordLines(1000), slices.Collect(strings.Lines(whole)))
}

func listRecordLines(count int) (lines []string) {
	for n := range count {
		lines = append(lines, fmt.Sprintf("record %d\n", n))
	}
	return lines
}

// runAcrossShortWrite runs the command twice into one file, and returns the content after each run. The first fails by a file
// size limit, which causes a short write as a full disk does, and is followed by afterFailure.
func (runner commandRunner) runAcrossShortWrite(afterFailure func(), args ...string) (partial, whole string) {
	t := runner.t
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	readOutput := func() string {
		content, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(content)
	}
	limited := exec.CommandContext(kafkatest.Context(t), "sh", "-c", `ulimit -f 2 && exec "$@"`, "sh")
	limited.Args, limited.Stdout = append(limited.Args, runner.newCommand(args...).Args...), file
	assert.Contains(t, runner.runExpectingFailure(limited), "writing the output")
	partial = readOutput()
	assert.NotEmpty(t, partial)
	afterFailure()

	unlimited := runner.newCommand(args...)
	unlimited.Stdout = file
	require.NoError(t, unlimited.Run())
	return partial, readOutput()
}

func TestOutput_ClosedPipeExitsCleanly(t *testing.T) {
	runner := newCommandRunner(t)
	topic, group := runner.NewTopic(1), kafkatest.UniqueName("group")
	const records = 2000
	runner.ProduceSequence(topic, records, 0)
	command := runner.newCommand("-t", topic, "-g", group, "--from-beginning", "-f", strings.Repeat("more than a pipe holds ", 100)+`%s\n`)
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	assert.True(t, bufio.NewScanner(stdout).Scan())
	assert.NoError(t, stdout.Close())
	require.NoError(t, command.Wait())
	assert.Less(t, runner.Committed(group, topic)[0], int64(records/2))
}
