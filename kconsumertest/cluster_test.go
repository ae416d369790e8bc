package kconsumertest_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kconsumertest"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestProduce_ReturnsStoredRecords(t *testing.T) {
	runOnBothClocks(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		backdated := kconsumertest.JSON("k", map[string]int{"n": 1}, kconsumertest.Header("h", "1"), kconsumertest.Header("h", ""))
		backdated.Timestamp = 1234
		stored := cluster.Produce(topic, backdated, kconsumertest.Record("", ""), kconsumertest.Tombstone("k"))

		read := cluster.Read(topic, 1)
		for i := range read {
			read[i].LeaderEpoch, read[i].Ownership = kconsumer.LeaderEpoch{}, 0
		}
		require.Equal(t, stored, read)
		assert.Equal(t, `{"n":1}`, string(read[0].Value))
		assert.Equal(t, `["h"="1" "h"=""]`, read[0].Headers.String())
		assert.EqualValues(t, 1234, read[0].Timestamp)
		assert.Nil(t, read[1].Key)
		assert.NotNil(t, read[1].Value)
		assert.Nil(t, read[2].Value)
	})
}

func TestProduce_PartitionsByKeyOrRoundRobin(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.CreateTopic(topic, 7)
		for i, key := range []string{"ada", "bob", "cy", "di"} {
			produced, err := cluster.NewProducer().ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: []byte(key)}).First()
			require.NoError(t, err)
			assert.Equal(t, produced.Partition, cluster.Produce(topic, kconsumertest.Record(key, "v"))[0].Partition)
			assert.EqualValues(t, i, cluster.Produce(topic, kconsumertest.Record("", "v"))[0].Partition)
			assert.EqualValues(t, 6, cluster.ProduceTo(topic, 6, kconsumertest.Record(key, "v"))[0].Partition)
		}
	})
}

func TestWaitCommitted_ReturnsAfterCommit(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.CreateTopic(topic, 2) // one stays empty
		assert.Empty(t, cluster.Committed(group, topic))
		stored := cluster.ProduceTo(topic, 1, kconsumertest.Records("a", "b", "c")...)
		cluster.Listen(newListenerConfig(cluster.Config(group)), listener.HandlerFunc(func(context.Context, kconsumer.Record) error {
			time.Sleep(time.Second)
			return nil
		}))

		cluster.WaitCommittedPast(group, stored[1], stored[0])
		assert.EqualValues(t, 2, cluster.Committed(group, topic)[1])
		cluster.WaitCommitted(group, topic)
		assert.EqualValues(t, 3, cluster.Committed(group, topic)[1])
	})
}

func TestWaitCommitted_IgnoresCommitPastLogEnd(t *testing.T) {
	for name, wait := range map[string]func(*kconsumertest.Cluster, []kconsumer.Record){
		"WaitCommitted":     func(c *kconsumertest.Cluster, _ []kconsumer.Record) { c.WaitCommitted(group, topic) },
		"WaitCommittedPast": func(c *kconsumertest.Cluster, stored []kconsumer.Record) { c.WaitCommittedPast(group, stored...) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
				stored := cluster.Produce(topic, kconsumertest.Records("a", "b", "c")...)
				pastEnd := kconsumer.Offset{Topic: topic, Offset: 100}
				require.NoError(t, cluster.NewConsumer(cluster.Config(group)).CommitOffsets(t.Context(), pastEnd))
				var handledCount atomic.Int32
				config := newListenerConfig(cluster.Config(group))
				config.Consumer.OnAssigned = func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
					time.Sleep(time.Second) // so that the wait sees the commit before it is reset
					return nil
				}
				cluster.Listen(config, listener.HandlerFunc(func(context.Context, kconsumer.Record) error {
					handledCount.Add(1)
					return nil
				}))

				wait(cluster, stored)
				assert.EqualValues(t, 3, handledCount.Load())
			})
		})
	}
}

