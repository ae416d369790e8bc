package transport_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

var errSourceUnavailable = errors.New("credential source unavailable")

// fakeCredentialSource is a credential source that a test can update or make fail.
type fakeCredentialSource struct {
	login     atomic.Pointer[auth.Login] // nil makes getLogin fail
	callCount atomic.Int32
}

func newFakeCredentialSource() *fakeCredentialSource {
	source := new(fakeCredentialSource)
	source.setLogin("alice", password)
	return source
}

func (source *fakeCredentialSource) setLogin(user string, password auth.Secret) {
	source.login.Store(&auth.Login{User: user, Password: password})
}

func (source *fakeCredentialSource) getLogin(context.Context) (auth.Login, error) {
	source.callCount.Add(1)
	if login := source.login.Load(); login != nil {
		return *login, nil
	}
	return auth.Login{}, errSourceUnavailable
}

func withSessionLifetime(lifetime time.Duration) kfake.Opt {
	return kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": strconv.FormatInt(lifetime.Milliseconds(), 10)})
}

// newAuthenticatedFixture returns a connection that has just authenticated, and its credential source.
func newAuthenticatedFixture(t *testing.T, lifetime time.Duration, logger *slog.Logger) (*fixture, *fakeCredentialSource) {
	cluster, source := newSASLCluster(t, "PLAIN", withSessionLifetime(lifetime), kfake.Superuser("PLAIN", "bob", password)), newFakeCredentialSource()
	f := newFixtureFor(t, cluster, transport.Config{SASL: auth.Plain(source.getLogin), Logger: logger})
	f.mustSendMetadata()
	return f, source
}

func TestReauthentication_Timing(t *testing.T) {
	for name, c := range map[string]struct {
		lifetime, wait time.Duration
		user           string
		logins, dials  int32
	}{
		"not before":                                 {100 * time.Second, 79 * time.Second, "alice", 1, 1},
		"on the same connection":                     {100 * time.Second, 81 * time.Second, "alice", 2, 1},
		"after expiry":                               {100 * time.Second, 200 * time.Second, "alice", 2, 1},
		"never, without a lifetime":                  {0, 200 * time.Second, "alice", 1, 1},
		"by reconnecting, within a second":           {time.Second, 900 * time.Millisecond, "alice", 2, 2},
		"by reconnecting, when the user has changed": {100 * time.Second, 81 * time.Second, "bob", 3, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, source := newAuthenticatedFixture(t, c.lifetime, nil)
			source.setLogin(c.user, password)
			time.Sleep(c.wait)

			f.mustSendMetadata()
			f.mustSendMetadata()

			assert.Equal(t, c.logins, source.callCount.Load(), name)
			assert.Equal(t, c.dials, f.dials.Load(), name)
		})
	}
}

func TestReauthentication_LifetimeOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newFakeCredentialSource()
		f := newFixtureFor(t, newSASLCluster(t, "PLAIN"), transport.Config{SASL: auth.Plain(source.getLogin)})
		f.proxy.Handle(func(x *kafkatest.Exchange) {
			x.Forward()
			x.Reply(&kmsg.SASLAuthenticateResponse{SessionLifetimeMillis: math.MaxInt64})
		}, kmsg.SASLAuthenticate)
		f.mustSendMetadata()
		time.Sleep(time.Minute)
		f.mustSendMetadata()
		assert.EqualValues(t, 1, source.callCount.Load())
	})
}

func TestReauthentication_KeepsSessionWhileSourceFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		f, source := newAuthenticatedFixture(t, 100*time.Second, slog.New(slog.NewTextHandler(&log, nil)))
		source.login.Store(nil)
		for range 94 {
			time.Sleep(time.Second)
			f.mustSendMetadata()
		}
		assert.Contains(t, log.String(), errSourceUnavailable.Error())
		assert.Less(t, source.callCount.Load(), int32(7), "the source is not called for every request")

		time.Sleep(2 * time.Second)
		_, err := f.sendMetadata()
		assert.ErrorIs(t, err, errSourceUnavailable)
		assert.ErrorIs(t, err, kafka.ErrAuthentication)

		source.setLogin("alice", password)
		f.mustSendMetadata()
	})
}

func TestReauthentication_TimeoutOpensNewConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := newAuthenticatedFixture(t, 100*time.Second, nil)
		time.Sleep(90 * time.Second)
		f.proxy.Handle(func(x *kafkatest.Exchange) {
			if f.dials.Load() == 1 {
				kafkatest.Drop(x)
			}
		})
		assert.Equal(t, setupTimeout, f.mustSendMetadata())
	})
}

