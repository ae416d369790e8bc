package retrytopic_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

func newRetry(headers ...kafka.Header) retrytopic.Retry {
	return retrytopic.Retry{
		Record: kafka.Record{
			Topic: "orders", Partition: 11, Offset: 1 << 33, Timestamp: 1798903500123, Key: []byte{}, Headers: kafka.NewHeaders(headers...),
		},
		Group: "billing", Attempts: 3, Due: time.UnixMilli(1798903560000), LastError: "card declined: 5 €",
	}
}

func decodeHeaders(headers []kafka.Header) (retrytopic.Retry, error) {
	stored := kafka.Record{Topic: "billing.retry.1m", Offset: 7, Key: []byte{}, Headers: kafka.NewHeaders(headers...)}
	return retrytopic.Decode(stored, "billing")
}

// These headers are stored in users' topics. Never change the expected value.
func TestRetry_Version1Format(t *testing.T) {
	var headers []kafka.Header
	for _, pair := range []string{
		"trace=t-1", "retry.version=1", "retry.group=billing", "retry.topic=orders", "retry.partition=11", "retry.offset=8589934592",
		"retry.timestamp=1798903500123", "retry.attempts=3", "retry.due=1798903560000", "retry.error=card declined: 5 €",
	} {
		key, value, _ := strings.Cut(pair, "=")
		headers = append(headers, kafka.Header{Key: key, Value: []byte(value)})
	}
	expected := newRetry(headers[0])
	assert.Equal(t, headers, expected.EncodeHeaders())
	actual, err := decodeHeaders(headers)
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
}

func TestRetry_IsUnchangedAfter100Hops(t *testing.T) {
	expected := newRetry(kafka.Header{Key: "null"}, kafka.Header{Key: retrytopic.HeaderDue, Value: []byte("the application's own")})
	actual := expected
	for range 100 {
		var err error
		actual, err = decodeHeaders(actual.EncodeHeaders())
		require.NoError(t, err)
	}
	assert.Equal(t, expected, actual)
}

func TestRetry_RoundsDueUpAndTruncatesError(t *testing.T) {
	retry := newRetry()
	retry.Due = time.UnixMilli(5).Add(time.Nanosecond)
	retry.LastError = "x" + strings.Repeat("é", 5000)
	actual, err := decodeHeaders(retry.EncodeHeaders())
	require.NoError(t, err)
	assert.Equal(t, time.UnixMilli(6), actual.Due)
	assert.Equal(t, "x"+strings.Repeat("é", 2047), actual.LastError)
}

func TestDecode_RejectsMissingHeader(t *testing.T) {
	headers := newRetry().EncodeHeaders()
	for index, header := range headers {
		_, err := decodeHeaders(slices.Delete(slices.Clone(headers), index, index+1))
		require.ErrorIs(t, err, retrytopic.ErrInvalid)
		assert.ErrorContains(t, err, header.Key+" is missing")
	}
}

func TestDecode_RejectsInvalidValue(t *testing.T) {
	for key, values := range map[string][]string{
		retrytopic.HeaderVersion:   {"", "2"},
		retrytopic.HeaderGroup:     {"shipping"},
		retrytopic.HeaderTopic:     {"", "a\nb", strings.Repeat("t", 1<<20)},
		retrytopic.HeaderPartition: {"-1", "2147483648"},
		retrytopic.HeaderOffset:    {"-1", "9223372036854775807"},
		retrytopic.HeaderTimestamp: {"1.5"},
		retrytopic.HeaderAttempts:  {"-1", "2147483647"},
		retrytopic.HeaderDue:       {"-1", "9223372036854775807", "tomorrow"},
	} {
		for _, value := range values {
			_, err := decodeHeaders(append(newRetry().EncodeHeaders(), kafka.Header{Key: key, Value: []byte(value)}))
			require.ErrorIs(t, err, retrytopic.ErrInvalid)
			assert.ErrorContains(t, err, "header "+key+` is "`)
			assert.Less(t, len(err.Error()), 400)
		}
	}
}
