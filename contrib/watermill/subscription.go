package kafkawatermill

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
)

// subscription is the state of one Subscribe call.
type subscription struct {
	ctx    context.Context // ends with that of Subscribe, or on Close
	cancel context.CancelFunc
	config kafka.SubscriberConfig
	logger watermill.LoggerAdapter
	topic  string
	output chan *message.Message
}

// deliverRecords delivers one partition's records in order, and calls markAcked for each that is acknowledged. It returns when
// records is closed or assignmentCtx ends, but waits for the result of a message that the application already has.
func (s *subscription) deliverRecords(
	assignmentCtx context.Context, records <-chan *sarama.ConsumerMessage, markAcked func(*sarama.ConsumerMessage),
) {
	// With contexts of their own, the partitions do not contend for the lock of one Done channel.
	messageCtx, cancelMessages := context.WithCancel(s.ctx)
	defer cancelMessages()
	assignmentCtx, cancelAssignment := context.WithCancel(assignmentCtx)
	defer cancelAssignment()
	for assignmentCtx.Err() == nil {
		record := receiveRecord(assignmentCtx, records)
		if record == nil || !s.deliverRecord(messageCtx, assignmentCtx, record) {
			return
		}
		markAcked(record)
	}
}

// receiveRecord returns nil if records is closed or ctx ends.
func receiveRecord(ctx context.Context, records <-chan *sarama.ConsumerMessage) *sarama.ConsumerMessage {
	select {
	case record := <-records:
		return record
	default:
	}
	select {
	case record := <-records:
		return record
	case <-ctx.Done():
		return nil
	}
}

// deliverRecord sends record until it is acknowledged, or assignmentCtx ends.
func (s *subscription) deliverRecord(messageCtx, assignmentCtx context.Context, record *sarama.ConsumerMessage) (isAcked bool) {
	msg := s.unmarshalRecord(assignmentCtx, record)
	if msg == nil {
		return false
	}
	ctx := &recordContext{parent: messageCtx, record: record}
	defer ctx.end()
	for {
		msg.SetContext(ctx)
		if !s.sendMessage(assignmentCtx, msg) {
			return false
		}
		if waitForAck(messageCtx, msg) {
			return true
		}
		if !sleep(assignmentCtx, s.config.NackResendSleep) || messageCtx.Err() != nil {
			return false
		}
		msg = msg.Copy()
	}
}

// sendMessage returns false if ctx ends first.
func (s *subscription) sendMessage(ctx context.Context, msg *message.Message) bool {
	select {
	case s.output <- msg: // a select with one case is much cheaper
		return true
	default:
	}
	select {
	case s.output <- msg:
		return true
	case <-ctx.Done():
		return false
	}
}

// unmarshalRecord retries until it succeeds, because skipping the record would lose it. It returns nil if ctx ends first.
func (s *subscription) unmarshalRecord(ctx context.Context, record *sarama.ConsumerMessage) *message.Message {
	for {
		msg, err := s.config.Unmarshaler.Unmarshal(record)
		if err == nil && msg != nil {
			return msg
		}
		s.logger.Error("Unmarshal returned no message; will retry", err,
			watermill.LogFields{"kafka_partition": record.Partition, "kafka_partition_offset": record.Offset})
		if !sleep(ctx, s.config.ReconnectRetrySleep) {
			return nil
		}
	}
}

// waitForAck returns false after a Nack, or if ctx ends before an Ack.
func waitForAck(ctx context.Context, msg *message.Message) bool {
	if isClosed(msg.Acked()) {
		return true
	}
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	return isClosed(msg.Acked())
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// sleep waits for duration, which may be negative, and reports whether ctx is still live.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
