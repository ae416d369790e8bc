package kafkagocompat

import (
	"context"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// kafka-go's balancers are eager, so each of these callbacks gets the whole assignment.

func (r *Reader) handleAssigned(_ context.Context, consumer *kconsumer.Consumer, assignment []kconsumer.TopicPartition) error {
	memberID := consumer.GroupMetadata().MemberID
	r.mu.Lock()
	defer r.mu.Unlock()
	r.group.assign(memberID, assignment)
	r.messageStats.rebalanceCount++
	r.notify()
	return nil
}

// handleRevoked stops delivery, and gives the application up to one heartbeat interval to commit the messages that it has, so
// that their next owner does not read them again. The other members may take that long to detect the rebalance anyway.
func (r *Reader) handleRevoked(ctx context.Context, _ *kconsumer.Consumer, _ []kconsumer.TopicPartition) error {
	waitCtx, cancel := context.WithTimeout(ctx, min(r.consumerConfig.HeartbeatInterval, r.consumerConfig.RebalanceTimeout/2))
	defer cancel()
	r.mu.Lock()
	r.queue.discardRecords()
	r.isRevoking = true
	r.mu.Unlock()

	_ = r.waitUntil(waitCtx, func() bool { return !r.group.hasUncommittedMessages() })
	err := r.flushPendingOffsets(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.isRevoking, r.group.isStable = false, false
	if r.isClosed() {
		r.flushErr = err
	}
	r.notify()
	return nil
}

func (r *Reader) handleLost(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue.discardRecords()
	r.group.isStable, r.group.memberID = false, "" // the next assignment then invalidates every delivery
	r.notify()
	return nil
}

// notifyIfRevoking wakes handleRevoked after a commit. It needs mu.
func (r *Reader) notifyIfRevoking() {
	if r.isRevoking {
		r.notify()
	}
}
