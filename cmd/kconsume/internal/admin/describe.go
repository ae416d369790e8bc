package admin

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// describe fills in the group's state and members. It leaves the state empty if
// no protocol knows the group.
func (c *Client) describe(ctx context.Context, g *Group) error {
	if err := c.describeClassic(ctx, g); err != nil || g.State != "" {
		return err
	}
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "kconsume", "1"
	versions, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	supported := kversion.FromApiVersionsResponse(versions)
	if supported.HasKey(kmsg.ConsumerGroupDescribe.Int16()) {
		err = c.describeConsumerProtocol(ctx, g)
	}
	if err == nil && g.State == "" && supported.HasKey(kmsg.ShareGroupDescribe.Int16()) {
		err = c.describeShare(ctx, g)
	}
	return err
}

func (c *Client) describeClassic(ctx context.Context, g *Group) error {
	groups, err := c.admin.DescribeGroups(ctx, g.ID)
	group := groups[g.ID]
	err = errors.Join(err, group.Err)
	if err != nil || group.State == "Dead" {
		return ignoreUnknownGroup(err)
	}
	g.State, g.Protocol, g.Assignor = group.State, kconsumer.ProtocolClassic.String(), group.Protocol
	for _, described := range group.Members {
		m := newMember(described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
		if join, isConsumer := described.Join.AsConsumer(); isConsumer {
			m.subscribed = join.Topics
		}
		if assignment, isConsumer := described.Assigned.AsConsumer(); isConsumer {
			for _, topic := range assignment.Topics {
				m.assigned.Add(topic.Topic, topic.Partitions...)
			}
		}
		g.Members = append(g.Members, m)
	}
	return nil
}

// describeConsumerProtocol describes a group that runs on KIP-848.
func (c *Client) describeConsumerProtocol(ctx context.Context, g *Group) error {
	groups, err := c.admin.DescribeConsumerGroups(ctx, g.ID)
	group := groups[g.ID]
	err = errors.Join(err, group.Err)
	if err != nil || group.State == "Dead" {
		return ignoreUnknownGroup(err)
	}
	g.State, g.Protocol, g.Assignor = group.State, kconsumer.ProtocolConsumer.String(), group.AssignorName
	for _, described := range group.Members {
		m := newMember(described.MemberID, described.InstanceID, described.ClientID, described.ClientHost)
		m.subscribed, m.assigned = described.SubscribedTopics, described.Assignment
		g.Members = append(g.Members, m)
	}
	return nil
}

// ignoreUnknownGroup returns nil for the errors that mean the group does not exist
// under the requested protocol.
func ignoreUnknownGroup(err error) error {
	if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) {
		return nil
	}
	return err
}

func newMember(id string, instanceID *string, clientID, host string) Member {
	m := Member{ID: id, ClientID: clientID, Host: strings.TrimPrefix(host, "/")}
	if instanceID != nil {
		m.InstanceID = *instanceID
	}
	return m
}
