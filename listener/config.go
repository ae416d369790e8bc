package listener

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Config is a listener's settings. Consumer and either Topics or Pattern are required: any other zero field means its
// default.
type Config struct {
	// Consumer is the configuration of the underlying consumer. Its Assignors default to cooperative-sticky, then range. The
	// listener commits every AutoCommitInterval, so DisableAutoCommit has no effect and
	// CommitMarkedOnly is an error.
	// OnRevoked is called with each partition once its handlers have returned, so one rebalance may call it several times. The
	// consumer that a rebalance callback receives returns [kconsumer.ErrRestricted] for pausing and subscribing.
	// MaxPollInterval is raised to RebalanceTimeout, if that is longer. The handler of Logger may run under the listener's
	// lock, so it must not call a method of the listener.
	Consumer kconsumer.Config

	// Topics are the topics to consume. [Listener.SetTopics] changes them.
	Topics []string

	// Pattern, instead of Topics, is an RE2 expression that the whole name of a topic must match.
	Pattern string

	// ExcludePatterns are RE2 expressions for whole topic names that Pattern must not match. If DeadLetters is a
	// [TopicSink], its topics are excluded too.
	ExcludePatterns []string

	// Order is which records may be handled at the same time. The default is ByPartition.
	Order Order

	// Workers is the maximum number of concurrent handler calls, over all partitions. The default is 64.
	Workers int

	// Batch is how a listener from [NewBatch] batches records.
	Batch Batching

	// CommitEach commits after every handler call, before the next record in that order starts. A crash then repeats
	// only the calls that were running, and each call costs a round trip.
	CommitEach bool

	// HandlerTimeout cancels the context of a call that takes longer. By default there is none: a slow handler does not
	// remove the consumer from its group.
	HandlerTimeout time.Duration

	// Backoff is the delay after a record's first failure. It doubles up to BackoffMax, with up to 20% subtracted as jitter. The
	// defaults are 100 ms and 30 s.
	Backoff, BackoffMax time.Duration

	// DeadLetters receives records that have reached MaxAttempts, or whose error is [Permanent]. With no sink, other
	// errors are retried without limit.
	DeadLetters Sink

	// MaxAttempts is the number of attempts before a record goes to DeadLetters, which it requires, or to the first of
	// RetryDelays. The default is 10, which with the default backoff tolerates an outage of about 45 s, or 3 with RetryDelays.
	MaxAttempts int

	// RetryDelays turns on retry topics. After MaxAttempts, a record has one more attempt after each of these delays, and
	// then goes to DeadLetters, which must be a [RetrySink]. It waits in a topic such as GROUP.retry.10s, and blocks no
	// other record. The delays must be in ascending order, and may repeat.
	//
	// Retried records lose their order, so it requires the Order Unordered, or AllowRetryReordering.
	RetryDelays []time.Duration

	// AllowRetryReordering allows RetryDelays with ByPartition or ByKey. The order then holds only among the records that
	// have not gone to a retry topic.
	AllowRetryReordering bool

	// Replay also consumes the topic GROUP.retry.0s, to which "kconsume replay" writes dead letters. They are handled like
	// new records, in no order with those of their source topic. It requires DeadLetters.
	Replay bool

	// MaxQueuedRecords is how many unfinished records of one partition make the listener stop fetching it, until half
	// are finished. Under ByPartition, the default is 5,000, or more if Workers or Batch.Size require it. Under the other
	// orders there is no limit by default, so that failing records do not stop the others.
	MaxQueuedRecords int

	// MaxQueuedBytes is the memory for unfinished records. Once it is used up, the listener stops fetching each partition that has more
	// than an equal share, and at twice this limit, all of them. The queues also count against Consumer.MaxBufferedBytes. The
	// default is 16 MiB.
	MaxQueuedBytes int

	// RateLimit is the maximum number of records started per second, retries included. By default there is no limit.
	RateLimit float64

	// RevokeTimeout is how long running handlers may continue once their partition is being revoked. The default is 30 s,
	// and it is capped at four fifths of Consumer.RebalanceTimeout.
	RevokeTimeout time.Duration

	// ShutdownTimeout is how long running handlers may continue once Run starts to shut down. The default is 20 s.
	// Run returns at most 5 s after this timeout, or after the default if that is longer, even if no broker responds.
	ShutdownTimeout time.Duration

	// CloseOptions, if set, is called as Run closes the consumer. With it, a static member can leave its group in a scale-down.
	CloseOptions func() kconsumer.CloseOptions

	// StallTimeout is how long a partition that has lag, and is not paused, may make no progress before OnStall is
	// called. The default is 1 min.
	StallTimeout time.Duration

	// OnStall is called with such a partition, once for each StallTimeout that it lasts. By default it is logged.
	OnStall func(Stall)

	// OnError is called with each non-fatal error: a handler's or sink's, as a [*Failure], a store's, or
	// one from Poll. It is called from many goroutines. By default they are logged, failures at most once a second for
	// each partition.
	OnError func(error)

	// Broadcast reads every partition of Topics, including new ones, instead of sharing them with a group. Progress is kept
	// in Store, or else in Consumer.GroupID, which must then be this instance's own. With neither, it is not stored,
	// and Consumer.AutoOffsetReset defaults to ResetEarliest. So a cache that reloads at each start must have no GroupID.
	Broadcast bool

	// Store keeps progress outside Kafka. In a group, commits are made as well, and are used only for partitions that
	// have no stored offset.
	Store OffsetStore

	// ShareGroup makes Consumer.GroupID a share group (KIP-932), whose members share each partition's records. It requires
	// DeadLetters. The Order is Unordered. A record that has failed MaxAttempts times (now 3 by default) is released to the
	// group, or goes to DeadLetters if only its last delivery remains. Setting Pattern, RetryDelays, Replay,
	// MaxQueuedRecords, RevokeTimeout, CloseOptions, Broadcast or Store is an error.
	ShareGroup bool

	// DeliveryLimit is the share group's share.delivery.count.limit. By default it is read from the broker, which requires
	// the DescribeConfigs ACL. A value above the group's makes the broker discard failing records.
	DeliveryLimit int
}

