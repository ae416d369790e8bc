// Package kconsumer is a Kafka consumer with the model of Java's KafkaConsumer, and defaults that do not lose records.
//
// Create a [Consumer] from a [Config] with [New], call [Consumer.Subscribe], and then call [Consumer.Poll] in a loop:
//
//	records, err := c.Poll(ctx)
//	...
//	for r := range records.All() {
//		process(r.Key, r.Value)
//	}
//
// Package listener runs that loop for you, with concurrent handlers and retries. [ShareConsumer] reads a topic as a work queue.
//
// # Records
//
// [Records] is the result of one poll, and [Record] is one record of it:
//
//   - [kafka.Records.All] and [kafka.Records.Partitions] iterate over a poll. [kafka.Records.Len] and [kafka.Records.At] index it.
//   - A record has the fields Topic, Partition, Offset, Key, Value and Headers. Read a header with [kafka.Headers.Get].
//   - [kafka.Record.Time], [kafka.Record.TopicPartition], [kafka.Record.Size] and [kafka.Records.ProducerOf] describe it.
//   - [kafka.Record.Next] and [kafka.Records.NextOffsets] return the offsets to commit. [kafka.Offset.WithField] adds metadata.
//   - [kafka.Records.Release] returns the buffers for reuse, and [kafka.Record.Clone] copies a record that must outlive that.
//   - [kafka.Records.Size] estimates a poll's bytes. [kafka.Records.Rewrite] replaces or drops records.
//
// These types are aliases of package kafka's. For their signatures, run "go doc kafka.Records" or "go doc kafka.Record".
package kconsumer
