// Package transact consumes, transforms and produces exactly once.
//
// A [Processor] passes each poll to a [Transform], and commits the output together with the poll's offsets in one Kafka
// transaction. A read_committed consumer then reads the output of each input record exactly once, despite crashes and
// rebalances. It requires Kafka 2.5 or later.
//
// # Transactions
//
// After the transform returns, the processor begins a transaction, produces the output, adds the input offsets and commits.
// The offsets carry the member's ID and generation or epoch, and the group coordinator rejects them if that is not current
// (KIP-447). Partitions are revoked only between polls, and a new owner waits for any transaction that has their offsets.
//
// Every commit is transactional, so the broker orders them all. A poll with no output, a partition's initial commit and the
// renewal of an idle partition's commit are transactions with only offsets, and use transaction protocol v1. Others use v2
// (KIP-890) if the cluster enables it. The offsets have the consumer's commit metadata, so [kconsumer.ResetLatest] works as
// for any consumer.
package transact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Transform returns the output for one poll: any number of new records, for any topics. They may share the input's memory.
//
// It may be called with a record more than once, and the output of only one of those calls is committed. So its side
// effects happen at least once. An error stops the processor with nothing of the poll committed.
type Transform func(ctx context.Context, input kconsumer.Records) ([]*kgo.Record, error)

// Processor is one member of a group that transforms topics exactly once.
type Processor struct {
	config         Config           // with the consumer's defaults filled in
	consumerConfig kconsumer.Config // without them, as an unset FetchMaxWait differs from its default value
	transform      Transform
	consumer       *kconsumer.Consumer // nil until startConsumer
	consumerOnce   sync.Once
	committer      *committer
	logger         *slog.Logger
	started        atomic.Bool
	inOnAssigned   atomic.Bool

	// Only Run uses these.
	failureCount int                                           // since the last committed poll
	lastPollEnds map[kconsumer.TopicPartition]kconsumer.Offset // where each partition's last committed poll ended
}

// New validates config and returns a processor. It starts no goroutine and does no I/O.
func New(config Config, transform Transform) (*Processor, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	if transform == nil {
		return nil, errors.New("transform is nil")
	}
	p := &Processor{transform: transform, committer: newCommitter(), lastPollEnds: map[kconsumer.TopicPartition]kconsumer.Offset{}}
	p.consumerConfig = p.buildConsumerConfig(config.Consumer)
	effective, err := validateConsumerConfig(&p.consumerConfig)
	if err != nil {
		return nil, err
	}
	config.Consumer = effective
	if err := config.validateProducerOptions(); err != nil {
		return nil, err
	}
	p.config = config
	p.committer.config = config
	p.logger = config.Consumer.Logger.With("group", config.Consumer.GroupID, "transactional_id", config.TransactionalID)
	return p, nil
}

// Run processes records until ctx ends. It then completes the current transaction, leaves the group and returns nil. It
// may be called once.
//
// After a retriable error, such as a rebalance, a timeout or an outage, it logs the error and reads the input again. It
// returns the transform's error, [ErrFenced], a fatal error of the consumer, or a non-retriable error from a broker.
func (p *Processor) Run(ctx context.Context) (err error) {
	if p.started.Swap(true) {
		return errors.New("a processor runs only once")
	}
	p.startConsumer()
	defer func() {
		closeErr := p.consumer.Close() // first, as it waits for queued commits
		p.committer.closeProducer()
		if err == nil {
			err = closeErr
		}
	}()
	// The producer comes first, as the consumer cannot start until a previous instance's transaction has ended.
	if err := p.retry(ctx, "initializing the producer failed; retrying", p.committer.connect); err != nil {
		return err
	}
	if err := p.consumer.Subscribe(p.config.Topics...); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := p.processUntil(ctx, time.Now().Add(p.config.Consumer.AutoCommitInterval)); err != nil {
			return err
		}
		// This renews the commits that are due, so that they do not expire while no records arrive.
		if err := p.consumer.CommitAsync(p.reportRenewal); err != nil {
			return err
		}
	}
	return nil
}

