package saramacompat

import (
	"log/slog"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// newLogger returns a logger that writes to sarama.Logger, which has its own timestamps.
func newLogger() *slog.Logger {
	omitTime := func(groups []string, attr slog.Attr) slog.Attr {
		if len(groups) == 0 && attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	return slog.New(slog.NewTextHandler(logWriter{}, &slog.HandlerOptions{ReplaceAttr: omitTime}))
}

type logWriter struct{}

func (logWriter) Write(line []byte) (int, error) {
	sarama.Logger.Print(string(line))
	return len(line), nil
}

// The parameters of sarama's histograms.
const (
	reservoirSize  = 1028
	reservoirAlpha = 0.015
)

// requestMetrics updates sarama's metrics of the traffic with all brokers. Like sarama's, they are shared by the clients of one
// registry, and are unregistered when one of those is closed.
type requestMetrics struct {
	registry metrics.Registry // nil if there is none
	names    []string
}

// register returns the hooks that update the metrics.
func (m *requestMetrics) register() kconsumer.Trace {
	if m.registry == nil || metrics.UseNilMetrics {
		return kconsumer.Trace{}
	}
	requestRate, outgoingRate, requestSize := m.addMeter("request-rate"), m.addMeter("outgoing-byte-rate"), m.addHistogram("request-size")
	responseRate, incomingRate, responseSize := m.addMeter("response-rate"), m.addMeter("incoming-byte-rate"), m.addHistogram("response-size")
	fetchRate, latency := m.addMeter("consumer-fetch-rate"), m.addHistogram("request-latency-in-ms")
	return kconsumer.Trace{RequestDone: func(request kconsumer.RequestInfo) {
		requestRate.Mark(1)
		outgoingRate.Mark(int64(request.BytesSent))
		requestSize.Update(int64(request.BytesSent))
		if request.API == "Fetch" {
			fetchRate.Mark(1)
		}
		if request.Err == nil {
			responseRate.Mark(1)
			incomingRate.Mark(int64(request.BytesReceived))
			responseSize.Update(int64(request.BytesReceived))
			latency.Update(request.Duration.Milliseconds())
		}
	}}
}

func (m *requestMetrics) addMeter(name string) metrics.Meter {
	m.names = append(m.names, name)
	return metrics.GetOrRegisterMeter(name, m.registry)
}

func (m *requestMetrics) addHistogram(name string) metrics.Histogram {
	m.names = append(m.names, name)
	return metrics.GetOrRegisterHistogram(name, m.registry, metrics.NewExpDecaySample(reservoirSize, reservoirAlpha))
}

// unregister also stops the meters, which a global ticker would otherwise keep reachable.
func (m *requestMetrics) unregister() {
	for _, name := range m.names {
		m.registry.Unregister(name)
	}
}
