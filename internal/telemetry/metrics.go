package telemetry

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const consumerPrefix = "org.apache.kafka.consumer."

// Sample is a consumer's state at the time of a push. Counts are totals over its life.
type Sample struct {
	MemberID           string
	IsPolling          bool
	AssignedPartitions int

	Records, FetchedBytes int64
	Rebalances            int64
	RebalanceTime         time.Duration

	// Extra has the metrics of only one kind of consumer. Their names lack the prefix of its groups, as in "coordinator.commit.total".
	Extra []kafka.Metric
}

// metricList builds metrics whose names have a common prefix.
type metricList struct {
	prefix  string
	metrics []kafka.Metric
}

func (l *metricList) addGauge(name string, value float64, attributes map[string]string) {
	l.metrics = append(l.metrics, kafka.Metric{Name: l.prefix + name, Value: value, Attributes: attributes})
}

func (l *metricList) addCounter(name string, total float64) {
	l.metrics = append(l.metrics, kafka.Metric{Name: l.prefix + name, Value: total, IsCounter: true})
}

// addLatency adds name.avg and name.max, in milliseconds, unless summary is empty.
func (l *metricList) addLatency(name string, summary latencySummary, attributes map[string]string) {
	if summary.count > 0 {
		l.addGauge(name+".avg", toMillis(summary.sum)/float64(summary.count), attributes)
		l.addGauge(name+".max", toMillis(summary.max), attributes)
	}
}

func toMillis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// listMetrics returns the consumer's metrics under Java's names, with counters as totals. Those of each broker come last, as
// they are the first to omit from a payload that is too large.
func (r *Reporter) listMetrics(sample Sample, network transport.Stats, w window) []kafka.Metric {
	list := metricList{prefix: consumerPrefix}
	list.addCounter("connection.creation.total", float64(network.Connects))
	list.addGauge("connection.count", float64(network.Connections), nil)
	list.addCounter("request.total", float64(network.Requests))
	list.addCounter("incoming.byte.total", float64(network.BytesReceived))
	list.addCounter("outgoing.byte.total", float64(network.BytesSent))

	if r.config.IsShareConsumer {
		list.prefix += "share."
	}
	if total := w.pollTime + w.applicationTime; total > 0 {
		list.addGauge("poll.idle.ratio.avg", float64(w.pollTime)/float64(total), nil)
	}
	list.addLatency("fetch.manager.fetch.latency", w.fetches, nil)
	list.addCounter("fetch.manager.records.consumed.total", float64(sample.Records))
	list.addCounter("fetch.manager.bytes.consumed.total", float64(sample.FetchedBytes))
	list.addGauge("coordinator.assigned.partitions", float64(sample.AssignedPartitions), nil)
	list.addLatency("coordinator.commit.latency", w.commits, nil)
	list.addLatency("coordinator.rebalance.latency", w.rebalances, nil)
	list.addCounter("coordinator.rebalance.latency.total", toMillis(sample.RebalanceTime))
	list.addCounter("coordinator.rebalance.total", float64(sample.Rebalances))
	for _, metric := range sample.Extra {
		metric.Name = list.prefix + metric.Name
		list.metrics = append(list.metrics, metric)
	}

	list.prefix = consumerPrefix
	for _, address := range slices.Sorted(maps.Keys(w.requests)) {
		if nodeID, isListed := r.client.LookUpNodeID(address); isListed {
			list.addLatency("node.request.latency", w.requests[address], map[string]string{"node_id": fmt.Sprint("node-", nodeID)})
		}
	}
	return list.metrics
}

// baseline is the totals of the counters at one time, from which deltas and rates are computed.
type baseline struct {
	time   time.Time
	totals map[string]float64 // by formatSeriesKey
}

func formatSeriesKey(metric kafka.Metric) string {
	return fmt.Sprintf("%q%q", metric.Name, metric.Attributes)
}

func newBaseline(now time.Time, metrics []kafka.Metric) baseline {
	b := baseline{time: now, totals: map[string]float64{}}
	for _, metric := range metrics {
		if metric.IsCounter {
			b.totals[formatSeriesKey(metric)] = metric.Value
		}
	}
	return b
}

// computeDelta returns the increase of counter since b. A counter that has decreased was reset.
func (b baseline) computeDelta(counter kafka.Metric) float64 {
	if previous := b.totals[formatSeriesKey(counter)]; previous <= counter.Value {
		return counter.Value - previous
	}
	return counter.Value
}

// addRates inserts a gauge NAME.rate, per second since b, after each counter NAME.total that counts events or bytes.
func (b baseline) addRates(now time.Time, metrics []kafka.Metric) (withRates []kafka.Metric) {
	for _, metric := range metrics {
		withRates = append(withRates, metric)
		if stem, isTotal := strings.CutSuffix(metric.Name, ".total"); isTotal && !strings.HasSuffix(stem, ".latency") && now.After(b.time) {
			withRates = append(withRates, kafka.Metric{Name: stem + ".rate", Value: b.computeDelta(metric) / now.Sub(b.time).Seconds()})
		}
	}
	return withRates
}
