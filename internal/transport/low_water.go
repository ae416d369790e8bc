package transport

import (
	"errors"
	"math/bits"
	"os"
	"time"
)

// A reader that keeps up with the network wakes every few packets, which costs more than copying them. So while much of a
// response is pending, the socket's receive low-water mark (SO_RCVLOWAT) is raised. With a 128 MiB live heap, that makes
// bench's small scenario 7% faster, and kb more.
const (
	minLowWaterBytes = 128 << 10
	maxLowWaterBytes = 1 << 20

	// lowWaterTimeout bounds the added delay on a slow link, or if the receive buffer is smaller than the mark.
	lowWaterTimeout = 10 * time.Millisecond
)

// readAboveLowWater reads once up to half of c.pendingBytes has arrived. If that is below minLowWaterBytes, or takes longer
// than lowWaterTimeout, it restores the default mark and returns 0 and no error.
func (c *conn) readAboveLowWater(p []byte) (n int, err error) {
	// Half, as TLS may have buffered some bytes already. A power of two, so that the mark seldom changes.
	half := min(c.pendingBytes/2, maxLowWaterBytes)
	if half >= minLowWaterBytes && c.setLowWaterMark(1<<(bits.Len(uint(half))-1)) {
		n, err = c.readWithTimeout(p, lowWaterTimeout)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		c.pendingBytes = 0
	}
	c.setLowWaterMark(0)
	return n, nil
}

// setLowWaterMark sets the mark, where 0 is the default, and reports whether the socket supports that.
func (c *conn) setLowWaterMark(bytes int) bool {
	if bytes != c.lowWaterMark && setReceiveLowWater(c.socket, max(bytes, 1)) {
		c.lowWaterMark = bytes
	}
	return c.lowWaterMark == bytes
}
