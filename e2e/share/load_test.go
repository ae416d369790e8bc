package share_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/realkafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var isLong = flag.Bool("long", false, "also kill brokers under load, and test a quota")

const (
	childEnvVar = "SHARE_CHILD" // holds "BROKERS GROUP TOPIC"

	handlerTime = time.Millisecond
)

func TestMain(m *testing.M) {
	if params := strings.Fields(os.Getenv(childEnvVar)); len(params) > 0 {
		log.Fatal(runChild(strings.Split(params[0], ","), params[1], params[2]))
	}
	m.Run()
}

// runChild is the main function of a child process. It prints each record that it has handled, until it is killed or stdin closes.
func runChild(brokers []string, group, topic string) error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	consumer, err := kconsumer.NewShareConsumer(kconsumer.Config{Brokers: brokers, GroupID: group})
	if err != nil {
		return err
	}
	if err := consumer.Subscribe(topic); err != nil {
		return err
	}
	return runPollLoop(context.Background(), consumer, func(r kconsumer.Record) { fmt.Println(r.Partition, r.Offset, r.DeliveryCount) })
}

// runPollLoop calls handle for each record, after handlerTime. When ctx ends, it shuts down gracefully.
func runPollLoop(ctx context.Context, consumer *kconsumer.ShareConsumer, handle func(kconsumer.Record)) error {
	for ctx.Err() == nil {
		records, err := consumer.Poll(ctx)
		if err != nil && ctx.Err() == nil {
			return err
		}
		for r := range records.All() {
			time.Sleep(handlerTime)
			handle(r)
		}
	}
	return errors.Join(consumer.CommitSync(context.Background()), consumer.Close())
}

type recordID struct {
	partition int32
	offset    int64
}

// handledLog has the delivery count of each handling of each record. It is safe for concurrent use.
type handledLog struct {
	mu         sync.Mutex
	deliveries map[recordID][]int16
	count      int
}

func (l *handledLog) add(r kconsumer.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deliveries == nil {
		l.deliveries = map[recordID][]int16{}
	}
	id := recordID{r.Partition, r.Offset}
	l.deliveries[id] = append(l.deliveries[id], r.DeliveryCount)
	l.count++
}

func (l *handledLog) getCounts() (recordCount, handlingCount int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.deliveries), l.count
}

func (l *handledLog) waitForRecords(t *testing.T, count int) {
	t.Helper()
	kafkatest.WaitUntil(t, fmt.Sprint(count, " records are handled"), func() bool {
		recordCount, _ := l.getCounts()
		return recordCount >= count
	})
}

// startMember runs a poll loop until stop is called, which waits for its graceful shutdown.
func (f *fixture) startMember(handled *handledLog) (consumer *kconsumer.ShareConsumer, stop func()) {
	consumer = f.NewShareMember(kconsumer.Config{Dialer: f.Dial})
	ctx, cancel := context.WithCancel(f.T.Context())
	var loop sync.WaitGroup
	loop.Go(func() { assert.NoError(f.T, runPollLoop(ctx, consumer, handled.add)) })
	stop = func() {
		cancel()
		loop.Wait()
	}
	f.T.Cleanup(stop)
	return consumer, stop
}

// startChild runs a member in a child process. kill sends it SIGKILL, and waits for the end of its output.
func (f *fixture) startChild(handled *handledLog) (childHandled *handledLog, kill func()) {
	executable, err := os.Executable()
	require.NoError(f.T, err)
	child := exec.Command(executable)
	child.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %s", childEnvVar, strings.Join(f.Brokers, ","), f.Group, f.Topic))
	child.Stderr = f.T.Output()
	_, err = child.StdinPipe()
	require.NoError(f.T, err)
	stdout, err := child.StdoutPipe()
	require.NoError(f.T, err)
	require.NoError(f.T, child.Start())

	childHandled = new(handledLog)
	var reader sync.WaitGroup
	reader.Go(func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var r kconsumer.Record
			_, err := fmt.Sscan(lines.Text(), &r.Partition, &r.Offset, &r.DeliveryCount)
			assert.NoError(f.T, err)
			handled.add(r)
			childHandled.add(r)
		}
	})
	kill = sync.OnceFunc(func() {
		assert.NoError(f.T, child.Process.Kill())
		reader.Wait()
		assert.ErrorContains(f.T, child.Wait(), "killed", "the child must not exit by itself")
	})
	f.T.Cleanup(kill)
	return childHandled, kill
}

func TestShareGroup_TenMembersShareOnePartition(t *testing.T) {
	setup{}.runOnReal(t, func(t *testing.T, f *fixture) {
		var handled handledLog
		var consumers []*kconsumer.ShareConsumer
		for range 10 {
			consumer, _ := f.startMember(&handled)
			consumers = append(consumers, consumer)
		}
		producedCount := 0
		kafkatest.WaitUntil(t, "each member has handled records", func() bool {
			f.ProduceSequence(f.Topic, 1000, 0)
			producedCount += 1000
			handled.waitForRecords(t, producedCount)
			for _, consumer := range consumers {
				if consumer.Stats().Records < 20 {
					return false
				}
			}
			return true
		})
		f.waitForLag(consumers[0], 0)
		for id, deliveries := range handled.deliveries {
			require.Equal(t, []int16{1}, deliveries, "%v", id)
		}
	})
}

