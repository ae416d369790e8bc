package production

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// assertTopicDenied checks that Poll reports the denial of topic repeatedly, and that Health reports it too.
func (m *member) assertTopicDenied(topic string) {
	m.t.Helper()
	m.waitForErrors(3, func(err error) bool {
		return errors.Is(err, kconsumer.ErrTopicAuthorization) && strings.Contains(err.Error(), topic)
	})
	err := m.Health()
	assert.ErrorIs(m.t, err, kconsumer.ErrTopicAuthorization)
	assert.ErrorContains(m.t, err, topic)
}

func TestSubscribe_DeniedTopicDoesNotBlockOthers(t *testing.T) {
	runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) {
		allowedTopic := newReadableTopic(f, 1)
		deniedTopic := f.NewTopic(1)
		f.ProduceSequence(allowedTopic, 3, 0)
		f.ProduceSequence(deniedTopic, 3, 0)
		c := f.NewConsumer(newConfig(f, alice))
		require.NoError(t, c.Subscribe(allowedTopic, deniedTopic))
		m := startPolling(f, c, kconsumer.ErrTopicAuthorization)

		assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(allowedTopic, 3)[0])
		m.assertTopicDenied(deniedTopic)

		grantTopicRead(f, alice, deniedTopic)
		assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(deniedTopic, 3)[0])
		m.waitUntilHealthy()
	})
}

func TestSubscribe_AddingDeniedTopicDoesNotBlockOthers(t *testing.T) {
	runUnderProtocols(t, allProtocols, func(t *testing.T, f *kafkatest.Fixture) {
		firstTopic := newReadableTopic(f, 1)
		secondTopic := newReadableTopic(f, 1)
		deniedTopic := f.NewTopic(1)
		f.ProduceSequence(secondTopic, 3, 0)
		c := f.NewConsumer(newConfig(f, alice))
		require.NoError(t, c.Subscribe(firstTopic))
		m := startPolling(f, c, kconsumer.ErrTopicAuthorization)
		m.waitForAssignment(1)

		require.NoError(t, c.Subscribe(firstTopic, secondTopic, deniedTopic))

		assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(secondTopic, 3)[0])
		m.assertTopicDenied(deniedTopic)
		assert.Zero(t, c.Stats().Group.Losses)
	})
}

func TestGroupLeader_ReportsDeniedTopicOfAnotherMember(t *testing.T) {
	t.Parallel()
	for name, subscribe := range map[string]subscribeFunc{"Subscribe": subscribeByName, "SubscribePattern": subscribeByPattern} {
		t.Run(name, func(t *testing.T) {
			runUnderProtocols(t, []kafkatest.Protocol{kafkatest.Classic, kafkatest.Cooperative}, func(t *testing.T, f *kafkatest.Fixture) {
				c := f.NewConsumer(newConfig(f, alice))
				leaderTopic := newReadableTopic(f, 1)
				require.NoError(t, subscribe(c, leaderTopic))
				leader := startPolling(f, c, kconsumer.ErrTopicAuthorization)
				leader.waitForAssignment(1)

				followerTopic := f.NewTopic(1)
				f.ProduceSequence(followerTopic, 3, 0)
				grantGroupRead(f, bob)
				grantTopicRead(f, bob, followerTopic)
				c = f.NewConsumer(newConfig(f, bob))
				require.NoError(t, c.Subscribe(followerTopic))
				follower := startPolling(f, c)

				leader.assertTopicDenied(followerTopic)
				f.ProduceSequence(leaderTopic, 1, 0)
				assert.Equal(t, []int64{0}, leader.waitForOffsets(leaderTopic, 1)[0])

				grantTopicDescribe(f, alice, followerTopic)
				assert.Equal(t, []int64{0, 1, 2}, follower.waitForOffsets(followerTopic, 3)[0])
				leader.waitUntilHealthy()
			})
		})
	}
}
