package production

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// metadataProxy observes and delays a consumer's Metadata requests.
type metadataProxy struct {
	*kafkatest.Proxy
	t            *testing.T
	requestCount atomic.Int64
}

// newProxiedConsumer returns a consumer for alice that refreshes its metadata often, and the proxy in front of it.
func newProxiedConsumer(f *kafkatest.Fixture, reset kconsumer.OffsetReset) (*kconsumer.Consumer, *metadataProxy) {
	proxy := &metadataProxy{Proxy: f.NewProxy(), t: f.T}
	proxy.Handle(func(*kafkatest.Exchange) { proxy.requestCount.Add(1) }, kmsg.Metadata)
	config := newConfig(f, alice)
	config.Dialer = proxy.Dial
	config.AutoOffsetReset = reset
	config.MetadataMaxAge = time.Second
	return f.NewConsumer(config), proxy
}

// waitForRefreshes waits for enough further requests that a whole refresh, with its repeats, has started and completed.
func (p *metadataProxy) waitForRefreshes() {
	expected := p.requestCount.Load() + 5
	kafkatest.WaitUntil(p.t, "the consumer refreshes its metadata", func() bool { return p.requestCount.Load() >= expected })
}

// delayRequests delays Metadata requests until release is called.
func (p *metadataProxy) delayRequests() (release func()) {
	released := make(chan struct{})
	p.Handle(func(x *kafkatest.Exchange) {
		select {
		case <-released:
		case <-x.Disconnected:
		}
	}, kmsg.Metadata)
	return func() { close(released) }
}

// Without the Create ACL, the broker responds to auto-creation of a missing topic with TOPIC_AUTHORIZATION_FAILED.
func TestConsumer_ReadsTopicCreatedLaterFromFirstRecord(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *kafkatest.Fixture, subscribe subscribeFunc) {
		topic := kafkatest.UniqueName("topic")
		grantTopicRead(f, alice, topic)
		c, proxy := newProxiedConsumer(f, kconsumer.ResetLatest)
		require.NoError(t, subscribe(c, topic))
		m := startPolling(f, c)
		proxy.waitForRefreshes()

		release := proxy.delayRequests()
		f.CreateTopic(topic, 1)
		f.ProduceSequence(topic, 3, 0)
		release()

		assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(topic, 3)[0])
	})
}

func TestConsumer_DoesNotRecreateDeletedTopic(t *testing.T) {
	runInEachMode(t, func(t *testing.T, f *kafkatest.Fixture, subscribe subscribeFunc) {
		topic := newReadableTopic(f, 6)
		grant(f, alice, kadm.OpCreate, kadm.NewACLs().Topics(topic))
		f.ProduceSequence(topic, 1, 0)
		c, proxy := newProxiedConsumer(f, kconsumer.ResetEarliest)
		require.NoError(t, subscribe(c, topic))
		kafkatest.PollRecords(t, c, 1)
		require.NoError(t, c.CommitSync(kafkatest.Context(t)))

		proxy.Handle(func(x *kafkatest.Exchange) {
			assert.False(t, x.Request.(*kmsg.MetadataRequest).AllowAutoTopicCreation, "AllowAutoTopicCreation")
		}, kmsg.Metadata)
		_, err := f.Admin.DeleteTopic(kafkatest.Context(t), topic)
		require.NoError(t, err)
		kafkatest.WaitUntil(t, "the broker applies the deletion", func() bool {
			topics, err := f.Admin.ListTopics(t.Context())
			return err == nil && len(topics[topic].Partitions) < 6
		})
		proxy.waitForRefreshes()

		// CreateTopic fails if the topic exists. Unlike a Metadata request, it goes to the controller, so it cannot be stale.
		f.CreateTopic(topic, 6)
	})
}

func TestSubscribe_CreatesMissingTopicWithCreateACL(t *testing.T) {
	runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) {
		topic := kafkatest.UniqueName("topic")
		grantTopicRead(f, alice, topic)
		grant(f, alice, kadm.OpCreate, kadm.NewACLs().Topics(topic))
		c := f.NewConsumer(newConfig(f, alice))
		require.NoError(t, c.Subscribe(topic))
		m := startPolling(f, c)

		m.waitForAssignment(1)
		f.ProduceSequence(topic, 1, 0)
		assert.Equal(t, []int64{0}, m.waitForOffsets(topic, 1)[0])
	})
}
