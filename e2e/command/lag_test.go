package command

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLag_ReportsEmptyAndStableGroup(t *testing.T) {
	runPerGroupProtocol(t, 1, func(t *testing.T, runner commandRunner, topic, group, protocol string) {
		member := []string{"-t", topic, "-g", group, "--from-beginning", "-Xgroup.protocol=" + protocol, "-Xclient.id=ann"}
		assert.Contains(t, runner.runExpectingFailure(runner.newCommand("lag", "-g", group)), "does not exist")

		runner.ProduceSequence(topic, 10, 0)
		runner.runForOutput(append(member, "-c", "3")...)
		assert.Regexp(t, `Empty, 0 members, `+protocol+` protocol\n\n.*\n`+topic+` +0 +3 +10 +7 +7 +- +- +-\n\nTotal lag: 7\n$`,
			runner.runForOutput("lag", "-g", group))

		reports, stopWatching := runner.start("lag", "-g", group, "--watch", "--interval", "100ms", "--json")
		defer stopWatching()
		_, leave := runner.start(append(member, "-Xauto.commit.interval.ms=100")...)
		defer leave()
		for caughtUp := false; !caughtUp; {
			var report struct {
				Lag        int
				State      string
				Partitions []struct {
					Owner struct {
						ClientID string `json:"client_id"`
					}
				}
			}
			require.True(t, reports.Scan())
			require.NoError(t, json.Unmarshal(reports.Bytes(), &report))
			caughtUp = report.Lag == 0 && report.State == "Stable" && report.Partitions[0].Owner.ClientID == "ann"
		}
		table := runner.runForOutput("lag", "-g", group)
		assert.Regexp(t, `Stable, 1 member, `+protocol+` protocol, \w+ assignor\n`, table)
		assert.Regexp(t, topic+` +0 +10 +10 +0 +0 +ann +127.0.0.1 +\S{10,}\n`, table)
	})
}
