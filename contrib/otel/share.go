package kafkaotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// ObserveShare is like [Telemetry.Observe], for a share consumer.
func (t *Telemetry) ObserveShare(c *kconsumer.ShareConsumer) (metric.Registration, error) {
	g := t.observeConsumer(c)
	g.addShareLag(func(ctx context.Context) ([]kconsumer.SharePartitionLag, error) { return c.Lag(ctx) }, t.options.ShareLagTimeout)
	return g.register()
}

// addShareLag makes each collection call fetchLag, if timeout is positive.
func (g *instrumentGroup) addShareLag(fetchLag func(context.Context) ([]kconsumer.SharePartitionLag, error), timeout time.Duration) {
	if timeout <= 0 {
		return
	}
	observeLag := g.createInstruments("kconsumer.share.", shareLagMetrics)
	g.callbacks = append(g.callbacks, func(o metric.Observer) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		partitions, _ := fetchLag(ctx) // an unknown value is omitted
		for _, p := range partitions {
			observeLag(o, p.Lag, partitionAttributes(p.Topic, p.Partition)...)
		}
	})
}

// acknowledgeDone reports the acknowledgements of one request, other than renewals that succeeded.
func (t *Telemetry) acknowledgeDone(info kconsumer.AcknowledgeInfo) {
	var to destination
	var recordCount int64
	var failed []kconsumer.AcknowledgeResult
	for _, result := range info.Results {
		if result.Err != nil {
			failed = append(failed, result)
		} else if result.Type == kconsumer.AcknowledgeRenew {
			continue
		}
		to.add(kconsumer.TopicPartition{Topic: result.Topic, Partition: result.Partition})
		recordCount += result.LastOffset - result.FirstOffset + 1
	}
	if recordCount == 0 {
		return
	}
	var err error
	if len(failed) > 0 {
		err = &kconsumer.AcknowledgeError{Failed: failed}
	}
	s := t.getAttributeSet(acknowledgeOperation, to)
	ctx, span := t.startSpan(context.Background(), s, trace.WithTimestamp(info.Start))
	span.SetAttributes(semconv.MessagingBatchMessageCountKey.Int64(recordCount))
	s.finish(ctx, t.operations, info.Start, info.Duration, err)
}

var shareLagMetrics = []metricSpec[int64]{
	{gauge, "group_lag", "{message}", "Offsets that the whole group has not accepted, rejected or discarded.",
		func(lag int64) float64 { return float64(lag) }},
}

var shareMetrics = []metricSpec[*kconsumer.ShareStats]{
	{counter, "acquired", "{message}", "Offsets that were acquired.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Acquired) }},
	{counter, "redelivered", "{message}", "Offsets that were acquired with a delivery count above 1.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Redelivered) }},
	{counter, "accepted", "{message}", "Records whose acceptance a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Accepted) }},
	{counter, "released", "{message}", "Records whose release a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Released) }},
	{counter, "rejected", "{message}", "Records whose rejection a broker confirmed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Rejected) }},
	{counter, "lock.renewals", "{message}", "Renewals of a record's lock.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Renewed) }},
	{counter, "acknowledgement.errors", "{message}", "Records whose acknowledgement failed.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Failed) }},
	{counter, "lock.losses", "{message}", "Records whose lock ended before they had an acknowledgement.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.LocksLost) }},
	{counter, "throttled_fetches", "{request}", "ShareFetch requests that a quota throttled.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.ThrottledFetches) }},
	{upDownCounter, "buffered", "{message}", "Acquired records that Poll has not returned.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Buffered) }},
	{upDownCounter, "unacknowledged", "{message}", "Records that Poll has returned, and that have no acknowledgement.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.Unacknowledged) }},
	{upDownCounter, "acquire_limit", "{message}", "The acquisition size that the processing rate allows.",
		func(s *kconsumer.ShareStats) float64 { return float64(s.AcquireLimit) }},
}
