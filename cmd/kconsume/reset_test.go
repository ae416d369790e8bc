package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestReset_Targets(t *testing.T) {
	for flags, expected := range map[string]map[int32]int64{
		"--to-start":                      {0: 1, 1: 0},
		"--to-end":                        {0: 12, 1: 2},
		"--to-time=150m":                  {0: 10, 1: 2},
		"--to-offset=2":                   {0: 2, 1: 2},
		"--to-offset=010 -torders -p0":    {0: 10},
		"--to-end -torders -p1":           {0: 5, 1: 2},
		"--shift-by=2":                    {0: 7},
		"--shift-by=-9223372036854775808": {0: 1},
		"--shift-by=9223372036854775807":  {0: 12},
	} {
		t.Run(flags, func(t *testing.T) {
			kafkatest.RunOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) {
				produceWithAges(f, 0, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)
				produceWithAges(f, 1, 9, 8)
				var logStarts kadm.Offsets
				logStarts.AddOffset(f.Topic, 0, 1, -1)
				_, err := f.Admin.DeleteRecords(t.Context(), logStarts)
				require.NoError(t, err)
				commitOffset(f, "g", f.Topic, 5, "")

				runSubcommand(f, append([]string{"reset", "-g", "g", "--execute"}, strings.Fields(flags)...)...)
				assert.Equal(t, expected, f.Committed("g", f.Topic))
			})
		})
	}
}

func TestReset_RefusesOffsetOutsideAnyLog(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		assert.Equal(t, "kconsume: offset 4 is outside the log of orders-2, which is from 0 to 0\n",
			runFailingSubcommand(f, "reset", "-g", "g", "--to-offset", "4", "--execute"))
		assert.Equal(t, map[int32]int64{0: 2}, f.Committed("g", f.Topic))
	})
}

func TestReset_RepeatsFinishedRecords(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		produceKeyedRecords(f, 5)
		runListener(f, 0)
		assert.Equal(t, `Reset group "g":

TOPIC   PARTITION  COMMITTED  NEW  END  UNFINISHED  NEW-UNFINISHED
orders  0          0          0    5    1           5

Committed 1 offset.
`, runSubcommand(f, "reset", "-g", "g", "--to-start", "--execute"))
		assert.Equal(t, kafkatest.OffsetRange(0, 5), runListener(f))
	})
}

func TestReset_KeepsGroupStartAndRetryTopics(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		createTopicWithRecord(f, "g.retry.1m")
		commitOffset(f, "g", "g.retry.1m", 1, "")
		commitOffset(f, "g", f.Topic, 9, "kconsumer/1 state=x partitions=1 started=5 log=a.b")
		runSubcommand(f, "reset", "-g", "g", "--to-start", "--execute")

		commits, err := f.Admin.FetchOffsets(t.Context(), "g")
		require.NoError(t, err)
		assert.Equal(t, "kconsumer/1 partitions=1 started=5", commits[f.Topic][0].Metadata)
		assert.EqualValues(t, 1, commits["g.retry.1m"][0].At)
	})
}

func TestReset_CreatesGroupOnlyWithTopic(t *testing.T) {
	kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		assert.Contains(t, runFailingSubcommand(f, "reset", "-g", "g", "--to-end", "--execute"), `group "g" does not exist`)
		assert.Contains(t, runFailingSubcommand(f, "reset", "-g", "g", "-t", f.Topic, "--shift-by=1"), "has no commit")
		assert.Contains(t, runSubcommand(f, "reset", "-g", "g", "-t", f.Topic, "--to-end", "--execute"), "will be created")
		assert.Equal(t, map[int32]int64{0: 0}, f.Committed("g", f.Topic))
	})
}
