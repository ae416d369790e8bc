package command

import (
	"bufio"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestUntilEnd_WaitsForOpenTransaction(t *testing.T) {
	for flag, expected := range map[string]string{"--from-beginning": "0 1 2 3 4 ", "--offset=3": "3 4 "} {
		t.Run(flag, func(t *testing.T) {
			runner := newCommandRunner(t)
			topic := runner.NewTopic(1)
			runner.ProduceSequence(topic, 1, 0)
			endTransaction := runner.OpenTransaction(topic, 0)
			runner.ProduceSequence(topic, 3, 0)
			var stdout strings.Builder
			command := runner.newCommand("-t", topic, "-e", "-f", "%o ", flag)
			command.Stdout = &stdout
			command.Stderr = nil
			stderr, err := command.StderrPipe()
			require.NoError(t, err)
			require.NoError(t, command.Start())

			stderrLines := bufio.NewScanner(stderr)
			for !strings.Contains(stderrLines.Text(), "waiting for an open transaction") {
				require.True(t, stderrLines.Scan(), "the command exited before the transaction ended")
			}
			endTransaction(kgo.TryCommit)

			require.NoError(t, command.Wait())
			assert.Equal(t, expected, stdout.String())
		})
	}
}

func TestGroup_BlockedPipeGetsEachRecordOnce(t *testing.T) {
	const (
		recordCount     = 5000
		maxPollInterval = 4 * time.Second
	)
	runPerGroupProtocol(t, 1, func(t *testing.T, runner commandRunner, topic, group, protocol string) {
		runner.ProduceSequence(topic, recordCount, 0)
		padding := strings.Repeat(" ", 100) // so that one poll exceeds the pipe's capacity
		command := runner.newCommand("-t", topic, "-g", group, "--from-beginning", "-e", "-f", "%o"+padding+`\n`,
			"-Xgroup.protocol="+protocol, "-Xmax.poll.interval.ms="+strconv.FormatInt(maxPollInterval.Milliseconds(), 10))
		stdout, err := command.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, command.Start())

		lineCount := 0
		for lines := bufio.NewScanner(stdout); lines.Scan(); lineCount++ {
			require.Equal(t, strconv.Itoa(lineCount)+padding, lines.Text())
			if lineCount == 0 {
				time.Sleep(maxPollInterval + time.Second)
			}
		}

		require.NoError(t, command.Wait())
		assert.Equal(t, recordCount, lineCount)
		assert.Equal(t, map[int32]int64{0: recordCount}, runner.Committed(group, topic))
	})
}

func TestLag_FlagsCommitPastLogEnd(t *testing.T) {
	runner := newCommandRunner(t)
	topic := runner.NewTopic(1)
	group := kafkatest.UniqueName("group")
	runner.ProduceSequence(topic, 5, 0)
	var commits kadm.Offsets
	commits.AddOffset(topic, 0, 100, -1)
	require.NoError(t, runner.Admin.CommitAllOffsets(kafkatest.Context(t), group, commits))

	assert.Contains(t, runner.runExpectingFailure(runner.newCommand("lag", "-g", group)), "committed offset 100 is past the high watermark 5")
}
