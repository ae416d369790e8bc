package kafkagocompat

import (
	"context"
	"crypto/tls"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func newGroupConfig() kafka.ReaderConfig {
	return kafka.ReaderConfig{Brokers: []string{"127.0.0.1:1"}, GroupID: "billing", Topic: "orders"}
}

// translateValues returns the translated settings, without functions and other references.
func translateValues(t *testing.T, config kafka.ReaderConfig) kconsumer.Config {
	translated, err := translateConfig(applyDefaults(config), nil)
	require.NoError(t, err)
	translated.Brokers, translated.Dialer, translated.Logger, translated.Assignors = nil, nil, nil, nil
	return translated
}

func TestTranslateConfig_DefaultsSetNoFetchLimit(t *testing.T) {
	assert.Equal(t, kconsumer.Config{
		ClientID: kafka.DefaultClientID, GroupID: "billing", AutoOffsetReset: kconsumer.ResetEarliest, IsolationLevel: kconsumer.ReadUncommitted,
		DisableAutoCommit: true, CommitMarkedOnly: true, MaxPollInterval: maxDuration,
		SessionTimeout: 30 * time.Second, HeartbeatInterval: 3 * time.Second, RebalanceTimeout: 30 * time.Second,
		RequestTimeout: 30 * time.Second, DefaultAPITimeout: 15 * time.Second, ConnectionSetupTimeout: 10 * time.Second,
		RetryBackoff: 100 * time.Millisecond, RetryBackoffMax: time.Second, ReconnectBackoff: 100 * time.Millisecond, ReconnectBackoffMax: time.Second,
	}, translateValues(t, newGroupConfig()))
}

func TestTranslateConfig_ExplicitSettings(t *testing.T) {
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS13}
	assert.Equal(t, kconsumer.Config{
		ClientID: "client", GroupID: "billing", TLS: tlsConfig, AutoOffsetReset: kconsumer.ResetLatest, IsolationLevel: kconsumer.ReadCommitted,
		DisableAutoCommit: true, CommitMarkedOnly: true, MaxPollInterval: maxDuration,
		MaxPollRecords: 7, FetchMinBytes: 10e3, MaxPartitionFetchBytes: 10e6, FetchMaxWait: time.Millisecond,
		SessionTimeout: 11 * time.Second, HeartbeatInterval: 2 * time.Second, RebalanceTimeout: 12 * time.Second, MetadataMaxAge: 13 * time.Second,
		RequestTimeout: time.Minute, DefaultAPITimeout: 40 * time.Second, ConnectionSetupTimeout: 14 * time.Second,
		RetryBackoff: time.Second, RetryBackoffMax: 5 * time.Second, ReconnectBackoff: time.Second, ReconnectBackoffMax: 5 * time.Second,
	}, translateValues(t, kafka.ReaderConfig{
		GroupID: "billing", Dialer: &kafka.Dialer{ClientID: "client", TLS: tlsConfig, Timeout: 14 * time.Second},
		StartOffset: kafka.LastOffset, IsolationLevel: kafka.ReadCommitted, QueueCapacity: 7, MinBytes: 10e3, MaxBytes: 10e6, MaxWait: time.Nanosecond,
		SessionTimeout: 11 * time.Second, HeartbeatInterval: 2 * time.Second, RebalanceTimeout: 12 * time.Second,
		WatchPartitionChanges: true, PartitionWatchInterval: 13 * time.Second, ReadBatchTimeout: time.Minute,
		MaxAttempts: 20, JoinGroupBackoff: 2 * time.Second, ReadBackoffMin: time.Second, ReadBackoffMax: 5 * time.Second, RetentionTime: -time.Millisecond,
	}))
}

func TestTranslateConfig_KnowsEveryField(t *testing.T) {
	const advice = "kafka-go has added or removed a field: translate it or reject it"
	assert.Equal(t, 29, reflect.TypeFor[kafka.ReaderConfig]().NumField(), advice)
	assert.Equal(t, 12, reflect.TypeFor[kafka.Dialer]().NumField(), advice)
}

func TestValidate_NamesTheInvalidField(t *testing.T) {
	require.NoError(t, Validate(newGroupConfig()))
	for expected, edit := range map[string]func(*kafka.ReaderConfig){
		"RetentionTime":     func(c *kafka.ReaderConfig) { c.RetentionTime = time.Hour },
		"StartOffset":       func(c *kafka.ReaderConfig) { c.StartOffset = 5 },
		"IsolationLevel":    func(c *kafka.ReaderConfig) { c.IsolationLevel = 2 },
		"CommitInterval":    func(c *kafka.ReaderConfig) { c.CommitInterval = -1 },
		"QueueCapacity":     func(c *kafka.ReaderConfig) { c.QueueCapacity = -1 },
		"ReadBackoffMax":    func(c *kafka.ReaderConfig) { c.ReadBackoffMin = time.Minute },
		"GroupBalancers":    func(c *kafka.ReaderConfig) { c.GroupBalancers = []kafka.GroupBalancer{nil} },
		"HeartbeatInterval": func(c *kafka.ReaderConfig) { c.HeartbeatInterval = time.Hour },
		"Partition":         func(c *kafka.ReaderConfig) { c.Partition = 1 },
		"Brokers":           func(c *kafka.ReaderConfig) { c.Brokers = []string{"127.0.0.1:port"} },
	} {
		config := newGroupConfig()
		edit(&config)
		err := Validate(config)
		require.ErrorContains(t, err, expected)
		assert.PanicsWithError(t, err.Error(), func() { NewReader(config) })
	}
}

type resolverFunc func(host string) []string

func (f resolverFunc) LookupHost(_ context.Context, host string) ([]string, error) {
	return f(host), nil
}

func TestDialBroker_AppliesResolverAndDeadline(t *testing.T) {
	deadline := time.Now().Add(time.Hour)
	for expected, results := range map[string][]string{
		"broker.test:9093": nil, "first.test:9093": {"first.test:1", "second.test"}, "[::1]:9093": {"::1"},
	} {
		_, err := dialBroker(t.Context(), &kafka.Dialer{
			Deadline: deadline, Resolver: resolverFunc(func(string) []string { return results }),
			DialFunc: func(ctx context.Context, _, address string) (net.Conn, error) {
				actualDeadline, _ := ctx.Deadline()
				assert.Equal(t, deadline, actualDeadline)
				assert.Equal(t, expected, address)
				return nil, net.ErrClosed
			},
		}, "tcp", "broker.test:9093")
		require.ErrorIs(t, err, net.ErrClosed)
	}
}

func TestBalancerAssignor_PassesRacks(t *testing.T) {
	group := assignors.Group{Topics: map[string][]assignors.PartitionInfo{"orders": {{LeaderRack: "west"}, {LeaderRack: "east"}}}}
	var assignor balancerAssignor
	for _, rack := range []string{"east", "west"} {
		assignor.balancer = kafka.RackAffinityGroupBalancer{Rack: rack}
		subscription := assignors.Subscription{Topics: []string{"orders"}, UserData: assignor.UserData(assignors.Self{})}
		group.Members = append(group.Members, assignors.Member{ID: rack, Subscription: subscription})
	}
	plan, err := assignor.Assign(group)
	require.NoError(t, err)
	assert.Equal(t, assignors.Plan{
		"west": {Partitions: assignors.Partitions{"orders": {0}}}, "east": {Partitions: assignors.Partitions{"orders": {1}}},
	}, plan)
}
