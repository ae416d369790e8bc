package main

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// createLag leaves group g with a lag of 3 in partition 0, and no commit in the
// others.
func createLag(f *kafkatest.Fixture) {
	f.ProduceSequence(f.Topic, 5, 0, 1)
	runCommand(f, "-g", "g", "-p", "0", "--from-beginning", "-c", "2")
}

func startLagCommand(f *kafkatest.Fixture, args ...string) *invocation {
	return invokeOnFixture(f, nil, append([]string{"lag", "-b", f.Brokers[0], "-g", "g"}, args...)...)
}

func TestLag_DistinguishesNoCommitFromZeroLag(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		i := startLagCommand(f)
		assert.Equal(t, exitClean, i.wait())
		assert.Regexp(t, `^Group g at \S+: Empty, 0 members.*\n\nTOPIC +PARTITION +COMMITTED +END +LAG +UNFINISHED +OWNER +HOST +MEMBER\n`+
			`\S+ +0 +2 +5 +3 +3 +- +- +-\n\S+ +1 +- +5( +-){5}\n\S+ +2 +- +0( +-){5}\n\n`+
			`Total lag: 3, not counting 2 partitions with no commit\n$`, i.stdout.String())

		createTopicWithRecord(f, "other")
		i = startLagCommand(f, "-t", "other", "--json")
		assert.Equal(t, exitClean, i.wait())
		assert.Contains(t, i.stdout.String(),
			`"partitions":[{"topic":"other","partition":0,"committed":null,"end":1,"lag":null,"unfinished":null,"owner":null}]}`)
	})
}

func TestLag_ListsIdleMembersWithEscapedNames(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createTopicWithRecord(f, "single")
		for range 2 {
			defer invokeOnFixture(f, nil, "-b", f.Brokers[0], "-t", "single", "-g", "g", "-X", "client.id=a\x1b\t\u009b\x7fb").interrupt()
		}
		time.Sleep(10 * time.Second)
		table, line := startLagCommand(f), startLagCommand(f, "--json")
		assert.Equal(t, exitClean, table.wait())
		assert.Contains(t, table.stdout.String(), "Stable, 2 members, classic protocol, range assignor")
		assert.Contains(t, table.stdout.String(), `No partitions: a\x1b\t\u009b\x7fb`)
		assert.Equal(t, exitClean, line.wait())
		assert.Contains(t, line.stdout.String(), `"client_id":"a\u001b\t\u009b\u007fb"`)
	})
}

func TestLag_FailsOnUnknownEndOffset(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward().(*kmsg.ListOffsetsResponse)
			for i, p := range response.Topics[0].Partitions {
				if p.Partition == 0 {
					response.Topics[0].Partitions[i].ErrorCode = kerr.UnknownServerError.Code
				}
			}
			x.Reply(response)
		}, kmsg.ListOffsets)
		i := startLagCommand(f)
		assert.Equal(t, exitFailure, i.wait())
		assert.Regexp(t, ` 0 +2 +- +- .*\n.* 1 +- +5 `, i.stdout.String())
		assert.Contains(t, i.stderr.String(), "the total lag omits "+f.Topic+"-0")
	})
}

func TestLag_WatchContinuesAfterOutage(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		var down atomic.Bool
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if down.Load() {
				x.Disconnect()
			}
		})
		i := startLagCommand(f, "--watch")
		waitForOutput(t, &i.stdout, "Total lag: 3,")
		f.ProduceSequence(f.Topic, 4, 0)
		waitForOutput(t, &i.stdout, "Total lag: 7 (+2.0 a second)")

		down.Store(true)
		waitForOutput(t, &i.stderr, "request failed; retrying")
		f.ProduceSequence(f.Topic, 1, 0)
		down.Store(false)
		waitForOutput(t, &i.stdout, "Total lag: 8")
		i.interrupt()
		assert.Equal(t, exitClean, i.wait())
		assert.NotContains(t, i.stdout.String(), "\x1b", "only a terminal is redrawn")
	})
}

