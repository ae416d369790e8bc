package kafkawatermill

import (
	"sync"

	"github.com/IBM/sarama"

	"github.com/kafkaconsumer/kafka-consumer/contrib/saramacompat"
)

// openGroup connects to the cluster. run consumes as a group member until the subscription ends.
func (s *subscription) openGroup() (run func(), err error) {
	group, err := s.newConsumerGroup()
	if err != nil {
		return nil, err
	}
	return func() {
		for {
			if err == nil {
				err = s.consumeGroup(group)
			}
			if s.ctx.Err() != nil {
				return
			}
			s.logger.Error("Consuming failed; will reconnect", err, nil)
			if !sleep(s.ctx, s.config.ReconnectRetrySleep) {
				return
			}
			group, err = s.newConsumerGroup()
		}
	}, nil
}

func (s *subscription) newConsumerGroup() (sarama.ConsumerGroup, error) {
	return saramacompat.NewConsumerGroup(s.config.Brokers, s.config.ConsumerGroup, s.config.OverwriteSaramaConfig)
}

// consumeGroup runs one session after another until one fails or the subscription ends, and then closes group.
func (s *subscription) consumeGroup(group sarama.ConsumerGroup) (err error) {
	var errorLogger sync.WaitGroup
	defer errorLogger.Wait()
	errorLogger.Go(func() {
		for err := range group.Errors() {
			s.logger.Error("Consumer group error", err, nil)
		}
	})
	var handler sarama.ConsumerGroupHandler = claimHandler{s}
	if s.config.Tracer != nil {
		handler = s.config.Tracer.WrapConsumerGroupHandler(handler)
	}
	for err == nil && s.ctx.Err() == nil {
		err = group.Consume(s.ctx, []string{s.topic}, handler)
	}
	if err := group.Close(); err != nil {
		s.logger.Error("Closing the consumer group failed", err, nil)
	}
	return err
}

type claimHandler struct{ subscription *subscription }

func (claimHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h claimHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	commitsEachMessage := !h.subscription.config.OverwriteSaramaConfig.Consumer.Offsets.AutoCommit.Enable
	h.subscription.deliverRecords(session.Context(), claim.Messages(), func(record *sarama.ConsumerMessage) {
		session.MarkMessage(record, "")
		if commitsEachMessage {
			session.Commit()
		}
	})
	if h.subscription.config.Tracer != nil {
		go discardRecords(claim.Messages())
	}
	return nil
}

// discardRecords lets a tracer's goroutine, which forwards a partition's records to this channel, reach its end.
func discardRecords(records <-chan *sarama.ConsumerMessage) {
	for range records {
	}
}
