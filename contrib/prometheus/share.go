package kafkaprom

import (
	"context"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// NewShareCollector is like [NewCollector], for a share consumer.
func NewShareCollector(c *kconsumer.ShareConsumer, options Options) prometheus.Collector {
	collector := newConsumerCollector(c, options)
	collector.addShareLag(func(ctx context.Context) ([]kconsumer.SharePartitionLag, error) { return c.Lag(ctx) }, options.ShareLagTimeout)
	return collector
}

// addShareLag makes each scrape call fetchLag, if timeout is positive.
func (c *collector) addShareLag(fetchLag func(context.Context) ([]kconsumer.SharePartitionLag, error), timeout time.Duration) {
	if timeout <= 0 {
		return
	}
	lags := c.newTable("kafka_consumer_share_", shareLagSeries, "topic", "partition")
	c.scrapes = append(c.scrapes, func(out chan<- prometheus.Metric) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		partitions, _ := fetchLag(ctx) // an unknown value has no series
		for _, p := range partitions {
			lags.collect(out, p.Lag, p.Topic, strconv.Itoa(int(p.Partition)))
		}
	})
}

var shareLagSeries = []series[int64]{
	{gauge, "group_lag_records", "Offsets that the whole group has not accepted, rejected or discarded.",
		func(lag int64) float64 { return float64(lag) }},
}

var shareSeries = []series[*kconsumer.ShareStats]{
	{counter, "acquired_records_total", "Offsets that were acquired.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Acquired) }},
	{counter, "redelivered_records_total", "Offsets that were acquired with a delivery count above 1.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Redelivered) }},
	{counter, "accepted_records_total", "Records whose acceptance a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Accepted) }},
	{counter, "released_records_total", "Records whose release a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Released) }},
	{counter, "rejected_records_total", "Records whose rejection a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Rejected) }},
	{counter, "lock_renewals_total", "Renewals of a record's lock.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Renewed) }},
	{counter, "acknowledgement_errors_total", "Records whose acknowledgement failed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Failed) }},
	{counter, "locks_lost_total", "Records whose lock ended before they had an acknowledgement.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.LocksLost) }},
	{counter, "throttled_fetches_total", "ShareFetch requests that a quota throttled.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.ThrottledFetches) }},
	{gauge, "buffered_records", "Acquired records that Poll has not returned.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Buffered) }},
	{gauge, "unacknowledged_records", "Records that Poll has returned, and that have no acknowledgement.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Unacknowledged) }},
	{gauge, "acquire_limit_records", "The acquisition size that the processing rate allows.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.AcquireLimit) }},
}
