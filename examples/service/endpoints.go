package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	kafkaprom "github.com/kafkaconsumer/kafka-consumer/contrib/prometheus"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// newOperatorHandler returns the endpoints for probes, Prometheus and operators. running ends when the shutdown starts.
func newOperatorHandler(running context.Context, l *listener.Listener) http.Handler {
	prometheus.MustRegister(kafkaprom.NewListenerCollector(l, kafkaprom.Options{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.Handler())
	routes.Handle("GET /health", newProbe(l.Health))
	// Readiness ignores stalled partitions, or one poison record would block the deployment of its fix.
	routes.Handle("GET /ready", newProbe(func() error { return cmp.Or(context.Cause(running), l.ConsumerStatus().Health()) }))
	routes.Handle("POST /dead-letter/{topic}/{partition}/{offset}", newDeadLetterHandler(l))
	return http.NewCrossOriginProtection().Handler(routes)
}

func newProbe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

func newDeadLetterHandler(l *listener.Listener) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		partition, partitionErr := strconv.ParseInt(r.PathValue("partition"), 10, 32)
		offset, offsetErr := strconv.ParseInt(r.PathValue("offset"), 10, 64)
		if err := errors.Join(partitionErr, offsetErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		tp := kconsumer.TopicPartition{Topic: r.PathValue("topic"), Partition: int32(partition)}
		if err := l.DeadLetter(r.Context(), tp, offset); err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
		}
	}
}
