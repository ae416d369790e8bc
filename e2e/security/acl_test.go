package security

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// forEachProtocol runs a test with alice's config, for each group protocol.
func forEachProtocol(t *testing.T, name string, test func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config)) {
	t.Run(name, func(t *testing.T) {
		kafkatest.Matrix{Real: true, Protocols: kafkatest.GroupProtocols()}.Run(t, func(t *testing.T, f *kafkatest.Fixture) {
			allowRead(f)
			test(t, f, newSASLConfig(auth.Plain(auth.Password("alice", password))))
		})
	})
}

func TestACL_InitialDenialIsReportedUntilRemoved(t *testing.T) {
	t.Parallel()
	topic := func(f *kafkatest.Fixture) *kadm.ACLBuilder { return kadm.NewACLs().Topics(f.Topic) }
	group := func(f *kafkatest.Fixture) *kadm.ACLBuilder { return kadm.NewACLs().Groups(f.Group) }
	for name, denial := range map[string]struct {
		operation kadm.ACLOperation
		resource  func(*kafkatest.Fixture) *kadm.ACLBuilder
		expected  error
	}{
		"reading the topic":    {kadm.OpRead, topic, kconsumer.ErrTopicAuthorization},
		"describing the topic": {kadm.OpAll, topic, kconsumer.ErrTopicAuthorization},
		"joining the group":    {kadm.OpRead, group, kconsumer.ErrGroupAuthorization},
		"describing the group": {kadm.OpAll, group, kconsumer.ErrGroupAuthorization},
	} {
		forEachProtocol(t, name, func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
			f.ProduceSequence(f.Topic, 3, 0)
			restore := deny(f, denial.operation, denial.resource(f))
			c := subscribe(f, config)

			err := pollForError(f, c)
			assert.ErrorIs(t, err, denial.expected)
			assert.False(t, kconsumer.IsFatal(err))

			restore()
			assert.Equal(t, map[int32][]int64{0: {0, 1, 2}}, kafkatest.Offsets(pollAllowingError(f, denial.expected, c, 3)))
		})
	}
}

func TestACL_DeniedTopicDoesNotBlockOthersAndResumesAtPosition(t *testing.T) {
	t.Parallel()
	for name, operation := range map[string]kadm.ACLOperation{"reading": kadm.OpRead, "describing": kadm.OpAll} {
		forEachProtocol(t, name, func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
			other := newReadableTopic(f)
			c := subscribe(f, config, other)
			consumeAndCommit(f, c, 0)

			restore := deny(f, operation, kadm.NewACLs().Topics(f.Topic))
			err := pollForError(f, c)
			require.ErrorIs(t, err, kconsumer.ErrTopicAuthorization)
			assert.ErrorContains(t, err, f.Topic)
			f.ProduceSequence(f.Topic, 3, 0)
			assert.Less(t, countAuthorizationErrors(f, 3*time.Second, c), 40, "authorization errors in 3s")
			f.ProduceSequence(other, 2, 0)
			for _, r := range pollAllowingError(f, kconsumer.ErrTopicAuthorization, c, 2) {
				assert.Equal(t, other, r.Topic)
			}

			restore()
			assert.Equal(t, map[int32][]int64{0: {1, 2, 3}}, kafkatest.Offsets(pollAllowingError(f, kconsumer.ErrTopicAuthorization, c, 3)))
			require.NoError(t, c.CommitSync(kafkatest.Context(t)))
			assert.Equal(t, map[int32]int64{0: 4}, f.CommittedOffsets())
		})
	}
}

// countAuthorizationErrors polls for duration, requires ErrTopicAuthorization from every Poll, and returns the error count.
func countAuthorizationErrors(f *kafkatest.Fixture, duration time.Duration, c *member) (errorCount int) {
	ctx, cancel := context.WithTimeout(f.T.Context(), duration)
	defer cancel()
	for ; ; errorCount++ {
		_, err := c.Poll(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return errorCount
		}
		require.ErrorIs(f.T, err, kconsumer.ErrTopicAuthorization)
	}
}

func TestACL_DeniedGroupRejectsCommitsAndLosesNoRecords(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, "reading", func(t *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
		c := subscribe(f, config)
		consumeAndCommit(f, c, 0)
		f.ProduceSequence(f.Topic, 1, 0)
		kafkatest.PollRecords(t, c.Consumer, 1)

		restore := deny(f, kadm.OpRead, kadm.NewACLs().Groups(f.Group))
		assert.ErrorIs(t, c.CommitSync(kafkatest.Context(t)), kconsumer.ErrGroupAuthorization)
		assert.ErrorIs(t, pollForError(f, c), kconsumer.ErrGroupAuthorization)
		assert.Equal(t, map[int32]int64{0: 1}, f.CommittedOffsets())

		restore()
		f.ProduceSequence(f.Topic, 1, 0)
		next := pollAllowingError(f, kconsumer.ErrGroupAuthorization, c, 1)[0].Offset
		assert.Contains(t, []int64{1, 2}, next, "the uncommitted record is redelivered only if the session expired")
	})
}
