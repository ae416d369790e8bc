// Package batch decodes the record batches of a Fetch response into indexed records.
//
// A [Splitter] reads the batch headers, which is enough to compute the next fetch offset. A [Decoder] then validates,
// decompresses and indexes each [Run] into [Chunk]s, on any goroutine. Records are never copied out of a chunk: an [Entry]
// has the position of each. Message formats 0, 1 and 2 may be mixed in any order.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

var (
	// ErrCorrupt marks a batch that cannot be decoded.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrTooLarge marks data that exceeds the configured size limit.
	ErrTooLarge = errors.New("size limit exceeded")
)

// Error is an error in the batch with the offsets First to Last.
type Error struct {
	First, Last int64
	Err         error
}

func (e *Error) Error() string { return fmt.Sprintf("offsets %d to %d: %v", e.First, e.Last, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

func newCorruptError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// MaxSize caps the size limits of a response and of a decoded batch, so that a sum of three sizes fits an int. That is 512 MiB
// on a 32-bit platform, and has no effect on a 64-bit one.
const MaxSize = math.MaxInt/4 + 1

// HeaderSize is the size of a batch in format 2 with no records.
const HeaderSize = 61

const (
	lengthEnd  = 12 // a batch's length counts the bytes from here on
	magicIndex = 16
	crcIndex   = 17 // the CRC covers the bytes that follow it

	codecMask         = 0x07
	flagAppendTime    = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// frame is one whole batch as stored, or one message of the legacy formats 0 and 1.
type frame []byte

func (f frame) int32At(i int) int32 { return int32(binary.BigEndian.Uint32(f[i : i+4])) }
func (f frame) int64At(i int) int64 { return int64(binary.BigEndian.Uint64(f[i : i+8])) }

// These fields have the same position in every format.
func (f frame) storedOffset() int64 { return f.int64At(0) }
func (f frame) size() int64         { return lengthEnd + int64(f.int32At(8)) }
func (f frame) format() byte        { return f[magicIndex] }
func (f frame) isLegacy() bool      { return f.format() < 2 }

// These are in format 2 only.
func (f frame) firstTimestamp() int64 { return f.int64At(27) }
func (f frame) maxTimestamp() int64   { return f.int64At(35) }
func (f frame) producerID() int64     { return f.int64At(43) }
func (f frame) producerEpoch() int16  { return int16(binary.BigEndian.Uint16(f[51:53])) }

// nextFrame returns the frame at the start of data, whose length has been checked.
func nextFrame(data []byte) frame { return data[:frame(data).size()] }

func (f frame) checkCRC() error {
	position, table := crcIndex, castagnoli
	if f.isLegacy() {
		position, table = legacyCRCIndex, crc32.IEEETable
	}
	stored, computed := uint32(f.int32At(position)), crc32.Checksum(f[position+crc32.Size:], table)
	if stored != computed {
		return newCorruptError("stored checksum %08x differs from computed checksum %08x", stored, computed)
	}
	return nil
}

// header has the header fields of a frame of any format.
type header struct {
	frame
	first, last int64 // its offsets; of a wrapper, first is only a lower bound
	count       int   // its records; of a wrapper, only a lower bound
	bodyIndex   int
	leaderEpoch int32
	attributes  byte
}

// read fills in the header in place, as copying one that was just built stalls the processor.
func (h *header) read(f frame) {
	h.frame = f
	if f.isLegacy() {
		h.readLegacy()
		return
	}
	h.count = int(f.int32At(57))
	h.bodyIndex = HeaderSize
	h.first = f.storedOffset()
	h.last = h.first + int64(f.int32At(23))
	h.leaderEpoch = f.int32At(12)
	h.attributes = f[22]
}

func (h *header) has(flag byte) bool { return h.attributes&flag != 0 }
func (h *header) codec() codec       { return codec(h.attributes & codecMask) }
func (h *header) body() []byte       { return h.frame[h.bodyIndex:] }

// newError returns err as an [*Error] of the frame. A legacy wrapper is assumed to start at offset from.
func (h *header) newError(from int64, err error) error {
	if h.isWrapper() {
		return &Error{First: min(from, h.last), Last: h.last, Err: err}
	}
	return &Error{First: h.first, Last: h.last, Err: err}
}

// SizePrefixBytes is how many bytes of a batch [ReadSize] needs.
const SizePrefixBytes = lengthEnd

// ReadSize returns the size that the batch which starts with prefix states, without validating it.
func ReadSize(prefix []byte) int64 { return frame(prefix).size() }

// NewError returns err as an [*Error] of the batch whose first bytes are start. For a legacy wrapper, it has only the last
// offset.
func NewError(start [HeaderSize]byte, err error) error {
	var h header
	h.read(start[:])
	return h.newError(h.last, err)
}

// readFirst reads the header of the frame at the start of data, and reports whether that frame is complete and has valid
// offsets.
func (h *header) readFirst(data []byte) (ok bool, err error) {
	if len(data) <= magicIndex {
		return false, nil
	}
	f := frame(data)
	switch size := f.size(); {
	case f.format() > 2:
		err = newCorruptError("message format %d is not supported", f.format())
	case size < minLegacySize || size < HeaderSize && !f.isLegacy():
		err = newCorruptError("batch size %d is less than the header size", size)
	case size > int64(len(data)):
		return false, nil
	default:
		h.read(f[:size])
		if f.storedOffset() >= 0 && h.last+1 > h.first {
			return true, nil
		}
		err = newCorruptError("invalid offset range %d to %d", h.first, h.last)
	}
	return false, &Error{First: f.storedOffset(), Last: f.storedOffset(), Err: err}
}
