// Package avroserde reads Avro keys and values whose schemas are in a schema registry.
//
// A writer schema's defaults, aliases and sort orders are ignored, so they need not be valid. An invalid decimal is read as
// its underlying type.
package avroserde

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/kafkaconsumer/kafka-consumer/contrib/schemaregistry"
	"github.com/kafkaconsumer/kafka-consumer/serde"
)

// Resolved reads each record as the reader schema, whichever version it was written with, by Avro's rules of schema
// resolution: defaults for new fields, aliases for renamed ones, and type promotion. A record is bad only if its own
// data cannot be resolved, such as an enum symbol or union branch that reader lacks. Two Avro records need a common
// name or a common field; in a union with several records, the name selects the branch. It panics if reader is nil.
//
// A date, time or timestamp is converted to the reader's unit, rounding down. [avro.MustSchemaFor] gives a time.Time
// millisecond precision.
//
// If the names or time units differ, or only some values can be resolved, each payload is first transcoded to the reader's
// encoding, which costs one more pass and a copy.
//
// T is as for [avro.Schema.Decode], and may omit fields.
func Resolved[T any](client *sr.Client, reader *avro.Schema) serde.Deserializer[T] {
	if reader == nil {
		panic("avroserde: Resolved: reader is nil; use AsWritten to decode without a reader schema")
	}
	return newDeserializer(client, func(writer *avro.Schema) schemaregistry.Reader[T] {
		transcoder, hasTimeMismatch := newTranscoder(writer, reader)
		resolved, err := avro.Resolve(writer, reader)
		if err != nil || hasTimeMismatch {
			return newTranscodingReader[T](transcoder, reader)
		}
		return newReader[T](resolved)
	})
}

// AsWritten reads each record with its writer schema. T may be any or map[string]any. If it is a struct,
// fields are matched by their `avro` tags, and those that the record lacks stay zero.
func AsWritten[T any](client *sr.Client) serde.Deserializer[T] {
	return newDeserializer(client, func(writer *avro.Schema) schemaregistry.Reader[T] { return newReader[T](writer) })
}

func newDeserializer[T any](
	client *sr.Client, compile func(writer *avro.Schema) schemaregistry.Reader[T],
) serde.Deserializer[T] {
	return schemaregistry.New(client, sr.TypeAvro, func(registered schemaregistry.Schema) (schemaregistry.Reader[T], error) {
		writer, err := parseWriterSchema(registered)
		if err != nil {
			return nil, err
		}
		read := compile(writer)
		if writer.Root().Type != "bytes" {
			return read, nil
		}
		// If the root type is bytes, Confluent's serializers omit Avro's length prefix.
		return func(payload schemaregistry.Payload, into *T) error {
			payload.Data = append(binary.AppendVarint(nil, int64(len(payload.Data))), payload.Data...)
			return read(payload, into)
		}, nil
	})
}

func newReader[T any](schema *avro.Schema) schemaregistry.Reader[T] {
	options := []avro.Opt{avro.SkipUnknown()}
	return func(payload schemaregistry.Payload, into *T) error {
		trailing, err := schema.Decode(payload.Data, into, options...)
		if err != nil {
			return err
		}
		return checkNoTrailingBytes(trailing)
	}
}

// newTranscodingReader resolves each payload separately, for schemas that avro.Resolve rejects as a whole or misreads.
func newTranscodingReader[T any](transcoder *transcoder, reader *avro.Schema) schemaregistry.Reader[T] {
	read := newReader[T](reader)
	return func(payload schemaregistry.Payload, into *T) error {
		transcoded, trailing, err := transcoder.transcodePayload(payload.Data)
		err = cmp.Or(err, checkNoTrailingBytes(trailing))
		if err != nil {
			return err
		}
		return read(schemaregistry.Payload{Data: transcoded}, into)
	}
}

func checkNoTrailingBytes(trailing []byte) error {
	if len(trailing) > 0 {
		return fmt.Errorf("%d trailing bytes after the Avro value: the record was not written with this schema", len(trailing))
	}
	return nil
}
