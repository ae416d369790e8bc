package kafkagocompat

import (
	"bytes"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestFillMessage_AppendDoesNotOverwriteNeighbours(t *testing.T) {
	var allocator copyAllocator
	messages := make([]kafka.Message, 2*maxSharedRecordBytes)
	for size := range messages {
		value := bytes.Repeat([]byte{byte(size)}, size+1)
		fillMessage(&messages[size], &kconsumer.Record{Key: []byte("key"), Value: value}, &allocator)
		clear(value)
	}
	for _, message := range messages {
		_, _ = append(message.Key, 0xff), append(message.Value, 0xff)
	}
	for size, message := range messages {
		assert.Equal(t, "key", string(message.Key))
		assert.Equal(t, bytes.Repeat([]byte{byte(size)}, size+1), message.Value)
		assert.Nil(t, message.Headers)
	}
}
