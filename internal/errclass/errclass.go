// Package errclass classifies the errors of Kafka requests. A retriable error is logged, and the request is sent again after
// a back-off. Any other error is returned to the application.
package errclass

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

// IsAny reports whether err matches one of targets, as by [errors.Is].
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

type nonRetriableError struct{ error }

func (e nonRetriableError) Unwrap() error { return e.error }

// NonRetriable marks an error that has no Kafka error code as one that a retry cannot fix.
func NonRetriable(err error) error { return nonRetriableError{err} }

// IsPermanent reports whether err is a failure of any request that a retry cannot fix, whatever error code it wraps:
// failed authentication, an unsupported broker, an exceeded size limit, a fatal error, or one from [NonRetriable].
func IsPermanent(err error) bool {
	_, isMarked := errors.AsType[nonRetriableError](err)
	return isMarked || kafka.IsFatal(err) || IsAny(err, kafka.ErrAuthentication, kafka.ErrUnsupportedBroker, kafka.ErrTooLarge)
}

// IsClusterWide reports whether every broker would fail the request in the same way, so that trying another is useless.
func IsClusterWide(err error) bool { return IsAny(err, kafka.ErrAuthentication, kafka.ErrTooLarge) }

// IsRetriable is the default rule for an error that is not nil. An error code is retriable if the protocol guide says so.
// An error without one, such as a timeout or a closed connection, is retriable unless it [IsPermanent].
func IsRetriable(err error) bool {
	code, hasCode := errors.AsType[*kerr.Error](err)
	return !IsPermanent(err) && (!hasCode || code.Retriable)
}

// IsRetriableFetch is the rule for a partition's error in a Fetch response.
func IsRetriableFetch(err error) bool {
	if IsAny(err, kerr.UnknownServerError, kerr.FencedLeaderEpoch, kerr.InconsistentTopicID) {
		return true
	}
	return IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage)
}

// IsRetriableListOffsets is the rule for ListOffsets and OffsetForLeaderEpoch, which retry every error code but two.
func IsRetriableListOffsets(err error) bool {
	return !IsPermanent(err) && !IsAny(err, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException)
}

// IsLeaderLost reports whether a partition's error in a share session means that the broker no longer leads the partition. Its
// acquisition locks have then ended, as they are not replicated.
func IsLeaderLost(err error) bool {
	return IsAny(err, kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID)
}

// IsRetriableShareFetch is the rule for a partition's error in a ShareFetch response. GROUP_ID_NOT_FOUND comes from the store
// of the partition's share state.
func IsRetriableShareFetch(err error) bool {
	return IsRetriableFetch(err) || errors.Is(err, kerr.GroupIDNotFound)
}

// IsFatalForGroup reports whether a group coordinator's error can be fixed only by a change of configuration.
func IsFatalForGroup(err error) bool {
	return IsAny(err, kerr.FencedInstanceID, kerr.UnreleasedInstanceID, kerr.InvalidGroupID, kerr.InvalidSessionTimeout,
		kerr.UnsupportedAssignor, kerr.InvalidRegularExpression, kerr.InvalidRequest)
}

// NeedsFindCoordinator reports whether a group coordinator's error means that another broker may have the group.
func NeedsFindCoordinator(err error) bool {
	return IsAny(err, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.RequestTimedOut)
}
