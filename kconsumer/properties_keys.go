package kconsumer

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/properties"
)

// consumerProperties lists the supported keys other than TLS and SASL keys. If two set the same field, the later one takes
// precedence.
var consumerProperties = []struct {
	key   string
	apply func(setting, *Config)
}{
	{"bootstrap.servers", func(s setting, c *Config) { c.Brokers = s.GetBrokers(s.key) }},
	{"client.id", func(s setting, c *Config) { c.ClientID = s.value() }},
	{"client.rack", func(s setting, c *Config) { c.ClientRack = s.value() }},

	{"group.id", func(s setting, c *Config) { c.GroupID = s.value() }},
	{"group.instance.id", func(s setting, c *Config) { c.GroupInstanceID = s.value() }},
	{"group.protocol", func(s setting, c *Config) { c.GroupProtocol = s.parseEnum(ProtocolClassic, ProtocolConsumer) }},
	{"group.remote.assignor", func(s setting, c *Config) { c.GroupRemoteAssignor = s.parseRemoteAssignor() }},
	{"partition.assignment.strategy", func(s setting, c *Config) { c.Assignors = s.parseAssignors() }},
	{"session.timeout.ms", func(s setting, c *Config) { c.SessionTimeout = s.parseMillis(1) }},
	{"heartbeat.interval.ms", func(s setting, c *Config) { c.HeartbeatInterval = s.parseMillis(1) }},
	{"max.poll.interval.ms", func(s setting, c *Config) { c.MaxPollInterval = s.parseMillis(1) }},

	{"auto.offset.reset", func(s setting, c *Config) { c.AutoOffsetReset = s.parseOffsetReset() }},
	{"isolation.level", func(s setting, c *Config) { c.IsolationLevel = s.parseEnum(ReadCommitted, ReadUncommitted) }},
	{"enable.auto.commit", func(s setting, c *Config) { c.DisableAutoCommit = s.isFalse() }},
	{"enable.auto.offset.store", func(s setting, c *Config) { c.CommitMarkedOnly = s.isFalse() }},
	{"auto.commit.interval.ms", func(s setting, c *Config) { c.AutoCommitInterval = cmp.Or(s.parseMillis(0), minInterval) }},

	{"share.acknowledgement.mode", func(s setting, c *Config) {
		c.ShareAcknowledgeMode = s.parseEnum(AcknowledgeImplicit, AcknowledgeExplicit)
	}},
	{"share.acquire.mode", func(s setting, c *Config) {
		c.ShareAcquireMode = s.parseEnum(AcquireBatchOptimized, AcquireRecordLimit)
	}},

	{"max.poll.records", func(s setting, c *Config) { c.MaxPollRecords = s.parseInt(1) }},
	{"fetch.max.wait.ms", func(s setting, c *Config) { c.FetchMaxWait = s.parseMillisOrNoWait() }},
	{"fetch.min.bytes", func(s setting, c *Config) {
		c.FetchMinBytes = s.parseInt(0)
		if c.FetchMinBytes == 0 { // with min_bytes=0, the broker responds immediately
			c.FetchMaxWait = NoWait
		}
	}},
	{"fetch.max.bytes", func(s setting, c *Config) { c.FetchMaxBytes = max(s.parseInt(0), 1) }}, // both 0 and 1 fetch one batch
	{"max.partition.fetch.bytes", func(s setting, c *Config) { c.MaxPartitionFetchBytes = max(s.parseInt(0), 1) }},
	{"queued.max.messages.kbytes", func(s setting, c *Config) { c.MaxBufferedBytes = min(s.parseInt(1), math.MaxInt32>>10) << 10 }},
	{"receive.message.max.bytes", func(s setting, c *Config) { c.MaxResponseBytes = s.parseInt(1) }},
	{"check.crcs", func(s setting, c *Config) { c.DisableCRCChecks = s.isFalse() }},
	{"allow.auto.create.topics", func(s setting, c *Config) { c.DisableAutoCreateTopics = s.isFalse() }},
	{"exclude.internal.topics", func(s setting, c *Config) { c.IncludeInternalTopics = s.isFalse() }},
	{"enable.metrics.push", func(s setting, c *Config) { c.DisableTelemetry = s.isFalse() }},

	{"metadata.max.age.ms", func(s setting, c *Config) { c.MetadataMaxAge = cmp.Or(s.parseMillis(0), minInterval) }},
	{"topic.metadata.refresh.interval.ms", func(s setting, c *Config) { c.MetadataMaxAge = s.parseOptionalMillis() }},
	{"socket.timeout.ms", func(s setting, c *Config) { c.RequestTimeout = s.parseMillis(1) }},
	{"request.timeout.ms", func(s setting, c *Config) { c.RequestTimeout = s.parseMillis(1) }},
	{"default.api.timeout.ms", func(s setting, c *Config) { c.DefaultAPITimeout = s.parseMillis(1) }},
	{"retry.backoff.ms", func(s setting, c *Config) { c.RetryBackoff = s.parseMillisOrNoWait() }},
	{"retry.backoff.max.ms", func(s setting, c *Config) { s.applyMaxBackoff(&c.RetryBackoff, &c.RetryBackoffMax) }},
	{"reconnect.backoff.ms", func(s setting, c *Config) { c.ReconnectBackoff = s.parseMillisOrNoWait() }},
	{"reconnect.backoff.max.ms", func(s setting, c *Config) { s.applyMaxBackoff(&c.ReconnectBackoff, &c.ReconnectBackoffMax) }},
	{"socket.connection.setup.timeout.ms", func(s setting, c *Config) { c.ConnectionSetupTimeout = s.parseMillis(1) }},
	{"connections.max.idle.ms", func(s setting, c *Config) { c.ConnectionsMaxIdle = s.parseOptionalMillis() }},
}

