package kconsumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestNewShareConsumer_NamesEachFieldThatCannotApply(t *testing.T) {
	onRebalance := func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error { return nil }
	_, err := kconsumer.NewShareConsumer(kconsumer.Config{
		Brokers: []string{"localhost:9092"}, MaxPollRecords: -1, ShareAcknowledgeMode: 3, ShareAcquireMode: -1,

		GroupInstanceID: "a", IncludeInternalTopics: true, GroupProtocol: kconsumer.ProtocolConsumer, Assignors: []assignors.Assignor{assignors.Range()},
		GroupRemoteAssignor: "uniform", RebalanceTimeout: time.Minute, SessionTimeout: time.Minute, HeartbeatInterval: time.Second,
		AutoOffsetReset: kconsumer.ResetEarliest, AutoOffsetResetByTopic: map[string]kconsumer.OffsetReset{"orders": kconsumer.ResetNone},
		IsolationLevel: kconsumer.ReadCommitted, DisableAutoCommit: true, AutoCommitInterval: time.Second, CommitMarkedOnly: true,
		CommitFunc:             func(context.Context, kconsumer.GroupMetadata, []kconsumer.Offset) error { return nil },
		MaxPartitionFetchBytes: 1, MaxExtraFetchConnections: 1,
		OnAssigned: onRebalance, OnRevoked: onRebalance, OnLost: onRebalance, OnJump: func(kconsumer.Jump) {},
	})

	var fields []string
	for _, err := range err.(interface{ Unwrap() []error }).Unwrap() {
		configErr, ok := errors.AsType[*kconsumer.ConfigError](err)
		require.True(t, ok, "%v", err)
		fields = append(fields, configErr.Field)
	}
	require.ElementsMatch(t, []string{
		"GroupID", "MaxPollRecords", "ShareAcknowledgeMode", "ShareAcquireMode",
		"GroupInstanceID", "IncludeInternalTopics", "GroupProtocol", "Assignors", "GroupRemoteAssignor", "RebalanceTimeout", "SessionTimeout",
		"HeartbeatInterval", "AutoOffsetReset", "AutoOffsetResetByTopic", "IsolationLevel", "DisableAutoCommit", "AutoCommitInterval",
		"CommitMarkedOnly", "CommitFunc", "MaxPartitionFetchBytes", "MaxExtraFetchConnections", "OnAssigned", "OnRevoked", "OnLost", "OnJump",
	}, fields)
	require.ErrorContains(t, err, "Config.AutoOffsetReset: it does not apply to a share group: set the group config share.auto.offset.reset")
}

func TestShareConsumer_ConfigIsValidForAnother(t *testing.T) {
	config := kconsumer.Config{Brokers: []string{"localhost:9092"}, GroupID: "packing"}
	for range 2 {
		c, err := kconsumer.NewShareConsumer(config)
		require.NoError(t, err)
		config = c.Config()
		require.NoError(t, c.Close())
	}
	require.Equal(t, kconsumer.AcknowledgeImplicit, config.ShareAcknowledgeMode)
	require.Equal(t, 500, config.MaxPollRecords)

	_, err := kconsumer.New(config)
	require.ErrorContains(t, err, "Config.ShareAcknowledgeMode: it requires NewShareConsumer")
}
