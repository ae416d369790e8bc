package main

import (
	"math"
	"slices"

	"github.com/kafkaconsumer/kafka-consumer/bench/internal/client"
)

// A result is every sample of one scenario, by client. A run that timed out has a
// nil sample, and one that failed has an empty sample.
type result struct {
	scenario
	samples map[string][]client.Sample
}

// median returns known=false unless the client ran and every run completed.
func (r result) median(name string, metric client.Metric) (median float64, known bool) {
	var values []float64
	for _, sample := range r.samples[name] {
		value, measured := sample[metric]
		if !measured {
			return 0, false
		}
		values = append(values, value)
	}
	if len(values) == 0 {
		return 0, false
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// speedup returns the factor by which c outperforms the best peer. Peers that recycle
// memory count only against a client that does.
func (r result) speedup(c client.Client, metric client.Metric) (speedup float64, known bool) {
	return r.compareWithBest(c, metric, func(other client.Client) bool { return other.IsPeer() && (c.Recycles || !other.Recycles) })
}

// compareWithBest returns the factor by which c outperforms the best of the clients that isCompared accepts.
func (r result) compareWithBest(c client.Client, metric client.Metric, isCompared func(client.Client) bool) (speedup float64, known bool) {
	own, known := r.median(c.Name, metric)
	speedup = math.Inf(1)
	for _, other := range client.All {
		otherValue, measured := r.median(other.Name, metric)
		switch {
		case !measured || !isCompared(other):
		case metric.IsHigherBetter():
			speedup = min(speedup, own/otherValue)
		default:
			speedup = min(speedup, otherValue/own)
		}
	}
	return speedup, known && !math.IsInf(speedup, 1)
}

// isTooSlow reports whether c is a peer that exceeds maxSlowdown in every compared
// metric. In a timed drain it is compared with this library too, as the link then sets
// its rate, which varies little between runs.
func (r result) isTooSlow(c client.Client) bool {
	return c.IsPeer() && !slices.ContainsFunc(r.metrics(), func(metric client.Metric) bool {
		speedup, known := r.speedup(c, metric)
		if metric == client.Throughput {
			speedup, known = r.compareWithBest(c, metric, func(client.Client) bool { return true })
		}
		return known && speedup*maxSlowdown > 1
	})
}

// metrics returns the metrics that s compares.
func (s scenario) metrics() []client.Metric {
	if s.comparedMetrics != nil {
		return s.comparedMetrics
	}
	switch s.Task {
	case client.TimedDrain:
		return []client.Metric{client.Throughput}
	case client.Seek:
		return []client.Metric{client.SeekBytes}
	case client.Churn:
		return []client.Metric{client.Connections, client.ResumeTime}
	case client.Start:
		return []client.Metric{client.FirstRecord}
	case client.Tail:
		return []client.Metric{client.LatencyP50, client.LatencyP99}
	case client.Idle:
		return []client.Metric{client.IdleCPU}
	case client.Commits:
		return []client.Metric{client.CommitRate}
	}
	return []client.Metric{client.Rate}
}
