package kafkaotel

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// Process calls handle inside a process span, times it, and returns its error.
//
// The span links to the context in the record's headers. That context is its
// parent too, unless ctx has a span already or Options.LinkOnly is set. The
// context that handle gets has the span, and the record's baggage.
func (t *Telemetry) Process(ctx context.Context, r kconsumer.Record, handle func(context.Context, kconsumer.Record) error) error {
	ambient := trace.SpanFromContext(ctx)
	ctx, producer := t.extract(ctx, r)
	if t.options.LinkOnly || ambient.SpanContext().IsValid() {
		ctx = trace.ContextWithSpan(ctx, ambient)
	}
	var links []trace.SpanStartOption
	if producer.IsValid() {
		links = append(links, trace.WithLinks(trace.Link{SpanContext: producer}))
	}
	s := t.getAttributeSet(processOperation, newDestination(r.TopicPartition()))
	ctx, span := t.startSpan(ctx, s, links...)
	if span.IsRecording() {
		span.SetAttributes(t.recordAttributes(r)...)
	}
	return t.runTimed(ctx, s, func() error { return handle(ctx, r) })
}

// ProcessBatch is like [Telemetry.Process], with one span for all the records. It
// links to their contexts, and has none of them as its parent.
func (t *Telemetry) ProcessBatch(
	ctx context.Context, records []kconsumer.Record, handle func(context.Context, []kconsumer.Record) error,
) error {
	var from destination
	for i := range records {
		from.add(records[i].TopicPartition())
	}
	s := t.getAttributeSet(processOperation, from)
	ctx, span := t.startSpan(ctx, s)
	if span.IsRecording() {
		span.SetAttributes(semconv.MessagingBatchMessageCount(len(records)))
		t.linkAll(span, slices.Values(records))
	}
	return t.runTimed(ctx, s, func() error { return handle(ctx, records) })
}

// Middleware is a [listener.Middleware] that has each attempt at a record go
// through [Telemetry.Process].
func (t *Telemetry) Middleware(next listener.Handler) listener.Handler {
	return listener.HandlerFunc(func(ctx context.Context, r kconsumer.Record) error { return t.Process(ctx, r, next.Handle) })
}

// BatchMiddleware has each call of a batch handler go through [Telemetry.ProcessBatch].
func (t *Telemetry) BatchMiddleware(next listener.BatchHandler) listener.BatchHandler {
	return listener.BatchHandlerFunc(func(ctx context.Context, records []kconsumer.Record) error {
		return t.ProcessBatch(ctx, records, next.HandleBatch)
	})
}

func (t *Telemetry) runTimed(ctx context.Context, s *attributeSet, work func() error) error {
	start, failure := time.Now(), errPanicked
	defer func() { s.finish(ctx, t.processes, start, time.Since(start), failure) }()
	err := work()
	failure = err
	if err != nil && listener.OnlyPostpones(err) {
		failure = nil
	}
	return err
}

func (t *Telemetry) recordAttributes(r kconsumer.Record) []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.KafkaOffsetKey.Int64(r.Offset)}
	if r.DeliveryCount > 0 {
		attrs = append(attrs, attribute.Int("kconsumer.delivery_count", int(r.DeliveryCount)))
	}
	if r.Value == nil {
		attrs = append(attrs, semconv.KafkaMessageTombstone(true))
	}
	if t.options.Keys && r.Key != nil && isPrintable(string(r.Key)) {
		attrs = append(attrs, semconv.KafkaMessageKey(string(r.Key)))
	}
	return attrs
}

func isPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}
