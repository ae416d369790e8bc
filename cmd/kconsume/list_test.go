package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestTopics_ListsSizes(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		createLag(f)
		createTopicWithRecord(f, "audit")
		assert.Regexp(t, `^TOPIC +PARTITIONS +REPLICAS +OFFSETS\naudit +1 +\d +1\norders +3 +\d +10\n$`, runSubcommand(f, "topics"))
		assert.Regexp(t, `^\{"topic":"audit","partitions":1,"replicas":\d,"offsets":1\}\n\{"topic":"orders",`, runSubcommand(f, "topics", "--json"))
	})
}

func TestGroups_EscapesNames(t *testing.T) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		commitOffset(f, "a\x1b\n\tb", f.Topic, 0, "")
		assert.Regexp(t, `^GROUP +STATE +PROTOCOL +TYPE\na\\x1b\\n\\tb +Empty +classic .*\n$`, runSubcommand(f, "groups"))
		assert.Contains(t, runSubcommand(f, "groups", "-J"), `{"group":"a\u001b\n\tb","state":"Empty","protocol":"classic",`)
	})
}
