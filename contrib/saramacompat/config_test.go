package saramacompat

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var brokers = []string{"broker:9092"}

func translateForGroup(t *testing.T, config *sarama.Config) kconsumer.Config {
	t.Helper()
	settings, err := translateConfig(brokers, config)
	require.NoError(t, err)
	require.NoError(t, translateGroupConfig("billing", config, &settings))
	consumer, err := kconsumer.New(settings)
	require.NoError(t, err)
	require.NoError(t, consumer.Close())
	settings.Dialer, settings.Logger, settings.MaxPollRecords = nil, nil, 0
	return settings
}

func TestTranslateConfig_DefaultsSetNoFetchLimit(t *testing.T) {
	require.Equal(t, kconsumer.Config{
		Brokers: brokers, ClientID: "sarama", GroupID: "billing",
		SessionTimeout: 10 * time.Second, HeartbeatInterval: 3 * time.Second, RebalanceTimeout: time.Minute, MaxPollInterval: maxDuration,
		AutoOffsetReset: kconsumer.ResetLatest, IsolationLevel: kconsumer.ReadUncommitted, DisableAutoCommit: true, CommitMarkedOnly: true,
		FetchMinBytes: 1, MetadataMaxAge: 10 * time.Minute, RequestTimeout: 30 * time.Second, ConnectionSetupTimeout: time.Minute,
	}, translateForGroup(t, sarama.NewConfig()))
}

func TestTranslateConfig_ChangedSettings(t *testing.T) {
	config := sarama.NewConfig()
	config.ClientID, config.RackID = "client", "rack"
	config.Net.DialTimeout, config.Net.ReadTimeout, config.Net.TLS.Enable = time.Second, 2*time.Second, true
	config.Metadata.RefreshFrequency, config.Metadata.AllowAutoTopicCreation = 0, false
	group := &config.Consumer.Group
	group.InstanceId, group.Session.Timeout, group.Heartbeat.Interval, group.Rebalance.Timeout = "instance", 9*time.Second, time.Second, time.Hour
	config.Consumer.Fetch.Min, config.Consumer.Fetch.Default, config.Consumer.Fetch.Max, config.Consumer.Fetch.MaxBytes = 5, 7000, 6000, 9000
	config.Consumer.MaxWaitTime, config.Consumer.Retry.Backoff = time.Second, 0
	config.Consumer.IsolationLevel, config.Consumer.Offsets.Initial = sarama.ReadCommitted, sarama.OffsetOldest
	require.Equal(t, kconsumer.Config{
		Brokers: brokers, ClientID: "client", ClientRack: "rack", GroupID: "billing", GroupInstanceID: "instance",
		SessionTimeout: 9 * time.Second, HeartbeatInterval: time.Second, RebalanceTimeout: time.Hour, MaxPollInterval: maxDuration,
		AutoOffsetReset: kconsumer.ResetEarliest, IsolationLevel: kconsumer.ReadCommitted, DisableAutoCommit: true, CommitMarkedOnly: true,
		FetchMinBytes: 5, MaxPartitionFetchBytes: 6000, FetchMaxBytes: 9000, FetchMaxWait: time.Second, RetryBackoff: time.Millisecond,
		MetadataMaxAge: maxDuration, DisableAutoCreateTopics: true, TLS: &tls.Config{},
		RequestTimeout: 2 * time.Second, ConnectionSetupTimeout: 3 * time.Second,
	}, translateForGroup(t, config))
}

func TestTranslateConfig_IgnoresDisabledSecuritySettings(t *testing.T) {
	config := sarama.NewConfig()
	config.Net.TLS.Config, config.Net.SASL.User = &tls.Config{}, "alice"
	settings := translateForGroup(t, config)
	assert.Nil(t, settings.TLS)
	assert.Nil(t, settings.SASL)
}

func TestTranslateConfig_AppliesTheDecompressionLimit(t *testing.T) {
	defer func(previous int32) { sarama.MaxDecompressedBatchSize = previous }(sarama.MaxDecompressedBatchSize)
	sarama.MaxDecompressedBatchSize = 8 << 20
	settings := translateForGroup(t, sarama.NewConfig())
	assert.Equal(t, 8<<20, settings.MaxResponseBytes)
	assert.Equal(t, 4<<20, settings.FetchMaxBytes)
}

func TestNewConsumerGroup_NamesTheSettingThatItRejects(t *testing.T) {
	for expected, edit := range map[string]func(*sarama.Config){
		"Consumer.Fetch.Min": func(c *sarama.Config) { c.Consumer.Fetch.Min = 0 },
		"Net.Proxy.Dialer":   func(c *sarama.Config) { c.Net.Proxy.Enable = true },
		"Net.SASL.Handshake": func(c *sarama.Config) {
			c.Net.SASL.Enable, c.Net.SASL.User, c.Net.SASL.Password, c.Net.SASL.Handshake = true, "alice", "secret", false
		},
		"Consumer.Offsets.Retention": func(c *sarama.Config) { c.Consumer.Offsets.Retention, c.Version = time.Hour, sarama.V2_0_0_0 },
		"ClientID":                   func(c *sarama.Config) { c.ClientID = strings.Repeat("x", 1<<16) },
	} {
		config := sarama.NewConfig()
		config.Metadata.Full = false // so that nothing is dialed
		edit(config)
		_, err := NewConsumerGroup(brokers, "billing", config)
		assert.ErrorAs(t, err, new(sarama.ConfigurationError), expected)
		assert.ErrorContains(t, err, expected)
		assert.Empty(t, config.MetricRegistry.GetAll())
	}
}

