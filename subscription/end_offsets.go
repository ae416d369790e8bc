package subscription

import "time"

// EndOffsets is the ends of a partition's log, as a broker reported them.
type EndOffsets struct {
	LogStart      int64 // -1 if the response has none
	HighWatermark int64
	// Fetchable is the offset at which a fetch stops: the last stable offset under read_committed, and otherwise the high
	// watermark.
	Fetchable int64
}

// UnknownEndOffsets is the value for a partition that no broker has reported on.
var UnknownEndOffsets = EndOffsets{LogStart: -1, HighWatermark: -1, Fetchable: -1}

// EndOffsetsUpdate is the end offsets from one response.
type EndOffsetsUpdate struct {
	EndOffsets
	SentAt     time.Time
	ReceivedAt time.Time
	AsOf       time.Time // the latest time at which the broker may have read them
	IsListed   bool      // they are from ListOffsets, which identifies the topic only by name
}

type endOffsetsCache struct {
	offsets    EndOffsets
	receivedAt time.Time
	asOf       time.Time
	isFetched  bool // a Fetch response has had them, so the topic ID was current
}

// EndOffsets returns the latest end offsets from a Fetch or ListOffsets response, or UnknownEndOffsets.
func (p *Partition) EndOffsets() EndOffsets { return p.ends.offsets }

// EndOffsetsAge returns the time since a broker last confirmed p's end offsets, or else since p's first request.
func (p *Partition) EndOffsetsAge(now time.Time) time.Duration {
	if p.ends.asOf.IsZero() {
		return now.Sub(p.start.consumerStart)
	}
	return now.Sub(p.ends.asOf)
}

// UpdateEndOffsets stores the end offsets from a response. If its request was sent before the previous response was
// received, either could be the more recent, so the higher offsets are kept.
func (p *Partition) UpdateEndOffsets(update EndOffsetsUpdate) {
	cache, ends := &p.ends, update.EndOffsets
	if ends.LogStart < 0 {
		ends.LogStart = cache.offsets.LogStart
	}
	if !update.SentAt.After(cache.receivedAt) {
		ends.LogStart = max(ends.LogStart, cache.offsets.LogStart)
		ends.HighWatermark = max(ends.HighWatermark, cache.offsets.HighWatermark)
		ends.Fetchable = max(ends.Fetchable, cache.offsets.Fetchable)
	}
	if position := p.consumed.position.Offset; position > cache.offsets.HighWatermark && position <= ends.HighWatermark {
		p.state.MarkProgress() // HasFinished may have become true
	}
	cache.offsets, cache.receivedAt = ends, update.ReceivedAt
	cache.isFetched = cache.isFetched || !update.IsListed
	if update.AsOf.After(cache.asOf) {
		cache.asOf = update.AsOf
	}
}

// Lag returns the number of offsets from the position to the high watermark. It is unknown if either is, and while the
// position is past the high watermark: the partition may then be reset to any offset.
func (p *Partition) Lag() (lag int64, known bool) {
	position, known := p.Position()
	if !known || position.Offset > p.ends.offsets.HighWatermark {
		return -1, false
	}
	return p.ends.offsets.HighWatermark - position.Offset, true
}

// HasFinished reports whether the work on every offset below highWatermark is done. A position that is past the log end,
// or that awaits leader epoch validation, is no evidence of that.
func (p *Partition) HasFinished(highWatermark int64) bool {
	position, known := p.Position()
	isInLog := known && p.fetch.state != AwaitingValidation && position.Offset <= max(highWatermark, p.ends.offsets.HighWatermark)
	return isInLog && p.Done().Offset >= highWatermark
}

// IsCaughtUp reports whether the work on every offset below the latest high watermark is done.
func (p *Partition) IsCaughtUp() bool { return p.HasFinished(p.ends.offsets.HighWatermark) }
