package kafkasink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// MaxFragmentBytes is the most memory that a [Decoder] uses for the fragments of incomplete dead letters.
const MaxFragmentBytes = 256 << 20

// fragmentOverheadBytes is an upper bound for the memory of a buffered fragment, apart from its data and its origin.
const fragmentOverheadBytes = 256

// ErrInvalid is wrapped by the errors of [Decoder.Decode] for a record that a [Sink] cannot have written.
var ErrInvalid = errors.New("not a valid dead letter")

// failureHeaders are the keys of the headers that Put adds to every dead letter.
var failureHeaders = []string{HeaderTopic, HeaderPartition, HeaderOffset, HeaderTimestamp, HeaderError, HeaderAttempts, HeaderGroup}

// DeadLetter is what [Sink.Put] stored of a failure.
type DeadLetter struct {
	Record   kconsumer.Record // with its original topic, partition, offset, timestamp and headers
	Group    string           // empty if the listener had no group, or was of a release that did not store it
	Attempts int
	Error    string
}

// Origin identifies the failure that a dead letter or fragment is for. Duplicates have equal origins.
type Origin struct {
	kconsumer.TopicPartition
	Offset    int64
	Timestamp int64 // distinguishes the records of a re-created topic
	Group     string
}

// Origin returns the identity of the failure.
func (d DeadLetter) Origin() Origin {
	return Origin{d.Record.TopicPartition(), d.Record.Offset, d.Record.Timestamp, d.Group}
}

// Decoder restores dead letters from the records of a dead-letter topic, and joins fragments in any order. The zero value
// is ready to use. It is not safe for concurrent use.
type Decoder struct {
	incomplete    map[Origin][]fragment
	bufferedBytes int
}

// fragment is the part of a whole of totalBytes that starts at index start.
type fragment struct {
	start, totalBytes int
	isEncodedRecord   bool
	data              []byte
}

// Decode returns the dead letter in stored, which it may reference. If stored is a fragment and others are still missing,
// isComplete is false, and the letter's key, value and headers must not be used.
func (d *Decoder) Decode(stored kconsumer.Record) (letter DeadLetter, isComplete bool, err error) {
	letter, err = parseDeadLetter(stored)
	position, isFragment := stored.Headers.Get(HeaderFragment)
	if err != nil || !isFragment {
		return letter, err == nil, err
	}
	part, err := parseFragment(stored, string(position))
	if err != nil {
		return letter, false, err
	}
	whole, err := d.addFragment(letter.Origin(), part)
	if whole == nil {
		return letter, false, err
	}
	letter.Record.Value = whole
	if part.isEncodedRecord {
		err = decodeValueAsRecord(&letter.Record)
	}
	return letter, err == nil, err
}

// Incomplete returns the origins for which some fragments were decoded, but not all. After a retried write, that can
// include the origin of a dead letter that Decode has returned.
func (d *Decoder) Incomplete() []Origin {
	var origins []Origin
	for origin := range d.incomplete {
		origins = append(origins, origin)
	}
	slices.SortFunc(origins, func(a, b Origin) int { return cmp.Or(a.Compare(b.TopicPartition), cmp.Compare(a.Offset, b.Offset)) })
	return origins
}

// addFragment buffers part. It returns the whole if that is now complete, and otherwise nil.
func (d *Decoder) addFragment(origin Origin, part fragment) ([]byte, error) {
	measure := func(f fragment) int {
		return len(f.data) + len(origin.Topic) + len(origin.Group) + fragmentOverheadBytes
	}
	if d.bufferedBytes+measure(part) > MaxFragmentBytes {
		return nil, fmt.Errorf("the fragments of incomplete dead letters exceed %d bytes", MaxFragmentBytes)
	}
	if d.incomplete == nil {
		d.incomplete = map[Origin][]fragment{}
	}
	d.bufferedBytes += measure(part)
	part.data = slices.Clone(part.data)
	parts := d.incomplete[origin]
	index, _ := slices.BinarySearchFunc(parts, part.start, func(f fragment, start int) int { return cmp.Compare(f.start, start) })
	parts = slices.Insert(parts, index, part)
	d.incomplete[origin] = parts
	whole := joinFragments(parts, part.totalBytes, part.isEncodedRecord)
	if whole != nil {
		for _, f := range parts {
			d.bufferedBytes -= measure(f)
		}
		delete(d.incomplete, origin)
	}
	return whole, nil
}

