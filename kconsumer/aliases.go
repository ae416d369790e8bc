package kconsumer

import "github.com/kafkaconsumer/kafka-consumer/kafka"

// These are aliases of package kafka's types, so that an application needs only one import.
type (
	// Record is one Kafka record, with the fields Topic, Partition, Offset, Timestamp, Key, Value, Headers and LeaderEpoch.
	// Its methods are:
	//
	//   - [kafka.Record.Next]: the offset to commit after it
	//   - [kafka.Record.Clone]: a copy that stays valid after Release
	//   - [kafka.Record.Time], [kafka.Record.TopicPartition] and [kafka.Record.Size]
	//
	// For details, see [kafka.Record], or run "go doc kafka.Record".
	Record = kafka.Record
	// Records is the result of one poll, grouped by partition. Its methods are:
	//
	//   - [kafka.Records.All] and [kafka.Records.Partitions]: iterators over the records, and over each partition's records
	//   - [kafka.Records.Len] and [kafka.Records.At]: access by index
	//   - [kafka.Records.Size]: the approximate size in bytes
	//   - [kafka.Records.NextOffsets]: the offsets to commit after all the records
	//   - [kafka.Records.ProducerOf]: a record's producer ID and transactional flag
	//   - [kafka.Records.Release]: returns the buffers for reuse
	//   - [kafka.Records.Rewrite]: replaces or drops records
	//
	// For details, see [kafka.Records], or run "go doc kafka.Records".
	Records = kafka.Records
	// Header is one key and value of a record's headers.
	Header = kafka.Header
	// Headers is a record's headers. Read them with [kafka.Headers.Get], [kafka.Headers.All] and [kafka.Headers.Len].
	Headers = kafka.Headers
	// Producer is a record's producer ID, producer epoch and transactional flag. See [kafka.Producer].
	Producer = kafka.Producer
	// TopicPartition identifies one partition of a topic. See [kafka.TopicPartition].
	TopicPartition = kafka.TopicPartition
	// Offset is a position in a partition, to commit or seek to. See [kafka.Offset], and [kafka.Offset.WithField] and
	// [kafka.Offset.Field] for commit metadata.
	Offset = kafka.Offset
	// LeaderEpoch is a partition's leader epoch. Its zero value is unknown. See [kafka.LeaderEpoch].
	LeaderEpoch = kafka.LeaderEpoch
	// PartitionError is an error for one partition. See [kafka.PartitionError].
	PartitionError = kafka.PartitionError
	// BatchError is an error for a batch that cannot be decoded. See [kafka.BatchError].
	BatchError = kafka.BatchError
	// Jump is an automatic offset reset of a position that is no longer in the log. See [kafka.Jump].
	Jump = kafka.Jump
	// TruncationError has the offset at which a log was truncated, under ResetNone. See [kafka.TruncationError].
	TruncationError = kafka.TruncationError
	// CommitError lists the partitions for which a commit failed. See [kafka.CommitError].
	CommitError = kafka.CommitError
	// AcknowledgeType is what a member of a share group reports about a record. See [kafka.AcknowledgeType].
	AcknowledgeType = kafka.AcknowledgeType
	// AcknowledgeResult is the final result of acknowledging consecutive records. See [kafka.AcknowledgeResult].
	AcknowledgeResult = kafka.AcknowledgeResult
	// AcknowledgeError lists the acknowledgements that failed. See [kafka.AcknowledgeError].
	AcknowledgeError = kafka.AcknowledgeError
	// MemberState is a consumer's group membership state. See [kafka.MemberState].
	MemberState = kafka.MemberState
	// MembershipOperation is whether a member leaves its group when it closes. See [kafka.MembershipOperation].
	MembershipOperation = kafka.MembershipOperation
	// RebalanceProtocol is how a member's partitions change owner. See [kafka.RebalanceProtocol].
	RebalanceProtocol = kafka.RebalanceProtocol

	// Trace is a set of hooks for consumer events. See [kafka.Trace].
	Trace = kafka.Trace
	// ConnectInfo describes a connection attempt. See [kafka.ConnectInfo].
	ConnectInfo = kafka.ConnectInfo
	// RequestInfo describes a request and its response. See [kafka.RequestInfo].
	RequestInfo = kafka.RequestInfo
	// ThrottleInfo describes a quota throttle time in a response. See [kafka.ThrottleInfo].
	ThrottleInfo = kafka.ThrottleInfo
	// BatchInfo describes consecutive batches that were decoded in one step. See [kafka.BatchInfo].
	BatchInfo = kafka.BatchInfo
	// PollInfo describes a Poll call and its result. See [kafka.PollInfo].
	PollInfo = kafka.PollInfo
	// CommitInfo describes a commit attempt. See [kafka.CommitInfo].
	CommitInfo = kafka.CommitInfo
	// Metric is one value of client telemetry. See [kafka.Metric].
	Metric = kafka.Metric
	// AcknowledgeInfo describes completed acknowledgements. See [kafka.AcknowledgeInfo].
	AcknowledgeInfo = kafka.AcknowledgeInfo
)