// minInterval replaces an interval of 0, which in Java means as often as possible. A timer needs a positive period.
const minInterval = 100 * time.Millisecond

// setting is one key that is present. For an invalid value, its methods record an error and their result is discarded.
type setting struct {
	*properties.Settings
	key string
}

func (s setting) value() string { return s.Get(s.key) }

func (s setting) isFalse() bool { return !s.GetBool(s.key, true) }

// parseInt parses an integer of at least minValue. It clamps to the int32 range, because files use Long.MAX_VALUE for
// "unlimited".
func (s setting) parseInt(minValue int) int {
	n, err := strconv.ParseInt(s.value(), 10, 32)
	if err != nil && !errors.Is(err, strconv.ErrRange) || int(n) < minValue {
		s.RejectValue(s.key, fmt.Sprintf("an integer >= %d", minValue))
	}
	return int(n)
}

func (s setting) parseMillis(minValue int) time.Duration {
	return time.Duration(s.parseInt(minValue)) * time.Millisecond
}

func (s setting) parseMillisOrNoWait() time.Duration { return cmp.Or(s.parseMillis(0), NoWait) }

// parseOptionalMillis parses a timer that Java disables with -1, and librdkafka with 0.
func (s setting) parseOptionalMillis() time.Duration {
	return cmp.Or(max(s.parseMillis(-1), 0), maxWireDuration)
}

// applyMaxBackoff sets maxBackoff, and lowers initialBackoff to it, as Java does.
func (s setting) applyMaxBackoff(initialBackoff, maxBackoff *time.Duration) {
	*maxBackoff = s.parseMillisOrNoWait()
	*initialBackoff = min(*initialBackoff, *maxBackoff)
}

// parseEnum returns the element of choices whose String equals the value, ignoring case.
func (s setting) parseEnum[Enum fmt.Stringer](choices ...Enum) Enum {
	names, byName := make([]string, len(choices)), map[string]Enum{}
	for i, choice := range choices {
		names[i], byName[choice.String()] = choice.String(), choice
	}
	return byName[s.GetEnum(s.key, names...)]
}

// byDurationPattern matches the units that Java's Duration.parse accepts: days, hours, minutes and seconds.
var byDurationPattern = regexp.MustCompile(`^by_duration:p(?:(\d+)d)?(?:t((?:\d+h)?(?:\d+m)?(?:\d+(?:\.\d*)?s)?))?$`)

func (s setting) parseOffsetReset() OffsetReset {
	value := strings.ToLower(s.value())
	switch value {
	case "earliest", "smallest", "beginning":
		return ResetEarliest
	case "latest", "largest", "end":
		return ResetLatest
	case "none", "error":
		return ResetNone
	}
	if parts := byDurationPattern.FindStringSubmatch(value); parts != nil && parts[1]+parts[2] != "" {
		days, _ := strconv.ParseFloat(parts[1], 64)
		if age, err := time.ParseDuration(fmt.Sprintf("%.0fh%s", 24*days, parts[2])); err == nil {
			return ResetByDuration(max(age, time.Millisecond))
		}
	}
	s.RejectValue(s.key, "earliest, latest, none, or by_duration: and a duration such as PT1H or P7D")
	return 0
}

// parseRemoteAssignor normalizes the case of the broker's two built-in assignors. Custom names are case-sensitive.
func (s setting) parseRemoteAssignor() string {
	if name := strings.ToLower(s.value()); name == "uniform" || name == "range" {
		return name
	}
	return s.value()
}

// parseAssignors accepts Java class names, and the protocol names that librdkafka uses.
func (s setting) parseAssignors() (selected []assignors.Assignor) {
	for _, name := range s.GetList(s.key) {
		switch strings.TrimPrefix(strings.ToLower(name), "org.apache.kafka.clients.consumer.") {
		case "range", "rangeassignor":
			selected = append(selected, assignors.Range())
		case "roundrobin", "roundrobinassignor":
			selected = append(selected, assignors.RoundRobin())
		case "sticky", "stickyassignor":
			selected = append(selected, assignors.Sticky())
		case "cooperative-sticky", "cooperativestickyassignor":
			selected = append(selected, assignors.CooperativeSticky())
		default:
			s.AddError(s.key, "%s is not range, roundrobin, sticky, cooperative-sticky or Java's class for one: "+
				"set a custom assignor in Config.Assignors", properties.QuoteOrRedact(name))
		}
	}
	return selected
}
