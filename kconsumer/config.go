package kconsumer

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/interceptors"
)

// Config is a consumer's settings. Only Brokers is required: a zero field means its default. Fields are named after
// the keys of Java's consumer, and have its defaults unless they say otherwise.
type Config struct {
	// Brokers are the bootstrap addresses, in the syntax of bootstrap.servers: host:port, where the port defaults to 9092.
	// The other brokers are discovered from any one of them.
	Brokers []string

	// ClientID names the consumer in brokers' logs and quotas. The default is "kconsumer".
	ClientID string

	// ClientRack is where the consumer runs. Assignors that know about racks give it partitions stored there, and
	// brokers with a replica selector have it read from a replica there, which trades some delay for less traffic.
	ClientRack string

	// GroupID is the group to share partitions and store commits in. Subscribe and every commit need it.
	GroupID string

	// GroupInstanceID makes the member static: if it restarts within the session timeout, it gets its partitions back
	// with no rebalance. The cost is that they wait for it, as by default it does not leave on Close (see [CloseOptions]). It
	// must be unique in the group.
	GroupInstanceID string

	// GroupProtocol is how the group is run. The default is ProtocolClassic.
	GroupProtocol GroupProtocol

	// Assignors are the ways to share partitions under ProtocolClassic, in order of preference. The default is range,
	// then cooperative-sticky. A member keeps reading through a rebalance only if the first, and the one that the group
	// chooses, are cooperative.
	Assignors []assignors.Assignor

	// GroupRemoteAssignor names the broker's assignor under ProtocolConsumer, such as "uniform" or "range". By default
	// the broker chooses.
	GroupRemoteAssignor string

	// SessionTimeout is how long the group waits for a member's heartbeat, and how long a disconnected member keeps
	// delivering. A short one detects a crash sooner, but mistakes more pauses for one. The default is 45 s. Under
	// ProtocolConsumer the broker has its own setting, which this should match.
	SessionTimeout time.Duration

	// HeartbeatInterval is the time between heartbeats, which is also how soon a member detects a rebalance. The default
	// is 3 s, or a third of SessionTimeout if that is less. Under ProtocolConsumer the broker sets it.
	HeartbeatInterval time.Duration

	// MaxPollInterval is the longest that the application may take between polls. After it, the consumer loses its
	// partitions, so that a stuck process does not keep them. The default is 5 min.
	MaxPollInterval time.Duration

	// RebalanceTimeout is how long the group waits for this member to revoke partitions. The default is MaxPollInterval.
	RebalanceTimeout time.Duration

	// AutoOffsetReset is where a partition with no commit starts. The default is ResetLatest.
	AutoOffsetReset OffsetReset

	// AutoOffsetResetByTopic overrides AutoOffsetReset for the topics that it names.
	AutoOffsetResetByTopic map[string]OffsetReset

	// IsolationLevel is whether records of open and aborted transactions are delivered. Unlike Java's, the default is
	// ReadCommitted.
	IsolationLevel IsolationLevel

	// DisableAutoCommit leaves all commits to the application. Otherwise, what is done is committed on a timer, before a
	// partition is revoked, and on Close.
	DisableAutoCommit bool

	// AutoCommitInterval is the time between automatic commits, and so about how much work a crash repeats. The default
	// is 5 s.
	AutoCommitInterval time.Duration

	// CommitMarkedOnly counts records as done only when MarkDone or CommitOffsets says so, and not at the next poll. Set
	// it when records are handed to other goroutines.
	CommitMarkedOnly bool

	// MaxPollRecords is the most records that one Poll returns. It returns fewer once they reach 8 MiB, or an eighth of
	// MaxBufferedBytes if that is more. It has no effect on fetching. The default is 500.
	MaxPollRecords int

	// FetchMinBytes is how much a broker accumulates before it responds, for up to FetchMaxWait. More means fewer requests
	// and more delay. The default is 1.
	FetchMinBytes int

	// FetchMaxWait is how long a broker may hold a fetch that has too little. The default is 500 ms; NoWait means none.
	//
	// While it, FetchMinBytes and ClientRack are unset, a broker that has had nothing for 10 s may hold a fetch for 5 s.
	// That saves CPU, and delays no record, since the first one ends the wait.
	FetchMaxWait time.Duration

	// FetchMaxBytes caps what one fetch requests, which is also never more than a quarter of MaxBufferedBytes. Below that, the
	// size adapts to the network. A single batch that is larger still arrives. The default is 50 MiB.
	FetchMaxBytes int

	// MaxPartitionFetchBytes caps what one fetch requests of one partition. Below that, the size adapts to the network and the
	// backlog. A single batch that is larger still arrives. The default is 8 MiB.
	MaxPartitionFetchBytes int

	// MaxExtraFetchConnections limits the fetch connections beyond one for each broker, over all brokers. They read a backlog
	// as concurrent offset ranges while that raises the throughput, and fetch a partition that is resumed, sought or added
	// during a long poll. They use no fetch sessions, and close when idle. The default is 24. With NoExtraConnections, such
	// a partition waits for up to FetchMaxWait.
	MaxExtraFetchConnections int

	// MaxBufferedBytes is the limit on all that is requested, fetched or decompressed and not yet returned by Poll, over all
	// brokers and partitions, and on the buffers that are pooled after Release. One response and one batch may exceed it, so
	// that reading always continues. The default is 64 MiB. See also [Consumer.SetRetainedBytes].
	MaxBufferedBytes int

	// MaxResponseBytes is the size past which a response is refused, and a batch is not decompressed. The default is
	// 256 MiB.
	MaxResponseBytes int

	// DisableCRCChecks skips each batch's checksum. That saves a few percent of CPU, and lets damaged records through.
	DisableCRCChecks bool

	// DisableAutoCreateTopics stops a broker that creates topics on demand from doing so for this consumer.
	DisableAutoCreateTopics bool

	// IncludeInternalTopics lets a pattern match Kafka's internal topics, such as __consumer_offsets. They can always be read by name.
	IncludeInternalTopics bool

	// DisableEpochValidation ignores leader epochs, for services that imitate Kafka and get them wrong. The price is
	// that a log which a new leader has truncated and refilled goes unnoticed.
	DisableEpochValidation bool

	// MaxVersions caps the protocol versions, by API key, for services that offer more than they implement. For example,
	// {1: 11} keeps Fetch at version 11 or below.
	MaxVersions map[int16]int16

	// MetadataMaxAge is the longest time between Metadata requests, and so how soon new partitions and topics that match a
	// pattern are noticed. The default is 5 min.
	MetadataMaxAge time.Duration

	// RequestTimeout is how long a broker may send nothing while a response is due. The default is 30 s.
	RequestTimeout time.Duration

	// DefaultAPITimeout limits a commit or query whose context has no deadline, and how long Poll waits before it
	// reports that the cluster cannot be reached. The default is 60 s.
	DefaultAPITimeout time.Duration

	// RetryBackoff is the wait after a failed request. It doubles up to RetryBackoffMax. The defaults are 100 ms and 1 s.
	RetryBackoff, RetryBackoffMax time.Duration

	// ReconnectBackoff is the wait after a failed connection. It doubles up to ReconnectBackoffMax. The defaults are
	// 50 ms and 1 s.
	ReconnectBackoff, ReconnectBackoffMax time.Duration

	// ConnectionSetupTimeout limits dialling, the TLS handshake and authentication together. The default is 10 s.
	ConnectionSetupTimeout time.Duration

	// ConnectionsMaxIdle is the idle time after which a connection is replaced instead of used. The default is 9 min.
	ConnectionsMaxIdle time.Duration

	// TLS, if set, secures every connection. Unless ServerName is set, each broker is verified under its own host name.
	TLS *tls.Config

	// SASL, if set, authenticates every connection. Package auth has the mechanisms.
	SASL sasl.Mechanism

	// Dialer opens connections, under any TLS. The default is a plain [net.Dialer].
	Dialer func(ctx context.Context, network, address string) (net.Conn, error)

	// Logger gets retriable errors as warnings, and routine events at the debug level. The default is
	// [slog.Default].
	Logger *slog.Logger

	// Trace has hooks for connections, requests, throttling, batches, polls and commits. [JoinTraces] combines several.
	Trace Trace

	// DisableTelemetry stops the consumer from pushing its metrics to brokers that subscribe to them (KIP-714).
	DisableTelemetry bool

	// ApplicationMetrics, if set, returns metrics of the application to push with the consumer's own (KIP-1076). It is called
	// before each push, under the rules of a Trace hook.
	ApplicationMetrics func() []Metric

	// Interceptors see records before Poll returns them, and commits that succeeded, in this order.
	Interceptors []interceptors.Interceptor

	// OnAssigned is called with the new partitions, which may be none, after each rebalance. Seek there.
	// If it fails, those partitions deliver nothing until it is called again and succeeds.
	OnAssigned RebalanceFunc

	// OnRevoked is called before partitions are revoked, while they can still be committed.
	OnRevoked RebalanceFunc

	// OnLost is called instead of OnRevoked for partitions that another member may own already. They cannot be committed.
	OnLost RebalanceFunc

	// OnJump is called for each position that was reset because it was out of range, the log was truncated or the topic
	// was re-created. It runs inside Poll, Unsubscribe or Close, before any record from the new position is returned.
	OnJump func(Jump)

	// OnCommitError is called for failed commits that no caller waits for. By default they are logged.
	OnCommitError func(error)

	// CommitFunc, if set, stores offsets in place of OffsetCommit requests, for example in a producer's transaction.
	CommitFunc CommitFunc

	// ShareAcknowledgeMode is how a [ShareConsumer] accepts records. The default is AcknowledgeImplicit.
	ShareAcknowledgeMode AcknowledgeMode

	// ShareAcquireMode is how many records a [ShareConsumer] acquires at a time. The default is AcquireBatchOptimized.
	ShareAcquireMode AcquireMode
}

