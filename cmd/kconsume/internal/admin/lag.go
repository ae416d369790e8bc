package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
	"github.com/kafkaconsumer/kafka-consumer/listener/retrytopic"
)

// Report is a group's lag at one time. Its totals are the sums of the values that are known.
type Report struct {
	Time time.Time `json:"time"`
	*Group
	Lag        int64       `json:"lag"`        // without the group's retry topics
	Unfinished int64       `json:"unfinished"` // without the group's retry topics
	Retries    int64       `json:"retries"`    // unfinished in the group's retry topics
	Partitions []Partition `json:"partitions"`
}

// Partition is a group's state in one partition. A nil number is not known.
type Partition struct {
	Topic      string   `json:"topic"`
	Partition  int32    `json:"partition"`
	Committed  *int64   `json:"committed"` // in a share group, the start offset
	End        *int64   `json:"end"`
	Lag        *int64   `json:"lag"`
	Unfinished *int64   `json:"unfinished"`           // Lag without the records that a listener's commit lists as finished
	Owner      *Member  `json:"owner"`                // nil in a share group
	MemberIDs  []string `json:"member_ids,omitempty"` // in a share group, those that are assigned the partition
	Problem    string   `json:"problem,omitempty"`    // why End is not known, or how Committed is outside the log
}

// MeasureLag reports on each partition of the given topics, or if there are none, of those that the group reads or has
// commits in.
func (c *Client) MeasureLag(ctx context.Context, group *Group, topicFilter []string) (*Report, error) {
	report := &Report{Time: time.Now(), Group: group, Partitions: []Partition{}}
	partitions := group.collectUsedPartitions()
	if len(topicFilter) > 0 {
		maps.DeleteFunc(partitions, func(topic string, _ map[int32]struct{}) bool { return !slices.Contains(topicFilter, topic) })
	}
	for _, topic := range topicFilter {
		partitions.Add(topic)
	}
	if len(partitions) == 0 {
		return report, nil // a request with no topics would list them all
	}
	topics, err := c.admin.ListTopicsWithInternal(ctx, partitions.Topics()...)
	if err != nil {
		return nil, fmt.Errorf("describing the topics of group %q: %w", group.ID, err)
	}
	starts, ends, err := c.listLogBounds(ctx, partitions.Topics()) // after the commits, so that none is past its end
	if err != nil {
		return nil, err
	}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Partition >= 0 { // -1 carries the error of a whole topic
			partitions.Add(end.Topic, end.Partition)
		}
	})
	owners := group.mapOwners()
	for _, topic := range partitions.Sorted() {
		for _, index := range topic.Partitions {
			tp := kconsumer.TopicPartition{Topic: topic.Topic, Partition: index}
			p := Partition{Topic: tp.Topic, Partition: index}
			p.End, p.Problem = findOffset(ends, p.Topic, index)
			if group.IsShare() {
				p.setShareState(group)
				report.addPartition(p)
				continue
			}
			p.Owner = owners[tp]
			if commit, found := group.Commits[tp]; found {
				logStart, _ := findOffset(starts, p.Topic, index)
				p.setCommit(commit, topics[p.Topic].ID, logStart)
			}
			report.addPartition(p)
		}
	}
	return report, nil
}

func (g *Group) collectUsedPartitions() kadm.TopicsSet {
	used := g.collectMemberPartitions()
	used.Merge(g.collectCommittedPartitions())
	return used
}

func (g *Group) mapOwners() map[kconsumer.TopicPartition]*Member {
	owners := map[kconsumer.TopicPartition]*Member{}
	for i, m := range g.Members {
		m.assigned.Each(func(topic string, partition int32) {
			owners[kconsumer.TopicPartition{Topic: topic, Partition: partition}] = &g.Members[i]
		})
	}
	return owners
}

func (r *Report) addPartition(p Partition) {
	r.Partitions = append(r.Partitions, p)
	if p.Lag == nil {
		return
	}
	if _, isRetryTopic := retrytopic.ParseName(r.ID, p.Topic); isRetryTopic {
		r.Retries += *p.Unfinished
		return
	}
	r.Lag += *p.Lag
	r.Unfinished += *p.Unfinished
}

// setCommit sets Committed, and if End is known, Lag and Unfinished. It sets Problem if the commit is outside the log.
func (p *Partition) setCommit(commit kconsumer.Offset, topicID [16]byte, logStart *int64) {
	p.Committed = &commit.Offset
	switch {
	case p.End == nil:
		return
	case commit.Offset > *p.End:
		p.Problem = fmt.Sprintf("committed offset %d is past the high watermark %d", commit.Offset, *p.End)
		return
	case logStart != nil && commit.Offset < *logStart:
		p.Problem = fmt.Sprintf("committed offset %d is below the log start offset %d", commit.Offset, *logStart)
	}
	p.Lag = new(*p.End - commit.Offset)
	p.Unfinished = new(listener.ParseProgress(commit, topicID).CountUnfinished(*p.End))
}

// Incomplete returns an error if a problem leaves some partition's lag unknown, so
// that the total is too low.
func (r *Report) Incomplete() error {
	for _, p := range r.Partitions {
		if p.Problem != "" && p.Lag == nil {
			return fmt.Errorf("group %q: the total lag omits %s-%d and any other partition with unknown lag: %s",
				r.ID, p.Topic, p.Partition, p.Problem)
		}
	}
	return nil
}
