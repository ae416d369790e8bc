package listener

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// riceParameterBits is the width of the Rice parameter of an offset list.
const riceParameterBits = 6

// bitWriter appends values to a byte slice, least significant bit first.
type bitWriter struct {
	bytes    []byte
	bitCount int
}

func (w *bitWriter) writeBits(value uint64, width int) {
	for width > 0 {
		usedBits := w.bitCount % 8
		if usedBits == 0 {
			w.bytes = append(w.bytes, 0)
		}
		step := min(width, 8-usedBits)
		w.bytes[len(w.bytes)-1] |= byte(value&(1<<step-1)) << usedBits
		value >>= step
		width -= step
		w.bitCount += step
	}
}

func (w *bitWriter) writeFlag(isSet bool) {
	if isSet {
		w.writeBits(1, 1)
	} else {
		w.writeBits(0, 1)
	}
}

// writeVarint writes a non-negative value as an unsigned varint.
func (w *bitWriter) writeVarint(value int64) {
	var buffer [binary.MaxVarintLen64]byte
	for _, b := range binary.AppendUvarint(buffer[:0], uint64(value)) {
		w.writeBits(uint64(b), 8)
	}
}

// writeOffsets writes the count, a Rice parameter and the Rice codes of the gaps between offsets. The first is at least
// start, and each other exceeds its predecessor by at least minDelta.
func (w *bitWriter) writeOffsets(offsets []int64, start, minDelta int64) {
	w.writeVarint(int64(len(offsets)))
	if len(offsets) == 0 {
		return
	}
	parameter := chooseRiceParameter(len(offsets), offsets[len(offsets)-1]-start-int64(len(offsets)-1)*minDelta)
	w.writeBits(uint64(parameter), riceParameterBits)
	for _, offset := range offsets {
		gap := uint64(offset - start)
		w.writeBits(0, int(gap>>parameter))
		w.writeFlag(true)
		w.writeBits(gap, parameter)
		start = offset + minDelta
	}
}

// chooseRiceParameter returns the parameter that minimizes the bound on the size of count gaps whose sum is gapSum.
func chooseRiceParameter(count int, gapSum int64) int {
	return max(bits.Len64(uint64(gapSum)/uint64(count))-1, 0)
}

// measureOffsetBits returns an upper bound on the Rice codes of count gaps whose sum is at most gapSum.
func measureOffsetBits(count int, gapSum int64) int {
	if count <= 0 {
		return 0
	}
	parameter := chooseRiceParameter(count, gapSum)
	return count*(parameter+1) + int(gapSum>>parameter)
}

// bitReader reads what a bitWriter wrote. After malformed input, isMalformed is set and every read returns zero.
type bitReader struct {
	bytes       []byte
	bitIndex    int
	isMalformed bool
}

func (r *bitReader) countRemainingBits() int64 { return int64(8*len(r.bytes) - r.bitIndex) }

func (r *bitReader) require(condition bool) bool {
	r.isMalformed = r.isMalformed || !condition
	return !r.isMalformed
}

func (r *bitReader) readBits(width int) (value uint64) {
	if !r.require(int64(width) <= r.countRemainingBits()) {
		return 0
	}
	for i := range width {
		value |= uint64(r.bytes[r.bitIndex/8]>>(r.bitIndex%8)&1) << i
		r.bitIndex++
	}
	return value
}

func (r *bitReader) readFlag() bool { return r.readBits(1) == 1 }

// ReadByte implements [io.ByteReader], for [binary.ReadUvarint].
func (r *bitReader) ReadByte() (byte, error) { return byte(r.readBits(8)), nil }

// readDelta returns base plus the next varint. A sum above limit is malformed.
func (r *bitReader) readDelta(base, limit int64) int64 {
	delta, err := binary.ReadUvarint(r)
	if !r.require(err == nil && base <= limit && delta <= uint64(limit-base)) {
		return 0
	}
	return base + int64(delta)
}

// readCount returns the next varint, which counts elements of at least minBits each.
func (r *bitReader) readCount(minBits int64) int64 {
	return r.readDelta(0, r.countRemainingBits()/minBits)
}

// readOffsets is the inverse of writeOffsets. An offset that is not below end is malformed.
func (r *bitReader) readOffsets(start, end, minDelta int64) (offsets []int64) {
	count := r.readCount(1)
	if count == 0 {
		return nil
	}
	parameter := int(r.readBits(riceParameterBits))
	offsets = make([]int64, 0, count)
	for range count {
		var quotient uint64
		for !r.readFlag() && !r.isMalformed {
			quotient++
		}
		gap := quotient<<parameter | r.readBits(parameter)
		if !r.require(quotient <= math.MaxInt64>>parameter && gap < uint64(end-start)) {
			return nil
		}
		offsets = append(offsets, start+int64(gap))
		start += int64(gap) + minDelta
	}
	return offsets
}
