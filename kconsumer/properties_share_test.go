package kconsumer_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestProperties_ConfigureShareConsumer(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		f.CreateShareGroup()
		f.ProduceSequence(topic, 2, 0)
		loaded := f.WithDefaults(config{})
		require.NoError(t, kconsumer.Properties{
			"group.id": group, "share.acknowledgement.mode": "EXPLICIT", "share.acquire.mode": "record_limit", "max.poll.records": "1",
		}.ApplyTo(&loaded))
		c := f.NewShareMember(loaded)
		kafkatest.PollRecords(t, c, 1)
		require.NoError(t, c.CommitSync(t.Context()))
		stats := c.Stats().Share
		require.Equal(t, []int64{1, 0}, []int64{stats.Acquired, stats.Accepted})

		_, err := kconsumer.New(loaded)
		require.ErrorContains(t, err, "requires NewShareConsumer")
	})
}

func TestProperties_ShareConsumerRefusesKeysThatJavaRefuses(t *testing.T) {
	for setting, field := range map[string]string{
		"auto.offset.reset=latest": "AutoOffsetReset", "enable.auto.commit=false": "DisableAutoCommit", "group.instance.id=a": "GroupInstanceID",
		"isolation.level=read_committed": "IsolationLevel", "partition.assignment.strategy=range": "Assignors",
		"session.timeout.ms=45000": "SessionTimeout", "heartbeat.interval.ms=3000": "HeartbeatInterval",
		"group.protocol=classic": "GroupProtocol", "group.remote.assignor=range": "GroupRemoteAssignor",
		"exclude.internal.topics=false": "IncludeInternalTopics",
	} {
		key, value, _ := strings.Cut(setting, "=")
		loaded, err := kconsumer.FromProperties(map[string]string{"bootstrap.servers": "broker.invalid", "group.id": group, key: value})
		require.NoError(t, err)
		_, err = kconsumer.NewShareConsumer(loaded)
		require.ErrorContains(t, err, "Config."+field+": it does not apply to a share group")
	}
}

func TestProperties_OtherShareKeysAreReported(t *testing.T) {
	for key, expected := range map[string]string{
		"share.acknowledgment.mode": "did you mean share.acknowledgement.mode?", "share.ack.mode": "did you mean share.acknowledgement.mode",
		"share.acquire.mode": "is not one of batch_optimized, record_limit",
	} {
		_, err := kconsumer.FromProperties(map[string]string{key: "explicit"})
		require.ErrorContains(t, err, expected)
	}
	var log kafkatest.LogRecorder
	loaded := config{Logger: slog.New(slog.NewTextHandler(&log, nil))}
	require.NoError(t, kconsumer.Properties{"share.auto.offset.reset": "earliest"}.ApplyTo(&loaded))
	require.Regexp(t, `WARN.*kafka-configs.sh.*share.auto.offset.reset`, log.String())
}
