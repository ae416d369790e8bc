package admin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// maxConcurrentGroups is the number of groups that MeasureAllGroups measures at a time.
const maxConcurrentGroups = 16

// MeasureAllGroups returns a report on each consumer group and share group, sorted by ID. With a topicFilter, it reports only on the groups
// that use one of its topics. timeout applies to each group, and one that fails does not hide the others.
func (c *Client) MeasureAllGroups(ctx context.Context, topicFilter []string, timeout time.Duration) ([]*Report, error) {
	listCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	groups, listErr := c.ListGroups(listCtx)
	groups = slices.DeleteFunc(groups, func(g GroupSummary) bool { return !g.HasOffsets() })

	reports, errs := make([]*Report, len(groups)), make([]error, len(groups))
	var workers sync.WaitGroup
	semaphore := make(chan struct{}, maxConcurrentGroups)
	for i, group := range groups {
		semaphore <- struct{}{}
		workers.Go(func() {
			defer func() { <-semaphore }()
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			reports[i], errs[i] = c.measureListedGroup(ctx, group.ID, topicFilter)
		})
	}
	workers.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return slices.DeleteFunc(reports, func(r *Report) bool { return r == nil }), errors.Join(append(errs, listErr)...)
}

// measureListedGroup returns nil if the group has been deleted, or uses no topic of a topicFilter.
func (c *Client) measureListedGroup(ctx context.Context, id string, topicFilter []string) (*Report, error) {
	group, err := c.LoadGroup(ctx, id)
	if err != nil {
		return nil, err
	}
	used := group.collectUsedPartitions()
	usedTopics := slices.DeleteFunc(slices.Clone(topicFilter), func(topic string) bool {
		_, isUsed := used[topic]
		return !isUsed
	})
	if group.CheckExists() != nil || len(topicFilter) > 0 && len(usedTopics) == 0 {
		return nil, nil
	}
	return c.MeasureLag(ctx, group, usedTopics)
}
