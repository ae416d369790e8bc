package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/async"
	"github.com/kafkaconsumer/kafka-consumer/internal/errclass"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/subscription"
)

// ShareGroup takes part in one share group (KIP-932) for one consumer. It has a membership, and no commits.
type ShareGroup struct {
	Membership *MembershipManager
}

// NewShareGroup is [New] for a share group. It requires config.ShareMemberID.
func NewShareGroup(rootCtx context.Context, config Config, state *subscription.State, cluster *metadata.Cluster, requests *async.Queue) ShareGroup {
	client := newCoordinatorClient(config.GroupID, cluster, config.Retry)
	return ShareGroup{newMembershipManager(rootCtx, config, state, client, requests)}
}

// Step is as [Coordinator.Step].
func (g ShareGroup) Step(now time.Time) (deadline time.Time) {
	g.Membership.Step(now)
	return g.Membership.deadline
}

func (c *Config) isShareGroup() bool { return c.ShareMemberID != "" }

func newShareUnsupportedError(err error) error {
	if !errors.Is(err, kafka.ErrUnsupportedBroker) {
		err = fmt.Errorf("%w: %w", kafka.ErrUnsupportedBroker, err)
	}
	return fmt.Errorf("share groups need Kafka 4.1 or later with the feature share.version at 1 or higher: %w", err)
}

// shareDriver runs a consumerProtocol in a share group. ShareGroupHeartbeat has a subset of ConsumerGroupHeartbeat's fields,
// with the same meanings.
type shareDriver struct{ *MembershipManager }

func (d shareDriver) sendConsumerGroupHeartbeat(m *consumerProtocol, request *kmsg.ConsumerGroupHeartbeatRequest) {
	call := transport.Call{Class: transport.ClassHeartbeat, Request: &kmsg.ShareGroupHeartbeatRequest{
		GroupID: d.config.GroupID, MemberID: request.MemberID, MemberEpoch: request.MemberEpoch,
		RackID: request.RackID, SubscribedTopicNames: request.SubscribedTopicNames,
	}}
	d.startHeartbeat(m, request.MemberEpoch, func(ctx context.Context) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
		response, err := d.client.sendRequest(ctx, call, func(r *kmsg.ShareGroupHeartbeatResponse) error {
			if request.MemberEpoch == leaveEpoch && r.ErrorCode == kerr.GroupIDNotFound.Code {
				return nil
			}
			return transport.NewCodeError(r.ErrorCode, r.ErrorMessage)
		})
		if err != nil {
			return nil, err
		}
		return convertShareHeartbeatResponse(response), nil
	})
}

// convertShareHeartbeatResponse omits the member ID, which must not change: the member's share sessions and locks belong to it.
func convertShareHeartbeatResponse(response *kmsg.ShareGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	converted := &kmsg.ConsumerGroupHeartbeatResponse{MemberEpoch: response.MemberEpoch, HeartbeatIntervalMillis: response.HeartbeatIntervalMillis}
	if response.Assignment != nil {
		converted.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, topic := range response.Assignment.TopicPartitions {
			converted.Assignment.Topics = append(converted.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic(topic))
		}
	}
	return converted
}

// SharePartitionLag has the fields of kconsumer.SharePartitionLag.
type SharePartitionLag struct {
	Topic            string
	Partition        int32
	StartOffset, Lag int64
}

// DescribeOffsets returns the partitions that the group has state for, sorted. If topics is not empty, it omits all others. It
// retries until ctx ends.
func (g ShareGroup) DescribeOffsets(ctx context.Context, topics []string) (lags []SharePartitionLag, err error) {
	client := g.Membership.client
	// A null topic list means all topics. A named topic would need its partitions listed.
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: client.group}}}
	err = client.cluster.RetryRequest(ctx, func() (retry bool, err error) {
		call := transport.Call{Class: transport.ClassCommit, Request: request}
		_, err = client.sendRequest(ctx, call, func(r *kmsg.DescribeShareGroupOffsetsResponse) (err error) {
			lags, err = parseShareOffsets(r, topics)
			return err
		})
		return errclass.IsRetriable(err), err
	})
	if isUnsupportedByCoordinator(err) {
		err = newShareUnsupportedError(err)
	}
	return lags, g.Membership.config.wrapGroupError(err)
}

