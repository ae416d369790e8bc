package client

import (
	"context"

	"github.com/IBM/sarama"
)

// saramaProgram is a program written for sarama.
type saramaProgram struct {
	newConsumer      func(addrs []string, config *sarama.Config) (sarama.Consumer, error)
	newConsumerGroup func(addrs []string, groupID string, config *sarama.Config) (sarama.ConsumerGroup, error)
}

// consume reads each partition on a goroutine of its own, as sarama is meant to be used.
func (s saramaProgram) consume(ctx context.Context, j Job, m *collector) error {
	config, err := saramaConfig(j)
	if err != nil {
		return err
	}
	if j.Commit != NoGroup {
		group, err := s.newConsumerGroup(j.Brokers, j.Group, config)
		for err == nil {
			err = group.Consume(ctx, j.Topics, saramaHandler{j, m})
		}
		return err
	}
	consumer, err := s.newConsumer(j.Brokers, config)
	if err != nil {
		return err
	}
	return j.runPerPartition(func(topic string, partition int32) error {
		claim, err := consumer.ConsumePartition(topic, partition, config.Consumer.Offsets.Initial)
		if err == nil {
			readSarama(claim.Messages(), m, func(*sarama.ConsumerMessage) {})
		}
		return err
	})
}

func saramaConfig(j Job) (config *sarama.Config, err error) {
	config = sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Metadata.Full = false
	config.Consumer.Offsets.AutoCommit.Enable = j.Commit != Sync
	if !j.startsAtEnd() {
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	if j.ReadCommitted {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	config.Net.TLS.Config, err = j.tlsConfig()
	config.Net.TLS.Enable = config.Net.TLS.Config != nil
	return config, err
}

func readSarama(messages <-chan *sarama.ConsumerMessage, m *collector, done func(*sarama.ConsumerMessage)) {
	counts := m.newCounter()
	for message := range messages {
		counts.add(message.Partition, message.Offset, message.Key, message.Value)
		for _, h := range message.Headers {
			counts.AddHeader(string(h.Key), h.Value)
		}
		done(message)
		if len(messages) == 0 {
			counts.flush()
		}
	}
}

type saramaHandler struct {
	job       Job
	collector *collector
}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	count := 0
	readSarama(claim.Messages(), h.collector, func(message *sarama.ConsumerMessage) {
		session.MarkMessage(message, "")
		count++
		if h.job.shouldCommitAfter(count) {
			session.Commit()
		}
	})
	return nil
}
