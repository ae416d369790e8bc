package batch

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"weak"
)

// Buffer is a pooled, reference-counted byte slice. If a reference is never released, the garbage collector frees it.
type Buffer struct {
	Bytes []byte
	refs  atomic.Int32
	pool  *Pool
	self  weak.Pointer[Buffer] // set when it first returns to the pool
}

// Pool reuses released buffers. It is safe for concurrent use, and the zero value keeps none.
//
// It holds them weakly. So the garbage collector frees those of an idle consumer, and does not count them as live heap, which
// would raise its goal by twice their size.
type Pool struct {
	MaxIdleBytes int

	mu        sync.Mutex
	idle      [classCount][]weak.Pointer[Buffer]
	idleBytes int // includes buffers that have been collected
	nextEvict int // the size class that loses a buffer when the pool is full
}

// Sizes are rounded up to one of eight classes per power of two, so at most an eighth of a buffer is unused.
const (
	stepBits   = 3
	classCount = 32 << stepBits
)

// computeSizeClass returns the pool index for n elements, and the capacity of that pool's slices.
func computeSizeClass(n int) (class, capacity int) {
	last := max(n, 1) - 1
	shift := max(bits.Len(uint(last))-stepBits-1, 0)
	class = shift<<stepBits + last>>shift
	return class, computeCapacity(class)
}

func computeCapacity(class int) int {
	shift := max(class>>stepBits-1, 0)
	return (class - shift<<stepBits + 1) << shift
}

// NewBuffer returns a buffer of n bytes with undefined contents, and one reference to it.
func (p *Pool) NewBuffer(n int) *Buffer {
	class, capacity := computeSizeClass(n)
	b := p.takeIdle(class)
	if b == nil {
		b = &Buffer{Bytes: make([]byte, capacity), pool: p}
	}
	b.Bytes = b.Bytes[:n]
	b.refs.Store(1)
	return b
}

func (p *Pool) takeIdle(class int) (b *Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for b == nil && len(p.idle[class]) > 0 {
		b = p.popIdle(class).Value()
	}
	return b
}

func (p *Pool) popIdle(class int) weak.Pointer[Buffer] {
	last := len(p.idle[class]) - 1
	pointer := p.idle[class][last]
	p.idle[class] = p.idle[class][:last]
	p.idleBytes -= computeCapacity(class)
	return pointer
}

func (p *Pool) addIdle(b *Buffer) {
	class, capacity := computeSizeClass(cap(b.Bytes))
	if capacity > p.MaxIdleBytes {
		return
	}
	if b.self == (weak.Pointer[Buffer]{}) {
		b.self = weak.Make(b)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.idleBytes+capacity > p.MaxIdleBytes {
		p.nextEvict = (p.nextEvict + 1) % classCount
		if len(p.idle[p.nextEvict]) > 0 {
			p.popIdle(p.nextEvict)
		}
	}
	p.idle[class] = append(p.idle[class], b.self)
	p.idleBytes += capacity
}

// Release drops one reference.
func (b *Buffer) Release() {
	if b.refs.Add(-1) == 0 {
		poison(b.Bytes)
		b.pool.addIdle(b)
	}
}
