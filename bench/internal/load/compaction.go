package load

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// regionRecords is the number of consecutive records with the same gap before each.
	regionRecords = 10_000
	// supersededValueBytes is the size of the values that compaction removes. It is small, to shorten seeding.
	supersededValueBytes = 100
	// segmentTime is a compacted topic's segment.ms. A partition's last record is newer than the others by more than that,
	// so it rolls the segment: the log cleaner skips the active one.
	segmentTime = 20 * time.Minute
)

// regionGaps is the number of offsets that compaction removes before each record, in a cycle of regions.
var regionGaps = []int64{0, 1, 8}

// countSuperseded returns how many records compaction removes before a partition's nth record. None immediately precedes the
// last record, which stays in the active segment.
func (w Workload) countSuperseded(n int64) (count int64) {
	recordCount := min(n+1, w.Records/int64(w.Partitions)-1)
	cycleRecords := regionRecords * int64(len(regionGaps))
	for region, gap := range regionGaps {
		inLastCycle := min(max(recordCount%cycleRecords-int64(region)*regionRecords, 0), regionRecords)
		count += gap * (recordCount/cycleRecords*regionRecords + inLastCycle)
	}
	return count
}

// newSupersededRecord returns an earlier version of r, which compaction removes.
func newSupersededRecord(r kmsg.Record) kmsg.Record {
	return kmsg.Record{Key: r.Key, Value: r.Value[:min(len(r.Value), supersededValueBytes)]}
}

// getCompactionConfigs returns the topic configs that let one pass of the log cleaner remove every superseded record.
func getCompactionConfigs() map[string]*string {
	return map[string]*string{
		"segment.ms": new(strconv.FormatInt(segmentTime.Milliseconds(), 10)), "min.cleanable.dirty.ratio": new("0"),
	}
}

// startCompaction enables compaction on w's topics. It does not wait for the log cleaner.
func (s *Seeder) startCompaction(ctx context.Context, w Workload) error {
	responses, err := s.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, w.Topics()...)
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	return err
}
