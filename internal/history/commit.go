package history

import (
	"encoding/base64"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// metadataLimit is the default of a broker's offset.metadata.max.bytes.
const metadataLimit = 4096

// commit is the set of records that a Stored event declares finished: those below offset, and those below endOffset that are
// neither in incompleteOffsets nor in blockedKeys.
type commit struct {
	offset, endOffset int64
	incompleteOffsets []int64
	blockedKeys       map[uint32]int64 // the first unfinished offset, by the key's CRC-32
}

// covers takes the key as Event.Key has it.
func (c commit) covers(offset int64, quotedKey string) bool {
	_, isIncomplete := slices.BinarySearch(c.incompleteOffsets, offset)
	if len(c.blockedKeys) > 0 {
		checksum := uint32(math.MaxUint32)
		if key, err := strconv.Unquote(quotedKey); err == nil {
			checksum = crc32.ChecksumIEEE([]byte(key))
		}
		first, isBlocked := c.blockedKeys[checksum]
		isIncomplete = isIncomplete || isBlocked && offset >= first
	}
	return offset < c.offset || offset < c.endOffset && !isIncomplete
}

// Covers reports whether the Stored event e declares the record at offset finished. quotedKey is as in Event.Key.
func (e Event) Covers(offset int64, quotedKey string) bool {
	stored, _ := decodeCommit(e) // a malformed set covers nothing
	return stored.covers(offset, quotedKey)
}

// decodeCommit decodes a Stored event, up to the blocked keys. It shares no code with the listener, so that an encoding bug
// there is detected.
func decodeCommit(e Event) (commit, error) {
	text, found := kafka.Offset{Metadata: e.Metadata}.Field("finished")
	if !found {
		return commit{offset: e.Offset}, nil
	}
	text, isSecondVersion := strings.CutPrefix(text, "2.")
	encoded, err := base64.RawURLEncoding.DecodeString(text)
	in := &bitSource{encoded: encoded, err: err}
	start := in.takeVarint()
	c := commit{offset: e.Offset, endOffset: start + in.takeVarint()}
	for numberCount := 2 * in.takeVarint(); numberCount > 0 && in.err == nil; numberCount-- { // the epochs
		in.takeVarint()
	}
	if isSecondVersion {
		c.incompleteOffsets = in.takeOffsets(start, 1)
		c.blockedKeys = map[uint32]int64{}
		for _, offset := range in.takeOffsets(start, 0) {
			c.blockedKeys[uint32(in.take(33))] = offset // the last bit is a flag
		}
	}
	for offset := start; !isSecondVersion && in.err == nil && in.index < 8*len(encoded); {
		offset += in.takeVarint()
		c.incompleteOffsets = append(c.incompleteOffsets, offset)
	}
	if in.err != nil || start > e.Offset {
		return commit{offset: e.Offset}, errors.Join(errors.New("the finished set is malformed"), in.err)
	}
	return c, nil
}

// bitSource yields the bits of encoded, least significant first, and zeros after an error.
type bitSource struct {
	encoded []byte
	index   int
	err     error
}

func (s *bitSource) take(bitCount int64) (value int64) {
	for shift := int64(0); shift < bitCount && s.err == nil; shift++ {
		if s.index == 8*len(s.encoded) {
			s.err = io.ErrUnexpectedEOF
			return 0
		}
		value += int64(s.encoded[s.index>>3]>>(s.index&7)&1) << shift
		s.index++
	}
	return value
}

func (s *bitSource) takeVarint() (value int64) {
	for shift, hasMore := 0, true; hasMore; shift += 7 {
		value += s.take(7) << shift
		hasMore = s.take(1) == 1
	}
	return value
}

// takeOffsets decodes a count, a Rice parameter, and gaps that exclude minDelta.
func (s *bitSource) takeOffsets(next, minDelta int64) (offsets []int64) {
	count := s.takeVarint()
	parameter := s.take(6 * min(count, 1))
	for int64(len(offsets)) < count && s.err == nil {
		if s.take(1) == 0 {
			next += 1 << parameter
			continue
		}
		next += s.take(parameter)
		offsets = append(offsets, next)
		next += minDelta
	}
	return offsets
}

// checkMetadata checks the size and the finished set of e.Metadata, and sets p.commit.
func (c *checker) checkMetadata(p *partition, e Event) {
	c.MaxMetadataBytes = max(c.MaxMetadataBytes, len(e.Metadata))
	if len(e.Metadata) > metadataLimit {
		c.addViolation(MetadataFits, e, "the metadata has %d bytes", len(e.Metadata))
	}
	var err error
	p.commit, err = decodeCommit(e)
	if err != nil {
		c.addViolation(ValidFinishedSet, e, "%v", err)
	}
	for offset := range p.unfinished(&p.readable, p.commit.endOffset) {
		if offset >= e.Offset && p.commit.covers(offset, p.writes[offset].Key) {
			c.addViolation(ValidFinishedSet, e, "offset %d is not finished", offset)
			return
		}
	}
}
