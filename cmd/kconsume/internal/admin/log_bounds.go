package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
)

// listLogBounds returns the log start offsets and high watermarks from the leaders
// that respond before ctx's deadline. It sends both requests concurrently, so that
// one unresponsive leader does not leave the second without time.
func (c *Client) listLogBounds(ctx context.Context, topics []string) (starts, ends kadm.ListedOffsets, err error) {
	var startsErr, endsErr error
	var requests sync.WaitGroup
	requests.Go(func() { starts, startsErr = c.admin.ListStartOffsets(ctx, topics...) })
	requests.Go(func() { ends, endsErr = c.admin.ListEndOffsets(ctx, topics...) })
	requests.Wait()
	switch {
	case errors.Is(ctx.Err(), context.Canceled): // kadm reports that as a failure of each leader
		err = ctx.Err()
	case isTotalFailure(endsErr):
		err = endsErr
	case isTotalFailure(startsErr):
		err = startsErr
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the log start and end offsets: %w", err)
	}
	return starts, ends, nil
}

// isTotalFailure reports whether err is an error other than the failure of
// individual brokers.
func isTotalFailure(err error) bool {
	_, isPartial := errors.AsType[*kadm.ShardErrors](err)
	return err != nil && !isPartial
}

// findOffset returns a partition's offset, or else why it is not known.
func findOffset(offsets kadm.ListedOffsets, topic string, partition int32) (offset *int64, problem string) {
	listed, found := offsets.Lookup(topic, partition)
	if !found {
		listed, found = offsets.Lookup(topic, -1)
	}
	switch {
	case !found:
		return nil, "no ListOffsets response from the partition leader"
	case listed.Err != nil:
		return nil, listed.Err.Error()
	}
	return &listed.Offset, ""
}
