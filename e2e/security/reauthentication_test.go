package security

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// startLongPollingMember returns a member that has consumed one record, and whose fetches are long polls of one minute.
func startLongPollingMember(f *kafkatest.Fixture, config kconsumer.Config) *member {
	config.FetchMaxWait = time.Minute
	c := subscribe(f, config)
	consumeAndCommit(f, c, 0)
	return c
}

// waitForSessionExpiry keeps a long poll in flight past the expiry of its connection's SASL session.
func waitForSessionExpiry(f *kafkatest.Fixture, c *member) {
	_, err := kafkatest.PollFor(f.T, c.Consumer, maxSessionLifetime+time.Second)
	require.Equal(f.T, context.DeadlineExceeded, err)
}

// consumeForTwoSessions consumes and commits for two SASL session lifetimes, and expects no error, gap or rebalance.
func consumeForTwoSessions(f *kafkatest.Fixture, c *member) {
	initialAssignCount := c.assignCount.Load() // under KIP-848, the first assignment is empty if it precedes the ACL
	for offset, start := int64(1), time.Now(); time.Since(start) < 2*maxSessionLifetime; offset++ {
		consumeAndCommit(f, c, offset)
		time.Sleep(50 * time.Millisecond) // paces the load
	}
	assert.Equal(f.T, initialAssignCount, c.assignCount.Load())
	assert.Zero(f.T, c.revokeCount.Load())
}

func assertReauthenticatesWithoutReconnect(f *kafkatest.Fixture, config kconsumer.Config) {
	c := startLongPollingMember(f, config)
	waitForSessionExpiry(f, c)
	initialCloseCount := c.closeCount.Load()
	consumeForTwoSessions(f, c)
	// The fetch, heartbeat and commit connections each re-authenticate at least twice. A slow broker can cause an occasional
	// reconnect.
	assert.Less(f.T, c.closeCount.Load()-initialCloseCount, int32(3), "the consumer reconnected instead of re-authenticating")
}

func TestReauthentication_UsesNewTokensWithoutReconnect(t *testing.T) {
	t.Parallel()
	forEachProtocol(t, "a callback", func(_ *testing.T, f *kafkatest.Fixture, config kconsumer.Config) {
		config.SASL = auth.OAuthBearer(func(context.Context) (auth.Token, error) { return newToken(maxSessionLifetime), nil })
		assertReauthenticatesWithoutReconnect(f, config)
	})
}

func TestReauthentication_RefreshesOIDCTokens(t *testing.T) {
	f := newFixture(t)
	mechanism, issuedCount := newOIDCMechanism(t, password, 2*maxSessionLifetime)
	assertReauthenticatesWithoutReconnect(f, newSASLConfig(mechanism))
	assert.GreaterOrEqual(t, issuedCount.Load(), int32(2))
}

func TestReauthentication_SCRAMKeepsConnections(t *testing.T) {
	assertReauthenticatesWithoutReconnect(newFixture(t), newSASLConfig(auth.SCRAMSHA512(auth.Password("alice", password))))
}

// A broker rejects re-authentication as a different principal.
func TestReauthentication_PrincipalChangeCausesNoError(t *testing.T) {
	f := newFixture(t)
	var user atomic.Value
	user.Store("alice")
	c := startLongPollingMember(f, newSASLConfig(auth.Plain(func(context.Context) (auth.Login, error) {
		return auth.Login{User: user.Load().(string), Password: password}, nil
	})))

	user.Store("bob")
	waitForSessionExpiry(f, c)
	createACL(f, kadm.OpRead, kadm.NewACLs().Topics(f.Topic).Deny("User:alice").DenyHosts("*"))

	consumeForTwoSessions(f, c)
}

func TestReauthentication_InvalidCredentialIsReportedUntilReplaced(t *testing.T) {
	f := newFixture(t)
	var expired atomic.Bool
	c := subscribe(f, newSASLConfig(auth.OAuthBearer(func(context.Context) (auth.Token, error) {
		if expired.Load() {
			return newToken(-time.Minute), nil
		}
		return newToken(time.Hour), nil
	})))
	consumeAndCommit(f, c, 0)

	expired.Store(true)
	err := pollForError(f, c)
	assert.ErrorIs(t, err, kconsumer.ErrAuthentication)
	assert.ErrorContains(t, err, "invalid_token")
	assert.False(t, kconsumer.IsFatal(err))

	expired.Store(false)
	f.ProduceSequence(f.Topic, 1, 0)
	assert.EqualValues(t, 1, pollAllowingError(f, kconsumer.ErrAuthentication, c, 1)[0].Offset)
}
