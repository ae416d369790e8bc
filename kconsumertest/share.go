package kconsumertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const shareResetKey = "share.auto.offset.reset"

// brokerWideKeys are the group configs that kfake reads only from the broker config of the same name with the prefix "group.".
var brokerWideKeys = []string{"share.record.lock.duration.ms", "share.delivery.count.limit", "share.partition.max.record.locks"}

// ConfigureShare is like [Cluster.Configure], for a share consumer. It sets the group's share.auto.offset.reset to earliest,
// unless [Cluster.SetGroupConfig] has set it. FetchMaxWait, which delays redelivery and Close, defaults to 50 ms.
func (c *Cluster) ConfigureShare(config kconsumer.Config) kconsumer.Config {
	c.t.Helper()
	if config.GroupID != "" && !slices.Contains(c.groupsWithReset, config.GroupID) {
		c.SetGroupConfig(config.GroupID, shareResetKey, "earliest")
	}
	config.FetchMaxWait = cmp.Or(config.FetchMaxWait, testInterval)
	return c.applyConnection(config)
}

// NewShareConsumer returns a share consumer with the config that [Cluster.ConfigureShare] returns, which is closed with the test.
// If topics are given, it subscribes to them.
func (c *Cluster) NewShareConsumer(config kconsumer.Config, topics ...string) *kconsumer.ShareConsumer {
	c.t.Helper()
	consumer, err := kconsumer.NewShareConsumer(c.ConfigureShare(config))
	c.requireNoError("creating a share consumer", err)
	c.t.Cleanup(func() { _ = consumer.Close() }) // a test that checks the result calls Close itself
	if len(topics) > 0 {
		c.requireNoError("subscribing", consumer.Subscribe(topics...))
	}
	return consumer
}

// SetGroupConfig sets a config of a group, such as share.delivery.count.limit, and waits until a broker has it. The group need
// not exist. In an embedded cluster, the lock duration and the limits apply to all share groups.
func (c *Cluster) SetGroupConfig(group, key, value string) {
	c.t.Helper()
	ctx, cancel := c.newTimeoutContext()
	defer cancel()
	operation := fmt.Sprintf("setting %s of group %q", key, group)
	c.requireNoError(operation, c.alterConfig(ctx, kmsg.ConfigResourceTypeGroupConfig, group, key, value))
	if c.interceptor != nil && slices.Contains(brokerWideKeys, key) {
		c.requireNoError(operation, c.alterConfig(ctx, kmsg.ConfigResourceTypeBroker, "", "group."+key, value))
	}
	if key == shareResetKey {
		c.groupsWithReset = append(c.groupsWithReset, group)
	}
	request := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{key},
	}}}
	c.waitUntil(operation, func(ctx context.Context) error {
		response, err := request.RequestWith(ctx, c.client)
		if err != nil {
			return err
		}
		for _, resource := range response.Resources {
			for _, config := range resource.Configs {
				if config.Name == key && config.Value != nil && *config.Value == value {
					return nil
				}
			}
		}
		return errors.New("DescribeConfigs does not return the new value")
	})
}

func (c *Cluster) alterConfig(ctx context.Context, resourceType kmsg.ConfigResourceType, name, key, value string) error {
	request := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: resourceType, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: &value}},
	}}}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return fmt.Errorf("%w: %s", err, *cmp.Or(resource.ErrorMessage, new("no message")))
		}
	}
	return nil
}

// WaitAcknowledged waits until a share group has no lag in a topic: each record was accepted, was rejected, or has reached the
// delivery limit. An external cluster needs Kafka 4.2.
//
// A poll's records are accepted only after the next Poll, so a test that polls by itself should call CommitSync first.
func (c *Cluster) WaitAcknowledged(group, topic string) {
	c.t.Helper()
	partitions := slices.SortedFunc(maps.Keys(c.listNonEmptyEnds(topic)), kconsumer.TopicPartition.Compare)
	c.waitUntil(fmt.Sprintf("share group %q to acknowledge", group), func(ctx context.Context) error {
		described, err := c.admin.DescribeShareGroupOffsets(ctx, group)
		if err := cmp.Or(err, described[group].Err); err != nil {
			return err
		}
		for _, tp := range partitions {
			switch offset, found := described[group].Offsets[topic][tp.Partition]; {
			case offset.Err != nil:
				return fmt.Errorf("%v: %w", tp, offset.Err)
			case !found, offset.Lag < 0:
				return fmt.Errorf("the group has not fetched %v", tp)
			case offset.Lag > 0:
				return fmt.Errorf("%v has a lag of %d", tp, offset.Lag)
			}
		}
		return nil
	})
}
