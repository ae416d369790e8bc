package rebalance

import (
	"cmp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// fromLatest has the default reset policy, under which a partition starts at its first record only if it is detected as new.
var fromLatest = kconsumer.Config{AutoOffsetReset: kconsumer.ResetLatest, MetadataMaxAge: time.Second}

// createTopicWithRecords creates a topic of two partitions with records in them, which the group is expected to read.
func (g *group) createTopicWithRecords(topic string) []kconsumer.TopicPartition {
	g.CreateTopic(topic, 2)
	g.produce(3, partitionsOf(topic, 2)...)
	return partitionsOf(topic, 2)
}

func (g *group) waitForInitialCommits() {
	g.T.Helper()
	g.waitUntil("the initial offsets are committed", func() bool { return len(g.CommittedOffsets()) == partitionCount })
}

func TestStartOffset_NewTopicStartsAtFirstRecord(t *testing.T) {
	t.Parallel()
	for phase, keys := range map[string][]kmsg.Key{
		"before the join": {kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat},
		"during the join": {kmsg.SyncGroup, kmsg.ConsumerGroupHeartbeat},
		"after the join":  nil,
	} {
		t.Run(phase, func(t *testing.T) {
			onFakeAndReal.run(t, func(t *testing.T, g *group) {
				topic := kafkatest.UniqueName("late")
				m := g.newMember(kconsumer.Config{AutoOffsetReset: kconsumer.ResetLatest}) // nothing waits for MetadataMaxAge
				var requestCount atomic.Int64
				m.proxy.Handle(func(x *kafkatest.Exchange) {
					if requested := x.Request.(*kmsg.MetadataRequest).Topics; len(requested) == 1 && *requested[0].Topic == topic {
						requestCount.Add(1)
					}
				}, kmsg.Metadata)
				require.NoError(t, m.Subscribe(topic))
				g.waitUntil("the member has detected the missing topic", func() bool { return requestCount.Load() > 1 })

				release := func() {}
				if keys == nil {
					m.start().waitForCallback(assigned)
				} else {
					requests := m.countRequests(keys...)
					release = m.blockRequests(keys...)
					m.start()
					g.waitUntil("the request is blocked", func() bool { return requests.Load() > 0 })
				}
				g.createTopicWithRecords(topic)
				release()
				g.waitForAllReadOnce()
			})
		})
	}
}

func TestStartOffset_AddedPartitionsStartAtFirstRecord(t *testing.T) {
	onFakeAndReal.run(t, func(_ *testing.T, g *group) {
		first, second := g.joinPair(fromLatest)
		g.waitForInitialCommits()
		releaseFirst, releaseSecond := first.blockRequests(kmsg.Metadata), second.blockRequests(kmsg.Metadata)
		g.IncreasePartitions(g.Topic, partitionCount+4)
		g.produce(3, partitionsOf(g.Topic, partitionCount+4)...)
		releaseFirst()
		releaseSecond()
		g.waitForAllReadOnce()
	})
}

func TestStartOffset_PartitionsAddedDuringDowntimeStartAtFirstRecord(t *testing.T) {
	onFakeAndReal.run(t, func(_ *testing.T, g *group) {
		first := g.join(fromLatest)
		g.waitForBalance(first)
		g.waitForInitialCommits()
		first.leave()
		g.IncreasePartitions(g.Topic, partitionCount+2)
		g.produce(3, partitionsOf(g.Topic, partitionCount+2)...)
		g.join(fromLatest)
		g.waitForAllReadOnce()
	})
}

func TestMetadata_StalePartitionCountCausesNoRebalance(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		first, second := g.joinPair(fromLatest)
		g.waitForInitialCommits()
		var responseCount atomic.Int64
		for _, m := range []*member{first, second} {
			var memberResponseCount atomic.Int64
			m.proxy.Handle(func(x *kafkatest.Exchange) {
				responseCount.Add(1)
				if response, ok := x.Forward().(*kmsg.MetadataResponse); ok && memberResponseCount.Add(1)%3 != 0 {
					for i := range response.Topics {
						response.Topics[i].Partitions = slices.DeleteFunc(response.Topics[i].Partitions,
							func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition >= partitionCount })
					}
					x.Reply(response)
				}
			}, kmsg.Metadata)
		}
		allPartitions := partitionsOf(g.Topic, partitionCount+2)
		g.IncreasePartitions(g.Topic, len(allPartitions))
		g.produce(3, allPartitions...)
		g.waitForAllReadOnce()
		g.waitForOwnership(allPartitions, first, second)
		g.waitForSameGeneration(first, second)

		metadataBefore, before := first.GroupMetadata(), responseCount.Load()
		g.waitUntil("more stale Metadata responses have arrived", func() bool { return responseCount.Load() > before+4 })
		assert.Equal(t, metadataBefore, first.GroupMetadata())
	})
}

