package retrytopic

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// The headers that follow a retried record's own. All are required, and numbers are decimal text.
const (
	HeaderVersion   = "retry.version"
	HeaderGroup     = "retry.group"
	HeaderTopic     = "retry.topic" // of the original record, as are the next three
	HeaderPartition = "retry.partition"
	HeaderOffset    = "retry.offset"
	HeaderTimestamp = "retry.timestamp" // in Unix milliseconds
	HeaderAttempts  = "retry.attempts"
	HeaderDue       = "retry.due"   // in Unix milliseconds
	HeaderError     = "retry.error" // truncated to MaxErrorBytes
)

const (
	// Version is the value of HeaderVersion. It changes only if a header's meaning does.
	Version = "1"

	// MaxErrorBytes is the maximum size of the error text in a header.
	MaxErrorBytes = 4096

	// maxDueMillis is the end of the year 9999.
	maxDueMillis = 253402300799999
)

// ErrInvalid is wrapped by every error of [Decode].
var ErrInvalid = errors.New("invalid record in a retry topic")

// Retry is the content of a record in a retry topic.
type Retry struct {
	// Record is the record as it was read from its source topic. Its LogAppendTime, LeaderEpoch and Ownership are not stored.
	Record kafka.Record

	Group     string
	Attempts  int       // failed attempts so far; 0 for a replayed dead letter
	Due       time.Time // the earliest time of the next attempt; stored rounded up to 1 ms
	LastError string
}

// EncodeHeaders returns the headers to produce with r.Record's key and value: the record's own, then this package's.
func (r Retry) EncodeHeaders() []kafka.Header {
	formatInt := func(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
	dueMillis := min(max(r.Due.Add(time.Millisecond-1).UnixMilli(), 0), maxDueMillis)
	return append(collectHeaders(r.Record.Headers),
		kafka.Header{Key: HeaderVersion, Value: []byte(Version)},
		kafka.Header{Key: HeaderGroup, Value: []byte(r.Group)},
		kafka.Header{Key: HeaderTopic, Value: []byte(r.Record.Topic)},
		kafka.Header{Key: HeaderPartition, Value: formatInt(int64(r.Record.Partition))},
		kafka.Header{Key: HeaderOffset, Value: formatInt(r.Record.Offset)},
		kafka.Header{Key: HeaderTimestamp, Value: formatInt(r.Record.Timestamp)},
		kafka.Header{Key: HeaderAttempts, Value: formatInt(int64(r.Attempts))},
		kafka.Header{Key: HeaderDue, Value: formatInt(dueMillis)},
		kafka.Header{Key: HeaderError, Value: []byte(TruncateError(r.LastError))},
	)
}

// TruncateError returns at most MaxErrorBytes of text, without any invalid UTF-8.
func TruncateError(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), MaxErrorBytes)], "")
}

// Decode returns the retry in a record that was read from one of group's retry topics. The result's key and value reference
// those of stored. Only the last occurrence of each header is consumed, so a record's own headers are restored even if
// they have the same keys.
//
// Due is as the producer wrote it: the caller must cap the wait at the topic's delay.
func Decode(stored kafka.Record, group string) (Retry, error) {
	d := headerDecoder{remaining: collectHeaders(stored.Headers)}
	if version := d.takeText(HeaderVersion); version != Version {
		d.rejectValue(HeaderVersion, version, strconv.Quote(Version))
	}
	if owner := d.takeText(HeaderGroup); owner != group {
		d.rejectValue(HeaderGroup, owner, strconv.Quote(group))
	}
	retry := Retry{
		Record: kafka.Record{
			Topic:     d.takeText(HeaderTopic),
			Partition: int32(d.takeInt(HeaderPartition, 0, math.MaxInt32)),
			Offset:    d.takeInt(HeaderOffset, 0, math.MaxInt64-1),
			Timestamp: d.takeInt(HeaderTimestamp, math.MinInt64, math.MaxInt64),
			Key:       stored.Key,
			Value:     stored.Value,
		},
		Group:     group,
		Attempts:  int(d.takeInt(HeaderAttempts, 0, math.MaxInt32-1)),
		Due:       time.UnixMilli(d.takeInt(HeaderDue, 0, maxDueMillis)),
		LastError: TruncateError(d.takeText(HeaderError)),
	}
	if !isLegalName(retry.Record.Topic) {
		d.rejectValue(HeaderTopic, retry.Record.Topic, "a topic name")
	}
	if d.err != nil {
		return Retry{}, d.err
	}
	retry.Record.Headers = kafka.NewHeaders(d.remaining...)
	return retry, nil
}

func collectHeaders(headers kafka.Headers) []kafka.Header {
	collected := make([]kafka.Header, 0, headers.Len())
	for key, value := range headers.All() {
		collected = append(collected, kafka.Header{Key: key, Value: value})
	}
	return collected
}

// headerDecoder removes headers from a list as it parses them, and keeps the first error.
type headerDecoder struct {
	remaining []kafka.Header
	err       error
}

func (d *headerDecoder) takeText(key string) string {
	for index, header := range slices.Backward(d.remaining) {
		if header.Key == key {
			d.remaining = slices.Delete(d.remaining, index, index+1)
			return string(header.Value)
		}
	}
	if d.err == nil {
		d.err = fmt.Errorf("%w: header %s is missing", ErrInvalid, key)
	}
	return ""
}

func (d *headerDecoder) takeInt(key string, minimum, maximum int64) int64 {
	text := d.takeText(key)
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < minimum || n > maximum {
		d.rejectValue(key, text, fmt.Sprintf("an integer from %d to %d", minimum, maximum))
	}
	return n
}

func (d *headerDecoder) rejectValue(key, actual, expected string) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: header %s is %.250q, expected %s", ErrInvalid, key, actual, expected)
	}
}
