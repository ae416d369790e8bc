package kconsumer

import (
	"errors"
	"time"
)

// RewindDone is the reverse of [Consumer.MarkDone]: it counts the records from each offset on as not done, so that the
// next commit stores that offset, with its metadata. The position does not change, so only the partition's next owner, or
// a seek, reads those records again. It does no I/O, and ignores an offset beyond what is done.
//
// It requires Config.CommitMarkedOnly, because the next poll would otherwise count the records as done again. An offset
// gives ErrStale if its partition has been revoked or lost since it was read.
func (c *Consumer) RewindDone(offsets ...Offset) error {
	if err := c.checkAllowed(OpCommit); err != nil {
		return err
	}
	if !c.config.CommitMarkedOnly {
		return errors.New("RewindDone requires Config.CommitMarkedOnly")
	}
	return c.updateIfOpen(func(time.Time) error {
		var errs []error
		for _, o := range offsets {
			if err := c.rewindDone(o); err != nil {
				errs = append(errs, &PartitionError{Topic: o.Topic, Partition: o.Partition, Offset: o.Offset, Err: err})
			}
		}
		return errors.Join(errs...)
	})
}

func (c *Consumer) rewindDone(o Offset) error {
	p, err := c.state.FindOwner(o)
	if err != nil {
		return err
	}
	if o.Offset < 0 {
		return errors.New("the offset is negative")
	}
	if _, isKnown := p.Position(); !isKnown {
		return errors.New("the partition has no position yet: wait for it with Position")
	}
	p.RewindDone(o)
	return nil
}
