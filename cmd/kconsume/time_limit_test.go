package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// produceWithAges writes one record for each age, in hours.
func produceWithAges(f *kafkatest.Fixture, partition int32, ageHours ...time.Duration) {
	for _, hours := range ageHours {
		f.Produce(&kgo.Record{Topic: f.Topic, Partition: partition, Timestamp: time.Now().Add(-hours * time.Hour)})
	}
}

func TestUntil_EndsEachPartitionAtFirstRecordAtOrAfterTime(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		produceWithAges(f, 0, 9, 5, 3, 1, 4)
		produceWithAges(f, 1, 4)
		assert.ElementsMatch(t, []string{"0:1", "0:2", "1:0"}, runCommand(f, offsetFormatFlag, "--since", "6h", "--until", "2h").Lines())
		assert.Equal(t, []string{"0:0"}, runCommand(f, offsetFormatFlag, "--from-beginning", "--until", "2h", "-p", "0", "-c", "1").Lines())
		assert.Empty(t, runCommand(f, "--from-beginning", "--until", "10h").Lines())
	})
}

func TestUntil_GroupCommitsExactlyWhatWasPrinted(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		produceWithAges(f, 0, 5, 3, 1, 4, 4, 4)
		produceWithAges(f, 1, 4, 4, 4, 4)
		var output kafkatest.LogRecorder
		slowOutput := writerFunc(func(data []byte) (int, error) {
			time.Sleep(2 * pauseDelay) // so that the command resumes the partition that has ended
			return output.Write(data)
		})
		runCommandWithOutput(f, slowOutput, offsetFormatFlag, "-g", "g", "--from-beginning", "--until", "2h", "-Xmax.poll.records=1")
		assert.ElementsMatch(t, []string{"0:0", "0:1", "1:0", "1:1", "1:2", "1:3"}, output.Lines())
		assert.Equal(t, []string{"0:2", "0:3", "0:4", "0:5"}, runCommand(f, offsetFormatFlag, "-g", "g", "-e").Lines())
	})
}

func TestUntil_FollowsUntilFutureTime(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		limit := time.Now().Add(30 * time.Second).Truncate(time.Second)
		runCommand(f, "--from-beginning", "-e", "--until", limit.Format(time.RFC3339))
		assert.Greater(t, time.Until(limit), 20*time.Second, "--until-end comes first")

		i := startCommand(f, offsetFormatFlag, "--until", limit.Format(time.RFC3339))
		time.Sleep(15 * time.Second)
		produceWithAges(f, 0, 0)
		assert.Equal(t, exitClean, i.wait())
		assert.WithinRange(t, time.Now(), limit, limit.Add(time.Second))
		assert.Equal(t, []string{"0:0"}, i.stdout.Lines())
		assert.Empty(t, i.stderr.String())
	})
}
