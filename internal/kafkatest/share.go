package kafkatest

import (
	"cmp"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// CreateShareGroup makes Group a share group that starts at the oldest record, with further group configs of the form "key=value".
// The fixture's consumers then get no AutoOffsetReset, which a share consumer refuses.
func (f *Fixture) CreateShareGroup(groupConfigs ...string) {
	f.T.Helper()
	f.DefaultReset = 0
	f.SetGroupConfig(f.Group, append([]string{"share.auto.offset.reset=earliest"}, groupConfigs...)...)
}

// NewShareMember returns a share consumer with the fixture's defaults that has subscribed to Topic and has not polled. Its
// default GroupID is Group. It must follow CreateShareGroup, and the consumer is closed when the test ends.
func (f *Fixture) NewShareMember(config kconsumer.Config) *kconsumer.ShareConsumer {
	f.T.Helper()
	config.GroupID = cmp.Or(config.GroupID, f.Group)
	consumer, err := kconsumer.NewShareConsumer(f.WithDefaults(config))
	require.NoError(f.T, err)
	f.T.Cleanup(func() { _ = consumer.Close() }) // a test that checks the result calls Close itself
	f.consumers.Add(consumer)
	require.NoError(f.T, consumer.Subscribe(f.Topic))
	return consumer
}
