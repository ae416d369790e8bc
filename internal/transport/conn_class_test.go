package transport_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// A Call with no Class compiles, and would make a heartbeat or a commit wait for an unrelated long poll.
func TestConnClass_StalledRequestsDelayNoOtherClass(t *testing.T) {
	for protocol, heartbeatKey := range map[kconsumer.GroupProtocol]kmsg.Key{
		kconsumer.ProtocolClassic: kmsg.Heartbeat, kconsumer.ProtocolConsumer: kmsg.ConsumerGroupHeartbeat,
	} {
		synctest.Test(t, func(t *testing.T) {
			f := kafkatest.NewFixture(kafkatest.NewFakeCluster(t, 1), 1)
			f.ProduceSequence(f.Topic, 1, 0)
			c := f.NewConsumer(kconsumer.Config{GroupID: "billing", GroupProtocol: protocol})
			require.NoError(t, c.Subscribe(f.Topic))
			kafkatest.PollRecords(t, c, 1)
			var received kafkatest.Recorder[kmsg.Key]
			keys := []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetCommit, heartbeatKey}
			f.Proxy.Handle(func(x *kafkatest.Exchange) {
				received.Add(kmsg.Key(x.Request.Key()))
				kafkatest.Drop(x)
			}, keys...)

			time.Sleep(15 * time.Second) // an automatic commit and a ListOffsets for the lag are due, and none times out

			assert.ElementsMatch(t, keys, received.Drain(), protocol)
		})
	}
}

func TestConnClass_SequentialCallsShareOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for range 2 {
			f.mustSendMetadata()
			require.NoError(t, f.send(t.Context(), kmsg.NewPtrHeartbeatRequest(), 0))
			require.NoError(t, f.send(t.Context(), kmsg.NewPtrJoinGroupRequest(), 0))
		}
		assert.EqualValues(t, 1, f.dials.Load())
	})
}

func TestExtraConnection_IsClosedWhenAnotherIsRefusedAndIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		extra, err := f.OpenExtraConnection(t.Context(), f.address)
		require.NoError(t, err)
		defer extra.Close()
		call := transport.Call{Address: f.address, Extra: extra, Request: kmsg.NewPtrMetadataRequest()}
		_, err = f.Do[*kmsg.MetadataResponse](t.Context(), call)
		require.NoError(t, err)

		f.refusesConnections.Store(true)
		_, err = f.OpenExtraConnection(t.Context(), f.address)
		require.ErrorIs(t, err, errConnectionRefused)
		require.NoError(t, f.outageErr())
		require.Equal(t, 1, f.proxy.ConnectionCount())

		require.ErrorIs(t, f.send(t.Context(), kmsg.NewPtrHeartbeatRequest(), 0), errConnectionRefused)
		synctest.Wait()
		assert.Zero(t, f.proxy.ConnectionCount())
	})
}