func TestRead_OmitsAbortedAndOpenTransactions(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.CreateTopic(topic, 1)
		producer := cluster.NewProducer(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic(topic))
		for _, value := range []string{"committed", "aborted", "open"} {
			require.NoError(t, producer.BeginTransaction())
			require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
			if value != "open" {
				require.NoError(t, producer.EndTransaction(t.Context(), value == "committed"))
			}
		}
		cluster.Listen(newListenerConfig(cluster.Config(group)), noopHandler)
		cluster.WaitCommitted(group, topic)
		assert.Equal(t, []string{"committed"}, kconsumertest.Values(cluster.Read(topic, 0)))
	})
}

func TestProduce_RecreatesDeletedTopic(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.Produce(topic, kconsumertest.Record("", "old"))
		require.NoError(t, cluster.Fake().DeleteTopic(topic))
		cluster.Produce(topic, kconsumertest.Record("", "new"))
		assert.Equal(t, []string{"new"}, kconsumertest.Values(cluster.Read(topic, 1)))
	})
}

func TestConfigure_ReplacesOnlyConnectionSettings(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		config := cluster.Configure(kconsumer.Config{
			Brokers: []string{"elsewhere"}, TLS: new(tls.Config), SASL: plain.Auth{User: "u", Pass: "p"}.AsMechanism(),
			AutoOffsetReset: kconsumer.ResetLatest, AutoCommitInterval: time.Hour, HeartbeatInterval: time.Second,
		})
		assert.Equal(t, cluster.Brokers, config.Brokers)
		assert.Nil(t, config.TLS)
		assert.Nil(t, config.SASL)
		assert.Equal(t, kconsumer.ResetLatest, config.AutoOffsetReset)
		assert.Equal(t, time.Hour, config.AutoCommitInterval)
		assert.Equal(t, time.Second, config.HeartbeatInterval)
	})
}

func TestNewLoopbackCluster_NeedsNoDialer(t *testing.T) {
	cluster := kconsumertest.NewLoopbackCluster(t)
	host, _, err := net.SplitHostPort(cluster.Brokers[0])
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1", host)

	kconsumertest.Connect(t, kconsumer.Config{Brokers: cluster.Brokers}).Produce(topic, kconsumertest.Record("", "a"))
	assert.Equal(t, []string{"a"}, kconsumertest.Values(cluster.Read(topic, 1)))
}

func TestConnect_UsesTLSAndSASL(t *testing.T) {
	server := httptest.NewTLSServer(nil) // for its certificate
	server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(server.TLS), kfake.EnableSASL(), kfake.Superuser("PLAIN", "u", "p"))
	require.NoError(t, err)
	t.Cleanup(fake.Close)

	cluster := kconsumertest.Connect(t, kconsumer.Config{
		Brokers: fake.ListenAddrs(), TLS: &tls.Config{RootCAs: roots}, SASL: plain.Auth{User: "u", Pass: "p"}.AsMechanism(),
	})
	cluster.Produce(topic, kconsumertest.Record("", "a"))
	assert.Equal(t, []string{"a"}, kconsumertest.Values(cluster.Read(topic, 1)))
}

var errHandler = errors.New("the handler failed")

func startFailingListener(cluster *kconsumertest.Cluster) *kconsumertest.Listener {
	cluster.Produce(topic, kconsumertest.Record("", "a"))
	config := newListenerConfig(cluster.Config(group))
	return cluster.ListenBatch(config, listener.BatchHandlerFunc(func(context.Context, []kconsumer.Record) error {
		return listener.Permanent(errHandler)
	}))
}

func TestListener_WaitReturnsErrorWithoutFailingTest(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		assert.ErrorIs(t, startFailingListener(cluster).Wait(), errHandler)
	})
}

