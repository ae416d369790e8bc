package kafkagocompat

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// kafka-go's defaults.
const (
	defaultMaxBytes               = 1e6
	defaultMaxWait                = 10 * time.Second
	defaultQueueCapacity          = 100
	defaultMaxAttempts            = 3
	defaultHeartbeatInterval      = 3 * time.Second
	defaultSessionTimeout         = 30 * time.Second
	defaultRebalanceTimeout       = 30 * time.Second
	defaultJoinGroupBackoff       = 5 * time.Second
	defaultPartitionWatchInterval = 5 * time.Second
	defaultRetentionTime          = -time.Millisecond
)

const (
	// maxDuration is the longest duration that kconsumer.Config accepts.
	maxDuration = math.MaxInt32 * time.Millisecond

	// minOutageTimeout keeps a low MaxAttempts from failing requests that are only slow.
	minOutageTimeout = 15 * time.Second

	// minRequestTimeout applies because RequestTimeout, unlike ReadBatchTimeout, also limits commits and heartbeats.
	minRequestTimeout = 30 * time.Second
)

// Validate returns the error with which [NewReader] would panic, or nil. It does no I/O.
func Validate(config kafka.ReaderConfig) error {
	r, err := newReader(config)
	if err != nil {
		return err
	}
	r.cancel()
	return r.consumer.Load().Close()
}

// applyDefaults returns config as kafka-go's Reader.Config does.
func applyDefaults(config kafka.ReaderConfig) kafka.ReaderConfig {
	if config.GroupID != "" && len(config.GroupBalancers) == 0 {
		config.GroupBalancers = []kafka.GroupBalancer{kafka.RangeGroupBalancer{}, kafka.RoundRobinGroupBalancer{}}
	}
	config.Dialer = cmp.Or(config.Dialer, kafka.DefaultDialer)
	config.MinBytes = cmp.Or(config.MinBytes, 1)
	config.MaxBytes = cmp.Or(config.MaxBytes, defaultMaxBytes)
	config.MaxWait = cmp.Or(config.MaxWait, defaultMaxWait)
	config.ReadBatchTimeout = cmp.Or(config.ReadBatchTimeout, 10*time.Second)
	config.ReadLagInterval = cmp.Or(config.ReadLagInterval, time.Minute)
	config.ReadBackoffMin = cmp.Or(config.ReadBackoffMin, 100*time.Millisecond)
	config.ReadBackoffMax = cmp.Or(config.ReadBackoffMax, time.Second)
	config.QueueCapacity = cmp.Or(config.QueueCapacity, defaultQueueCapacity)
	config.MaxAttempts = cmp.Or(config.MaxAttempts, defaultMaxAttempts)
	return config
}

// translateConfig returns the consumer's settings for config, which has its defaults. reportError gets the balancers' errors.
//
// A fetch setting that has kafka-go's default is left zero, so that the consumer can size its fetches.
func translateConfig(config kafka.ReaderConfig, reportError func(error)) (kconsumer.Config, error) {
	translated := kconsumer.Config{
		Brokers:             config.Brokers,
		AutoOffsetReset:     kconsumer.ResetEarliest,
		DisableAutoCommit:   true,
		CommitMarkedOnly:    true,
		RequestTimeout:      min(max(config.ReadBatchTimeout, minRequestTimeout), maxDuration),
		DefaultAPITimeout:   computeOutageTimeout(config),
		RetryBackoff:        clampDuration(config.ReadBackoffMin),
		RetryBackoffMax:     clampDuration(config.ReadBackoffMax),
		ReconnectBackoff:    clampDuration(config.ReadBackoffMin),
		ReconnectBackoffMax: clampDuration(config.ReadBackoffMax),
		Logger:              newLogger(config.Logger, config.ErrorLogger),
	}
	if config.MinBytes > 1 {
		translated.FetchMinBytes = min(config.MinBytes, math.MaxInt32)
	}
	if config.MaxBytes != defaultMaxBytes {
		translated.MaxPartitionFetchBytes = min(config.MaxBytes, math.MaxInt32)
	}
	if config.MaxWait != defaultMaxWait {
		translated.FetchMaxWait = clampDuration(config.MaxWait)
	}
	if config.QueueCapacity != defaultQueueCapacity {
		translated.MaxPollRecords = min(config.QueueCapacity, math.MaxInt32)
	}
	var errs []error
	switch config.IsolationLevel {
	case kafka.ReadUncommitted:
		translated.IsolationLevel = kconsumer.ReadUncommitted
	case kafka.ReadCommitted:
		translated.IsolationLevel = kconsumer.ReadCommitted
	default:
		errs = append(errs, fmt.Errorf("ReaderConfig.IsolationLevel: %d is not ReadUncommitted or ReadCommitted", config.IsolationLevel))
	}
	if config.QueueCapacity < 0 {
		errs = append(errs, fmt.Errorf("ReaderConfig.QueueCapacity: %d is negative", config.QueueCapacity))
	}
	if config.ReadBackoffMax < config.ReadBackoffMin {
		errs = append(errs, fmt.Errorf("ReaderConfig.ReadBackoffMax: %v is below ReadBackoffMin (%v)", config.ReadBackoffMax, config.ReadBackoffMin))
	}
	translateDialer(*config.Dialer, &translated)
	if config.GroupID != "" {
		errs = append(errs, translateGroup(config, &translated, reportError))
	}
	return translated, errors.Join(errs...)
}