// Order is which records may be handled at the same time.
type Order int

const (
	// ByPartition handles each partition's records one at a time, in offset order.
	ByPartition Order = iota + 1
	// ByKey does so only for records of one partition that have equal keys. Null keys count as equal.
	ByKey
	// Unordered lets any records run at once.
	Unordered
)

// Batching is how records are batched for a [BatchHandler].
type Batching struct {
	// Size is the maximum number of records in a batch. The default is 500, and it is capped at RateLimit.
	Size int

	// Linger is how long records wait for their batch to fill. The default is 50 ms; [kconsumer.NoWait] means not at all.
	Linger time.Duration

	// AcrossPartitions lets a batch mix partitions and topics. Its context then ends with that of any of them.
	AcrossPartitions bool
}

// defaultMaxPollInterval is the consumer's default, which is needed before the consumer is created.
const defaultMaxPollInterval = 5 * time.Minute

const defaultShutdownTimeout = 20 * time.Second

// configValidator collects the errors in a Config. Its default* methods also replace a zero value with defaultValue.
type configValidator struct{ errs []error }

func (v *configValidator) require(ok bool, field, problem string) {
	if !ok {
		v.errs = append(v.errs, &kconsumer.ConfigError{Field: field, Problem: problem})
	}
}

func (v *configValidator) defaultCount(field string, value *int, defaultValue int) {
	v.require(*value >= 0, field, fmt.Sprintf("%d is negative", *value))
	*value = cmp.Or(*value, defaultValue)
}

func (v *configValidator) defaultDuration(field string, value *time.Duration, defaultValue time.Duration) {
	v.require(*value >= 0, field, fmt.Sprintf("%v is negative", *value))
	v.require(*value <= 0 || *value >= time.Millisecond, field, fmt.Sprintf("%v is under a millisecond: is the unit missing?", *value))
	*value = cmp.Or(*value, defaultValue)
}

// defaultWaitDuration also accepts kconsumer.NoWait.
func (v *configValidator) defaultWaitDuration(field string, value *time.Duration, defaultValue time.Duration) {
	if *value != kconsumer.NoWait {
		v.defaultDuration(field, value, defaultValue)
	}
}

// applyDefaults sets the defaults, and returns an error that names every invalid field outside Consumer.
func (c *Config) applyDefaults(isBatching bool) error {
	var v configValidator
	c.applyShareDefaults(&v)
	c.applyConsumerDefaults(&v)
	c.Order = cmp.Or(c.Order, ByPartition)
	v.require(c.Order >= ByPartition && c.Order <= Unordered, "Order", fmt.Sprintf("%d is not ByPartition, ByKey or Unordered", c.Order))
	v.defaultCount("Workers", &c.Workers, 64)
	if isBatching {
		v.defaultCount("Batch.Size", &c.Batch.Size, 500)
		if c.RateLimit > 0 && c.RateLimit < float64(c.Batch.Size) {
			c.Batch.Size = max(int(c.RateLimit), 1)
		}
		v.defaultWaitDuration("Batch.Linger", &c.Batch.Linger, 50*time.Millisecond)
	} else {
		v.require(c.Batch == Batching{}, "Batch", "it needs a listener from NewBatch")
		c.Batch = Batching{Size: 1}
	}
	v.defaultDuration("HandlerTimeout", &c.HandlerTimeout, 0)
	v.defaultWaitDuration("Backoff", &c.Backoff, min(100*time.Millisecond, cmp.Or(c.BackoffMax, time.Second)))
	v.defaultWaitDuration("BackoffMax", &c.BackoffMax, max(30*time.Second, c.Backoff))
	v.require(c.Backoff <= c.BackoffMax, "BackoffMax", fmt.Sprintf("%v is below Backoff (%v)", c.BackoffMax, c.Backoff))
	v.require(c.MaxAttempts <= 0 || c.DeadLetters != nil || c.ShareGroup, "MaxAttempts", "it needs DeadLetters, as no record is ever dropped")
	c.applyRetryDefaults(&v)
	defaultQueuedRecords := math.MaxInt
	if c.Order == ByPartition {
		defaultQueuedRecords = max(5000, 4*c.Workers, 4*c.Batch.Size)
	}
	v.defaultCount("MaxQueuedRecords", &c.MaxQueuedRecords, defaultQueuedRecords)
	v.defaultCount("MaxQueuedBytes", &c.MaxQueuedBytes, 16<<20)
	v.require(c.RateLimit >= 0 && !math.IsInf(c.RateLimit, 0), "RateLimit", fmt.Sprintf("%v is negative or not finite", c.RateLimit))
	v.defaultWaitDuration("RevokeTimeout", &c.RevokeTimeout, 30*time.Second)
	v.defaultWaitDuration("ShutdownTimeout", &c.ShutdownTimeout, defaultShutdownTimeout)
	v.defaultDuration("StallTimeout", &c.StallTimeout, time.Minute)
	return errors.Join(v.errs...)
}

