package e2e_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const commitInterval = 100 * time.Millisecond

type commitMode string

const (
	autoCommit  commitMode = "auto-commit"
	commitSync  commitMode = "CommitSync"
	commitAsync commitMode = "CommitAsync"
)

// forEachVariant runs test in parallel for each commit mode and rebalance protocol.
func forEachVariant(t *testing.T, test func(*testing.T, *kafkatest.Fixture, commitMode)) {
	matrix := kafkatest.Matrix{
		Real: true, PartitionCount: partitionCount,
		Protocols: []kafkatest.Protocol{kafkatest.Classic, kafkatest.Cooperative, kafkatest.KIP848},
	}
	for _, commit := range []commitMode{autoCommit, commitSync, commitAsync} {
		t.Run(string(commit), func(t *testing.T) {
			matrix.Run(t, func(t *testing.T, f *kafkatest.Fixture) { test(t, f, commit) })
		})
	}
}

// app is the application that each member runs, in the test process or in a child process.
type app struct {
	Commit         commitMode
	Protocol       kafkatest.Protocol
	Brokers        []string
	Topic, Group   string
	SessionTimeout time.Duration
}

func (a app) newConfig() kconsumer.Config {
	config := kconsumer.Config{
		Brokers: a.Brokers, GroupID: a.Group, AutoOffsetReset: kconsumer.ResetEarliest,
		DisableAutoCommit: a.Commit != autoCommit, AutoCommitInterval: commitInterval,
		SessionTimeout: a.SessionTimeout, HeartbeatInterval: 100 * time.Millisecond,
		MaxPollRecords: 13, // so that polls end in the middle of batches
	}
	return a.Protocol.Apply(config)
}

// run calls process with each poll's records until it fails or ctx is cancelled. Commit errors go to config.OnCommitError.
func (a app) run(ctx context.Context, config kconsumer.Config, process func(kconsumer.Records) error) (err error) {
	consumer, err := kconsumer.New(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()
	if err := consumer.Subscribe(a.Topic); err != nil {
		return err
	}
	var last kconsumer.Records
	for {
		records, err := consumer.Poll(ctx)
		if errors.Is(err, context.Canceled) {
			return a.stop(consumer, last)
		}
		if err != nil {
			return err
		}
		if err := process(records); err != nil {
			return err
		}
		if err := a.commit(context.WithoutCancel(ctx), consumer); err != nil {
			config.OnCommitError(err)
		}
		last = records
	}
}

func (a app) commit(ctx context.Context, consumer *kconsumer.Consumer) error {
	switch a.Commit {
	case commitSync:
		return consumer.CommitSync(ctx)
	case commitAsync:
		return consumer.CommitAsync(nil)
	default:
		return nil
	}
}

// stop marks the last poll's records as done for auto-commit, because a cancelled Poll does not.
func (a app) stop(consumer *kconsumer.Consumer, last kconsumer.Records) error {
	if a.Commit != autoCommit {
		return nil
	}
	if err := consumer.MarkDone(last.NextOffsets()...); !errors.Is(err, kconsumer.ErrStale) { // ErrStale: a later Poll revoked the partition
		return err
	}
	return nil
}
