package client

import (
	"context"
	"strings"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
)

// consumeWithConfluent goes through cgo to librdkafka.
func consumeWithConfluent(_ context.Context, j Job, m *collector) error {
	consumer, err := openConfluent(j)
	counts := m.newCounter()
	for count := 0; err == nil; {
		const waitMillis = 1000
		switch event := consumer.Poll(waitMillis).(type) {
		case kafka.Error:
			err = event
		case *kafka.Message:
			counts.add(event.TopicPartition.Partition, int64(event.TopicPartition.Offset), event.Key, event.Value)
			for _, h := range event.Headers {
				counts.AddHeader(h.Key, h.Value)
			}
			count++
			if j.Commit == Marked {
				_, err = consumer.StoreMessage(event)
			} else if j.shouldCommitAfter(count) {
				_, err = consumer.Commit()
			}
			if int64(count) == j.Expected.Records {
				counts.flush()
			}
		}
	}
	return err
}

func openConfluent(j Job) (*kafka.Consumer, error) {
	config := kafka.ConfigMap{
		"bootstrap.servers": strings.Join(j.Brokers, ","), "group.id": j.Group, "check.crcs": true,
		"enable.auto.commit": j.Commit == Auto || j.Commit == Marked, "enable.auto.offset.store": j.Commit != Marked,
		"auto.offset.reset":      "earliest",
		"fetch.queue.backoff.ms": 5, // by default it backs off for a second whenever its queue is full
	}
	if j.CAFile != "" {
		config["security.protocol"], config["ssl.ca.location"] = "ssl", j.CAFile
	}
	consumer, err := kafka.NewConsumer(&config)
	if err != nil {
		return nil, err
	}
	if j.Commit != NoGroup {
		return consumer, consumer.SubscribeTopics(j.Topics, nil)
	}
	start := kafka.OffsetBeginning
	if j.startsAtEnd() {
		start = kafka.OffsetEnd
	}
	var partitions []kafka.TopicPartition
	for topic, partition := range j.eachPartition {
		partitions = append(partitions, kafka.TopicPartition{Topic: &topic, Partition: partition, Offset: start})
	}
	return consumer, consumer.Assign(partitions)
}