// reportRenewal is the [kconsumer.CommitCallback] of the periodic commit. A lost partition is its next owner's to renew.
func (p *Processor) reportRenewal(_ []kconsumer.Offset, err error) {
	switch {
	case err == nil || errors.Is(err, kconsumer.ErrStale):
	case p.config.Consumer.OnCommitError != nil:
		p.config.Consumer.OnCommitError(err)
	default:
		p.logger.Warn("committing the offsets of idle partitions failed", "error", err)
	}
}

// processUntil polls and processes records until deadline, or until ctx ends.
func (p *Processor) processUntil(ctx context.Context, deadline time.Time) error {
	pollCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for pollCtx.Err() == nil {
		records, err := p.consumer.Poll(pollCtx)
		if fatalErr := p.committer.fatalError(); fatalErr != nil {
			return fatalErr
		}
		switch {
		case kconsumer.IsFatal(err):
			return err
		case err == nil:
			if err := p.processPoll(ctx, records); err != nil {
				return err
			}
		case ctx.Err() == nil && err != pollCtx.Err(): //nolint:errorlint // a wrapped context error is a callback's
			p.logger.Error("Poll failed", "error", err)
		}
	}
	return nil
}

// processPoll returns nil once the poll is committed or rewound, or ctx has ended.
func (p *Processor) processPoll(ctx context.Context, records kconsumer.Records) (err error) {
	poll := newPendingPoll(p.consumer, records)
	poll.output, err = p.transform(ctx, records)
	if err != nil {
		if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
			return nil
		}
		return fmt.Errorf("transform: %w", err)
	}
	err = p.commitPoll(context.WithoutCancel(ctx), poll)
	if err == nil {
		p.failureCount = 0
		return nil
	}
	if !isRetriable(err) {
		return err
	}
	p.backOff(ctx, "committing a poll failed; rewinding", err)
	// A Poll before the rewind has succeeded could skip or repeat input.
	return p.retry(ctx, "rewinding failed; retrying", func(ctx context.Context) error { return p.rewind(ctx, poll) })
}

// commitPoll commits the poll's offsets and output. After an error, the poll stays registered with the committer.
func (p *Processor) commitPoll(ctx context.Context, poll *pendingPoll) error {
	p.committer.setPoll(poll)
	ctx, cancel := context.WithTimeout(ctx, p.config.Consumer.DefaultAPITimeout+p.config.TransactionTimeout)
	defer cancel()
	commitErr := p.commitStartIfReplayed(ctx, poll)
	if commitErr == nil {
		commitErr = p.consumer.CommitOffsets(ctx, poll.nextOffsets()...)
	}
	status, transactionErr := p.committer.finishPoll()
	if status == statusCommitted {
		p.committer.setPoll(nil)
		for tp, input := range poll.inputs {
			p.lastPollEnds[tp] = input.next
		}
		return nil
	}
	return cmp.Or(p.committer.fatalError(), transactionErr, commitErr, errSuperseded)
}

// retry calls operation until it succeeds, returns a non-retriable error, or ctx ends. In the last case it returns nil.
func (p *Processor) retry(ctx context.Context, message string, operation func(context.Context) error) error {
	for ctx.Err() == nil {
		err := operation(ctx)
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case !isRetriable(err):
			return err
		}
		p.backOff(ctx, message, err)
	}
	return nil
}

// backOff logs err and waits, except after a rebalance error that is the first failure since a commit.
func (p *Processor) backOff(ctx context.Context, message string, err error) {
	p.failureCount++
	if p.failureCount == 1 && isRebalanceError(err) {
		p.logger.Debug(message, "error", err)
		return
	}
	p.logger.Warn(message, "error", err)
	delay := min(p.config.Consumer.RetryBackoff<<min(p.failureCount-1, 10), p.config.Consumer.RetryBackoffMax)
	sleep(ctx, delay-rand.N(delay/2+1))
}

// sleep reports whether duration elapsed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
