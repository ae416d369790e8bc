package kconsumer

// SetRetainedBytes reports how much memory the application still holds of the records that it has polled, as in a work queue.
// That then counts against MaxBufferedBytes: the consumer prefetches less, down to an eighth of the limit. Poll keeps returning
// records, so the application must bound its own queue, for example with [Consumer.Pause]. A negative byteCount counts as 0.
func (c *Consumer) SetRetainedBytes(byteCount int) { c.fetcher.SetRetainedBytes(max(byteCount, 0)) }
