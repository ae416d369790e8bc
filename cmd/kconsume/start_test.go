package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// offsetFormatFlag is a template that prints each record's partition and offset.
const offsetFormatFlag = `-f%p:%o\n`

func TestParseTime_AcceptsAgeDateAndTimestamp(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 2*60*60))
	for text, expected := range map[string]string{
		"90m":                         "2026-03-10T08:30:00Z",
		"7d":                          "2026-03-03T10:00:00Z",
		"2026-03-01":                  "2026-02-28T22:00:00Z",
		"2026-03-01 09:30":            "2026-03-01T07:30:00Z",
		"2026-03-01T09:30:05":         "2026-03-01T07:30:05Z",
		"2026-03-01T09:30Z":           "2026-03-01T09:30:00Z",
		"2026-03-01T09:30:00.5-01:00": "2026-03-01T10:30:00.5Z",
		"1772357400123":               "2026-03-01T09:30:00.123Z",
	} {
		actual, err := parseTime("--since", text, now)
		assert.NoError(t, err)
		assert.Equal(t, expected, actual.UTC().Format(time.RFC3339Nano), text)
	}
	for _, text := range []string{"0", "-1h", "1772357400", "2026-02-30", "yesterday"} {
		_, err := parseTime("--since", text, now)
		assert.Error(t, err, text)
	}
}

func TestStart_AbsoluteAndRelativeOffsets(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 4, 0)
		f.ProduceSequence(f.Topic, 1, 1)
		assert.ElementsMatch(t, []string{"0:2", "0:3", "1:0"}, runCommand(f, "-e", offsetFormatFlag, "-o", "-2").Lines())
		assert.Empty(t, runCommand(f, "-e", "-o", "-0").Lines())
		assert.Len(t, runCommand(f, "-e", "-o", "-9223372036854775808").Lines(), 5)
		assert.Equal(t, []string{"0:3"}, runCommand(f, "-e", offsetFormatFlag, "-o", "3", "-p", "0").Lines())

		i := startCommand(f, "-e", offsetFormatFlag, "-o", "3", "-p", "0-1")
		assert.Equal(t, exitClean, i.wait())
		assert.Equal(t, []string{"0:3"}, i.stdout.Lines())
		assert.Equal(t, "kconsume: offset 3 is out of range (partition "+f.Topic+"-1, starting at 1)\n", i.stderr.String())

		i = startCommand(f, "-o", "5")
		assert.Equal(t, exitFailure, i.wait())
		assert.Equal(t, "kconsume: offset 5 exceeds the highest end offset 4\n", i.stderr.String())
	})
}

func TestStart_SinceSelectsFirstRecordAtOrAfterTime(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		for partition, ages := range [][]time.Duration{{3, 1, 0}, {4}} {
			for _, hours := range ages {
				f.Produce(&kgo.Record{Topic: f.Topic, Partition: int32(partition), Timestamp: time.Now().Add(-hours * time.Hour)})
			}
		}
		assert.Equal(t, []string{"0:1", "0:2"}, runCommand(f, "-e", offsetFormatFlag, "--since", "2h").Lines())
	})
}

func TestStart_CommittedOffsetTakesPrecedence(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		f.ProduceSequence(f.Topic, 5, 0, 1)
		assert.Equal(t, []string{"0:1"}, runCommand(f, "-g", "g", offsetFormatFlag, "-p", "0", "-o", "1", "-c", "1").Lines())

		i := startCommand(f, "-g", "g", offsetFormatFlag, "-e", "-o", "-1")
		assert.Equal(t, exitClean, i.wait())
		assert.ElementsMatch(t, []string{"0:2", "0:3", "0:4", "1:4"}, i.stdout.Lines())
		assert.Contains(t, i.stderr.String(), "starting at the group's commits")
		assert.Equal(t, map[int32]int64{0: 5, 1: 5, 2: 0}, f.Committed("g", f.Topic))
	})
}

func TestStart_AddedPartitionIsReadFromLogStart(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		i := startCommand(f, offsetFormatFlag, "-o", "-1", "-c", "3", "-X", "metadata.max.age.ms=5000")
		time.Sleep(time.Second)
		f.IncreasePartitions(f.Topic, 4)
		f.ProduceSequence(f.Topic, 3, 3)
		assert.Equal(t, exitClean, i.wait())
		assert.Equal(t, []string{"3:0", "3:1", "3:2"}, i.stdout.Lines())
	})
}

func TestStart_LookupsUseHighWatermark(t *testing.T) {
	for flag, expected := range map[string][]string{
		"--offset=3":         {"0:3", "0:4"},
		"--offset=-2":        {"0:3", "0:4"},
		"--since=2100-01-01": {"0:4"},
		"--since=2200-01-01": nil,
	} {
		t.Run(flag, func(t *testing.T) {
			kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
				f.ProduceSequence(f.Topic, 1, 0)
				endTransaction := f.OpenTransaction(f.Topic, 0)
				f.ProduceSequence(f.Topic, 2, 0)
				f.Produce(&kgo.Record{Topic: f.Topic, Timestamp: time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC)})
				i := startCommand(f, "-e", "-p", "0", offsetFormatFlag, flag)
				time.Sleep(time.Second)
				endTransaction(kgo.TryCommit)

				assert.Equal(t, exitClean, i.wait(), i.stderr.String())
				assert.Equal(t, expected, i.stdout.Lines())
			})
		})
	}
}
