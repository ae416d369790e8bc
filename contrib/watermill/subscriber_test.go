package kafkawatermill_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// The tests of this file cover what the subscriber guarantees beyond watermill-kafka's, and faults.

func runInEachMode(t *testing.T, partitionCount int, test func(*testing.T, fixture, kafka.SubscriberConfig)) {
	for name, group := range map[string]string{"group": kafkatest.FakeGroup, "broadcast": ""} {
		t.Run(name, func(t *testing.T) {
			runOnFake(t, partitionCount, func(t *testing.T, f fixture) { test(t, f, f.newConfig(group)) })
		})
	}
}

func TestSubscriber_GracefulRebalancesRedeliverNothing(t *testing.T) {
	for _, strategy := range []sarama.BalanceStrategy{sarama.NewBalanceStrategyRange(), sarama.NewBalanceStrategyCooperativeSticky()} {
		t.Run(strategy.Name(), func(t *testing.T) {
			runOnFake(t, 4, func(t *testing.T, f fixture) {
				f.ProduceSequence(f.Topic, 200, 0, 1, 2, 3)
				var deliveryCount atomic.Int64
				var handlers sync.WaitGroup
				var subscribers []subscriber
				for range 3 {
					config := f.newConfig(f.Group)
					config.OverwriteSaramaConfig.Version = sarama.V3_6_0_0
					config.OverwriteSaramaConfig.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
					s, messages := f.subscribe(config)
					subscribers = append(subscribers, s)
					handlers.Go(func() {
						for msg := range messages {
							time.Sleep(70 * time.Millisecond)
							deliveryCount.Add(1)
							msg.Ack()
						}
					})
					time.Sleep(10 * time.Second)
				}
				time.Sleep(time.Minute)
				for _, s := range subscribers {
					require.NoError(t, s.Close())
				}
				handlers.Wait()
				assert.EqualValues(t, 800, deliveryCount.Load())
				assert.Equal(t, map[int32]int64{0: 200, 1: 200, 2: 200, 3: 200}, f.CommittedOffsets())
			})
		})
	}
}

func TestSubscriber_NackedMessageDoesNotBlockRebalance(t *testing.T) {
	runOnFake(t, 2, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 1, 0, 1)
		config := f.newConfig(f.Group)
		config.NackResendSleep = time.Hour
		_, messages := f.subscribe(config)
		receiveMessage(t, messages).Nack()
		receiveMessage(t, messages).Nack()
		start := time.Now()
		_, otherMessages := f.subscribe(f.newConfig(f.Group))
		receiveMessage(t, otherMessages)
		receiveMessage(t, messages)
		assert.Less(t, time.Since(start), 5*time.Second)
	})
}

func TestSubscriber_NackResendSleep(t *testing.T) {
	for configured, expected := range map[time.Duration]time.Duration{0: 100 * time.Millisecond, time.Second: time.Second, kafka.NoSleep: 0} {
		runOnFake(t, 1, func(t *testing.T, f fixture) {
			f.ProduceSequence(f.Topic, 1, 0)
			config := f.newConfig("")
			config.NackResendSleep = configured
			_, messages := f.subscribe(config)
			receiveMessage(t, messages).Nack()
			start := time.Now()
			receiveMessage(t, messages)
			assert.Equal(t, expected, time.Since(start))
		})
	}
}

func TestClose_CommitsOnlyAcknowledgedMessages(t *testing.T) {
	runOnFake(t, 1, func(t *testing.T, f fixture) {
		f.ProduceSequence(f.Topic, 10, 0)
		for expected := range int64(5) {
			s, messages := f.subscribe(f.newConfig(f.Group))
			ackMessages(t, messages, 1)
			if expected%2 == 0 {
				receiveMessage(t, messages)
			}
			require.NoError(t, s.Close())
			require.Equal(t, map[int32]int64{0: expected + 1}, f.CommittedOffsets())
		}
		f.RequireNoLeaks()
	})
}

// failingUnmarshaler rejects records with the key "bad" while isFailing is set.
type failingUnmarshaler struct{ isFailing *atomic.Bool }

var errBadRecord = errors.New("bad record")

func (u failingUnmarshaler) Unmarshal(record *sarama.ConsumerMessage) (*message.Message, error) {
	if string(record.Key) == "bad" && u.isFailing.Load() {
		return nil, errBadRecord
	}
	return kafka.DefaultMarshaler{}.Unmarshal(record)
}

