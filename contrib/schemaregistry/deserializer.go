// Package schemaregistry reads keys and values whose schemas are in a registry with Confluent's API and wire format.
//
// Its packages avroserde and protoserde read Avro and Protobuf, and [JSON] reads the output of a JSON Schema serializer.
// Each takes an [sr.Client], whose options cover addresses, TLS and credentials.
//
// A schema is fetched once for each deserializer and topic, so create deserializers at startup. If the registry does not
// respond or rejects the credentials, the error wraps [serde.ErrUnavailable], and the record is to be retried.
// Cached schemas stay usable meanwhile. A deserializer caches up to 4,096, and caches [ErrUnknownSchema] for one second.
//
// An ID is unique only within a schema context, so a request names the subject <topic>-key or <topic>-value, from which the
// registry selects the context. If the ID is not found there, the request is repeated without a subject. References resolve
// in the context of the schema that has them.
package schemaregistry

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/kafkaconsumer/kafka-consumer/serde"
)

// Schema is a writer schema: the one that a record was serialized with.
type Schema struct {
	Text string
	// References are its direct and transitive references, without duplicates. Each follows its own references.
	References []Reference
}

// Reference is a schema that another refers to.
type Reference struct {
	Name string // an Avro type's name, or a Protobuf import's path
	Text string
}

// Payload is a key or value without its schema's ID. It is a view of the record.
type Payload struct {
	// Indexes select a message type of a Protobuf schema. They are in wire format: a count and the indexes, as zigzag varints.
	Indexes []byte
	Data    []byte
}

// Reader reads the payloads of one schema, under the contract of a [serde.Deserializer].
type Reader[T any] func(payload Payload, into *T) error

// New returns a deserializer for one schema type; the format-specific deserializers use it. It calls compile once for each
// schema and topic. An error from compile makes the schema's records bad. New panics if client is nil.
func New[T any](
	client *sr.Client, schemaType sr.SchemaType, compile func(Schema) (Reader[T], error),
) serde.Deserializer[T] {
	if client == nil {
		panic("schemaregistry: New: client is nil")
	}
	readers := newCache(func(ctx context.Context, key schemaKey) (Reader[T], error) {
		schema, err := schemaFetcher{client}.fetchSchema(ctx, key, schemaType)
		if err != nil {
			return nil, err
		}
		return compile(schema)
	})
	return func(ctx context.Context, in serde.Input, into *T) error {
		id, payload, err := parseWireFormat(in, schemaType == sr.TypeProtobuf)
		if err != nil {
			return err
		}
		read, err := readers.getOrLoad(ctx, schemaKey{id: id, topic: in.Topic, isKey: in.IsKey})
		if err == nil {
			err = read(payload, into)
		}
		if err != nil {
			return fmt.Errorf("schema %v: %w", id, err)
		}
		return nil
	}
}

// JSON reads the output of a JSON Schema serializer, by the rules of [json.Unmarshal]. It checks that the record's schema
// is a JSON Schema, but does not validate the record against it.
func JSON[T any](client *sr.Client) serde.Deserializer[T] {
	return New(client, sr.TypeJSON, func(Schema) (Reader[T], error) {
		return func(payload Payload, into *T) error { return json.Unmarshal(payload.Data, into) }, nil
	})
}
