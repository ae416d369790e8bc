// Package interop puts this library in one group with other Kafka clients, on a real broker: Java's KafkaConsumer,
// franz-go, sarama, kafka-go and librdkafka. It also runs a share group with Java's and franz-go's share consumers.
// From the root of the repository:
//
//	go run ./tools/withkafka go -C e2e/interop test ./...
//
// It is a module of its own so that those clients, and the cgo that librdkafka needs, stay out of the library's.
//
// To add a client, implement the client interface in a file of its own and list it in peers.
package interop
