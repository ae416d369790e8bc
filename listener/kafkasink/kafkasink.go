// Package kafkasink writes a listener's dead letters and retries to Kafka topics. It is separate from package listener so
// that only applications that use it link a producer.
//
// # Large records
//
// A dead letter that exceeds the producer's ProducerBatchMaxBytes is written through a temporary producer, with gzip. One
// that still exceeds the topic's max.message.bytes is split into fragments. Each has the key, the headers, a part of the
// value and [HeaderFragment]. If the key and headers are too large for that, the fragments are parts of the whole record
// in Kafka's record format, with no key, and have [HeaderEncoding] too. Fragments with equal [HeaderTopic],
// [HeaderPartition] and [HeaderOffset] belong together. After a retry they may overlap. [Decoder] joins them.
package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// The headers that follow a dead letter's own. Their values are text.
const (
	HeaderTopic     = "dlt.topic"
	HeaderPartition = "dlt.partition"
	HeaderOffset    = "dlt.offset"
	HeaderTimestamp = "dlt.timestamp" // in Unix milliseconds
	HeaderError     = "dlt.error"     // truncated to 4,096 bytes
	HeaderAttempts  = "dlt.attempts"
	HeaderGroup     = "dlt.group" // omitted if the listener has no group
)

// The additional headers of a fragment. See the package documentation.
const (
	// HeaderFragment is "<start>/<total>": the index of the fragment's first byte in the whole, and the whole's size.
	HeaderFragment = "dlt.fragment"
	// HeaderEncoding is "record" if the whole is not the value but a record that kmsg.Record.ReadFrom decodes.
	HeaderEncoding = "dlt.encoding"
)

const (
	topicSuffix    = ".dlt"
	recordEncoding = "record"

	// putTimeout turns a producer that retries indefinitely into a failure that the listener reports.
	putTimeout = time.Minute
)

// Sink is a [listener.TopicSink] that writes each record with its key, value and headers, and adds headers with its origin
// and its error. Its timestamp is the time of writing, so that retention counts from then.
type Sink struct {
	producer    *kgo.Client
	destination listener.Destination
}

var _ listener.TopicSink = (*Sink)(nil)

// New returns a sink that writes to a topic, or if that is empty, to each record's own topic with ".dlt" added.
//
// The caller owns the producer, and closes it after Run has returned; package kgoconfig gives it the consumer's connection
// settings. It must wait for all replicas, as it does by default.
func New(producer *kgo.Client, topic string) (*Sink, error) {
	if producer == nil {
		return nil, errors.New("kafkasink: the producer is nil")
	}
	if producer.OptValue(kgo.RequiredAcks) != kgo.AllISRAcks() {
		return nil, errors.New("kafkasink: the producer must wait for all replicas, or dead letters could be lost")
	}
	if topic == "" {
		return &Sink{producer, listener.Destination{Suffix: topicSuffix}}, nil
	}
	return &Sink{producer, listener.Destination{Topic: topic}}, nil
}

// Destination returns the topics that the sink writes to.
func (s *Sink) Destination() listener.Destination { return s.destination }

// CheckTopics returns an error for each of the topics that the producer cannot describe. A missing topic is no error if
// the producer has AllowAutoTopicCreation.
func (s *Sink) CheckTopics(ctx context.Context, topics []string) error {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would list all topics
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: new(topic)})
	}
	response, err := request.RequestWith(ctx, s.producer)
	if err != nil {
		return fmt.Errorf("describing topics %q: %w", topics, err)
	}
	var errs []error
	for _, topic := range response.Topics {
		autoCreated := topic.ErrorCode == kerr.UnknownTopicOrPartition.Code && getOption[bool](s.producer, kgo.AllowAutoTopicCreation)
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && !autoCreated && topic.Topic != nil {
			errs = append(errs, fmt.Errorf("topic %q: %w", *topic.Topic, err))
		}
	}
	return errors.Join(errs...)
}

// Put writes a record, and waits for the acknowledgement. It rejects a dead letter that was consumed from the topic that
// it would be written to, since that would loop forever.
func (s *Sink) Put(ctx context.Context, f listener.Failure) error {
	topic := s.destination.TopicFor(f.Record.Topic)
	if _, isDeadLetter := f.Record.Headers.Get(HeaderTopic); isDeadLetter && f.Record.Topic == topic {
		return fmt.Errorf("the record is a dead letter from the sink's own topic %q: remove that topic from the subscription", topic)
	}
	ctx, cancel := context.WithTimeout(ctx, putTimeout)
	defer cancel()
	original, added := buildHeaders(f)
	letter := message{topic: topic, key: f.Record.Key, value: f.Record.Value, originalHeaders: original, addedHeaders: added}
	err := s.putMessage(ctx, letter, func(unbatched *kgo.Client, _ error) error { return produceInFragments(ctx, unbatched, letter) })
	if err != nil {
		return fmt.Errorf("writing to topic %q: %w", topic, err)
	}
	return nil
}

// message is the content of a retry, of a dead letter, or of one fragment of it.
type message struct {
	topic           string
	key, value      []byte
	originalHeaders []kgo.RecordHeader
	addedHeaders    []kgo.RecordHeader
}

func (m message) toRecord() *kgo.Record {
	return &kgo.Record{Topic: m.topic, Key: m.key, Value: m.value, Headers: slices.Concat(m.originalHeaders, m.addedHeaders)}
}

func produce(ctx context.Context, producer *kgo.Client, record *kgo.Record) error {
	result := make(chan error, 1)
	producer.Produce(ctx, record, func(_ *kgo.Record, err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done(): // which the producer ignores once the record has been sent
		return context.Cause(ctx)
	}
}

// buildHeaders returns the record's own headers, and those that describe the failure.
func buildHeaders(f listener.Failure) (original, added []kgo.RecordHeader) {
	r := f.Record
	added = []kgo.RecordHeader{
		{Key: HeaderTopic, Value: []byte(r.Topic)},
		{Key: HeaderPartition, Value: strconv.AppendInt(nil, int64(r.Partition), 10)},
		{Key: HeaderOffset, Value: strconv.AppendInt(nil, r.Offset, 10)},
		{Key: HeaderTimestamp, Value: strconv.AppendInt(nil, r.Timestamp, 10)},
		{Key: HeaderError, Value: []byte(retrytopic.TruncateError(fmt.Sprint(f.Err)))},
		{Key: HeaderAttempts, Value: strconv.AppendInt(nil, int64(f.Attempts), 10)},
	}
	if f.Group != "" {
		added = append(added, kgo.RecordHeader{Key: HeaderGroup, Value: []byte(f.Group)})
	}
	for key, value := range r.Headers.All() {
		// The record may itself be a dead letter, and must not grow each time that it fails.
		if !slices.Contains(failureHeaders, key) {
			original = append(original, kgo.RecordHeader{Key: key, Value: value})
		}
	}
	return original, added
}
