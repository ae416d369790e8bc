package assignors

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// ErrMalformed is wrapped by the errors of [DecodeSubscription] and
// [DecodeAssignment].
var ErrMalformed = errors.New("malformed consumer protocol payload")

// The versions of the consumer protocol, by the field that each added to a
// subscription. An assignment is the same in all of them.
const (
	versionWithOwned      = 1
	versionWithGeneration = 2
	versionWithRack       = 3
	latestVersion         = versionWithRack
)

// Encode returns the subscription as the metadata of a JoinGroup request.
//
// A subscription without user data, owned partitions or rack is encoded as version
// 0, the only form that kafka-go can read when it leads. Version 0 omits the
// generation, which is only needed with owned partitions or user data.
func (s Subscription) Encode() []byte {
	if len(s.UserData) == 0 && s.Owned.isEmpty() && s.Rack == "" {
		return s.encodeVersion(0)
	}
	return s.encodeVersion(latestVersion)
}

// EncodeFor is Encode for the protocol of assignor. A cooperative one never gets
// version 0, on which a librdkafka leader crashes. See also [GenerationOmitter].
func (s Subscription) EncodeFor(assignor Assignor) []byte {
	omitter, isOmitter := assignor.(GenerationOmitter)
	switch {
	case assignor.Cooperative():
		return s.encodeVersion(latestVersion)
	case isOmitter && omitter.OmitsGeneration() && s.Owned.isEmpty() && s.Rack == "":
		return s.encodeVersion(0)
	default:
		return s.Encode()
	}
}

func (s Subscription) encodeVersion(version int16) []byte {
	b := kbin.AppendInt16(nil, version)
	b = kbin.AppendArrayLen(b, len(s.Topics))
	for _, topic := range slices.Sorted(slices.Values(s.Topics)) {
		b = kbin.AppendString(b, topic)
	}
	b = kbin.AppendNullableBytes(b, s.UserData)
	if version == 0 {
		return b
	}
	b = appendPartitions(b, s.Owned)
	b = kbin.AppendInt32(b, s.Generation)
	if s.Rack == "" {
		return kbin.AppendNullableString(b, nil)
	}
	return kbin.AppendString(b, s.Rack)
}

// DecodeSubscription reads a member's metadata from a JoinGroup response. The
// result does not alias b.
//
// One nonconforming client must not block a group, so only the version and the
// topics are required. Later fields that are missing or truncated keep their
// defaults, a newer version is read as the latest known, and trailing bytes are
// ignored.
func DecodeSubscription(b []byte) (Subscription, error) {
	r := newReader(b)
	version := r.int16()
	s := Subscription{Topics: r.strings(), Generation: NoGeneration}
	if r.failed || version < 0 {
		return Subscription{}, fmt.Errorf("%w: subscription of %d bytes, version %d", ErrMalformed, len(b), version)
	}
	s.UserData = r.nullableBytes()
	if version >= versionWithOwned {
		s.Owned = r.partitions()
	}
	if version >= versionWithGeneration {
		s.Generation = r.generation()
	}
	if version >= versionWithRack {
		s.Rack = r.string()
	}
	return s, nil
}

// Encode returns the assignment as it is sent in a SyncGroup request.
func (a Assignment) Encode() []byte {
	b := kbin.AppendInt16(nil, latestVersion)
	b = appendPartitions(b, a.Partitions)
	return kbin.AppendNullableBytes(b, a.UserData)
}

// DecodeAssignment reads the assignment in a SyncGroup response. The result
// does not alias b.
//
// Empty input, which a broker sends to a member that the leader omitted, is an
// empty assignment. Newer versions, missing user data and trailing bytes are
// accepted.
func DecodeAssignment(b []byte) (Assignment, error) {
	if len(b) == 0 {
		return Assignment{}, nil
	}
	r := newReader(b)
	version := r.int16()
	partitions := r.partitions()
	if r.failed || version < 0 {
		return Assignment{}, fmt.Errorf("%w: assignment of %d bytes, version %d", ErrMalformed, len(b), version)
	}
	return Assignment{Partitions: partitions, UserData: r.nullableBytes()}, nil
}

func (p Partitions) isEmpty() bool {
	for _, numbers := range p {
		if len(numbers) > 0 {
			return false
		}
	}
	return true
}

// appendPartitions sorts the topics, so that equal values have equal encodings.
func appendPartitions(b []byte, partitions Partitions) []byte {
	topics := make([]string, 0, len(partitions))
	size := 2 * int32Size // the count, and the field that always follows
	for topic, numbers := range partitions {
		if len(numbers) > 0 {
			topics = append(topics, topic)
			size += minTopicEntrySize + len(topic) + int32Size*len(numbers)
		}
	}
	slices.Sort(topics)

	b = kbin.AppendArrayLen(slices.Grow(b, size), len(topics))
	for _, topic := range topics {
		numbers := partitions[topic]
		b = kbin.AppendArrayLen(kbin.AppendString(b, topic), len(numbers))
		for _, number := range numbers {
			b = kbin.AppendInt32(b, number)
		}
	}
	return b
}