func translateGroup(config kafka.ReaderConfig, translated *kconsumer.Config, reportError func(error)) error {
	translated.GroupID = config.GroupID
	translated.SessionTimeout = cmp.Or(config.SessionTimeout, defaultSessionTimeout)
	translated.HeartbeatInterval = cmp.Or(config.HeartbeatInterval, min(defaultHeartbeatInterval, translated.SessionTimeout/3))
	translated.RebalanceTimeout = cmp.Or(config.RebalanceTimeout, defaultRebalanceTimeout)
	translated.MaxPollInterval = maxDuration // kafka-go has no such limit
	if config.WatchPartitionChanges {
		translated.MetadataMaxAge = clampDuration(cmp.Or(config.PartitionWatchInterval, defaultPartitionWatchInterval))
	}
	var errs []error
	for i, balancer := range config.GroupBalancers {
		if balancer == nil {
			errs = append(errs, fmt.Errorf("ReaderConfig.GroupBalancers: element %d is nil", i))
		}
		translated.Assignors = append(translated.Assignors, balancerAssignor{balancer: balancer, reportError: reportError})
	}
	switch config.StartOffset {
	case 0, kafka.FirstOffset:
	case kafka.LastOffset:
		translated.AutoOffsetReset = kconsumer.ResetLatest
	default:
		errs = append(errs, fmt.Errorf("ReaderConfig.StartOffset: %d is not FirstOffset or LastOffset", config.StartOffset))
	}
	if config.CommitInterval < 0 {
		errs = append(errs, fmt.Errorf("ReaderConfig.CommitInterval: %v is negative", config.CommitInterval))
	}
	if config.RetentionTime != 0 && config.RetentionTime != defaultRetentionTime {
		errs = append(errs, fmt.Errorf("ReaderConfig.RetentionTime: %v cannot be sent, as OffsetCommit has had no such field since version 5: "+
			"remove it, and set offsets.retention.minutes on the brokers", config.RetentionTime))
	}
	return errors.Join(errs...)
}

// computeOutageTimeout returns how long no broker may be reachable before FetchMessage fails.
func computeOutageTimeout(config kafka.ReaderConfig) time.Duration {
	backoff := config.ReadBackoffMax
	if config.GroupID != "" {
		backoff = cmp.Or(config.JoinGroupBackoff, defaultJoinGroupBackoff)
	}
	timeout := min(float64(config.MaxAttempts)*float64(backoff), float64(maxDuration))
	return max(time.Duration(timeout), minOutageTimeout)
}

// clampDuration moves a positive duration into the range that kconsumer.Config accepts.
func clampDuration(duration time.Duration) time.Duration {
	if duration <= 0 {
		return duration
	}
	return min(max(duration, time.Millisecond), maxDuration)
}
