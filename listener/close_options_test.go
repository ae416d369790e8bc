package listener_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestCloseOptions_DecideWhetherAStaticMemberLeaves(t *testing.T) {
	const invalid = kconsumer.MembershipOperation(9)
	for operation, expectedMemberCount := range map[kconsumer.MembershipOperation]int{kconsumer.LeaveGroup: 0, kconsumer.MembershipDefault: 1, invalid: 1} {
		kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
			produceRecords(f, 1, 1, 0)
			l := startListener(f, listener.Config{
				Consumer:     kconsumer.Config{GroupInstanceID: "instance"},
				CloseOptions: func() kconsumer.CloseOptions { return kconsumer.CloseOptions{GroupMembership: operation} },
			}, acceptRecord)
			time.Sleep(settleTime)
			require.Equal(t, operation == invalid, l.stop() != nil)
			require.Len(t, f.Fake.GroupInfo(f.Group).Members, expectedMemberCount)
			require.EqualValues(t, 1, fetchCommit(f).At)
		})
	}
}
