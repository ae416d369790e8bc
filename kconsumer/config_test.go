package kconsumer_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/interceptors"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const secret = "hunter2"

// findInvalidFields returns the fields that New rejects. If c has no brokers it gets one, which New never dials.
func findInvalidFields(t *testing.T, c config) (fields []string) {
	if c.Brokers == nil {
		c.Brokers = []string{"localhost:9092"}
	}
	consumer, err := kconsumer.New(c)
	if err == nil {
		require.NoError(t, consumer.Close())
		return nil
	}
	require.Nil(t, consumer)
	require.NotContains(t, err.Error(), secret)
	for _, fieldErr := range err.(interface{ Unwrap() []error }).Unwrap() {
		configErr, ok := errors.AsType[*kconsumer.ConfigError](fieldErr)
		require.True(t, ok, fieldErr)
		require.ErrorContains(t, err, "Config."+configErr.Field+": ")
		fields = append(fields, configErr.Field)
	}
	return fields
}

func TestNew_ReportsInvalidField(t *testing.T) {
	tooLong := strings.Repeat("x", math.MaxInt16+1)
	for field, configs := range map[string][]config{
		"ClientID":            {{ClientID: tooLong}},
		"ClientRack":          {{ClientRack: tooLong}},
		"GroupID":             {{GroupID: " "}, {GroupID: tooLong}},
		"GroupInstanceID":     {{GroupInstanceID: "no-group"}, {GroupID: group, GroupInstanceID: "a/b"}},
		"GroupProtocol":       {{GroupProtocol: 3}, {GroupProtocol: -1}},
		"GroupRemoteAssignor": {{GroupRemoteAssignor: "uniform"}},
		"HeartbeatInterval":   {{HeartbeatInterval: 45 * time.Second}, {HeartbeatInterval: 2 * time.Second, SessionTimeout: time.Second}},
		"SessionTimeout":      {{SessionTimeout: 45}, {SessionTimeout: 25 * 24 * time.Hour}},
		"AutoOffsetReset":     {{AutoOffsetReset: kconsumer.ResetByDuration(-time.Nanosecond)}, {AutoOffsetReset: 1}, {AutoOffsetReset: -9}},
		"IsolationLevel":      {{IsolationLevel: 3}},
		"RetryBackoffMax":     {{RetryBackoff: time.Minute, RetryBackoffMax: time.Second}},
		"Interceptors":        {{Interceptors: []interceptors.Interceptor{interceptors.Funcs{}, nil}}},
		"Assignors": {
			{Assignors: []assignors.Assignor{nil}},
			{Assignors: []assignors.Assignor{assignors.Range(), assignors.Range()}},
			{Assignors: []assignors.Assignor{assignors.Range()}, GroupProtocol: kconsumer.ProtocolConsumer},
		},
	} {
		for i, c := range configs {
			require.Equal(t, []string{field}, findInvalidFields(t, c), "case %d", i)
		}
	}
}

func TestNew_RejectsInvalidBrokerAddress(t *testing.T) {
	require.Equal(t, []string{"Brokers"}, findInvalidFields(t, config{Brokers: []string{}}))
	for _, address := range []string{
		":9092", "localhost:", "localhost:0", "localhost:65536", "localhost:kafka", "::1:9092",
		"localhost/orders", "SSL://localhost:9092", "alice:" + secret + "@localhost:9092",
	} {
		require.Equal(t, []string{"Brokers"}, findInvalidFields(t, config{Brokers: []string{"localhost:9092", address}}), address)
	}
}

func TestNew_ReportsAllNegativeFields(t *testing.T) {
	var allNegative config
	var expected []string
	for field, value := range reflect.ValueOf(&allNegative).Elem().Fields() {
		if value.CanInt() {
			var oneNegative config
			value.SetInt(-100)
			reflect.ValueOf(&oneNegative).Elem().FieldByIndex(field.Index).SetInt(-100)
			require.Equal(t, []string{field.Name}, findInvalidFields(t, oneNegative))
			expected = append(expected, field.Name)
		}
	}
	require.ElementsMatch(t, expected, findInvalidFields(t, allNegative))
}

func TestNew_AdjustsDefaultsToExplicitSettings(t *testing.T) {
	for _, c := range []config{
		{Brokers: []string{" localhost:9092 ", "[::1]:9092"}},
		{SessionTimeout: time.Second},
		{RetryBackoff: time.Minute, ReconnectBackoffMax: time.Millisecond},
		{FetchMaxWait: kconsumer.NoWait, RetryBackoff: kconsumer.NoWait, RetryBackoffMax: kconsumer.NoWait},
	} {
		require.Empty(t, findInvalidFields(t, c), c)
	}
}

