package saramacompat

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math"
	"time"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// maxDuration is the longest duration that kconsumer accepts, about 24 days.
const maxDuration = math.MaxInt32 * time.Millisecond

// The defaults of sarama.NewConfig and of the package. A setting that has its default is left to kconsumer, which then tunes it.
const (
	defaultFetchBytes      = 1 << 20
	defaultFetchMaxBytes   = 50 << 20
	defaultMaxResponseSize = 100 << 20
	defaultMaxWaitTime     = 500 * time.Millisecond
	defaultRetryBackoff    = 2 * time.Second
)

// copyConfig validates config as sarama does, and returns a copy. A nil config means the defaults.
func copyConfig(config *sarama.Config) (*sarama.Config, error) {
	if config == nil {
		config = sarama.NewConfig()
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return new(*config), nil
}

func newConfigError(format string, args ...any) error {
	return sarama.ConfigurationError(fmt.Sprintf(format, args...))
}

// translateConfig returns the settings that a group and a plain consumer share.
func translateConfig(addrs []string, config *sarama.Config) (settings kconsumer.Config, err error) {
	if len(addrs) == 0 {
		return settings, newConfigError("addrs has no broker address")
	}
	settings = kconsumer.Config{
		Brokers: addrs, ClientID: config.ClientID, ClientRack: config.RackID,
		ConnectionSetupTimeout:  clampDuration(clampDuration(config.Net.DialTimeout) + clampDuration(config.Net.ReadTimeout)),
		RequestTimeout:          clampDuration(config.Net.ReadTimeout),
		MetadataMaxAge:          clampDuration(cmp.Or(config.Metadata.RefreshFrequency, maxDuration)),
		DisableAutoCreateTopics: !config.Metadata.AllowAutoTopicCreation,
		IsolationLevel:          kconsumer.ReadUncommitted,
		AutoOffsetReset:         kconsumer.ResetNone,
		MaxPollRecords:          maxPollRecords,
		Logger:                  newLogger(),
	}
	if config.Consumer.IsolationLevel == sarama.ReadCommitted {
		settings.IsolationLevel = kconsumer.ReadCommitted
	}
	if backoff := config.Consumer.Retry.Backoff; backoff != defaultRetryBackoff {
		settings.RetryBackoff = clampDuration(backoff)
	}
	if config.Net.TLS.Enable {
		settings.TLS = cmp.Or(config.Net.TLS.Config, &tls.Config{})
	}
	translateFetchLimits(config, &settings)
	if settings.SASL, err = translateSASL(config); err != nil {
		return settings, err
	}
	if settings.Dialer, err = translateDialer(config); err != nil {
		return settings, err
	}
	if config.Net.ResolveCanonicalBootstrapServers {
		settings.Brokers, err = resolveCanonicalNames(addrs, settings.Dialer)
	}
	return settings, err
}

func translateFetchLimits(config *sarama.Config, settings *kconsumer.Config) {
	fetch := config.Consumer.Fetch
	settings.FetchMinBytes = int(fetch.Min)
	settings.MaxPartitionFetchBytes = minLimit(omitDefault(fetch.Default, defaultFetchBytes), int(fetch.Max))
	settings.MaxResponseBytes = minLimit(omitDefault(sarama.MaxResponseSize, defaultMaxResponseSize), int(sarama.MaxDecompressedBatchSize))
	// One limit covers responses and decompressed batches, so fetches must stay below it too.
	settings.FetchMaxBytes = minLimit(omitDefault(fetch.MaxBytes, defaultFetchMaxBytes), settings.MaxResponseBytes/2)
	if config.Consumer.MaxWaitTime != defaultMaxWaitTime {
		settings.FetchMaxWait = clampDuration(config.Consumer.MaxWaitTime)
	}
}

// translateGroupConfig adds the group's settings, other than its assignors and callbacks.
func translateGroupConfig(groupID string, config *sarama.Config, settings *kconsumer.Config) error {
	switch {
	case groupID == "":
		return newConfigError("groupID is empty")
	case config.Consumer.Offsets.Retention > 0 && !config.Version.IsAtLeast(sarama.V2_1_0_0):
		// With a later Version, sarama does not send it either.
		return newConfigError("Consumer.Offsets.Retention is not supported, because OffsetCommit has no retention time since " +
			"Kafka 2.1: set it to 0, and set the broker's offsets.retention.minutes")
	}
	group := config.Consumer.Group
	settings.GroupID, settings.GroupInstanceID = groupID, group.InstanceId
	settings.SessionTimeout, settings.HeartbeatInterval = group.Session.Timeout, group.Heartbeat.Interval
	settings.RebalanceTimeout = clampDuration(group.Rebalance.Timeout)
	settings.MaxPollInterval = maxDuration // Setup and Cleanup run inside Poll, and sarama does not limit them
	settings.DisableAutoCommit, settings.CommitMarkedOnly = true, true
	switch {
	case !group.ResetInvalidOffsets: // the session positions a partition that has no commit
	case config.Consumer.Offsets.Initial == sarama.OffsetOldest:
		settings.AutoOffsetReset = kconsumer.ResetEarliest
	default:
		settings.AutoOffsetReset = kconsumer.ResetLatest
	}
	return nil
}

func clampDuration(d time.Duration) time.Duration { return min(max(d, time.Millisecond), maxDuration) }

func omitDefault(value, defaultValue int32) int {
	if value == defaultValue {
		return 0
	}
	return int(value)
}

// minLimit returns the lower of two limits, where 0 or less is no limit.
func minLimit(a, b int) int {
	if a <= 0 || b <= 0 {
		return max(a, b, 0)
	}
	return min(a, b)
}