func TestGroupLeader_MonitorsTopicsOfOtherMembers(t *testing.T) {
	onFakeAndReal.withProtocols(eager, cooperative).run(t, func(t *testing.T, g *group) {
		g.waitForBalance(g.join(fromLatest))
		topic := g.NewTopic(1)
		follower := g.newMember(fromLatest)
		require.NoError(t, follower.Subscribe(topic))
		g.waitForOwnership(partitionsOf(topic, 1), follower.start())
		g.IncreasePartitions(topic, 3)
		g.waitForOwnership(partitionsOf(topic, 3), follower)
	})
}

func TestGroupLeader_AssignsMissingTopicOfAnotherMemberOnceCreated(t *testing.T) {
	onFakeAndReal.withProtocols(eager, cooperative).run(t, func(t *testing.T, g *group) {
		g.waitForBalance(g.join(kconsumer.Config{})) // the default MetadataMaxAge is longer than the test's timeout
		topic := kafkatest.UniqueName("late")
		follower := g.newMember(kconsumer.Config{})
		require.NoError(t, follower.Subscribe(topic))
		follower.start().waitForCallback(assigned)

		g.waitForOwnership(g.createTopicWithRecords(topic), follower)
		g.waitForAllReadOnce()
	})
}

func TestSubscribePattern_WorksWithConsumerGroupHeartbeatVersion0(t *testing.T) {
	onFakeAndReal.withProtocols(kip848).run(t, func(t *testing.T, g *group) {
		config := fromLatest
		config.MaxVersions = map[int16]int16{kmsg.ConsumerGroupHeartbeat.Int16(): 0}
		m := g.newMember(config)
		require.NoError(t, m.SubscribePattern(g.Topic+".*"))
		g.waitForBalance(m.start())

		g.createTopicWithRecords(g.Topic + "-new")
		g.waitForAllReadOnce()
	})
}

func TestSubscribePattern_BrokerFindsNewTopicBeforeMetadataMaxAge(t *testing.T) {
	onFakeAndReal.withProtocols(kip848).run(t, func(t *testing.T, g *group) {
		m := g.newMember(kconsumer.Config{}) // the default MetadataMaxAge is longer than the test's timeout
		require.NoError(t, m.SubscribePattern(g.Topic+".*"))
		g.waitForBalance(m.start())

		g.createTopicWithRecords(g.Topic + "-new")
		g.waitForAllReadOnce()
	})
}

func TestSubscribePattern_FollowsTopicCreationAndDeletion(t *testing.T) {
	t.Parallel()
	for name, excluding := range map[string]bool{"alone": false, "with an exclusion": true} {
		t.Run(name, func(t *testing.T) {
			onFakeAndReal.run(t, func(t *testing.T, g *group) {
				prefix := kafkatest.UniqueName("logs")
				g.CreateTopic(prefix+"-a", 2)
				g.CreateTopic(prefix+"-debug", 2)
				g.CreateTopic(prefix+"-a1", 2) // only the start of its name matches
				expected, exclude := partitionsOf(prefix+"-a", 2), []string{".*-debug"}
				if !excluding {
					expected, exclude = append(expected, partitionsOf(prefix+"-debug", 2)...), nil
				}
				m := g.newMember(fromLatest)
				require.NoError(t, m.SubscribePattern(prefix+"-[a-z]+", exclude...))
				g.waitForOwnership(expected, m.start())
				assert.Len(t, m.Subscription(), len(expected)/2)

				added := g.createTopicWithRecords(prefix + "-b")
				g.waitForAllReadOnce()
				g.waitForOwnership(slices.Concat(expected, added), m)

				require.NoError(t, m.CommitSync(t.Context()))
				_, err := g.Admin.DeleteTopic(t.Context(), prefix+"-b")
				require.NoError(t, err)
				g.waitForOwnership(expected, m)
				m.drainErrors() // a commit to the deleted topic may have failed
			})
		})
	}
}

func TestSubscribePattern_UsesBrokerRegexUnlessExclusionsAreSet(t *testing.T) {
	onReal.withProtocols(kip848).run(t, func(t *testing.T, g *group) {
		m := g.newMember(kconsumer.Config{})
		waitForSubscription := func(regex string, topics ...string) {
			t.Helper()
			g.waitUntil("the broker knows the subscription", func() bool {
				described, _ := g.Admin.DescribeConsumerGroups(t.Context(), g.Group) // the group may not exist yet
				for _, member := range described[g.Group].Members {
					actualRegex := cmp.Or(member.SubscribedTopicRegex, new(""))
					return slices.Equal(member.SubscribedTopics, topics) && *actualRegex == regex
				}
				return false
			})
			g.waitForAllReadOnce()
		}
		pattern := g.Topic + ".*"
		require.NoError(t, m.SubscribePattern(pattern))
		m.start()
		waitForSubscription(pattern, g.Topic)
		require.NoError(t, m.SubscribePattern(pattern, "other"))
		waitForSubscription("", g.Topic)
	})
}

