package kafka

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
)

// internedKeys is a fixed-size, set-associative cache of header keys. Keys repeat on every record, and a string must not
// alias memory that can be released. A cache hit takes no allocation or lock, and unique keys only cause evictions.
// Without it, bench's headers scenario takes 8% more CPU time with a 128 MiB live heap.
var (
	internedKeys [256][internWays]atomic.Pointer[internedKey]
	internSeed   = maphash.MakeSeed()
)

const (
	internWays     = 4
	maxInternedLen = 256
	maxExactLen    = 16 // up to this length, a fingerprint contains every byte of its key
)

type internedKey struct {
	fingerprint
	text string
}

// fingerprint is a two-word digest of a key, which is faster to hash and compare than the key's bytes.
type fingerprint struct{ head, tail uint64 }

// internKey returns key as a string, from internedKeys if it is cached.
func internKey(key []byte) string {
	var digest fingerprint
	switch n := len(key); {
	case n == 0 || n > maxInternedLen:
		return string(key)
	case n > maxExactLen:
		digest.head = maphash.Bytes(internSeed, key)
	case n >= 8:
		digest = fingerprint{binary.LittleEndian.Uint64(key), binary.LittleEndian.Uint64(key[n-8:])}
	case n >= 4:
		digest = fingerprint{uint64(binary.LittleEndian.Uint32(key)), uint64(binary.LittleEndian.Uint32(key[n-4:]))}
	default:
		digest = fingerprint{uint64(key[0])<<8 | uint64(key[n/2]), uint64(key[n-1])}
	}
	const goldenRatio = 0x9E3779B97F4A7C15 // multiplying by it carries every bit into the top byte
	set := &internedKeys[(digest.head*goldenRatio+digest.tail)*goldenRatio>>56]
	for way := range set {
		cached := set[way].Load()
		if cached == nil {
			return storeKey(&set[way], digest, key)
		}
		if cached.fingerprint == digest && len(cached.text) == len(key) && (len(key) <= maxExactLen || cached.text == string(key)) {
			return cached.text
		}
	}
	return storeKey(&set[rand.IntN(internWays)], digest, key)
}

func storeKey(slot *atomic.Pointer[internedKey], digest fingerprint, key []byte) string {
	entry := &internedKey{digest, string(key)}
	slot.Store(entry)
	return entry.text
}
