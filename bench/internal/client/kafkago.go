package client

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

// kafkaGoReader is what the benchmark uses of kafka-go's Reader.
type kafkaGoReader interface {
	SetOffset(offset int64) error
	FetchMessage(context.Context) (kafka.Message, error)
	CommitMessages(context.Context, ...kafka.Message) error
}

func newKafkaGoReader(config kafka.ReaderConfig) kafkaGoReader { return kafka.NewReader(config) }

// kafkaGo is a program written for kafka-go.
type kafkaGo struct {
	newReader func(kafka.ReaderConfig) kafkaGoReader
}

// consume has one reader in a group, and otherwise one for each partition.
func (k kafkaGo) consume(ctx context.Context, j Job, m *collector) error {
	tls, err := j.tlsConfig()
	if err != nil {
		return err
	}
	config := kafka.ReaderConfig{Brokers: j.Brokers, Dialer: &kafka.Dialer{TLS: tls}}
	if j.Commit != NoGroup {
		config.GroupID, config.GroupTopics = j.Group, j.Topics
		if j.Commit != Sync {
			config.CommitInterval = 5 * time.Second
		}
		return readKafkaGo(ctx, k.newReader(config), j, m)
	}
	return j.runPerPartition(func(topic string, partition int32) error {
		config := config
		config.Topic, config.Partition = topic, int(partition)
		reader := k.newReader(config)
		if j.startsAtEnd() {
			if err := reader.SetOffset(kafka.LastOffset); err != nil {
				return err
			}
		}
		return readKafkaGo(ctx, reader, j, m)
	})
}

func readKafkaGo(ctx context.Context, reader kafkaGoReader, j Job, m *collector) error {
	counts := m.newCounter()
	commits := make([]kafka.Message, 1) // through the interface, a variadic argument would be allocated for each record
	for count := 1; ; count++ {
		message, err := reader.FetchMessage(ctx)
		if err != nil {
			return err
		}
		counts.add(int32(message.Partition), message.Offset, message.Key, message.Value)
		for _, h := range message.Headers {
			counts.AddHeader(h.Key, h.Value)
		}
		if j.Commit == Auto || j.Commit == Marked || j.shouldCommitAfter(count) {
			commits[0] = message
			if err := reader.CommitMessages(ctx, commits...); err != nil {
				return err
			}
		}
		if message.Offset+1 == message.HighWaterMark {
			counts.flush()
		}
	}
}
