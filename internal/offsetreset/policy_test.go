package offsetreset

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kafkaconsumer/kafka-consumer/kafka"
)

var (
	now        = time.UnixMilli(1_800_000_000_000)
	firstStart = now.Add(-time.Hour)
	byDuration = Policy{Strategy: ByDuration, Duration: time.Minute}
)

func TestPolicy_DecideWithNoCommit(t *testing.T) {
	unrecorded := Input{Partition: 1, HasGroupID: true, OwnsWholeTopic: true, GroupStart: UnknownGroupStart, InitialPartitionCount: 2, ConsumerStart: now}
	with := func(change func(*Input)) Input {
		in := unrecorded
		change(&in)
		return in
	}
	recorded := with(func(in *Input) { in.GroupStart = GroupStart{PartitionCount: 2, Time: firstStart} })
	manual := recorded
	manual.OwnsWholeTopic = false
	for name, test := range map[string]struct {
		policy   Policy
		input    Input
		expected Request
	}{
		"earliest":       {Policy{Strategy: Earliest}, recorded, Request{Kind: ToLogStart}},
		"by duration":    {byDuration, recorded, Request{Kind: ToTime, Time: now.Add(-time.Minute)}},
		"none":           {Policy{Strategy: None}, recorded, Request{Kind: Fail, Cause: kafka.ErrNoOffset}},
		"first start":    {Policy{}, unrecorded, Request{Kind: ToLogEnd, Time: now, MaySkipRecords: true}},
		"no group":       {Policy{}, with(func(in *Input) { in.HasGroupID = false }), Request{Kind: ToLogEnd, Time: now}},
		"recorded start": {Policy{}, recorded, Request{Kind: ToTime, Time: firstStart}},
		"manual":         {Policy{}, manual, Request{Kind: ToLogEnd, Time: now, MaySkipRecords: true}},
		"seen to appear": {Policy{}, with(func(in *Input) { in.InitialPartitionCount = 1 }), Request{Kind: ToLogStart}},
		"a new partition is the group's first": {
			Policy{}, with(func(in *Input) { in.InitialPartitionCount, in.HasInitialPartitions = 0, true }), Request{Kind: ToLogStart, MaySkipRecords: true},
		},
		"recorded as new": {Policy{}, with(func(in *Input) { in.GroupStart.PartitionCount = 1 }), Request{Kind: ToLogStart}},
	} {
		assert.Equal(t, test.expected, test.policy.Decide(test.input, now), name)
	}
}

func TestPolicy_DecidePastTheLogEnd(t *testing.T) {
	for name, test := range map[string]struct {
		policy       Policy
		input        Input
		expectedKind Kind
		expectedTime time.Time
	}{
		"earliest":               {Policy{Strategy: Earliest}, Input{SkipBefore: firstStart}, ToLogStart, time.Time{}},
		"by duration":            {byDuration, Input{}, ToTime, now.Add(-time.Minute)},
		"latest":                 {Policy{}, Input{SkipBefore: firstStart}, ToTime, firstStart},
		"latest, unknown start":  {Policy{}, Input{}, ToLogStart, time.Time{}},
		"the same log, was read": {Policy{Strategy: Earliest}, Input{IsLogRead: true}, ToLogEnd, time.Time{}},
	} {
		test.input.Trigger, test.input.Position = OutOfRange, 100
		request := test.policy.Decide(test.input, now)
		assert.Equal(t, ToPosition, request.WithHighWatermark(100).Kind, name)
		expected := Request{Kind: test.expectedKind, Time: test.expectedTime, Cause: kafka.ErrOffsetOutOfRange, From: 100, IsPastEnd: true}
		expected.highWatermark = 99
		assert.Equal(t, expected, request.WithHighWatermark(99), name)
	}
}

func TestRequest_PastEndSkipsNoRecordWrittenDuringTheReset(t *testing.T) {
	request := Policy{}.Decide(Input{Trigger: OutOfRange, Position: 15, IsLogRead: true}, now).WithHighWatermark(10)
	for end, expected := range map[int64]int64{8: 8, 10: 10, 20: 10} {
		chosen, _ := request.Choose(ListedOffset{}, ListedOffset{Offset: end}, now)
		assert.Equal(t, expected, chosen.Offset, "end offset %d", end)
	}
}

func TestPolicy_DecideForARecreatedTopic(t *testing.T) {
	input := Input{Trigger: TopicRecreated, Position: 7}
	assert.Equal(t, Request{Kind: ToLogStart, Cause: kafka.ErrTopicRecreated, From: 7}, byDuration.Decide(input, now))
	refusal := Policy{Strategy: None}.Decide(input, now)
	assert.Equal(t, Fail, refusal.Kind)
	assert.ErrorIs(t, refusal.Cause, kafka.ErrTopicRecreated)
}

func TestRequest_Choose(t *testing.T) {
	delayedEnd := Request{Kind: ToLogEnd, Time: firstStart}.WithEndOffsetAt(now)
	for name, test := range map[string]struct {
		request  Request
		target   ListedOffset
		expected int64 // -1 if the position stays
	}{
		"prompt end":               {Request{Kind: ToLogEnd, Time: now}.WithEndOffsetAt(now.Add(time.Second)), ListedOffset{Offset: 3}, 10},
		"delayed end":              {delayedEnd, ListedOffset{Offset: 3}, 3},
		"delayed end, backdated":   {delayedEnd, ListedOffset{Offset: 12}, 10},
		"delayed end, postdated":   {delayedEnd, ListedOffset{Offset: 3, Timestamp: now.Add(time.Hour).UnixMilli()}, 10},
		"no record at the time":    {Request{Kind: ToTime}, ListedOffset{Offset: -1}, 10},
		"position below the start": {Request{Kind: ToPosition, From: 2}, ListedOffset{Offset: 3}, 3},
		"position in range":        {Request{Kind: ToPosition, From: 3}, ListedOffset{Offset: 3}, -1},
	} {
		chosen, keepsPosition := test.request.Choose(test.target, ListedOffset{Offset: 10}, now)
		if keepsPosition {
			chosen.Offset = -1
		}
		assert.Equal(t, test.expected, chosen.Offset, name)
	}
}
