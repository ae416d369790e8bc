package listener

import "sync"

// workerPool starts worker goroutines on demand, and wakes idle ones. One worker is woken at a time, and wakes the next
// if tasks remain, so no more run than are needed. The caller serializes all calls except waitForWakeup and waitForExit.
type workerPool struct {
	maxWorkers int
	runWorker  func()

	workerCount, idleCount, busyCount int

	isWaking  bool // a worker was started or woken, and has not yet called confirmWakeup
	isStopped bool
	wakeups   chan struct{}
	group     sync.WaitGroup
}

func newWorkerPool(maxWorkers int, runWorker func()) *workerPool {
	return &workerPool{maxWorkers: maxWorkers, runWorker: runWorker, wakeups: make(chan struct{}, 1)}
}

// wakeWorker wakes an idle worker or starts a new one, unless a wakeup is pending.
func (w *workerPool) wakeWorker() {
	switch {
	case w.isWaking || w.isStopped:
	case w.idleCount > 0:
		w.isWaking = true
		w.idleCount--
		w.wakeups <- struct{}{} // never blocks, because isWaking was false
	case w.workerCount < w.maxWorkers:
		w.isWaking = true
		w.workerCount++
		w.group.Go(w.runWorker)
	}
}

// confirmWakeup is called by a worker that has started or woken.
func (w *workerPool) confirmWakeup() { w.isWaking = false }

// markIdle is called by a worker before waitForWakeup.
func (w *workerPool) markIdle() { w.idleCount++ }

// waitForWakeup returns false once the pool is stopped.
func (w *workerPool) waitForWakeup() bool {
	_, isOpen := <-w.wakeups
	return isOpen
}

func (w *workerPool) beginJob() { w.busyCount++ }

func (w *workerPool) endJob() { w.busyCount-- }

func (w *workerPool) runningJobCount() int { return w.busyCount }

// removeWorker is called by a worker that exits before stop, so that it can be replaced.
func (w *workerPool) removeWorker() { w.workerCount-- }

// stop makes the workers exit once they are idle. It must be called once.
func (w *workerPool) stop() {
	w.isStopped = true
	close(w.wakeups)
}

func (w *workerPool) waitForExit() { w.group.Wait() }
