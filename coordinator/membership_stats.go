package coordinator

import (
	"cmp"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// Stats is the member's state and history. It has the fields of kconsumer.GroupStats.
type Stats struct {
	ID         string
	State      kafka.MemberState
	MemberID   string
	Generation int32

	Assignor          string
	RebalanceProtocol kafka.RebalanceProtocol

	Rebalances    int64
	RebalanceTime time.Duration
	LastRebalance time.Time
	Losses        int64
}

// history is what a MembershipManager keeps only for Stats and Health.
type history struct {
	stats            Stats
	hasAssignment    bool      // the member has had an assignment since it last joined as a new member
	rebalancingSince time.Time // zero unless it is joining or rebalancing

	completedRebalanceTime time.Duration // stats.RebalanceTime without the rebalance in progress

	lastErr      error // reported since the current response handler began
	lastGroupErr error // of the membership's last request; nil if that succeeded
}

func (h *history) recordAssignment(now time.Time) {
	h.hasAssignment = true
	h.stats.LastRebalance = now
	h.stats.Rebalances++
}

// runHandler runs a membership request's response handler, and records any error that it reports.
func (h *history) runHandler(now time.Time, handler func(time.Time)) {
	h.lastErr = nil
	handler(now)
	h.lastGroupErr = h.lastErr
}

// Stats returns the member's state and history.
func (mm *MembershipManager) Stats(now time.Time) Stats {
	mm.updateRebalanceTime(now)
	stats := mm.history.stats
	stats.ID, stats.State = mm.config.GroupID, mm.MemberState()
	stats.MemberID, stats.Generation = mm.Member()
	if stats.Generation >= 0 {
		stats.Assignor, stats.RebalanceProtocol = mm.protocol.selectedProtocol()
	}
	return stats
}

// MemberState returns the consumer's state in its group.
func (mm *MembershipManager) MemberState() kafka.MemberState {
	switch state := mm.protocol.currentState(); {
	case state == stateUnjoined:
		return kafka.MemberAbsent
	case state == stateLeaving:
		return kafka.MemberLeaving
	case !mm.history.hasAssignment:
		return kafka.MemberJoining
	case state != stateStable || mm.state.IsRevoking() || mm.state.Count(subscription.PendingAssignment) > 0:
		return kafka.MemberRebalancing
	default:
		return kafka.MemberStable
	}
}

func (mm *MembershipManager) updateRebalanceTime(now time.Time) {
	h := &mm.history
	wasRebalancing := !h.rebalancingSince.IsZero()
	if wasRebalancing {
		h.stats.RebalanceTime += max(now.Sub(h.rebalancingSince), 0)
	}
	h.rebalancingSince = time.Time{}
	switch mm.MemberState() {
	case kafka.MemberJoining, kafka.MemberRebalancing:
		h.rebalancingSince = now
		return
	case kafka.MemberAbsent, kafka.MemberLeaving:
		h.hasAssignment = false
	case kafka.MemberStable:
		if wasRebalancing && mm.config.OnRebalanceDone != nil {
			mm.config.OnRebalanceDone(h.stats.RebalanceTime - h.completedRebalanceTime)
		}
	}
	h.completedRebalanceTime = h.stats.RebalanceTime
}

// SincePoll returns how long the application has been outside Poll, and whether it has ever called it.
func (mm *MembershipManager) SincePoll(now time.Time) (elapsed time.Duration, hasPolled bool) {
	timer := &mm.pollTimer
	hasPolled = !timer.lastPoll.IsZero()
	if hasPolled && !timer.isWaiting {
		elapsed = now.Sub(timer.lastPoll)
	}
	return elapsed, hasPolled
}

// Err returns why the member's last join or heartbeat failed, or why it cannot assign a topic as the group's leader. It
// returns nil if neither applies.
func (mm *MembershipManager) Err() error {
	return mm.config.wrapGroupError(cmp.Or(mm.history.lastGroupErr, mm.protocol.checkAssignment()))
}
