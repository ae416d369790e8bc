package production

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestAssign_DeliversWhenInitialCommitIsRejected(t *testing.T) {
	t.Parallel()
	testCases := map[string]struct {
		prepare  func(f *kafkatest.Fixture)
		expected error
	}{
		"no Read ACL on the group": {
			prepare:  func(f *kafkatest.Fixture) { grant(f, bob, kadm.OpDescribe, kadm.NewACLs().Groups(f.Group)) },
			expected: kconsumer.ErrGroupAuthorization,
		},
		"the group has a member": {
			prepare: func(f *kafkatest.Fixture) {
				grantGroupRead(f, bob)
				c := f.NewConsumer(newConfig(f, alice))
				require.NoError(f.T, c.Subscribe(newReadableTopic(f, 1)))
				startPolling(f, c).waitForAssignment(1)
			},
			expected: kerr.UnknownMemberID,
		},
	}
	for mode, assign := range map[string]subscribeFunc{"Assign": assignPartition, "AssignTopics": assignTopic} {
		for name, testCase := range testCases {
			t.Run(mode+"/"+name, func(t *testing.T) {
				f := newFixture(t, kafkatest.Classic)
				testCase.prepare(f)
				topic := f.NewTopic(1)
				grantTopicRead(f, bob, topic)
				config := newConfig(f, bob)
				config.AutoOffsetReset = kconsumer.ResetLatest
				c := f.NewConsumer(config)
				require.NoError(t, assign(c, topic))
				m := startPolling(f, c, testCase.expected)
				m.waitForErrors(1, func(err error) bool { return errors.Is(err, testCase.expected) })

				f.ProduceSequence(topic, 3, 0)

				assert.Equal(t, []int64{0, 1, 2}, m.waitForOffsets(topic, 3)[0])
				assert.ErrorIs(t, c.CommitSync(kafkatest.Context(t)), testCase.expected)
			})
		}
	}
}
