package listener

// IsInDirectDispatch reports whether l's handler is running without tasks.
func IsInDirectDispatch(l *Listener) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.direct != nil
}

// MarkHandlerFast erases the slow calls from l's speedMeter.
func MarkHandlerFast(l *Listener) {
	l.withLock(func() { l.handlerSpeed.credit = maxSpeedCredit })
}
