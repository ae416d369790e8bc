package fetcher

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

func TestOffsetStates_MatchesOneStatePerOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const first, count = 10, 12
		states := newOffsetStates(offsetBounds{first, first + count - 1})
		var model [count]offsetSegment
		anyOffset, anyState := rapid.Int64Range(first-2, first+count+1), rapid.Uint8Max(uint8(offsetInFlight))
		for range 20 {
			bounds := offsetBounds{anyOffset.Draw(t, "first"), anyOffset.Draw(t, "last")}
			from := offsetState(anyState.Draw(t, "from"))
			ack := acknowledgement{ackType: kafka.AcknowledgeType(rapid.Int8Range(0, 1).Draw(t, "type"))}
			to, expectedCount := from+1, int64(0)
			if to == offsetSettled {
				ack = acknowledgement{}
			}
			for offset := max(bounds.first, first); offset <= min(bounds.last, first+count-1); offset++ {
				if model[offset-first].state == from {
					model[offset-first] = offsetSegment{state: to, acknowledgement: ack}
					expectedCount++
				}
			}
			require.Equal(t, expectedCount, states.transition(bounds, from, to, &ack))

			var expected offsetStates
			for i, segment := range model {
				segment.offsetBounds = offsetBounds{first + int64(i), first + int64(i)}
				expected.segments = appendSegment(expected.segments, segment)
				expected.counts[segment.state]++
			}
			require.Equal(t, expected, states)
		}
	})
}

func TestOffsetStates_SizeDoesNotDependOnTheLength(t *testing.T) {
	states := newOffsetStates(offsetBounds{0, math.MaxInt64 - 1})
	for offset := range int64(1000) {
		states.transition(offsetBounds{offset, offset}, offsetBuffered, offsetDelivered, nil)
	}
	require.Len(t, states.segments, 2)
	require.True(t, states.hasState(offsetBounds{999, 1000}, offsetDelivered))
	require.False(t, states.hasState(offsetBounds{1000, 2000}, offsetDelivered))
}
