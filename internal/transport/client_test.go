package transport_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/goleak"

	"github.com/kafkaconsumer/kafka-consumer/internal/backoff"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kafka"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	setupTimeout   = 10 * time.Second
	requestTimeout = 30 * time.Second
	maxIdle        = 9 * time.Minute
)

// fixture is a client, one fake broker, and a proxy between them.
type fixture struct {
	*transport.Client
	t                  *testing.T
	proxy              *kafkatest.Proxy
	address            string
	dials              atomic.Int32
	refusesConnections atomic.Bool
}

var errConnectionRefused = errors.New("connection refused")

func newFixture(t *testing.T, options ...kfake.Opt) *fixture {
	return newFixtureFor(t, kafkatest.NewFakeCluster(t, 1, options...), transport.Config{})
}

// newFixtureFor keeps the config's optional fields, and sets the others.
func newFixtureFor(t *testing.T, cluster *kafkatest.Cluster, config transport.Config) *fixture {
	f := &fixture{t: t, proxy: cluster.NewProxy(), address: cluster.Brokers[0]}
	f.Client = transport.NewClient(transport.Config{
		SASL: config.SASL, Logger: config.Logger, MaxVersions: config.MaxVersions,
		SetupTimeout: setupTimeout, RequestTimeout: requestTimeout, MaxIdle: maxIdle, MaxResponseBytes: 1 << 20,
		Reconnect: backoff.Policy{Min: 50 * time.Millisecond, Max: time.Second},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			f.dials.Add(1)
			if f.refusesConnections.Load() {
				return nil, errConnectionRefused
			}
			return f.proxy.Dial(ctx, network, address)
		},
	})
	t.Cleanup(f.Close)
	return f
}

// connClasses has the class in which the fixture sends each API, as the consumer does.
var connClasses = map[kmsg.Key]transport.ConnClass{
	kmsg.Metadata:  transport.ClassMetadata,
	kmsg.JoinGroup: transport.ClassJoin,
	kmsg.Heartbeat: transport.ClassHeartbeat,
	kmsg.Fetch:     transport.ClassFetch,
}

func (f *fixture) send(ctx context.Context, request kmsg.Request, serverWait time.Duration) error {
	call := transport.Call{Address: f.address, Class: connClasses[kmsg.Key(request.Key())], Request: request, ServerWait: serverWait}
	_, err := f.Do[kmsg.Response](ctx, call)
	return err
}

// sendMetadata sends a Metadata request, and returns its duration.
func (f *fixture) sendMetadata() (time.Duration, error) {
	start := time.Now()
	err := f.send(f.t.Context(), kmsg.NewPtrMetadataRequest(), 0)
	return time.Since(start), err
}

func (f *fixture) mustSendMetadata() time.Duration {
	elapsed, err := f.sendMetadata()
	require.NoError(f.t, err)
	return elapsed
}

func (f *fixture) outageErr() error {
	_, err := f.Outage([]string{f.address})
	return err
}

func TestClient_TimeoutIsNotDeadlineExceeded(t *testing.T) {
	for key, expected := range map[kmsg.Key]time.Duration{kmsg.ApiVersions: setupTimeout, kmsg.Metadata: requestTimeout} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			removeFault := f.proxy.Handle(kafkatest.Drop, key)

			elapsed, err := f.sendMetadata()

			assert.Equal(t, expected, elapsed)
			assert.ErrorContains(t, err, f.address)
			assert.ErrorContains(t, err, "timed out after "+expected.String())
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, f.outageErr(), kafka.ErrUnreachable)
			removeFault()
			f.mustSendMetadata()
			assert.NoError(t, f.outageErr())
		})
	}
}

func TestClient_LongPollExtendsTimeoutAndBlocksNoOtherClass(t *testing.T) {
	for _, request := range []kmsg.Request{kmsg.NewPtrFetchRequest(), kmsg.NewPtrJoinGroupRequest(), kmsg.NewPtrListOffsetsRequest()} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			f.proxy.Handle(kafkatest.Drop, kmsg.Key(request.Key()))
			start, longPoll := time.Now(), make(chan error)
			go func() { longPoll <- f.send(t.Context(), request, time.Minute) }()
			synctest.Wait()

			assert.NoError(t, f.send(t.Context(), kmsg.NewPtrHeartbeatRequest(), 0))
			assert.Zero(t, f.mustSendMetadata())
			assert.Error(t, <-longPoll)
			assert.Equal(t, time.Minute+requestTimeout, time.Since(start))
			assert.NoError(t, f.outageErr(), "other requests to the broker succeeded meanwhile")
		})
	}
}

func TestClient_TimeoutAppliesToEachRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.proxy.Handle(func(x *kafkatest.Exchange) {
			for part := range slices.Chunk(x.Frame(x.Forward().AppendTo(nil)), 8) {
				time.Sleep(requestTimeout / 2)
				x.Write(part)
			}
		}, kmsg.Metadata)
		assert.Greater(t, f.mustSendMetadata(), requestTimeout)
	})
}

func TestThrottle_DelaysNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		stop := f.proxy.Handle(func(x *kafkatest.Exchange) {
			response := x.Forward()
			response.(kmsg.SetThrottleResponse).SetThrottle(45_000)
			x.Reply(response)
		}, kmsg.Metadata)
		assert.Zero(t, f.mustSendMetadata())
		stop()
		assert.Equal(t, 45*time.Second, f.mustSendMetadata())
		assert.Zero(t, f.mustSendMetadata())
	})
}

func TestThrottle_DelaysNextFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := kafkatest.NewFakeCluster(t, 1)
		topic, proxy := cluster.NewTopic(1), cluster.NewProxy()
		var fetches atomic.Int32
		proxy.Handle(func(x *kafkatest.Exchange) {
			fetches.Add(1)
			x.Reply(&kmsg.FetchResponse{ThrottleMillis: 10_000}) // a throttled fetch gets no partitions
		}, kmsg.Fetch)
		c := cluster.NewConsumer(kconsumer.Config{Dialer: proxy.Dial})
		require.NoError(t, c.AssignTopics(topic))

		_, err := kafkatest.PollFor(t, c, 35*time.Second)

		assert.Equal(t, context.DeadlineExceeded, err)
		assert.EqualValues(t, 4, fetches.Load())
	})
}

func TestClient_ReconnectBacksOffUntilRequestSucceeds(t *testing.T) {
	for name, injectFault := range map[string]func(*fixture) (removeFault func()){
		"refused": func(f *fixture) func() {
			f.refusesConnections.Store(true)
			return func() { f.refusesConnections.Store(false) }
		},
		"cut after the handshake": func(f *fixture) func() {
			return f.proxy.Handle((*kafkatest.Exchange).Disconnect, kmsg.Metadata)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			removeFault, start := injectFault(f), time.Now()
			for _, millis := range []float64{0, 50, 100, 200, 400, 800, 1000, 1000} {
				elapsed, err := f.sendMetadata()
				require.Error(t, err, name)
				assert.InDelta(t, millis, elapsed.Seconds()*1000, millis*0.201, name)
			}
			since, err := f.Outage([]string{f.address})
			assert.ErrorIs(t, err, kafka.ErrUnreachable, name)
			assert.Equal(t, start, since, name)

			removeFault()
			f.mustSendMetadata()
			assert.NoError(t, f.outageErr(), name)
		})
	}
}

func TestClient_SlowBrokerErrorKeepsEarlierError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.mustSendMetadata()
		f.RecordSlowResponse(f.address)
		assert.ErrorContains(t, f.outageErr(), "hedged request")

		f.refusesConnections.Store(true)
		time.Sleep(maxIdle + time.Second) // so that the request needs a new connection
		require.Error(t, f.send(t.Context(), kmsg.NewPtrFetchRequest(), 0))
		f.RecordSlowResponse(f.address)
		assert.ErrorIs(t, f.outageErr(), errConnectionRefused)
	})
}

func TestClient_ReusesConnectionUntilMaxIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for _, step := range []struct {
			idle  time.Duration
			dials int32
		}{{0, 1}, {maxIdle - time.Second, 1}, {maxIdle + time.Second, 2}} {
			time.Sleep(step.idle)
			f.mustSendMetadata()
			assert.Equal(t, step.dials, f.dials.Load())
		}
		f.Close()
		_, err := f.sendMetadata()
		assert.Error(t, err)
		synctest.Wait()
		assert.Zero(t, f.proxy.ConnectionCount())
	})
}