func TestCluster_HelperErrorsFailTestWithCause(t *testing.T) {
	type cluster = *kconsumertest.Cluster
	a := kconsumertest.Record("", "a")
	startListener := func(c cluster) cluster {
		c.CreateTopic(topic, 1)
		c.Listen(newListenerConfig(c.Config(group)), noopHandler)
		return c
	}
	for expected, misuse := range map[string]func(cluster){
		"partitions is 0":           func(c cluster) { c.CreateTopic(topic, 0) },
		"not of the form key=value": func(c cluster) { c.CreateTopic(topic, 1, "compact") },
		"TOPIC_ALREADY_EXISTS":      func(c cluster) { startListener(c).CreateTopic(topic, 1) },
		"has no partition 1":        func(c cluster) { c.ProduceTo(topic, 1, a) },
		`offsets of topic "typo"`:   func(c cluster) { c.WaitCommitted(group, "typo") },
		`for topic "typo"`:          func(c cluster) { c.Read("typo", 1) },
		"orders-0 has no commit":    func(c cluster) { c.WaitCommittedPast(group, c.Produce(topic, a)...) },
		"with a topic and offset":   func(c cluster) { c.WaitCommittedPast(group, a) },
		"received 1":                func(c cluster) { c.Produce(topic, a); c.Read(topic, 2) },
		"group has no members":      func(c cluster) { c.Revoke(group) },
		"count is 1, expected 2":    func(c cluster) { startListener(c).WaitStable(group, 2) },
		"owns [orders-7]":           func(c cluster) { startListener(c).Lose(group, newTopicPartition(7)) },
		"does its topic exist?":     func(c cluster) { c.Listen(newListenerConfig(c.Config(group)), noopHandler); c.Revoke(group) },
		"has not fetched orders-0":  func(c cluster) { c.Produce(topic, a); c.WaitAcknowledged(group, topic) },
		"orders-0 has a lag of 1": func(c cluster) {
			c.Produce(topic, a)
			c.Take(c.NewShareConsumer(kconsumer.Config{GroupID: group}, topic), 1)
			c.WaitAcknowledged(group, topic)
		},
		`setting typo of group`: func(c cluster) { c.SetGroupConfig(group, "typo", "1") },
		"creating a consumer":   func(c cluster) { c.NewConsumer(kconsumer.Config{MaxPollRecords: -1}) },
		"creating a listener":   func(c cluster) { c.Listen(listener.Config{}, noopHandler) },
		"polling":               func(c cluster) { c.Take(c.NewConsumer(c.Config(group)), 1) },
		"Run to return":         func(c cluster) { _ = startListener(c).Listen(newListenerConfig(c.Config(group)), noopHandler).Wait() },
		"running a listener: ":  func(c cluster) { startFailingListener(c); time.Sleep(time.Second) },
	} {
		synctest.Test(t, func(t *testing.T) {
			assert.Contains(t, captureFailures(func(t testing.TB) {
				c := kconsumertest.NewCluster(t)
				c.Patience = time.Second
				misuse(c)
			}), expected)
		})
	}
	assert.Contains(t, captureFailures(func(t testing.TB) { kconsumertest.Connect(t, kconsumer.Config{}) }), "requires config.Brokers")
	assert.Contains(t, captureFailures(func(t testing.TB) {
		kconsumertest.Connect(t, kconsumertest.NewCluster(t).Config("")).Revoke(group)
	}), "Revoke requires an embedded cluster")
}

func TestListen_RetriesUseFakeTime(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.Patience = 10 * time.Minute
		cluster.Produce(topic, kconsumertest.Record("", "a"))
		l := cluster.Listen(newListenerConfig(cluster.Config(group)), listener.HandlerFunc(func(ctx context.Context, _ kconsumer.Record) error {
			if listener.Attempt(ctx) < 10 {
				return errHandler
			}
			return nil
		}))
		cluster.WaitCommitted(group, topic)
		assert.EqualValues(t, 9, l.Stats().Failures)
	})
}

func TestFake_InjectsFaults(t *testing.T) {
	runInBubble(t, func(t *testing.T, cluster *kconsumertest.Cluster) {
		cluster.Produce(topic, kconsumertest.Record("", "a"))
		consumer := cluster.NewConsumer(kconsumer.Config{GroupID: group, DisableAutoCommit: true}, topic)
		cluster.Take(consumer, 1)
		cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed})
		assert.ErrorIs(t, consumer.CommitSync(t.Context()), kconsumer.ErrGroupAuthorization)
	})
}
