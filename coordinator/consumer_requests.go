package coordinator

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

func (mm *MembershipManager) sendConsumerGroupHeartbeat(m *consumerProtocol, request *kmsg.ConsumerGroupHeartbeatRequest) {
	request.Group = mm.config.GroupID
	mm.startHeartbeat(m, request.MemberEpoch, func(ctx context.Context) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
		call := transport.Call{Class: transport.ClassHeartbeat, Request: request}
		return mm.client.sendRequest(ctx, call, func(r *kmsg.ConsumerGroupHeartbeatResponse) error {
			return transport.NewCodeError(r.ErrorCode, r.ErrorMessage)
		})
	})
}

// startHeartbeat queues send, which sends a heartbeat with memberEpoch, and gives its result to m.
func (mm *MembershipManager) startHeartbeat(
	m *consumerProtocol, memberEpoch int32, send func(context.Context) (*kmsg.ConsumerGroupHeartbeatResponse, error),
) {
	mm.startRequest(func(ctx context.Context) func(time.Time) {
		sentAt := time.Now()
		ctx, cancel := mm.withHeartbeatTimeout(ctx)
		defer cancel()
		response, err := send(ctx)
		return func(now time.Time) {
			if memberEpoch < 0 && mm.state.FatalError() == nil {
				mm.logLeaveError(err)
			}
			m.handleHeartbeatResponse(now, sentAt, response, err)
		}
	})
}
