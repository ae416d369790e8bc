package assignors_test

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/assignors"
	"github.com/kafkaconsumer/kafka-consumer/internal/memtest"
)

// The fields of the payloads below, in hex.
const (
	topicsField     = "00000002 0001 61 0001 62 "
	userDataField   = "00000002 cafe "
	partitionsField = "00000002 0001 61 00000002 00000000 00000002 0001 62 00000001 00000001 "
	generationField = "00000007 "
	rackField       = "0004 65617374 "

	subscriptionFields = topicsField + userDataField + partitionsField + generationField + rackField
	assignmentFields   = partitionsField + userDataField
)

var (
	fullAssignment   = assignors.Assignment{Partitions: assignors.Partitions{"a": {0, 2}, "b": {1}}, UserData: []byte{0xca, 0xfe}}
	fullSubscription = assignors.Subscription{
		Topics: []string{"a", "b"}, UserData: fullAssignment.UserData, Owned: fullAssignment.Partitions, Generation: 7, Rack: "east",
	}
)

func decodeHex(t require.TestingT, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func TestEncode_UsesVersion3(t *testing.T) {
	require.Equal(t, decodeHex(t, "0003"+subscriptionFields), fullSubscription.Encode())
	require.Equal(t, decodeHex(t, "0003"+assignmentFields), fullAssignment.Encode())
	require.Equal(t, decodeHex(t, "0003 00000000 00000001 07 00000000 00000004 ffff"),
		assignors.Subscription{UserData: []byte{7}, Generation: 4}.Encode())
	require.Equal(t, decodeHex(t, "0003 00000000 ffffffff"), assignors.Assignment{}.Encode())
}

type generationOmitter struct{ assignors.Assignor }

func (generationOmitter) OmitsGeneration() bool { return true }

func TestEncodeFor_UsesVersion0ForAnOmitterAndNeverForACooperativeAssignor(t *testing.T) {
	subscription := assignors.Subscription{UserData: []byte{7}, Generation: -1}
	require.Equal(t, decodeHex(t, "0000 00000000 00000001 07"), subscription.EncodeFor(generationOmitter{assignors.Range()}))
	require.Equal(t, decodeHex(t, "0003 00000000 00000001 07 00000000 ffffffff ffff"), subscription.EncodeFor(assignors.Range()))
	subscription.UserData = nil
	require.Equal(t, decodeHex(t, "0003 00000000 ffffffff 00000000 ffffffff ffff"), subscription.EncodeFor(assignors.CooperativeSticky()))
}

func TestEncode_UsesVersion0ForTopicsOnly(t *testing.T) {
	require.Equal(t, decodeHex(t, "0000 00000001 0001 61 ffffffff"), assignors.Subscription{Topics: []string{"a"}, Generation: 4}.Encode())
}

func TestDecodeSubscription_KeepsPresentFields(t *testing.T) {
	upToRack := fullSubscription
	upToGeneration := upToRack
	upToGeneration.Rack = ""
	upToOwned := upToGeneration
	upToOwned.Generation = assignors.NoGeneration
	upToUserData := upToOwned
	upToUserData.Owned = nil
	upToTopics := upToUserData
	upToTopics.UserData = nil

	for name, c := range map[string]struct {
		payload  string
		expected assignors.Subscription
	}{
		"version 0, trailing bytes":  {"0000" + subscriptionFields, upToUserData},
		"version 1, trailing bytes":  {"0001" + subscriptionFields, upToOwned},
		"version 2, trailing bytes":  {"0002" + subscriptionFields, upToGeneration},
		"version 3":                  {"0003" + subscriptionFields, upToRack},
		"unknown version":            {"0063" + subscriptionFields + "0123456789", upToRack},
		"no user data":               {"0000" + topicsField, upToTopics},
		"no owned partitions":        {"0001" + topicsField + userDataField, upToUserData},
		"owned partitions truncated": {"0003" + topicsField + userDataField + "00000001 0001 61 00000002 00000000", upToUserData},
		"no generation":              {"0003" + topicsField + userDataField + partitionsField, upToOwned},
		"no rack":                    {"0003" + topicsField + userDataField + partitionsField + generationField, upToGeneration},
		"nulls":                      {"0003" + topicsField + "ffffffff ffffffff ffffffff ffff", upToTopics},
	} {
		t.Run(name, func(t *testing.T) {
			actual, err := assignors.DecodeSubscription(decodeHex(t, c.payload))
			require.NoError(t, err)
			require.Equal(t, c.expected, actual)
		})
	}
}

func TestDecodeAssignment_AcceptsOtherVersionsAndMissingFields(t *testing.T) {
	for payload, expected := range map[string]assignors.Assignment{
		"":                                 {},
		"0000" + assignmentFields:          fullAssignment,
		"0063" + assignmentFields + "0123": fullAssignment,
		"0003" + partitionsField:           {Partitions: fullAssignment.Partitions},
		"0003 00000003 000161 00000001 00000000 000162 00000001 00000001 000161 00000001 00000002": {Partitions: fullAssignment.Partitions},
	} {
		actual, err := assignors.DecodeAssignment(decodeHex(t, payload))
		require.NoError(t, err, payload)
		require.Equal(t, expected, actual, payload)
	}
}

func TestDecode_RejectsMalformedPayloadWithBoundedAllocation(t *testing.T) {
	memtest.AllocatesUnder(t, 1<<20, func() {
		for _, payload := range []string{"00", "0003", "ffff 00000000 ffffffff", "0003 7fffffff 0000", "0003 00000001 7fff 61626364"} {
			_, err := assignors.DecodeSubscription(decodeHex(t, payload))
			require.ErrorIs(t, err, assignors.ErrMalformed, payload)
			_, err = assignors.DecodeAssignment(decodeHex(t, payload))
			require.ErrorIs(t, err, assignors.ErrMalformed, payload)
		}
		_, err := assignors.DecodeAssignment(decodeHex(t, "0003 00000001 0001 61 7fffffff 00000000"))
		require.ErrorIs(t, err, assignors.ErrMalformed)
	})
}

func TestDecodeSubscription_DoesNotAliasInput(t *testing.T) {
	payload := fullSubscription.Encode()
	actual, err := assignors.DecodeSubscription(payload)
	require.NoError(t, err)

	clear(payload)
	require.Equal(t, []int32{0, 2, 9}, append(actual.Owned["a"], 9))
	require.Equal(t, fullSubscription, actual)
}

func FuzzDecode_RoundTripAndAssign(f *testing.F) {
	f.Add(fullSubscription.Encode())
	f.Add(fullAssignment.Encode())
	f.Add(decodeHex(f, "0000"+topicsField+"00000022"+partitionsField+generationField))
	f.Fuzz(func(t *testing.T, payload []byte) {
		memtest.AllocatesUnder(t, 1<<20+64*len(payload), func() {
			_, _ = assignors.DecodeAssignment(payload)
			_, _ = assignors.DecodeSubscription(payload)
		})
		if assignment, err := assignors.DecodeAssignment(payload); err == nil {
			decoded, err := assignors.DecodeAssignment(assignment.Encode())
			require.NoError(t, err)
			require.Equal(t, assignment.Encode(), decoded.Encode())
		}
		subscription, err := assignors.DecodeSubscription(payload)
		if err != nil {
			require.ErrorIs(t, err, assignors.ErrMalformed)
			return
		}
		decoded, err := assignors.DecodeSubscription(subscription.Encode())
		require.NoError(t, err)
		require.Equal(t, subscription.Encode(), decoded.Encode())

		group := newUniformGroup(2, map[string]int{"a": 3, "b": 2})
		group.Members[0].Subscription = subscription
		for _, assignor := range stickyAssignors { // which read the user data
			memtest.AllocatesUnder(t, 1<<20+256*len(payload), func() { require.Len(t, getOwners(t, runRebalance(t, assignor, group)), 5) })
		}
	})
}
