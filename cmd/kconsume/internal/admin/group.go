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

// Group is a consumer group's or share group's members and committed offsets.
type Group struct {
	ID       string   `json:"group"`
	State    string   `json:"state"` // empty if no group protocol knows the group
	Protocol string   `json:"protocol"`
	Assignor string   `json:"assignor"`
	Members  []Member `json:"members"`

	Commits map[kconsumer.TopicPartition]kconsumer.Offset `json:"-"`

	shareOffsets kadm.ShareOffsets
}

// Member is one consumer in a group.
type Member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instance_id,omitempty"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`

	subscribed []string
	assigned   kadm.TopicsSet
}

// LoadGroup describes a group and fetches its offsets. A group that does not exist is no error.
func (c *Client) LoadGroup(ctx context.Context, id string) (*Group, error) {
	group := &Group{ID: id, Members: []Member{}, Commits: map[kconsumer.TopicPartition]kconsumer.Offset{}}
	if err := c.describe(ctx, group); err != nil {
		return nil, fmt.Errorf("describing group %q: %w", id, err)
	}
	if group.IsShare() {
		return group, c.loadShareOffsets(ctx, group)
	}
	commits, err := c.admin.FetchOffsets(ctx, id)
	err = errors.Join(err, commits.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the commits of group %q: %w", id, err)
	}
	commits.Each(func(r kadm.OffsetResponse) {
		commit := kconsumer.Offset{Topic: r.Topic, Partition: r.Partition, Offset: r.At, Metadata: r.Metadata}
		if r.LeaderEpoch >= 0 {
			commit.LeaderEpoch = kconsumer.LeaderEpoch{Number: r.LeaderEpoch, Known: true}
		}
		if r.At >= 0 {
			group.Commits[commit.TopicPartition()] = commit
		}
	})
	return group, nil
}

// CheckExists returns an error if the cluster has neither a description nor a commit of the group.
func (g *Group) CheckExists() error {
	if g.State == "" && len(g.Commits) == 0 {
		return fmt.Errorf("group %q does not exist", g.ID)
	}
	return nil
}

// CheckStopped returns an error if the group has members, whose next commits would overwrite a change of its offsets.
func (g *Group) CheckStopped() error {
	if len(g.Members) == 0 {
		return nil
	}
	first := g.Members[0]
	return fmt.Errorf("group %q has %s, such as %s on %s: its offsets can change only when all have stopped",
		g.ID, Pluralize(len(g.Members), "member"), escapeCell(first.ClientID), escapeCell(first.Host))
}

// CommittedTopics returns the topics in which the group has commits, sorted.
func (g *Group) CommittedTopics() []string {
	return sortTopics(g.collectCommittedPartitions())
}

// CurrentTopics returns the topics that the members subscribe to or are assigned, sorted. With no members, they are the
// CommittedTopics.
func (g *Group) CurrentTopics() []string {
	if len(g.Members) == 0 {
		return g.CommittedTopics()
	}
	return sortTopics(g.collectMemberPartitions())
}

func (g *Group) collectCommittedPartitions() kadm.TopicsSet {
	partitions := kadm.TopicsSet{}
	for tp := range g.Commits {
		partitions.Add(tp.Topic, tp.Partition)
	}
	return partitions
}

// collectMemberPartitions returns the assigned partitions, and an entry for each subscribed topic.
func (g *Group) collectMemberPartitions() kadm.TopicsSet {
	partitions := kadm.TopicsSet{}
	for _, m := range g.Members {
		partitions.Merge(m.assigned)
		for _, topic := range m.subscribed {
			partitions.Add(topic)
		}
	}
	return partitions
}

func sortTopics(set kadm.TopicsSet) []string { return slices.Sorted(maps.Keys(set)) }

// CommitOffsets stores offsets for a group that has no members. The broker rejects them if one has joined since LoadGroup.
func (c *Client) CommitOffsets(ctx context.Context, group *Group, offsets ...kconsumer.Offset) error {
	if err := group.CheckStopped(); err != nil {
		return err
	}
	var request kadm.Offsets
	for _, o := range offsets {
		request.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: o.Offset, LeaderEpoch: o.LeaderEpoch.Int32(), Metadata: o.Metadata})
	}
	if group.IsShare() {
		return c.alterShareOffsets(ctx, group.ID, request)
	}
	responses, err := c.admin.CommitOffsets(ctx, group.ID, request)
	if err != nil {
		return fmt.Errorf("committing the offsets of group %q: %w", group.ID, err)
	}
	var failed kconsumer.CommitError
	for _, r := range responses.Sorted() {
		switch {
		case errors.Is(r.Err, kerr.UnknownMemberID), errors.Is(r.Err, kerr.IllegalGeneration), errors.Is(r.Err, kerr.RebalanceInProgress):
			return fmt.Errorf("group %q has members, so its offsets were not changed: %w", group.ID, r.Err)
		case r.Err != nil:
			failed.Failed = append(failed.Failed, &kconsumer.PartitionError{Topic: r.Topic, Partition: r.Partition, Offset: r.At, Err: r.Err})
		}
	}
	if len(failed.Failed) > 0 {
		return fmt.Errorf("%d of %d offsets of group %q were stored: %w", len(offsets)-len(failed.Failed), len(offsets), group.ID, &failed)
	}
	return nil
}
