package kafkawatermill_test

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// runUniversalSuite runs Watermill's own suite, with watermill-kafka's publisher. Each test has a group of its own, unless
// features has no groups. The suite skips TestReconnect unless testsReconnect is set.
func runUniversalSuite(t *testing.T, features tests.Features, marshaler kafka.MarshalerUnmarshaler, testsReconnect bool) {
	cluster := kafkatest.ConnectReal(t)
	t.Parallel()
	brokers, restarts := cluster.Brokers, newRestartSimulator(t, cluster)
	if testsReconnect && !isRaceBuild() { // TestReconnect reads its list of published messages with no synchronization
		features.RestartServiceCommand = restarts.command()
	}
	features.Persistent, features.ForceShort = true, !*runsFullSuite
	newGroupPubSub := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		var publisher message.Publisher
		publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Marshaler: marshaler}, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = publisher.Close() })
		config := newSubscriberConfig(brokers, group)
		config.Unmarshaler = marshaler
		if strings.Contains(t.Name(), "/TestReconnect/") {
			publisher = restarts.attach(t, publisher, config.OverwriteSaramaConfig)
		}
		subscriber, err := newAdapter(config, nil)
		require.NoError(t, err)
		t.Cleanup(func() { _ = subscriber.Close() })
		return publisher, subscriber
	}
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
		if !features.ConsumerGroups {
			return newGroupPubSub(t, "")
		}
		return newGroupPubSub(t, t.Name()) // which has the test's unique ID
	}, newGroupPubSub)
}

func TestUniversalSuite_GroupOnRealKafka(t *testing.T) {
	runUniversalSuite(t, tests.Features{ConsumerGroups: true}, kafka.DefaultMarshaler{}, true)
}

func TestUniversalSuite_OrderedGroupOnRealKafka(t *testing.T) {
	constantKey := func(string, *message.Message) (string, error) { return "key", nil }
	runUniversalSuite(t, tests.Features{ConsumerGroups: true, GuaranteedOrder: true}, kafka.NewWithPartitioningMarshaler(constantKey), *runsFullSuite)
}

func TestUniversalSuite_BroadcastOnRealKafka(t *testing.T) {
	runUniversalSuite(t, tests.Features{NewSubscriberReceivesOldMessages: true}, kafka.DefaultMarshaler{}, *runsFullSuite)
}
