package kconsumer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/bootstrap"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// ConfigError describes one invalid field of a Config. The error from New joins one for each invalid field.
type ConfigError struct {
	Field   string
	Problem string
}

// Error returns the field name and the problem.
func (e *ConfigError) Error() string { return "Config." + e.Field + ": " + e.Problem }

// configValidator applies the defaults of a Config, and accumulates its validation errors.
type configValidator struct{ errs []error }

func (v *configValidator) require(ok bool, field, format string, args ...any) {
	if !ok {
		v.errs = append(v.errs, &ConfigError{Field: field, Problem: fmt.Sprintf(format, args...)})
	}
}

// normalizeSize validates value, which the protocol encodes as an int32, and replaces 0 with defaultValue.
func (v *configValidator) normalizeSize(field string, value *int, defaultValue int) {
	v.require(*value >= 0, field, "%d is negative", *value)
	v.require(*value <= math.MaxInt32, field, "%d exceeds the limit of %d", *value, math.MaxInt32)
	*value = cmp.Or(*value, defaultValue)
}

const maxWireDuration = math.MaxInt32 * time.Millisecond

func (v *configValidator) normalizeDuration(field string, value *time.Duration, defaultValue time.Duration) {
	v.require(*value >= 0, field, "%v is negative", *value)
	v.require(*value <= 0 || *value >= time.Millisecond, field, "%v is less than 1ms: is the unit missing?", *value)
	v.require(*value <= maxWireDuration, field, "%v exceeds the limit of %v", *value, maxWireDuration)
	*value = cmp.Or(*value, defaultValue)
}

// normalizeWait is normalizeDuration for a field that may be NoWait.
func (v *configValidator) normalizeWait(field string, value *time.Duration, defaultValue time.Duration) {
	if *value != NoWait {
		v.normalizeDuration(field, value, defaultValue)
	}
}

func (v *configValidator) normalizeBackoff(field string, initialBackoff, maxBackoff *time.Duration, defaultValue time.Duration) {
	if *maxBackoff > 0 {
		defaultValue = min(defaultValue, *maxBackoff)
	}
	v.normalizeWait(field, initialBackoff, defaultValue)
	v.normalizeWait(field+"Max", maxBackoff, max(time.Second, *initialBackoff))
	v.require(*maxBackoff < 0 || *initialBackoff <= *maxBackoff, field+"Max", "%v is below %s (%v)", *maxBackoff, field, *initialBackoff)
}

func (v *configValidator) requireResetPolicy(field string, reset OffsetReset) {
	v.require(reset > resetInvalid, field, "the value is not a reset policy, or its duration is negative")
	v.require(reset < 0 || time.Duration(reset) >= time.Millisecond, field, "the value is not a reset policy, or its duration is less than 1ms")
}

// validateWithDefaults returns a validated copy of c with defaults applied. The copy shares no slice or map with c.
func (c Config) validateWithDefaults() (Config, error) {
	var v configValidator
	c.validateBrokers(&v)
	c.validateConnectionFields(&v)
	c.validateGroupFields(&v)
	c.validateFetchFields(&v)
	c.refuseShareFields(&v)
	c.Interceptors = slices.Clone(c.Interceptors)
	v.require(!slices.Contains(c.Interceptors, nil), "Interceptors", "an element is nil")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, errors.Join(v.errs...)
}

func (c *Config) validateBrokers(v *configValidator) {
	addresses, err := bootstrap.Normalize(c.Brokers, bootstrap.SecurityProtocol(c.TLS, c.SASL))
	v.require(err == nil, "Brokers", "%v", err)
	v.require(err != nil || len(addresses) > 0, "Brokers", "at least one address is required")
	for _, address := range addresses {
		host, port, err := net.SplitHostPort(address)
		portNumber, _ := strconv.ParseUint(port, 10, 64)
		v.require(err == nil && host != "" && !strings.Contains(host, "/") && portNumber > 0 && portNumber <= math.MaxUint16,
			"Brokers", "%q is not a host or host:port, such as \"localhost:9092\"", address)
	}
	c.Brokers = addresses
}

func (c *Config) validateConnectionFields(v *configValidator) {
	c.ClientID = cmp.Or(c.ClientID, "kconsumer")
	v.require(len(c.ClientID) <= math.MaxInt16, "ClientID", "the length exceeds %d bytes", math.MaxInt16)
	v.require(len(c.ClientRack) <= math.MaxInt16, "ClientRack", "the length exceeds %d bytes", math.MaxInt16)
	v.normalizeDuration("MetadataMaxAge", &c.MetadataMaxAge, 5*time.Minute)
	v.normalizeDuration("RequestTimeout", &c.RequestTimeout, 30*time.Second)
	v.normalizeDuration("DefaultAPITimeout", &c.DefaultAPITimeout, time.Minute)
	v.normalizeDuration("ConnectionSetupTimeout", &c.ConnectionSetupTimeout, 10*time.Second)
	v.normalizeDuration("ConnectionsMaxIdle", &c.ConnectionsMaxIdle, 9*time.Minute)
	v.normalizeBackoff("RetryBackoff", &c.RetryBackoff, &c.RetryBackoffMax, 100*time.Millisecond)
	v.normalizeBackoff("ReconnectBackoff", &c.ReconnectBackoff, &c.ReconnectBackoffMax, 50*time.Millisecond)
	c.MaxVersions = maps.Clone(c.MaxVersions)
	for _, key := range slices.Sorted(maps.Keys(c.MaxVersions)) {
		minVersion, _, used := transport.SupportedVersions(key)
		v.require(!used || c.MaxVersions[key] >= minVersion, "MaxVersions", "%s requires version %d or later", kmsg.NameForKey(key), minVersion)
	}
	if c.Dialer == nil {
		c.Dialer = new(net.Dialer).DialContext
	}
}

