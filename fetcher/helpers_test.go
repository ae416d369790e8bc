package fetcher_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
)

// runInBubble runs a subtest in a synctest bubble.
func runInBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// newFixture starts kfake with one topic, whose partitions are spread over the brokers round-robin.
func newFixture(t *testing.T, brokerCount, partitionCount int32, options ...kfake.Opt) *kafkatest.Fixture {
	f := kafkatest.NewFixture(kafkatest.NewFakeCluster(t, int(brokerCount), options...), int(partitionCount))
	for partition := range partitionCount {
		moveLeader(f, partition, partition%brokerCount)
	}
	return f
}

func moveLeader(f *kafkatest.Fixture, partition, broker int32) {
	require.NoError(f.T, f.Fake.MoveTopicPartition(f.Topic, partition, broker))
}

type recordedFetch struct {
	*kmsg.FetchRequest
	address string
}

type fetchRecorder struct {
	fetches kafkatest.Recorder[recordedFetch]
}

// recordFetches records each Fetch request that no earlier proxy handler consumes.
func recordFetches(f *kafkatest.Fixture) *fetchRecorder {
	recorder := new(fetchRecorder)
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		recorder.fetches.Add(recordedFetch{x.Request.(*kmsg.FetchRequest), x.Address})
	}, kmsg.Fetch)
	return recorder
}

// drain returns the Fetch requests that were sent since the last call.
func (recorder *fetchRecorder) drain() []recordedFetch {
	synctest.Wait()
	return recorder.fetches.Drain()
}

// startConsumer returns a consumer that is prefetching every partition.
func startConsumer(f *kafkatest.Fixture, config kconsumer.Config) *kconsumer.Consumer {
	consumer := f.NewConsumer(config)
	startFetching(f, consumer, f.Partitions()...)
	return consumer
}

// startFetching assigns the partitions, and calls Poll once, which starts the prefetching.
func startFetching(f *kafkatest.Fixture, consumer *kconsumer.Consumer, partitions ...kconsumer.TopicPartition) {
	require.NoError(f.T, consumer.Assign(partitions...))
	consumer.PauseAll()
	_, err := kafkatest.PollFor(f.T, consumer, time.Nanosecond)
	require.ErrorIs(f.T, err, context.DeadlineExceeded)
	consumer.ResumeAll()
}

// partitionResponse is one partition's entry in a Fetch response.
type partitionResponse = kmsg.FetchResponseTopicPartition

// partitionServer fills in one partition of a Fetch response, with records of about maxBytes.
type partitionServer func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse)

// stubFetch responds to Fetch requests in place of the broker, with no fetch session.
func stubFetch(f *kafkatest.Fixture, serve partitionServer) {
	f.Proxy.Handle(func(x *kafkatest.Exchange) {
		x.Reply(buildFetchResponse(x, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
			if maxBytes > 0 {
				serve(request, maxBytes, response)
			}
		}))
	}, kmsg.Fetch)
}

// buildFetchResponse calls serve for each requested partition. Like a broker, it delays an empty response by MaxWaitMillis.
func buildFetchResponse(x *kafkatest.Exchange, serve partitionServer) *kmsg.FetchResponse {
	fetchRequest := x.Request.(*kmsg.FetchRequest)
	fetchResponse := kmsg.NewPtrFetchResponse()
	maxBytes, failed := int(fetchRequest.MaxBytes), false
	for _, topic := range fetchRequest.Topics {
		entry := kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, request := range topic.Partitions {
			response := kmsg.NewFetchResponseTopicPartition()
			response.Partition = request.Partition
			serve(request, min(maxBytes, int(request.PartitionMaxBytes)), &response)
			entry.Partitions = append(entry.Partitions, response)
			maxBytes -= len(response.RecordBatches)
			failed = failed || response.ErrorCode != 0
		}
		fetchResponse.Topics = append(fetchResponse.Topics, entry)
	}
	if maxBytes == int(fetchRequest.MaxBytes) && !failed { // a broker returns an error immediately
		select {
		case <-time.After(time.Duration(fetchRequest.MaxWaitMillis) * time.Millisecond):
		case <-x.Disconnected:
		}
	}
	return fetchResponse
}

// encodedBatch is a record batch in a stub broker's log.
type encodedBatch struct {
	lastOffset int64
	encoded    []byte
}

func encodeLog(batches ...batchtest.Batch) (log []encodedBatch) {
	for _, b := range batches {
		log = append(log, encodedBatch{b.Last, b.Encode()})
	}
	return log
}

// appendBatches appends complete batches from offset to response: as many as fit in maxBytes, and at least one.
func appendBatches(log []encodedBatch, offset int64, maxBytes int, response *partitionResponse) {
	for _, b := range log {
		if b.lastOffset < offset {
			continue
		}
		if len(response.RecordBatches) > 0 && len(response.RecordBatches)+len(b.encoded) > maxBytes {
			return
		}
		response.RecordBatches = append(response.RecordBatches, b.encoded...)
	}
}

// serveLogs makes a stub broker serve logs, indexed by partition.
func serveLogs(f *kafkatest.Fixture, logs ...[]encodedBatch) {
	stubFetch(f, func(request kmsg.FetchRequestTopicPartition, maxBytes int, response *partitionResponse) {
		appendBatches(logs[request.Partition], request.FetchOffset, maxBytes, response)
	})
}

// pollAllFor polls for duration d, and returns all records and errors.
func pollAllFor(t *testing.T, consumer *kconsumer.Consumer, d time.Duration) (records []kconsumer.Record, errs []error) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	defer synctest.Wait() // a response that arrives at the deadline counts as buffered while it is read
	for {
		polled, err := consumer.Poll(ctx)
		records = slices.AppendSeq(records, polled.All())
		if err != nil && ctx.Err() != nil {
			return records, errs
		} else if err != nil {
			errs = append(errs, err)
		}
	}
}

// offsets are records' offsets, by partition.
type offsets = map[int32][]int64

// requireOffsets checks that exactly the expected records arrive in the next five seconds, with no error.
func requireOffsets(t *testing.T, consumer *kconsumer.Consumer, expected offsets) {
	t.Helper()
	records, errs := pollAllFor(t, consumer, 5*time.Second)
	require.Empty(t, errs)
	require.Equal(t, expected, kafkatest.Offsets(records))
}

// waitForPrefetch waits until the consumer has prefetched all that it can.
func waitForPrefetch() {
	synctest.Sleep(2 * time.Second)
}
