package listener

import "time"

// clock is the scheduler's source of time.
type clock interface {
	// now returns the monotonic time since an arbitrary origin.
	now() time.Duration

	// afterFunc calls f after delay, never concurrently with a scheduler method. A timer that has expired may still
	// call f after it is stopped.
	afterFunc(delay time.Duration, f func()) (stop func() bool)
}

// systemClock is the clock of package time.
type systemClock struct {
	origin      time.Time
	runCallback func(func()) // serializes a timer's callback with the other calls of the scheduler
}

func (c systemClock) now() time.Duration { return time.Since(c.origin) }

func (c systemClock) afterFunc(delay time.Duration, f func()) (stop func() bool) {
	return time.AfterFunc(delay, func() { c.runCallback(f) }).Stop
}

// deadlineTimer calls a function at a deadline that may move. The zero value is stopped.
type deadlineTimer struct {
	deadline time.Duration
	stopFunc func() bool // nil if it is stopped
	version  int
}

// reset replaces the deadline and the callback.
func (t *deadlineTimer) reset(c clock, deadline time.Duration, callback func()) {
	if t.isRunning() && t.deadline == deadline {
		return
	}
	t.stop()
	version := t.version
	t.deadline = deadline
	t.stopFunc = c.afterFunc(deadline-c.now(), func() {
		if t.version == version {
			t.stopFunc = nil
			callback()
		}
	})
}

func (t *deadlineTimer) isRunning() bool { return t.stopFunc != nil }

func (t *deadlineTimer) stop() {
	if t.isRunning() {
		t.stopFunc()
		t.stopFunc = nil
		t.version++
	}
}
