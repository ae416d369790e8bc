package saramacompat

import (
	"time"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// messagesPerAllocation is how many messages share one allocation, and so how many a retained message keeps reachable. More
// would exceed the allocator's largest size class.
const messagesPerAllocation = 128

// noHeaders is the value of a record without headers: like sarama's, it is empty and not nil.
var noHeaders = []*sarama.RecordHeader{}

// messageConverter builds messages from records. Each message has its own memory, which the application may keep and modify,
// but neighbouring messages share allocations.
type messageConverter struct {
	messages       []sarama.ConsumerMessage
	headers        []sarama.RecordHeader
	headerPointers []*sarama.RecordHeader
	headerKeys     []byte
}

// convert returns r as a message. remainingCount is the number of records to convert next, including r.
func (c *messageConverter) convert(r *kconsumer.Record, remainingCount int) *sarama.ConsumerMessage {
	expectedCount := min(remainingCount, messagesPerAllocation)
	message := &takeSlice(&c.messages, 1, expectedCount)[0]
	message.Topic, message.Partition, message.Offset = r.Topic, r.Partition, r.Offset
	message.Key, message.Value, message.Headers = r.Key, r.Value, noHeaders
	if r.Timestamp >= 0 {
		message.Timestamp = time.UnixMilli(r.Timestamp)
	}
	if r.Headers.Len() > 0 {
		message.Headers = c.convertHeaders(r.Headers, expectedCount)
	}
	return message
}

func (c *messageConverter) convertHeaders(source kconsumer.Headers, expectedCount int) []*sarama.RecordHeader {
	const maxSharedHeaders, maxSharedKeyBytes = 512, 8 << 10
	count := source.Len()
	capacity := min(count*expectedCount, maxSharedHeaders)
	headers, pointers := takeSlice(&c.headers, count, capacity), takeSlice(&c.headerPointers, count, capacity)
	index := 0
	for key, value := range source.All() {
		header := &headers[index]
		header.Key, header.Value = takeSlice(&c.headerKeys, len(key), min(len(key)*capacity, maxSharedKeyBytes)), value
		copy(header.Key, key)
		pointers[index] = header
		index++
	}
	return pointers
}

// takeSlice removes count elements from the front of free, and returns them with no spare capacity. If there are too few, it
// first replaces free with a slice of at least capacity elements.
func takeSlice[T any](free *[]T, count, capacity int) []T {
	if len(*free) < count || *free == nil {
		*free = make([]T, max(count, capacity))
	}
	taken := (*free)[:count:count]
	*free = (*free)[count:]
	return taken
}

// applyInterceptor recovers from a panic, as sarama does.
func applyInterceptor(interceptor sarama.ConsumerInterceptor, message *sarama.ConsumerMessage) {
	defer func() {
		if cause := recover(); cause != nil {
			sarama.Logger.Printf("consumer interceptor %T panicked: %v\n", interceptor, cause)
		}
	}()
	interceptor.OnConsume(message)
}
