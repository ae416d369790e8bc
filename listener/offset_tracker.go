package listener

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// offsetTracker computes the offset and the finished set to commit for one partition. It stores nothing for a finished
// record or a gap in the log, so its size depends only on the number of unfinished records.
//
// The caller checks hasCapacity and calls track for each record in offset order, calls finish in any order, and commits
// the result of takeSnapshot. It serializes all calls. A task whose done flag is set already counts as finished.
type offsetTracker struct {
	oldest, newest *task // the ends of the list of unfinished tasks
	taskCount      int
	trackedEnd     int64 // the offset after the last tracked record
	finishedEnd    int64 // the offset after the highest finished record
	epochs         []epochStart

	skippedOffsets []int64              // ascending
	retries        map[int64]savedRetry // of tracked tasks

	// inherited is what a previous owner finished. It applies to the offsets from trackedEnd on.
	inherited inheritedSet
}

// trackerEntry is a task's node in its offsetTracker's list.
type trackerEntry struct{ older, newer *task }

// keyUsage describes the keys of a partition's unfinished records under ByKey. It is zero under any other order.
type keyUsage struct {
	keyCount         int
	repeatedKeyCount int // keys with more than one unfinished record
}

// newOffsetTracker ignores inherited if startOffset is before it, since that is a replay.
func newOffsetTracker(startOffset int64, inherited finishedSet) offsetTracker {
	if startOffset < inherited.start {
		inherited = finishedSet{}
	}
	return offsetTracker{
		trackedEnd: startOffset, finishedEnd: inherited.end,
		skippedOffsets: inherited.skippedOffsets, inherited: newInheritedSet(inherited),
	}
}

// hasCapacity reports whether, with t tracked, the finished set fits in a commit whichever tasks finish. It may do so
// with an offset for each unfinished record, or with an entry for each key.
func (o *offsetTracker) hasCapacity(t *task, keys keyUsage) bool {
	if o.oldest == nil || t.record.Offset < o.inherited.end {
		return true
	}
	shape := setShape{span: t.record.Offset + 1 - o.oldest.record.Offset, incompleteCount: o.taskCount + 1, epochCount: len(o.epochs)}
	if shape.fitsInCommit() {
		return true
	}
	shape.incompleteCount = keys.keyCount + 1
	shape.blockedKeyCount = keys.repeatedKeyCount + 1
	return keys.keyCount > 0 && shape.fitsInCommit()
}

// track adds the next record. It returns false if that record was skipped, or a previous owner finished it. The caller
// calls compactInherited after a series of calls.
func (o *offsetTracker) track(t *task) (isUnfinished bool) {
	offset := t.record.Offset
	epoch := t.record.LeaderEpoch.Int32()
	isFinished := containsOffset(o.skippedOffsets, offset) || offset < o.inherited.end && o.checkInherited(t)
	if len(o.epochs) == 0 || o.epochs[len(o.epochs)-1].epoch != epoch {
		o.epochs = append(o.epochs, epochStart{offset, epoch})
		o.trimEpochs()
	}
	o.trackedEnd = offset + 1
	if isFinished {
		return false
	}
	t.older = o.newest
	t.isTracked = true
	if o.newest == nil {
		o.oldest = t
	} else {
		o.newest.newer = t
	}
	o.newest = t
	o.taskCount++
	if len(o.inherited.retries) > 0 {
		if retry, found := o.inherited.retries[offset]; found {
			o.saveRetry(t, retry)
		}
	}
	return true
}

// compactInherited frees the memory that track needed to read the inherited set.
func (o *offsetTracker) compactInherited() {
	if o.trackedEnd >= o.inherited.end {
		o.inherited = inheritedSet{}
	}
	o.inherited.compact()
}

// hasStateFrom reports whether a record from offset on may be finished, skipped or retried already.
func (o *offsetTracker) hasStateFrom(offset int64) bool {
	return offset < o.inherited.end || len(sliceOffsets(o.skippedOffsets, offset, math.MaxInt64)) > 0
}

// finishThrough finishes the records from trackedEnd to offset, which has the given leader epoch. It requires that no task is
// tracked, and that hasStateFrom is false for them.
func (o *offsetTracker) finishThrough(offset int64, epoch int32) {
	o.epochs = []epochStart{{offset, epoch}}
	o.trackedEnd = offset + 1
	o.finishedEnd = max(o.finishedEnd, o.trackedEnd)
}

