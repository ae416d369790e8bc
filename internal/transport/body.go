package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// ErrPartitionOmitted is the error of a requested partition that the response omits.
var ErrPartitionOmitted = errors.New("the response omits the requested partition")

var errMalformed = errors.New("malformed response: a length field exceeds the remaining bytes")

// Body reads a response's fields from the socket. After an error, every read returns zero, and Err returns the error.
type Body struct {
	Version int16

	conn      *conn
	flexible  bool
	size      int
	remaining int
	err       error
	zeros     [16]byte
}

// Remaining returns the number of unread bytes.
func (b *Body) Remaining() int { return b.remaining }

// CheckSize returns an error that wraps [kafka.ErrTooLarge] if the response exceeds MaxResponseBytes.
func (b *Body) CheckSize() error {
	if b.size <= b.conn.maxResponseBytes {
		return nil
	}
	return fmt.Errorf("%w: a response of %d bytes exceeds MaxResponseBytes (%d)", kafka.ErrTooLarge, b.size, b.conn.maxResponseBytes)
}

// Err returns the first error.
func (b *Body) Err() error { return b.err }

// Throttle delays the connection's next request by millis, the time for which the broker mutes the connection (KIP-219).
func (b *Body) Throttle(millis int32) {
	if millis > 0 {
		b.conn.requestStats.throttle = time.Duration(millis) * time.Millisecond
		b.conn.throttledUntil = time.Now().Add(b.conn.requestStats.throttle)
	}
}

func (b *Body) consume(n int) bool {
	if b.err == nil && (n < 0 || n > b.remaining) {
		b.err = errMalformed
	}
	if b.err != nil {
		return false
	}
	b.remaining -= n
	return true
}

// readFixed returns the next n bytes, at most 16, which are valid until the next read.
func (b *Body) readFixed(n int) []byte {
	field := b.Peek(n)
	b.Skip(n)
	return field
}

// Int16 reads an int16.
func (b *Body) Int16() int16 { return int16(binary.BigEndian.Uint16(b.readFixed(2))) }

// Int32 reads an int32.
func (b *Body) Int32() int32 { return int32(binary.BigEndian.Uint32(b.readFixed(4))) }

// Int64 reads an int64.
func (b *Body) Int64() int64 { return int64(binary.BigEndian.Uint64(b.readFixed(8))) }

// UUID reads a UUID.
func (b *Body) UUID() [16]byte { return [16]byte(b.readFixed(16)) }

// uvarint reads an unsigned varint. A value above math.MaxInt32 is malformed.
func (b *Body) uvarint() int {
	var value uint64
	for shift := 0; shift < 35; shift += 7 {
		c := b.readFixed(1)[0]
		value |= uint64(c&0x7f) << shift
		if value > math.MaxInt32 {
			break
		}
		if c < 0x80 {
			return int(value)
		}
	}
	b.err = errMalformed
	return 0
}

// Len reads the length of an array or byte string, whose elements take at least elementSize bytes. Null returns 0.
func (b *Body) Len(elementSize int) int {
	if b.flexible {
		return b.checkLen(b.uvarint()-1, elementSize)
	}
	return b.checkLen(int(b.Int32()), elementSize)
}

func (b *Body) checkLen(n, elementSize int) int {
	if b.err == nil && (n < -1 || n > b.remaining/elementSize) {
		b.err = errMalformed
	}
	if b.err != nil {
		return 0
	}
	return max(n, 0)
}

// Text reads a string. Null returns "".
func (b *Body) Text() string {
	var n int
	if b.flexible {
		n = b.Len(1)
	} else {
		n = b.checkLen(int(b.Int16()), 1)
	}
	text := make([]byte, n)
	b.Fill(text)
	return string(text)
}

// Fill reads len(p) bytes into p.
func (b *Body) Fill(p []byte) {
	if b.consume(len(p)) {
		_, b.err = io.ReadFull(b.conn.reader, p)
	}
}

// Peek returns the next n bytes, at most 16, without consuming them. They are valid until the next read.
func (b *Body) Peek(n int) []byte {
	var field []byte
	if b.consume(n) {
		b.remaining += n
		field, b.err = b.conn.reader.Peek(n)
	}
	if b.err != nil {
		return b.zeros[:n]
	}
	return field
}

// Skip discards n bytes.
func (b *Body) Skip(n int) {
	if b.consume(n) {
		_, b.err = b.conn.reader.Discard(n)
	}
}

// Tags visits a structure's tagged fields, in versions that have them. The visitor cannot read past its field, and
// whatever it leaves unread is skipped.
func (b *Body) Tags(visit func(tag, size int)) {
	if !b.flexible {
		return
	}
	for range b.uvarint() {
		tag, size := b.uvarint(), b.uvarint()
		if !b.consume(size) {
			return
		}
		afterField := b.remaining
		b.remaining = size
		visit(tag, size)
		b.Skip(b.remaining)
		b.remaining = afterField
	}
}

// SkipTags discards a structure's tagged fields, in versions that have them.
func (b *Body) SkipTags() { b.Tags(func(int, int) {}) }

func (b *Body) readRemaining() ([]byte, error) {
	raw := make([]byte, b.remaining)
	b.Fill(raw)
	return raw, b.err
}

func decodeInto[R kmsg.Response](target *R, request kmsg.Request) func(*Body) error {
	return func(b *Body) error {
		if err := b.CheckSize(); err != nil {
			return err
		}
		raw, err := b.readRemaining()
		if err != nil {
			return err
		}
		response := request.ResponseKind()
		if err := response.ReadFrom(raw); err != nil {
			return fmt.Errorf("malformed response: %w", err)
		}
		b.conn.recordClusterID(response)
		if throttled, ok := response.(kmsg.ThrottleResponse); ok {
			if millis, isClientSide := throttled.Throttle(); isClientSide {
				b.Throttle(millis)
			} else { // the broker has already delayed the response
				b.conn.requestStats.throttle = time.Duration(max(millis, 0)) * time.Millisecond
			}
		}
		*target = response.(R)
		return nil
	}
}
