package kconsumer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// pushInterval is that of kfake's subscription, which has all metrics.
const pushInterval = 30 * time.Second

type telemetryRequest struct {
	broker string
	time   time.Time
	push   *kmsg.PushTelemetryRequest // nil for GetTelemetrySubscriptions
}

type telemetryLog struct {
	kafkatest.Recorder[telemetryRequest]
}

// formatSequence returns G for each GetTelemetrySubscriptions request, P for each push, and T for a terminating one.
func (l *telemetryLog) formatSequence() string {
	var sequence strings.Builder
	for _, request := range l.All() {
		switch {
		case request.push == nil:
			sequence.WriteByte('G')
		case request.push.Terminating:
			sequence.WriteByte('T')
		default:
			sequence.WriteByte('P')
		}
	}
	return sequence.String()
}

// waitForRequests returns half a second to a second after the log has count requests.
func (l *telemetryLog) waitForRequests(t *testing.T, count int) []telemetryRequest {
	for deadline := time.Now().Add(10 * pushInterval); l.Len() < count; time.Sleep(time.Second / 2) {
		require.True(t, time.Now().Before(deadline), "timed out after the requests %q", l.formatSequence())
	}
	time.Sleep(time.Second / 2)
	return l.All()
}

func recordTelemetry(f *kafkatest.Fixture) *telemetryLog {
	log := new(telemetryLog)
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		push, _ := x.Request.(*kmsg.PushTelemetryRequest)
		log.Add(telemetryRequest{x.Address, time.Now(), push})
	}, kmsg.GetTelemetrySubscriptions, kmsg.PushTelemetry)
	return log
}

func runWithTelemetry(t *testing.T, test func(*testing.T, *kafkatest.Fixture, *telemetryLog)) {
	runOnFake(t, 2, func(t *testing.T, f *kafkatest.Fixture) { test(t, f, recordTelemetry(f)) }, kfake.MaxVersions(nil))
}

func TestTelemetry_PushesToOneBrokerAtTheInterval(t *testing.T) {
	runWithTelemetry(t, func(t *testing.T, f *kafkatest.Fixture, log *telemetryLog) {
		c := f.NewMember(config{})
		startPolling(t, c)
		requests := log.waitForRequests(t, 4)
		require.NoError(t, c.Close())

		require.Equal(t, "GPPPT", log.formatSequence())
		require.WithinRange(t, requests[1].time, requests[0].time.Add(pushInterval/2), requests[0].time.Add(pushInterval*3/2))
		require.Equal(t, pushInterval, requests[3].time.Sub(requests[2].time))
		for _, request := range log.All() {
			require.Equal(t, requests[0].broker, request.broker)
		}
		for _, text := range []string{group, "consumer.coordinator.rebalance.latency.max", "consumer.poll.idle.ratio.avg", "records.lag.max"} {
			require.Contains(t, string(requests[1].push.Metrics), text)
		}
		require.Zero(t, c.Stats().Errors.Warnings)
		f.RequireNoLeaks()
	})
}

func TestTelemetry_SendsNothingIfDisabledOrNotOffered(t *testing.T) {
	for isDisabled, options := range map[bool][]kfake.Opt{true: {kfake.MaxVersions(nil)}, false: nil} {
		runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			log := recordTelemetry(f)
			c := f.NewMember(config{DisableTelemetry: isDisabled})
			_, err := c.ClientInstanceID(t.Context())
			require.ErrorIs(t, err, errors.ErrUnsupported)
			startPolling(t, c)
			time.Sleep(2 * pushInterval)
			require.NoError(t, c.Close())
			require.Empty(t, log.formatSequence())
		}, options...)
	}
}

func TestTelemetry_EmptySubscriptionIsOnlyRenewed(t *testing.T) {
	runWithTelemetry(t, func(t *testing.T, f *kafkatest.Fixture, log *telemetryLog) {
		f.Proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward().(*kmsg.GetTelemetrySubscriptionsResponse)
			response.RequestedMetrics = nil
			x.Reply(response)
		}, kmsg.GetTelemetrySubscriptions)
		c := f.NewConsumer(config{ApplicationMetrics: func() []kconsumer.Metric {
			t.Error("metrics were collected")
			return nil
		}})
		firstID, err := c.ClientInstanceID(t.Context())
		require.NoError(t, err)
		requests := log.waitForRequests(t, 2)
		require.NoError(t, c.Close())

		require.Equal(t, "GG", log.formatSequence())
		require.Equal(t, pushInterval, requests[1].time.Sub(requests[0].time))
		lastID, err := c.ClientInstanceID(t.Context())
		require.NoError(t, err)
		require.Equal(t, firstID, lastID)
	})
}

func TestTelemetry_HandlesPushErrors(t *testing.T) {
	for code, expected := range map[*kerr.Error]struct {
		sequence string
		delay    time.Duration // of the request after the error
	}{
		kerr.UnknownSubscriptionID:   {"GPG", 0},
		kerr.ThrottlingQuotaExceeded: {"GPG", pushInterval},
		kerr.TelemetryTooLarge:       {"GPG", pushInterval},
		kerr.UnknownServerError:      {"GPP", pushInterval},
		kerr.InvalidRecord:           {sequence: "GP"},
	} {
		runWithTelemetry(t, func(t *testing.T, f *kafkatest.Fixture, log *telemetryLog) {
			f.Proxy.Handle(func(x *kafkatest.Exchange) { x.Reply(&kmsg.PushTelemetryResponse{ErrorCode: code.Code}) }, kmsg.PushTelemetry)
			c := f.NewConsumer(config{})
			require.NoError(t, c.Ping(t.Context()))
			requests := log.waitForRequests(t, len(expected.sequence))
			if len(expected.sequence) > 2 {
				require.Equal(t, expected.delay, requests[2].time.Sub(requests[1].time), code.Message)
			} else {
				time.Sleep(time.Hour)
				require.NoError(t, c.Close())
				require.True(t, logContains(f, "client telemetry has stopped"))
			}
			require.Equal(t, expected.sequence, log.formatSequence(), code.Message)
		})
	}
}

func TestTelemetry_UnresponsivePluginDelaysOnlyClose(t *testing.T) {
	runWithTelemetry(t, func(t *testing.T, f *kafkatest.Fixture, log *telemetryLog) {
		f.Proxy.Handle(kafkatest.Drop, kmsg.PushTelemetry)
		c := f.NewMember(config{})
		startPolling(t, c)
		log.waitForRequests(t, 3) // the first push has timed out, and the second is pending
		require.NoError(t, c.Health())

		start := time.Now()
		_, err := c.EndOffsets(t.Context(), f.Partitions()...)
		require.NoError(t, errors.Join(err, c.Close()))
		require.Equal(t, time.Second, time.Since(start))
	})
}
