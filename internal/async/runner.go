package async

import (
	"context"
	"sync"
	"sync/atomic"
)

// Runner runs each function on a goroutine of its own, and keeps one that has finished for the next. A request's calls are deep,
// so a new goroutine grows its stack several times: 12% of the CPU time of bench's commits scenario.
type Runner struct {
	ctx        context.Context
	goroutines *sync.WaitGroup
	next       chan func()
	hasIdle    atomic.Bool
}

// NewRunner returns a Runner whose goroutines are in goroutines. The idle one ends with ctx.
func NewRunner(ctx context.Context, goroutines *sync.WaitGroup) *Runner {
	return &Runner{ctx: ctx, goroutines: goroutines, next: make(chan func())}
}

// Go starts f, and never blocks.
func (r *Runner) Go(f func()) {
	select {
	case r.next <- f:
	default:
		r.goroutines.Go(func() {
			for ; f != nil; f = r.waitForNext() {
				f()
			}
		})
	}
}

// waitForNext returns nil if the goroutine must end.
func (r *Runner) waitForNext() (f func()) {
	if r.hasIdle.Swap(true) {
		return nil
	}
	defer r.hasIdle.Store(false)
	select {
	case f = <-r.next:
	case <-r.ctx.Done():
	}
	return f
}