// The states of a member. Package kafka describes each.
const (
	MemberAbsent      = kafka.MemberAbsent
	MemberJoining     = kafka.MemberJoining
	MemberStable      = kafka.MemberStable
	MemberRebalancing = kafka.MemberRebalancing
	MemberLeaving     = kafka.MemberLeaving
)

// The values of CloseOptions.GroupMembership. Package kafka describes each.
const (
	MembershipDefault = kafka.MembershipDefault
	LeaveGroup        = kafka.LeaveGroup
	RemainInGroup     = kafka.RemainInGroup
)

// The rebalance protocols. Package kafka describes each.
const (
	RebalanceEager       = kafka.RebalanceEager
	RebalanceCooperative = kafka.RebalanceCooperative
	RebalanceConsumer    = kafka.RebalanceConsumer
	RebalanceShare       = kafka.RebalanceShare
)

// The acknowledge types of a share group. Package kafka describes each.
const (
	AcknowledgeAccept  = kafka.AcknowledgeAccept
	AcknowledgeRelease = kafka.AcknowledgeRelease
	AcknowledgeReject  = kafka.AcknowledgeReject
	AcknowledgeRenew   = kafka.AcknowledgeRenew
)

// Sentinel errors, for use with [errors.Is]. Package kafka describes each.
var (
	ErrClosed             = kafka.ErrClosed
	ErrConcurrentPoll     = kafka.ErrConcurrentPoll
	ErrNotSubscribed      = kafka.ErrNotSubscribed
	ErrNoGroup            = kafka.ErrNoGroup
	ErrMixedModes         = kafka.ErrMixedModes
	ErrNotAssigned        = kafka.ErrNotAssigned
	ErrStale              = kafka.ErrStale
	ErrRevoked            = kafka.ErrRevoked
	ErrLost               = kafka.ErrLost
	ErrNoOffset           = kafka.ErrNoOffset
	ErrOffsetOutOfRange   = kafka.ErrOffsetOutOfRange
	ErrTruncated          = kafka.ErrTruncated
	ErrTopicRecreated     = kafka.ErrTopicRecreated
	ErrUnreachable        = kafka.ErrUnreachable
	ErrAuthentication     = kafka.ErrAuthentication
	ErrUnsupportedBroker  = kafka.ErrUnsupportedBroker
	ErrTopicAuthorization = kafka.ErrTopicAuthorization
	ErrGroupAuthorization = kafka.ErrGroupAuthorization
	ErrUnknownTopic       = kafka.ErrUnknownTopic
	ErrCorrupt            = kafka.ErrCorrupt
	ErrTooLarge           = kafka.ErrTooLarge
	ErrNotAcquired        = kafka.ErrNotAcquired
	ErrLockLost           = kafka.ErrLockLost
)

// IsFatal reports whether err is unrecoverable, in which case the consumer must be closed.
func IsFatal(err error) bool { return kafka.IsFatal(err) }

// JoinTraces returns a Trace that calls the hooks of all traces, in order.
func JoinTraces(traces ...Trace) Trace { return kafka.JoinTraces(traces...) }

// EpochOf converts number from Kafka's representation, in which -1 is unknown, as for an externally stored offset.
func EpochOf(number int32) LeaderEpoch { return kafka.EpochOf(number) }

// NewRecords builds Records for a test.
func NewRecords(records ...Record) Records { return kafka.NewRecords(records...) }

// NewHeaders builds Headers for a test or an interceptor.
func NewHeaders(headers ...Header) Headers { return kafka.NewHeaders(headers...) }
