package interop

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

var franzBalancers = map[mode]func() kgo.GroupBalancer{
	byRange:           kgo.RangeBalancer,
	roundRobin:        kgo.RoundRobinBalancer,
	sticky:            kgo.StickyBalancer,
	cooperativeSticky: kgo.CooperativeStickyBalancer,
	brokerUniform:     kgo.StickyBalancer,
	brokerRange:       kgo.RangeBalancer,
}

func (franzGo) String() string { return "franz-go" }
func (franzGo) modes() []mode  { return allModes }

func (f franzGo) consume(ctx context.Context, m memberConfig) error {
	return pollWithFranzGo(ctx, m, f.options(m), (*kgo.Client).MarkCommitRecords)
}

// pollWithFranzGo runs a client with options until ctx is cancelled, and calls markDone after each delivery.
func pollWithFranzGo(ctx context.Context, m memberConfig, options []kgo.Opt, markDone func(*kgo.Client, ...*kgo.Record)) error {
	consumer, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			m.deliver(r.Topic, r.Partition, r.Offset)
			markDone(consumer, r)
		}
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			m.log.Print(err)
		}
	}
	return nil
}

func (franzGo) options(m memberConfig) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(m.brokers...), kgo.ConsumerGroup(m.group), kgo.ClientID(m.clientID), kgo.ConsumeTopics(m.topics...),
		kgo.HeartbeatInterval(heartbeatInterval), kgo.SessionTimeout(sessionTimeout), kgo.FetchMaxWait(fetchMaxWait),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(commitInterval),
	}
	if m.mode != defaults {
		options = append(options, kgo.Balancers(franzBalancers[m.mode]()))
	}
	if m.mode.kip848 {
		options = append(options, kgo.ServerSideBalancer())
	}
	return options
}
