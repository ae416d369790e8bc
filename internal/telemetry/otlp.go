package telemetry

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// Field numbers of opentelemetry/proto/metrics/v1/metrics.proto and the files that it imports.
const (
	metricsDataResourceMetrics  = 1
	resourceMetricsResource     = 1
	resourceMetricsScopeMetrics = 2
	resourceAttributes          = 1
	scopeMetricsMetrics         = 2

	metricName  = 1
	metricGauge = 5
	metricSum   = 7

	dataPoints     = 1 // of Gauge and Sum
	sumTemporality = 2
	sumIsMonotonic = 3

	pointStartTime  = 2
	pointTime       = 3
	pointAsDouble   = 4
	pointAttributes = 7

	keyValueKey    = 1
	keyValueValue  = 2
	anyValueString = 1
)

// Values of AggregationTemporality.
const (
	temporalityDelta      = 1
	temporalityCumulative = 2
)

// Protobuf wire types.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
)

// message is an encoded protobuf message. Each method appends a field.
type message []byte

func (m message) addVarint(field, value uint64) message {
	return binary.AppendUvarint(binary.AppendUvarint(m, field<<3|wireVarint), value)
}

func (m message) addFixed64(field, value uint64) message {
	return binary.LittleEndian.AppendUint64(binary.AppendUvarint(m, field<<3|wireFixed64), value)
}

func (m message) addBytes(field uint64, value []byte) message {
	return append(binary.AppendUvarint(binary.AppendUvarint(m, field<<3|wireBytes), uint64(len(value))), value...)
}

// addText appends a string field. A parser rejects the whole payload if one is not valid UTF-8.
func (m message) addText(field uint64, value string) message {
	return m.addBytes(field, []byte(string([]rune(value))))
}

// addAttributes appends a KeyValue for each attribute that is not empty.
func (m message) addAttributes(field uint64, attributes map[string]string) message {
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		if attributes[key] != "" {
			value := message(nil).addText(anyValueString, attributes[key])
			m = m.addBytes(field, message(nil).addText(keyValueKey, key).addBytes(keyValueValue, value))
		}
	}
	return m
}

// payload is the content of one push.
type payload struct {
	resource map[string]string
	metrics  []kafka.Metric
	isDelta  bool
	start    time.Time // of the period that the counters cover
	end      time.Time
}

// encode returns an OTLP MetricsData message of at most maxBytes, with as many of the first metrics as fit, and their count.
func (p payload) encode(maxBytes int) (encoded []byte, metricCount int) {
	const maxEnvelopeBytes = 2 * (1 + binary.MaxVarintLen32) // the tags and lengths of ResourceMetrics and ScopeMetrics
	resourceMetrics := message(nil).addBytes(resourceMetricsResource, message(nil).addAttributes(resourceAttributes, p.resource))
	var scopeMetrics message
	for _, metric := range p.metrics {
		extended := scopeMetrics.addBytes(scopeMetricsMetrics, p.encodeMetric(metric))
		if maxEnvelopeBytes+len(resourceMetrics)+len(extended) > maxBytes {
			break
		}
		scopeMetrics = extended
		metricCount++
	}
	if metricCount == 0 {
		return []byte{}, 0
	}
	return message(nil).addBytes(metricsDataResourceMetrics, resourceMetrics.addBytes(resourceMetricsScopeMetrics, scopeMetrics)), metricCount
}

func (p payload) encodeMetric(metric kafka.Metric) message {
	point := message(nil).addFixed64(pointTime, uint64(p.end.UnixNano())).addFixed64(pointAsDouble, math.Float64bits(metric.Value))
	point = point.addAttributes(pointAttributes, metric.Attributes)
	encoded := message(nil).addText(metricName, metric.Name)
	if !metric.IsCounter {
		return encoded.addBytes(metricGauge, message(nil).addBytes(dataPoints, point))
	}
	temporality := uint64(temporalityCumulative)
	if p.isDelta {
		temporality = temporalityDelta
	}
	sum := message(nil).addBytes(dataPoints, point.addFixed64(pointStartTime, uint64(p.start.UnixNano())))
	return encoded.addBytes(metricSum, sum.addVarint(sumTemporality, temporality).addVarint(sumIsMonotonic, 1))
}
