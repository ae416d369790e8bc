// Package kafkaprom exports a consumer's and a listener's work to Prometheus.
//
// [NewCollector], [NewShareCollector] and [NewListenerCollector] read Stats at each scrape, so they
// cost nothing in between. [Timings] adds histograms, through Config.Trace.
package kafkaprom

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// Options is what a collector exports. The zero value means everything that needs no I/O.
type Options struct {
	// OmitPartitions omits the series of each partition, for a consumer that has
	// thousands.
	OmitPartitions bool

	// ShareLagTimeout, if set, makes each scrape of a share consumer request its group's lag from the broker, and limits that
	// request. Every member reports the same lag.
	ShareLagTimeout time.Duration
}

// NewCollector returns a collector of the consumer's Stats and Health.
//
// Its series have the labels client_id and group. To register two consumers that
// have the same of both, add a label with [prometheus.WrapRegistererWith].
func NewCollector(c *kconsumer.Consumer, options Options) prometheus.Collector {
	return newConsumerCollector(c, options)
}

// NewListenerCollector is like [NewCollector], for a listener and its consumer.
func NewListenerCollector(l *listener.Listener, options Options) prometheus.Collector {
	c := newConsumerCollector(l.ConsumerStatus(), options)
	if l.ConsumerStatus().Stats().Share != nil {
		c.addShareLag(l.ShareLag, options.ShareLagTimeout)
	}
	totals := c.newTable("kafka_listener_", listenerSeries)
	health := c.newTable("kafka_listener_", listenerHealthSeries)
	partitions := c.newTable("kafka_listener_partition_", listenerPartitionSeries, "topic", "partition")
	c.scrapes = append(c.scrapes, func(out chan<- prometheus.Metric) {
		stats := l.Stats()
		totals.collect(out, &stats)
		health.collect(out, l.Health() == nil)
		if options.OmitPartitions {
			return
		}
		for _, p := range stats.Partitions {
			partitions.collect(out, &p, p.Topic, strconv.Itoa(int(p.Partition)))
		}
	})
	return c
}

func newConsumerCollector(consumer listener.ConsumerStatus, options Options) *collector {
	identity := consumer.Stats()
	c := &collector{labels: prometheus.Labels{"client_id": identity.ClientID, "group": identity.Group.ID}}
	totalSeries, perPartitionSeries := consumerSeries, partitionSeries
	var share table[*kconsumer.ShareStats]
	if identity.Share != nil {
		share = c.newTable("kafka_consumer_share_", shareSeries)
	} else {
		totalSeries, perPartitionSeries = slices.Concat(totalSeries, positionSeries), slices.Concat(perPartitionSeries, partitionPositionSeries)
	}
	totals := c.newTable("kafka_consumer_", totalSeries)
	states := c.newTable("kafka_consumer_", stateSeries, "state")
	partitions := c.newTable("kafka_consumer_partition_", perPartitionSeries, "topic", "partition")
	c.scrapes = append(c.scrapes, func(out chan<- prometheus.Metric) {
		s := snapshot{Stats: consumer.Stats(), healthy: consumer.Health() == nil}
		for _, state := range memberStates {
			states.collect(out, state == s.Group.State, string(state))
		}
		totals.collect(out, &s)
		share.collect(out, s.Share)
		if options.OmitPartitions {
			return
		}
		for _, p := range s.Partitions {
			partitions.collect(out, &p, p.Topic, strconv.Itoa(int(p.Partition)))
		}
	})
	return c
}

type collector struct {
	labels  prometheus.Labels
	descs   []*prometheus.Desc
	scrapes []func(chan<- prometheus.Metric)
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, scrape := range c.scrapes {
		scrape(out)
	}
}

// series is one metric, and how to read it from a snapshot. A negative value means
// unknown, and is omitted.
type series[S any] struct {
	kind       prometheus.ValueType
	name, help string
	value      func(S) float64
}

// table is the series that are read from one kind of snapshot.
type table[S any] struct {
	series []series[S]
	descs  []*prometheus.Desc
}

func (c *collector) newTable[S any](prefix string, all []series[S], labels ...string) table[S] {
	t := table[S]{series: all}
	for _, s := range all {
		t.descs = append(t.descs, prometheus.NewDesc(prefix+s.name, s.help, labels, c.labels))
	}
	c.descs = append(c.descs, t.descs...)
	return t
}

func (t table[S]) collect(out chan<- prometheus.Metric, snapshot S, labels ...string) {
	for i, s := range t.series {
		value := s.value(snapshot)
		if value < 0 {
			continue
		}
		metric, err := prometheus.NewConstMetric(t.descs[i], s.kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(t.descs[i], err)
		}
		out <- metric
	}
}
