package saramacompat

import (
	"sort"
	"sync"
	"sync/atomic"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// claim implements sarama.ConsumerGroupClaim, and keeps its partition's mark.
type claim struct {
	*partitionStream
	initialOffset int64
	loaded        kconsumer.Offset // the group's commit when the claim was created, if it had one
	isRevoked     atomic.Bool      // by a cooperative rebalance, so the session outlives it
	done          chan struct{}    // closed when ConsumeClaim has returned

	markMu      sync.Mutex
	mark        mark
	storedCount uint64 // the changeCount of the last mark that was committed
	isDiscarded bool   // no mark may be committed

	// These describe the records that the claim has received. The poll loop writes them, under markMu.
	ownership  kafka.Ownership // 0 until the first
	epochs     []epochStart
	nextOffset int64
}

// mark is the offset to commit. It is negative if there is none, or if ResetOffset was given OffsetOldest or OffsetNewest.
type mark struct {
	offset      int64
	metadata    string
	changeCount uint64
}

type epochStart struct {
	offset int64
	epoch  kconsumer.LeaderEpoch
}

func (c *claim) Topic() string        { return c.tp.Topic }
func (c *claim) Partition() int32     { return c.tp.Partition }
func (c *claim) InitialOffset() int64 { return c.initialOffset }

func (c *claim) markOffset(offset int64, metadata string) {
	c.markMu.Lock()
	if offset > c.mark.offset {
		c.mark = mark{offset, metadata, c.mark.changeCount + 1}
	}
	c.markMu.Unlock()
}

func (c *claim) resetOffset(offset int64, metadata string) {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	if offset <= c.mark.offset {
		c.mark = mark{offset, metadata, c.mark.changeCount + 1}
	}
}

// lowerMark replaces a mark beyond offset with one that needs no commit.
func (c *claim) lowerMark(offset int64) {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	if offset < c.mark.offset {
		c.mark = mark{offset: offset, changeCount: c.storedCount}
	}
}

// resolveMark replaces a negative mark from ResetOffset with the offset that it stands for.
func (c *claim) resolveMark(offset int64) {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	if c.mark.offset < 0 && c.mark.changeCount > 0 {
		c.mark.offset = offset
	}
}

func (c *claim) discardMarks() {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	c.isDiscarded = true
}

func (c *claim) getMark() mark {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	return c.mark
}

// findUncommitted returns the mark as an offset to commit, if it has changed since the last commit.
func (c *claim) findUncommitted() (offset kconsumer.Offset, changeCount uint64, found bool) {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	if c.isDiscarded || c.mark.changeCount == c.storedCount {
		return offset, 0, false
	}
	offset = kconsumer.Offset{Topic: c.tp.Topic, Partition: c.tp.Partition, Offset: c.mark.offset, Metadata: c.mark.metadata, Ownership: c.ownership}
	later := sort.Search(len(c.epochs), func(i int) bool { return c.epochs[i].offset >= offset.Offset })
	if later > 0 && offset.Offset <= c.nextOffset {
		offset.LeaderEpoch = c.epochs[later-1].epoch
	}
	return offset, c.mark.changeCount, true
}

func (c *claim) markStored(changeCount uint64) {
	c.markMu.Lock()
	defer c.markMu.Unlock()
	c.storedCount = changeCount
}

// hasRecords is for the poll loop.
func (c *claim) hasRecords() bool { return c.ownership != 0 }

// trackRecords keeps what a commit needs of records: their fencing token, and their leader epochs, with which the next owner
// detects a truncation. It returns false if they are from another log than the earlier ones.
func (c *claim) trackRecords(records kconsumer.Records) bool {
	last := records.At(records.Len() - 1)
	c.markMu.Lock()
	defer c.markMu.Unlock()
	if c.hasRecords() && c.ownership != last.Ownership {
		return false
	}
	c.ownership, c.nextOffset = last.Ownership, last.Offset+1
	isNewEpoch := func(r *kconsumer.Record) bool {
		return len(c.epochs) == 0 || c.epochs[len(c.epochs)-1].epoch != r.LeaderEpoch
	}
	if isNewEpoch(&last) { // epochs never decrease within a log
		for r := range records.All() {
			if isNewEpoch(&r) {
				c.epochs = append(c.epochs, epochStart{r.Offset, r.LeaderEpoch})
			}
		}
	}
	return true
}

// claimSet is a session's claims by topic, and then indexed by partition, with nil for the others. It is never modified.
type claimSet map[string][]*claim

func newClaimSet(claims []*claim) claimSet {
	set := claimSet{}
	for _, c := range claims {
		list := set[c.tp.Topic]
		if missingCount := int(c.tp.Partition) + 1 - len(list); missingCount > 0 {
			list = append(list, make([]*claim, missingCount)...)
		}
		list[c.tp.Partition] = c
		set[c.tp.Topic] = list
	}
	return set
}

func (s claimSet) list() (claims []*claim) {
	for _, list := range s {
		for _, c := range list {
			if c != nil {
				claims = append(claims, c)
			}
		}
	}
	return claims
}
