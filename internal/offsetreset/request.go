package offsetreset

import "time"

// Kind is a way to choose an offset with ListOffsets.
type Kind int

// The kinds of Request.
const (
	NoReset        Kind = iota // the position is known
	Undecided                  // there is no committed offset, and Policy.Decide has yet to be called
	ToLogStart                 // the log start offset
	ToLogEnd                   // the end offset under the consumer's isolation level
	ToTime                     // the first record at or after Time, or else the end offset
	ToLogEndAtTime             // the end offset as it was at Time
	ToPosition                 // From, or the log start offset if that is higher
	Fail                       // none: Cause is returned until the application seeks
)

// Request is a pending reset. The caller narrows it with each ListOffsets response, in this order:
//
//  1. For ToPosition, it lists the high watermark and calls WithHighWatermark.
//  2. If NeedsEndOffset, it lists the end offset and calls WithEndOffsetAt.
//  3. If NeedsTargetOffset, it lists the offset for Time, or the log start offset.
//  4. It calls Choose.
//
// The end offset comes before the target, so that a fallback to the end skips no record written between the two requests.
type Request struct {
	Kind Kind
	Time time.Time

	// Cause is set if the application did not ask for the reset, and From is then the position that it replaces.
	Cause error
	From  int64

	// IsPastEnd is true if From was above the high watermark.
	IsPastEnd bool
	// MaySkipRecords is true if no commit records an earlier start of the group, so that this one becomes its first. A new
	// partition skips nothing itself, but the older ones then start at the time that its commit records.
	MaySkipRecords bool

	ifPastEnd *Request // replaces ToPosition if From is above the high watermark

	highWatermark int64 // that From was above, if IsPastEnd
}

// ListedOffset is a partition's result in a ListOffsets response. Offset is -1 if no record matched.
type ListedOffset struct {
	Offset      int64
	Timestamp   int64
	LeaderEpoch int32 // of the leader that responded, or -1
}

const (
	// maxEndOffsetDelay is how long after Time the current end offset may stand for the end offset at Time. A search by time
	// depends on the producers' clocks, so it is used only if the leader was slow or unavailable.
	maxEndOffsetDelay = time.Second

	// maxClockSkew is how far in the future a record's timestamp may be, and still show when the record was written.
	maxClockSkew = time.Minute
)

// IsPending reports whether r is a reset at all.
func (r Request) IsPending() bool { return r.Kind != NoReset }

// MayMoveBack reports whether the reset may end below the current position.
func (r Request) MayMoveBack() bool {
	return r.Kind == ToLogStart || r.Kind == ToTime || r.Kind == ToPosition
}

// WithHighWatermark returns the request that applies to a log with that high watermark.
func (r Request) WithHighWatermark(highWatermark int64) Request {
	if r.ifPastEnd != nil && r.From > highWatermark {
		pastEnd := *r.ifPastEnd
		pastEnd.highWatermark = highWatermark
		return pastEnd
	}
	return r
}

// NeedsEndOffset reports whether Choose uses its end parameter.
func (r Request) NeedsEndOffset() bool { return r.Kind != ToLogStart && r.Kind != ToPosition }

// WithEndOffsetAt returns the request that applies if the end offset was received at now. A start at the end must not
// advance with that delay.
func (r Request) WithEndOffsetAt(now time.Time) Request {
	if r.Kind == ToLogEnd && !r.Time.IsZero() && now.Sub(r.Time) > maxEndOffsetDelay {
		r.Kind = ToLogEndAtTime
	}
	return r
}

// NeedsTargetOffset reports whether Choose uses its target parameter.
func (r Request) NeedsTargetOffset() bool { return r.Kind != ToLogEnd }

// SearchesByTime reports whether the target is the offset for Time. Otherwise it is the log start offset.
func (r Request) SearchesByTime() bool { return r.Kind == ToTime || r.Kind == ToLogEndAtTime }

// Choose returns the offset to reset to. If keepsPosition is true, the log has From, and the position stays.
func (r Request) Choose(target, end ListedOffset, now time.Time) (chosen ListedOffset, keepsPosition bool) {
	switch {
	case r.Kind == ToPosition:
		return target, r.From >= target.Offset
	case r.Kind == ToLogEnd && r.IsPastEnd:
		end.Offset = min(end.Offset, r.highWatermark) // the log may have grown since, even past From
		return end, false
	case r.Kind == ToLogEnd, target.Offset < 0:
		return end, false
	case r.Kind == ToLogEndAtTime && target.Offset > end.Offset:
		return end, false // the records in between were written later, whatever their timestamps
	case r.Kind == ToLogEndAtTime && target.Timestamp > now.Add(maxClockSkew).UnixMilli():
		return end, false // a record with such a timestamp could be anywhere in the log
	default:
		return target, false
	}
}
