package connections

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kafkaconsumer/kafka-consumer/fetcher"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// Only Linux has all of 127.0.0.0/8 on its loopback interface. The limit applies to no other test's address.
const limitedAddress = "127.0.0.2"

func TestConnectionLimit_MemberBacksOffAndWorksWithFour(t *testing.T) {
	const recordCount, limitConfig = 50, "max.connections.per.ip.overrides"
	fetcher.ForceRangeFetches.Store(true) // so that it requests every extra connection
	t.Cleanup(func() { fetcher.ForceRangeFetches.Store(false) })
	f := kafkatest.NewFixture(kafkatest.ConnectReal(t), 2)
	responses, err := f.Admin.AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: limitConfig, Value: new(limitedAddress + ":4")}})
	require.NoError(t, err)
	require.NoError(t, responses[0].Err)
	for range recordCount {
		f.ProduceSequence(f.Topic, 1, 0, 1)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(limitedAddress)}}
	start := time.Now()
	c := f.NewMember(kconsumer.Config{Dialer: dialer.DialContext})

	all := kafkatest.OffsetRange(0, recordCount)
	require.Equal(t, map[int32][]int64{0: all, 1: all}, kafkatest.Offsets(kafkatest.PollRecords(t, c, 2*recordCount)))
	kafkatest.WaitUntil(t, "the broker has refused a connection", func() bool { return c.Stats().Network.ConnectErrors > 0 })
	for range 5 {
		require.NoError(t, c.Seek(f.Partition(0), recordCount-1))
		require.EqualValues(t, recordCount-1, kafkatest.PollRecords(t, c, 1)[0].Offset)
		require.NoError(t, c.CommitSync(t.Context()))
	}
	require.Equal(t, map[int32]int64{0: recordCount, 1: recordCount}, f.CommittedOffsets())
	const maxRefusalsPerAttempt, minBackoff = 30, 4 * time.Second
	require.LessOrEqual(t, c.Stats().Network.ConnectErrors, maxRefusalsPerAttempt*int64(1+time.Since(start)/minBackoff))
}
