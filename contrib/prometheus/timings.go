package kafkaprom

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

var (
	durationBuckets = []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30}
	ageBuckets      = []float64{0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 24 * 3600}
)

// Timings is a collector of what Stats does not have: latencies, the age of
// records, and compression. Register it, and set Config.Trace to [Timings.Trace].
// Several consumers may share one.
type Timings struct {
	all []prometheus.Collector

	connects, requests, commits, ages, handlers *prometheus.HistogramVec
	acknowledgements                            *prometheus.HistogramVec
	batches, fetched, decoded                   *prometheus.CounterVec
}

// NewTimings returns a collector with no observations.
func NewTimings() *Timings {
	t := &Timings{}
	t.connects = t.addHistogram("kafka_consumer_connect_duration_seconds",
		"Time to set up a connection, TLS and SASL included.", durationBuckets, "broker")
	t.requests = t.addHistogram("kafka_consumer_request_duration_seconds",
		"Time until a response was read, including the broker's wait time.", durationBuckets, "broker", "api")
	t.commits = t.addHistogram("kafka_consumer_commit_duration_seconds",
		"Time of an attempt to store offsets.", durationBuckets, "outcome")
	t.acknowledgements = t.addHistogram("kafka_consumer_share_acknowledge_duration_seconds",
		"Time of a request that carried acknowledgements, including a ShareFetch's wait time.", durationBuckets, "outcome")
	t.ages = t.addHistogram("kafka_consumer_record_age_seconds",
		"Age by its timestamp of the first record that a poll returns of each partition.", ageBuckets, "topic")
	t.handlers = t.addHistogram("kafka_listener_handle_duration_seconds",
		"Time of a handler's call.", durationBuckets, "topic", "outcome")
	t.batches = t.addCounter("kafka_consumer_batches_total", "Batches that were decoded.")
	t.fetched = t.addCounter("kafka_consumer_batch_stored_bytes_total", "Size of those batches, as the brokers store them.")
	t.decoded = t.addCounter("kafka_consumer_batch_decoded_bytes_total", "Size of those batches after decompression.")
	return t
}

func (t *Timings) addHistogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	t.all = append(t.all, vec)
	return vec
}

func (t *Timings) addCounter(name, help string) *prometheus.CounterVec {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"topic", "codec"})
	t.all = append(t.all, vec)
	return vec
}

// Describe implements [prometheus.Collector].
func (t *Timings) Describe(out chan<- *prometheus.Desc) {
	for _, c := range t.all {
		c.Describe(out)
	}
}

// Collect implements [prometheus.Collector].
func (t *Timings) Collect(out chan<- prometheus.Metric) {
	for _, c := range t.all {
		c.Collect(out)
	}
}

// Trace returns the hooks that update the collector. None does any work for each
// record.
func (t *Timings) Trace() kconsumer.Trace {
	return kconsumer.Trace{
		ConnectDone: func(info kconsumer.ConnectInfo) {
			if info.Err == nil {
				t.connects.WithLabelValues(info.Broker).Observe(info.Duration.Seconds())
			}
		},
		RequestDone: func(info kconsumer.RequestInfo) {
			if info.Err == nil {
				t.requests.WithLabelValues(info.Broker, info.API).Observe(info.Duration.Seconds())
			}
		},
		BatchesDecoded: func(info kconsumer.BatchInfo) {
			t.batches.WithLabelValues(info.Topic, info.Codec).Add(float64(info.Batches))
			t.fetched.WithLabelValues(info.Topic, info.Codec).Add(float64(info.FetchedBytes))
			t.decoded.WithLabelValues(info.Topic, info.Codec).Add(float64(info.DecodedBytes))
		},
		PollDone:        t.pollDone,
		AcknowledgeDone: t.acknowledgeDone,
		CommitDone: func(info kconsumer.CommitInfo) {
			t.commits.WithLabelValues(outcomeLabel(info.Err == nil)).Observe(info.Duration.Seconds())
		},
	}
}

func (t *Timings) acknowledgeDone(info kconsumer.AcknowledgeInfo) {
	if info.Broker != "" {
		hasFailure := slices.ContainsFunc(info.Results, func(r kconsumer.AcknowledgeResult) bool { return r.Err != nil })
		t.acknowledgements.WithLabelValues(outcomeLabel(!hasFailure)).Observe(info.Duration.Seconds())
	}
}

func (t *Timings) pollDone(_ context.Context, info kconsumer.PollInfo) {
	now := info.Start.Add(info.Duration)
	for tp, records := range info.Records.Partitions() {
		if written := records.At(0).Time(); !written.IsZero() {
			t.ages.WithLabelValues(tp.Topic).Observe(max(now.Sub(written), 0).Seconds()) // the producer's clock may be ahead
		}
	}
}

// Middleware is a [listener.Middleware] that times each call of a handler. A panic
// counts as an error.
func (t *Timings) Middleware(next listener.Handler) listener.Handler {
	return listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error {
		start, result := time.Now(), outcomeLabel(false)
		defer func() { t.handlers.WithLabelValues(r.Topic, result).Observe(time.Since(start).Seconds()) }()
		err := next.Handle(ctx, r)
		result = outcomeLabel(err == nil)
		if err != nil && listener.OnlyPostpones(err) {
			result = "postponed"
		}
		return err
	})
}

func outcomeLabel(succeeded bool) string {
	if succeeded {
		return "ok"
	}
	return "error"
}
