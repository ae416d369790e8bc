package metadata_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/metadata"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

const defaultMaxAge = 5 * time.Minute

func requireNoRecords(t *testing.T, c *kconsumer.Consumer, d time.Duration) {
	t.Helper()
	_, err := kafkatest.PollFor(t, c, d)
	require.Equal(t, context.DeadlineExceeded, err)
}

func TestRefresh_FindsNewPartitionWithinMaxAgeDespiteStaleBroker(t *testing.T) {
	for _, idleTime := range []time.Duration{time.Minute, 4 * time.Minute} {
		runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, staleBroker string) {
			f.rewriteMetadata(staleBroker, func(_ *kmsg.MetadataRequest, r *kmsg.MetadataResponse) {
				added := func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition > 0 }
				r.Topics[0].Partitions = slices.DeleteFunc(r.Topics[0].Partitions, added)
			})
			c := f.newMember(staleBroker)
			requireNoRecords(t, c, idleTime)
			f.IncreasePartitions(f.topic, 2)
			f.ProduceSequence(f.topic, 1, 1)

			records, err := kafkatest.PollFor(t, c, defaultMaxAge)
			require.NoError(t, err)
			require.Equal(t, 1, records.Len())
		})
	}
}

func TestRefresh_AlternatesBetweenTwoBrokers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.NewFakeCluster(t, 6)
		proxy := cluster.NewProxy()
		c := subscribe(t, cluster, cluster.NewTopic(1), kconsumer.Config{Dialer: proxy.Dial, MetadataMaxAge: 10 * time.Second})
		requireNoRecords(t, c, time.Minute)
		var mu sync.Mutex
		requested := map[string]bool{}
		proxy.Handle(func(x *kafkatest.Exchange) {
			mu.Lock()
			defer mu.Unlock()
			requested[x.Address] = true
		}, kmsg.Metadata)
		requireNoRecords(t, c, 2*time.Minute)

		mu.Lock()
		defer mu.Unlock()
		require.Len(t, requested, 2)
	})
}

// staleMetadataFixture is a cluster of three brokers with a topic of one partition. Its proxy can make a broker return stale
// metadata.
type staleMetadataFixture struct {
	*kafkatest.Cluster
	t     *testing.T
	topic string
	proxy *kafkatest.Proxy

	jumps, revocationCount int
}

func runForEachBroker(t *testing.T, test func(t *testing.T, f *staleMetadataFixture, staleBroker string)) {
	for i := range 3 {
		synctest.Test(t, func(t *testing.T) {
			cluster := kafkatest.NewFakeCluster(t, 3)
			test(t, &staleMetadataFixture{Cluster: cluster, t: t, topic: cluster.NewTopic(1), proxy: cluster.NewProxy()}, cluster.Brokers[i])
		})
	}
}

func (f *staleMetadataFixture) rewriteMetadata(address string, rewrite func(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse)) {
	f.proxy.Handle(func(x *kafkatest.Exchange) {
		if r, ok := x.Forward().(*kmsg.MetadataResponse); ok && x.Address == address {
			rewrite(x.Request.(*kmsg.MetadataRequest), r)
			x.Reply(r)
		}
	}, kmsg.Metadata)
}

func (f *staleMetadataFixture) newMember(seed string) *kconsumer.Consumer {
	c := f.NewConsumer(kconsumer.Config{
		Brokers: []string{seed}, Dialer: f.proxy.Dial, GroupID: "billing", AutoOffsetReset: kconsumer.ResetEarliest,
		OnJump: func(kconsumer.Jump) { f.jumps++ },
		OnRevoked: func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
			f.revocationCount++
			return nil
		},
	})
	require.NoError(f.t, c.Subscribe(f.topic))
	return c
}

func reportTopicID(id [16]byte) func(*kmsg.MetadataRequest, *kmsg.MetadataResponse) {
	return func(_ *kmsg.MetadataRequest, r *kmsg.MetadataResponse) { r.Topics[0].TopicID = id }
}

func reportMissingTopic(request *kmsg.MetadataRequest, r *kmsg.MetadataResponse) {
	r.Topics = nil
	for _, requested := range request.Topics {
		r.Topics = append(r.Topics, kmsg.MetadataResponseTopic{Topic: requested.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
	}
}

func TestMetadata_UnconfirmedTopicChangeIsIgnored(t *testing.T) {
	for name, test := range map[string]struct {
		rewrite                  func(*kmsg.MetadataRequest, *kmsg.MetadataResponse)
		pattern, listsOnlyItself bool
	}{
		"reported as missing":     {rewrite: reportMissingTopic},
		"omitted from all topics": {rewrite: reportMissingTopic, pattern: true},
		"an earlier topic ID":     {rewrite: reportTopicID([16]byte{7})},
		"no other broker listed":  {rewrite: reportMissingTopic, listsOnlyItself: true},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, staleBroker string) {
				c := f.newMember(staleBroker)
				if test.pattern {
					require.NoError(t, c.SubscribePattern(f.topic))
				}
				f.ProduceSequence(f.topic, 1, 0)
				kafkatest.PollRecords(t, c, 1)
				f.rewriteMetadata(staleBroker, func(request *kmsg.MetadataRequest, r *kmsg.MetadataResponse) {
					test.rewrite(request, r)
					r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.MetadataResponseBroker) bool {
						return test.listsOnlyItself && metadata.JoinAddress(b.Host, b.Port) != staleBroker
					})
				})
				requireNoRecords(t, c, 2*defaultMaxAge)

				f.ProduceSequence(f.topic, 1, 0)
				require.Equal(t, []int64{1}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 1))[0])
				require.Zero(t, f.revocationCount+f.jumps)
			})
		})
	}
}

