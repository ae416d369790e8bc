package kafkaotel

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// Observe exports the consumer's Stats and Health at each collection, which costs
// nothing in between. Unregister the result once the consumer is closed. Consumers
// that share a meter provider and a group need a ClientID each.
func (t *Telemetry) Observe(c *kconsumer.Consumer) (metric.Registration, error) {
	return t.observeConsumer(c).register()
}

// ObserveListener is like [Telemetry.Observe], for a listener and its consumer.
func (t *Telemetry) ObserveListener(l *listener.Listener) (metric.Registration, error) {
	g := t.observeConsumer(l.ConsumerStatus())
	if l.ConsumerStatus().Stats().Share != nil {
		g.addShareLag(l.ShareLag, t.options.ShareLagTimeout)
	}
	observeTotals := g.createInstruments("kconsumer.listener.", listenerMetrics)
	observeHealth := g.createInstruments("kconsumer.listener.", listenerHealthMetrics)
	observePartition := g.createInstruments("kconsumer.listener.partition.", listenerPartitionMetrics)
	g.callbacks = append(g.callbacks, func(o metric.Observer) {
		stats := l.Stats()
		observeTotals(o, &stats)
		observeHealth(o, l.Health() == nil)
		for i := 0; i < len(stats.Partitions) && !t.options.OmitPartitions; i++ {
			p := &stats.Partitions[i]
			observePartition(o, p, partitionAttributes(p.Topic, p.Partition)...)
		}
	})
	return g.register()
}

func (t *Telemetry) observeConsumer(c listener.ConsumerStatus) *instrumentGroup {
	identity := c.Stats()
	totalSpecs, partitionSpecs := slices.Concat(consumerMetrics, positionMetrics), partitionMetrics
	var shareSpecs []metricSpec[*kconsumer.ShareStats]
	if identity.Share != nil {
		totalSpecs, partitionSpecs, shareSpecs = consumerMetrics, nil, shareMetrics
	}
	g := &instrumentGroup{meter: t.meter, common: append(slices.Clip(t.common), semconv.MessagingClientID(identity.ClientID))}
	observeTotals := g.createInstruments("kconsumer.", totalSpecs)
	observeShare := g.createInstruments("kconsumer.share.", shareSpecs)
	observeState := g.createInstruments("kconsumer.", stateMetrics)
	observePartition := g.createInstruments("kconsumer.partition.", partitionSpecs)
	g.callbacks = append(g.callbacks, func(o metric.Observer) {
		s := &snapshot{Stats: c.Stats(), health: c.Health()}
		observeTotals(o, s)
		observeShare(o, s.Share)
		for _, state := range []kconsumer.MemberState{
			kconsumer.MemberAbsent, kconsumer.MemberJoining, kconsumer.MemberStable, kconsumer.MemberRebalancing, kconsumer.MemberLeaving,
		} {
			observeState(o, s.Group.State == state, attribute.String("kconsumer.member.state", string(state)))
		}
		for i := 0; i < len(s.Partitions) && !t.options.OmitPartitions; i++ {
			p := &s.Partitions[i]
			observePartition(o, p, partitionAttributes(p.Topic, p.Partition)...)
		}
	})
	return g
}

func partitionAttributes(topic string, partition int32) []attribute.KeyValue {
	return newDestination(kconsumer.TopicPartition{Topic: topic, Partition: partition}).attributes(true)
}

// instrumentGroup is the instruments that one registration observes.
type instrumentGroup struct {
	meter       metric.Meter
	common      []attribute.KeyValue
	instruments []metric.Observable
	callbacks   []func(metric.Observer)
	err         error
}

func (g *instrumentGroup) register() (metric.Registration, error) {
	if g.err != nil {
		return nil, g.err
	}
	return g.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, callback := range g.callbacks {
			callback(o)
		}
		return nil
	}, g.instruments...)
}

// newInstrument makes one kind of instrument.
type newInstrument func(m metric.Meter, name string, unit, description metric.InstrumentOption) (metric.Float64Observable, error)

func counter(m metric.Meter, name string, unit, description metric.InstrumentOption) (metric.Float64Observable, error) {
	return m.Float64ObservableCounter(name, unit, description)
}

// upDownCounter can decrease, and unlike a gauge can be summed over consumers.
func upDownCounter(m metric.Meter, name string, unit, description metric.InstrumentOption) (metric.Float64Observable, error) {
	return m.Float64ObservableUpDownCounter(name, unit, description)
}

func gauge(m metric.Meter, name string, unit, description metric.InstrumentOption) (metric.Float64Observable, error) {
	return m.Float64ObservableGauge(name, unit, description)
}

// metricSpec is one metric of a snapshot. It is omitted while it is negative, which
// means unknown.
type metricSpec[S any] struct {
	create                  newInstrument
	name, unit, description string
	read                    func(S) float64
}

// createInstruments creates the instruments of specs, and returns the function
// that observes a snapshot with them.
func (g *instrumentGroup) createInstruments[S any](prefix string, specs []metricSpec[S]) func(metric.Observer, S, ...attribute.KeyValue) {
	instruments := make([]metric.Float64Observable, len(specs))
	for i, r := range specs {
		instrument, err := r.create(g.meter, prefix+r.name, metric.WithUnit(r.unit), metric.WithDescription(r.description))
		instruments[i], g.instruments, g.err = instrument, append(g.instruments, instrument), errors.Join(g.err, err)
	}
	return func(o metric.Observer, stats S, extra ...attribute.KeyValue) {
		attrs := metric.WithAttributes(slices.Concat(g.common, extra)...)
		for i, r := range specs {
			if value := r.read(stats); value >= 0 {
				o.ObserveFloat64(instruments[i], value, attrs)
			}
		}
	}
}
