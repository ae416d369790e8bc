package kconsumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/offsetreset"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Seek makes offset the next that Poll returns from an assigned partition. Records from there on no longer count as
// returned, so a later seek forward skips them like any others. An offset past the log end moves to the end.
func (c *Consumer) Seek(tp TopicPartition, offset int64) error {
	return c.seek([]Offset{{Topic: tp.Topic, Partition: tp.Partition, Offset: offset}}, func(p *subscription.Partition, o Offset) {
		p.SkipTo(o.Offset)
	})
}

// SeekTo is Seek for offsets that carry their partition and leader epoch, such as ones from [Record.Next] that were
// stored elsewhere. If one is wrong, none is sought. One that is past the log end is treated like a commit that is: the
// partition goes back to its oldest record, or as far as AutoOffsetReset allows.
//
// If no unfinished record precedes an offset, its metadata is committed with it, as after MarkDone. If it has none, and what
// is done does not change, the last mark's metadata stays. Seek and the other Seek methods discard that.
func (c *Consumer) SeekTo(offsets ...Offset) error {
	return c.seek(offsets, (*subscription.Partition).SeekTo)
}

func (c *Consumer) seek(offsets []Offset, apply func(*subscription.Partition, Offset)) error {
	if err := c.checkAllowed(OpSeek); err != nil {
		return err
	}
	partitions := make([]TopicPartition, len(offsets))
	for i, o := range offsets {
		partitions[i] = o.TopicPartition()
		if o.Offset < 0 {
			err := errors.New("cannot seek to a negative offset: use SeekToBeginning or SeekToEnd")
			return &PartitionError{Topic: o.Topic, Partition: o.Partition, Offset: -1, Err: err}
		}
	}
	return c.forEachAssigned(partitions, func(i int, p *subscription.Partition) { apply(p, offsets[i]) })
}

// SeekToBeginning moves partitions to their oldest record. The offsets are listed in the background: to commit one
// without polling, wait for it with Position.
//
// As in Java, no arguments means all that are assigned, and so does a nil slice. An empty slice that is not nil, such as
// OnAssigned may get, moves none.
func (c *Consumer) SeekToBeginning(partitions ...TopicPartition) error {
	return c.requestReset(partitions, offsetreset.Request{Kind: offsetreset.ToLogStart})
}

// SeekToEnd is like SeekToBeginning, but moves past the newest record.
func (c *Consumer) SeekToEnd(partitions ...TopicPartition) error {
	return c.requestReset(partitions, offsetreset.Request{Kind: offsetreset.ToLogEnd})
}

// SeekToTime is like SeekToBeginning, but moves to the first record at or after t, or to the end if there is none.
func (c *Consumer) SeekToTime(t time.Time, partitions ...TopicPartition) error {
	return c.requestReset(partitions, offsetreset.Request{Kind: offsetreset.ToTime, Time: t})
}

func (c *Consumer) requestReset(partitions []TopicPartition, reset offsetreset.Request) error {
	if err := c.checkAllowed(OpSeek); err != nil {
		return err
	}
	seek := func(_ int, p *subscription.Partition) {
		p.RequestReset(reset)
		p.RequirePosition()
	}
	if partitions != nil {
		return c.forEachAssigned(partitions, seek)
	}
	return c.updateIfOpen(func(time.Time) error {
		err := errNothingAssigned
		for i, p := range c.state.All() {
			if p.IsAssigned() {
				seek(i, p)
				err = nil
			}
		}
		return err
	})
}

var errNothingAssigned = fmt.Errorf("no partition is assigned yet, so seek in OnAssigned: %w", ErrNotAssigned)

// Position returns the offset that Poll will return next from an assigned partition, and waits until that is known.
// In OnAssigned that is the start offset, and the first call requests those of all new partitions together.
func (c *Consumer) Position(ctx context.Context, tp TopicPartition) (offset int64, err error) {
	ctx, cancel := c.withAPITimeout(ctx)
	defer cancel()
	isKnown := false
	waitErr := c.waitUntil(ctx, func() bool {
		offset, isKnown, err = c.findPosition(tp)
		return isKnown || err != nil
	})
	if waitErr != nil {
		return -1, c.cluster.WrapContextError(ctx, c.cluster.Snapshot().Topics[tp.Topic].Err)
	}
	return offset, err
}

// findPosition returns tp's position, or an error that the application must act on, or else has the position requested.
func (c *Consumer) findPosition(tp TopicPartition) (offset int64, isKnown bool, err error) {
	p, err := c.state.FindAssigned(tp)
	if c.rootCtx.Err() != nil || err != nil && c.isClosing() {
		return -1, false, ErrClosed
	} else if err != nil {
		return -1, false, err
	}
	if position, isKnown := p.Position(); isKnown && p.FetchState() != subscription.AwaitingValidation {
		return position.Offset, true, nil
	}
	if err := c.state.Metadata().Topics[tp.Topic].Err; err != nil && !errclass.IsRetriable(err) {
		return -1, false, p.WrapError("", err)
	}
	c.state.RequireAllPositions(p)
	return -1, false, cmp.Or(c.state.FatalError(), p.PositionError())
}

// forEachAssigned applies f to all of the partitions, or to none if one is not assigned.
func (c *Consumer) forEachAssigned(partitions []TopicPartition, f func(int, *subscription.Partition)) error {
	return c.updateIfOpen(func(time.Time) error {
		assigned := make([]*subscription.Partition, len(partitions))
		for i, tp := range partitions {
			p, err := c.state.FindAssigned(tp)
			if err != nil {
				return err
			}
			assigned[i] = p
		}
		for i, p := range assigned {
			f(i, p)
		}
		return nil
	})
}
