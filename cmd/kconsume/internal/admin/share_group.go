package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// shareProtocol is the Protocol of a share group, and its protocol type in a ListGroups response.
const shareProtocol = "share"

// IsShare reports whether g is a share group. Its Commits are then its start offsets, below which every record is finished.
func (g *Group) IsShare() bool { return g.Protocol == shareProtocol }

// RequireShare returns an error if g is a group of another type. If g does not exist, CommitOffsets creates a share group.
func (g *Group) RequireShare() error {
	if g.CheckExists() == nil && !g.IsShare() {
		return fmt.Errorf("group %q is not a share group", g.ID)
	}
	g.Protocol = shareProtocol
	return nil
}

func (c *Client) describeShare(ctx context.Context, g *Group) error {
	groups, err := c.admin.DescribeShareGroups(ctx, g.ID)
	group := groups[g.ID]
	err = errors.Join(err, group.Err)
	if err != nil || group.GroupState == "Dead" {
		return ignoreUnknownGroup(err)
	}
	g.State, g.Protocol, g.Assignor = group.GroupState, shareProtocol, group.Assignor
	for _, described := range group.Members {
		m := newMember(described.MemberID, nil, described.ClientID, described.ClientHost)
		m.subscribed, m.assigned = described.SubscribedTopicNames, described.Assignment
		g.Members = append(g.Members, m)
	}
	return nil
}

func (c *Client) loadShareOffsets(ctx context.Context, g *Group) error {
	groups, err := c.admin.DescribeShareGroupOffsets(ctx, g.ID)
	if err := errors.Join(err, groups[g.ID].Err); err != nil {
		return fmt.Errorf("reading the start offsets of share group %q: %w", g.ID, err)
	}
	g.shareOffsets = groups[g.ID].Offsets
	g.shareOffsets.Each(func(o kadm.ShareOffset) {
		if start := (kconsumer.Offset{Topic: o.Topic, Partition: o.Partition, Offset: o.StartOffset}); o.Err == nil && start.Offset >= 0 {
			g.Commits[start.TopicPartition()] = start
		}
	})
	return nil
}

// ShareLag returns the broker's count of the offsets in tp that a share group has not finished, or nil if it reports none.
func (g *Group) ShareLag(tp kconsumer.TopicPartition) *int64 {
	if o, found := g.shareOffsets.Lookup(tp.Topic, tp.Partition); found && o.Err == nil && o.StartOffset >= 0 && o.Lag >= 0 {
		return &o.Lag
	}
	return nil
}

// setShareState sets what a share group has in p.
func (p *Partition) setShareState(g *Group) {
	tp := kconsumer.TopicPartition{Topic: p.Topic, Partition: p.Partition}
	for _, m := range g.Members {
		if m.assigned.Lookup(p.Topic, p.Partition) {
			p.MemberIDs = append(p.MemberIDs, m.ID)
		}
	}
	if start, found := g.Commits[tp]; found {
		p.Committed = &start.Offset
	}
	p.Lag = g.ShareLag(tp)
	p.Unfinished = p.Lag
	if o, _ := g.shareOffsets.Lookup(p.Topic, p.Partition); o.Err != nil {
		p.Problem = o.Err.Error()
	} else if p.Committed != nil && p.Lag == nil {
		p.Problem = "the broker reports no lag for it, which needs Kafka 4.2"
	}
}

func (r *Report) tabulateSharePartitions() Table {
	table := Table{{"TOPIC", "PARTITION", "START", "END", "LAG", "MEMBERS"}}
	for _, p := range r.Partitions {
		table.AddRow(p.Topic, FormatInt(p.Partition), formatOptional(p.Committed), formatOptional(p.End), formatOptional(p.Lag),
			FormatInt(len(p.MemberIDs)))
	}
	return table
}

// alterShareOffsets also discards the partitions' acknowledgements and delivery counts.
func (c *Client) alterShareOffsets(ctx context.Context, groupID string, offsets kadm.Offsets) error {
	responses, err := c.admin.AlterShareGroupOffsets(ctx, groupID, offsets)
	if errors.Is(err, kerr.NonEmptyGroup) {
		return fmt.Errorf("group %q has members, so its offsets were not changed: %w", groupID, err)
	}
	errs := []error{err}
	for _, topic := range slices.Sorted(maps.Keys(responses)) {
		for _, partition := range slices.Sorted(maps.Keys(responses[topic])) {
			if err := responses[topic][partition]; err != nil {
				errs = append(errs, fmt.Errorf("%s-%d: %w", topic, partition, err))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("setting the start offsets of share group %q: %w", groupID, err)
	}
	return nil
}
