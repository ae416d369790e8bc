package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const (
	seekCount  = 30
	cycleCount = 100
	// pausedTime is how long a cycle polls with the busy partition paused. The idle one is in a long poll by then.
	pausedTime = 30 * time.Millisecond
)

// A seekFunc seeks partition 0 to offset and polls once. It returns an error unless the poll starts at offset.
type seekFunc func(offset int64) error

// measureSeekBytes returns the bytes received for each random seek, poll and period of work, after a first poll.
func (m *measurement) measureSeekBytes() (Sample, error) {
	seek, err := m.client.openSeeker(m.job)
	if err != nil {
		return nil, err
	}
	time.Sleep(warmUpTime) // for the prefetching after the first poll to end
	before := m.job.dialer.countReceivedBytes()
	for offset := range m.job.generateSeekOffsets(seekCount) {
		if err := seek(offset); err != nil {
			return nil, err
		}
		time.Sleep(m.job.SeekWorkTime)
	}
	return Sample{SeekBytes: float64(m.job.dialer.countReceivedBytes()-before) / seekCount}, nil
}

// measureConnectionChurn counts the connections that this library opens in cycles of Pause, Resume and Seek on a partition with
// a backlog, beside an idle partition.
func (m *measurement) measureConnectionChurn() (Sample, error) {
	busy, idle := kconsumer.TopicPartition{Topic: m.job.Topics[0]}, kconsumer.TopicPartition{Topic: m.job.Topics[0], Partition: 1}
	c, err := newOurConsumer(m.job)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(c.Assign(busy, idle), c.SeekToEnd(idle), pollFrom(c, 0)); err != nil {
		return nil, err
	}
	start, before := time.Now(), m.job.dialer.countConnections()
	for offset := range m.job.generateSeekOffsets(cycleCount) {
		if err := errors.Join(c.Pause(busy), pollWhilePaused(c), c.Resume(busy), c.Seek(busy, offset), pollFrom(c, offset)); err != nil {
			return nil, err
		}
	}
	return Sample{
		Connections: float64(m.job.dialer.countConnections() - before),
		ResumeTime:  float64(time.Since(start)/cycleCount - pausedTime),
	}, nil
}

// generateSeekOffsets yields the same count of random offsets of partition 0 on every call.
func (j Job) generateSeekOffsets(count int) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		random := rand.New(rand.NewPCG(1, 0))
		for range count {
			if !yield(random.Int64N(j.Expected.Records / int64(j.Partitions))) {
				return
			}
		}
	}
}

func pollWhilePaused(c *kconsumer.Consumer) error {
	ctx, cancel := context.WithTimeout(context.Background(), pausedTime)
	defer cancel()
	_, err := c.Poll(ctx)
	switch {
	case err == nil:
		return errors.New("a paused partition delivered records")
	case errors.Is(err, context.DeadlineExceeded):
		return nil
	}
	return err
}

// pollFrom polls once, and returns an error unless the records are consecutive from offset.
func pollFrom(c *kconsumer.Consumer, offset int64) error {
	records, err := c.Poll(context.Background())
	for r := range records.All() {
		if r.Offset != offset {
			return newOffsetError(r.Offset, offset)
		}
		offset++
	}
	return err
}

func newOffsetError(actual, expected int64) error {
	return fmt.Errorf("offset %d was delivered where %d was expected", actual, expected)
}

func openOurSeeker(j Job) (seekFunc, error) {
	partition := kconsumer.TopicPartition{Topic: j.Topics[0]}
	c, err := newOurConsumer(j)
	if err != nil {
		return nil, err
	}
	seek := func(offset int64) error { return errors.Join(c.Seek(partition, offset), pollFrom(c, offset)) }
	return seek, errors.Join(c.Assign(partition), pollFrom(c, 0))
}

func openFranzSeeker(j Job) (seekFunc, error) {
	client, err := franz{}.open(j)
	if err != nil {
		return nil, err
	}
	poll := func(offset int64) error {
		fetches := client.PollRecords(context.Background(), j.PollRecords)
		for i, r := range fetches.Records() {
			if r.Offset != offset+int64(i) {
				return newOffsetError(r.Offset, offset+int64(i))
			}
		}
		return fetches.Err()
	}
	seek := func(offset int64) error {
		client.SetOffsets(map[string]map[int32]kgo.EpochOffset{j.Topics[0]: {0: {Epoch: -1, Offset: offset}}})
		return poll(offset)
	}
	return seek, poll(0)
}
