// Package saramacompat implements sarama's ConsumerGroup and Consumer on kconsumer. A program that is written for sarama
// changes only the constructor's package:
//
//	group, err := saramacompat.NewConsumerGroup(brokers, "billing", config)
//
// The configuration, handlers, messages and errors are sarama's own types. Members of one group may use sarama and this
// package at the same time, so a deployment can roll forward and back. docs/migration.md lists the differences.
//
// # Structure
//
// One goroutine polls a kconsumer.Consumer, and passes each partition's records to its partitionStream, whose goroutine
// converts them and sends them on the Messages channel. A stream that stays full applies backpressure to its partition alone.
//
// In a group, the polling goroutine is the caller of Consume. A member outlives the sessions that it runs, so a session that
// ends with no rebalance causes none. Marks are kept in the session's claims, because sarama lets them precede or exceed the
// position, and are stored with CommitOffsets.
package saramacompat