// applyRetryDefaults handles MaxAttempts and the settings of retry topics.
func (c *Config) applyRetryDefaults(v *configValidator) {
	field := "Replay"
	if len(c.RetryDelays) == 0 {
		v.defaultCount("MaxAttempts", &c.MaxAttempts, 10)
		v.require(!c.AllowRetryReordering, "AllowRetryReordering", "requires RetryDelays")
		v.require(!c.Replay || c.DeadLetters != nil, field, "requires DeadLetters")
	} else {
		field = "RetryDelays"
		v.defaultCount("MaxAttempts", &c.MaxAttempts, 3)
		_, isRetrySink := c.DeadLetters.(RetrySink)
		v.require(isRetrySink, field, "requires DeadLetters to be a RetrySink, such as that of package kafkasink")
		v.require(c.Order == Unordered || c.AllowRetryReordering, field, "retry topics reorder records: set Order to Unordered, or set AllowRetryReordering")
		v.require(slices.IsSorted(c.RetryDelays) && c.RetryDelays[0] > 0 && slices.Max(c.RetryDelays) <= maxRetryTopicWait, field,
			fmt.Sprintf("%v must be ascending, positive and at most %v", c.RetryDelays, maxRetryTopicWait))
	}
	if len(c.RetryDelays) == 0 && !c.Replay {
		return
	}
	v.require(!c.Broadcast || c.Consumer.GroupID != "", field, "retry topics are named after Consumer.GroupID, which is empty")
	topics, err := c.listRetryTopics()
	v.require(err == nil || c.Consumer.GroupID == "", field, fmt.Sprint(err))
	resets := map[string]kconsumer.OffsetReset{}
	maps.Copy(resets, c.Consumer.AutoOffsetResetByTopic)
	for name := range topics {
		resets[name] = kconsumer.ResetEarliest
	}
	c.Consumer.AutoOffsetResetByTopic = resets
}

func (c *Config) applyConsumerDefaults(v *configValidator) {
	consumer := &c.Consumer
	v.require(len(c.Topics) > 0 != (c.Pattern != ""), "Topics", "exactly one of Topics and Pattern is needed")
	v.require(!c.Broadcast || c.Pattern == "", "Pattern", "it needs a group, so it cannot be used with Broadcast")
	v.require(len(c.ExcludePatterns) == 0 || c.Pattern != "", "ExcludePatterns", "requires Pattern")
	v.require(!consumer.CommitMarkedOnly, "Consumer.CommitMarkedOnly",
		"must be false (enable.auto.offset.store=true): a listener marks each record as done when its handler returns nil")
	consumer.DisableAutoCommit = false // its purpose, never to commit an unfinished record, holds in a listener
	v.require(c.Broadcast || consumer.GroupID != "", "Consumer.GroupID", "it is needed, unless Broadcast is set")
	if c.Broadcast && consumer.GroupID == "" && c.Store == nil {
		v.require(!c.CommitEach, "CommitEach", "there is no Store or Consumer.GroupID to commit to")
		consumer.AutoOffsetReset = cmp.Or(consumer.AutoOffsetReset, kconsumer.ResetEarliest)
	}
	if len(consumer.Assignors) == 0 && consumer.GroupProtocol != kconsumer.ProtocolConsumer && !c.ShareGroup {
		consumer.Assignors = []assignors.Assignor{assignors.CooperativeSticky(), assignors.Range()}
	}
	if consumer.MaxPollInterval >= 0 { // an eager revocation waits for handlers between two polls
		consumer.MaxPollInterval = max(cmp.Or(consumer.MaxPollInterval, defaultMaxPollInterval), consumer.RebalanceTimeout)
	}
	consumer.Logger = cmp.Or(consumer.Logger, slog.Default())
}