// RebalanceFunc is called with the partitions that are assigned, revoked or lost, under Subscribe and AssignTopics.
//
// It runs inside Poll, Unsubscribe or Close, which return its error, and it may call any method but Poll. Its context
// ends at the rebalance deadline, when the partitions are lost, or on Close, but not with Poll's.
type RebalanceFunc func(ctx context.Context, c *Consumer, partitions []TopicPartition) error

// CommitFunc stores offsets as commits of member's group, where OffsetFetch reads them. It gets every commit that the
// consumer would send: the application's, automatic ones, initial commits and renewals, with their commit metadata. Calls
// never overlap, and may come from a background goroutine. It must return when ctx ends, and must not wait for a commit.
//
// A commit is never split across calls, but queued commits may be merged. CommitOffsets counts its records as done only
// once the function has stored their offsets.
//
// A [*CommitError] fails only the partitions that it lists. A Kafka error code is handled as in an OffsetCommit response.
// A fatal error (see [kafka.Fatal]) fails the commit, and any other error is retried until the commit's deadline.
type CommitFunc func(ctx context.Context, member GroupMetadata, offsets []Offset) error

// NoExtraConnections stands for a zero MaxExtraFetchConnections, since zero itself means the default.
const NoExtraConnections = -1

// NoWait stands for a zero FetchMaxWait or back-off, since zero itself means the default.
const NoWait = time.Nanosecond

