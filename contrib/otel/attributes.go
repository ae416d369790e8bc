package kafkaotel

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// operation is a consumer operation in the semantic conventions.
type operation struct {
	name     string
	kind     attribute.KeyValue
	spanKind trace.SpanKind
}

var (
	pollOperation    = &operation{"poll", semconv.MessagingOperationTypeReceive, trace.SpanKindClient}
	processOperation = &operation{"process", semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer}
	commitOperation  = &operation{"commit", semconv.MessagingOperationTypeSettle, trace.SpanKindClient}

	acknowledgeOperation = &operation{"acknowledge", semconv.MessagingOperationTypeSettle, trace.SpanKindClient}
)

// destination is the topic and partition that all of an operation's records have
// in common. The zero value has seen no record. If they differ, the partition is
// -1, and then perhaps the topic is "".
type destination struct {
	kconsumer.TopicPartition
	seen bool
}

func newDestination(tp kconsumer.TopicPartition) destination { return destination{tp, true} }

func (d *destination) add(tp kconsumer.TopicPartition) {
	switch {
	case !d.seen:
		*d = newDestination(tp)
	case d.Topic != tp.Topic:
		d.Topic, d.Partition = "", -1
	case d.Partition != tp.Partition:
		d.Partition = -1
	}
}

func (d destination) attributes(withPartition bool) []attribute.KeyValue {
	if d.Topic == "" {
		return nil
	}
	attrs := []attribute.KeyValue{semconv.MessagingDestinationName(d.Topic)}
	if withPartition && d.Partition >= 0 {
		attrs = append(attrs, semconv.MessagingDestinationPartitionID(strconv.Itoa(int(d.Partition))))
	}
	return attrs
}

// attributeSet is the names and attributes of an operation on a destination. They
// are built once, as that costs more than recording does.
type attributeSet struct {
	spanName string
	start    []trace.SpanStartOption
	record   []metric.RecordOption
	add      []metric.AddOption
}

type attributeSetKey struct {
	*operation
	destination
}

func (t *Telemetry) getAttributeSet(op *operation, d destination) *attributeSet {
	key := attributeSetKey{op, d}
	t.mu.RLock()
	s := t.attributeSets[key]
	t.mu.RUnlock()
	if s == nil {
		s = t.newAttributeSet(op, d)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.attributeSets[key] = s
	}
	return s
}

func (t *Telemetry) newAttributeSet(op *operation, d destination) *attributeSet {
	base := append(slices.Clip(t.common), semconv.MessagingOperationName(op.name))
	kind := []attribute.KeyValue{op.kind}
	counterAttrs := slices.Concat(base, d.attributes(!t.options.OmitPartitions))
	histogramAttrs := slices.Concat(base, d.attributes(false)) // a histogram for each partition would be too many series
	if op != processOperation {
		histogramAttrs = append(histogramAttrs, op.kind)
	}
	return &attributeSet{
		spanName: strings.TrimSpace(op.name + " " + d.Topic),
		start: []trace.SpanStartOption{
			trace.WithSpanKind(op.spanKind), trace.WithAttributes(slices.Concat(base, kind, t.client, d.attributes(true))...),
		},
		record: []metric.RecordOption{metric.WithAttributes(histogramAttrs...)},
		add:    []metric.AddOption{metric.WithAttributes(counterAttrs...)},
	}
}

func (t *Telemetry) startSpan(ctx context.Context, s *attributeSet, extra ...trace.SpanStartOption) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, s.spanName, slices.Concat(s.start, extra)...)
}

// finish records how long an operation took, and how it ended. The context has its
// span, for exemplars.
func (s *attributeSet) finish(ctx context.Context, histogram metric.Float64Histogram, start time.Time, duration time.Duration, err error) {
	span, options := trace.SpanFromContext(ctx), s.record
	if err != nil {
		kind := errorType(err)
		options = append(slices.Clip(options), metric.WithAttributes(kind))
		span.SetAttributes(kind)
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\uFFFD")) // invalid UTF-8 would fail the whole OTLP export
	}
	histogram.Record(ctx, duration.Seconds(), options...)
	span.End(trace.WithTimestamp(start.Add(duration)))
}

var errPanicked = errors.New("the handler panicked")

// namedErrors are the errors whose Go type does not identify them.
var namedErrors = []struct {
	err  error
	name string
}{
	{errPanicked, "panic"},
	{kconsumer.ErrAuthentication, "authentication"},
	{kconsumer.ErrUnreachable, "unreachable"},
	{kconsumer.ErrCorrupt, "corrupt"},
	{kconsumer.ErrTooLarge, "too_large"},
	{kconsumer.ErrLockLost, "lock_lost"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

func errorType(err error) attribute.KeyValue {
	if code, fromBroker := errors.AsType[*kerr.Error](err); fromBroker {
		return semconv.ErrorTypeKey.String(code.Message)
	}
	for _, named := range namedErrors {
		if errors.Is(err, named.err) {
			return semconv.ErrorTypeKey.String(named.name)
		}
	}
	return semconv.ErrorType(err)
}