func parseShareOffsets(response *kmsg.DescribeShareGroupOffsetsResponse, topics []string) (lags []SharePartitionLag, err error) {
	if len(response.Groups) == 0 {
		return nil, errors.New("the response omits the requested group")
	}
	group := response.Groups[0]
	if group.ErrorCode != 0 {
		return nil, transport.NewCodeError(group.ErrorCode, group.ErrorMessage)
	}
	for _, topic := range group.Topics {
		if len(topics) > 0 && !slices.Contains(topics, topic.Topic) {
			continue
		}
		for _, p := range topic.Partitions {
			if err := transport.NewCodeError(p.ErrorCode, p.ErrorMessage); err != nil {
				return nil, &kafka.PartitionError{Topic: topic.Topic, Partition: p.Partition, Offset: -1, Err: err}
			}
			lags = append(lags, SharePartitionLag{Topic: topic.Topic, Partition: p.Partition, StartOffset: p.StartOffset, Lag: p.Lag})
		}
	}
	slices.SortFunc(lags, func(a, b SharePartitionLag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return lags, nil
}

const deliveryLimitConfig = "share.delivery.count.limit"

// DescribeDeliveryLimit returns the group's delivery count limit. Before Kafka 4.3 that is not a group config, and a broker's
// applies. It retries until ctx ends.
func (g ShareGroup) DescribeDeliveryLimit(ctx context.Context) (limit int, err error) {
	cluster, config := g.Membership.cluster, &g.Membership.config
	err = cluster.RetryRequest(ctx, func() (retry bool, err error) {
		limit, err = g.describeDeliveryLimit(ctx)
		return errclass.IsRetriable(err), err
	})
	if err != nil {
		return 0, config.wrapGroupError(fmt.Errorf("describing %s: %w", deliveryLimitConfig, err))
	}
	return limit, nil
}

func (g ShareGroup) describeDeliveryLimit(ctx context.Context) (int, error) {
	cluster := g.Membership.cluster
	snapshot, err := cluster.Describe(ctx, []string{})
	if err != nil {
		return 0, err
	}
	var value *string
	for id, broker := range snapshot.Brokers { // any one: a broker describes only its own configs
		resource := kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: g.Membership.config.GroupID, ConfigNames: []string{deliveryLimitConfig},
		}
		value, err = describeConfig(ctx, cluster, broker.Address, resource)
		if err == nil && value == nil {
			resource = kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(id)), ConfigNames: []string{"group." + deliveryLimitConfig},
			}
			value, err = describeConfig(ctx, cluster, broker.Address, resource)
		}
		break
	}
	if err != nil {
		return 0, err
	}
	limit, err := strconv.Atoi(fromNullableString(value))
	if err != nil || limit < 1 {
		return 0, errclass.NonRetriable(fmt.Errorf("the broker's value %q is not a positive integer", fromNullableString(value)))
	}
	return limit, nil
}

// describeConfig returns the value of the one config that resource names, or nil if the broker does not list it.
func describeConfig(ctx context.Context, cluster *metadata.Cluster, address string, resource kmsg.DescribeConfigsRequestResource) (*string, error) {
	request := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{resource}}
	response, err := cluster.Client.Do[*kmsg.DescribeConfigsResponse](ctx, transport.Call{Address: address, Request: request})
	if err != nil {
		return nil, err
	}
	for _, described := range response.Resources {
		if err := transport.NewCodeError(described.ErrorCode, described.ErrorMessage); err != nil {
			return nil, fmt.Errorf("DescribeConfigs to broker %s: %w", address, err)
		}
		for _, config := range described.Configs {
			if config.Name == resource.ConfigNames[0] {
				return config.Value, nil
			}
		}
	}
	return nil, nil
}