func TestShareGroup_GracefulRestartsRunNoRecordTwice(t *testing.T) {
	setup{partitionCount: 2, groupConfigs: []string{"share.delivery.count.limit=25"}}.runOnReal(t, func(t *testing.T, f *fixture) {
		const restartCount, recordsPerRestart = 6, 300
		var handled handledLog
		consumer, stopOlder := f.startMember(&handled)
		for i := range restartCount {
			f.ProduceSequence(f.Topic, recordsPerRestart/2, 0, 1)
			_, stop := f.startMember(&handled)
			handled.waitForRecords(t, i*recordsPerRestart+recordsPerRestart/3)
			stopOlder()
			stopOlder = stop
		}
		handled.waitForRecords(t, restartCount*recordsPerRestart)
		stopOlder()

		_, handlingCount := handled.getCounts()
		require.Equal(t, restartCount*recordsPerRestart, handlingCount)
		require.Zero(t, consumer.Stats().Share.Failed)
		f.waitForLag(f.NewShareMember(kconsumer.Config{}), 0)
	})
}

// killLimit is a delivery limit that the kills of a test cannot reach, so every record must be handled.
const killLimit = "share.delivery.count.limit=25"

func TestShareGroup_KillsLoseNoRecord(t *testing.T) {
	t.Parallel()
	t.Run("members", func(t *testing.T) {
		setup{lockDuration: shortLock, groupConfigs: []string{killLimit}}.runOnReal(t, killMembers)
	})
	if *isLong {
		t.Run("members and brokers", killMembersAndBrokers)
	}
}

func killMembers(t *testing.T, f *fixture) {
	const killCount, recordsPerKill = 3, 400
	var handled handledLog
	for range killCount {
		f.ProduceSequence(f.Topic, recordsPerKill, 0)
		childHandled, kill := f.startChild(&handled)
		childHandled.waitForRecords(t, recordsPerKill/4)
		kill()
	}
	consumer, _ := f.startMember(&handled)
	handled.waitForRecords(t, killCount*recordsPerKill)
	f.waitForLag(consumer, 0)
}

func killMembersAndBrokers(t *testing.T) {
	const partitionCount, roundCount, memberCount = 6, 3, 4
	brokers, err := realkafka.Start(t.Context(), realkafka.Config{Brokers: 3, SeparateController: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, brokers.Stop()) })
	f := setup{partitionCount: partitionCount, lockDuration: 10 * time.Second, groupConfigs: []string{killLimit, "share.session.timeout.ms=6000"}}.
		newFixture(kafkatest.Connect(t, brokers.Addrs()))

	var handled handledLog
	var kills [memberCount]func()
	for i := range kills {
		_, kills[i] = f.startChild(&handled)
	}
	stopLoad := f.startLoad(partitionCount)
	waitForProgress := func() {
		recordCount, _ := handled.getCounts()
		handled.waitForRecords(t, recordCount+2000)
	}
	for round := range roundCount {
		broker := brokers.Brokers[round%len(brokers.Brokers)]
		waitForProgress()
		broker.Kill()
		for range 2 {
			waitForProgress()
			i := rand.N(memberCount)
			kills[i]()
			_, kills[i] = f.startChild(&handled)
		}
		require.NoError(t, broker.Restart(t.Context()))
		f.waitForReplicas()
	}
	produced := stopLoad()

	kafkatest.WaitUntil(t, "every record is handled", func() bool {
		handled.mu.Lock()
		defer handled.mu.Unlock()
		for len(produced) > 0 && handled.deliveries[produced[0]] != nil {
			produced = produced[1:]
		}
		return len(produced) == 0
	})
	f.waitForLag(f.NewShareMember(kconsumer.Config{}), 0)
	recordCount, handlingCount := handled.getCounts()
	maxDelivery := int16(0)
	for _, deliveries := range handled.deliveries {
		maxDelivery = max(maxDelivery, deliveries[len(deliveries)-1])
	}
	t.Logf("%d records, %d repeats, highest delivery count %d", recordCount, handlingCount-recordCount, maxDelivery)
}

// startLoad produces about 1,000 records a second. stop returns those that the brokers have acknowledged.
func (f *fixture) startLoad(partitionCount int32) (stop func() []recordID) {
	producer := f.NewProducer()
	var produced kafkatest.Recorder[recordID]
	ctx, cancel := context.WithCancel(f.T.Context())
	var loop sync.WaitGroup
	loop.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			for range 20 {
				producer.Produce(f.T.Context(), &kgo.Record{Topic: f.Topic, Partition: rand.N(partitionCount)}, func(r *kgo.Record, err error) {
					if err == nil {
						produced.Add(recordID{r.Partition, r.Offset})
					}
				})
			}
		}
	})
	return func() []recordID {
		cancel()
		loop.Wait()
		require.NoError(f.T, producer.Flush(kafkatest.Context(f.T)))
		return produced.All()
	}
}

// waitForReplicas waits until every replica of every topic is in sync, and then returns the leadership to the preferred ones.
func (f *fixture) waitForReplicas() {
	kafkatest.WaitUntil(f.T, "all replicas are in sync", func() bool {
		topics, err := f.Admin.ListTopicsWithInternal(kafkatest.Context(f.T))
		isInSync := err == nil
		for _, topic := range topics {
			for _, p := range topic.Partitions {
				isInSync = isInSync && len(p.ISR) == len(p.Replicas)
			}
		}
		return isInSync
	})
	_, err := f.Admin.ElectLeaders(kafkatest.Context(f.T), 0, nil)
	require.NoError(f.T, err)
}
