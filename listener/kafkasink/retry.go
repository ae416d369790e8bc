package kafkasink

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// PutRetry writes a record to a retry topic, and waits until all in-sync replicas have it. Its partition follows from its
// key, and its timestamp is the time of writing. A record that is too large for the topic is compressed, but never split.
func (s *Sink) PutRetry(ctx context.Context, topic string, retry retrytopic.Retry) error {
	ctx, cancel := context.WithTimeout(ctx, putTimeout)
	defer cancel()
	message := message{topic: topic, key: retry.Record.Key, value: retry.Record.Value}
	for _, header := range retry.EncodeHeaders() {
		message.addedHeaders = append(message.addedHeaders, kgo.RecordHeader(header))
	}
	err := s.putMessage(ctx, message, func(_ *kgo.Client, sizeErr error) error {
		return fmt.Errorf("a record of %d bytes and its retry headers exceed the topic's max.message.bytes: %w", retry.Record.Size(), sizeErr)
	})
	if err != nil {
		return fmt.Errorf("writing to retry topic %q: %w", topic, err)
	}
	return nil
}
