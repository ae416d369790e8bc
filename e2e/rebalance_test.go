package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestConsumer_ProcessesEachRecordOnceDuringRebalances(t *testing.T) {
	t.Parallel()
	forEachVariant(t, func(t *testing.T, f *kafkatest.Fixture, commit commitMode) {
		g := newGroup(f, commit, longSessionTimeout)
		g.join("a")
		g.join("b")
		g.join("c")
		g.waitForBalance("a", "b", "c")

		g.rebalanceUnderLoad("the join", func() {
			g.join("d")
			g.waitForBalance("a", "b", "c", "d")
		})
		g.rebalanceUnderLoad("the leave", func() {
			g.leave("a")
			g.waitForBalance("b", "c", "d")
		})

		missing, duplicates := g.finish()
		assert.Empty(t, missing, "missing records")
		assert.Empty(t, duplicates, "duplicate records")
	})
}

// rebalanceUnderLoad calls rebalance, and asserts that records were produced meanwhile and that one member's worth of
// partitions was revoked with a backlog.
func (g *group) rebalanceUnderLoad(description string, rebalance func()) {
	g.T.Helper()
	written, revoked := g.load.written.Load(), g.revokedWithBacklog.Load()
	rebalance()
	assert.Greater(g.T, g.load.written.Load(), written, "records written during %s", description)
	assert.GreaterOrEqual(g.T, g.revokedWithBacklog.Load()-revoked, int64(partitionCount/4), "partitions revoked with a backlog during %s", description)
}