// TestTranslateConfig_CoversEverySetting fails when a release of sarama adds a setting, which must then be translated, rejected
// or listed as having no effect.
func TestTranslateConfig_CoversEverySetting(t *testing.T) {
	translated := strings.Fields(`ClientID RackID ChannelBufferSize MetricRegistry
		Net.DialTimeout Net.ReadTimeout Net.ResolveCanonicalBootstrapServers Net.KeepAlive Net.LocalAddr
		Net.TLS.Enable Net.TLS.Config Net.Proxy.Enable Net.Proxy.Dialer
		Net.SASL.Enable Net.SASL.Mechanism Net.SASL.AuthIdentity Net.SASL.User Net.SASL.Password Net.SASL.SCRAMAuthzID
		Net.SASL.SCRAMClientGeneratorFunc Net.SASL.TokenProvider Net.SASL.GSSAPI
		Metadata.Retry.Max Metadata.Retry.Backoff Metadata.Retry.BackoffFunc Metadata.RefreshFrequency Metadata.Full Metadata.Timeout
		Metadata.AllowAutoTopicCreation
		Consumer.Group.Session.Timeout Consumer.Group.Heartbeat.Interval Consumer.Group.Rebalance.Strategy
		Consumer.Group.Rebalance.GroupStrategies Consumer.Group.Rebalance.Timeout Consumer.Group.Member.UserData
		Consumer.Group.InstanceId Consumer.Group.ResetInvalidOffsets Consumer.Retry.Backoff Consumer.Retry.Max
		Consumer.Fetch.Min Consumer.Fetch.Default Consumer.Fetch.Max Consumer.Fetch.MaxBytes Consumer.MaxWaitTime
		Consumer.MaxProcessingTime Consumer.Return.Errors Consumer.Offsets.AutoCommit.Enable Consumer.Offsets.AutoCommit.Interval
		Consumer.Offsets.Initial Consumer.IsolationLevel Consumer.Interceptors`)
	rejected := strings.Fields(`Net.SASL.Handshake Consumer.Offsets.Retention`)
	withoutEffect := strings.Fields(`Admin Producer Version ApiVersionsRequest Net.MaxOpenRequests Net.WriteTimeout Net.SASL.Version
		Metadata.SingleFlight Consumer.Group.Rebalance.Retry.Max Consumer.Group.Rebalance.Retry.Backoff Consumer.Retry.BackoffFunc
		Consumer.Offsets.CommitInterval Consumer.Offsets.Retry.Max`)
	assert.ElementsMatch(t, slices.Concat(translated, rejected, withoutEffect), listSettings("", reflect.TypeFor[sarama.Config]()))
}

// listSettings returns the paths of the fields of a struct and of its anonymous structs, other than Admin and Producer.
func listSettings(prefix string, structType reflect.Type) (paths []string) {
	for field := range structType.Fields() {
		if field.Type.Kind() == reflect.Struct && field.Type.Name() == "" && field.Name != "Admin" && field.Name != "Producer" {
			paths = append(paths, listSettings(prefix+field.Name+".", field.Type)...)
		} else {
			paths = append(paths, prefix+field.Name)
		}
	}
	return paths
}

func TestResolveCanonicalNames_UsesReverseLookups(t *testing.T) {
	expected, err := net.LookupAddr("127.0.0.1")
	require.NoError(t, err)
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported } // the hosts file suffices
	resolved, err := resolveCanonicalNames([]string{"127.0.0.1:9092", "127.0.0.1:9092"}, refuse)
	require.NoError(t, err)
	require.Equal(t, []string{strings.TrimSuffix(expected[0], ".") + ":9092"}, resolved)
	_, err = resolveCanonicalNames([]string{"no-port"}, refuse)
	require.ErrorContains(t, err, "Net.ResolveCanonicalBootstrapServers")
}

func TestBeginGSSAPI_ReportsInvalidSettings(t *testing.T) {
	config := sarama.GSSAPIConfig{ServiceName: "kafka", KerberosConfigPath: filepath.Join(t.TempDir(), "missing.conf")}
	_, _, err := beginGSSAPI(t.Context(), config, brokers[0])
	require.ErrorContains(t, err, "missing.conf")
	config.BuildSpn = func(service, host string) string { return service + "@" + host }
	_, _, err = beginGSSAPI(t.Context(), config, brokers[0])
	require.ErrorContains(t, err, `Net.SASL.GSSAPI.BuildSpn returned "kafka@broker", expected service/host`)
}