func TestClient_RecoversFromMalformedResponse(t *testing.T) {
	for expected, corrupt := range map[string]func(*kafkatest.Exchange, []byte) []byte{
		"has correlation ID": func(_ *kafkatest.Exchange, frame []byte) []byte {
			frame[7]++
			return frame
		},
		"exceeds MaxResponseBytes": func(_ *kafkatest.Exchange, frame []byte) []byte {
			frame[0] = 0x7f
			return frame
		},
		"a length field exceeds": func(_ *kafkatest.Exchange, frame []byte) []byte {
			frame[0] = 0xff
			return frame
		},
		"malformed response": func(x *kafkatest.Exchange, _ []byte) []byte { return x.Frame([]byte{1, 2}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			removeFault := f.proxy.Handle(func(x *kafkatest.Exchange) { x.Write(corrupt(x, x.Frame(x.Forward().AppendTo(nil)))) }, kmsg.Metadata)
			_, err := f.sendMetadata()
			assert.ErrorContains(t, err, expected)
			removeFault()
			f.mustSendMetadata()
		})
	}
}

func TestClient_CancellationAffectsOnlyItsOwnCall(t *testing.T) {
	for name, cancelled := range map[string]int{"sent": 0, "queued": 1} {
		synctest.Test(t, func(t *testing.T) {
			cluster := kafkatest.NewFakeCluster(t, 1)
			topic, proxy := cluster.NewTopic(1), cluster.NewProxy()
			cluster.ProduceSequence(topic, 3, 0)
			c := cluster.NewConsumer(kconsumer.Config{
				Dialer: proxy.Dial, GroupID: "g", AutoOffsetReset: kconsumer.ResetEarliest, SessionTimeout: 2 * time.Second,
			})
			require.NoError(t, c.Subscribe(topic))
			tp, member := kafkatest.PollRecords(t, c, 3)[0].TopicPartition(), c.GroupMetadata()
			proxy.Handle(func(*kafkatest.Exchange) { time.Sleep(5 * time.Second) }, kmsg.ListOffsets)

			expiringCtx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			var callers sync.WaitGroup
			for i := range 3 {
				callers.Go(func() {
					if start := time.Now(); i == cancelled {
						_, err := c.EndOffsets(expiringCtx, tp)
						assert.Equal(t, context.DeadlineExceeded, err, name)
						assert.Equal(t, time.Second, time.Since(start), name)
					} else {
						ends, err := c.EndOffsets(t.Context(), tp)
						assert.NoError(t, err, name)
						assert.EqualValues(t, 3, ends[tp], name)
					}
				})
				synctest.Wait()
			}
			callers.Wait()

			require.NoError(t, c.CommitSync(t.Context()), name)
			assert.Equal(t, member, c.GroupMetadata(), name)
		})
	}
}

func TestVersions_GroupConsumesAndCommitsOnEveryRelease(t *testing.T) {
	for release, fetchVersion := range map[string]int16{
		"2.1": 10, "2.3": 11, "2.4": 11, "2.8": 12, "3.0": 12, "3.1": 13, "3.5": 15, "3.9": 17, "4.0": 17, "4.4": 18,
	} {
		t.Run(release, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := kafkatest.NewFakeCluster(t, 2, kfake.MaxVersions(kversion.FromString(release)))
				topic, proxy := cluster.NewTopic(3), cluster.NewProxy()
				proxy.Handle(func(x *kafkatest.Exchange) { assert.Equal(t, fetchVersion, x.Request.GetVersion()) }, kmsg.Fetch)
				for first := int64(0); first < 10; first += 5 {
					cluster.ProduceSequence(topic, 5, 0, 1, 2)
					c := cluster.NewConsumer(kconsumer.Config{Dialer: proxy.Dial, GroupID: "g", AutoOffsetReset: kconsumer.ResetEarliest})
					require.NoError(t, c.Subscribe(topic))

					expected := kafkatest.Range(first, first+5)
					assert.Equal(t, map[int32][]int64{0: expected, 1: expected, 2: expected}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 15)))
					time.Sleep(time.Minute) // longer than a session, so heartbeats must work
					require.NoError(t, c.CommitSync(t.Context()))
					require.NoError(t, c.Close())
					assert.Equal(t, map[int32]int64{0: first + 5, 1: first + 5, 2: first + 5}, cluster.Committed("g", topic))
					assert.Empty(t, cluster.Fake.GroupInfo("g").Members)
				}
			})
		})
	}
}

