package kconsumer

import "time"

// Start is how the consumer got its position in a partition, for code that keeps state in commit metadata.
type Start struct {
	// TopicID distinguishes the topic from an earlier one of the same name. It is zero before Kafka 2.8.
	TopicID [16]byte

	// Commit is what reading resumed from, with its metadata: the group's commit, or an offset with an envelope that was
	// given to SeekTo. It is nil if there was none, or if a seek or a jump has moved the position since.
	Commit *Offset
}

// StartOf returns how an assigned partition started, with no I/O. That is known once Poll has returned records of it, or
// [Consumer.Position] has returned, which may be called in OnAssigned.
func (c *Consumer) StartOf(tp TopicPartition) (start Start, err error) {
	err = c.updateIfOpen(func(time.Time) error {
		p, err := c.state.FindAssigned(tp)
		if err != nil {
			return err
		}
		start.TopicID = p.TopicIdentity().ID
		if commit := p.ResumedFrom(); commit != nil {
			start.Commit = new(*commit)
		}
		return nil
	})
	return start, err
}
