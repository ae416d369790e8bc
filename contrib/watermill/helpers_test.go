package kafkawatermill_test

import (
	"context"
	"flag"
	"log"
	"net"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rcrowley/go-metrics"
	"github.com/stretchr/testify/require"

	kafkawatermill "github.com/kafkaconsumer/kafka-consumer/contrib/watermill"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

var runsFullSuite = flag.Bool("full", false, "run Watermill's suite with its full message and subscriber counts")

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil { // the tests mostly wait for a broker
		log.Fatal(err)
	}
	metrics.NewMeter().Stop() // starts that package's one ticker goroutine, which must not be in a synctest bubble
	m.Run()
}

// subscriber has the methods that both subscribers must have.
type subscriber interface {
	message.Subscriber
	message.SubscribeInitializer
	PartitionOffset(topic string) (kafka.PartitionOffset, error)
}

type constructor func(kafka.SubscriberConfig, watermill.LoggerAdapter) (subscriber, error)

func newOriginal(config kafka.SubscriberConfig, logger watermill.LoggerAdapter) (subscriber, error) {
	return kafka.NewSubscriber(config, logger)
}

func newAdapter(config kafka.SubscriberConfig, logger watermill.LoggerAdapter) (subscriber, error) {
	return kafkawatermill.NewSubscriber(config, logger)
}

func newSubscriberConfig(brokers []string, group string) kafka.SubscriberConfig {
	saramaConfig := kafka.DefaultSaramaSubscriberConfig()
	saramaConfig.Consumer.Offsets.Initial = sarama.OffsetOldest
	saramaConfig.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	saramaConfig.Admin.Timeout = time.Minute
	return kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: group, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: saramaConfig,
		InitializeTopicDetails: &sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: 1},
	}
}

// fixture creates subscribers of one implementation.
type fixture struct {
	*kafkatest.Fixture
	construct constructor
	logger    *watermill.CaptureLoggerAdapter
}

// runOnBoth runs test in parallel with watermill-kafka's subscriber and with ours, each on a topic of its own on real Kafka.
func runOnBoth(t *testing.T, partitionCount int, test func(*testing.T, fixture)) {
	kafkatest.ConnectReal(t) // skips
	t.Parallel()
	for name, construct := range map[string]constructor{"watermill-kafka": newOriginal, "adapter": newAdapter} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, fixture{kafkatest.NewFixture(kafkatest.ConnectReal(t), partitionCount), construct, watermill.NewCaptureLogger()})
		})
	}
}

// runOnFake runs test with our subscriber on kfake, in a synctest bubble.
func runOnFake(t *testing.T, partitionCount int, test func(*testing.T, fixture)) {
	kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
		test(t, fixture{f, newAdapter, watermill.NewCaptureLogger()})
	})
}

// proxyDialer is the interface through which sarama takes a dialer.
type proxyDialer kafkatest.Dialer

func (d proxyDialer) Dial(network, address string) (net.Conn, error) {
	return d(context.Background(), network, address)
}

func (f fixture) newConfig(group string) kafka.SubscriberConfig {
	config := newSubscriberConfig(f.Brokers, group)
	if f.Fake != nil {
		config.OverwriteSaramaConfig.Net.Proxy.Enable = true
		config.OverwriteSaramaConfig.Net.Proxy.Dialer = proxyDialer(f.Proxy.Dial)
	}
	return config
}

// subscribe subscribes to the fixture's topic until the test ends.
func (f fixture) subscribe(config kafka.SubscriberConfig) (subscriber, <-chan *message.Message) {
	f.T.Helper()
	s, err := f.construct(config, f.logger)
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = s.Close() })
	messages, err := s.Subscribe(context.Background(), f.Topic)
	require.NoError(f.T, err)
	return s, messages
}

func receiveMessage(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	select {
	case msg, isOpen := <-messages:
		require.True(t, isOpen, "the channel is closed")
		return msg
	case <-time.After(kafkatest.Timeout):
		require.FailNow(t, "timed out waiting for a message")
		return nil
	}
}

// ackMessages acknowledges count messages, and returns their payloads.
func ackMessages(t *testing.T, messages <-chan *message.Message, count int) (payloads []string) {
	t.Helper()
	for range count {
		msg := receiveMessage(t, messages)
		payloads = append(payloads, string(msg.Payload))
		msg.Ack()
	}
	return payloads
}
