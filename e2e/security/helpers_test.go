package security

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/auth/oidc"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// newFixture returns a fixture on whose topic and group every user has Read.
func newFixture(t *testing.T) *kafkatest.Fixture {
	cluster := kafkatest.ConnectReal(t)
	t.Parallel()
	f := kafkatest.NewFixture(cluster, 1)
	allowRead(f)
	return f
}

// allowRead grants every user Read on the fixture's topic and group.
func allowRead(f *kafkatest.Fixture) {
	createACL(f, kadm.OpRead, kadm.NewACLs().Topics(f.Topic).Allow("User:*").AllowHosts("*"))
	createACL(f, kadm.OpRead, kadm.NewACLs().Groups(f.Group).Allow("User:*").AllowHosts("*"))
}

func newReadableTopic(f *kafkatest.Fixture) string {
	topic := f.NewTopic(1)
	createACL(f, kadm.OpRead, kadm.NewACLs().Topics(topic).Allow("User:*").AllowHosts("*"))
	return topic
}

// createACL creates acl for operation, and waits until the broker applies it.
func createACL(f *kafkatest.Fixture, operation kadm.ACLOperation, acl *kadm.ACLBuilder) {
	created, err := f.Admin.CreateACLs(kafkatest.Context(f.T), acl.Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral))
	require.NoError(f.T, err)
	require.NoError(f.T, created[0].Err)
	waitForACLCount(f, acl, 1)
}

// deny denies every user an operation on a topic or group, until restore is called.
func deny(f *kafkatest.Fixture, operation kadm.ACLOperation, resource *kadm.ACLBuilder) (restore func()) {
	acl := resource.Deny("User:*").DenyHosts("*")
	createACL(f, operation, acl)
	return func() {
		_, err := f.Admin.DeleteACLs(kafkatest.Context(f.T), acl)
		require.NoError(f.T, err)
		waitForACLCount(f, acl, 0)
	}
}

func waitForACLCount(f *kafkatest.Fixture, acl *kadm.ACLBuilder, count int) {
	kafkatest.WaitUntil(f.T, "the broker applies the ACL", func() bool {
		found, err := f.Admin.DescribeACLs(kafkatest.Context(f.T), acl)
		return err == nil && len(found[0].Described) == count
	})
}

// member is a consumer, and counts of its closed connections and rebalance callbacks.
type member struct {
	*kconsumer.Consumer
	closeCount  atomic.Int32
	assignCount atomic.Int32
	revokeCount atomic.Int32 // OnRevoked and OnLost
}

// subscribe returns a member of the group. The test fails if its log contains a secret.
func subscribe(f *kafkatest.Fixture, config kconsumer.Config, moreTopics ...string) *member {
	countCalls := func(callCount *atomic.Int32) kconsumer.RebalanceFunc {
		return func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
			callCount.Add(1)
			return nil
		}
	}
	m := new(member)
	config.GroupID = f.Group
	config.DisableAutoCommit = true
	config.OnAssigned = countCalls(&m.assignCount)
	config.OnRevoked = countCalls(&m.revokeCount)
	config.OnLost = countCalls(&m.revokeCount)
	config.Logger = slog.New(slog.NewTextHandler(secretCheckingWriter{f.T}, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config.Trace.ConnectionClosed = func(string) { m.closeCount.Add(1) }
	m.Consumer = f.NewConsumer(config)
	require.NoError(f.T, m.Subscribe(append(moreTopics, f.Topic)...))
	return m
}

// secretCheckingWriter writes to the test's output, and fails the test if the text contains a password or a token.
type secretCheckingWriter struct{ t *testing.T }

func (w secretCheckingWriter) Write(text []byte) (int, error) {
	assert.NotRegexp(w.t, password+"|"+tokenHeader, string(text))
	return w.t.Output().Write(text)
}

// consumeAndCommit produces one record, requires that Poll returns it at offset, and commits it.
func consumeAndCommit(f *kafkatest.Fixture, c *member, offset int64) {
	f.T.Helper()
	f.ProduceSequence(f.Topic, 1, 0)
	require.Equal(f.T, map[int32][]int64{0: {offset}}, kafkatest.Offsets(kafkatest.PollRecords(f.T, c.Consumer, 1)))
	require.NoError(f.T, c.CommitSync(kafkatest.Context(f.T)))
	require.Equal(f.T, map[int32]int64{0: offset + 1}, f.CommittedOffsets())
}

// pollForError returns the error of the next Poll, which must occur before the timeout and contain no secret.
func pollForError(f *kafkatest.Fixture, c *member) error {
	f.T.Helper()
	ctx := kafkatest.Context(f.T)
	_, err := c.Poll(ctx)
	require.Error(f.T, err)
	require.NoError(f.T, ctx.Err(), "Poll returned only after the timeout, with: %v", err)
	_, _ = fmt.Fprintf(secretCheckingWriter{f.T}, "Poll: %+v\n", err)
	return err
}

// pollAllowingError polls until it has count records, and fails the test on any error but a non-fatal allowed.
func pollAllowingError(f *kafkatest.Fixture, allowed error, c *member, count int) (received []kconsumer.Record) {
	f.T.Helper()
	for ctx := kafkatest.Context(f.T); len(received) < count; {
		records, err := c.Poll(ctx)
		if !errors.Is(err, allowed) || kconsumer.IsFatal(err) {
			require.NoError(f.T, err)
		}
		for r := range records.All() {
			received = append(received, r)
		}
	}
	return received
}

func newTLSConfig(protocol string, config *tls.Config) kconsumer.Config {
	return kconsumer.Config{Brokers: []string{listeners[protocol]}, TLS: config}
}

func newSASLConfig(mechanism sasl.Mechanism) kconsumer.Config {
	config := newTLSConfig("SASL_SSL", &tls.Config{RootCAs: ca.newCertPool()})
	config.SASL = mechanism
	return config
}

var tokenHeader = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))

// newToken returns an unsigned JWT for alice, which the broker's default validator accepts until it expires.
func newToken(lifetime time.Duration) auth.Token {
	seconds := func(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
	now := time.Now()
	claims := fmt.Appendf(nil, `{"sub":"alice","iat":%.3f,"exp":%.3f}`, seconds(now.Add(-time.Hour)), seconds(now.Add(lifetime)))
	return auth.Token{Value: auth.Secret(strings.Join([]string{tokenHeader, base64.RawURLEncoding.EncodeToString(claims), ""}, "."))}
}

// newOIDCMechanism starts a token endpoint on loopback, and returns a mechanism that uses it and the count of issued tokens.
func newOIDCMechanism(t *testing.T, secret auth.Secret, lifetime time.Duration) (sasl.Mechanism, *atomic.Int32) {
	issuedCount := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, actualSecret, _ := r.BasicAuth(); actualSecret != password {
			http.Error(w, actualSecret+" is wrong", http.StatusUnauthorized)
			return
		}
		issuedCount.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":%.0f}`, string(newToken(lifetime).Value), lifetime.Seconds())
	}))
	t.Cleanup(server.Close)
	return must(oidc.New(oidc.Config{TokenURL: server.URL, ClientID: "alice", ClientSecret: secret})), issuedCount
}
