package command

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// runOnShareGroup runs test with a new topic, and a share group that starts at its beginning. member is the flags that join it.
func runOnShareGroup(t *testing.T, partitionCount int, test func(runner commandRunner, topic, group string, member []string)) {
	runner := newCommandRunner(t)
	if !kafkatest.RealSupports(t, kafkatest.ShareGroups) {
		return
	}
	topic, group := runner.NewTopic(partitionCount), kafkatest.UniqueName("group")
	member := []string{"-t", topic, "-g", group, "--share"}
	assert.Contains(t, runner.runForOutput(append([]string{"reset", "--to-start", "--execute"}, member...)...), "will be created")
	test(runner, topic, group, append(member, "-Xfetch.max.wait.ms=100", "-f", `%p:%o:%d\n`))
}

// listFirstDeliveries returns the lines of the first count records of each partition, at delivery 1.
func listFirstDeliveries(count int, partitions ...int) (lines []string) {
	for _, partition := range partitions {
		for offset := range count {
			lines = append(lines, fmt.Sprintf("%d:%d:1", partition, offset))
		}
	}
	return lines
}

// waitForOutput waits until the command's output matches pattern. A share group's lag trails its acknowledgements.
func (runner commandRunner) waitForOutput(pattern string, args ...string) {
	runner.t.Helper()
	kafkatest.WaitUntil(runner.t, "the output matches "+pattern, func() bool {
		return regexp.MustCompile(pattern).MatchString(runner.runForOutput(args...))
	})
}

func TestShare_CountAcquiresOnlyPrintedRecords(t *testing.T) {
	runOnShareGroup(t, 2, func(runner commandRunner, topic, group string, member []string) {
		runner.ProduceSequence(topic, 20, 0, 1)
		var printed []string
		for _, count := range []int{1, 25} {
			lines := runner.runForLines(append(member, fmt.Sprint("-c", count))...)
			assert.Len(t, lines, count)
			printed = append(printed, lines...)
		}
		runner.waitForOutput(`\nTotal lag: 14\n$`, "lag", "-g", group)
		assert.Regexp(t, `\n`+group+` +Empty +0 +14 +14 +0 +0\n$`, runner.runForOutput("lag", "--all-groups", "-t", topic))

		printed = append(printed, runner.runForLines(append(member, "--until-end")...)...)
		assert.ElementsMatch(t, listFirstDeliveries(20, 0, 1), printed)
	})
}

func TestShare_LagAndResetFollowMembers(t *testing.T) {
	runOnShareGroup(t, 1, func(runner commandRunner, topic, group string, member []string) {
		runner.ProduceSequence(topic, 3, 0)
		lines, leave := runner.start(member...)
		defer leave()
		for _, expected := range listFirstDeliveries(3, 0) {
			require.True(t, lines.Scan())
			assert.Equal(t, expected, lines.Text())
		}
		runner.waitForOutput(`Stable, 1 member, share protocol.*\n\nTOPIC +PARTITION +START +END +LAG +MEMBERS\n`+topic+` +0 +\d +3 +0 +1\n`, "lag", "-g", group)
		assert.Regexp(t, `\n`+group+` +Stable +share +share\n`, runner.runForOutput("groups"))
		reset := []string{"reset", "-g", group, "--to-offset=1", "--execute"}
		assert.Contains(t, runner.runExpectingFailure(runner.newCommand(reset...)), "has 1 member")
		leave()

		assert.Contains(t, runner.runExpectingFailure(runner.newCommand("skip", "-g", group, "-t", topic, "-p0", "-o0")), "is a share group")
		runner.runForOutput(reset...)
		assert.Equal(t, []string{"0:1:1"}, runner.runForLines(append(member, "-c1")...))
		assert.Regexp(t, `^\{.*"offset":2,"timestamp":\d+,"delivery_count":1,.*\}\n$`, runner.runForOutput("-t", topic, "-g", group, "--share", "-eJ"))
	})
}

func TestShare_ShortWriteAcceptsOnlyWrittenRecords(t *testing.T) {
	const recordCount = 300
	runOnShareGroup(t, 1, func(runner commandRunner, topic, _ string, member []string) {
		runner.ProduceSequence(topic, recordCount, 0)
		_, whole := runner.runAcrossShortWrite(func() {}, append(member, "--until-end", "-f", `record %s\n`)...)
		assert.ElementsMatch(t, listRecordLines(recordCount), slices.Collect(strings.Lines(whole)))
	})
}

func TestShare_UntilEndExitsWithNothingToRead(t *testing.T) {
	runner := newCommandRunner(t)
	if !kafkatest.RealSupports(t, kafkatest.ShareGroups) {
		return
	}
	topic := runner.NewTopic(2)
	runner.ProduceSequence(topic, 3, 0)
	assert.Empty(t, runner.runForOutput("-t", topic, "-g", kafkatest.UniqueName("group"), "--share", "-e"), "a new group starts at the end")
}
