package e2e_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestConsumer_CrashDuringProcessingLosesNoRecords(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		failureMode failureMode
		exitStatus  string
	}{
		{killed, "signal: killed"},
		{blockedAndKilled, "signal: killed"},
		{returnsError, "exit status 1"},
		{panics, "exit status 2"},
	} {
		t.Run(string(c.failureMode), func(t *testing.T) {
			t.Parallel()
			forEachVariant(t, func(t *testing.T, fixture *kafkatest.Fixture, commit commitMode) {
				testCrash(t, fixture, commit, c.failureMode, c.exitStatus)
			})
		})
	}
}

func testCrash(t *testing.T, fixture *kafkatest.Fixture, commit commitMode, f failureMode, exitStatus string) {
	sessionTimeout := longSessionTimeout
	if f.isKill() {
		sessionTimeout = shortSessionTimeout
	}
	g := newGroup(fixture, commit, sessionTimeout)
	g.join("a")
	g.join("b")
	child := g.startChild(f)
	g.waitForBalance("a", "b", childName)
	commits := g.waitForCommitBy(childName)
	before := len(g.processed.all())

	require.NoError(t, child.stdin.Close())
	g.waitUntil("the child process has exited", child.hasExited)
	require.Equal(t, exitStatus, child.process.ProcessState.String())
	require.NotEmpty(t, child.lastPoll.Finished)
	require.NotEmpty(t, child.lastPoll.Unfinished)
	g.waitForBalance("a", "b")

	missing, duplicates := g.finish()
	assert.Empty(t, missing, "missing records")
	var takenOver []recordID
	for _, e := range g.processed.all()[before:] {
		if e.Member != childName {
			takenOver = append(takenOver, e.recordID)
			// Restarting from offset 0 would also lose no records, so check for that.
			require.GreaterOrEqual(t, e.Offset, commits[e.Partition], "%+v was committed already", e)
		}
	}
	assert.Subset(t, takenOver, child.lastPoll.Unfinished, "the remaining members process the child's unfinished records")
	if !f.isKill() {
		assert.Contains(t, child.stderr.String(), errInjected.Error())
		assert.ElementsMatch(t, child.lastPoll.Finished, duplicates, "after a deferred Close, only the failed poll is redelivered")
	}
}

// waitForCommitBy waits until a record that member processed is committed, and returns the group's committed offsets.
func (g *group) waitForCommitBy(member string) (commits map[int32]int64) {
	g.T.Helper()
	g.waitUntil(member+" has committed", func() bool {
		commits = g.CommittedOffsets()
		return slices.ContainsFunc(g.processed.all(), func(e entry) bool {
			return e.Member == member && e.Offset < commits[e.Partition]
		})
	})
	return commits
}
