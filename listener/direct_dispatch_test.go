package listener_test

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// On synctest's clock a handler that does not block takes no time, so after the first poll each is dispatched directly.
func TestDirectDispatch_InterruptionLosesAndRepeatsNoRecord(t *testing.T) {
	const warmUpCount, recordCount = 10, 60
	type interruption func(ctx context.Context, l *listener.Listener, r kconsumer.Record) error
	for name, interrupt := range map[string]interruption{
		"error":  func(context.Context, *listener.Listener, kconsumer.Record) error { return errBusy },
		"panic":  func(context.Context, *listener.Listener, kconsumer.Record) error { panic(errBusy) },
		"Goexit": func(context.Context, *listener.Listener, kconsumer.Record) error { runtime.Goexit(); return nil },
		"slow call": func(context.Context, *listener.Listener, kconsumer.Record) error {
			time.Sleep(time.Second)
			return nil
		},
		"Pause": func(_ context.Context, l *listener.Listener, r kconsumer.Record) error {
			l.PauseAll()
			finishedCount := l.Stats().Finished
			time.AfterFunc(time.Second, l.ResumeAll)
			if finishedCount != r.Offset {
				return listener.Permanent(errBusy)
			}
			return nil
		},
		"Skip": func(ctx context.Context, l *listener.Listener, r kconsumer.Record) error {
			if err := l.Skip(r.TopicPartition(), r.Offset); err != nil || ctx.Err() == nil {
				return listener.Permanent(errBusy)
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEachOrder(t, 1, func(t *testing.T, f *kafkatest.Fixture, order listener.Order) {
				var handled recordRecorder
				var interrupted, directCalls kafkatest.Recorder[int64]
				var l *runningListener
				l = startListener(f, listener.Config{Order: order, OnError: ignoreError}, func(ctx context.Context, r kconsumer.Record) error {
					// These are the first record of a poll, one in the middle, and the last.
					index, poll := (r.Offset-warmUpCount)%recordCount, (r.Offset-warmUpCount)/recordCount
					if r.Offset >= warmUpCount && index == poll*(recordCount-1)/2 && !slices.Contains(interrupted.All(), r.Offset) {
						interrupted.Add(r.Offset)
						if listener.IsInDirectDispatch(l.Listener) {
							directCalls.Add(r.Offset)
						}
						if err := interrupt(ctx, l.Listener, r); err != nil {
							return err
						}
					}
					return handled.Handle(ctx, r)
				})
				time.Sleep(settleTime + 50*time.Millisecond) // between two ticks of the listener's maintenance
				produceRecords(f, warmUpCount, 3, 0)
				for range 3 {
					time.Sleep(settleTime)
					listener.MarkHandlerFast(l.Listener)
					produceRecords(f, recordCount, 3, 0)
				}
				time.Sleep(settleTime)
				require.NoError(t, l.stop())
				const total = warmUpCount + 3*recordCount
				assert.Equal(t, interrupted.All(), directCalls.All())
				assert.Equal(t, kafkatest.OffsetRange(0, total), listSortedOffsets(&handled, 0))
				assert.EqualValues(t, total, fetchCommit(f).At)
				assert.EqualValues(t, total, l.Stats().Finished+l.Stats().ManualSkips)
				lastOffsets := map[string]int64{}
				for _, r := range handled.All() {
					key := map[listener.Order]string{listener.ByKey: string(r.Key)}[order]
					require.True(t, order == listener.Unordered || lastOffsets[key] <= r.Offset, "offset %d is reordered", r.Offset)
					lastOffsets[key] = r.Offset
				}
			})
		})
	}
}

func TestDirectDispatch_RecreatedTopicDiscardsWholePoll(t *testing.T) {
	for name, isFast := range map[string]bool{"tasks": false, "direct": true} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, 1, func(t *testing.T, f *kafkatest.Fixture) {
				produceRecords(f, 3, 1, 0)
				file := newStore(t)
				consumeRemaining(f, listener.Config{Broadcast: true, Store: file})
				require.NoError(t, f.Fake.DeleteTopic(topic))
				f.CreateTopic(topic, 1)
				produceRecords(f, 600, 1, 0)
				var omitTopic atomic.Bool
				proxy := f.NewProxy()
				proxy.Handle(func(x *kafkatest.Exchange) {
					if omitTopic.Load() {
						response := x.Forward().(*kmsg.MetadataResponse)
						response.Topics = []kmsg.MetadataResponseTopic{{Topic: new(topic), ErrorCode: kerr.UnknownTopicOrPartition.Code}}
						x.Reply(response)
					}
				}, kmsg.Metadata)
				var handled recordRecorder
				l, err := listener.New(withDefaults(f, listener.Config{
					Consumer: kconsumer.Config{Brokers: f.Brokers, Dialer: proxy.Dial, MaxPollRecords: 1000, OnAssigned: func(context.Context, *kconsumer.Consumer, []kconsumer.TopicPartition) error {
						omitTopic.Store(false)
						return nil
					}},
					Broadcast: true,
					Store:     hookedStore{file, func() { omitTopic.Store(true) }},
				}), listener.HandlerFunc(handled.Handle))
				require.NoError(t, err)
				if isFast {
					listener.MarkHandlerFast(l)
				}
				runListener(f, l)
				time.Sleep(settleTime)
				offsets := listOffsets(&handled, 0)
				assert.Equal(t, [2]int64{0, 600}, [2]int64{offsets[0], int64(len(offsets))}, "first offset and call count")
			})
		})
	}
}

func TestDirectDispatch_SlowCallsDoNotDelayOtherPartitions(t *testing.T) {
	const partitionCount = 200
	for name, isFast := range map[string]bool{"tasks": false, "direct": true} {
		t.Run(name, func(t *testing.T) {
			kafkatest.RunOnFake(t, partitionCount, func(t *testing.T, f *kafkatest.Fixture) {
				produceRecords(f, 1, 1, kafkatest.Range[int32](0, partitionCount)...)
				var starts kafkatest.Recorder[time.Time]
				l, err := listener.New(withDefaults(f, listener.Config{Workers: partitionCount}), listener.HandlerFunc(func(_ context.Context, r kconsumer.Record) error {
					if r.Offset == 0 {
						return nil
					}
					starts.Add(time.Now())
					time.Sleep(time.Second)
					return nil
				}))
				require.NoError(t, err)
				runListener(f, l)
				time.Sleep(settleTime)
				if isFast {
					listener.MarkHandlerFast(l)
				}
				produceRecords(f, 1, 1, kafkatest.Range[int32](0, partitionCount)...)
				time.Sleep(settleTime)
				all := starts.All()
				require.Len(t, all, partitionCount)
				assert.Less(t, all[len(all)-1].Sub(all[0]), 20*time.Millisecond)
			})
		})
	}
}
