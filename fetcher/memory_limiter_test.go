package fetcher

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryLimiter_ResponsesTakeHalfAndLeaveMemoryForDecoding(t *testing.T) {
	l := memoryLimiter{limit: 400}
	require.Equal(t, 100, l.maxFetchBytes())
	l.addBuffered(150)
	require.True(t, l.fitsResponse(50))
	require.False(t, l.fitsResponse(51))

	l.addBuffered(50)
	require.True(t, l.fits(100))
	require.False(t, l.fits(101), "the last quarter is never reserved")
	l.addDecoded(100)
	l.addBuffered(-200)
	require.True(t, l.fitsResponse(200), "decoded bytes do not block responses")
}

func TestMemoryLimiter_AdmitsInOrderAndReleasesWhatNoBufferTook(t *testing.T) {
	l := memoryLimiter{limit: 400}
	var first, second, third responseReservation
	l.enqueue(&first, 100)
	l.enqueue(&second, 60)
	require.False(t, l.setResponseSize(&third, 10), "it fits, but others are waiting")
	l.enqueue(&third, 10)
	require.Zero(t, l.usedBytes)
	l.admitFirst()
	<-first.admitted
	l.release(&second)
	require.Same(t, &third, l.peekWaiting())
	l.admitFirst()
	require.Equal(t, 110, l.usedBytes)

	l.release(&third)
	l.transferToBuffer(&first, 70)
	l.addBuffered(70)
	l.release(&first)
	require.Equal(t, 70, l.usedBytes)
}

func TestMemoryLimiter_ReservationsLeaveAnEighthForOtherResponses(t *testing.T) {
	l := memoryLimiter{limit: 1600}
	var slow, healthy, oversized responseReservation
	require.Equal(t, 700, l.reservableBytes())
	l.reserve(&slow, 700)
	require.Zero(t, l.reservableBytes())

	l.enqueue(&oversized, 5000)
	l.admitFirst()
	require.Same(t, &oversized, l.overLimit)
	require.True(t, l.setResponseSize(&healthy, 100))

	require.True(t, l.setResponseSize(&slow, 300), "a response may be smaller than its reservation")
	l.release(&oversized)
	require.Nil(t, l.overLimit)
	require.Equal(t, 400, l.usedBytes)
}

func TestMemoryLimiter_RetainedAndPausedBytesShrinkTheBudgetToAnEighth(t *testing.T) {
	l := memoryLimiter{limit: 1600, retainedBytes: 300}
	require.Equal(t, 500, l.freeResponseBytes())
	l.addBuffered(800)
	l.pausedBytes = 800
	require.Equal(t, 200, l.freeResponseBytes())
	l.addBuffered(350)
	l.pausedBytes += 350
	require.Equal(t, 50, l.freeResponseBytes(), "the total still applies")
}