func TestNew_DoesNoIOAndCopiesBrokers(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		brokers := []string{f.Brokers[0]}
		c := f.NewConsumer(config{Brokers: brokers, GroupID: group})
		time.Sleep(time.Hour)
		require.Zero(t, f.Proxy.ConnectionCount())

		brokers[0] = "127.0.0.1:1"
		require.NoError(t, discardValue(c.PartitionsFor(t.Context(), topic)))
	})
}

func TestConfig_DefaultsAreSentToBroker(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
		var requests kafkatest.Recorder[kmsg.Request]
		f.Proxy.Handle(func(x *kafkatest.Exchange) { requests.Add(x.Request) })
		f.ProduceSequence(topic, 3, 0)
		c := f.Cluster.NewConsumer(config{GroupID: group, Dialer: f.Proxy.Dial})
		require.NoError(t, c.Subscribe(topic))
		requireEmptyPoll(t, c)
		require.Equal(t, "kconsumer", f.Fake.GroupInfo(group).Members[0].ClientID)
		require.NoError(t, c.Close())

		sent := map[kmsg.Key][]kmsg.Request{}
		for _, request := range requests.All() {
			sent[kmsg.Key(request.Key())] = append(sent[kmsg.Key(request.Key())], request)
		}
		join := sent[kmsg.JoinGroup][0].(*kmsg.JoinGroupRequest)
		require.Equal(t, []int32{45_000, 300_000}, []int32{join.SessionTimeoutMillis, join.RebalanceTimeoutMillis})
		require.Equal(t, []string{"range", "cooperative-sticky"}, []string{join.Protocols[0].Name, join.Protocols[1].Name})
		fetch := sent[kmsg.Fetch][0].(*kmsg.FetchRequest)
		require.Equal(t, []int32{1, 512 << 10, 1 << 20}, []int32{fetch.MinBytes, fetch.MaxBytes, fetch.Topics[0].Partitions[0].PartitionMaxBytes})
		require.EqualValues(t, 1, fetch.IsolationLevel)
		require.EqualValues(t, 500, sent[kmsg.Fetch][5].(*kmsg.FetchRequest).MaxWaitMillis)
		require.InDelta(t, rebalanceWait/(3*time.Second), len(sent[kmsg.Heartbeat]), 1)
	})
}

// leakyMechanism is a SASL mechanism and an interceptor whose String method returns its password.
type leakyMechanism struct {
	interceptors.Funcs
	Password string
}

func (c leakyMechanism) Name() string   { return "LEAKY" }
func (c leakyMechanism) String() string { return c.Password }
func (c leakyMechanism) Authenticate(context.Context, string) (sasl.Session, []byte, error) {
	return nil, nil, errors.ErrUnsupported
}

func TestConfig_FormatShowsSettingsAndOmitsSecrets(t *testing.T) {
	c := config{
		Brokers: []string{"alice:" + secret + "@localhost:9092"}, GroupID: group, AutoOffsetReset: kconsumer.ResetEarliest,
		SASL: leakyMechanism{Password: secret}, Interceptors: []interceptors.Interceptor{leakyMechanism{Password: secret}},
		TLS: &tls.Config{Certificates: []tls.Certificate{{PrivateKey: secret}}},
	}
	for _, value := range []any{c, &c, struct{ Kafka config }{c}, []*config{&c}} {
		var output bytes.Buffer
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
			_, _ = fmt.Fprintf(&output, verb, value)
		}
		slog.New(slog.NewTextHandler(&output, nil)).Info("starting", "config", value)
		slog.New(slog.NewJSONHandler(&output, nil)).Info("starting", "config", value)
		require.NotContains(t, output.String(), secret)
		for _, setting := range []string{"localhost:9092", "GroupID=billing", "AutoOffsetReset=earliest", "TLS="} {
			require.Contains(t, output.String(), setting)
		}
	}
	require.Contains(t, c.Brokers[0], secret, "printing does not change the config")
}

func TestConfig_EnumsFormatAsJavaValues(t *testing.T) {
	const expected = "[default latest earliest none by_duration:PT90S invalid read_committed read_uncommitted classic consumer]"
	require.Equal(t, expected, fmt.Sprint([]any{
		kconsumer.OffsetReset(0), kconsumer.ResetLatest, kconsumer.ResetEarliest, kconsumer.ResetNone,
		kconsumer.ResetByDuration(90 * time.Second), kconsumer.ResetByDuration(-1),
		kconsumer.ReadCommitted, kconsumer.ReadUncommitted, kconsumer.ProtocolClassic, kconsumer.ProtocolConsumer,
	}))
}