func TestReauthentication_GroupSurvivesPasswordRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newSASLCluster(t, "PLAIN", withSessionLifetime(3*time.Second), kfake.Superuser("SCRAM-SHA-256", "alice", password))
		source := newFakeCredentialSource()
		var closeCount, assignments atomic.Int32
		var warnings bytes.Buffer
		c := subscribe(t, cluster, kconsumer.Config{
			SASL: auth.SCRAMSHA256(source.getLogin), FetchMaxWait: 10 * time.Second,
			Trace:  kconsumer.Trace{ConnectionClosed: func(string) { closeCount.Add(1) }},
			Logger: slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn})),
			OnAssigned: func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
				assignments.Add(1)
				return nil
			},
		})
		producer := cluster.NewProducer(kgo.SASL(mechanisms["PLAIN"](password)))
		roundTrip(t, producer, c)
		time.Sleep(9500 * time.Millisecond)    // until no re-authentication is in progress
		initialCloseCount := closeCount.Load() // the number of dials depends on which requests happen to overlap

		rotated := kadm.UpsertSCRAM{User: "alice", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "rotated"}
		_, err := kadm.NewClient(producer).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{rotated})
		require.NoError(t, err)
		source.setLogin("alice", "rotated")
		for range 10 {
			time.Sleep(7 * time.Second)
			roundTrip(t, producer, c)
		}

		assert.Equal(t, initialCloseCount, closeCount.Load())
		require.NoError(t, c.Close())
		assert.EqualValues(t, 1, assignments.Load())
		assert.Empty(t, warnings.String())
	})
}

func TestCredentialSource_ErrorIsReportedAndRetried(t *testing.T) {
	untrusted := &tls.CertificateVerificationError{Err: errSourceUnavailable}
	for name, c := range map[string]struct {
		injectFault   func(recovered <-chan struct{}) error
		timeout       time.Duration
		expectedError string
	}{
		"an error":               {func(<-chan struct{}) error { return errSourceUnavailable }, time.Millisecond, "unavailable"},
		"a TLS error of its own": {func(<-chan struct{}) error { return untrusted }, time.Millisecond, "unavailable"},
		"a deadline of its own":  {func(<-chan struct{}) error { return context.DeadlineExceeded }, time.Millisecond, "deadline"},
		"a hang that ignores its ctx": {func(recovered <-chan struct{}) error {
			<-recovered
			return errSourceUnavailable
		}, 11 * time.Second, "timed out"},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster, recovered := newSASLCluster(t, "PLAIN"), make(chan struct{})
			consumer := subscribe(t, cluster, kconsumer.Config{SASL: auth.Plain(func(context.Context) (auth.Login, error) {
				select {
				case <-recovered:
					return auth.Login{User: "alice", Password: password}, nil
				default:
					return auth.Login{}, c.injectFault(recovered)
				}
			})})

			_, err := kafkatest.PollFor(t, consumer, c.timeout)

			assert.ErrorIs(t, err, kconsumer.ErrAuthentication, name)
			assert.ErrorContains(t, err, "cannot get credentials", name)
			assert.ErrorContains(t, err, c.expectedError, name)
			assert.NotErrorIs(t, err, context.DeadlineExceeded, name)
			assert.False(t, kconsumer.IsFatal(err), name)
			close(recovered)
			for errors.Is(err, kconsumer.ErrAuthentication) && !kconsumer.IsFatal(err) {
				_, err = kafkatest.PollFor(t, consumer, 5*time.Second)
			}
			roundTrip(t, cluster.NewProducer(kgo.SASL(mechanisms["PLAIN"](password))), consumer)
		})
	}
}

func TestCredentialSource_RejectionIsFatalBeforeFirstConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := subscribe(t, newSASLCluster(t, "PLAIN"), kconsumer.Config{SASL: auth.Plain(func(context.Context) (auth.Login, error) {
			return auth.Login{}, fmt.Errorf("%w: %w", kconsumer.ErrAuthentication, errSourceUnavailable)
		})})
		_, err := c.Poll(t.Context())
		assert.ErrorIs(t, err, errSourceUnavailable)
		assert.True(t, kconsumer.IsFatal(err))
	})
}

func TestAuthenticate_RetriesTransientMSKErrorsWithBackoff(t *testing.T) {
	for _, reason := range []string{"Too many connects", "Session too short"} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newSASLCluster(t, "PLAIN")
			proxy := cluster.NewProxy()
			var attemptCount atomic.Int32
			removeHandler := proxy.Handle(func(x *kafkatest.Exchange) {
				attemptCount.Add(1)
				x.Reply(&kmsg.SASLAuthenticateResponse{
					ErrorCode:    kerr.SaslAuthenticationFailed.Code,
					ErrorMessage: new("[c4c1210b-9221-40ac-9fde-03daf7b747dc]: " + reason),
				})
			}, kmsg.SASLAuthenticate)
			consumer := subscribe(t, cluster, kconsumer.Config{Dialer: proxy.Dial, SASL: mechanisms["PLAIN"](password)})

			_, err := kafkatest.PollFor(t, consumer, 10*time.Second)

			require.ErrorContains(t, err, reason)
			require.False(t, kconsumer.IsFatal(err), err)
			assert.ErrorIs(t, err, kconsumer.ErrUnreachable)
			assert.Greater(t, attemptCount.Load(), int32(3))
			assert.Less(t, attemptCount.Load(), int32(40))
			removeHandler()
			roundTrip(t, cluster.NewProducer(kgo.SASL(mechanisms["PLAIN"](password))), consumer)
		})
	}
}
