package production

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// allProtocols has the default assignors in place of kafkatest.Eager's single assignor.
var allProtocols = []kafkatest.Protocol{kafkatest.Classic, kafkatest.Cooperative, kafkatest.KIP848}

// newFixture returns a fixture on whose group and topic alice has Read. Its admin client is a superuser.
func newFixture(t *testing.T, p kafkatest.Protocol) *kafkatest.Fixture {
	cluster := kafkatest.ConnectReal(t)
	t.Parallel()
	f := kafkatest.NewFixture(cluster, 1)
	f.Protocol = p
	grantConsumerACLs(f, alice)
	return f
}

// runUnderProtocols runs test in parallel for each of protocols, with a fixture like that of newFixture.
func runUnderProtocols(t *testing.T, protocols []kafkatest.Protocol, test func(*testing.T, *kafkatest.Fixture)) {
	kafkatest.Matrix{Real: true, Protocols: protocols}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
		grantConsumerACLs(f, alice)
		test(t, f)
	})
}

func grantConsumerACLs(f *kafkatest.Fixture, u user) {
	grantGroupRead(f, u)
	grantTopicRead(f, u, f.Topic)
}

func grantGroupRead(f *kafkatest.Fixture, u user) {
	grant(f, u, kadm.OpRead, kadm.NewACLs().Groups(f.Group))
}

func grantTopicRead(f *kafkatest.Fixture, u user, topic string) (revoke func()) {
	return grant(f, u, kadm.OpRead, kadm.NewACLs().Topics(topic))
}

func grantTopicDescribe(f *kafkatest.Fixture, u user, topic string) {
	grant(f, u, kadm.OpDescribe, kadm.NewACLs().Topics(topic))
}

// grant allows u an operation on resource until revoke is called. Both return once the broker applies the change.
func grant(f *kafkatest.Fixture, u user, operation kadm.ACLOperation, resource *kadm.ACLBuilder) (revoke func()) {
	acl := resource.Allow("User:" + string(u)).AllowHosts("*").Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
	waitForCount := func(expected int) {
		kafkatest.WaitUntil(f.T, "the broker applies the ACL change", func() bool {
			results, err := f.Admin.DescribeACLs(kafkatest.Context(f.T), acl)
			return err == nil && len(results[0].Described) == expected
		})
	}
	results, err := f.Admin.CreateACLs(kafkatest.Context(f.T), acl)
	require.NoError(f.T, err)
	require.NoError(f.T, results[0].Err)
	waitForCount(1)
	return func() {
		_, err := f.Admin.DeleteACLs(kafkatest.Context(f.T), acl)
		require.NoError(f.T, err)
		waitForCount(0)
	}
}

// newReadableTopic creates a topic on which alice has Read.
func newReadableTopic(f *kafkatest.Fixture, partitionCount int) string {
	topic := f.NewTopic(partitionCount)
	grantTopicRead(f, alice, topic)
	return topic
}

// newConfig returns the config of a member of the group that logs in as u.
func newConfig(f *kafkatest.Fixture, u user) kconsumer.Config {
	config := kconsumer.Config{
		Brokers:           []string{saslAddress},
		SASL:              auth.Plain(auth.Password(string(u), password)),
		GroupID:           f.Group,
		AutoOffsetReset:   kconsumer.ResetEarliest,
		HeartbeatInterval: 200 * time.Millisecond,
	}
	return f.Protocol.Apply(config)
}

// member is a consumer with a poll loop that records what Poll returns.
type member struct {
	*kconsumer.Consumer
	t *testing.T

	records kafkatest.Recorder[kconsumer.Record]
	errs    kafkatest.Recorder[error]
}

// startPolling polls consumer until the test ends. The test fails if Poll returns an error that is none of allowed.
func startPolling(f *kafkatest.Fixture, consumer *kconsumer.Consumer, allowed ...error) *member {
	m := &member{Consumer: consumer, t: f.T}
	var loop sync.WaitGroup
	f.T.Cleanup(loop.Wait)
	loop.Go(func() {
		for {
			records, err := consumer.Poll(f.T.Context())
			if errors.Is(err, context.Canceled) {
				return
			}
			m.storePollResult(records, err)
			isAllowed := slices.ContainsFunc(allowed, func(target error) bool { return errors.Is(err, target) })
			if kconsumer.IsFatal(err) || err != nil && !isAllowed {
				assert.NoError(f.T, err, "Poll")
				return
			}
		}
	})
	return m
}

func (m *member) storePollResult(records kconsumer.Records, err error) {
	m.records.Add(slices.Collect(records.All())...)
	if err != nil {
		m.errs.Add(err)
	}
}

// waitForOffsets waits until Poll has returned at least count records of topic, and returns their offsets by partition.
func (m *member) waitForOffsets(topic string, count int) map[int32][]int64 {
	m.t.Helper()
	var records []kconsumer.Record
	kafkatest.WaitUntil(m.t, "Poll returns the records of "+topic, func() bool {
		records = slices.DeleteFunc(m.records.All(), func(r kconsumer.Record) bool { return r.Topic != topic })
		return len(records) >= count
	})
	return kafkatest.Offsets(records)
}

// waitForErrors waits until Poll has returned at least count errors for which isExpected is true.
func (m *member) waitForErrors(count int, isExpected func(error) bool) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "Poll returns the expected errors", func() bool {
		return len(slices.DeleteFunc(m.errs.All(), func(err error) bool { return !isExpected(err) })) >= count
	})
}

func (m *member) waitForAssignment(partitionCount int) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "the assignment has the expected size", func() bool { return len(m.Assignment()) == partitionCount })
}

func (m *member) waitUntilHealthy() {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "Health returns nil", func() bool { return m.Health() == nil })
}