// checkInherited reports whether a previous owner finished the record. It drops an inherited set that does not match the log.
func (o *offsetTracker) checkInherited(t *task) bool {
	o.inherited.expand()
	status := o.inherited.lookUp(t.record.Offset, t.record.LeaderEpoch.Int32(), t.record.Key)
	switch status {
	case statusMismatch:
		o.dropInherited()
	case statusBlocked:
		o.inherited.blockedRecordCount = max(o.inherited.blockedRecordCount-1, 0)
	case statusFinished, statusIncomplete:
	}
	return status == statusFinished
}

// dropInherited discards all state beyond the tracked records.
func (o *offsetTracker) dropInherited() {
	o.inherited = inheritedSet{}
	o.finishedEnd = min(o.finishedEnd, o.trackedEnd)
	o.skippedOffsets = sliceOffsets(o.skippedOffsets, 0, o.trackedEnd)
}

// finish removes a task. It ignores one that is not tracked.
func (o *offsetTracker) finish(t *task) {
	if !t.isTracked {
		return
	}
	o.finishedEnd = max(o.finishedEnd, t.record.Offset+1)
	o.unlink(t)
	o.trimEpochs()
}

// skipOutOfOrder finishes a task that is not tracked yet, or that is ordered after an unfinished one. It returns false
// if maxSkippedCount such tasks are beyond the committed offset already.
func (o *offsetTracker) skipOutOfOrder(t *task) bool {
	skipped := sliceOffsets(o.skippedOffsets, o.findFirstUnfinished(), math.MaxInt64)
	if len(skipped) >= maxSkippedCount {
		return false
	}
	o.skippedOffsets = slices.Sorted(slices.Values(append(skipped, t.record.Offset)))
	if t.isTracked {
		o.unlink(t)
	}
	return true
}

// saveRetry adds a task's retry state to later snapshots. It ignores a task that is not tracked.
func (o *offsetTracker) saveRetry(t *task, retry savedRetry) {
	if !t.isTracked {
		return
	}
	if o.retries == nil {
		o.retries = map[int64]savedRetry{}
	}
	o.retries[t.record.Offset] = retry
}

// findRetry returns the retry state that is saved for a tracked offset, by this owner or a previous one.
func (o *offsetTracker) findRetry(offset int64) (retry savedRetry, found bool) {
	if len(o.retries) > 0 {
		retry, found = o.retries[offset]
	}
	return retry, found
}

// countRetries returns an upper bound on the retry states in a snapshot.
func (o *offsetTracker) countRetries() int { return len(o.retries) + o.inherited.retryCount }

// allTasks yields the tracked tasks in offset order.
func (o *offsetTracker) allTasks(yield func(*task) bool) {
	for t := o.oldest; t != nil; t = t.newer {
		if !yield(t) {
			return
		}
	}
}

// truncate discards all state from offset on, because other records will arrive at those offsets.
func (o *offsetTracker) truncate(offset int64) {
	o.untrackFrom(offset)
	o.dropInherited()
}

// evictFrom removes the tasks from offset on, because the same records will arrive again. Their state becomes inherited.
func (o *offsetTracker) evictFrom(offset int64) {
	set, _ := o.takeSnapshot()
	set.epochs = slices.Clone(set.epochs)
	set.retries = maps.Clone(set.retries)
	o.untrackFrom(offset)
	for t := range o.allTasks {
		if t.record.Offset < set.end && !containsOffset(set.incompleteOffsets, t.record.Offset) {
			set.blockedRecordCount = max(set.blockedRecordCount-1, 0)
		}
	}
	set.incompleteOffsets = sliceOffsets(set.incompleteOffsets, o.trackedEnd, set.end)
	o.inherited = newInheritedSet(set)
	o.retries = maps.Collect(maps.All(o.retries)) // a map does not shrink
	o.finishedEnd = max(o.finishedEnd, set.end)
}

func (o *offsetTracker) untrackFrom(offset int64) {
	for o.newest != nil && o.newest.record.Offset >= offset {
		o.unlink(o.newest)
	}
	o.trackedEnd = min(o.trackedEnd, offset)
	o.epochs = slices.DeleteFunc(o.epochs, func(start epochStart) bool { return start.offset >= offset })
}

// findOldestTask returns the first unfinished task, or nil.
func (o *offsetTracker) findOldestTask() *task {
	for t := range o.allTasks {
		if !t.done.Load() {
			return t
		}
	}
	return nil
}

