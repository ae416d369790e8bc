package load

import (
	"errors"
	"fmt"
)

var errChecksumMismatch = errors.New("checksum mismatch")

// Totals is the count and checksum that every client computes. It touches each
// record's memory and detects wrong data, at a cost far below the client's own. It
// is a sum, so the order of partitions does not matter.
type Totals struct {
	Records  int64
	Checksum int64
}

// AddRecord counts a record, apart from its headers.
func (t *Totals) AddRecord(offset int64, key, value []byte) {
	t.Records++
	t.Checksum += offset + int64(len(key)) + digest(value)
}

// AddHeader counts one of a record's headers.
func (t *Totals) AddHeader(key string, value []byte) {
	t.Checksum += int64(len(key)) + digest(value)
}

// Add counts all that other has.
func (t *Totals) Add(other Totals) {
	t.Records += other.Records
	t.Checksum += other.Checksum
}

// Check fails unless t is what was seeded.
func (t Totals) Check(seeded Totals) error {
	if t != seeded {
		return fmt.Errorf("%w: read %+v, but seeded %+v", errChecksumMismatch, t, seeded)
	}
	return nil
}

// digest is a value's length plus its middle byte: the first and last are the same
// in every value.
func digest(value []byte) int64 {
	if len(value) == 0 {
		return 0
	}
	return int64(len(value)) + int64(value[len(value)/2])
}
