package saramacompat

// ioMutex is a mutex that may be held across I/O. A goroutine that waits for a sync.Mutex would stop the clock of
// testing/synctest, so an application's test would hang whenever the holder backs off.
type ioMutex chan struct{}

func newIOMutex() ioMutex { return make(ioMutex, 1) }

func (m ioMutex) Lock()   { m <- struct{}{} }
func (m ioMutex) Unlock() { <-m }
