// Package protoserde reads Protobuf keys and values, with or without a schema registry.
package protoserde

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/kafkaconsumer/kafka-consumer/contrib/schemaregistry"
	"github.com/kafkaconsumer/kafka-consumer/serde"
)

// Generated is a pointer to a struct M that protoc-gen-go has generated. It is inferred: write Message[pb.Order].
type Generated[M any] interface {
	*M
	proto.Message
}

// Plain reads messages that have no schema ID. An empty value is a message with no field set.
func Plain[M any, P Generated[M]]() serde.Deserializer[P] {
	return func(_ context.Context, in serde.Input, into *P) error {
		*into = new(M)
		return unmarshalInto(in.Data, *into)
	}
}

// Message reads one generated type, from any version of its schema. A record of another message type is bad, because
// proto.Unmarshal could decode it to wrong values without an error.
func Message[M any, P Generated[M]](client *sr.Client) serde.Deserializer[P] {
	expectedName := P(nil).ProtoReflect().Descriptor().FullName()
	return schemaregistry.New(client, sr.TypeProtobuf, func(schema schemaregistry.Schema) (schemaregistry.Reader[P], error) {
		file, err := parseFile(rootPath, schema.Text)
		if err != nil {
			return nil, err
		}
		messages := listMessages(file)
		expectedMessages := slices.DeleteFunc(slices.Clone(messages), func(m indexedMessage) bool { return m.name != expectedName })
		return func(payload schemaregistry.Payload, into *P) error {
			if findMessage(expectedMessages, payload.Indexes) >= 0 {
				*into = new(M)
				return unmarshalInto(payload.Data, *into)
			}
			if i := findMessage(messages, payload.Indexes); i >= 0 {
				return fmt.Errorf("message type is %s, expected %s", messages[i].name, expectedName)
			}
			return errNoMessage
		}, nil
	})
}

// Any reads any message type, for a topic that has several. The result has the generated type of that
// name if the application links one. Otherwise it is a dynamicpb.Message, built from the schema and its references.
//
// A dynamic message needs every import. The registry stores no reference for its built-in files, so for one outside
// google/protobuf/, such as google/type/date.proto, import its Go package.
//
// Serializers disagree on the index of a nested message that is declared after a map field: Python's counts the map's entry
// type, and Java's does not. [Message] accepts both. Any uses Python's numbering for a schema that the registry returns as a
// base64 descriptor, and prefers Java's for source text.
func Any(client *sr.Client) serde.Deserializer[proto.Message] {
	return schemaregistry.New(client, sr.TypeProtobuf, compileAny)
}

func compileAny(schema schemaregistry.Schema) (schemaregistry.Reader[proto.Message], error) {
	file, err := parseFile(rootPath, schema.Text)
	if err != nil {
		return nil, err
	}
	messages, findDynamicType := listMessages(file), newDynamicTypeFinder(schema)
	types := make([]protoreflect.MessageType, len(messages))
	for i, m := range messages {
		types[i], _ = protoregistry.GlobalTypes.FindMessageByName(m.name)
	}
	return func(payload schemaregistry.Payload, into *proto.Message) (err error) {
		i := findMessage(messages, payload.Indexes)
		if i < 0 {
			return errNoMessage
		}
		messageType := types[i]
		if messageType == nil {
			messageType, err = findDynamicType(messages[i].name)
			if err != nil {
				return err
			}
		}
		*into = messageType.New().Interface()
		return unmarshalInto(payload.Data, *into)
	}, nil
}

// unmarshalInto decodes data into emptyMessage. Merge skips the reset that an empty message does not need.
func unmarshalInto(data []byte, emptyMessage proto.Message) error {
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(data, emptyMessage)
}
