package kconsumer

import "time"

// Watermarks is the bounds of a partition's log, as a broker last reported them.
type Watermarks struct {
	// LogStart is the offset of the oldest record. Only a Fetch response has it, so it is -1 before the first, and does
	// not advance while the partition is paused.
	LogStart int64
	// LastStable is the offset at which reading stops: that of the first open transaction under ReadCommitted, and
	// otherwise High.
	LastStable int64
	// High is the high watermark. It is at most 10 seconds old while the leader responds.
	High int64
}

// CurrentWatermarks returns the cached bounds of an assigned partition's log, with no I/O. They are known at the latest
// when Poll has returned one of its records; until then each is -1. To request them instead, call
// [Consumer.BeginningOffsets] and [Consumer.HighWatermarks].
func (c *Consumer) CurrentWatermarks(tp TopicPartition) (watermarks Watermarks, known bool) {
	watermarks = Watermarks{LogStart: -1, LastStable: -1, High: -1}
	c.update(func(time.Time) {
		if p, err := c.state.FindAssigned(tp); err == nil {
			ends := p.EndOffsets()
			watermarks = Watermarks{LogStart: ends.LogStart, LastStable: ends.Fetchable, High: ends.HighWatermark}
		}
	})
	return watermarks, watermarks.High >= 0
}
