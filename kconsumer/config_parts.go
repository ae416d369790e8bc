package kconsumer

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/coordinator"
	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// This file derives the configuration of each of the consumer's parts from a checked Config.

const idleFetchMaxWait = 5 * time.Second

func (c *Config) getRetryPolicy() backoff.Policy {
	return backoff.Policy{Min: c.RetryBackoff, Max: c.RetryBackoffMax}
}

func (c *Config) isAutoCommitEnabled() bool { return c.GroupID != "" && !c.DisableAutoCommit }

func (c *Config) usesResetLatest() bool {
	return c.AutoOffsetReset == ResetLatest || slices.Contains(slices.Collect(maps.Values(c.AutoOffsetResetByTopic)), ResetLatest)
}

func (r OffsetReset) getPolicy() offsetreset.Policy {
	switch r {
	case ResetLatest:
		return offsetreset.Policy{Strategy: offsetreset.Latest}
	case ResetEarliest:
		return offsetreset.Policy{Strategy: offsetreset.Earliest}
	case ResetNone:
		return offsetreset.Policy{Strategy: offsetreset.None}
	default:
		return offsetreset.Policy{Strategy: offsetreset.ByDuration, Duration: time.Duration(r)}
	}
}

func (c *Config) newSubscriptionConfig() subscription.Config {
	policies := map[string]offsetreset.Policy{}
	for topic := range c.AutoOffsetResetByTopic {
		policies[topic] = c.OffsetResetOf(topic).getPolicy()
	}
	return subscription.Config{
		HasGroupID: c.GroupID != "", AutoCommit: c.isAutoCommitEnabled(), CommitMarkedOnly: c.CommitMarkedOnly,
		ResetPolicy: c.AutoOffsetReset.getPolicy(), TopicResetPolicies: policies,
		RebalanceTimeout: c.RebalanceTimeout, RetryDelay: c.getRetryPolicy().Delay, IncludeInternalTopics: c.IncludeInternalTopics,
	}
}

func (c *Config) newNetworkConfig(logger *slog.Logger) transport.Config {
	return transport.Config{
		ClientID: c.ClientID, Dial: c.Dialer, TLS: c.TLS.Clone(), SASL: c.SASL,
		SetupTimeout: c.ConnectionSetupTimeout, RequestTimeout: c.RequestTimeout, MaxIdle: c.ConnectionsMaxIdle,
		Reconnect:        backoff.Policy{Min: c.ReconnectBackoff, Max: c.ReconnectBackoffMax},
		MaxResponseBytes: c.MaxResponseBytes, MaxVersions: c.MaxVersions, Logger: logger, Trace: c.Trace,
	}
}

func (c *client) newClusterConfig(logger *slog.Logger) metadata.Config {
	config := &c.config
	return metadata.Config{
		Seeds: config.Brokers, MaxAge: config.MetadataMaxAge, Retry: config.getRetryPolicy(),
		AutoCreateTopics: !config.DisableAutoCreateTopics, IgnoreEpochs: config.DisableEpochValidation, Logger: logger,
		OnChange: c.applyMetadata, OnError: c.reportError,
	}
}

// computeIdleMaxWait is for a Config that does not have its defaults yet. A longer max_wait_ms delays nothing, because the first
// record ends it. With a rack it may not: some brokers before 3.4 wait it out, as a follower or before they name one.
func (c *Config) computeIdleMaxWait() time.Duration {
	if c.FetchMaxWait != 0 || c.FetchMinBytes > 1 || c.ClientRack != "" {
		return 0
	}
	return idleFetchMaxWait
}

func (c *client) newFetcherConfig(idleMaxWait time.Duration) fetcher.Config {
	config := &c.config
	return fetcher.Config{
		MinBytes: config.FetchMinBytes, MaxBytes: config.FetchMaxBytes, MaxPartitionBytes: config.MaxPartitionFetchBytes,
		MaxExtraConnections: max(config.MaxExtraFetchConnections, 0),
		MaxWait:             config.FetchMaxWait.Truncate(time.Millisecond), IdleMaxWait: idleMaxWait,
		MaxBufferedBytes: config.MaxBufferedBytes, MaxResponseBytes: config.MaxResponseBytes,
		ReadCommitted: config.IsolationLevel == ReadCommitted, SkipCRC: config.DisableCRCChecks,
		Rack: config.ClientRack, MetadataMaxAge: config.MetadataMaxAge,
		RequestTimeout: config.RequestTimeout, Retry: config.getRetryPolicy(), Logger: c.logger, FlushLogs: c.logs.Flush,
		OnProgress: c.progress.Broadcast, OnError: c.reportError, OnMetadataChange: c.applyMetadata,
		OnDecoded: config.Trace.BatchesDecoded,
	}
}

func (c *Consumer) newCoordinatorConfig() coordinator.Config {
	config := &c.config
	result := coordinator.Config{
		GroupID: config.GroupID, InstanceID: config.GroupInstanceID, Rack: config.ClientRack,
		ConsumerProtocol: config.GroupProtocol == ProtocolConsumer, Assignors: config.Assignors, RemoteAssignor: config.GroupRemoteAssignor,
		SessionTimeout: config.SessionTimeout, HeartbeatInterval: config.HeartbeatInterval,
		RebalanceTimeout: config.RebalanceTimeout, MaxPollInterval: config.MaxPollInterval,
		CommitTimeout: config.DefaultAPITimeout, UsesGroupStart: config.usesResetLatest(),
		Retry: config.getRetryPolicy(), Logger: c.logger.With("group", config.GroupID),
		OnCommitDone: c.handleCommitDone, OnCommitAttempt: config.Trace.CommitDone, OnRebalanceDone: c.telemetry.RecordRebalance,
	}
	if config.CommitFunc != nil {
		result.CommitFunc = func(ctx context.Context, memberID string, generation int32, offsets []Offset) error {
			return config.CommitFunc(ctx, config.newGroupMetadata(memberID, generation), offsets)
		}
	}
	if config.isAutoCommitEnabled() {
		result.AutoCommitInterval = config.AutoCommitInterval
	}
	return result
}