// joinFragments returns the whole of totalBytes, or nil if parts do not cover it. They are sorted by start. Those of
// another whole, which remain from a write that failed, are ignored.
func joinFragments(parts []fragment, totalBytes int, isEncodedRecord bool) []byte {
	var pieces [][]byte
	coveredBytes := 0
	for _, f := range parts {
		end := f.start + len(f.data)
		if f.totalBytes == totalBytes && f.isEncodedRecord == isEncodedRecord && f.start <= coveredBytes && end > coveredBytes {
			pieces = append(pieces, f.data[coveredBytes-f.start:])
			coveredBytes = end
		}
	}
	if coveredBytes < totalBytes {
		return nil
	}
	return slices.Concat(pieces...)
}

func parseDeadLetter(stored kconsumer.Record) (letter DeadLetter, err error) {
	getText := func(key string) string {
		value, _ := stored.Headers.Get(key)
		return string(value)
	}
	getInt := func(key string, bitSize int, minimum int64) int64 {
		n, parseErr := strconv.ParseInt(getText(key), 10, bitSize)
		if err == nil && (parseErr != nil || n < minimum) {
			err = fmt.Errorf("%w: header %s is %.50q, expected an integer of at least %d", ErrInvalid, key, getText(key), minimum)
		}
		return n
	}
	if getText(HeaderTopic) == "" {
		return letter, fmt.Errorf("%w: header %s is missing", ErrInvalid, HeaderTopic)
	}
	var headers []kconsumer.Header
	for key, value := range stored.Headers.All() {
		if !slices.Contains(failureHeaders, key) && key != HeaderFragment {
			headers = append(headers, kconsumer.Header{Key: key, Value: value})
		}
	}
	letter = DeadLetter{
		Record: kconsumer.Record{
			Topic: getText(HeaderTopic), Partition: int32(getInt(HeaderPartition, 32, 0)), Offset: getInt(HeaderOffset, 64, 0),
			Timestamp: getInt(HeaderTimestamp, 64, -1), Key: stored.Key, Value: stored.Value, Headers: kconsumer.NewHeaders(headers...),
		},
		Group: getText(HeaderGroup), Attempts: int(getInt(HeaderAttempts, 32, 0)), Error: getText(HeaderError),
	}
	return letter, err
}

func parseFragment(stored kconsumer.Record, position string) (fragment, error) {
	startText, totalText, _ := strings.Cut(position, "/")
	start, startErr := strconv.ParseUint(startText, 10, 31)
	total, totalErr := strconv.ParseUint(totalText, 10, 31)
	if startErr != nil || totalErr != nil || len(stored.Value) == 0 || start+uint64(len(stored.Value)) > total {
		return fragment{}, fmt.Errorf("%w: header %s is %.50q, for a value of %d bytes", ErrInvalid, HeaderFragment, position, len(stored.Value))
	}
	encoding, isEncoded := stored.Headers.Get(HeaderEncoding)
	if isEncoded && string(encoding) != recordEncoding {
		return fragment{}, fmt.Errorf("%w: header %s is %.50q, expected %q", ErrInvalid, HeaderEncoding, encoding, recordEncoding)
	}
	return fragment{start: int(start), totalBytes: int(total), isEncodedRecord: isEncoded, data: stored.Value}, nil
}

// decodeValueAsRecord is the inverse of message.encodeAsValue.
func decodeValueAsRecord(r *kconsumer.Record) error {
	var decoded kmsg.Record
	if err := decoded.ReadFrom(r.Value); err != nil {
		return fmt.Errorf("%w: decoding the joined fragments as a record: %w", ErrInvalid, err)
	}
	var headers []kconsumer.Header
	for _, header := range decoded.Headers {
		headers = append(headers, kconsumer.Header{Key: header.Key, Value: header.Value})
	}
	r.Key, r.Value, r.Headers = decoded.Key, decoded.Value, kconsumer.NewHeaders(headers...)
	return nil
}