func TestSubscriber_UnmarshalErrorBlocksOnlyItsPartition(t *testing.T) {
	runInEachMode(t, 2, func(t *testing.T, f fixture, config kafka.SubscriberConfig) {
		f.Produce(&kgo.Record{Topic: f.Topic, Key: []byte("bad"), Value: []byte("first")}, &kgo.Record{Topic: f.Topic, Value: []byte("second")})
		var isFailing atomic.Bool
		isFailing.Store(true)
		config.Unmarshaler = failingUnmarshaler{&isFailing}
		_, messages := f.subscribe(config)
		time.Sleep(10 * time.Second)
		f.ProduceSequence(f.Topic, 2, 1)
		assert.Equal(t, []string{"0", "1"}, ackMessages(t, messages, 2))
		assert.True(t, f.logger.HasError(errBadRecord))
		isFailing.Store(false)
		assert.Equal(t, []string{"first", "second"}, ackMessages(t, messages, 2))
	})
}

func TestSubscriber_ReadsAddedPartitionFromItsStart(t *testing.T) {
	runInEachMode(t, 1, func(t *testing.T, f fixture, config kafka.SubscriberConfig) {
		config.OverwriteSaramaConfig.Consumer.Offsets.Initial = sarama.OffsetNewest
		config.OverwriteSaramaConfig.Metadata.RefreshFrequency = 10 * time.Second
		_, messages := f.subscribe(config)
		time.Sleep(5 * time.Second)
		f.IncreasePartitions(f.Topic, 2)
		f.ProduceSequence(f.Topic, 2, 1)
		assert.Equal(t, []string{"0", "1"}, ackMessages(t, messages, 2))
	})
}

func TestSubscriber_SurvivesOutage(t *testing.T) {
	runInEachMode(t, 1, func(t *testing.T, f fixture, config kafka.SubscriberConfig) {
		f.ProduceSequence(f.Topic, 1, 0)
		_, messages := f.subscribe(config)
		ackMessages(t, messages, 1)
		time.Sleep(5 * time.Second)
		remove := f.Proxy.Handle((*kafkatest.Exchange).Disconnect)
		time.Sleep(3 * time.Minute)
		f.Produce(&kgo.Record{Topic: f.Topic, Value: []byte("written during the outage")})
		remove()
		assert.Equal(t, []string{"written during the outage"}, ackMessages(t, messages, 1))
		assert.NotEmpty(t, f.logger.Captured()[watermill.ErrorLogLevel])
	})
}

func TestSubscriber_ContinuesOnRecreatedTopic(t *testing.T) {
	runInEachMode(t, 1, func(t *testing.T, f fixture, config kafka.SubscriberConfig) {
		f.ProduceSequence(f.Topic, 5, 0)
		config.OverwriteSaramaConfig.Consumer.Return.Errors = false
		_, messages := f.subscribe(config)
		ackMessages(t, messages, 5)
		_, err := f.Admin.DeleteTopic(t.Context(), f.Topic)
		require.NoError(t, err)
		f.CreateTopic(f.Topic, 1)
		f.ProduceSequence(f.Topic, 10, 0) // so that the old position is in range
		assert.Equal(t, []string{"0", "1"}, ackMessages(t, messages, 2))
	})
}

func TestSubscribe_ReturnsErrorsOfConfigAndConnection(t *testing.T) {
	runInEachMode(t, 1, func(t *testing.T, f fixture, config kafka.SubscriberConfig) {
		subscribe := func() error {
			s, err := newAdapter(config, nil)
			require.NoError(t, err)
			_, err = s.Subscribe(t.Context(), f.Topic)
			require.NoError(t, s.Close())
			return err
		}
		config.OverwriteSaramaConfig.Net.Proxy.Dialer = proxyDialer(func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("injected dial failure")
		})
		require.ErrorIs(t, subscribe(), sarama.ErrOutOfBrokers)
		config.OverwriteSaramaConfig.Net.SASL.Enable = true
		require.ErrorContains(t, subscribe(), "Net.SASL.User")
		config.Unmarshaler = nil
		_, err := newAdapter(config, nil)
		require.ErrorContains(t, err, "unmarshaler")
	})
}
