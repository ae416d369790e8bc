package kconsumer

import (
	"context"
	"encoding/base64"
	"log/slog"

	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/telemetry"
)

// ClientInstanceID returns the ID under which brokers export this consumer's telemetry (KIP-714), in Kafka's text form. It
// connects if necessary. The error wraps [errors.ErrUnsupported] if DisableTelemetry is set, or the brokers have no telemetry plugin.
func (c *Consumer) ClientInstanceID(ctx context.Context) (string, error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	return getClientInstanceID(ctx, c.cluster, c.telemetry)
}

// ClientInstanceID is as [Consumer.ClientInstanceID].
func (c *ShareConsumer) ClientInstanceID(ctx context.Context) (string, error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	return getClientInstanceID(ctx, c.cluster, c.telemetry)
}

func getClientInstanceID(ctx context.Context, cluster *metadata.Cluster, reporter *telemetry.Reporter) (string, error) {
	id, err := reporter.WaitForInstanceID(ctx, func() error {
		return cluster.RetryRequest(ctx, func() (retry bool, err error) {
			_, err = cluster.Describe(ctx, []string{})
			return true, err
		})
	})
	if err != nil {
		return "", err
	}
	return base64.RawURLEncoding.EncodeToString(id[:]), nil
}

func (c *Config) newTelemetryConfig(logger *slog.Logger, sample func() telemetry.Sample) telemetry.Config {
	return telemetry.Config{
		IsDisabled: c.DisableTelemetry, IsShareConsumer: c.ShareAcknowledgeMode != 0,
		GroupID: c.GroupID, InstanceID: c.GroupInstanceID, Rack: c.ClientRack,
		Sample: sample, ApplicationMetrics: c.ApplicationMetrics, Logger: logger,
	}
}

func (c *client) sampleTelemetry() telemetry.Sample {
	stats := c.controller.Stats()
	return telemetry.Sample{
		MemberID: stats.Group.MemberID, IsPolling: c.isPolling.Load(), AssignedPartitions: len(stats.Partitions),
		Records: stats.Records, FetchedBytes: stats.FetchedBytes, Rebalances: stats.Group.Rebalances, RebalanceTime: stats.Group.RebalanceTime,
		Extra: listExtraMetrics(stats),
	}
}

// listExtraMetrics returns the metrics that differ between a Consumer and a ShareConsumer.
func listExtraMetrics(stats Stats) []Metric {
	if share := stats.Share; share != nil {
		completedCount := share.Accepted + share.Released + share.Rejected + share.Renewed + share.Failed
		return []Metric{
			{Name: "fetch.manager.acknowledgements.send.total", Value: float64(completedCount), IsCounter: true},
			{Name: "fetch.manager.acknowledgements.error.total", Value: float64(share.Failed), IsCounter: true},
		}
	}
	metrics := []Metric{{Name: "coordinator.commit.total", Value: float64(stats.Commits), IsCounter: true}}
	maxLag := int64(-1)
	for _, partition := range stats.Partitions {
		maxLag = max(maxLag, partition.Lag)
	}
	if maxLag >= 0 {
		metrics = append(metrics, Metric{Name: "fetch.manager.records.lag.max", Value: float64(maxLag)})
	}
	return metrics
}
