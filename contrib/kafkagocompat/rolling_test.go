package kafkagocompat_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
)

// deliveryLog counts the deliveries of each offset of each partition.
type deliveryLog struct {
	mu     sync.Mutex
	counts map[[2]int64]int
}

func (l *deliveryLog) add(message kafka.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[[2]int64]int{}
	}
	l.counts[[2]int64{int64(message.Partition), message.Offset}]++
}

// count returns the number of distinct messages, and of duplicates.
func (l *deliveryLog) count() (distinctCount, duplicateCount int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range l.counts {
		duplicateCount += count - 1
	}
	return len(l.counts), duplicateCount
}

// startLoop runs the loop of kafka-go's README, which ends at the first error. stop closes r, and returns that error.
func startLoop(t *testing.T, r reader, process func(kafka.Message)) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		for {
			message, err := r.FetchMessage(ctx)
			if err == nil {
				process(message)
				err = r.CommitMessages(context.WithoutCancel(ctx), message)
			}
			if err != nil {
				result <- err
				return
			}
		}
	}()
	stop = sync.OnceValue(func() error {
		cancel()
		err := <-result
		if errors.Is(err, context.Canceled) {
			err = nil
		}
		return errors.Join(err, r.Close())
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func TestReader_RollsFromKafkaGoAndBackOnRealKafka(t *testing.T) {
	kafkatest.ConnectReal(t) // skips
	t.Parallel()
	for name, commitInterval := range map[string]time.Duration{"synchronous": 0, "periodic": 100 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture{Fixture: kafkatest.NewFixture(kafkatest.ConnectReal(t), 4)}
			var deliveries deliveryLog
			startMember := func(construct constructor, startOffset int64) func() error {
				r := fixture{f.Fixture, construct}.openMember(kafka.ReaderConfig{CommitInterval: commitInterval, StartOffset: startOffset})
				return startLoop(t, r, deliveries.add)
			}
			producedCount := 0
			produceUntil := func(description string, condition func() bool) {
				kafkatest.WaitUntil(t, description, func() bool {
					f.ProduceSequence(f.Topic, 2, 0, 1, 2, 3)
					producedCount += 8
					time.Sleep(20 * time.Millisecond) // the rate of the load
					return condition()
				})
			}
			isStable := func() bool {
				groups, err := f.Admin.DescribeGroups(kafkatest.Context(t), f.Group)
				return err == nil && groups[f.Group].State == "Stable" && len(groups[f.Group].Members) == 2
			}

			stops := []func() error{startMember(newOriginal, kafka.FirstOffset), startMember(newOriginal, kafka.FirstOffset)}
			produceUntil("every partition has a commit", func() bool { return isStable() && len(f.CommittedOffsets()) == 4 })
			for step, construct := range []constructor{newAdapter, newAdapter, newOriginal, newOriginal} {
				if err := stops[step%2](); step >= 2 { // kafka-go's own commit can fail during a rebalance
					assert.NoError(t, err, "the adapter's loop ended")
				}
				stops[step%2] = startMember(construct, kafka.LastOffset) // which would skip records if it ignored a commit
				produceUntil("the new member has joined", isStable)
				expectedCount := producedCount
				produceUntil("the group has caught up", func() bool {
					distinctCount, _ := deliveries.count()
					return distinctCount >= expectedCount
				})
			}
			kafkatest.WaitUntil(t, "every record is delivered", func() bool {
				distinctCount, _ := deliveries.count()
				return distinctCount == producedCount
			})
			_, duplicateCount := deliveries.count()
			t.Logf("%d records, %d duplicates", producedCount, duplicateCount)
		})
	}
}
