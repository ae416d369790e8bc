package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// GroupSummary is one group of a ListGroups response.
type GroupSummary struct {
	ID           string `json:"group"`
	State        string `json:"state"`         // from Kafka 2.6
	Protocol     string `json:"protocol"`      // from Kafka 3.8: classic, consumer, share or streams
	ProtocolType string `json:"protocol_type"` // such as consumer or connect; empty if the group has only commits
}

// HasOffsets reports whether the group is of a type that stores offsets.
func (g GroupSummary) HasOffsets() bool {
	return slices.Contains([]string{"", "consumer", "streams", shareProtocol}, g.ProtocolType)
}

// ListGroups returns the cluster's groups, sorted. If a broker fails, it returns the other brokers' groups and an error.
func (c *Client) ListGroups(ctx context.Context) (groups []GroupSummary, err error) {
	listed, err := c.admin.ListGroups(ctx)
	for _, g := range listed.Sorted() {
		groups = append(groups, GroupSummary{ID: g.Group, State: g.State, Protocol: g.GroupType, ProtocolType: g.ProtocolType})
	}
	if err != nil {
		return groups, fmt.Errorf("listing groups: %w", err)
	}
	return groups, nil
}

// TabulateGroups returns a table with one row for each group.
func TabulateGroups(groups []GroupSummary) Table {
	table := Table{{"GROUP", "STATE", "PROTOCOL", "TYPE"}}
	for _, g := range groups {
		table.AddRow(g.ID, g.State, g.Protocol, g.ProtocolType)
	}
	return table
}

// TopicSummary is a topic's size.
type TopicSummary struct {
	Name           string `json:"topic"`
	PartitionCount int    `json:"partitions"`
	ReplicaCount   int    `json:"replicas"` // the lowest of its partitions
	OffsetCount    *int64 `json:"offsets"`  // from the log starts to the high watermarks; nil if any of those is not known
}

// SummarizeTopics returns a summary of each topic, sorted by name.
func (c *Client) SummarizeTopics(ctx context.Context, topics map[string][]kconsumer.PartitionInfo) (summaries []TopicSummary, err error) {
	if len(topics) == 0 {
		return nil, nil // a request with no topics would list them all
	}
	names := slices.Sorted(maps.Keys(topics))
	starts, ends, err := c.listLogBounds(ctx, names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		summary := TopicSummary{Name: name, PartitionCount: len(topics[name]), OffsetCount: countOffsets(topics[name], starts, ends)}
		for i, p := range topics[name] {
			if i == 0 || len(p.Replicas) < summary.ReplicaCount {
				summary.ReplicaCount = len(p.Replicas)
			}
		}
		summaries = append(summaries, summary)
	}
	return summaries, nil
}

func countOffsets(partitions []kconsumer.PartitionInfo, starts, ends kadm.ListedOffsets) *int64 {
	var count int64
	for _, p := range partitions {
		start, _ := findOffset(starts, p.Topic, p.Partition)
		end, _ := findOffset(ends, p.Topic, p.Partition)
		if start == nil || end == nil {
			return nil
		}
		count += max(*end-*start, 0)
	}
	return &count
}

// TabulateTopics returns a table with one row for each topic.
func TabulateTopics(topics []TopicSummary) Table {
	table := Table{{"TOPIC", "PARTITIONS", "REPLICAS", "OFFSETS"}}
	for _, t := range topics {
		table.AddRow(t.Name, FormatInt(t.PartitionCount), FormatInt(t.ReplicaCount), formatOptional(t.OffsetCount))
	}
	return table
}