// OffsetReset is where a partition with no commit starts.
//
// Under any but ResetNone, a position below the log start offset moves to the oldest record.
type OffsetReset int64

const (
	// ResetLatest skips what was written before the group first started. The start is committed before anything is
	// delivered, and a partition that is known to have been added since then starts at its first record.
	ResetLatest OffsetReset = -1 - iota
	// ResetEarliest starts at the oldest record.
	ResetEarliest
	// ResetNone makes Poll return ErrNoOffset or ErrOffsetOutOfRange until the application seeks.
	ResetNone

	resetInvalid
)

// OffsetResetOf returns the reset policy that applies to topic.
func (c Config) OffsetResetOf(topic string) OffsetReset {
	return cmp.Or(c.AutoOffsetResetByTopic[topic], c.AutoOffsetReset, ResetLatest)
}

// ResetByDuration starts at the first record that is no older than d, or at the end if there is none.
func ResetByDuration(d time.Duration) OffsetReset {
	if d < 0 {
		return resetInvalid
	}
	return OffsetReset(d)
}

// IsolationLevel is how transactions are read.
type IsolationLevel int

const (
	// ReadCommitted delivers a transaction's records only once it has committed.
	ReadCommitted IsolationLevel = iota + 1
	// ReadUncommitted delivers every record, aborted ones too, and does not wait for open transactions.
	ReadUncommitted
)

// GroupProtocol is how a group is run.
type GroupProtocol int

const (
	// ProtocolClassic has one member assign the partitions. Every broker has it.
	ProtocolClassic GroupProtocol = iota + 1
	// ProtocolConsumer has the broker assign them, and never stops the whole group (KIP-848). It needs Kafka 4.0.
	ProtocolConsumer
)