func (c *Config) validateGroupFields(v *configValidator) {
	v.require(c.GroupID == "" || strings.TrimSpace(c.GroupID) != "", "GroupID", "it is blank")
	v.require(len(c.GroupID) <= math.MaxInt16, "GroupID", "the length exceeds %d bytes", math.MaxInt16)
	if c.GroupInstanceID != "" {
		v.require(c.GroupID != "", "GroupInstanceID", "it requires a GroupID")
		v.require(isLegalName(c.GroupInstanceID), "GroupInstanceID", "%q is not %s", c.GroupInstanceID, legalName)
	}
	v.normalizeDuration("SessionTimeout", &c.SessionTimeout, 45*time.Second)
	v.normalizeDuration("HeartbeatInterval", &c.HeartbeatInterval, min(3*time.Second, c.SessionTimeout/3))
	v.require(c.HeartbeatInterval < c.SessionTimeout || c.SessionTimeout < 0,
		"HeartbeatInterval", "%v is not below SessionTimeout (%v)", c.HeartbeatInterval, c.SessionTimeout)
	v.normalizeDuration("MaxPollInterval", &c.MaxPollInterval, 5*time.Minute)
	v.normalizeDuration("RebalanceTimeout", &c.RebalanceTimeout, c.MaxPollInterval)
	v.normalizeDuration("AutoCommitInterval", &c.AutoCommitInterval, 5*time.Second)

	c.GroupProtocol = cmp.Or(c.GroupProtocol, ProtocolClassic)
	if c.GroupProtocol == ProtocolConsumer {
		v.require(len(c.Assignors) == 0, "Assignors", "with ProtocolConsumer the broker computes the assignment: set GroupRemoteAssignor")
		return
	}
	v.require(c.GroupProtocol == ProtocolClassic, "GroupProtocol", "%d is not ProtocolClassic or ProtocolConsumer", int(c.GroupProtocol))
	v.require(c.GroupRemoteAssignor == "", "GroupRemoteAssignor", "it requires ProtocolConsumer")
	c.Assignors = slices.Clone(c.Assignors)
	if len(c.Assignors) == 0 {
		c.Assignors = []assignors.Assignor{assignors.Range(), assignors.CooperativeSticky()}
	}
	names := map[string]bool{}
	for _, assignor := range c.Assignors {
		v.require(assignor != nil, "Assignors", "an element is nil")
		if assignor != nil {
			v.require(assignor.Name() != "" && !names[assignor.Name()], "Assignors", "the name %q is empty or a duplicate", assignor.Name())
			names[assignor.Name()] = true
		}
	}
}

func (c *Config) validateFetchFields(v *configValidator) {
	c.AutoOffsetReset = cmp.Or(c.AutoOffsetReset, ResetLatest)
	v.requireResetPolicy("AutoOffsetReset", c.AutoOffsetReset)
	c.AutoOffsetResetByTopic = maps.Clone(c.AutoOffsetResetByTopic)
	for _, topic := range slices.Sorted(maps.Keys(c.AutoOffsetResetByTopic)) {
		v.require(isLegalName(topic), "AutoOffsetResetByTopic", "the topic name %q is not %s", topic, legalName)
		if reset := c.AutoOffsetResetByTopic[topic]; reset != 0 {
			v.requireResetPolicy(fmt.Sprintf("AutoOffsetResetByTopic[%q]", topic), reset)
		}
	}
	c.IsolationLevel = cmp.Or(c.IsolationLevel, ReadCommitted)
	v.require(c.IsolationLevel == ReadCommitted || c.IsolationLevel == ReadUncommitted,
		"IsolationLevel", "%d is not ReadCommitted or ReadUncommitted", int(c.IsolationLevel))
	v.normalizeSize("MaxPollRecords", &c.MaxPollRecords, 500)
	v.normalizeSize("FetchMinBytes", &c.FetchMinBytes, 1)
	v.normalizeSize("FetchMaxBytes", &c.FetchMaxBytes, 50<<20)
	v.normalizeSize("MaxPartitionFetchBytes", &c.MaxPartitionFetchBytes, 8<<20)
	c.MaxExtraFetchConnections = cmp.Or(c.MaxExtraFetchConnections, 24)
	v.require(c.MaxExtraFetchConnections >= NoExtraConnections && c.MaxExtraFetchConnections <= 1000,
		"MaxExtraFetchConnections", "%d is not NoExtraConnections or from 1 to 1000", c.MaxExtraFetchConnections)
	v.normalizeSize("MaxBufferedBytes", &c.MaxBufferedBytes, 64<<20)
	v.normalizeSize("MaxResponseBytes", &c.MaxResponseBytes, 256<<20)
	v.normalizeWait("FetchMaxWait", &c.FetchMaxWait, 500*time.Millisecond)
}

const legalName = "1 to 249 letters, digits, dots, underscores or hyphens"

var legalCharacters = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// isLegalName reports whether name is a valid Kafka topic name or group instance ID.
func isLegalName(name string) bool {
	return len(name) <= 249 && name != "." && name != ".." && legalCharacters.MatchString(name)
}