// findFirstUnfinished returns the lowest offset that is not known to be finished.
func (o *offsetTracker) findFirstUnfinished() int64 {
	if t := o.findOldestTask(); t != nil {
		return t.record.Offset
	}
	return o.trackedEnd
}

// takeSnapshot returns the finished set, whose start is the offset to commit, and the leader epoch at that offset or -1.
// The set is valid until the next call of another method.
func (o *offsetTracker) takeSnapshot() (set finishedSet, epoch int32) {
	set = finishedSet{start: o.findFirstUnfinished(), end: o.finishedEnd, epochs: o.epochs, retries: o.retries}
	for t := o.newest; t != nil && t.record.Offset >= set.end; t = t.older {
		// The done flag is set by a worker that has not released its claim.
		if _, hasRetry := o.findRetry(t.record.Offset); hasRetry || t.done.Load() {
			set.end = t.record.Offset + 1
		}
	}
	set.end = max(set.end, set.start)
	var unfinished []*task
	for t := o.oldest; t != nil && t.record.Offset < set.end; t = t.newer {
		if t.record.Offset >= set.start && !t.done.Load() {
			unfinished = append(unfinished, t)
		}
	}
	var inherited inheritedSet
	if o.trackedEnd < o.inherited.end {
		inherited = o.inherited
		inherited.expand()
		if len(inherited.retries) > 0 {
			set.retries = maps.Clone(inherited.retries)
			maps.Copy(set.retries, o.retries)
		}
		inherited.incompleteOffsets = sliceOffsets(inherited.incompleteOffsets, o.trackedEnd, set.end)
		set.epochs = inherited.epochs
	}
	o.listUnfinished(&set, unfinished, inherited.finishedSet)
	set.skippedOffsets = sliceOffsets(o.skippedOffsets, set.start, math.MaxInt64)
	set.truncate(set.end)
	epoch, _ = findEpoch(o.epochs, set.start)
	return set, epoch
}

// listUnfinished adds tasks, and the untracked part of inherited, to set. It lists each task's offset if that fits in a
// commit, and otherwise each key's first.
func (o *offsetTracker) listUnfinished(set *finishedSet, tasks []*task, inherited finishedSet) {
	shape := setShape{
		span: set.end - set.start, epochCount: len(set.epochs),
		incompleteCount: len(tasks) + len(inherited.incompleteOffsets), blockedKeyCount: len(inherited.blockedKeys),
	}
	listsKeys := !shape.fitsInCommit()
	blocked := map[uint32]blockedKey{}
	for _, key := range inherited.blockedKeys {
		blocked[key.checksum] = blockedKey{max(key.offset, o.trackedEnd), key.checksum, key.isVerifiable && key.offset >= o.trackedEnd}
	}
	firstOffsets := map[uint32]int64{}
	for _, t := range tasks {
		if listsKeys && t.isOrderedByKey {
			checksum := computeKeyChecksum(t.record.Key)
			if first, isRepeated := firstOffsets[checksum]; isRepeated {
				blocked[checksum] = blockedKey{first, checksum, true}
				set.blockedRecordCount++
				continue
			}
			firstOffsets[checksum] = t.record.Offset
		}
		set.incompleteOffsets = append(set.incompleteOffsets, t.record.Offset)
	}
	set.incompleteOffsets = append(set.incompleteOffsets, inherited.incompleteOffsets...)
	set.blockedRecordCount += inherited.blockedRecordCount
	set.blockedKeys = slices.SortedFunc(maps.Values(blocked), func(a, b blockedKey) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.checksum, b.checksum))
	})
}

func (o *offsetTracker) unlink(t *task) {
	older, newer := t.older, t.newer
	if older == nil {
		o.oldest = newer
	} else {
		older.newer = newer
	}
	if newer == nil {
		o.newest = older
	} else {
		newer.older = older
	}
	if len(o.retries) > 0 {
		delete(o.retries, t.record.Offset)
		if len(o.retries) == 0 {
			o.retries = nil
		}
	}
	o.taskCount--
	t.trackerEntry = trackerEntry{}
	t.isTracked = false
}

// trimEpochs removes the epochs that end before the oldest unfinished task.
func (o *offsetTracker) trimEpochs() {
	for len(o.epochs) > 1 && (o.oldest == nil || o.epochs[1].offset <= o.oldest.record.Offset) {
		o.epochs = o.epochs[1:]
	}
}
