package batch

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/pierrec/lz4/v4"
)

// The LZ4 frame format is read here, rather than by the library's stream reader, so that blocks decompress straight
// into their chunk. Its checksums are skipped: the batch's CRC covers the same bytes.
const (
	lz4Magic       = 0x184D2204
	lz4Window      = 64 << 10
	lz4MaxBlock    = 4 << 20
	lz4StoredBlock = 1 << 31

	lz4FlagDictionary    = 1 << 0
	lz4FlagContentSize   = 1 << 3
	lz4FlagBlockChecksum = 1 << 4
)

var errLZ4Header = errors.New("invalid frame header")

// eachLZ4Block visits the blocks of the frame at the start of src. A stored block is not compressed. Like Kafka's broker and
// Java consumer, it ignores everything after the frame's end mark.
func eachLZ4Block(src []byte, visit func(block []byte, stored bool) error) error {
	if len(src) < 7 || binary.LittleEndian.Uint32(src) != lz4Magic || src[4]>>6 != 1 || src[4]&lz4FlagDictionary != 0 {
		return errLZ4Header
	}
	flags := src[4]
	sizeIf := func(flag byte, size int) int { return size * int(flags&flag/flag) }
	for position := 7 + sizeIf(lz4FlagContentSize, 8); position+4 <= len(src); {
		word := binary.LittleEndian.Uint32(src[position:])
		if word == 0 {
			return nil
		}
		position += 4
		length := int(word &^ lz4StoredBlock)
		if length > len(src)-position {
			break
		}
		if err := visit(src[position:position+length], word&lz4StoredBlock != 0); err != nil {
			return err
		}
		position += length + sizeIf(lz4FlagBlockChecksum, 4)
	}
	return io.ErrUnexpectedEOF
}

func decompressLZ4(dst, src []byte) (n int, err error) {
	err = eachLZ4Block(src, func(block []byte, stored bool) error {
		if stored {
			if len(block) > len(dst)-n {
				return errShortBuffer
			}
			n += copy(dst[n:], block)
			return nil
		}
		size, err := lz4.UncompressBlockWithDict(block, dst[n:], dst[max(n-lz4Window, 0):n])
		if err != nil {
			return errShortBuffer // or corruption, which has the same error; measureLZ4 distinguishes them
		}
		n += size
		return nil
	})
	return n, err
}

var lz4ScratchPool = Pool{MaxIdleBytes: 2 * lz4MaxBlock}

func measureLZ4(src []byte, limit int) (n int, err error) {
	scratch := lz4ScratchPool.NewBuffer(lz4Window + lz4MaxBlock)
	defer scratch.Release()
	// A block's size does not depend on what its window holds.
	window, output := scratch.Bytes[:lz4Window], scratch.Bytes[lz4Window:]
	err = eachLZ4Block(src, func(block []byte, stored bool) (err error) {
		size := len(block)
		if !stored && n <= limit {
			size, err = lz4.UncompressBlockWithDict(block, output, window)
		}
		n += size
		return err
	})
	return n, err
}
