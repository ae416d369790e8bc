package kconsumer

import (
	"cmp"
	"errors"
	"reflect"
)

// AcknowledgeMode is how a [ShareConsumer] accepts records.
type AcknowledgeMode int

const (
	// AcknowledgeImplicit accepts a poll's records when the application next calls Poll, CommitSync or CommitAsync, except for
	// those that it has released or rejected.
	AcknowledgeImplicit AcknowledgeMode = iota + 1
	// AcknowledgeExplicit accepts a record only when the application acknowledges it. Set it when records are handed to other
	// goroutines. Unlike in Java, Poll may be called while records are unacknowledged.
	AcknowledgeExplicit
)

// String returns the value of Java's share.acknowledgement.mode.
func (m AcknowledgeMode) String() string { return enumName(int(m), "implicit", "explicit") }

// AcquireMode is how many records a [ShareConsumer] acquires at a time.
type AcquireMode int

const (
	// AcquireBatchOptimized acquires from all brokers at once, as many records as the application processes in 50 ms to 1 s. At
	// high rates that is rounded up to whole batches.
	AcquireBatchOptimized AcquireMode = iota + 1
	// AcquireRecordLimit also acquires no more than one Poll returns, from one broker at a time (KIP-1206). That is slower, but
	// Close finds no buffered record to release. It needs Kafka 4.2.
	AcquireRecordLimit
)

// String returns the value of Java's share.acquire.mode.
func (m AcquireMode) String() string { return enumName(int(m), "batch_optimized", "record_limit") }

// consumerOnlyFields are the fields of Config that cannot apply to a share group, each with the reason.
var consumerOnlyFields = []struct {
	reason string
	names  []string
}{
	{"it has no static members", []string{"GroupInstanceID"}},
	{"it has no pattern subscriptions", []string{"IncludeInternalTopics"}},
	{"it has one protocol, in which the broker assigns", []string{"GroupProtocol", "Assignors", "GroupRemoteAssignor", "RebalanceTimeout"}},
	{"set the group config share.session.timeout.ms", []string{"SessionTimeout"}},
	{"set the group config share.heartbeat.interval.ms", []string{"HeartbeatInterval"}},
	{"set the group config share.auto.offset.reset", []string{"AutoOffsetReset", "AutoOffsetResetByTopic"}},
	{"set the group config share.isolation.level", []string{"IsolationLevel"}},
	{"it has no committed offsets; see ShareAcknowledgeMode", []string{"DisableAutoCommit", "AutoCommitInterval", "CommitMarkedOnly", "CommitFunc"}},
	{"the broker divides FetchMaxBytes among the partitions", []string{"MaxPartitionFetchBytes"}},
	{"a share session has one connection", []string{"MaxExtraFetchConnections"}},
	{"its members own no partition or position", []string{"OnAssigned", "OnRevoked", "OnLost", "OnJump"}},
}

// validateForShareGroup is validateWithDefaults for a ShareConsumer. The first result has the defaults of consumerOnlyFields too,
// which the parts that both consumers share may read.
func (c Config) validateForShareGroup() (Config, error) {
	var v configValidator
	v.require(c.GroupID != "", "GroupID", "a share consumer requires it")
	for _, fields := range consumerOnlyFields {
		for _, name := range fields.names {
			v.require(reflect.ValueOf(c).FieldByName(name).IsZero(), name, "it does not apply to a share group: %s", fields.reason)
		}
	}
	acknowledgeMode, acquireMode := cmp.Or(c.ShareAcknowledgeMode, AcknowledgeImplicit), cmp.Or(c.ShareAcquireMode, AcquireBatchOptimized)
	v.require(acknowledgeMode == AcknowledgeImplicit || acknowledgeMode == AcknowledgeExplicit,
		"ShareAcknowledgeMode", "%d is not AcknowledgeImplicit or AcknowledgeExplicit", int(acknowledgeMode))
	v.require(acquireMode == AcquireBatchOptimized || acquireMode == AcquireRecordLimit,
		"ShareAcquireMode", "%d is not AcquireBatchOptimized or AcquireRecordLimit", int(acquireMode))

	c.ShareAcknowledgeMode, c.ShareAcquireMode = 0, 0
	c, err := c.withoutConsumerOnlyFields().validateWithDefaults()
	c.ShareAcknowledgeMode, c.ShareAcquireMode = acknowledgeMode, acquireMode
	if joined, isJoined := err.(interface{ Unwrap() []error }); isJoined {
		v.errs = append(v.errs, joined.Unwrap()...)
	}
	return c, errors.Join(v.errs...)
}

func (c Config) withoutConsumerOnlyFields() Config {
	for _, fields := range consumerOnlyFields {
		for _, name := range fields.names {
			reflect.ValueOf(&c).Elem().FieldByName(name).SetZero()
		}
	}
	return c
}

// refuseShareFields adds an error for each field that only a ShareConsumer has.
func (c *Config) refuseShareFields(v *configValidator) {
	v.require(c.ShareAcknowledgeMode == 0, "ShareAcknowledgeMode", "it requires NewShareConsumer")
	v.require(c.ShareAcquireMode == 0, "ShareAcquireMode", "it requires NewShareConsumer")
}