func TestMetadata_StaleBrokerDoesNotRestoreDeletedTopic(t *testing.T) {
	runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, staleBroker string) {
		c := f.newMember(staleBroker)
		f.ProduceSequence(f.topic, 1, 0)
		kafkatest.PollRecords(t, c, 1)
		request := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &f.topic}}}
		before, err := request.RequestWith(t.Context(), f.NewProducer())
		require.NoError(t, err)
		f.rewriteMetadata(staleBroker, func(_ *kmsg.MetadataRequest, r *kmsg.MetadataResponse) { r.Topics = before.Topics })
		require.NoError(t, f.Fake.DeleteTopic(f.topic))

		for end := time.Now().Add(2 * defaultMaxAge); time.Now().Before(end); {
			_, _ = kafkatest.PollFor(t, c, time.Until(end)) // it may return the missing topic's error
		}
		require.LessOrEqual(t, f.revocationCount, 1)
	})
}

func TestMetadata_RecreatedTopicIsReadOnceDespiteStaleBroker(t *testing.T) {
	runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, staleBroker string) {
		c := f.newMember(staleBroker)
		f.ProduceSequence(f.topic, 1, 0)
		kafkatest.PollRecords(t, c, 1)
		f.rewriteMetadata(staleBroker, reportTopicID(f.Fake.TopicInfo(f.topic).TopicID))
		require.NoError(t, f.Fake.DeleteTopic(f.topic))
		f.CreateTopic(f.topic, 1)
		f.ProduceSequence(f.topic, 3, 0)

		require.Equal(t, []int64{0, 1, 2}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 3))[0])
		requireNoRecords(t, c, 2*defaultMaxAge)
	})
}

func TestMetadata_StaleInitialTopicIDKeepsCommittedOffset(t *testing.T) {
	runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, staleBroker string) {
		first := f.newMember(staleBroker)
		f.ProduceSequence(f.topic, 3, 0)
		kafkatest.PollRecords(t, first, 3)
		require.NoError(t, errors.Join(first.CommitSync(t.Context()), first.Close()))
		allStaleUntil := time.Now().Add(20 * time.Second) // by then ListOffsets has given the end offsets, by topic name
		for _, broker := range f.Brokers {
			f.rewriteMetadata(broker, func(request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) {
				if broker == staleBroker || time.Now().Before(allStaleUntil) {
					reportTopicID([16]byte{7})(request, response)
				}
			})
		}
		f.ProduceSequence(f.topic, 1, 0)

		require.Equal(t, []int64{3}, kafkatest.Offsets(kafkatest.PollRecords(t, f.newMember(staleBroker), 1))[0])
		require.Zero(t, f.jumps)
	})
}

func TestMetadata_TwoBrokersWithReplacedTopicIDCauseNoReplay(t *testing.T) {
	for _, usePattern := range []bool{false, true} {
		runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, current string) {
			c := f.newMember(current)
			if usePattern {
				require.NoError(t, c.SubscribePattern(f.topic))
			}
			f.ProduceSequence(f.topic, 1, 0)
			kafkatest.PollRecords(t, c, 1)
			replacedID := f.Fake.TopicInfo(f.topic).TopicID
			require.NoError(t, f.Fake.DeleteTopic(f.topic))
			pollIgnoringErrors(t, c, 10*time.Second)
			f.CreateTopic(f.topic, 1)
			f.ProduceSequence(f.topic, 3, 0)
			require.Len(t, pollIgnoringErrors(t, c, defaultMaxAge), 3)
			jumpCount := f.jumps

			for _, address := range f.Brokers {
				if address != current {
					f.rewriteMetadata(address, reportTopicID(replacedID))
				}
			}
			require.Empty(t, pollIgnoringErrors(t, c, 2*defaultMaxAge))

			f.ProduceSequence(f.topic, 1, 0)
			require.Equal(t, []int64{3}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 1))[0])
			require.Equal(t, jumpCount, f.jumps)
		})
	}
}

// The consumer cannot tell which of two IDs is the newer, so it may record the current one as replaced.
func TestMetadata_ReplacedTopicIDIsAcceptedFromAllBrokers(t *testing.T) {
	runForEachBroker(t, func(t *testing.T, f *staleMetadataFixture, seed string) {
		c := f.newMember(seed)
		f.ProduceSequence(f.topic, 1, 0)
		kafkatest.PollRecords(t, c, 1)
		remove := f.proxy.Handle(func(x *kafkatest.Exchange) {
			if response, ok := x.Forward().(*kmsg.MetadataResponse); ok {
				response.Topics[0].TopicID = [16]byte{7}
				x.Reply(response)
			}
		}, kmsg.Metadata)
		pollIgnoringErrors(t, c, defaultMaxAge)
		remove()

		f.ProduceSequence(f.topic, 1, 0)

		require.Contains(t, kafkatest.Offsets(pollIgnoringErrors(t, c, defaultMaxAge))[0], int64(1))
	})
}
