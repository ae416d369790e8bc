package kafkawatermill_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

func TestSubscriber_RollsFromWatermillKafkaAndBackOnRealKafka(t *testing.T) {
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), 4)
	t.Parallel()
	var delivered sync.Map
	var distinctCount, producedCount atomic.Int64
	startMember := func(construct constructor, initialOffset int64) subscriber {
		config := newSubscriberConfig(f.Brokers, f.Group)
		config.OverwriteSaramaConfig.Consumer.Offsets.Initial = initialOffset
		s, messages := fixture{f, construct, watermill.NewCaptureLogger()}.subscribe(config)
		go func() {
			for msg := range messages {
				partition, _ := kafka.MessagePartitionFromCtx(msg.Context())
				offset, _ := kafka.MessagePartitionOffsetFromCtx(msg.Context())
				if _, isDuplicate := delivered.LoadOrStore([2]int64{int64(partition), offset}, true); !isDuplicate {
					distinctCount.Add(1)
				}
				msg.Ack()
			}
		}()
		return s
	}
	produceUntilStable := func() {
		kafkatest.WaitUntil(t, "the group has two members and a commit for each partition", func() bool {
			f.ProduceSequence(f.Topic, 2, 0, 1, 2, 3)
			producedCount.Add(8)
			time.Sleep(20 * time.Millisecond) // the rate of the load
			groups, err := f.Admin.DescribeGroups(kafkatest.Context(t), f.Group)
			return err == nil && groups[f.Group].State == "Stable" && len(groups[f.Group].Members) == 2 && len(f.CommittedOffsets()) == 4
		})
	}
	waitForAllDelivered := func() {
		kafkatest.WaitUntil(t, "every record is delivered", func() bool { return distinctCount.Load() == producedCount.Load() })
	}

	members := []subscriber{startMember(newOriginal, sarama.OffsetOldest), startMember(newOriginal, sarama.OffsetOldest)}
	produceUntilStable()
	for step, construct := range []constructor{newAdapter, newAdapter, newOriginal, newOriginal} {
		if step < 2 { // while it closes, the original may drop one message and deliver the next
			waitForAllDelivered()
		}
		require.NoError(t, members[step%2].Close())
		members[step%2] = startMember(construct, sarama.OffsetNewest) // which would skip records if it ignored a commit
		produceUntilStable()
	}
	waitForAllDelivered()
}