func TestHandshake_RetriesAtBrokersVersion(t *testing.T) {
	for highestVersion, offered := range map[int16][]kmsg.ApiVersionsResponseApiKey{2: {{ApiKey: 18, MaxVersion: 2}}, 0: nil} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			var sentVersions []int16
			f.proxy.Handle(func(x *kafkatest.Exchange) {
				sentVersions = append(sentVersions, x.Request.GetVersion())
				if x.Request.GetVersion() > highestVersion {
					rejection := kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: offered}
					x.Write(x.Frame(rejection.AppendTo(nil)))
				}
			}, kmsg.ApiVersions)
			f.mustSendMetadata()
			assert.Equal(t, []int16{5, highestVersion}, sentVersions)
		})
	}
}

func TestVersions_UnsupportedBrokerErrorNamesAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, kfake.MaxVersions(kversion.V0_11_0()))
		for _, request := range []kmsg.Request{kmsg.NewPtrFetchRequest(), kmsg.NewPtrConsumerGroupHeartbeatRequest()} {
			err := f.send(t.Context(), request, 0)
			assert.ErrorIs(t, err, kafka.ErrUnsupportedBroker)
			assert.ErrorContains(t, err, kmsg.NameForKey(request.Key()))
		}
	})
}

func TestVersions_RespectMaxVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caps := map[int16]int16{kmsg.ApiVersions.Int16(): 0, kmsg.Metadata.Int16(): 7, kmsg.Heartbeat.Int16(): 99, kmsg.Fetch.Int16(): 6}
		f := newFixtureFor(t, kafkatest.NewFakeCluster(t, 1), transport.Config{MaxVersions: caps})
		sent := map[kmsg.Key]int16{}
		f.proxy.Handle(func(x *kafkatest.Exchange) { sent[kmsg.Key(x.Request.Key())] = x.Request.GetVersion() })

		f.mustSendMetadata()
		require.NoError(t, f.send(t.Context(), kmsg.NewPtrHeartbeatRequest(), 0))
		err := f.send(t.Context(), kmsg.NewPtrFetchRequest(), 0)

		assert.ErrorIs(t, err, kafka.ErrUnsupportedBroker)
		assert.ErrorContains(t, err, "MaxVersions caps Fetch at version 6, and the consumer needs 7")
		_, newest, _ := transport.SupportedVersions(kmsg.Heartbeat.Int16())
		assert.Equal(t, map[kmsg.Key]int16{kmsg.ApiVersions: 0, kmsg.Metadata: 7, kmsg.Heartbeat: newest}, sent)
	})
}

func TestBody_TagVisitorStaysWithinField(t *testing.T) {
	for name, c := range map[string]struct {
		body     []byte
		expected []int16 // the first two bytes of each field, and of what follows them
	}{
		"the rest of a field is skipped": {[]byte{2, 0, 3, 0, 7, 9, 1, 2, 0, 8, 0, 5}, []int16{7, 8, 5}},
		"a field is too short":           {[]byte{1, 0, 1, 0, 7, 0, 5}, nil},
		"a field runs past the end":      {[]byte{1, 0, 9, 0, 7}, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			f.proxy.Handle(func(x *kafkatest.Exchange) { x.Write(x.Frame(c.body)) }, kmsg.Metadata)
			var read []int16
			err := f.Stream(t.Context(), transport.Call{Address: f.address, Request: kmsg.NewPtrMetadataRequest()}, func(b *transport.Body) error {
				b.Tags(func(int, int) { read = append(read, b.Int16()) })
				read = append(read, b.Int16())
				return b.Err()
			})
			if c.expected == nil {
				assert.ErrorContains(t, err, "malformed", name)
			} else if assert.NoError(t, err, name) {
				assert.Equal(t, c.expected, read, name)
			}
		})
	}
}