func TestSubscribePattern_ExcludesInternalTopics(t *testing.T) {
	onReal.run(t, func(t *testing.T, g *group) {
		m := g.newMember(kconsumer.Config{})
		require.NoError(t, m.SubscribePattern("__consumer_offsets|"+g.Topic))
		g.waitForBalance(m.start())
		g.waitForAllReadOnce()
		assert.Equal(t, []string{g.Topic}, m.Subscription())
		require.NoError(t, m.WaitCaughtUp(kafkatest.Context(t)))
	})
}

func TestAssignPattern_IncludesInternalTopicsOnRequest(t *testing.T) {
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), 1)
	t.Parallel()
	f.ProduceSequence(f.Topic, 1, 0)
	committer := f.NewAssignedConsumer(kconsumer.Config{GroupID: f.Group}, f.Partition(0))
	require.NoError(t, committer.CommitOffsets(kafkatest.Context(t), kafkatest.PollRecords(t, committer, 1)[0].Next()))

	c := f.NewConsumer(kconsumer.Config{IncludeInternalTopics: true, IsolationLevel: kconsumer.ReadUncommitted})
	require.NoError(t, c.AssignPattern("__consumer_.*"))
	assert.Equal(t, "__consumer_offsets", kafkatest.PollRecords(t, c, 1)[0].Topic)
}

func TestSubscribePattern_WaitsForFirstMatchingTopic(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		topic := kafkatest.UniqueName("late")
		m := g.newMember(fromLatest)
		require.NoError(t, m.SubscribePattern(topic, "other"))
		m.start().waitForCallback(assigned)
		g.waitForOwnership(g.createTopicWithRecords(topic), m)
		g.waitForAllReadOnce()
	})
}

func TestSubscribe_ChangeMovesOnlyAffectedTopics(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		topic := kafkatest.UniqueName("other")
		other := g.createTopicWithRecords(topic)
		g.produce(3)
		m := g.join(kconsumer.Config{})
		g.waitForBalance(m)

		require.NoError(t, m.Subscribe(g.Topic, topic))
		g.waitForAllReadOnce()
		require.NoError(t, m.Subscribe(topic))
		g.waitForOwnership(other, m)
		g.waitForAllCommitted()
		if g.protocol != eager {
			assert.Equal(t, g.Partitions(), slices.Concat(m.callsOf(revoked)...))
		}

		require.NoError(t, m.Subscribe(g.Topic, topic))
		g.waitForAllReadOnce()
	})
}

func TestSubscribe_TopicRemovedAndRestoredBetweenHeartbeatsIsRead(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		topic := kafkatest.UniqueName("other")
		g.createTopicWithRecords(topic)
		g.produce(3)
		m := g.newMember(kconsumer.Config{})
		require.NoError(t, m.Subscribe(g.Topic, topic))
		m.start()
		g.waitForAllRead()

		heartbeatCount := m.countRequests(heartbeatKeys...)
		release := m.blockRequests(heartbeatKeys...)
		g.waitUntil("a heartbeat is blocked", func() bool { return heartbeatCount.Load() > 0 })
		require.NoError(t, m.Subscribe(topic))
		require.NoError(t, m.Subscribe(g.Topic, topic))
		release()
		m.waitForCallback(revoked)
		g.waitForAllReadOnce()
	})
}

func TestUnsubscribe_LeavesImmediatelyAndAllowsResubscribe(t *testing.T) {
	onFakeAndReal.run(t, func(t *testing.T, g *group) {
		first, second := g.joinPair(kconsumer.Config{})
		g.waitForAllReadOnce()
		second.stopPolling()
		require.NoError(t, second.CommitSync(t.Context()))
		start := time.Now()
		require.NoError(t, second.Unsubscribe(t.Context()))
		assert.Equal(t, kconsumer.GroupMetadata{GroupID: g.Group, Generation: -1}, second.GroupMetadata())
		g.waitForBalance(first)
		assert.Less(t, time.Since(start), longSessionTimeout/2)

		require.NoError(t, second.Subscribe(g.Topic))
		g.waitForBalance(first, second.start())
		g.waitForAllReadOnce()
	})
}
