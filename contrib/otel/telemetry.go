// Package kafkaotel reports a consumer's and a listener's work to OpenTelemetry,
// in version 1.45.0 of the semantic conventions for messaging.
//
// [Instrument] covers polls and commits. [Telemetry.Process] and
// [Telemetry.Middleware] cover the work on each record, and continue its
// producer's trace. [Telemetry.Observe] adds lag and the rest of Stats.
package kafkaotel

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const scope = "github.com/kafkaconsumer/kafka-consumer/contrib/otel"

// Options is where telemetry goes, and what is in it. A nil provider or propagator
// means the global one.
type Options struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator reads the producer's context from a record's headers. The global one
	// reads nothing until it is set.
	Propagator propagation.TextMapPropagator

	// LinkOnly keeps a process span out of its producer's trace, which it only links
	// to. Set it if records are read long after they were written, or if producers
	// should not decide what is sampled.
	LinkOnly bool

	// Keys adds a record's key to its process span, if it is printable text. It is off
	// because keys are often personal.
	Keys bool

	// OmitPartitions omits partitions from metrics, for a consumer that has thousands.
	OmitPartitions bool

	// ShareLagTimeout, if set, makes each collection from a share consumer request its group's lag from the broker, and limits that
	// request. Every member reports the same lag.
	ShareLagTimeout time.Duration
}

// Telemetry reports on one consumer or listener. It is safe for concurrent use.
type Telemetry struct {
	options Options
	tracer  trace.Tracer
	meter   metric.Meter
	common  []attribute.KeyValue // on every span and messaging metric
	client  []attribute.KeyValue // on every span

	consumed                        metric.Int64Counter
	operations, processes, requests metric.Float64Histogram

	mu            sync.RWMutex
	attributeSets map[attributeSetKey]*attributeSet
}

// Instrument adds hooks to config.Trace that report each poll, commit, acknowledgement and request.
// Call it once the config's GroupID and ClientID are set, and before the consumer
// or listener is made.
func Instrument(config *kconsumer.Config, options Options) (*Telemetry, error) {
	options.Propagator = cmp.Or(options.Propagator, otel.GetTextMapPropagator())
	t := &Telemetry{
		options:       options,
		tracer:        cmp.Or(options.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:         cmp.Or(options.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL)),
		common:        []attribute.KeyValue{semconv.MessagingSystemNameKafka},
		attributeSets: map[attributeSetKey]*attributeSet{},
	}
	if config.GroupID != "" {
		t.common = append(t.common, semconv.MessagingConsumerGroupName(config.GroupID))
	}
	if config.ClientID != "" {
		t.client = append(t.client, semconv.MessagingClientID(config.ClientID))
	}
	if err := t.makeInstruments(); err != nil {
		return nil, err
	}
	hooks := kconsumer.Trace{PollDone: t.pollDone, CommitDone: t.commitDone, AcknowledgeDone: t.acknowledgeDone, RequestDone: t.requestDone}
	config.Trace = kconsumer.JoinTraces(config.Trace, hooks)
	return t, nil
}

func (t *Telemetry) makeInstruments() error {
	// These are the boundaries that the conventions advise. The SDK's own are for milliseconds.
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(t.meter)
	operations, operationsErr := messagingconv.NewClientOperationDuration(t.meter, seconds)
	processes, processesErr := messagingconv.NewProcessDuration(t.meter, seconds)
	requests, requestsErr := t.meter.Float64Histogram("kconsumer.request.duration", seconds, metric.WithUnit("s"),
		metric.WithDescription("Time until a response was read, including the broker's wait time."))
	t.consumed, t.operations, t.processes, t.requests = consumed.Inst(), operations.Inst(), processes.Inst(), requests
	return errors.Join(consumedErr, operationsErr, processesErr, requestsErr)
}
