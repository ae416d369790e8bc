package kafkasink_test

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener/kafkasink"
)

// newStoredLetter returns a record of a dead-letter topic. overrides are header keys and values, alternately.
func newStoredLetter(value []byte, overrides ...string) kconsumer.Record {
	defaults := []string{"dlt.topic", "orders", "dlt.partition", "0", "dlt.offset", "7", "dlt.timestamp", "-1", "dlt.attempts", "1"}
	var headers []kconsumer.Header
	for pair := range slices.Chunk(append(defaults, overrides...), 2) {
		headers = append(headers, kconsumer.Header{Key: pair[0], Value: []byte(pair[1])})
	}
	return kconsumer.Record{Value: value, Headers: kconsumer.NewHeaders(headers...)}
}

func TestDecoder_RestoresWhatSinkWrote(t *testing.T) {
	for name, sizes := range map[string]struct{ key, value, minRecordCount int }{
		"whole": {3, 10, 1}, "value fragments": {3, 9000, 5}, "record fragments": {5000, 9000, 7},
	} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				f.Topic = f.NewTopic(1, "max.message.bytes=2048")
				failure := newFailure(sizes.value)
				failure.Attempts, failure.Record.Key = 4, newFailure(sizes.key).Record.Value
				failure.Group = "billing"
				failure.Record.Headers = kconsumer.NewHeaders(kconsumer.Header{Key: "null"})
				require.NoError(t, newSink(f).Put(t.Context(), failure))
				count := int(f.Fake.PartitionInfo(f.Topic, 0).HighWatermark)
				require.GreaterOrEqual(t, count, sizes.minRecordCount)

				var decoder kafkasink.Decoder
				for index, stored := range slices.Backward(kafkatest.PollRecords(t, f.NewAssignedConsumer(kconsumer.Config{}, f.Partition(0)), count)) {
					letter, isComplete, err := decoder.Decode(stored)
					require.NoError(t, err)
					require.Equal(t, index == 0, isComplete)
					if isComplete {
						assert.Equal(t, kafkasink.DeadLetter{Record: failure.Record, Group: "billing", Attempts: 4, Error: "declined"}, letter)
					}
				}
				assert.Empty(t, decoder.Incomplete())
			})
		})
	}
}

func TestDecoder_JoinsOverlappingFragments(t *testing.T) {
	var decoder kafkasink.Decoder
	for _, part := range [][2]string{{"ab", "0/6"}, {"XXXX", "2/9"}, {"ef", "4/6"}, {"abc", "0/6"}} {
		_, isComplete, err := decoder.Decode(newStoredLetter([]byte(part[0]), "dlt.fragment", part[1]))
		require.NoError(t, err)
		require.False(t, isComplete)
	}
	assert.Equal(t, []kafkasink.Origin{{Topic: "orders", Offset: 7, Timestamp: -1}}, decoder.Incomplete())
	letter, isComplete, err := decoder.Decode(newStoredLetter([]byte("cde"), "dlt.fragment", "2/6"))
	require.NoError(t, err)
	assert.True(t, isComplete)
	assert.Equal(t, "abcdef", string(letter.Record.Value))
}

func TestDecoder_RejectsInvalidRecord(t *testing.T) {
	for _, overrides := range [][]string{
		{"dlt.topic", ""}, {"dlt.partition", "-1"}, {"dlt.offset", "x"}, {"dlt.attempts", "2147483648"},
		{"dlt.fragment", "1/1"}, {"dlt.fragment", "0"}, {"dlt.fragment", "0/1", "dlt.encoding", "zip"}, {"dlt.fragment", "0/1", "dlt.encoding", "record"},
	} {
		_, isComplete, err := new(kafkasink.Decoder).Decode(newStoredLetter([]byte("x"), overrides...))
		assert.ErrorIs(t, err, kafkasink.ErrInvalid, overrides)
		assert.False(t, isComplete)
	}
}

func TestDecoder_LimitsBufferedFragments(t *testing.T) {
	var decoder kafkasink.Decoder
	value := make([]byte, kafkasink.MaxFragmentBytes)
	_, _, err := decoder.Decode(newStoredLetter(value, "dlt.fragment", "0/"+strconv.Itoa(2*len(value))))
	require.ErrorContains(t, err, "exceed 268435456 bytes")
	assert.Empty(t, decoder.Incomplete())
}
