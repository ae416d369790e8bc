// Package telemetry pushes a consumer's metrics to the brokers that subscribe to them (KIP-714). It corresponds to Java's
// ClientTelemetryReporter.
//
// A broker offers the two requests only if it has an exporter plugin. Until one does, a [Reporter] sends nothing, and until one
// subscribes to a metric, it measures nothing.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

const (
	// startDelay, with jitter, keeps the first request from competing with the first join and fetch for a connection.
	startDelay = time.Second
	// defaultPushInterval and minPushInterval are the default and the minimum of a subscription's interval.ms.
	defaultPushInterval = 5 * time.Minute
	minPushInterval     = 100 * time.Millisecond
	// closeTimeout limits the terminating push.
	closeTimeout = time.Second
)

var retryPolicy = backoff.Policy{Min: time.Second, Max: defaultPushInterval}

// Config configures a Reporter.
type Config struct {
	IsDisabled      bool
	IsShareConsumer bool

	GroupID, InstanceID, Rack string

	// Sample is called before each push, with no lock held. So is ApplicationMetrics, if it is not nil.
	Sample             func() Sample
	ApplicationMetrics func() []kafka.Metric

	Logger *slog.Logger
}

// Reporter gets a subscription from one broker, and pushes the subscribed metrics at its interval. Its errors never reach the
// application. Its owner calls [Reporter.Run] once, and [Reporter.Close] after that has returned. The other methods are safe for
// concurrent use.
type Reporter struct {
	recorder
	config    Config
	client    *transport.Client
	createdAt time.Time

	startRequested async.Notifier // ends the start delay
	idAssigned     chan struct{}  // closed once instanceID is set
	instanceID     [16]byte

	// The following belong to Run, and then to Close.
	broker       string
	subscription *kmsg.GetTelemetrySubscriptionsResponse // nil unless it requests a metric
	interval     time.Duration
	pushed       baseline // of the last push that a broker accepted
	failureCount int      // consecutive
	hasTruncated bool     // a payload has exceeded the subscription's size limit
}

// NewReporter returns a reporter that sends its requests with client.
func NewReporter(config Config, client *transport.Client) *Reporter {
	now := time.Now()
	return &Reporter{
		config: config, client: client, createdAt: now, startRequested: async.NewNotifier(), idAssigned: make(chan struct{}),
		interval: defaultPushInterval, pushed: baseline{time: now},
	}
}

// Run sends requests until ctx ends, or a broker reports an error that a retry cannot fix.
func (r *Reporter) Run(ctx context.Context) {
	if r.config.IsDisabled || r.client.WaitForBroker(ctx, kmsg.PushTelemetry, "") == "" {
		return
	}
	async.Wait(ctx, r.startRequested, time.Now().Add(startDelay+rand.N(startDelay)))
	for {
		broker := r.client.WaitForBroker(ctx, kmsg.PushTelemetry, r.broker)
		if broker == "" {
			return
		}
		r.broker = broker
		delay, err := r.sendNextRequest(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			r.failureCount = 0
		} else if delay, err = r.handleError(err); err != nil {
			r.config.Logger.Warn("client telemetry has stopped", "error", err)
			return
		}
		_ = backoff.Sleep(ctx, delay) // WaitForBroker checks ctx
	}
}

// sendNextRequest returns the delay before the request after it.
func (r *Reporter) sendNextRequest(ctx context.Context) (time.Duration, error) {
	if r.subscription != nil {
		return r.interval, r.push(ctx, false)
	}
	if err := r.fetchSubscription(ctx); err != nil || r.subscription == nil {
		return r.interval, err
	}
	return r.interval/2 + rand.N(r.interval), nil // so that clients that start together do not push together
}

// handleError returns the delay before the next request, or err if there must be none.
func (r *Reporter) handleError(err error) (time.Duration, error) {
	r.failureCount++
	r.config.Logger.Debug("client telemetry request failed", "broker", r.broker, "error", err)
	switch {
	case errclass.IsAny(err, kerr.InvalidRequest, kerr.InvalidRecord, kerr.UnsupportedVersion):
		r.setSubscription(nil)
		return 0, err
	case r.subscription != nil && errclass.IsAny(err, kerr.UnknownSubscriptionID, kerr.UnsupportedCompressionType):
		r.subscription = nil // the recorder stays active, so the next push covers this period too
		return 0, nil
	case errclass.IsAny(err, kerr.ThrottlingQuotaExceeded, kerr.TelemetryTooLarge):
		r.subscription = nil // its interval or size limit may be outdated
		return r.interval, nil
	case r.subscription != nil:
		return r.interval, nil
	default:
		return retryPolicy.Delay(r.failureCount), nil
	}
}