func TestLag_FlagsCommitOutsideLog(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 5, 0, 1)
		var commits, logStarts kadm.Offsets
		commits.AddOffset(f.Topic, 0, 100, -1)
		commits.AddOffset(f.Topic, 1, 1, -1)
		require.NoError(t, f.Admin.CommitAllOffsets(t.Context(), "g", commits))
		logStarts.AddOffset(f.Topic, 1, 3, -1)
		_, err := f.Admin.DeleteRecords(t.Context(), logStarts)
		require.NoError(t, err)

		table := startLagCommand(f)
		assert.Equal(t, exitFailure, table.wait())
		assert.Regexp(t, ` 0 +100 +5 +- .*\n.* 1 +1 +5 +4 `, table.stdout.String())
		assert.Contains(t, table.stdout.String(), f.Topic+"-0: committed offset 100 is past the high watermark 5\n")
		assert.Contains(t, table.stdout.String(), f.Topic+"-1: committed offset 1 is below the log start offset 3\n")
		assert.Contains(t, table.stderr.String(), "the total lag omits "+f.Topic+"-0")

		all := startSubcommand(f, "lag", "--all-groups")
		assert.Equal(t, exitFailure, all.wait())
		assert.Regexp(t, `\ng +Empty +0 +4 +4 +0 +2\n$`, all.stdout.String())

		line := startLagCommand(f, "--json")
		assert.Equal(t, exitFailure, line.wait())
		assert.Contains(t, line.stdout.String(), `"committed":100,"end":5,"lag":null,"unfinished":null,"owner":null,"problem":"committed offset 100`)
	})
}

func TestLag_CountsRecordsAfterOpenTransaction(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		f.OpenTransaction(f.Topic, 0)
		f.ProduceSequence(f.Topic, 3, 0)

		i := startLagCommand(f, "-Xisolation.level=read_committed")
		assert.Equal(t, exitClean, i.wait())
		assert.Contains(t, i.stdout.String(), "Total lag: 7,")
	})
}

func TestLag_InterruptDuringListOffsetsEndsWatchCleanly(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		i := startLagCommand(f, "--watch")
		waitForOutput(t, &i.stdout, "Total lag: 3,")
		f.Proxy.Handle(kafkatest.Drop, kmsg.ListOffsets)
		time.Sleep(3 * time.Second)

		i.interrupt()
		assert.Equal(t, exitClean, i.wait())
		assert.Empty(t, i.stderr.String())
	})
}

func TestLag_UnresponsiveLeaderHidesNoOtherPartition(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		runCommand(f, "-g", "g", "-p", "1", "--from-beginning", "-c", "1")
		require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 0, 0))
		require.NoError(t, f.Fake.MoveTopicPartition(f.Topic, 1, 1))
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if strings.HasSuffix(x.Address, ":9093") {
				kafkatest.Drop(x)
			}
		}, kmsg.ListOffsets)

		i := startLagCommand(f)
		assert.Equal(t, exitFailure, i.wait())
		assert.Regexp(t, ` 0 +2 +5 +3 `, i.stdout.String())
	})
}

func TestLag_CountsUnfinishedRecords(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceKeyedRecords(f, 1001)
		runListener(f, 0)
		assert.Regexp(t, ` 0 +0 +1001 +1001 +1 .*\n\nTotal lag: 1001\nUnfinished: 1\n$`, runSubcommand(f, "lag", "-g", "g"))
	})
}

func TestLag_AllGroups(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		assert.Equal(t, "GROUP  STATE  MEMBERS  LAG  UNFINISHED  RETRIES  UNKNOWN\n", runSubcommand(f, "lag", "-A"))
		createLag(f)
		createTopicWithRecord(f, "h.retry.1m")
		commitOffset(f, "h", "h.retry.1m", 0, "")
		assert.Regexp(t, `\ng +Empty +0 +3 +3 +0 +2\nh +Empty +0 +0 +0 +1 +0\n$`, runSubcommand(f, "lag", "--all-groups"))
		assert.Regexp(t, `^\{"time":"[^"]+","group":"g",.*"lag":3,"unfinished":3,"retries":0,.*\n$`, runSubcommand(f, "lag", "-AJ", "-t", f.Topic))

		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			if x.Request.(*kmsg.DescribeGroupsRequest).Groups[0] == "g" {
				response := x.Forward().(*kmsg.DescribeGroupsResponse)
				response.Groups[0].ErrorCode = kerr.GroupAuthorizationFailed.Code
				x.Reply(response)
			}
		}, kmsg.DescribeGroups)
		i := startSubcommand(f, "lag", "-A")
		assert.Equal(t, exitFailure, i.wait())
		assert.Regexp(t, `UNKNOWN\nh .*\n$`, i.stdout.String())
		assert.Contains(t, i.stderr.String(), `describing group "g": GROUP_AUTHORIZATION_FAILED`)
	})
}
