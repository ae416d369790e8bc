package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
)

// minFragmentBytes is the size at which a fragment is no longer split.
const minFragmentBytes = 512

func isTooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

// getOption returns the value of a kgo option of client, or the zero value if it has none.
func getOption[T any](client *kgo.Client, option any) T {
	value, _ := client.OptValue(option).(T)
	return value
}

// putMessage writes m. If the application's producer or the broker rejects its size, it tries a temporary producer, and if
// the broker rejects that too, it returns the result of handleOversized.
func (s *Sink) putMessage(ctx context.Context, m message, handleOversized func(unbatched *kgo.Client, sizeErr error) error) error {
	if err := produce(ctx, s.producer, m.toRecord()); !isTooLarge(err) {
		return err
	}
	unbatched, err := newUnbatchedProducer(s.producer)
	if err != nil {
		return fmt.Errorf("creating a producer for an oversized record: %w", err)
	}
	defer unbatched.Close()
	err = produce(ctx, unbatched, m.toRecord())
	if isTooLarge(err) {
		return handleOversized(unbatched, err)
	}
	return err
}

// produceInFragments writes a dead letter that exceeds its topic's max.message.bytes.
func produceInFragments(ctx context.Context, producer *kgo.Client, letter message) error {
	if err := produceHalves(ctx, producer, letter, 0, len(letter.value)); !isTooLarge(err) {
		return err
	}
	encoded := letter.encodeAsValue()
	return produceFragment(ctx, producer, encoded, 0, len(encoded.value))
}

// newUnbatchedProducer returns a producer for one record at a time, of any size that the broker accepts. Raising the
// application's ProducerBatchMaxBytes instead would let its batches of small records exceed max.message.bytes.
//
// It does not use base.Opts, which may include a consumer group or a transactional ID.
func newUnbatchedProducer(base *kgo.Client) (*kgo.Client, error) {
	maxRequestBytes := getOption[int32](base, kgo.BrokerMaxWriteBytes)
	return kgo.NewClient(
		kgo.SeedBrokers(getOption[[]string](base, kgo.SeedBrokers)...),
		kgo.Dialer(getOption[func(context.Context, string, string) (net.Conn, error)](base, kgo.Dialer)), // includes TLS
		kgo.SASL(getOption[[]sasl.Mechanism](base, kgo.SASL)...),
		kgo.ClientID(getOption[string](base, kgo.ClientID)),
		kgo.MaxVersions(getOption[*kversion.Versions](base, kgo.MaxVersions)),
		kgo.RecordPartitioner(getOption[kgo.Partitioner](base, kgo.RecordPartitioner)),
		kgo.BrokerMaxWriteBytes(maxRequestBytes),
		kgo.ProducerBatchMaxBytes(maxRequestBytes),
		kgo.ProducerBatchCompression(kgo.GzipCompression()),
		kgo.ProducerLinger(0),
		kgo.DisableIdempotentWrite(), // otherwise each oversized letter would allocate a producer ID
		kgo.DisableClientMetrics(),
	)
}

// produceFragment writes letter.value[start:end] as one fragment, or as several if the broker rejects its size.
func produceFragment(ctx context.Context, producer *kgo.Client, letter message, start, end int) error {
	record := letter.toRecord()
	record.Value = letter.value[start:end]
	record.Headers = append(record.Headers, kgo.RecordHeader{Key: HeaderFragment, Value: fmt.Appendf(nil, "%d/%d", start, len(letter.value))})
	if err := produce(ctx, producer, record); !isTooLarge(err) {
		return err
	}
	return produceHalves(ctx, producer, letter, start, end)
}

// produceHalves writes letter.value[start:end] as at least two fragments. It fails if they would consist mostly of the
// repeated key and headers.
func produceHalves(ctx context.Context, producer *kgo.Client, letter message, start, end int) error {
	repeatedBytes := len(letter.key)
	for _, header := range letter.originalHeaders {
		repeatedBytes += len(header.Key) + len(header.Value)
	}
	if end-start <= max(repeatedBytes, minFragmentBytes) {
		return fmt.Errorf("a fragment of %d bytes and its headers exceed the topic's max.message.bytes: %w", end-start, kerr.MessageTooLarge)
	}
	middle := start + (end-start)/2
	if err := produceFragment(ctx, producer, letter, start, middle); err != nil {
		return err
	}
	return produceFragment(ctx, producer, letter, middle, end)
}

// encodeAsValue returns a letter whose value is m's key, value and original headers in Kafka's record format.
func (m message) encodeAsValue() message {
	record := kmsg.Record{Key: m.key, Value: m.value}
	for _, header := range m.originalHeaders {
		record.Headers = append(record.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // a Length of 0 occupies one byte
	encoding := kgo.RecordHeader{Key: HeaderEncoding, Value: []byte(recordEncoding)}
	return message{topic: m.topic, value: record.AppendTo(nil), addedHeaders: append(slices.Clip(m.addedHeaders), encoding)}
}