func (r *Reporter) fetchSubscription(ctx context.Context) error {
	request := kmsg.NewPtrGetTelemetrySubscriptionsRequest()
	request.ClientInstanceID = r.instanceID
	response, err := r.client.Do[*kmsg.GetTelemetrySubscriptionsResponse](ctx, r.newCall(request))
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return err
	}
	if r.instanceID == [16]byte{} && response.ClientInstanceID != [16]byte{} {
		r.instanceID = response.ClientInstanceID
		close(r.idAssigned)
	}
	r.interval = defaultPushInterval
	if response.PushIntervalMillis > 0 {
		r.interval = max(time.Duration(response.PushIntervalMillis)*time.Millisecond, minPushInterval)
	}
	if len(response.RequestedMetrics) == 0 {
		response = nil
	}
	r.setSubscription(response)
	return nil
}

func (r *Reporter) setSubscription(subscription *kmsg.GetTelemetrySubscriptionsResponse) {
	r.subscription = subscription
	r.setActive(subscription != nil)
	if subscription == nil {
		r.client.SetLatencyObserver(nil)
	} else {
		r.client.SetLatencyObserver(new(transport.LatencyObserver(r.recordRequest)))
	}
}

func (r *Reporter) newCall(request kmsg.Request) transport.Call {
	return transport.Call{Address: r.broker, Class: transport.ClassTelemetry, Request: request}
}

// push sends the payload uncompressed, because it has only a few kilobytes.
func (r *Reporter) push(ctx context.Context, isTerminating bool) error {
	content, next := r.collectPayload()
	request := kmsg.NewPtrPushTelemetryRequest()
	request.ClientInstanceID, request.SubscriptionID, request.Terminating = r.instanceID, r.subscription.SubscriptionID, isTerminating
	var metricCount int
	request.Metrics, metricCount = content.encode(int(r.subscription.TelemetryMaxBytes))
	if metricCount < len(content.metrics) && !r.hasTruncated {
		r.hasTruncated = true
		r.config.Logger.Warn("omitting metrics that exceed the broker's telemetry.max.bytes",
			"omitted", len(content.metrics)-metricCount, "limit", r.subscription.TelemetryMaxBytes)
	}
	response, err := r.client.Do[*kmsg.PushTelemetryResponse](ctx, r.newCall(request))
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err == nil {
		r.pushed = next
	}
	return err
}

// collectPayload returns the subscribed metrics, and the baseline for the push after this one.
func (r *Reporter) collectPayload() (payload, baseline) {
	sample, now := r.config.Sample(), time.Now()
	metrics := r.pushed.addRates(now, r.listMetrics(sample, r.client.Stats(), r.takeWindow(sample.IsPolling)))
	if r.config.ApplicationMetrics != nil {
		metrics = append(metrics, r.config.ApplicationMetrics()...)
	}
	content := payload{
		isDelta: r.subscription.DeltaTemporality, start: r.createdAt, end: now,
		resource: map[string]string{
			"group_id": r.config.GroupID, "group_instance_id": r.config.InstanceID, "group_member_id": sample.MemberID, "client_rack": r.config.Rack,
		},
	}
	if content.isDelta {
		content.start = r.pushed.time
	}
	for _, metric := range metrics {
		if metric.IsCounter && content.isDelta {
			metric.Value = r.pushed.computeDelta(metric)
		}
		if r.isRequested(metric.Name) {
			content.metrics = append(content.metrics, metric)
		}
	}
	return content, newBaseline(now, metrics)
}

// isRequested reports whether the subscription has a prefix of name. Kafka requests all metrics with "*", and its schema says "".
func (r *Reporter) isRequested(name string) bool {
	return slices.ContainsFunc(r.subscription.RequestedMetrics, func(prefix string) bool { return prefix == "*" || strings.HasPrefix(name, prefix) })
}

// Close sends the terminating push, if there is a subscription. It waits for at most a second.
func (r *Reporter) Close(ctx context.Context) {
	if r.subscription == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	if err := r.push(ctx, true); err != nil {
		r.config.Logger.Debug("the terminating PushTelemetry request failed", "broker", r.broker, "error", err)
	}
}

// WaitForInstanceID returns the ID that a broker has assigned. If there is none yet, it calls connect, which must open a
// connection to a broker.
func (r *Reporter) WaitForInstanceID(ctx context.Context, connect func() error) ([16]byte, error) {
	select {
	case <-r.idAssigned:
		return r.instanceID, nil
	default:
	}
	if r.config.IsDisabled {
		return [16]byte{}, fmt.Errorf("DisableTelemetry is set: %w", errors.ErrUnsupported)
	}
	if err := connect(); err != nil {
		return [16]byte{}, err
	}
	if r.client.FindBroker(kmsg.PushTelemetry, "") == "" {
		return [16]byte{}, fmt.Errorf("the brokers have no client telemetry plugin: %w", errors.ErrUnsupported)
	}
	r.startRequested.Notify()
	select {
	case <-r.idAssigned:
		return r.instanceID, nil
	case <-ctx.Done():
		return [16]byte{}, context.Cause(ctx)
	}
}
